//! Reduces a tile into running totals, which are 64 bits wide so that long sums stay accurate.

use std::slice;

use burn_mesh_ir::ReduceOp;

use super::lanes::{Class, Lane, vectorised, with_lane};

/// Takes the totals, a tile, the tile's number of kept points and its number of lanes.
///
/// The tile holds that many lanes of the fold's class, and the totals one wide lane per kept point.
pub type Fold = unsafe fn(*mut u8, *const u8, usize, usize);

/// Partial results per row. It is the same on every processor, so that the order of a sum is too.
const LANES: usize = 16;

/// The class of the totals.
pub fn wide(class: Class) -> Class {
    match class {
        Class::F32 => Class::F64,
        Class::I32 => Class::I64,
        _ => class,
    }
}

pub fn fold(op: ReduceOp, class: Class, along_kept: bool) -> Fold {
    macro_rules! using {
        ($combine:path) => {
            with_lane!(class, T => {
                let fold: Fold = if along_kept { using!(columns, $combine) } else { using!(rows, $combine) };
                fold
            })
        };
        ($shape:ident, $combine:path) => {
            |totals, tile, kept, len| {
                // SAFETY: the contract of `Fold`.
                let (totals, tile) = unsafe {
                    (slice::from_raw_parts_mut(totals.cast(), kept), slice::from_raw_parts(tile.cast::<T>(), len))
                };
                vectorised!($shape(totals, tile, $combine, $combine))
            }
        };
    }
    match op {
        ReduceOp::Sum => using!(Lane::add),
        ReduceOp::Prod => using!(Lane::mul),
        ReduceOp::Max => using!(Lane::greater),
        ReduceOp::Min => using!(Lane::lesser),
    }
}

#[inline(always)]
fn columns<T: Lane>(
    totals: &mut [T::Wide],
    tile: &[T],
    _: impl Fn(T, T) -> T,
    wide: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    for row in tile.chunks_exact(totals.len()) {
        for (total, lane) in totals.iter_mut().zip(row) {
            *total = wide(*total, lane.wide());
        }
    }
}

#[inline(always)]
fn rows<T: Lane>(
    totals: &mut [T::Wide],
    tile: &[T],
    narrow: impl Fn(T, T) -> T + Copy,
    wide: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    let rows = tile.chunks_exact(tile.len() / totals.len());
    for (total, row) in totals.iter_mut().zip(rows) {
        let (blocks, rest) = row.as_chunks::<LANES>();
        if let Some((first, blocks)) = blocks.split_first() {
            let mut partial = *first;
            for block in blocks {
                partial = pairwise::<T, LANES>(&partial, block, narrow);
            }
            // Without this fence, the compiler splits the loop's vector to suit the steps below.
            let partial = std::hint::black_box(partial);
            let eight = pairwise::<T, 8>(&partial, &partial[8..], narrow);
            let [a, b, c, d] = pairwise::<T, 4>(&eight, &eight[4..], narrow);
            *total = wide(*total, narrow(narrow(a, c), narrow(b, d)).wide());
        }
        for lane in rest {
            *total = wide(*total, lane.wide());
        }
    }
}

#[inline(always)]
fn pairwise<T: Lane, const N: usize>(a: &[T], b: &[T], combine: impl Fn(T, T) -> T) -> [T; N] {
    let mut result = [T::default(); N];
    for lane in 0..N {
        result[lane] = combine(a[lane], b[lane]);
    }
    result
}
