//! Finds the outputs that a bad index must leave as they were: weights, their moments and running averages.
//!
//! `state` guesses which memory an output may reuse, where a wrong guess costs nothing. Here the form of the update
//! decides, so it does not matter whether the program still holds the old value.

use burn_mesh_ir::{Graph, MapOp, NodeId, Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::guard::Taint;
use crate::{Input, Trust};

#[derive(Default)]
pub struct Updates {
    /// For each such output, the node with its old value.
    pub old: FxHashMap<NodeId, NodeId>,
    /// Whether some are an optimizer's.
    pub trains: bool,
}

pub fn updates(graph: &Graph, inputs: &[Input], replaced: &[Option<usize>], taints: &[Taint]) -> Updates {
    let search = Search { graph, taints, uses: graph.use_counts() };
    let (mut found, mut weights) = (Updates::default(), FxHashSet::<&Type>::default());
    for &output in &graph.outputs {
        if let Some((old, op)) = search.first_value(output) {
            found.old.insert(output, old);
            weights.extend((op == MapOp::Sub).then_some(&graph[output].ty));
        }
    }
    found.trains = !weights.is_empty();

    // Moments come in many forms, but have the type of a weight.
    let slots =
        graph.iter().filter_map(|(id, node)| if let Op::Input(slot) = node.op { Some((slot, id)) } else { None });
    let slots: FxHashMap<u32, NodeId> = slots.collect();
    for (&output, slot) in graph.outputs.iter().zip(replaced) {
        let is_moment = taints[output.index()].is_any() && weights.contains(&graph[output].ty);
        if let Some(slot) = slot.filter(|&slot| is_moment && inputs[slot].trust == Trust::Sound) {
            found.old.entry(output).or_insert(slots[&(slot as u32)]);
        }
    }
    found
}

struct Search<'a> {
    graph: &'a Graph,
    taints: &'a [Taint],
    uses: Vec<u32>,
}

impl Search<'_> {
    /// The value before all updates that lead to `id`, since a plan may hold several steps.
    fn first_value(&self, id: NodeId) -> Option<(NodeId, MapOp)> {
        let (mut old, op) = self.updated(id)?;
        while self.taints[old.index()].is_own() {
            old = self.updated(old)?.0;
        }
        Some((old, op))
    }

    /// An update adds or subtracts a multiple of what was summed over a batch. Either side of that may decay.
    fn updated(&self, id: NodeId) -> Option<(NodeId, MapOp)> {
        let graph = self.graph;
        let mut sum = id;
        while let Some(operand) = self.scaled(sum) {
            sum = operand;
        }
        let (&Op::Map(op @ (MapOp::Add | MapOp::Sub)), &[mut old, step]) = (&graph[sum].op, &graph[sum].inputs[..])
        else {
            return None;
        };
        let is_step = graph[step].op == Op::Map(MapOp::Mul) && self.scaled(step).is_some();
        if !is_step || !self.taints[step.index()].is_summed || graph[step].ty.shape != graph[id].ty.shape {
            return None;
        }
        // A weight has other uses, and its decayed copy has none.
        while self.uses[old.index()] == 1 || graph[old].ty.dtype != graph[id].ty.dtype {
            let Some(operand) = self.scaled(old).or_else(|| self.decayed_in_part(old)) else { break };
            old = operand;
        }
        (graph[old].ty == graph[id].ty && graph[id].ty.dtype.is_float()).then_some((old, op))
    }

    /// What `id` is, less a masked amount.
    fn decayed_in_part(&self, id: NodeId) -> Option<NodeId> {
        let node = &self.graph[id];
        (node.op == Op::Map(MapOp::Sub) && self.graph[node.inputs[1]].op == Op::Map(MapOp::Select))
            .then(|| node.inputs[0])
    }

    /// What `id` is a multiple or a cast of.
    fn scaled(&self, id: NodeId) -> Option<NodeId> {
        match (&self.graph[id].op, &self.graph[id].inputs[..]) {
            (Op::Map(MapOp::Cast), &[x]) => Some(x),
            (Op::Map(MapOp::Mul | MapOp::Div), &[x, factor]) if self.graph[factor].ty.elements() == 1 => Some(x),
            _ => None,
        }
    }
}
