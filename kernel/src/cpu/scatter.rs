//! Scatters on host memory. Each task owns some lanes of the target, and takes the values in order.

use std::ops::Range;

use burn_mesh_ir::{DType, ReduceOp};

use super::lanes::{Element, Lane, with_element};
use super::{Shared, share};
use crate::Scatter;

/// The columns of one job. Several cache lines, so that tasks seldom share one.
const COLUMNS: usize = 256;

/// Combines a run of values into a run of the target.
type Combine = unsafe fn(*mut u8, *const u8, usize);

/// Combines the values into the target, given `[target, index, values]`.
///
/// # Safety
///
/// Each address must be aligned for its type and valid for its tensor. The target overlaps neither of the
/// others, and no other thread uses it meanwhile.
pub unsafe fn scatter(scatter: &Scatter, addresses: [*mut u8; 3]) {
    let &Scatter { outer, size, count, inner, per_element, .. } = scatter;
    let (combine, bytes) = (combiner(scatter.combine, scatter.dtype), scatter.dtype.size());
    let (addresses, strips) = (Shared(addresses), inner.div_ceil(COLUMNS));
    let read_index = index_reader(scatter.index);
    share(outer * strips, 4 * outer * count * inner, &|jobs: Range<usize>| {
        let [target, index, values] = addresses.get();
        for job in jobs {
            let (slab, first) = (job / strips, job % strips * COLUMNS);
            let columns = first..inner.min(first + COLUMNS);
            let width = if per_element { 1 } else { columns.len() };
            for entry in 0..count {
                for column in columns.clone().step_by(width) {
                    let from = (slab * count + entry) * inner + column;
                    // SAFETY: the positions lie within the index and the values, and the row within the target.
                    unsafe {
                        let row = read_index(index, if per_element { from } else { entry });
                        if row < size as u64 {
                            let to = (slab * size + row as usize) * inner + column;
                            combine(target.add(to * bytes), values.add(from * bytes), width);
                        }
                    }
                }
            }
        }
    });
}

/// A negative index comes out above every size.
#[allow(clippy::unnecessary_cast, reason = "the macro also expands for `i64`")]
fn index_reader(dtype: DType) -> unsafe fn(*const u8, usize) -> u64 {
    // SAFETY: the reader's caller passes a position within the index.
    with_element!(dtype, E => |index, at| unsafe { index.cast::<E>().add(at).read().load() as i64 as u64 })
}

fn combiner(op: Option<ReduceOp>, dtype: DType) -> Combine {
    macro_rules! using {
        ($combine:expr) => {
            with_element!(dtype, E => |target, values, len| {
                for at in 0..len {
                    // SAFETY: the combiner's caller passes two runs of `len` elements.
                    unsafe {
                        let (to, value) = (target.cast::<E>().add(at), values.cast::<E>().add(at).read());
                        to.write(E::store($combine(to.read().load(), value.load())));
                    }
                }
            })
        };
    }
    match op {
        None => using!(|_, value| value),
        Some(ReduceOp::Sum) => using!(Lane::add),
        Some(ReduceOp::Prod) => using!(Lane::mul),
        Some(ReduceOp::Max) => using!(Lane::greater),
        Some(ReduceOp::Min) => using!(Lane::lesser),
    }
}
