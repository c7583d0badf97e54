//! Moves tiles between memory and registers, one run of evenly spaced elements at a time.

use burn_mesh_ir::DType;
use smallvec::SmallVec;

use super::lanes::{Element, vectorised, with_element};
use crate::Axis;
use crate::analysis::{Axes, coalesce};

/// Maps the positions of a tile to offsets. It has at least one digit.
pub struct Walk(Axes);

/// `len` positions of a walk from `start` on. `len` is at least 1.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub walk: &'a Walk,
    pub start: usize,
    pub len: usize,
}

impl Walk {
    /// From lists of digits, slowest first, each with the extent to stretch over if it is empty.
    pub fn new(parts: &[(&[Axis], usize)]) -> Self {
        let digits = parts.iter().flat_map(|&(axes, extent)| {
            axes.iter().copied().chain(axes.is_empty().then_some(Axis { extent, stride: 0 }))
        });
        let mut axes = coalesce(digits);
        if axes.is_empty() {
            axes.push(Axis { extent: 1, stride: 1 });
        }
        Self(axes)
    }

    fn fastest(&self) -> Axis {
        self.0[self.0.len() - 1]
    }
}

impl Stretch<'_> {
    /// The first offset, if the others follow it one by one.
    pub fn contiguous(self) -> Option<isize> {
        let Axis { extent, stride } = self.walk.fastest();
        if self.walk.0.len() == 1 {
            return (stride == 1).then_some(self.start as isize);
        }
        let mut first = None;
        if stride == 1 && self.start % extent + self.len <= extent {
            self.runs(|_, offset, _, _| first = Some(offset));
        }
        first
    }

    /// Visits each run with its first lane, its first offset, its length and its stride.
    #[inline(always)]
    fn runs(self, mut visit: impl FnMut(usize, isize, usize, isize)) {
        let Axis { extent, stride } = self.walk.fastest();
        let slower = &self.walk.0[..self.walk.0.len() - 1];
        let mut digits: SmallVec<usize, 4> = SmallVec::new();
        let (mut rest, mut skip, mut offset) = (self.start / extent, self.start % extent, 0);
        for axis in slower.iter().rev() {
            digits.push(rest % axis.extent);
            offset += (rest % axis.extent) as isize * axis.stride;
            rest /= axis.extent;
        }
        let (digits, mut lane) = (&mut digits[..], 0);
        while lane < self.len {
            let count = (extent - skip).min(self.len - lane);
            visit(lane, offset + skip as isize * stride, count, stride);
            (lane, skip) = (lane + count, 0);
            for (digit, axis) in digits.iter_mut().zip(slower.iter().rev()) {
                *digit += 1;
                offset += axis.stride;
                if *digit < axis.extent {
                    break;
                }
                *digit = 0;
                offset -= axis.extent as isize * axis.stride;
            }
        }
    }
}

/// Takes a register and the memory that the stretch's offsets count from. Both must hold the stretch.
pub type Transfer = unsafe fn(*mut u8, *mut u8, Stretch);

pub fn load(dtype: DType) -> Transfer {
    with_element!(dtype, E => |register, memory, stretch| vectorised!(stretch.runs(
        #[inline(always)]
        |lane, offset, count, stride| {
            // SAFETY: the contract of `Transfer`.
            unsafe {
                let (to, from) = (register.cast::<<E as Element>::Lane>().add(lane), memory.cast::<E>().offset(offset));
                let first = from.read().load();
                match stride {
                    0 => by_blocks(count, #[inline(always)] |at| to.add(at).write(first)),
                    1 => copy(to, from, count, E::load),
                    _ => (0..count).for_each(|at| to.add(at).write(from.offset(at as isize * stride).read().load())),
                }
            }
        }
    )))
}

pub fn store(dtype: DType) -> Transfer {
    with_element!(dtype, E => |register, memory, stretch| vectorised!(stretch.runs(
        #[inline(always)]
        |lane, offset, count, stride| {
            // SAFETY: the contract of `Transfer`.
            unsafe {
                let (from, to) = (register.cast::<<E as Element>::Lane>().add(lane), memory.cast::<E>().offset(offset));
                match stride {
                    1 => copy(to, from, count, E::store),
                    _ => (0..count).for_each(|at| to.offset(at as isize * stride).write(E::store(from.add(at).read()))),
                }
            }
        }
    )))
}

/// Writes the offsets themselves, as `i64`, and leaves the memory alone.
pub fn offsets() -> Transfer {
    |register, _, stretch| {
        vectorised!(stretch.runs(
            #[inline(always)]
            |lane, offset, count, stride| {
                for at in 0..count {
                    // SAFETY: the contract of `Transfer`.
                    unsafe { register.cast::<i64>().add(lane + at).write((offset + at as isize * stride) as i64) }
                }
            }
        ))
    }
}

/// A `Transfer` that also takes a register of `i64` indices, their stride and their bound.
pub type Lookup = unsafe fn(*mut u8, *mut u8, Stretch, *const i64, isize, usize);

pub fn gather(dtype: DType) -> Lookup {
    with_element!(dtype, E => |register, memory, stretch, indices, step, bound| {
        stretch.runs(|lane, offset, count, stride| {
            for at in 0..count {
                // SAFETY: the contract of `Lookup`. Memory is read only for an index within the bound.
                unsafe {
                    let index = indices.add(lane + at).read();
                    let value = if (index as u64) < bound as u64 {
                        memory.cast::<E>().offset(offset + at as isize * stride + index as isize * step).read().load()
                    } else {
                        Default::default()
                    };
                    register.cast::<<E as Element>::Lane>().add(lane + at).write(value);
                }
            }
        })
    })
}

const BLOCK: usize = 16;

/// Visits `0..count` in whole vectors, the last of which may overlap the one before.
/// The compiler's own loop would leave a short run to its scalar tail.
#[inline(always)]
fn by_blocks(count: usize, visit: impl Fn(usize)) {
    if count < BLOCK {
        return (0..count).for_each(visit);
    }
    for block in 0..count.div_ceil(BLOCK) {
        let first = (block * BLOCK).min(count - BLOCK);
        for at in 0..BLOCK {
            visit(first + at);
        }
    }
}

#[inline(always)]
unsafe fn copy<A: Copy, B>(to: *mut B, from: *const A, count: usize, convert: impl Fn(A) -> B) {
    // SAFETY: the caller passes two distinct runs of `count` elements.
    let (to, from) = unsafe { (std::slice::from_raw_parts_mut(to, count), std::slice::from_raw_parts(from, count)) };
    for (to, from) in to.iter_mut().zip(from) {
        *to = convert(*from);
    }
}
