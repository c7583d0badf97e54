//! A class is one logical dimension, such as the batch, followed through a graph by the ops' rules.

use std::collections::VecDeque;

use burn_mesh_ir::{Axes, Cut, NodeId, Slot};
use rustc_hash::FxHashSet;

use super::Analysis;

/// The nodes that have the dimension, in graph order, each with the cut that splits it.
pub type Class = Vec<(NodeId, Cut)>;

/// What a class does at a node that could share its cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Join,
    /// It stays out, but the node's users may join: they all want one partial sum scattered the same way.
    Relay,
    Stop,
}

impl Analysis {
    /// Spreads a cut of `seed` to all the nodes that can share it. Where a node can share only a part of
    /// some size, `coarsens` says whether the whole class makes do with that, or ends there.
    pub(super) fn class(&self, seed: NodeId, mut cut: Cut, coarsens: &dyn Fn(NodeId, usize) -> bool) -> Class {
        loop {
            match self.spread(seed, cut, &|_, _| Entry::Join, coarsens) {
                Ok(class) => return class,
                Err(coarser) => cut = coarser,
            }
        }
    }

    /// Spreads a cut of `seed`, as it is, as far as `entry` lets it.
    pub(super) fn class_within(&self, seed: NodeId, cut: Cut, entry: &dyn Fn(NodeId, &Cut) -> Entry) -> Class {
        self.spread(seed, cut, entry, &|_, _| false).unwrap_or_default()
    }

    /// Fails with the coarser cut to try instead.
    fn spread(
        &self,
        seed: NodeId,
        first: Cut,
        entry: &dyn Fn(NodeId, &Cut) -> Entry,
        coarsens: &dyn Fn(NodeId, usize) -> bool,
    ) -> Result<Class, Cut> {
        let mut class = vec![];
        let mut seen = FxHashSet::from_iter([seed]);
        let mut queue = VecDeque::from([(seed, first, Entry::Join)]);
        while let Some((id, cut, how)) = queue.pop_front() {
            class.extend((how == Entry::Join).then_some((id, cut)));
            let operands = self.graph[id].inputs.iter().enumerate().filter(|_| how == Entry::Join);
            let operands = operands.map(|(at, &x)| (Slot::Operand(at), x, Slot::Result));
            let users = self.users[id.index()].iter().map(|&(user, at)| (Slot::Result, user, Slot::Operand(at)));
            for (here, next, there) in operands.chain(users) {
                if seen.contains(&next) || self.costs_nothing[next.index()] {
                    continue;
                }
                let Some(split) = self.rules[id.index()].split_for(here, &cut, Axes::default()) else { continue };
                let rule = &self.rules[next.index()];
                let Some(shared) = rule.cut_for(there, &split) else { continue };
                if shared.size == cut.size {
                    let how = entry(next, &shared);
                    if how == Entry::Join || how == Entry::Relay && there == Slot::Result {
                        seen.insert(next);
                        queue.push_back((next, shared, how));
                    }
                } else if coarsens(next, shared.size) {
                    let outer = rule.split_for(there, &shared, split.axes).map_or(1, |part| part.outer / split.outer);
                    // The seed's own rule has the last word: a looked-up dimension has no outer part.
                    let coarser = Cut { outer: first.outer * outer, size: shared.size, ..first };
                    if self.rules[seed.index()].allows(&coarser) {
                        return Err(coarser);
                    }
                }
            }
        }
        class.sort_unstable_by_key(|(id, _)| *id);
        Ok(class)
    }
}
