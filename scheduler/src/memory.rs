//! Gives every stored node its memory: an input's, an output's, or a place in the arena.
//!
//! An output takes over a dying input wherever that is safe, so state is updated in place.

use std::collections::{BTreeMap, BTreeSet};

use burn_mesh_ir::{NodeId, Op};
use burn_mesh_kernel::{Expr, Template};
use rustc_hash::FxHashMap;

use crate::arena::{self, Lifetime};
use crate::fuse::{Fused, Launch, Task};
use crate::{Address, Base, Routine};

pub struct Memory {
    pub addresses: FxHashMap<NodeId, Address>,
    pub takes_over: Vec<Option<usize>>,
    pub arena_bytes: usize,
}

/// One piece of memory, which several nodes may hold in turn.
struct Buffer {
    life: Lifetime,
    input: Option<usize>,
    output: Option<usize>,
}

/// `ends` holds, for each task, the last task during which it may still run. `dying` holds the size of
/// each input's shard if it is dying, and `replaced` the input that each output would best take over.
pub fn plan_memory(fused: &Fused, ends: &[usize], dying: &[Option<usize>], replaced: &[Option<usize>]) -> Memory {
    let graph = &fused.graph;
    let mut buffers: Vec<Buffer> = (dying.iter().enumerate())
        .map(|(slot, bytes)| Buffer {
            life: Lifetime { bytes: bytes.unwrap_or(0), first: 0, last: 0 },
            input: Some(slot),
            output: None,
        })
        .collect();
    let mut buffer_of: BTreeMap<NodeId, usize> = BTreeMap::new();
    let uses =
        fused.tasks.iter().enumerate().flat_map(|(step, task)| task.places().into_iter().map(move |p| (p.node, step)));
    // Times count from 1, so that an input that nothing reads is free before the first task.
    let uses = uses.map(|(node, step)| (node, step + 1, ends[step] + 1));
    for (node, first, last) in uses.chain(graph.outputs.iter().map(|&output| (output, 0, 0))) {
        let buffer = *buffer_of.entry(node).or_insert_with(|| match graph[node].op {
            Op::Input(slot) => slot as usize,
            _ => {
                let life = Lifetime { bytes: graph[node].ty.bytes(), first, last };
                buffers.push(Buffer { life, input: None, output: None });
                buffers.len() - 1
            }
        });
        buffers[buffer].life.last = buffers[buffer].life.last.max(last);
    }
    graph.outputs.iter().enumerate().for_each(|(slot, output)| buffers[buffer_of[output]].output = Some(slot));

    // A copy of something that is never read again need not be made.
    for (step, task) in fused.tasks.iter().enumerate() {
        let Task::Copy(Launch { places, .. }) = task else { continue };
        let (from, to) = (buffer_of[&places[0].node], buffer_of[&places[1].node]);
        let is_ours = buffers[from].output.is_none() && buffers[from].input.is_none_or(|slot| dying[slot].is_some());
        if is_ours && buffers[from].life.last == step + 1 {
            buffers[from].life.last = buffers[to].life.last;
            buffers[from].output = buffers[to].output.take();
            buffers[to].life.bytes = 0;
            buffer_of.insert(places[1].node, from);
        }
    }

    // A collective reads at its own pace, so no kernel beside it is in step with it.
    let mut sent_until = vec![0; buffers.len()];
    for (step, task) in fused.tasks.iter().enumerate().filter(|(_, task)| matches!(task, Task::Exchange { .. })) {
        for buffer in task.places().iter().map(|place| buffer_of[&place.node]) {
            sent_until[buffer] = sent_until[buffer].max(ends[step] + 1);
        }
    }

    let mut takes_over = vec![None; graph.outputs.len()];
    buffers.iter().filter_map(|buffer| buffer.output.zip(buffer.input)).for_each(|(o, i)| takes_over[o] = Some(i));
    // The dying inputs that are still to be had, by size and by the time of their last use.
    let mut spare: BTreeSet<(usize, usize, usize)> = (0..dying.len())
        .filter(|&slot| buffers[slot].output.is_none())
        .filter_map(|slot| Some((dying[slot]?, buffers[slot].life.last, slot)))
        .collect();
    for by_preference in [true, false] {
        for (slot, output) in graph.outputs.iter().enumerate() {
            let life = buffers[buffer_of[output]].life;
            if takes_over[slot].is_some() || life.bytes == 0 {
                continue;
            }
            let is_safe = |&(_, last, input): &(usize, usize, usize)| {
                last < life.first
                    || sent_until[input] < life.first
                        && reads_in_step(&fused.tasks[life.first - 1], *output, |node| buffer_of[&node] == input)
            };
            let found = if by_preference {
                let key =
                    replaced.get(slot).copied().flatten().map(|input| (life.bytes, buffers[input].life.last, input));
                key.filter(|key| key.1 <= life.first && spare.contains(key) && is_safe(key))
            } else {
                spare.range((life.bytes, 0, 0)..(life.bytes, life.first + 1, 0)).copied().rfind(is_safe)
            };
            takes_over[slot] = found.map(|key| key.2);
            found.map(|key| spare.remove(&key));
        }
    }

    let is_temporary = |buffer: &Buffer| buffer.input.is_none() && buffer.output.is_none();
    let lifetimes =
        buffers.iter().map(|b| Lifetime { bytes: if is_temporary(b) { b.life.bytes } else { 0 }, ..b.life });
    let (offsets, arena_bytes) = arena::pack(&lifetimes.collect::<Vec<_>>());
    let addresses = buffer_of.into_iter().map(|(node, index)| {
        let buffer = &buffers[index];
        let base = buffer.input.map(Base::Input).or(buffer.output.map(Base::Output)).unwrap_or(Base::Arena);
        (node, Address { base, offset: offsets[index] })
    });
    Memory { addresses: addresses.collect(), takes_over, arena_bytes }
}

/// Whether the task reads each element of the input only at the point where it writes that element of `output`.
fn reads_in_step(task: &Task, output: NodeId, is_input: impl Fn(NodeId) -> bool) -> bool {
    let Task::Launch(Launch { routine: Routine::Fused(kernel), places, .. }) = task else { return false };
    let Some(store) = kernel.stores.iter().find(|store| places[store.pointer].node == output) else { return false };
    let element = |pointer: usize| (places[pointer].offset, kernel.pointers[pointer].dtype.size());
    let is_in_step = |expr: &Expr| match expr {
        Expr::Load { pointer, layout } if is_input(places[*pointer].node) => {
            *layout == store.layout && element(*pointer) == element(store.pointer)
        }
        Expr::Gather { pointer, .. } => !is_input(places[*pointer].node),
        _ => true,
    };
    kernel.template == Template::Pointwise && kernel.values.iter().all(|value| is_in_step(&value.expr))
}
