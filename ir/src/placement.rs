//! Where a tensor's elements live on a grid of members.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{ReduceOp, Shape};

/// The members, numbered in row-major order over the extents of the grid's axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grid(pub Vec<usize>);

/// A set of a grid's axes, one bit each. They act as one axis, the first being the slowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Axes(pub u32);

impl Axes {
    pub const fn one(axis: usize) -> Self {
        Self(1 << axis)
    }

    pub fn has(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Grid {
    pub fn members(&self) -> usize {
        self.0.iter().product()
    }

    /// The number of members along `axes`.
    pub fn extent(&self, axes: Axes) -> usize {
        self.along(axes).map(|(extent, _)| extent).product()
    }

    /// Those of `axes` that have more than one member.
    pub fn among(&self, axes: Axes) -> Axes {
        (0..self.0.len()).filter(|&a| axes.has(a) && self.0[a] > 1).map(Axes::one).fold(Axes::default(), Axes::with)
    }

    /// The position of `member` along `axes`.
    pub fn rank(&self, member: usize, axes: Axes) -> usize {
        if member == 0 {
            return 0;
        }
        self.along(axes).fold(0, |rank, (extent, stride)| rank * extent + member / stride % extent)
    }

    /// The members that differ from `member` only along `axes`, by rank.
    pub fn group(&self, member: usize, axes: Axes) -> Vec<usize> {
        self.along(axes).fold(vec![member], |group, (extent, stride)| {
            let shift = member / stride % extent * stride;
            group.iter().flat_map(|m| (0..extent).map(move |i| m - shift + i * stride)).collect()
        })
    }

    /// The part of `0..size` that `member` gets when it is dealt out along `axes`.
    pub fn share(&self, member: usize, axes: Axes, size: usize) -> Range<usize> {
        Self::deal(size, self.extent(axes), self.rank(member, axes))
    }

    /// Part `rank` of `0..size` in `parts` parts. The first parts are the longer ones; the last may be empty.
    pub fn deal(size: usize, parts: usize, rank: usize) -> Range<usize> {
        let start = |rank: usize| size / parts * rank + rank.min(size % parts);
        start(rank)..start(rank + 1)
    }

    fn along(&self, axes: Axes) -> impl Iterator<Item = (usize, usize)> {
        (0..self.0.len()).filter(move |&a| axes.has(a)).map(|a| (self.0[a], self.0[a + 1..].iter().product()))
    }
}

/// Dimension `dim` is seen as `[outer, size, rest]`, and `size` is dealt out along `axes`.
///
/// So the batch stays whole sequences inside `[batch * tokens]`, and heads inside `[3 * heads * width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Split {
    pub dim: usize,
    pub outer: usize,
    pub size: usize,
    pub axes: Axes,
}

impl Split {
    /// Whether both can hold at once: they cut different factors.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        let before = |a: &Self, b: &Self| b.outer.is_multiple_of(a.outer * a.size);
        self.dim != other.dim || before(self, other) || before(other, self)
    }
}

/// How a tensor is laid over the grid. It is replicated along every axis that is not named here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// Sorted, on different axes, and apart from each other.
    pub splits: SmallVec<Split, 1>,
    /// The value is the combination of what the members along these axes hold. Never so between programs.
    pub partial: Option<(Axes, ReduceOp)>,
}

impl Placement {
    pub fn is_replicated(&self) -> bool {
        self.splits.is_empty() && self.partial.is_none()
    }

    pub fn add_split(&mut self, split: Split) {
        self.splits.push(split);
        self.splits.sort_unstable();
    }

    /// The shape of the shard that `member` holds of a tensor of `shape`.
    pub fn local_shape(&self, shape: &[usize], grid: &Grid, member: usize) -> Shape {
        let mut local = Shape::from(shape);
        for split in &self.splits {
            local[split.dim] = local[split.dim] / split.size * grid.share(member, split.axes, split.size).len();
        }
        local
    }

    /// Where the shard of `member` lies in the whole tensor.
    pub fn region(&self, shape: &[usize], grid: &Grid, member: usize) -> Region {
        let mut factors = Vec::new();
        for (dim, &extent) in shape.iter().enumerate() {
            let mut done = 1;
            for split in self.splits.iter().filter(|split| split.dim == dim) {
                factors.push((split.outer / done, 0..split.outer / done));
                factors.push((split.size, grid.share(member, split.axes, split.size)));
                done = split.outer * split.size;
            }
            factors.push((extent / done, 0..extent / done));
        }
        Region(factors)
    }

    /// Members whose shards together hold every element once.
    pub fn owners(&self, grid: &Grid) -> Vec<usize> {
        grid.group(0, self.splits.iter().fold(Axes::default(), |all, split| all.with(split.axes)))
    }
}

/// A box in a tensor seen under a finer shape: the extent and the range of each dimension.
/// A shard holds the box's elements in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region(pub Vec<(usize, Range<usize>)>);

impl Region {
    /// The stretches of the whole tensor's elements that make up the shard, in the shard's order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let last_cut = self.0.iter().rposition(|(extent, range)| range.len() != *extent);
        let (outer, inner) = self.0.split_at(last_cut.unwrap_or(0));
        let unit: usize = inner.iter().skip(1).map(|(extent, _)| extent).product();
        let (extent, range) = inner.first().cloned().unwrap_or((1, 0..1));
        let count = if range.len() * unit == 0 { 0 } else { outer.iter().map(|(_, range)| range.len()).product() };
        (0..count).map(move |mut run| {
            let (mut start, mut stride) = (range.start * unit, extent * unit);
            for (extent, range) in outer.iter().rev() {
                start += (range.start + run % range.len()) * stride;
                (run, stride) = (run / range.len(), stride * extent);
            }
            start..start + range.len() * unit
        })
    }
}
