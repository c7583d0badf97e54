//! The loop that every graph-to-graph pass shares.

use burn_mesh_ir::{Builder, Graph, Node, NodeId, Op};

/// Offers each node of `graph` to `rewrite` with its operands already translated, and returns the
/// translated outputs.
pub fn rebuild(graph: &Graph, mut rewrite: impl FnMut(NodeId, Node) -> NodeId) -> Vec<NodeId> {
    let mut new: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.iter() {
        let inputs = node.inputs.iter().map(|input| new[input.index()]).collect();
        new.push(rewrite(id, Node { op: node.op.clone(), inputs, ty: node.ty.clone() }));
    }
    graph.outputs.iter().map(|output| new[output.index()]).collect()
}

/// Drops what no output needs. A collective stays, since the other members count on it.
pub fn prune(graph: &Graph) -> Graph {
    let collectives = graph.ids().filter(|&id| matches!(graph[id].op, Op::Collective { .. }));
    let needed = graph.ancestors(collectives.chain(graph.outputs.iter().copied()));
    let mut pruned = Graph::default();
    pruned.outputs = rebuild(graph, |id, node| if needed[id.index()] { pruned.add(node) } else { id });
    pruned
}
