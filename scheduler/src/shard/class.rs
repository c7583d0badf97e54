//! A class is one logical dimension, such as the batch, followed through a graph by the ops' rules.

use std::collections::VecDeque;

use burn_mesh_ir::{Axes, Cut, NodeId, Op, Slot};
use rustc_hash::FxHashSet;

use super::Analysis;

/// The cut that splits the dimension, for each node that has it.
pub struct Class {
    /// In graph order.
    pub cuts: Vec<(NodeId, Cut)>,
}

impl Analysis<'_> {
    /// Spreads a cut of `seed` to all the nodes that can share it. `parts` members are to share it.
    pub(super) fn class(&self, seed: NodeId, mut cut: Cut, parts: usize) -> Class {
        loop {
            match self.spread(seed, cut, parts) {
                Ok(class) => return class,
                Err(coarser) => cut = coarser,
            }
        }
    }

    /// Fails with a coarser cut where an op can share only that: `[batch * tokens]` becomes the batch.
    fn spread(&self, seed: NodeId, first: Cut, parts: usize) -> Result<Class, Cut> {
        let mut cuts = vec![];
        let mut seen = FxHashSet::from_iter([seed]);
        let mut queue = VecDeque::from([(seed, first)]);
        while let Some((id, cut)) = queue.pop_front() {
            cuts.push((id, cut));
            let operands =
                self.graph[id].inputs.iter().enumerate().map(|(at, &x)| (Slot::Operand(at), x, Slot::Result));
            let users = self.users[id.index()].iter().map(|&(user, at)| (Slot::Result, user, Slot::Operand(at)));
            for (here, next, there) in operands.chain(users) {
                let Some(split) = self.rules[id.index()].split_for(here, &cut, Axes::default()) else { continue };
                if seen.contains(&next) || self.costs_nothing(next) {
                    continue;
                }
                let rule = &self.rules[next.index()];
                let Some(shared) = rule.cut_for(there, &split) else { continue };
                if shared.size == cut.size {
                    seen.insert(next);
                    queue.push_back((next, shared));
                } else if shared.size >= parts || self.graph[next].op == Op::Reshape {
                    let outer = rule.split_for(there, &shared, split.axes).map_or(1, |part| part.outer / split.outer);
                    return Err(Cut { outer: first.outer * outer, size: shared.size, ..first });
                }
            }
        }
        cuts.sort_unstable_by_key(|(id, _)| *id);
        Ok(Class { cuts })
    }

    /// Every member can make any part of a constant or a sequence, so these join no class.
    fn costs_nothing(&self, id: NodeId) -> bool {
        matches!(self.graph[self.graph.under_views(id)].op, Op::Const(_) | Op::Scalar(_) | Op::Iota)
    }
}
