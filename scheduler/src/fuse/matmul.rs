//! Fits an einsum over strided operands to a library's batched matrix product.

use burn_mesh_ir::{DType, Einsum};
use burn_mesh_kernel::{Batch, Matmul, Strides};

use super::view::Strided;

/// A library takes one batch level and the runtime loops over the rest. Past this, a copy is cheaper.
const MOST_CALLS: usize = 64;

/// The product of operands `[a, b]` into a contiguous result, if no copy is needed.
/// `extents` are by label.
pub fn fit(einsum: &Einsum, extents: &[usize], operands: [&Strided; 2], dtypes: [DType; 2]) -> Option<Matmul> {
    let out: Vec<usize> = einsum.out.iter().map(|&label| extents[label as usize]).collect();
    let out_strides = burn_mesh_ir::contiguous_strides(&out);
    let [mut rows, mut columns, mut sums, mut batch] = [(); 4].map(|_| Vec::<Batch>::new());
    for label in (0..extents.len() as u8).filter(|&label| extents[label as usize] > 1) {
        let dim = |labels: &[u8]| labels.iter().position(|&other| other == label);
        let stride =
            |labels, operand: &Strided| usize::try_from(dim(labels).map_or(0, |dim| operand.strides[dim])).ok();
        let c = dim(&einsum.out).map_or(0, |dim| out_strides[dim]);
        let strides = [stride(&einsum.lhs, operands[0])?, stride(&einsum.rhs, operands[1])?, c];
        let class = match strides {
            [_, _, 0] => &mut sums,
            [a, 0, _] if a > 0 => &mut rows,
            [0, b, _] if b > 0 => &mut columns,
            _ => &mut batch,
        };
        class.push(Batch { extent: extents[label as usize], strides });
    }
    let (rows, columns) = (merged(rows), merged(columns));
    let [k] = merged(sums)[..] else { return None };

    let pairs = rows.iter().flat_map(|m| columns.iter().map(move |n| (m, n)));
    let candidates = pairs.filter_map(|(m, n)| {
        let strides = [matrix(0, m, &k)?, matrix(1, &k, n)?, matrix(2, m, n)?];
        let rest = rows.iter().filter(|level| *level != m).chain(columns.iter().filter(|level| *level != n));
        let mut batch = merged(rest.chain(&batch).copied().collect());
        batch.retain(|level| level.extent > 1);
        let levels = batch.iter().map(|level| level.extent);
        let calls = levels.clone().product::<usize>() / levels.max().unwrap_or(1);
        let [input, output] = dtypes;
        let align =
            [operands[0].offset, operands[1].offset, 0].map(|offset| super::alignment(offset * input.size(), 256));
        let (m, n, k) = (m.extent, n.extent, k.extent);
        (calls <= MOST_CALLS).then_some(Matmul { m, n, k, strides, batch, input, output, tf32: false, align })
    });
    candidates.max_by_key(|matmul| matmul.m * matmul.n)
}

/// Joins the levels that run on from each other in all three matrices. Gives one level at least.
fn merged(mut levels: Vec<Batch>) -> Vec<Batch> {
    levels.sort_by_key(|level| (level.strides[2], level.strides[0]));
    levels.dedup_by(|slow, fast| {
        let runs_on = slow.strides == fast.strides.map(|stride| stride * fast.extent);
        fast.extent *= if runs_on { slow.extent } else { 1 };
        runs_on
    });
    if levels.is_empty() { vec![Batch { extent: 1, strides: [0; 3] }] } else { levels }
}

/// Matrix `which` as row-major or column-major, if it is either.
fn matrix(which: usize, rows: &Batch, columns: &Batch) -> Option<Strides> {
    let leading = |slow: &Batch, fast: &Batch| {
        let stride = if slow.extent == 1 { fast.extent } else { slow.strides[which] };
        ((fast.extent == 1 || fast.strides[which] == 1) && stride >= fast.extent).then_some(stride)
    };
    let row_major = leading(rows, columns).map(|row| Strides { row, column: 1 });
    row_major.or_else(|| leading(columns, rows).map(|column| Strides { row: 1, column }))
}
