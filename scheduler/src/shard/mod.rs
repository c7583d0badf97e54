//! Divides a graph among members. First it chooses how each op computes, then where state is stored, and
//! then one partitioner reads the ops' rules and puts in the resharding that follows.

mod analysis;
mod batch;
mod class;
mod division;
mod partition;
#[cfg(test)]
mod rules;
mod storage;
mod tensor;

use burn_mesh_ir::{Graph, Grid, NodeId, Placement, Type};

use crate::layout::BATCH;
use crate::{ALIGN, Layout, Stored};
pub use analysis::Analysis;
use division::Division;

/// A graph whose nodes have placements. It still has the whole tensors' shapes.
pub struct Sharded {
    pub graph: Graph,
    pub grid: Grid,
    pub placements: Vec<Placement>,
    /// For each node, the node of the analysis whose value it has.
    pub origins: Vec<NodeId>,
    /// How the plan's inputs and outputs are stored.
    pub inputs: Vec<Stored>,
    pub outputs: Vec<Stored>,
    /// Gathers that no strategy asked for, each with the node of the analysis that needs its operand whole.
    pub forced: Vec<(NodeId, NodeId)>,
}

impl Sharded {
    /// The memory that the first member needs for a node. No member has a larger shard.
    pub fn bytes(&self, id: NodeId) -> usize {
        let ty = &self.graph[id].ty;
        let shape = self.placements[id.index()].local_shape(&ty.shape, &self.grid, 0);
        Type { dtype: ty.dtype, shape }.bytes().next_multiple_of(ALIGN)
    }
}

/// A tensor of `large` bytes or more is stored split wherever a weight would be, whatever it is for.
pub fn shard(analysis: &Analysis, layout: Layout, large: usize) -> Sharded {
    let mut division = Division::new(analysis, layout.grid());
    let batch = division.grid.among(BATCH);
    if !batch.is_empty() {
        division.assign(batch, analysis.graph.ids().filter_map(|id| Some((id, analysis.batch[id.index()]?))));
    }
    if layout.tensor > 1 {
        division.split_layers();
        division.split_norms();
    }
    division.follow_homes();
    if layout.tensor > 1 {
        division.split_other_products();
    }
    division.split_storage(large);
    partition::partition(&division)
}
