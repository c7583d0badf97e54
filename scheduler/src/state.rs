//! Finds state: a dying input that an output of the same type replaces, element for element.

use std::collections::VecDeque;

use burn_mesh_ir::{Graph, NodeId, Op};
use rustc_hash::FxHashSet;

use crate::Input;

/// An update rule is a short expression, so the search behind each output stops after this many nodes.
const REACH: usize = 64;

/// For each output, the slot of the input that it replaces: the nearest one that no other output took.
///
/// The last output chooses first. With weight decay a first moment is mapped from the weight too, before there is
/// an older moment to prefer.
pub fn replaced_inputs(graph: &Graph, inputs: &[Input]) -> Vec<Option<usize>> {
    let outputs: FxHashSet<_> = graph.outputs.iter().copied().collect();
    let mut is_free: Vec<bool> = inputs.iter().map(|input| input.dying).collect();
    let slot = |id: NodeId| if let Op::Input(slot) = graph[id].op { Some(slot as usize) } else { None };
    let mut find = |output| {
        let take = |id| slot(id).is_some_and(|slot| std::mem::take(&mut is_free[slot]));
        mapped_from(graph, output, &outputs, take).and_then(slot)
    };
    let mut replaced: Vec<_> = graph.outputs.iter().rev().map(|&output| find(output)).collect();
    replaced.reverse();
    replaced
}

/// The nearest node of the type of `output` that `take` accepts, with only maps between, and none of `outputs`.
pub fn mapped_from(
    graph: &Graph,
    output: NodeId,
    outputs: &FxHashSet<NodeId>,
    mut take: impl FnMut(NodeId) -> bool,
) -> Option<NodeId> {
    let ty = &graph[output].ty;
    let mut queue = VecDeque::from([output]);
    for _ in 0..REACH {
        let id = queue.pop_front()?;
        if graph[id].ty == *ty && take(id) {
            return Some(id);
        }
        if matches!(graph[id].op, Op::Map(_)) && (id == output || !outputs.contains(&id)) {
            queue.extend(graph[id].inputs.iter().filter(|&&input| graph[input].ty.shape == ty.shape));
        }
    }
    None
}
