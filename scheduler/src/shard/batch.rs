//! Finds the batch without names: it leads the rows of products, and no weight has it.

use std::cmp::Reverse;

use burn_mesh_ir::{Axes, Cut, Factor, NodeId, Op, Slot, Split};
use rustc_hash::FxHashSet;

use super::Analysis;
use super::class::Class;
use crate::Role;

/// For each node, the cut of its batch. A graph has one batch for each micro-batch or step in it.
pub fn batch_cuts(analysis: &Analysis, parts: usize) -> Vec<Option<Cut>> {
    let graph = &analysis.graph;
    let mut found = Vec::new();
    let mut covered = FxHashSet::default();
    // A sequence is never split for want of samples: `[batch * tokens]` becomes the batch.
    let coarsens = |id: NodeId, size| size >= parts || graph[id].op == Op::Reshape;
    for (seed, cut, is_known) in seeds(analysis) {
        if !covered.contains(&(seed, cut.factor)) {
            let class = analysis.class(seed, cut, &coarsens);
            covered.extend(class.iter().map(|(id, cut)| (*id, cut.factor)));
            found.extend((is_known || is_rows(analysis, &class)).then_some(class));
        }
    }
    // Recurrent state carries the batch too, so state only counts against a class.
    found.sort_by_cached_key(|class| {
        let is_state = |id: NodeId| matches!(graph[id].op, Op::Input(slot) if analysis.is_state[slot as usize]);
        let products = class.iter().filter(|(id, _)| graph[*id].op.is_product()).count();
        (Reverse(products), class.iter().any(|(id, _)| is_state(*id)), Reverse(class.len()))
    });
    let mut cuts = vec![None; graph.nodes.len()];
    for class in found {
        if class.iter().all(|(id, _)| cuts[id.index()].is_none()) {
            class.into_iter().for_each(|(id, cut)| cuts[id.index()] = Some(cut));
        }
    }
    cuts
}

/// The batch that an earlier plan found, then the leading dimension of uploads and of products.
fn seeds(analysis: &Analysis) -> Vec<(NodeId, Cut, bool)> {
    let mut seeds = Vec::new();
    for (id, node) in analysis.graph.iter() {
        let leading = || {
            let dim = node.ty.shape.iter().position(|&extent| extent > 1)?;
            Some(Split { dim, outer: 1, size: node.ty.shape[dim], axes: Axes::default() })
        };
        let (priority, split) = match (&node.op, analysis.input(id).and_then(|input| input.home.as_ref())) {
            (_, Some(home)) => (0, if let Role::Batch(split) = home.role { Some(split) } else { None }),
            (Op::Input(_), None) => (1, leading()),
            (op, _) if op.is_product() => (2, leading()),
            _ => continue,
        };
        let cut = split.and_then(|split| analysis.rules[id.index()].cut_for(Slot::Result, &split));
        seeds.extend(cut.map(|cut| (priority, id, cut)));
    }
    seeds.sort_by_key(|(priority, ..)| *priority);
    seeds.into_iter().map(|(priority, id, cut)| (id, cut, priority == 0)).collect()
}

/// Whether the first product divides its left operand's rows, or, with no product, something is reduced or
/// looked up. What is only mapped may be a weight that is being converted.
fn is_rows(analysis: &Analysis, class: &Class) -> bool {
    let op = |id: &NodeId| &analysis.graph[*id].op;
    let is_free = |id: &NodeId, cut: &Cut| analysis.rules[id.index()].factors[cut.factor] == Factor::Free;
    let is_in = |id: &NodeId, cut, position| {
        analysis.rules[id.index()].split_for(Slot::Operand(position), cut, Axes::default()).is_some()
    };
    match class.iter().find(|(id, _)| op(id).is_product()) {
        Some((id, cut)) => is_free(id, cut) && is_in(id, cut, 0),
        None => class.iter().any(|(id, cut)| match op(id) {
            Op::Gather(_) => is_in(id, cut, 1),
            op => matches!(op, Op::Reduce(..)),
        }),
    }
}
