//! Rewrites of products: transposes and sums fold into the labels, and tiny contractions become maps.

use burn_mesh_ir::{Builder, Einsum, Labels, MapOp, Node, NodeId, Op, Shape};

use super::Simplifier;

/// Sums of this many terms or fewer are cheaper inside a fused kernel than in a library call.
const FEW_TERMS: usize = 4;

impl Simplifier {
    pub(super) fn rewrite_dot(&mut self, einsum: &Einsum, node: &Node) -> Option<NodeId> {
        let (lhs, rhs, dtype) = (node.inputs[0], node.inputs[1], node.ty.dtype);
        if let Some((x, labels)) = self.relabelled(lhs, &einsum.lhs) {
            return Some(self.dot(Einsum { lhs: labels, ..einsum.clone() }, x, rhs, dtype));
        }
        if let Some((x, labels)) = self.relabelled(rhs, &einsum.rhs) {
            return Some(self.dot(Einsum { rhs: labels, ..einsum.clone() }, lhs, x, dtype));
        }
        let extents = einsum.extents(&self.shape(lhs), &self.shape(rhs));
        let is_summed = |label: &&u8| extents[**label as usize] > 1 && !einsum.out.contains(label);
        match einsum.lhs.iter().filter(is_summed).collect::<Vec<_>>()[..] {
            _ if self.keeps_products => None,
            [] => Some(self.sum_of_terms(einsum, node, None)),
            [&label] if extents[label as usize] <= FEW_TERMS => Some(self.sum_of_terms(einsum, node, Some(label))),
            _ => None,
        }
    }

    /// The operand under a permutation, or under a reshape that adds extents of 1, with its labels.
    fn relabelled(&self, x: NodeId, labels: &Labels) -> Option<(NodeId, Labels)> {
        let node = &self.graph[x];
        let inner = *node.inputs.first()?;
        match &node.op {
            Op::Permute(order) => {
                let mut moved = labels.clone();
                order.iter().zip(labels).for_each(|(&dim, &label)| moved[dim as usize] = label);
                Some((inner, moved))
            }
            Op::Reshape => {
                let long = labels.iter().copied().zip(node.ty.shape.clone()).filter(|(_, extent)| *extent != 1);
                let (labels, shape): (Labels, Shape) = long.unzip();
                (shape == self.graph[inner].ty.shape).then_some((inner, labels))
            }
            _ => None,
        }
    }

    fn sum_of_terms(&mut self, einsum: &Einsum, node: &Node, summed: Option<u8>) -> NodeId {
        let along = |labels: &Labels| labels.iter().position(|label| Some(*label) == summed);
        let terms = along(&einsum.lhs).map_or(1, |dim| self.shape(node.inputs[0])[dim]);
        let mut sum = self.zeros(node.ty.dtype.accumulator(), &[]);
        for term in 0..terms {
            let factors = [(node.inputs[0], &einsum.lhs), (node.inputs[1], &einsum.rhs)].map(|(x, labels)| {
                let x = along(labels).map_or(x, |dim| self.narrow(x, dim, term..term + 1));
                let x = self.aligned(x, labels, &einsum.out);
                self.cast(x, node.ty.dtype.accumulator())
            });
            let product = self.map(MapOp::Mul, &factors);
            sum = self.map(MapOp::Add, &[sum, product]);
        }
        self.cast(sum, node.ty.dtype)
    }

    /// `x` with its dimensions in the order of `out`. Those that `out` lacks have extent 1.
    fn aligned(&mut self, x: NodeId, labels: &Labels, out: &Labels) -> NodeId {
        let shape = self.shape(x);
        let find = |list: &Labels, label: &u8| list.iter().position(|other| other == label);
        let mut order: Vec<usize> = (0..labels.len()).collect();
        order.sort_by_key(|&dim| find(out, &labels[dim]));
        let permuted = self.permute(x, order);
        let shape: Shape = out.iter().map(|label| find(labels, label).map_or(1, |dim| shape[dim])).collect();
        self.reshape(permuted, &shape)
    }

    /// A weight's gradient arrives as one product per sample and then a sum. It is one contraction.
    pub(super) fn sum_into_dot(&mut self, einsum: &Einsum, dot: &Node, dims: &Labels) -> Option<NodeId> {
        let mut folded = einsum.clone();
        for &dim in dims {
            let label = einsum.out[dim as usize];
            if !einsum.lhs.contains(&label) || !einsum.rhs.contains(&label) {
                return None;
            }
            folded.out[dim as usize] = folded.unused_label();
        }
        Some(self.dot(folded, dot.inputs[0], dot.inputs[1], dot.ty.dtype))
    }
}
