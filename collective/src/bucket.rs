//! What a collective exchanges, and which rank moves which bytes.

use std::ops::Range;

use burn_mesh_ir::{CollectiveKind, DType, Grid, ReduceOp};

/// An all-reduce is shared out in blocks of this many bytes, so every share is as aligned as its tensor.
const BLOCK: usize = 256;

/// The same exchange on several tensors at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub kind: CollectiveKind,
    /// The members that take part, by rank.
    pub group: Vec<usize>,
    pub parts: Vec<Part>,
}

/// A whole tensor. Where it is gathered or scattered, each rank has the rows that `Grid::deal` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub dtype: DType,
    pub rows: usize,
    pub width: usize,
}

/// One rank's device addresses for one part. They do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffers {
    pub source: u64,
    pub target: u64,
}

/// Combines a stretch of the sources in `from`, in that order, and writes it to all the targets in `to`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub part: usize,
    pub dtype: DType,
    /// Above zero.
    pub elements: usize,
    /// `None` copies a single source.
    pub combine: Option<ReduceOp>,
    pub from: Vec<Place>,
    pub to: Vec<Place>,
}

/// A position in a rank's source or target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: usize,
    /// In bytes.
    pub offset: usize,
}

impl Part {
    pub fn elements(&self) -> usize {
        self.rows * self.width
    }

    /// The elements that `rank` of `ranks` has of a gathered or scattered tensor.
    pub fn share(&self, ranks: usize, rank: usize) -> Range<usize> {
        let rows = Grid::deal(self.rows, ranks, rank);
        rows.start * self.width..rows.end * self.width
    }

    /// The op that keeps bools at 0 or 1.
    pub(crate) fn op(&self, op: ReduceOp) -> ReduceOp {
        match (self.dtype, op) {
            (DType::Bool, ReduceOp::Sum) => ReduceOp::Max,
            (DType::Bool, ReduceOp::Prod) => ReduceOp::Min,
            _ => op,
        }
    }
}

impl Bucket {
    /// The bytes that all ranks together send when they form a ring.
    pub fn bytes_sent(&self) -> u64 {
        let whole: usize = self.parts.iter().map(|part| part.elements() * part.dtype.size()).sum();
        let rounds = if matches!(self.kind, CollectiveKind::AllReduce(_)) { 2 } else { 1 };
        (rounds * self.group.len().saturating_sub(1) * whole) as u64
    }

    /// The sizes in bytes of the source and the target that `rank` has for `part`.
    pub fn buffer_bytes(&self, part: &Part, rank: usize) -> [usize; 2] {
        let (whole, share) = (part.elements(), part.share(self.group.len(), rank).len());
        let elements = match self.kind {
            CollectiveKind::AllReduce(_) => [whole, whole],
            CollectiveKind::AllGather => [share, whole],
            CollectiveKind::ReduceScatter(_) => [whole, share],
        };
        elements.map(|elements| elements * part.dtype.size())
    }

    /// The work of `rank` where ranks can reach each other's memory. Each element is combined by one rank
    /// alone, so all copies of it are equal to the bit.
    pub fn transfers(&self, rank: usize) -> Vec<Transfer> {
        let ranks = self.group.len();
        let everyone = |offset| (0..ranks).map(|rank| Place { rank, offset }).collect();
        let own = || vec![Place { rank, offset: 0 }];
        let transfer = |(index, part): (usize, &Part)| {
            let share = match self.kind {
                CollectiveKind::AllReduce(_) => {
                    let width = BLOCK / part.dtype.size();
                    let blocks = Part { rows: part.elements().div_ceil(width), width, ..*part };
                    // The ranks take turns at the longer shares, or small parts would all fall to the first.
                    let share = blocks.share(ranks, (rank + index) % ranks);
                    share.start..share.end.min(part.elements())
                }
                _ => part.share(ranks, rank),
            };
            let offset = share.start * part.dtype.size();
            let (combine, from, to) = match self.kind {
                CollectiveKind::AllReduce(op) => (Some(part.op(op)), everyone(offset), everyone(offset)),
                CollectiveKind::AllGather => (None, own(), everyone(offset)),
                CollectiveKind::ReduceScatter(op) => (Some(part.op(op)), everyone(offset), own()),
            };
            Transfer { part: index, dtype: part.dtype, elements: share.len(), combine, from, to }
        };
        self.parts.iter().enumerate().map(transfer).filter(|transfer| transfer.elements > 0).collect()
    }
}
