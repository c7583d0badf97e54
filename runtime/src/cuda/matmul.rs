//! A [`Matmul`] as calls of cuBLASLt, which takes one batch level and a column-major result.

use std::sync::Arc;

use burn_mesh_kernel::{Batch, Matmul, Strides};

use super::blas::{Blas, Matrix, Product};
use super::driver::Stream;
use crate::Error;

/// The batch is a grid's last dimension in many of the library's kernels, and that ends at 65,535.
const MOST_BATCH: usize = 1 << 15;

pub(super) struct Products {
    /// The operands in the library's order.
    order: [usize; 3],
    /// Each with the offsets in bytes of `a`, `b` and `c` for each of its calls.
    products: Vec<(Product, Vec<[usize; 3]>)>,
}

impl Products {
    pub fn new(blas: &Arc<Blas>, matmul: &Matmul, workspace_bytes: usize) -> Result<Self, Error> {
        let Matmul { m, n, k, strides, input, output, tf32, .. } = *matmul;
        let dtypes = [input, input, output];
        let mut looped: Vec<Batch> = matmul.batch.iter().copied().filter(|level| level.extent > 1).collect();
        let bits = |operand: usize| looped.iter().fold(0, |bits, level| bits | level.strides[operand]);
        let aligns = [0, 1, 2].map(|it| 1 << (matmul.align[it] | (bits(it) * dtypes[it].size())).trailing_zeros());
        looped.sort_by_key(|level| level.extent);
        let inner = looped.pop().unwrap_or(Batch { extent: 1, strides: [0; 3] });

        let shapes = [[m, k], [k, n], [m, n]];
        let row_major = |operand: usize| strides[operand].column == 1 && strides[operand].row >= shapes[operand][1];
        // A row-major result is the column-major one of the transposed product.
        let order = if row_major(2) { [1, 0, 2] } else { [0, 1, 2] };
        let matrices = order.map(|operand| {
            let ([m, n], Strides { row, column }) = (shapes[operand], strides[operand]);
            let (rows, columns, leading) = if row_major(operand) { (n, m, row) } else { (m, n, column) };
            let (batch_stride, transposed) = (inner.strides[operand], row_major(operand) != row_major(2));
            Matrix { dtype: dtypes[operand], rows, columns, leading, batch_stride, transposed, align: aligns[operand] }
        });

        let moved = |from: [usize; 3], level: &Batch, steps: usize| {
            [0, 1, 2].map(|operand| from[operand] + steps * level.strides[operand] * dtypes[operand].size())
        };
        let product = |first: usize| {
            let offsets = looped.iter().fold(vec![moved([0; 3], &inner, first)], |offsets, level| {
                let along = |from| (0..level.extent).map(move |steps| moved(from, level, steps));
                offsets.into_iter().flat_map(along).collect()
            });
            Ok((blas.product(matrices, MOST_BATCH.min(inner.extent - first), tf32, workspace_bytes)?, offsets))
        };
        Ok(Self { order, products: (0..inner.extent).step_by(MOST_BATCH).map(product).collect::<Result<_, Error>>()? })
    }

    /// # Safety
    /// As for [`Product::launch`], with the addresses of the [`Matmul`].
    pub unsafe fn launch(&self, stream: &Stream, addresses: &[u64], workspace: u64) -> Result<(), Error> {
        for (product, calls) in &self.products {
            for offsets in calls {
                let addresses = self.order.map(|operand| addresses[operand] + offsets[operand] as u64);
                // SAFETY: the offsets lead to points of the batch, and the alignments allow for them.
                unsafe { product.launch(stream, addresses, workspace)? };
            }
        }
        Ok(())
    }
}
