//! Where state is stored. Data parallelism, ZeRO and FSDP compute alike, and differ only here: the work between
//! a gradient and the next use of its weight is split too, so the partitioner scatters the one and gathers the other.

use burn_mesh_ir::{Axes, Cut, NodeId, Op, Slot};

use super::Analysis;
use super::division::{Division, Partial};
use crate::layout::{FSDP, TENSOR, ZERO};

/// Shards are padded, so a smaller tensor gains nothing by being split.
const SMALL_BYTES: usize = 1024;

impl Division<'_> {
    /// Lets work on a stored tensor be split as the tensor is.
    pub fn follow_homes(&mut self) {
        let given = self.given_cuts();
        let partials = if given.is_empty() { Vec::new() } else { self.partials() };
        for (id, cut, axes) in given {
            self.store((id, cut), axes, &partials);
        }
    }

    pub fn split_storage(&mut self, large: usize) {
        let analysis = self.analysis;
        let graph = &analysis.graph;
        // A plan that only makes or loads tensors cannot tell which are weights, so it splits them all.
        let is_model = analysis.has_products() || analysis.roles.iter().any(|role| role.is_weight());
        let axes = self.grid.among(ZERO.with(FSDP).with(if is_model { Axes::default() } else { TENSOR }));
        if axes.is_empty() {
            return;
        }
        let is_wanted = |id: NodeId, is_state: bool| is_state || !is_model || graph[id].ty.bytes() >= large;
        let inputs = graph.iter().filter_map(|(id, node)| match node.op {
            Op::Input(slot) => is_wanted(id, analysis.is_state[slot as usize]).then_some(id),
            _ => None,
        });
        let exits = graph.outputs.iter().zip(&analysis.replaced);
        let exits = exits.filter(|(exit, old)| is_wanted(**exit, old.is_some() || analysis.is_computed[exit.index()]));
        // Under ZeRO a new weight leaves whole, but is still computed split.
        let results = exits.flat_map(|(&exit, _)| [exit, graph[exit].inputs[0]]);
        let seeds = analysis.matrices.iter().map(|matrix| matrix.0).chain(inputs).chain(results);

        let partials = self.partials();
        for seed in seeds.filter(|&seed| graph[seed].ty.bytes() >= SMALL_BYTES) {
            if let Some(cut) = self.evenest(seed, axes) {
                self.store((seed, cut), axes, &partials);
            }
        }
    }

    fn store(&mut self, seed: (NodeId, Cut), axes: Axes, partials: &[Option<Partial>]) {
        let analysis = self.analysis;
        self.extend(seed, axes, partials, |id| {
            !(analysis.is_product(id) || axes == ZERO && is_whole_under_zero(analysis, id))
        });
    }

    /// The earliest dimension whose largest shard is near the smallest possible. The first is gathered without
    /// a transpose.
    fn evenest(&self, id: NodeId, axes: Axes) -> Option<Cut> {
        let rule = &self.analysis.rules[id.index()];
        let cuts = rule.cuts().filter(|cut| self.can_take(id, axes, cut));
        let cuts: Vec<Cut> = cuts.filter(|cut| rule.split_for(Slot::Result, cut, axes).is_some()).collect();
        let share = |cut: &Cut| cut.size.div_ceil(self.grid.extent(axes)) as f64 / cut.size as f64;
        let least = cuts.iter().map(share).fold(1.0, f64::min);
        cuts.into_iter().find(|cut| share(cut) <= 1.125 * least)
    }
}

/// The weights and their successors. One that this plan updates is computed split, and then gathered.
fn is_whole_under_zero(analysis: &Analysis, id: NodeId) -> bool {
    let i = id.index();
    analysis.is_weight_view[i] || analysis.roles[i].is_weight() && (analysis.is_exit[i] || !analysis.is_computed[i])
}
