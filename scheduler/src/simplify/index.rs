//! Rewrites of gathers and scatters with one index per row, as in cross-entropy and a maximum's gradient.
//!
//! As maps they fuse with their neighbours, and the tensor that they index is never stored.

use burn_mesh_ir::{Builder, DType, Labels, MapOp, Node, NodeId, Op, ReduceOp};
use smallvec::SmallVec;

use super::Simplifier;

/// How many maps a gather moves under. It bounds the work that is done twice.
const DEPTH: usize = 4;

impl Simplifier {
    pub(super) fn rewrite_gather(&mut self, dim: usize, node: &Node) -> Option<NodeId> {
        let (source, index) = (node.inputs[0], node.inputs[1]);
        if self.graph[source].ty.elements() == 0 {
            return Some(self.zeros(node.ty.dtype, &node.ty.shape));
        }
        let is_one_per_row = node.ty.shape[dim] == 1 && self.shape(index) == node.ty.shape;
        let is_map = matches!(self.graph[source].op, Op::Map(_));
        (is_one_per_row && is_map && self.is_whole_program() && self.maps_above(source, dim, DEPTH))
            .then(|| self.gather_under_map(source, dim, index))
    }

    /// Whether at most `depth` maps lie between `x` and what is stored.
    fn maps_above(&self, x: NodeId, dim: usize, depth: usize) -> bool {
        let node = &self.graph[x];
        !matches!(node.op, Op::Map(_))
            || self.is_stretched(x, dim)
            || depth > 0 && node.inputs.iter().all(|&input| self.maps_above(input, dim, depth - 1))
    }

    fn gather_under_map(&mut self, map: NodeId, dim: usize, index: NodeId) -> NodeId {
        let node = self.graph[map].clone();
        let picks: SmallVec<NodeId, 3> = (node.inputs.iter())
            .map(|&x| {
                if self.is_stretched(x, dim) {
                    return x;
                }
                let x = self.broadcast(x, &node.ty.shape);
                self.gather(x, dim, index)
            })
            .collect();
        self.op(node.op, &picks, node.ty.dtype, &self.shape(index))
    }

    fn is_stretched(&self, x: NodeId, dim: usize) -> bool {
        self.graph[x].ty.shape.get(dim).is_none_or(|&extent| extent == 1)
    }

    pub(super) fn rewrite_scatter(&mut self, dim: usize, op: Option<ReduceOp>, node: &Node) -> Option<NodeId> {
        let &[base, index, values] = &node.inputs[..] else { return None };
        match self.shape(values)[dim] {
            0 => Some(base),
            1 if op == Some(ReduceOp::Sum) && node.ty.dtype != DType::Bool => {
                let dtype = if self.dtype(index).size() < 4 { DType::I64 } else { self.dtype(index) };
                let operands = [self.iota(dtype, &node.ty.shape, dim), self.cast(index, dtype)];
                let hit = self.map(MapOp::Eq, &operands);
                let zero = self.zeros(node.ty.dtype, &[]);
                let spread = self.map(MapOp::Select, &[hit, values, zero]);
                Some(self.map(MapOp::Add, &[base, spread]))
            }
            _ => None,
        }
    }

    /// The sum along a row that such a scatter filled is the one value in it.
    pub(super) fn sum_of_one_hot(&mut self, op: ReduceOp, dims: &Labels, node: &Node) -> Option<NodeId> {
        let (spread, &[dim]) = (&self.graph[node.inputs[0]], &dims[..]) else { return None };
        let (Op::Map(MapOp::Select), &[hit, value, zero]) = (&spread.op, &spread.inputs[..]) else { return None };
        let (Op::Map(MapOp::Eq), &[positions, index]) = (&self.graph[hit].op, &self.graph[hit].inputs[..]) else {
            return None;
        };
        let (dim, size) = (dim as usize, spread.ty.shape[dim as usize]);
        let iota = &self.graph[self.under(positions, |op| *op == Op::Reshape).unwrap_or(positions)];
        let is_one_hot = iota.op == Op::Iota
            && iota.ty.dtype.size() >= 4
            && iota.ty.elements() == size
            && !self.is_stretched(positions, dim)
            && [value, index].iter().all(|&x| self.is_stretched(x, dim))
            && self.is(zero, 0.0);
        if op != ReduceOp::Sum || !is_one_hot || !self.is_whole_program() {
            return None;
        }
        // A mask that the user wrote may miss the row altogether.
        let index = self.cast(index, DType::I64);
        let [below, negative] = [size as i64, 0].map(|n| self.map_with(MapOp::Lt, index, burn_mesh_ir::Number::Int(n)));
        let within = self.map(MapOp::Xor, &[below, negative]);
        let picked = self.map(MapOp::Select, &[within, value, zero]);
        Some(self.broadcast(picked, &node.ty.shape))
    }
}
