//! Follows indices that may be out of range through a graph, up to the weights that are guarded against them.

use burn_mesh_ir::{DType, Graph, MapOp, NodeId, Number, Op, ReduceOp};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::updates::{Forms, Update};
use crate::{Input, Trust};

/// How many ops back the range of an index is followed.
const PROOF_DEPTH: usize = 4;

/// The indices that a node depends on.
#[derive(Clone, Copy, Default)]
pub struct Taint {
    /// The [`bit`] of each check of this plan.
    pub checks: u64,
    /// The worst among its inputs.
    pub inherited: Trust,
    /// Whether they reach it through a sum, as they do a gradient. Of an input that is not known.
    pub is_summed: bool,
}

impl Taint {
    pub fn is_any(self) -> bool {
        self.checks != 0 || self.inherited != Trust::Sound
    }
}

/// The last bit stands for all later checks too.
pub fn bit(check: usize) -> u64 {
    1 << check.min(63)
}

/// An index tensor and the size that it must stay below.
pub struct Check {
    pub first_user: NodeId,
    pub index: NodeId,
    pub size: usize,
    /// Not if it only leads to what is spoilt already, so that a fault is not reported again by `backward`.
    pub matters: bool,
}

#[derive(Default)]
pub struct Taints {
    pub of: Vec<Taint>,
    /// In the order of their first users.
    pub checks: Vec<Check>,
    /// The tainted outputs that have the form of an update, and the earlier updates that lead to them.
    pub updates: FxHashMap<NodeId, Update>,
}

pub fn taints(graph: &Graph, inputs: &[Input]) -> Taints {
    let (forms, outputs) = (Forms::new(graph), FxHashSet::from_iter(graph.outputs.iter().copied()));
    let (mut found, mut numbers, mut users) = (Taints::default(), FxHashMap::default(), Vec::new());
    for (id, node) in graph.iter() {
        let mut taint = Taint::default();
        // A guarded weight is right for the next forward pass. Moments pass their taint on to it.
        let is_open = |input: &&NodeId| !found.updates.get(input).is_some_and(|update| update.is_weight);
        for operand in node.inputs.iter().filter(is_open).map(|input| found.of[input.index()]) {
            taint.checks |= operand.checks;
            taint.inherited = taint.inherited.max(operand.inherited);
            taint.is_summed |= operand.is_summed;
        }
        match node.op {
            Op::Input(slot) => taint.inherited = inputs[slot as usize].trust,
            Op::Gather(dim) | Op::Scatter(dim, _) => {
                let (index, size) = (under_reshapes(graph, node.inputs[1]), graph[node.inputs[0]].ty.shape[dim]);
                if !is_below(graph, index, size) {
                    let number = *numbers.entry((index, size)).or_insert_with(|| {
                        found.checks.push(Check { first_user: id, index, size, matters: false });
                        found.checks.len() - 1
                    });
                    taint.checks |= bit(number);
                    users.push((id, number));
                }
            }
            _ => {}
        }
        let sums = node.op.is_product() || matches!(node.op, Op::Reduce(..) | Op::Scatter(..) | Op::Input(_));
        taint.is_summed |= sums && taint.is_any();
        found.of.push(taint);
        let steps = outputs.get(&id).and_then(|_| forms.steps(id, &found));
        found.updates.extend(steps.into_iter().flatten());
    }

    let mut matters: Vec<bool> = graph.ids().map(|id| outputs.contains(&id)).collect();
    for (id, node) in graph.iter().rev() {
        matters[id.index()] &= found.of[id.index()].inherited != Trust::Spoilt;
        node.inputs.iter().for_each(|input| matters[input.index()] |= matters[id.index()]);
    }
    users.into_iter().for_each(|(user, number)| found.checks[number].matters |= matters[user.index()]);
    found
}

fn under_reshapes(graph: &Graph, id: NodeId) -> NodeId {
    if graph[id].op == Op::Reshape { under_reshapes(graph, graph[id].inputs[0]) } else { id }
}

/// Whether every element is known to lie in `0..size`, as a clamped index or the position of a maximum is.
fn is_below(graph: &Graph, id: NodeId, size: usize) -> bool {
    let (least, most) = bounds(graph, id, PROOF_DEPTH);
    graph[id].ty.elements() == 0 || 0 <= least && most < size as i128
}

/// Integers that no element lies beyond, from what is at most `depth` ops away.
fn bounds(graph: &Graph, id: NodeId, depth: usize) -> (i128, i128) {
    let node = &graph[graph.under_views(id)];
    let exact = |value: Number| match node.ty.dtype {
        DType::U64 => i128::from(value.as_i64() as u64),
        _ => i128::from(value.as_i64()),
    };
    let of_type = (exact(node.ty.dtype.bounds().0), exact(node.ty.dtype.bounds().1));
    let operand = |position: usize| bounds(graph, node.inputs[position], depth - 1);
    let pair = |first: usize, low: fn(i128, i128) -> i128, high: fn(i128, i128) -> i128| {
        let (a, b) = (operand(first), operand(first + 1));
        (low(a.0, b.0), high(a.1, b.1))
    };
    let (least, most) = match node.op {
        Op::Iota => (0, node.ty.elements() as i128 - 1),
        Op::Const(value) => (exact(value), exact(value)),
        _ if depth == 0 => of_type,
        Op::Map(MapOp::Max) => pair(0, i128::max, i128::max),
        Op::Map(MapOp::Min) => pair(0, i128::min, i128::min),
        Op::Map(MapOp::Select) => pair(1, i128::min, i128::max),
        Op::Map(MapOp::Cast) if !graph[node.inputs[0]].ty.dtype.is_float() => operand(0),
        Op::Reduce(ReduceOp::Min | ReduceOp::Max, _) if graph[node.inputs[0]].ty.elements() > 0 => operand(0),
        _ => of_type,
    };
    // What does not fit the type wraps.
    if of_type.0 <= least && most <= of_type.1 { (least, most) } else { of_type }
}
