//! Finds the outputs that a bad index must leave as they were: weights, their moments and running averages.
//!
//! `state` guesses which memory an output may reuse, where a wrong guess costs nothing. Here the form of the update
//! decides, so it does not matter whether the program still holds the old value.

use burn_mesh_ir::{Graph, MapOp, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::taint::{Taint, Taints};
use crate::{Input, Trust};

#[derive(Clone, Copy)]
pub struct Update {
    /// The node with the old value.
    pub old: NodeId,
    /// Optimizers subtract from a weight, and add to an average.
    pub is_weight: bool,
}

pub struct Forms<'a> {
    graph: &'a Graph,
    uses: Vec<u32>,
}

impl<'a> Forms<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, uses: graph.use_counts() }
    }

    /// The updates that end in `id`, back to a value that is guarded or needs no check. A plan may hold several steps.
    pub fn steps(&self, mut id: NodeId, taints: &Taints) -> Option<Vec<(NodeId, Update)>> {
        let mut steps = Vec::new();
        loop {
            let update = self.last_step(id, &taints.of)?;
            steps.push((id, update));
            id = update.old;
            if taints.of[id.index()].checks == 0 || taints.updates.contains_key(&id) {
                return Some(steps);
            }
        }
    }

    /// A step adds or subtracts a multiple of what was summed over a batch. A decay may come before or after.
    fn last_step(&self, id: NodeId, taints: &[Taint]) -> Option<Update> {
        let (graph, ty) = (self.graph, &self.graph[id].ty);
        let mut sum = id;
        while let Some(operand) = scaled(graph, sum) {
            sum = operand;
        }
        let (&Op::Map(op @ (MapOp::Add | MapOp::Sub)), &[mut old, step]) = (&graph[sum].op, &graph[sum].inputs[..])
        else {
            return None;
        };
        let is_step = graph[step].op == Op::Map(MapOp::Mul) && scaled(graph, step).is_some();
        if !is_step || !taints[step.index()].is_summed || graph[step].ty.shape != ty.shape {
            return None;
        }
        // A weight has other uses, and its decayed copy has none.
        while self.uses[old.index()] == 1 || graph[old].ty.dtype != ty.dtype {
            let Some(operand) = scaled(graph, old).or_else(|| less_a_masked_part(graph, old)) else { break };
            old = operand;
        }
        (graph[old].ty == *ty && ty.dtype.is_float()).then_some(Update { old, is_weight: op == MapOp::Sub })
    }
}

/// The outputs that an optimizer keeps beside its weights, in any form. Each has its old value, if there is one.
pub fn moments(
    graph: &Graph,
    inputs: &[Input],
    replaced: &[Option<usize>],
    taints: &Taints,
) -> FxHashMap<NodeId, Option<NodeId>> {
    let weights = || graph.outputs.iter().copied().filter(|id| taints.updates.get(id).is_some_and(|it| it.is_weight));
    let (behind, types) = (graph.ancestors(weights()), FxHashSet::from_iter(weights().map(|id| &graph[id].ty)));
    let slot = |id: NodeId| if let Op::Input(slot) = graph[id].op { Some((slot as usize, id)) } else { None };
    let sound: FxHashMap<_, _> = graph.ids().filter_map(slot).filter(|it| inputs[it.0].trust == Trust::Sound).collect();
    let moment = |(&id, slot): (&NodeId, &Option<usize>)| {
        let (node, is_like_a_weight) = (&graph[id], types.contains(&graph[id].ty));
        // Adan keeps a multiple of the gradient, which this step does not use.
        let is_plain =
            |x: &NodeId| behind[x.index()] && graph[*x].ty == node.ty || matches!(graph[*x].op, Op::Scalar(_));
        let is_copy = is_like_a_weight && matches!(node.op, Op::Map(_)) && node.inputs.iter().all(is_plain);
        let old = slot.filter(|_| is_like_a_weight).and_then(|slot| sound.get(&slot).copied());
        (taints.of[id.index()].is_any() && (behind[id.index()] || is_copy)).then_some((id, old))
    };
    graph.outputs.iter().zip(replaced).filter_map(moment).collect()
}

/// What `id` is a multiple or a cast of.
fn scaled(graph: &Graph, id: NodeId) -> Option<NodeId> {
    match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::Map(MapOp::Cast), &[x]) => Some(x),
        (Op::Map(MapOp::Mul | MapOp::Div), &[x, factor]) if graph[factor].ty.elements() == 1 => Some(x),
        _ => None,
    }
}

fn less_a_masked_part(graph: &Graph, id: NodeId) -> Option<NodeId> {
    match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::Map(MapOp::Sub), &[x, part]) if graph[part].op == Op::Map(MapOp::Select) => Some(x),
        _ => None,
    }
}
