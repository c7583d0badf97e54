//! The choices made so far for one layout: how each op's work is cut, and which placements are given.

use std::collections::BTreeMap;

use burn_mesh_ir::{Axes, Cut, Factor, Grid, NodeId, Placement, ReduceOp, Slot, Split};
use smallvec::SmallVec;

use super::Analysis;
use super::class::Entry;
use crate::Pin;
use crate::layout::{DATA, FSDP, TENSOR, ZERO};

pub struct Division<'a> {
    pub analysis: &'a Analysis,
    pub grid: Grid,
    /// For each node, the cuts that divide its work. It is done in full along every other axis.
    pub cuts: Vec<SmallVec<(Axes, Cut), 2>>,
    /// The placements of pinned nodes, and of the inputs that stay where they lie.
    pub given: BTreeMap<NodeId, Placement>,
}

/// A result that each member along some axes holds a term of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Partial {
    pub over: (Axes, ReduceOp),
    /// The operands were partial already.
    pub is_passed: bool,
}

impl<'a> Division<'a> {
    pub fn new(analysis: &'a Analysis, grid: Grid) -> Self {
        let graph = &analysis.graph;
        let pinned = |id: NodeId, pin| {
            let axes = [TENSOR, FSDP, ZERO, DATA].into_iter().find(|&axes| grid.extent(axes) > 1);
            let split = match (pin, axes) {
                (Pin::Split(dim), Some(axes)) => Some(Split { dim, outer: 1, size: graph[id].ty.shape[dim], axes }),
                _ => None,
            };
            let splits = split.filter(|split| split.size > 1 && graph[id].ty.elements() > 0);
            (id, Placement { splits: splits.into_iter().collect(), partial: None })
        };
        let mut given = BTreeMap::new();
        for (id, input) in graph.ids().filter_map(|id| Some((id, analysis.input(id)?))) {
            let home = input.home.as_ref().filter(|home| home.grid == grid && !analysis.is_misplaced(id));
            given.extend(input.pin.map(|pin| pinned(id, pin)).or(home.map(|home| (id, home.placement.clone()))));
        }
        for (&exit, pin) in graph.outputs.iter().zip(&analysis.pins) {
            let nodes = [exit, graph[exit].inputs[0]].into_iter().filter(|&id| analysis.input(id).is_none());
            given.extend(nodes.filter_map(|id| Some(pinned(id, (*pin)?))));
        }
        Self { analysis, cuts: vec![SmallVec::new(); graph.nodes.len()], grid, given }
    }

    pub fn assign(&mut self, axes: Axes, class: impl IntoIterator<Item = (NodeId, Cut)>) {
        class.into_iter().for_each(|(id, cut)| self.cuts[id.index()].push((axes, cut)));
    }

    /// The axes along which a node's work is divided already.
    pub fn axes(&self, id: NodeId) -> Axes {
        self.cuts[id.index()].iter().fold(Axes::default(), |all, (axes, _)| all.with(*axes))
    }

    pub fn can_take(&self, id: NodeId, axes: Axes, cut: &Cut) -> bool {
        self.cuts[id.index()].iter().all(|(taken, other)| !taken.meets(axes) && other.is_apart_from(cut))
    }

    /// Spreads a cut of `seed` along `axes` over the nodes that are still free for it and pass `test`.
    /// It keeps out of `partials`, whose terms are best added up before they are exchanged.
    pub fn extend(
        &mut self,
        (seed, cut): (NodeId, Cut),
        axes: Axes,
        partials: &[Option<Partial>],
        test: impl Fn(NodeId) -> bool,
    ) {
        let is_held_whole = |id| self.given.get(&id).is_some_and(|at| at.splits.iter().all(|s| !s.axes.meets(axes)));
        let entry = |id: NodeId, cut: &Cut| match partials[id.index()] {
            Some(partial) if partial.over.0.meets(axes) => Entry::Relay,
            _ if self.can_take(id, axes, cut) && test(id) && !is_held_whole(id) => Entry::Join,
            _ => Entry::Stop,
        };
        if entry(seed, &cut) == Entry::Join {
            let class = self.analysis.class_within(seed, cut, &entry);
            self.assign(axes, class);
        }
    }

    /// The given splits, each as a cut of its node.
    pub fn given_cuts(&self) -> Vec<(NodeId, Cut, Axes)> {
        let splits =
            self.given.iter().flat_map(|(id, placement)| placement.splits.iter().map(move |split| (*id, split)));
        let cut = |(id, split): (NodeId, &Split)| {
            Some((id, self.analysis.rules[id.index()].cut_for(Slot::Result, split)?, split.axes))
        };
        splits.filter_map(cut).collect()
    }

    /// How a node's cuts split one of its slots.
    pub fn placement(&self, id: NodeId, slot: Slot) -> Placement {
        let mut placement = Placement::default();
        for (axes, cut) in &self.cuts[id.index()] {
            self.analysis.rules[id.index()]
                .split_for(slot, cut, *axes)
                .into_iter()
                .for_each(|s| placement.add_split(s));
        }
        placement
    }

    /// For each node, whether its result is partial under the cuts so far.
    pub fn partials(&self) -> Vec<Option<Partial>> {
        let Analysis { graph, rules, users, is_exit, .. } = self.analysis;
        let mut partials: Vec<Option<Partial>> = Vec::with_capacity(graph.nodes.len());
        for (id, node) in graph.iter() {
            let rule = &rules[id.index()];
            let reduced = self.cuts[id.index()].iter().filter_map(|(axes, cut)| match rule.factors[cut.factor] {
                Factor::Reduced(op) => Some((*axes, op)),
                _ => None,
            });
            let reduced = reduced.reduce(|(a, op), (b, _)| (a.with(b), op));

            // Partial sums that meet are added first, so that a tied weight's gradient is reduced once.
            let over = |x: &NodeId| Some(partials[x.index()].filter(|_| !self.given.contains_key(x))?.over);
            let passed = node.inputs.first().and_then(over).filter(|&(axes, op)| {
                let is_sole_use = |x: &NodeId| {
                    users[x.index()].len() == 1
                        && over(x) == Some((axes, op))
                        && graph[*x].ty.elements() == node.ty.elements()
                };
                rule.linear
                    && op == ReduceOp::Sum
                    && !is_exit[id.index()]
                    && !self.axes(id).meets(axes)
                    && node.inputs.iter().all(is_sole_use)
            });
            partials.push(passed.or(reduced).map(|over| Partial { over, is_passed: passed.is_some() }));
        }
        partials
    }
}
