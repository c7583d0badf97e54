//! Makes a bad index harmless: it raises a fault word, and state keeps its value while the word is set.
//!
//! The word is ordinary data flow, an input and an output of the plan. So it is sharded, reduced and
//! fused like anything else, and all members skip the same writes.

use burn_mesh_ir::{Builder, DType, Graph, MapOp, NodeId, Number, Op, ReduceOp, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Input;
use crate::rebuild::rebuild;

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
    /// Whether the new fault word follows the outputs.
    pub raises: bool,
    /// For each output, whether a fault leaves it wrong.
    pub doubtful: Vec<bool>,
}

pub fn guard(graph: &Graph, inputs: &[Input], replaced: &[Option<usize>], read: Option<NodeId>) -> Guarded {
    let state: FxHashMap<NodeId, usize> =
        graph.outputs.iter().zip(replaced).filter_map(|(&output, slot)| Some((output, (*slot)?))).collect();
    let mut new = Graph::default();
    let given = new.op(Op::Input(inputs.len() as u32), &[], DType::I64, &[]);
    let (mut word, mut unmerged) = (given, Vec::new());
    let mut checked = FxHashSet::default();
    let mut doubtful = vec![false; graph.nodes.len()];
    let merge = |new: &mut Graph, word, checks: &mut Vec<NodeId>| {
        checks.drain(..).fold(word, |word, check| new.map(MapOp::Max, &[word, check]))
    };

    let mut outputs = rebuild(graph, |id, node| {
        let mut doubt = graph[id].inputs.iter().any(|input| doubtful[input.index()]);
        match node.op {
            Op::Input(slot) => doubt = inputs[slot as usize].doubtful,
            Op::Gather(dim) | Op::Scatter(dim, _) => {
                let (index, size) = (under_reshapes(&new, node.inputs[1]), new.shape(node.inputs[0])[dim]);
                if !is_below(&new, index, size) {
                    doubt = true;
                    unmerged.extend(checked.insert((index, size)).then(|| check(&mut new, index, size)));
                }
            }
            _ => {}
        }
        let mut value = new.add(node);
        let slot = state.get(&id).filter(|_| doubt);
        // Merging at the read, too, lets the host have its answer before backward has run.
        if slot.is_some() || read == Some(id) {
            word = merge(&mut new, word, &mut unmerged);
        }
        if let Some(&slot) = slot {
            let old = new.op(Op::Input(slot as u32), &[], inputs[slot].ty.dtype, &inputs[slot].ty.shape);
            let is_clear = new.map_with(MapOp::Eq, word, Number::Int(0));
            value = new.map(MapOp::Select, &[is_clear, value, old]);
        }
        // The doubt goes on past a guard: a weight must not move by moments that stood still.
        doubtful[id.index()] = doubt;
        value
    });
    word = merge(&mut new, word, &mut unmerged);
    outputs.extend((word != given).then_some(word));
    new.outputs = outputs;
    let doubtful = graph.outputs.iter().map(|output| doubtful[output.index()] && !state.contains_key(output)).collect();
    Guarded { graph: new, raises: word != given, doubtful }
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
