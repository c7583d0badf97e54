//! Tensor parallelism. The columns of a weight are followed through the graph: in attention they turn out to be
//! heads, in an MLP its width, and in the output layer the vocabulary. The product that sums over them ends the
//! class, so each block needs one reduction.

use burn_mesh_ir::{Axes, Cut, Factor, NodeId, Op, Slot};
use rustc_hash::{FxHashMap, FxHashSet};

use super::division::Division;
use crate::layout::TENSOR;

/// Attention has four. A class with more weights runs through many layers, as the model's width does, and
/// splitting it would put a reduction after every product.
const WEIGHTS_OF_A_LAYER: usize = 4;

impl Division<'_> {
    /// Takes whole classes that do not overlap: those that weights are stored in, and then the earliest.
    pub fn split_layers(&mut self) {
        let analysis = self.analysis;
        let parts = self.grid.extent(TENSOR);
        let firsts = analysis.matrices.iter().filter(|(weight, ..)| analysis.is_first_weight(*weight));
        let weight_of: FxHashMap<NodeId, NodeId> = firsts.map(|&(weight, user, _)| (user, weight)).collect();
        let weights: FxHashSet<NodeId> = weight_of.values().copied().collect();

        let stored = self.given_cuts().into_iter().filter(|(id, _, axes)| *axes == TENSOR && weights.contains(id));
        let fresh = analysis.matrices.iter().filter_map(|&(_, user, at)| Some((user, self.columns(user, at)?, false)));
        let seeds: Vec<_> = stored.map(|(id, cut, _)| (id, cut, true)).chain(fresh).collect();
        let mut covered = FxHashSet::default();
        for (seed, cut, is_stored) in seeds {
            if !self.axes(seed).meets(TENSOR) && !covered.contains(&(seed, cut.factor)) {
                // With fewer heads than members, the weights are still split evenly, and attention is not.
                let class = analysis.class(seed, cut, &|_, size| !is_stored && size >= parts);
                covered.extend(class.iter().map(|(id, cut)| (*id, cut.factor)));
                let own: FxHashSet<_> = class.iter().filter_map(|(id, _)| weight_of.get(id)).collect();
                if own.len() <= WEIGHTS_OF_A_LAYER && class.iter().all(|(id, cut)| self.can_take(*id, TENSOR, cut)) {
                    self.assign(TENSOR, class);
                }
            }
        }
    }

    /// Between the layers' classes lie the norms and the residual sums. They are split along the sequence, which
    /// turns each all-reduce into a reduce-scatter and an all-gather of the same bytes.
    pub fn split_norms(&mut self) {
        let (analysis, partials) = (self.analysis, self.partials());
        for (id, node) in analysis.graph.iter().filter(|(id, _)| analysis.is_activation(*id)) {
            let (Op::Reduce(_, dims), [.., length, _]) = (&node.op, &node.ty.shape[..]) else { continue };
            if dims[..] == [node.ty.shape.len() as u8 - 1] && *length >= self.grid.extent(TENSOR) {
                let rule = &analysis.rules[id.index()];
                if let Some(cut) = rule.cuts().filter(|cut| rule.factors[cut.factor] == Factor::Free).last() {
                    self.extend((id, cut), TENSOR, &partials, |id| !analysis.is_product(id));
                }
            }
        }
    }

    /// A weight that no class took is split all the same, at the price of a collective on each side.
    pub fn split_other_products(&mut self) {
        let analysis = self.analysis;
        let left: Vec<_> = analysis.matrices.iter().filter(|(_, user, _)| !self.axes(*user).meets(TENSOR)).collect();
        let partials = if left.is_empty() { Vec::new() } else { self.partials() };
        for &(_, user, at) in left {
            let held = self.placement(analysis.graph[user].inputs[at], Slot::Result);
            let held = held.splits.iter().find(|split| split.axes == TENSOR);
            let cut = held.and_then(|split| analysis.rules[user.index()].cut_for(Slot::Operand(at), split));
            if let Some(cut) = cut.or_else(|| self.columns(user, at)) {
                self.extend((user, cut), TENSOR, &partials, |_| true);
            }
        }
    }

    /// The columns of the weight that is operand `at` of a product, or the rows of a table that is looked up.
    fn columns(&self, user: NodeId, at: usize) -> Option<Cut> {
        let rule = &self.analysis.rules[user.index()];
        let has = |cut: &Cut, at| rule.split_for(Slot::Operand(at), cut, Axes::default()).is_some();
        let is_free = |cut: &Cut| rule.factors[cut.factor] == Factor::Free;
        let cuts = rule.cuts().filter(|cut| has(cut, at) && self.can_take(user, TENSOR, cut));
        cuts.filter(|cut| is_free(cut) == self.analysis.is_product(user))
            .max_by_key(|cut| (!has(cut, 1 - at), cut.size))
    }
}
