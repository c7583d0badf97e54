//! Indices that an op works out for itself, and lookups by them.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, Op, ReduceOp};

use super::Lowering;

/// So many taps are added up within one point of a kernel. More are a reduction.
const UNROLLED_TAPS: usize = 4;

/// The type of indices into `extent` elements, with room to add a few of them.
pub fn index_type(extent: usize) -> DType {
    if extent < 1 << 29 { DType::I32 } else { DType::I64 }
}

impl Lowering<'_> {
    /// `0..count` along `dim` of a tensor of `rank` dimensions.
    pub(super) fn places(&mut self, dtype: DType, count: usize, dim: usize, rank: usize) -> NodeId {
        let places = self.op(Op::Iota, &[], dtype, &[count]);
        self.along(places, dim, rank)
    }

    /// A map of `x` and a size.
    pub(super) fn by(&mut self, op: MapOp, x: NodeId, size: usize) -> NodeId {
        self.map_with(op, x, Number::Int(size as i64))
    }

    /// The nearest index below `extent`. The scheduler sees that it needs no check.
    pub(super) fn clamped(&mut self, index: NodeId, extent: usize) -> NodeId {
        let raised = self.by(MapOp::Max, index, 0);
        self.by(MapOp::Min, raised, extent.saturating_sub(1))
    }

    pub(super) fn is_within(&mut self, index: NodeId, extent: usize) -> NodeId {
        let below = [self.by(MapOp::Lt, index, extent), self.by(MapOp::Lt, index, 0)];
        self.map(MapOp::Xor, &below)
    }

    /// A gather in which an index out of range is no fault, and takes the nearest element.
    pub(super) fn pick(&mut self, source: NodeId, dim: usize, index: NodeId) -> NodeId {
        let mut shape = self.shape(source);
        if shape[dim] == 0 {
            shape[dim] = self.shape(index)[dim];
            return self.full(Number::Int(0), self.dtype(source), &shape);
        }
        let index = self.clamped(index, shape[dim]);
        self.gather(source, dim, index)
    }

    /// The elements at `index` in the type of sums, and `otherwise` where the index is negative.
    pub(super) fn pick_or(&mut self, source: NodeId, dim: usize, index: NodeId, otherwise: f64) -> NodeId {
        // Widening comes last, since the source of a gather is stored.
        let picked = self.pick(source, dim, index);
        let (picked, is_none) = (self.widen(picked), self.by(MapOp::Lt, index, 0));
        let otherwise = self.like(otherwise, picked);
        self.map(MapOp::Select, &[is_none, otherwise, picked])
    }

    /// `value` where `test` holds, and a constant elsewhere.
    pub(super) fn only(&mut self, test: NodeId, value: NodeId, otherwise: Number) -> NodeId {
        let otherwise = self.constant(otherwise, self.dtype(value));
        self.map(MapOp::Select, &[test, value, otherwise])
    }

    /// `x` with `dim` split into `extents`.
    pub(super) fn split(&mut self, x: NodeId, dim: usize, extents: &[usize]) -> NodeId {
        let shape = self.shape(x);
        self.reshape(x, &[&shape[..dim], extents, &shape[dim + 1..]].concat())
    }

    /// `x` with `dim` split into blocks of `size`. Copies of the last element fill the last block.
    pub(super) fn in_blocks(&mut self, mut x: NodeId, dim: usize, size: usize) -> NodeId {
        let (extent, rank) = (self.shape(x)[dim], self.shape(x).len());
        if !extent.is_multiple_of(size) {
            let places = self.places(index_type(extent), extent.next_multiple_of(size), dim, rank);
            x = self.pick(x, dim, places);
        }
        self.split(x, dim, &[extent.div_ceil(size), size])
    }

    /// `x` with `dims` as one dimension.
    pub(super) fn merge(&mut self, x: NodeId, dims: std::ops::Range<usize>) -> NodeId {
        let shape = self.shape(x);
        let merged = shape[dims.clone()].iter().product();
        self.reshape(x, &[&shape[..dims.start], &[merged], &shape[dims.end..]].concat())
    }

    /// For each place along `dim`, the sum of its taps' terms. `tables` have a row for each tap and a column for
    /// each place, and `term` gets entries of them, laid along `dim`.
    pub(super) fn sum_of_taps<const N: usize>(
        &mut self,
        tables: [NodeId; N],
        [dim, rank]: [usize; 2],
        term: impl Fn(&mut Self, [NodeId; N]) -> NodeId,
    ) -> NodeId {
        let shape = self.shape(tables[0]);
        let (taps, places) = (shape[0], shape[1]);
        if (1..=UNROLLED_TAPS).contains(&taps) {
            let row = |this: &mut Self, tap: usize| {
                let entries = tables.map(|table| {
                    let row = this.narrow(table, 0, tap..tap + 1);
                    this.along(row, dim, rank)
                });
                term(this, entries)
            };
            let first = row(self, 0);
            return (1..taps).fold(first, |sum, tap| {
                let next = row(self, tap);
                self.map(MapOp::Add, &[sum, next])
            });
        }
        let entries = tables.map(|table| {
            let by_place = self.permute(table, [1, 0]);
            self.along(by_place, dim, rank)
        });
        let terms = term(self, entries);
        let terms = self.split(terms, dim, &[places, taps]);
        let sums = self.reduce(ReduceOp::Sum, terms, [dim + 1]);
        self.merge(sums, dim..dim + 2)
    }
}
