//! Rewrites of maps and reductions.

use burn_mesh_ir::{Builder, Labels, MapOp, Node, NodeId, Op, ReduceOp, broadcast_shapes};
use smallvec::SmallVec;

use super::{Simplifier, is_widening, widened};

impl Simplifier {
    pub(super) fn rewrite_map(&mut self, op: MapOp, node: &Node) -> Option<NodeId> {
        // Backward multiplies by whole tensors of ones. Stretching last keeps such values small.
        let inputs: SmallVec<NodeId, 3> = node.inputs.iter().map(|&input| self.unstretched(input)).collect();
        if inputs[..] != node.inputs[..] {
            let shape = broadcast_shapes(inputs.iter().map(|&input| &self.graph[input].ty.shape[..]));
            let small = self.op(Op::Map(op), &inputs, node.ty.dtype, &shape);
            return Some(self.broadcast(small, &node.ty.shape));
        }
        match (op, &inputs[..]) {
            (MapOp::Cast, &[x]) => self.rewrite_cast(x, node),
            (MapOp::Neg, &[x]) => self.under(x, |op| *op == Op::Map(MapOp::Neg)),
            (MapOp::Mul | MapOp::Div, &[x, one]) if self.is(one, 1.0) => Some(x),
            (MapOp::Mul, &[one, x]) if self.is(one, 1.0) => Some(x),
            (MapOp::Add | MapOp::Sub, &[x, zero]) if self.is(zero, 0.0) => Some(x),
            (MapOp::Add, &[zero, x]) if self.is(zero, 0.0) => Some(x),
            (MapOp::Add, &[a, b]) => self.add_concats(a, b),
            _ => None,
        }
    }

    /// Narrowing moves under views, so that forward and backward share one narrow copy.
    fn rewrite_cast(&mut self, x: NodeId, node: &Node) -> Option<NodeId> {
        let (from, to) = (self.dtype(x), node.ty.dtype);
        if let Some(narrow) = widened(&self.graph, x) {
            return Some(self.cast(narrow, to));
        }
        if let Some(value) = self.number(x).filter(|_| from.is_float() == to.is_float()) {
            return Some(self.constant(value, to));
        }
        let inner = self.under(x, |op| matches!(op, Op::Reshape | Op::Permute(_)));
        let narrow = self.cast(inner.filter(|_| is_widening(to, from) && self.is_whole_program())?, to);
        Some(self.op(self.graph[x].op.clone(), &[narrow], to, &node.ty.shape))
    }

    pub(super) fn rewrite_reduce(&mut self, op: ReduceOp, dims: &Labels, node: &Node) -> Option<NodeId> {
        let x = node.inputs[0];
        let each_dim = dims.iter().map(|&dim| dim as usize);
        if self.graph[x].ty.elements() == 0 {
            return Some(self.full(op.identity(node.ty.dtype), node.ty.dtype, &node.ty.shape));
        }
        if each_dim.clone().any(|dim| self.graph[x].ty.shape[dim] == 1) {
            return Some(self.reduce(op, x, each_dim));
        }
        if let Some(picked) = self.sum_of_one_hot(op, dims, node) {
            return Some(picked);
        }
        let inner = self.sole(x)?;
        match &inner.op {
            Op::Reduce(first, more) if *first == op => {
                Some(self.reduce(op, inner.inputs[0], each_dim.chain(more.iter().map(|&dim| dim as usize))))
            }
            Op::Map(MapOp::Neg) if op == ReduceOp::Sum => {
                let sum = self.reduce(op, inner.inputs[0], each_dim);
                Some(self.map(MapOp::Neg, &[sum]))
            }
            Op::Dot(einsum) if op == ReduceOp::Sum => self.sum_into_dot(einsum, &inner, dims),
            _ => None,
        }
    }
}
