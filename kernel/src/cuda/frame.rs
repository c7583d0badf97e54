//! The points that one thread takes at a time, and how they reach memory.

use burn_mesh_ir::DType;

use super::sizes::Size;
use crate::analysis::{Axes, coalesce};
use crate::{Axis, Expr, Kernel, Layout, Pointer};

/// The widest access, in bytes.
const VECTOR: usize = 16;

/// A run of neighbouring points in one direction of the domain.
#[derive(Clone, Copy)]
pub struct Pack {
    pub along_kept: bool,
    /// A power of two.
    pub width: usize,
    /// A pack starts where its position, plus `shift` times the other position, is a multiple of the width.
    /// So rows of odd length have their packs where memory is aligned.
    pub shift: usize,
}

/// Several packs. In the text, `u` counts the packs and `e` the lanes of each.
#[derive(Clone, Copy)]
pub struct Frame {
    pub pack: Pack,
    pub packs: usize,
    /// The positions of a pack's first lane. They lie in the domain even where the guard is false.
    pub kept: &'static str,
    pub reduced: &'static str,
    /// Whether the pack is this thread's to store and to reduce.
    pub guard: &'static str,
}

impl Pack {
    pub const SINGLE: Self = Self { along_kept: true, width: 1, shift: 0 };

    /// The widest pack, no wider than `limit`, in which at least half of the accesses are whole vectors.
    /// Otherwise single lanes are better, since those of neighbouring threads then lie together.
    pub fn choose(kernel: &Kernel, along_kept: bool, shift: usize, limit: usize) -> Self {
        let single = Self { along_kept, ..Self::SINGLE };
        let moving = || {
            let accesses = kernel.accesses().filter(|(_, layout)| !single.split(layout).0.is_empty());
            accesses.map(|(pointer, layout)| (kernel.pointers[pointer], layout))
        };
        // Masks and other bytes take what width the numbers beside them choose.
        let sizes = moving().map(|(pointer, _)| pointer.dtype.size());
        let widest = VECTOR / sizes.filter(|&size| size > 1).min().unwrap_or(DType::F16.size());
        let widths = (1..=widest.min(limit).ilog2()).rev().map(|power| 1 << power);
        let suits = |pack: &Self| {
            let votes = moving().filter(|(_, layout)| pack.stride(layout) != Some(0)).map(|(pointer, layout)| {
                let whole = pack.width.min(VECTOR / pointer.dtype.size());
                if pack.vector(kernel, pointer, layout, 0) == whole { 1 } else { -1 }
            });
            votes.sum::<isize>() >= 0
        };
        widths.map(|width| Self { along_kept, width, shift: shift % width }).find(suits).unwrap_or(single)
    }

    /// A layout's digits along the pack, and across it.
    fn split(self, layout: &Layout) -> (Axes, Axes) {
        let (kept, reduced) = (coalesce(layout.kept.iter().copied()), coalesce(layout.reduced.iter().copied()));
        if self.along_kept { (kept, reduced) } else { (reduced, kept) }
    }

    /// The distance between the elements of a pack's lanes, if it is always the same.
    pub fn stride(self, layout: &Layout) -> Option<isize> {
        match self.split(layout).0[..] {
            _ if self.width == 1 => Some(0),
            [] => Some(0),
            [only] => Some(only.stride),
            [.., last] => (self.shift == 0 && last.extent % self.width == 0).then_some(last.stride),
        }
    }

    /// How many elements one instruction can move, if any multiple of `jump` may be added to the offset.
    pub fn vector(self, kernel: &Kernel, pointer: Pointer, layout: &Layout, jump: isize) -> usize {
        if self.stride(layout) != Some(1) {
            return 1;
        }
        let (along, mut across) = self.split(layout);
        if across.is_empty() && self.shift > 0 {
            across.push(Axis { extent: kernel.kept, stride: 0 });
        }
        // An access is aligned to each power of two that divides all these distances.
        let mut distances = along[..along.len() - 1].iter().fold(jump, |bits, axis| bits | axis.stride);
        let mut weight = self.shift as isize;
        for axis in across.iter().rev() {
            distances |= axis.stride - weight;
            weight *= axis.extent as isize;
        }
        let most = (pointer.align.min(VECTOR) / pointer.dtype.size()).clamp(1, self.width);
        1 << (distances | most as isize).trailing_zeros()
    }
}

impl Frame {
    /// The one point of uniform values.
    pub const POINT: Self = Self { pack: Pack::SINGLE, packs: 1, kept: "0", reduced: "0", guard: "true" };

    /// The loop over the packs. It defines `u` even for one pack, since the positions may name it.
    pub fn each_pack(self) -> String {
        format!("EACH(u, {})", self.packs)
    }

    pub fn each_lane(self) -> String {
        format!("EACH(e, {})", self.pack.width)
    }

    /// The offset of a pack's first lane.
    pub fn first_offset(self, layout: &Layout) -> String {
        offset(layout, self.kept, self.reduced)
    }

    /// The offset of lane `e`.
    pub fn lane_offset(self, layout: &Layout) -> String {
        match self.pack.stride(layout) {
            Some(0) => self.first_offset(layout),
            Some(stride) => format!("({} + ({})e * {})", self.first_offset(layout), offset_type(layout), Size(stride)),
            None if self.pack.along_kept => offset(layout, &format!("({} + e)", self.kept), self.reduced),
            None => offset(layout, self.kept, &format!("({} + e)", self.reduced)),
        }
    }
}

fn offset_type(layout: &Layout) -> DType {
    let reach = layout.kept.iter().chain(&layout.reduced).map(|axis| (axis.extent - 1) * axis.stride.unsigned_abs());
    if i32::try_from(reach.sum::<usize>()).is_ok() { DType::I32 } else { DType::I64 }
}

fn offset(layout: &Layout, kept: &str, reduced: &str) -> String {
    let (signed, mut terms) = (offset_type(layout), Vec::new());
    for (axes, position) in [(&layout.kept, kept), (&layout.reduced, reduced)] {
        let axes = coalesce(axes.iter().copied());
        let mut weight: usize = axes.iter().map(|axis| axis.extent).product();
        for (at, &Axis { extent, stride }) in axes.iter().enumerate() {
            weight /= extent;
            let quotient = if weight > 1 { format!(" / {}", Size(weight)) } else { String::new() };
            let remainder = if at > 0 { format!(" % {}", Size(extent)) } else { String::new() };
            if stride != 0 {
                terms.push(format!("({signed})({position}{quotient}{remainder}) * {}", Size(stride)));
            }
        }
    }
    if terms.is_empty() { "0".into() } else { format!("({})", terms.join(" + ")) }
}

/// The bytes that each point loads from tensors that vary in every direction of the domain.
pub fn streamed_bytes(kernel: &Kernel) -> usize {
    let streamed = |axes: &[Axis], extent| extent == 1 || !axes.is_empty() && axes.iter().all(|axis| axis.stride != 0);
    let loads = kernel.values.iter().filter(|value| match &value.expr {
        Expr::Load { layout, .. } => streamed(&layout.kept, kernel.kept) && streamed(&layout.reduced, kernel.reduced),
        _ => false,
    });
    loads.map(|value| value.dtype.size()).sum()
}
