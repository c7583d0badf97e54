//! The partitioner: from each op's cuts and rule, the placements it needs and gives.

use burn_mesh_ir::{Axes, Builder, Factor, Node, NodeId, Op, Placement, ReduceOp, Slot};
use rustc_hash::FxHashMap;

use super::{Analysis, Cuts, Sharded};
use crate::rebuild::rebuild;

pub fn partition(analysis: &Analysis, cuts: &Cuts) -> Sharded {
    let graph = analysis.graph;
    let uses = graph.use_counts();
    let mut new = Partitioner::default();
    let outputs = rebuild(graph, |id, mut node| {
        let (rule, cuts) = (&analysis.rules[id.index()], &cuts[id.index()]);
        let split = |slot| {
            let mut placement = Placement::default();
            cuts.iter().filter_map(|(axes, cut)| rule.split_for(slot, cut, *axes)).for_each(|s| placement.add_split(s));
            placement
        };
        let reduced = cuts.iter().filter_map(|(axes, cut)| match rule.factors[cut.factor] {
            Factor::Reduced(op) => Some((*axes, op)),
            _ => None,
        });
        let reduced = reduced.reduce(|(a, op), (b, _)| (Axes(a.0 | b.0), op));

        // Partial sums that meet are added first, so that a tied weight's gradient is reduced once.
        let passed = node.inputs.first().and_then(|x| new.placement(*x).partial).filter(|&(axes, op)| {
            let is_sole_use = |(old, x): (&NodeId, &NodeId)| {
                uses[old.index()] == 1
                    && new.placement(*x).partial == Some((axes, op))
                    && graph[*old].ty.elements() == node.ty.elements()
            };
            rule.linear
                && op == ReduceOp::Sum
                && cuts.iter().all(|(cut_axes, _)| cut_axes.0 & axes.0 == 0)
                && graph[id].inputs.iter().zip(&node.inputs).all(is_sole_use)
        });

        for (position, input) in node.inputs.iter_mut().enumerate() {
            let partial = passed.or(reduced.filter(|_| rule.accumulator == Some(position)));
            *input = new.convert(*input, &Placement { partial, ..split(Slot::Operand(position)) });
        }
        let stored = match node.op {
            Op::Input(slot) => analysis.inputs[slot as usize].placement.clone(),
            _ => None,
        };
        new.add(node, stored.unwrap_or_else(|| Placement { partial: passed.or(reduced), ..split(Slot::Result) }))
    });
    for output in outputs {
        let whole = new.convert(output, &Placement { partial: None, ..new.placement(output).clone() });
        new.sharded.graph.outputs.push(whole);
    }
    new.sharded
}

#[derive(Default)]
struct Partitioner {
    sharded: Sharded,
    reshards: FxHashMap<(NodeId, Placement), NodeId>,
}

impl Partitioner {
    fn placement(&self, id: NodeId) -> &Placement {
        &self.sharded.placements[id.index()]
    }

    fn add(&mut self, node: Node, placement: Placement) -> NodeId {
        self.sharded.placements.push(placement);
        self.sharded.graph.add(node)
    }

    fn convert(&mut self, mut id: NodeId, wanted: &Placement) -> NodeId {
        while self.placement(id) != wanted {
            let key = (id, next_placement(self.placement(id), wanted));
            id = self.reshards.get(&key).copied().unwrap_or_else(|| {
                let (op, ty) = (Op::Reshard(Box::new(key.1.clone())), self.sharded.graph[id].ty.clone());
                let reshard = self.add(Node { op, inputs: [id][..].into(), ty }, key.1.clone());
                self.reshards.insert(key, reshard);
                reshard
            });
        }
        id
    }
}

/// One collective or local step from `now` towards `wanted`. Steps that shrink the shard come first.
fn next_placement(now: &Placement, wanted: &Placement) -> Placement {
    let mut next = now.clone();
    let (partial, op) = now.partial.unwrap_or((Axes::default(), ReduceOp::Sum));
    let can_add = wanted.splits.iter().filter(|split| {
        let is_clear = now.splits.iter().all(|other| other.axes.0 & split.axes.0 == 0 && other.is_apart_from(split));
        is_clear && [0, split.axes.0].contains(&(partial.0 & split.axes.0))
    });
    if let Some(split) = can_add.into_iter().next() {
        next.add_split(*split);
        next.partial = Some((Axes(partial.0 & !split.axes.0), op)).filter(|(axes, _)| !axes.is_empty());
    } else if now.partial.is_some() && now.partial != wanted.partial {
        next.partial = None;
    } else if let Some(unwanted) = now.splits.iter().position(|split| !wanted.splits.contains(split)) {
        next.splits.remove(unwanted);
    } else {
        next.partial = wanted.partial;
    }
    next
}
