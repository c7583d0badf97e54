//! Makes a bad index harmless: it raises a fault word, and updates are skipped while the word is set.
//!
//! The word is ordinary data flow, an input and an output of the plan. So it is sharded, reduced and
//! fused like anything else, and all members skip the same writes.

use burn_mesh_ir::{Builder, DType, Graph, MapOp, NodeId, Number, Op, ReduceOp, Type};
use rustc_hash::FxHashMap;

use crate::rebuild::rebuild;
use crate::taint::{Check, Taint, bit, taints};
use crate::updates::moments;
use crate::{Input, Trust};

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
    /// Whether the new fault word follows the outputs. The words of `standings` come after it.
    pub raises: bool,
    pub standings: Vec<Standing>,
}

/// What decides whether an output was computed from a bad index.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// The worst among the inputs that it depends on.
    pub inherited: Trust,
    /// Whether it depends on a check of this plan.
    pub is_checked: bool,
    /// If it depends on only some checks, the output with the word of those.
    pub word: Option<usize>,
}

pub fn guard(graph: &Graph, inputs: &[Input], replaced: &[Option<usize>], read: Option<NodeId>) -> Guarded {
    let taints = taints(graph, inputs);
    let moments = moments(graph, inputs, replaced, &taints);
    let old = |id: &NodeId| taints.updates.get(id).map(|update| update.old).or_else(|| *moments.get(id)?);
    let mut new = Graph::default();
    let given = new.op(Op::Input(inputs.len() as u32), &[], DType::I64, &[]);
    // One for each check so far, unless it does not matter. The first `merged` are part of `word`.
    let mut words: Vec<Option<NodeId>> = Vec::new();
    let (mut word, mut merged) = (given, 0);
    let mut renamed: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());

    new.outputs = rebuild(graph, |id, node| {
        if let Some(&Check { first_user, index, size, matters }) = taints.checks.get(words.len())
            && first_user == id
        {
            words.push(matters.then(|| check(&mut new, renamed[index.index()], size)));
        }
        let mut value = new.add(node);
        // Merging at the read, too, lets the host have its answer before backward has run.
        if old(&id).is_some() || read == Some(id) {
            word = worst(&mut new, word, words[merged..].iter().flatten());
            merged = words.len();
        }
        if let Some(old) = old(&id) {
            let is_clear = match taints.of[id.index()].inherited {
                Trust::Spoilt => new.constant(Number::Int(0), DType::Bool),
                _ => new.map_with(MapOp::Eq, word, Number::Int(0)),
            };
            value = new.map(MapOp::Select, &[is_clear, value, renamed[old.index()]]);
        }
        renamed.push(value);
        value
    });
    word = worst(&mut new, word, words[merged..].iter().flatten());
    new.outputs.extend((word != given).then_some(word));

    // Even moments that have no old value must not spoil the steps that follow.
    let is_guarded = |id: &NodeId| taints.updates.contains_key(id) || moments.contains_key(id);
    let left = graph.outputs.iter().map(|id| if is_guarded(id) { Taint::default() } else { taints.of[id.index()] });
    let standings = standings(&mut new, left, &words);
    Guarded { graph: new, raises: word != given, standings }
}

/// Of outputs with these taints. Each subset of the checks that one depends on becomes a further output of `graph`.
fn standings(graph: &mut Graph, taints: impl Iterator<Item = Taint>, words: &[Option<NodeId>]) -> Vec<Standing> {
    let all = (0..words.len()).map(bit).fold(0, |all, bit| all | bit);
    let mut slots = FxHashMap::default();
    let mut output_of = |checks: u64| {
        let mut own = words.iter().enumerate().filter(|(at, _)| checks & bit(*at) != 0).flat_map(|(_, word)| word);
        let first = *own.next()?;
        let word = worst(graph, first, own);
        graph.outputs.push(word);
        Some(graph.outputs.len() - 1)
    };
    let standing = |Taint { checks, inherited, .. }| {
        let is_checked = checks != 0 && inherited != Trust::Spoilt;
        let has_own = is_checked && checks != all;
        let word = if has_own { *slots.entry(checks).or_insert_with(|| output_of(checks)) } else { None };
        Standing { inherited, is_checked, word }
    };
    taints.map(standing).collect()
}

fn worst<'a>(graph: &mut Graph, word: NodeId, others: impl Iterator<Item = &'a NodeId>) -> NodeId {
    others.fold(word, |word, &other| graph.map(MapOp::Max, &[word, other]))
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
