//! The ops that every kind of tensor has: views, indexing, masks and creation.

use burn_backend::Slice;
use burn_backend::tensor::IndexingUpdateOp;
use burn_ir::BaseOperationIr;
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, Op, ReduceOp, Shape, Span};
use smallvec::SmallVec;

use super::Lowering;
use crate::data;

impl Lowering<'_> {
    pub(super) fn base(&mut self, op: &BaseOperationIr) -> NodeId {
        use BaseOperationIr::*;
        let (dtype, shape) = (self.out().dtype, &self.out().shape);
        match op {
            Reshape(op) => self.reshape(self.get(&op.input), shape),
            Permute(op) => self.permute(self.get(&op.input), op.axes.iter().copied()),
            SwapDims(op) => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                order.swap(op.dim1, op.dim2);
                self.permute(self.get(&op.input), order)
            }
            Flip(op) => {
                let backwards = |dim: usize| Span { start: shape[dim].saturating_sub(1), step: -1 };
                let spans =
                    (0..shape.len()).map(|dim| if op.axes.contains(&dim) { backwards(dim) } else { Span::from(0) });
                self.slice(self.get(&op.input), &spans.collect::<Vec<_>>(), shape)
            }
            Expand(op) => {
                let x = self.with_rank(self.get(&op.input), shape.len());
                self.broadcast(x, shape)
            }
            RepeatDim(op) => {
                let mut split = Shape::from(&op.tensor.shape[..]);
                split.insert(op.dim, 1);
                let x = self.reshape(self.get(&op.tensor), &split);
                split[op.dim] = op.times;
                let x = self.broadcast(x, &split);
                self.reshape(x, shape)
            }
            Slice(op) => self.slice(self.get(&op.tensor), &spans(&op.ranges, &op.tensor.shape), shape),
            SliceAssign(op) => {
                let piece = self.cast(self.get(&op.value), dtype);
                self.op(Op::Update(spans(&op.ranges, shape)), &[self.get(&op.tensor), piece], dtype, shape)
            }
            Cat(op) => {
                let pieces: Vec<_> = op.tensors.iter().map(|piece| self.cast(self.get(piece), dtype)).collect();
                self.concat(&pieces, op.dim)
            }
            Gather(op) => self.gather(self.get(&op.tensor), op.dim, self.get(&op.indices)),
            Select(op) => self.select(self.get(&op.tensor), op.dim, self.get(&op.indices)),
            Scatter(op) => {
                self.scatter(self.get(&op.tensor), op.dim, self.get(&op.indices), self.get(&op.value), op.update)
            }
            SelectAssign(op) => {
                let index = self.along(self.get(&op.indices), op.dim, shape.len());
                self.scatter(self.get(&op.tensor), op.dim, index, self.get(&op.value), op.update)
            }
            MaskWhere(op) => {
                let value = self.cast(self.get(&op.value), dtype);
                self.map(MapOp::Select, &[self.get(&op.mask), value, self.get(&op.tensor)])
            }
            MaskFill(op) => {
                let value = self.scalar_of(data::number(op.value), dtype);
                self.map(MapOp::Select, &[self.get(&op.mask), value, self.get(&op.tensor)])
            }
            Equal(op) => self.binary(MapOp::Eq, op),
            NotEqual(op) => self.binary(MapOp::Ne, op),
            EqualElem(of) | NotEqualElem(of) => {
                let operands = self.with_scalar(of);
                self.map(if matches!(op, EqualElem(_)) { MapOp::Eq } else { MapOp::Ne }, &operands)
            }
            All(of) | Any(of) => {
                let x = self.cast(self.get(&of.input), DType::Bool);
                self.reduce_all(if matches!(op, All(_)) { ReduceOp::Min } else { ReduceOp::Max }, x)
            }
            AllDim(of) | AnyDim(of) => {
                let x = self.cast(self.get(&of.input), DType::Bool);
                self.reduce(if matches!(op, AllDim(_)) { ReduceOp::Min } else { ReduceOp::Max }, x, [of.axis])
            }
            Cast(op) => self.get(&op.input),
            Empty(_) | Zeros(_) => self.full(Number::Int(0), dtype, shape),
            Ones(_) => self.full(Number::Int(1), dtype, shape),
            Unfold(op) => self.unfold(op),
            GatherNd(op) => self.gather_nd(op),
            ScatterNd(op) => self.scatter_nd(op),
        }
    }

    /// `x` with leading extents of 1 up to `rank`.
    pub(super) fn with_rank(&mut self, x: NodeId, rank: usize) -> NodeId {
        let mut shape = self.shape(x);
        shape.splice(0..0, (shape.len()..rank).map(|_| 1));
        self.reshape(x, &shape)
    }

    /// All of `x` along `dim` of a tensor of `rank` dimensions.
    pub(super) fn along(&mut self, x: NodeId, dim: usize, rank: usize) -> NodeId {
        let shape: Shape = (0..rank).map(|d| if d == dim { self.node(x).ty.elements() } else { 1 }).collect();
        self.reshape(x, &shape)
    }

    pub(super) fn select(&mut self, source: NodeId, dim: usize, index: NodeId) -> NodeId {
        let index = self.along(index, dim, self.shape(source).len());
        self.gather(source, dim, index)
    }

    pub(super) fn scatter(
        &mut self,
        base: NodeId,
        dim: usize,
        index: NodeId,
        values: NodeId,
        update: IndexingUpdateOp,
    ) -> NodeId {
        let combine = match update {
            IndexingUpdateOp::Assign => None,
            IndexingUpdateOp::Add if self.dtype(base) == DType::Bool => Some(ReduceOp::Max),
            IndexingUpdateOp::Add => Some(ReduceOp::Sum),
            IndexingUpdateOp::Mul => Some(ReduceOp::Prod),
            IndexingUpdateOp::Min => Some(ReduceOp::Min),
            IndexingUpdateOp::Max => Some(ReduceOp::Max),
        };
        let dtype = if combine.is_some() { self.dtype(base).accumulator() } else { self.dtype(base) };
        let mut values = self.cast(values, dtype);
        // In `flex` a NaN never wins its place, though one that has it keeps it.
        if let Some(op @ (ReduceOp::Min | ReduceOp::Max)) = combine.filter(|_| dtype.is_float()) {
            let is_number = self.map(MapOp::Eq, &[values, values]);
            values = self.only(is_number, values, op.identity(dtype));
        }
        let operands = [self.cast(base, dtype), index, values];
        self.op(Op::Scatter(dim, combine), &operands, dtype, &self.shape(base))
    }
}

/// Burn's slices name a range, which a negative step walks from its end. Missing ones take all.
fn spans(slices: &[Slice], shape: &[usize]) -> SmallVec<Span, 2> {
    let span = |(dim, &extent): (usize, &usize)| match slices.get(dim).map(|slice| slice.to_range_and_step(extent)) {
        Some((range, step)) if range.len() > step.unsigned_abs() && step > 0 => Span { start: range.start, step },
        Some((range, step)) if range.len() > step.unsigned_abs() => Span { start: range.end - 1, step },
        Some((range, step)) if !range.is_empty() => Span::from(if step > 0 { range.start } else { range.end - 1 }),
        _ => Span::from(0),
    };
    shape.iter().enumerate().map(span).collect()
}
