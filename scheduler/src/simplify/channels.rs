//! Keeps channels last from one convolution to the next. Burn has them second, so each convolution is traced between
//! two permutations. The one after it sinks through the ops that follow, until it cancels the one before the next.

use burn_mesh_ir::{Builder, ConvPart, Labels, MapOp, Node, NodeId, Op, ReduceOp};
use smallvec::SmallVec;

use super::{Simplifier, is_widening, widened};

impl Simplifier {
    /// A weight's gradient is left out, so that the optimizer's maps keep the weight's own order.
    pub(super) fn is_convolved(&self, node: &Node) -> bool {
        match &node.op {
            Op::Conv(conv) => conv.result != ConvPart::Weight,
            Op::Map(_) | Op::Concat(_) => node.inputs.iter().any(|input| self.convolved[input.index()]),
            _ => false,
        }
    }

    /// The order of `x`, if it is a permutation of convolved values. Widening stays above views, so look under it.
    fn convolved_order(&self, x: NodeId) -> Option<Labels> {
        let node = &self.graph[widened(&self.graph, x).unwrap_or(x)];
        let Op::Permute(order) = &node.op else { return None };
        (self.is_whole_program() && self.convolved[node.inputs[0].index()]).then(|| order.clone())
    }

    fn unpermuted(&mut self, x: NodeId, order: &Labels) -> NodeId {
        let mut back: Vec<usize> = (0..self.shape(x).len()).collect();
        back.sort_by_key(|&dim| order[dim]);
        self.permute(x, back)
    }

    /// Moves a permutation from the operands of a map or a concatenation to its result.
    pub(super) fn sink_permutation(&mut self, node: &Node) -> Option<NodeId> {
        let order = node.inputs.iter().find_map(|&x| self.convolved_order(x))?;
        // Operands in two orders would send the permutation back and forth.
        let differs =
            |&x: &NodeId| self.convolved[x.index()] || self.convolved_order(x).is_some_and(|own| own != order);
        let op = match node.op {
            _ if node.inputs.iter().any(differs) => return None,
            Op::Map(MapOp::Cast) if is_widening(self.dtype(node.inputs[0]), node.ty.dtype) => return None,
            Op::Concat(dim) => Op::Concat(order[dim].into()),
            ref op => op.clone(),
        };
        let inputs: SmallVec<NodeId, 4> = node.inputs.iter().map(|&x| self.unpermuted(x, &order)).collect();
        let mut shape = node.ty.shape.clone();
        order.iter().zip(&node.ty.shape).for_each(|(&dim, &extent)| shape[dim as usize] = extent);
        let result = self.op(op, &inputs, node.ty.dtype, &shape);
        Some(self.permute(result, order.into_iter().map(usize::from)))
    }

    /// The same for a reduction, also of dimensions that were merged for it, as those of a batch norm are.
    pub(super) fn reduce_convolved(&mut self, op: ReduceOp, dims: &Labels, node: &Node) -> Option<NodeId> {
        let merged = node.inputs[0];
        let x = self.under(merged, |op| *op == Op::Reshape).unwrap_or(merged);
        let order = self.convolved_order(x)?;
        let mut parts = self.shape(x).into_iter().zip(order.clone());
        let mut reduced = Vec::new();
        for (dim, extent) in (0..).zip(self.shape(merged)) {
            let mut covered = 1;
            while covered < extent {
                let (part, source) = parts.next()?;
                covered *= part;
                reduced.extend(dims.contains(&dim).then_some(usize::from(source)));
            }
            if covered != extent {
                return None;
            }
        }
        let source = self.unpermuted(x, &order);
        let result = self.reduce(op, source, reduced);
        let result = self.permute(result, order.into_iter().map(usize::from));
        Some(self.reshape(result, &node.ty.shape))
    }
}
