//! Divides a graph among members. First it chooses how each op computes, then one partitioner reads the
//! ops' rules and puts in the resharding that follows.

mod batch;
mod class;
mod partition;

use burn_mesh_ir::{Axes, Cut, Graph, Grid, NodeId, Placement, Rule};
use smallvec::SmallVec;

use crate::Input;

/// A graph whose nodes have placements. It still has the whole tensors' shapes.
#[derive(Default)]
pub struct Sharded {
    pub graph: Graph,
    pub placements: Vec<Placement>,
}

/// A graph with what the search for classes keeps asking about it.
pub struct Analysis<'a> {
    graph: &'a Graph,
    inputs: &'a [Input],
    rules: Vec<Rule>,
    /// For each node, its users and its position among their operands.
    users: Vec<SmallVec<[(NodeId, usize); 2]>>,
}

/// For each node, the cuts that divide its work. It is done in full along every other axis.
type Cuts = Vec<SmallVec<[(Axes, Cut); 1]>>;

/// Splits the batch over the whole grid. `state` marks the inputs that outputs replace.
pub fn shard(graph: &Graph, inputs: &[Input], state: &[bool], grid: &Grid) -> Sharded {
    let mut users = vec![SmallVec::new(); graph.nodes.len()];
    for (id, node) in graph.iter() {
        node.inputs.iter().enumerate().for_each(|(position, input)| users[input.index()].push((id, position)));
    }
    let analysis = Analysis { graph, inputs, rules: graph.ids().map(|id| Rule::of(graph, id)).collect(), users };
    let mut cuts: Cuts = vec![SmallVec::new(); graph.nodes.len()];
    if grid.members() > 1 {
        for class in batch::batch_classes(&analysis, state, grid.members()) {
            class.cuts.iter().for_each(|&(id, cut)| cuts[id.index()].push((Axes::one(0), cut)));
        }
    }
    partition::partition(&analysis, &cuts)
}
