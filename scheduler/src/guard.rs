//! Makes a bad index harmless: it raises a fault word, and updates are skipped while the word is set.
//!
//! The word is ordinary data flow, an input and an output of the plan. So it is sharded, reduced and
//! fused like anything else, and all members skip the same writes.

use burn_mesh_ir::{Builder, DType, Graph, MapOp, NodeId, Number, Op, ReduceOp, Type};
use rustc_hash::FxHashMap;

use crate::rebuild::rebuild;
use crate::updates::{Updates, updates};
use crate::{Input, Trust};

/// How many ops back the range of an index is followed.
const PROOF_DEPTH: usize = 4;

/// An index that was out of range, decoded from the fault word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Clamped to 32 bits.
    pub index: i64,
    /// Clamped to 31 bits.
    pub size: usize,
}

impl Fault {
    /// The type of the word. It holds the size above the index, or zero.
    pub fn word() -> Type {
        Type::new(DType::I64, &[])
    }

    pub fn decode(word: i64) -> Option<Self> {
        (word != 0).then(|| Self { index: (word as i32).into(), size: (word >> 32) as usize - 1 })
    }
}

pub struct Guarded {
    /// It reads the fault word from the slot after the traced inputs.
    pub graph: Graph,
    /// Whether the new fault word follows the outputs. The words of `trust` come after it.
    pub raises: bool,
    /// For each output. One that depends on only some of the checks names the output with the word of those.
    pub trust: Vec<(Trust, Option<usize>)>,
}

/// The indices that a node depends on.
#[derive(Clone, Copy, Default)]
pub struct Taint {
    /// A bit for each check of this plan. The last bit stands for all the rest too.
    checks: u64,
    /// The worst among its inputs.
    inherited: Trust,
    /// Whether they reach it through a sum, as they do a gradient. Of an input that is not known.
    pub is_summed: bool,
}

impl Taint {
    pub fn is_own(self) -> bool {
        self.checks != 0
    }

    pub fn is_any(self) -> bool {
        self.is_own() || self.inherited != Trust::Sound
    }
}

/// An index tensor and the size that it must stay below, with the first node that needs that.
struct Check {
    user: NodeId,
    index: NodeId,
    size: usize,
}

fn bit(check: usize) -> u64 {
    1 << check.min(63)
}

pub fn guard(graph: &Graph, inputs: &[Input], replaced: &[Option<usize>], read: Option<NodeId>) -> Guarded {
    let (taints, checks) = taints(graph, inputs);
    let Updates { old, trains } = updates(graph, inputs, replaced, &taints);
    let mut new = Graph::default();
    let given = new.op(Op::Input(inputs.len() as u32), &[], DType::I64, &[]);
    let (mut word, mut words, mut merged) = (given, Vec::new(), 0);
    let mut renamed: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    let worst = |new: &mut Graph, word, more: &[NodeId]| {
        more.iter().fold(word, |word, &other| new.map(MapOp::Max, &[word, other]))
    };

    let mut outputs = rebuild(graph, |id, node| {
        if let Some(Check { index, size, .. }) = checks.get(words.len()).filter(|check| check.user == id) {
            words.push(check(&mut new, renamed[index.index()], *size));
        }
        let mut value = new.add(node);
        // Merging at the read, too, lets the host have its answer before backward has run.
        if old.contains_key(&id) || read == Some(id) {
            word = worst(&mut new, word, &words[std::mem::replace(&mut merged, words.len())..]);
        }
        if let Some(old) = old.get(&id) {
            let is_clear = match taints[id.index()].inherited {
                Trust::Spoilt => new.constant(Number::Int(0), DType::Bool),
                _ => new.map_with(MapOp::Eq, word, Number::Int(0)),
            };
            value = new.map(MapOp::Select, &[is_clear, value, renamed[old.index()]]);
        }
        renamed.push(value);
        value
    });
    word = worst(&mut new, word, &words[merged..]);
    outputs.extend((word != given).then_some(word));

    let all = (0..checks.len()).map(bit).fold(0, |all, bit| all | bit);
    let mut slots = FxHashMap::default();
    let trust = graph.outputs.iter().map(|output| {
        let Taint { checks, inherited, .. } = taints[output.index()];
        // Whatever else an optimizer keeps must not spoil the steps that follow.
        if old.contains_key(output) || trains && read != Some(*output) {
            return (Trust::Sound, None);
        }
        if checks == 0 || inherited == Trust::Spoilt {
            return (inherited, None);
        }
        let slot = (checks != all && inherited == Trust::Sound).then(|| {
            *slots.entry(checks).or_insert_with(|| {
                let own: Vec<_> = (0..words.len()).filter(|&at| checks & bit(at) != 0).map(|at| words[at]).collect();
                outputs.push(worst(&mut new, own[0], &own[1..]));
                outputs.len() - 1
            })
        });
        (Trust::Doubtful, slot)
    });
    let trust = trust.collect();
    new.outputs = outputs;
    Guarded { graph: new, raises: word != given, trust }
}

/// The taint of each node, and the checks in the order of their users.
fn taints(graph: &Graph, inputs: &[Input]) -> (Vec<Taint>, Vec<Check>) {
    let (mut taints, mut checks, mut numbers) = (Vec::<Taint>::new(), Vec::new(), FxHashMap::default());
    for (id, node) in graph.iter() {
        let mut taint = Taint::default();
        for operand in node.inputs.iter().map(|input| taints[input.index()]) {
            taint.checks |= operand.checks;
            taint.inherited = taint.inherited.max(operand.inherited);
            taint.is_summed |= operand.is_summed;
        }
        match node.op {
            Op::Input(slot) => taint.inherited = inputs[slot as usize].trust,
            Op::Gather(dim) | Op::Scatter(dim, _) => {
                let (index, size) = (under_reshapes(graph, node.inputs[1]), graph[node.inputs[0]].ty.shape[dim]);
                if !is_below(graph, index, size) {
                    taint.checks |= bit(*numbers.entry((index, size)).or_insert_with(|| {
                        checks.push(Check { user: id, index, size });
                        checks.len() - 1
                    }));
                }
            }
            _ => {}
        }
        let sums = node.op.is_product() || matches!(node.op, Op::Reduce(..) | Op::Scatter(..) | Op::Input(_));
        taint.is_summed |= sums && taint.is_any();
        taints.push(taint);
    }
    (taints, checks)
}

/// The fault word of one index tensor.
fn check(graph: &mut Graph, index: NodeId, size: usize) -> NodeId {
    let int = Number::Int;
    let index = graph.cast(index, DType::I64);
    let negative = graph.map_with(MapOp::Lt, index, int(0));
    let within = graph.map_with(MapOp::Lt, index, int(size as i64));
    let is_good = graph.map(MapOp::Xor, &[within, negative]);
    let steps = [
        (MapOp::Max, i32::MIN.into()),
        (MapOp::Min, i32::MAX.into()),
        (MapOp::And, u32::MAX.into()),
        (MapOp::Or, (size as i64 + 1).min(i32::MAX.into()) << 32),
    ];
    let word = steps.into_iter().fold(index, |word, (op, value)| graph.map_with(op, word, int(value)));
    let zero = graph.constant(int(0), DType::I64);
    let words = graph.map(MapOp::Select, &[is_good, zero, word]);
    let word = graph.reduce(ReduceOp::Max, words, 0..graph.shape(words).len());
    graph.reshape(word, &[])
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
