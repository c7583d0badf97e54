//! Matrix products through the `gemm` crate.

use burn_mesh_ir::DType;
use gemm::Parallelism;

use super::memory::{self, Stretch, Walk};
use super::{Shared, share};
use crate::{Axis, Matmul, Strides};

/// Multiply-adds that take as long as one simple element operation.
const PRODUCTS_PER_OP: usize = 8;

/// Computes `c = a * b`, given `[a, b, c]`.
///
/// # Safety
///
/// Each address must be aligned for its type and valid for all matrices of the batch. Those of `c` overlap
/// neither each other nor an operand, and no other thread uses them meanwhile.
pub unsafe fn matmul(product: &Matmul, addresses: [*mut u8; 3]) {
    let batches: usize = product.batch.iter().map(|level| level.extent).product();
    let sizes = [product.input, product.input, product.output].map(DType::size);
    let addresses = Shared(addresses);
    // Whole products share out better than the blocks of one. `gemm` sums in the same order either way.
    let threads = rayon::current_num_threads();
    let work = product.m * product.n * product.k;
    let by_batch = batches.is_multiple_of(threads) || batches >= 4 * threads || work < 1 << 21;
    let (cost, parallelism) = match by_batch {
        true => (batches * work / PRODUCTS_PER_OP, Parallelism::None),
        false => (0, Parallelism::Rayon(threads)),
    };
    share(batches, cost, &|batches| {
        let mut wide = Default::default();
        for mut batch in batches {
            let mut matrices = addresses.get();
            for level in product.batch.iter().rev() {
                for (at, matrix) in matrices.iter_mut().enumerate() {
                    *matrix = matrix.wrapping_add(batch % level.extent * level.strides[at] * sizes[at]);
                }
                batch /= level.extent;
            }
            // SAFETY: the caller vouches for each matrix of the batch.
            unsafe {
                match product.input {
                    DType::F64 => multiply::<f64>(product, matrices, product.strides, parallelism),
                    DType::F32 => multiply::<f32>(product, matrices, product.strides, parallelism),
                    _ => multiply_widened(product, matrices, &mut wide, parallelism),
                }
            }
        }
    });
}

/// One product of 16-bit matrices, through copies in `f32`.
unsafe fn multiply_widened(product: &Matmul, matrices: [*mut u8; 3], wide: &mut [Vec<f32>; 3], threads: Parallelism) {
    let &Matmul { m, n, k, mut strides, .. } = product;
    let shapes = [(m, k), (k, n), (m, n)];
    // Each copy is dense, and keeps its matrix's order.
    let walks = [0, 1, 2].map(|at| {
        let ((rows, columns), Strides { row, column }) = (shapes[at], strides[at]);
        let axes = [Axis { extent: rows, stride: row as isize }, Axis { extent: columns, stride: column as isize }];
        wide[at].resize(rows * columns, 0.0);
        strides[at] = if column == 1 { Strides { row: columns, column } } else { Strides { row: 1, column: rows } };
        Walk::new(&[(&if column == 1 { axes } else { [axes[1], axes[0]] }, 1)])
    });
    let stretch = |at: usize| Stretch { walk: &walks[at], start: 0, len: shapes[at].0 * shapes[at].1 };
    let copies = wide.each_mut().map(|copy| copy.as_mut_ptr().cast::<u8>());
    // SAFETY: each copy has room for its matrix, and the caller vouches for the matrices.
    unsafe {
        (0..2).for_each(|at| memory::load(product.input)(copies[at], matrices[at], stretch(at)));
        multiply::<f32>(product, copies, strides, threads);
        memory::store(product.output)(copies[2], matrices[2], stretch(2));
    }
}

unsafe fn multiply<T: From<u8> + 'static>(
    &Matmul { m, n, k, .. }: &Matmul,
    matrices: [*mut u8; 3],
    strides: [Strides; 3],
    threads: Parallelism,
) {
    let [a, b, c] = matrices.map(<*mut u8>::cast::<T>);
    let [(ac, ar), (bc, br), (cc, cr)] = strides.map(|strides| (strides.column as isize, strides.row as isize));
    let (zero, one) = (T::from(0), T::from(1));
    // SAFETY: the caller vouches for the three matrices under these strides.
    unsafe { gemm::gemm(m, n, k, c, cc, cr, false, a, ac, ar, b, bc, br, zero, one, false, false, false, threads) }
}
