//! Decides which live nodes become buffers. The others stay recipes over those.
//!
//! Before `backward`, Burn's tape holds every interior of attention and of each norm. Storing them all
//! would undo fusion, so only what fusion would store anyway is kept.

use burn_mesh_ir::{Graph, NodeId, Op};

use crate::Request;
use crate::fuse::worth_storing;
use crate::recompute::{Recompute, repeatable};
use crate::simplify::widened;

/// The nodes to store, in graph order. No recipe that remains needs a dying input.
pub fn keep(request: &Request, level: Recompute) -> Vec<NodeId> {
    let graph = &request.graph;
    let uses = graph.use_counts();
    let marks = |ids: &mut dyn Iterator<Item = &NodeId>| {
        let mut marks = vec![false; graph.nodes.len()];
        ids.for_each(|id| marks[id.index()] = true);
        marks
    };
    let live = marks(&mut graph.outputs.iter());
    let is_result = |id: &&NodeId| uses[id.index()] == 1 && !graph[**id].op.is_view();
    let asked = || request.read.iter().chain(request.pins.iter().map(|(id, _)| id));
    let mut required = marks(&mut graph.outputs.iter().filter(is_result).chain(asked()));
    let mut stored = worth_storing(graph, required.clone());
    for (i, is_repeatable) in repeatable(graph, level).into_iter().enumerate() {
        stored[i] &= required[i] || !is_repeatable;
    }

    // A recipe over something that is going away is an update of state, and would grow with each step.
    let mut pins = marks(&mut request.stale.iter());
    for (id, node) in graph.iter() {
        let i = id.index();
        pins[i] |= match node.op {
            Op::Input(slot) => request.inputs[slot as usize].dying,
            Op::Map(op) if op.is_random() => true,
            _ => node.inputs.iter().any(|input| pins[input.index()]),
        };
        required[i] |= pins[i] && live[i];
        pins[i] &= !required[i] && (!stored[i] || matches!(node.op, Op::Input(_)));
    }

    // A result that ends in a view stays one, but the work under it does not wait for a read.
    for &output in &graph.outputs {
        if let Some(work) = work_under(graph, &uses, output).filter(|_| !required[output.index()]) {
            required[work.index()] = true;
        }
    }

    // What is live on the way to such a result, as an optimizer's moments are, costs only its store.
    let mut beside = required.clone();
    let mut needed = live.clone();
    let mut kept = Vec::new();
    for (id, node) in graph.iter().rev().filter(|(_, node)| !node.inputs.is_empty()) {
        let i = id.index();
        let is_map = matches!(node.op, Op::Map(_));
        let is_kept = required[i] || needed[i] && stored[i] || beside[i] && live[i] && is_map;
        kept.extend(is_kept.then_some(id));
        for input in &node.inputs {
            beside[input.index()] |= beside[i] && is_map && graph[*input].ty.shape == node.ty.shape;
            needed[input.index()] |= needed[i] && !is_kept;
        }
    }
    kept.extend(asked().filter(|&&id| graph[id].inputs.is_empty()));
    kept.sort_unstable();
    kept.dedup();
    kept
}

/// The node that is computed only for `view`, which nothing uses.
fn work_under(graph: &Graph, uses: &[u32], view: NodeId) -> Option<NodeId> {
    let mut id = view;
    while uses[id.index()] == 1 && graph[id].op.is_view() {
        id = graph[id].inputs[0];
    }
    let is_work = !graph[widened(graph, id).unwrap_or(id)].inputs.is_empty();
    // A small slice is not worth storing the whole for.
    (is_work && uses[id.index()] == 1 && graph[id].ty.elements() <= 2 * graph[view].ty.elements()).then_some(id)
}
