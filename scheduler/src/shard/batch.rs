//! Finds the batch without names: it leads the rows of products, and no weight has it.

use burn_mesh_ir::{Axes, Cut, Factor, NodeId, Op, Slot, Split};
use rustc_hash::FxHashSet;

use super::Analysis;
use super::class::Class;

/// The batches of a graph: one for each micro-batch or step in it. No two share a node.
pub fn batch_classes(analysis: &Analysis, state: &[bool], parts: usize) -> Vec<Class> {
    let graph = analysis.graph;
    let mut found = Vec::new();
    let mut covered = FxHashSet::default();
    for (seed, cut, is_stored) in seeds(analysis) {
        if !covered.contains(&(seed, cut.factor)) {
            let class = analysis.class(seed, cut, parts);
            covered.extend(class.cuts.iter().map(|(id, cut)| (*id, cut.factor)));
            found.extend((is_stored || is_rows(analysis, &class)).then_some(class));
        }
    }
    // Recurrent state carries the batch too, so state only counts against a class.
    found.sort_by_cached_key(|class| {
        let has_state =
            class.cuts.iter().any(|(id, _)| matches!(graph[*id].op, Op::Input(slot) if state[slot as usize]));
        let products = class.cuts.iter().filter(|(id, _)| matches!(graph[*id].op, Op::Dot(_))).count();
        (std::cmp::Reverse(products), has_state, std::cmp::Reverse(class.cuts.len()))
    });
    let mut taken = vec![false; graph.nodes.len()];
    found.retain(|class| {
        let is_free = class.cuts.iter().all(|(id, _)| !taken[id.index()]);
        class.cuts.iter().for_each(|(id, _)| taken[id.index()] |= is_free);
        is_free
    });
    found
}

/// Splits that an earlier plan stored, then the leading dimension of uploads and of products.
fn seeds(analysis: &Analysis) -> Vec<(NodeId, Cut, bool)> {
    let mut seeds = Vec::new();
    for (id, node) in analysis.graph.iter() {
        let leading = || {
            let dim = node.ty.shape.iter().position(|&extent| extent > 1)?;
            Some(Split { dim, outer: 1, size: node.ty.shape[dim], axes: Axes::default() })
        };
        let (priority, split) = match node.op {
            Op::Input(slot) => match &analysis.inputs[slot as usize].placement {
                Some(placement) => (0, placement.splits.first().copied()),
                None => (1, leading()),
            },
            Op::Dot(_) => (2, leading()),
            _ => continue,
        };
        let cut = split.and_then(|split| analysis.rules[id.index()].cut_for(Slot::Result, &split));
        seeds.extend(cut.map(|cut| (priority, id, cut)));
    }
    seeds.sort_by_key(|(priority, ..)| *priority);
    seeds.into_iter().map(|(priority, id, cut)| (id, cut, priority == 0)).collect()
}

/// Whether the first product divides its left operand's rows, or, with no product, something is reduced.
/// What is only mapped may be a weight that is being converted, and stays whole.
fn is_rows(analysis: &Analysis, class: &Class) -> bool {
    let op = |id: &NodeId| &analysis.graph[*id].op;
    match class.cuts.iter().find(|(id, _)| matches!(op(id), Op::Dot(_))) {
        Some((id, cut)) => {
            let rule = &analysis.rules[id.index()];
            rule.factors[cut.factor] == Factor::Free && rule.split_for(Slot::Operand(0), cut, Axes::default()).is_some()
        }
        None => class.cuts.iter().any(|(id, _)| matches!(op(id), Op::Reduce(..) | Op::Gather(_))),
    }
}
