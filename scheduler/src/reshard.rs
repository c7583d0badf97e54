//! What one `Reshard` node does, read from the placements on its two sides.

use burn_mesh_ir::{Axes, CollectiveKind, Placement, ReduceOp, Split};

#[derive(Clone, Copy, Debug)]
pub enum Reshard {
    /// Each member keeps its own part.
    Slice(Split),
    /// The first member keeps the value, and the others hold the identity.
    Spread(Axes, ReduceOp),
    /// The split is the one that is gathered or scattered.
    Exchange(CollectiveKind, Axes, Option<Split>),
}

impl Reshard {
    pub fn between(from: &Placement, to: &Placement) -> Option<Self> {
        let gained = to.splits.iter().find(|split| !from.splits.contains(split));
        let lost = from.splits.iter().find(|split| !to.splits.contains(split));
        Some(match (gained, lost, from.partial) {
            (Some(&split), _, Some((_, op))) if from.partial != to.partial => {
                Self::Exchange(CollectiveKind::ReduceScatter(op), split.axes, Some(split))
            }
            (Some(&split), ..) => Self::Slice(split),
            (_, Some(&split), _) => Self::Exchange(CollectiveKind::AllGather, split.axes, Some(split)),
            (.., Some((axes, op))) => Self::Exchange(CollectiveKind::AllReduce(op), axes, None),
            _ => to.partial.map(|(axes, op)| Self::Spread(axes, op))?,
        })
    }
}
