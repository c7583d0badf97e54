//! What one `Reshard` node does, read from the placements on its two sides.

use burn_mesh_ir::{Axes, CollectiveKind, NodeId, Op, ReduceOp, Split};

use crate::shard::Sharded;

#[derive(Clone, Copy, Debug)]
pub enum Reshard {
    /// Each member keeps its own part.
    Slice(Split),
    /// The first member keeps the value, and the others hold the identity.
    Spread(Axes, ReduceOp),
    /// The split is the one that is gathered or scattered.
    Exchange(CollectiveKind, Axes, Option<Split>),
}

impl Sharded {
    pub fn reshard(&self, id: NodeId) -> Option<Reshard> {
        let Op::Reshard(to) = &self.graph[id].op else { return None };
        let from = &self.placements[self.graph[id].inputs[0].index()];
        let gained = to.splits.iter().find(|split| !from.splits.contains(split));
        let lost = from.splits.iter().find(|split| !to.splits.contains(split));
        Some(match (gained, lost, from.partial) {
            (Some(&split), _, Some((_, op))) if from.partial != to.partial => {
                Reshard::Exchange(CollectiveKind::ReduceScatter(op), split.axes, Some(split))
            }
            (Some(&split), ..) => Reshard::Slice(split),
            (_, Some(&split), _) => Reshard::Exchange(CollectiveKind::AllGather, split.axes, Some(split)),
            (.., Some((axes, op))) => Reshard::Exchange(CollectiveKind::AllReduce(op), axes, None),
            _ => to.partial.map(|(axes, op)| Reshard::Spread(axes, op))?,
        })
    }
}
