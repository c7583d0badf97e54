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

use burn_mesh_ir::{Builder, Graph, Grid, Node, NodeId, Op, Placement, Type};

use crate::layout::BATCH;
use crate::reshard::Reshard;
use crate::{ALIGN, Layout, Stored};
pub use analysis::{Analysis, Totals};
use division::Division;

/// A graph whose nodes have placements. It still has the whole tensors' shapes.
pub struct Sharded {
    pub graph: Graph,
    pub grid: Grid,
    pub placements: Vec<Placement>,
    /// For each node, the memory that the first member needs. No member has a larger shard.
    bytes: Vec<usize>,
    reshards: Vec<Option<Reshard>>,
    /// For each node, the node of the analysis whose value it has.
    pub origins: Vec<NodeId>,
    /// How the plan's inputs and outputs are stored.
    pub inputs: Vec<Stored>,
    pub outputs: Vec<Stored>,
    /// Gathers that no strategy asked for, each with the node of the analysis that needs its operand whole.
    pub forced: Vec<(NodeId, NodeId)>,
}

impl Sharded {
    pub fn bytes(&self, id: NodeId) -> usize {
        self.bytes[id.index()]
    }

    pub fn reshard(&self, id: NodeId) -> Option<Reshard> {
        self.reshards[id.index()]
    }

    fn add(&mut self, node: Node, placement: Placement, origin: NodeId) -> NodeId {
        let shard = Type { dtype: node.ty.dtype, shape: placement.local_shape(&node.ty.shape, &self.grid, 0) };
        self.bytes.push(shard.bytes().next_multiple_of(ALIGN));
        let from = node.inputs.first().filter(|_| matches!(node.op, Op::Reshard(_)));
        self.reshards.push(from.and_then(|from| Reshard::between(&self.placements[from.index()], &placement)));
        self.placements.push(placement);
        self.origins.push(origin);
        self.graph.add(node)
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
