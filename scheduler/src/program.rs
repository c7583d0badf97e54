//! Writes one member's tasks out as steps, with addresses and with the waits that collectives need.

use burn_mesh_ir::{Grid, NodeId};
use rustc_hash::FxHashMap;

use crate::fuse::{Fused, Place, Task};
use crate::memory::plan_memory;
use crate::{Address, Collective, Part, Program, Step};

pub fn program(
    fused: Fused,
    grid: &Grid,
    member: usize,
    dying: &[Option<usize>],
    replaced: &[Option<usize>],
    urgent: &[usize],
    overlap: bool,
) -> Program {
    let outputs = &fused.graph.outputs;
    let ends = ends(&fused, &urgent.iter().map(|&output| outputs[output]).collect::<Vec<_>>(), overlap);
    let memory = plan_memory(&fused, &ends, dying, replaced);
    let address = |place: &Place| {
        let start = memory.addresses[&place.node];
        Address { offset: start.offset + place.offset, ..start }
    };

    // What follows each task: the waits that are due, then the outputs that are final.
    let mut after: Vec<Vec<Step>> = vec![Vec::new(); fused.tasks.len() + 1];
    let mut finished = FxHashMap::default();
    let mut tokens = 0..;
    for (step, task) in fused.tasks.iter().enumerate() {
        if matches!(task, Task::Exchange { .. }) {
            after[ends[step]].extend(tokens.next().map(Step::Wait));
        }
        finished.extend(task.places().iter().filter(|place| place.written).map(|place| (place.node, ends[step])));
    }
    for (slot, output) in outputs.iter().enumerate() {
        after[finished.get(output).copied().unwrap_or(fused.tasks.len())].push(Step::Ready(slot));
    }

    let mut routines = FxHashMap::default();
    let mut steps = Vec::new();
    for (task, after) in fused.tasks.into_iter().map(Some).chain([None]).zip(after) {
        match task {
            Some(Task::Copy(copy)) if address(&copy.places[0]) == address(&copy.places[1]) => {}
            Some(Task::Launch(launch) | Task::Copy(launch)) => {
                let next = routines.len();
                let routine = *routines.entry(launch.routine).or_insert(next);
                let addresses = launch.places.iter().map(address).collect();
                steps.push(Step::Launch { routine, addresses, scalars: launch.scalars });
            }
            Some(Task::Exchange { kind, axes, parts }) => {
                let parts = parts.iter().map(|part| Part {
                    dtype: part.whole.dtype,
                    source: address(&part.source),
                    target: address(&part.target),
                    rows: part.whole.shape.first().copied().unwrap_or(1),
                    width: part.whole.shape.iter().skip(1).product(),
                });
                steps.push(Step::Start(Collective { kind, group: grid.group(member, axes), parts: parts.collect() }));
            }
            None => {}
        }
        steps.extend(after);
    }
    let mut routines: Vec<_> = routines.into_iter().collect();
    routines.sort_unstable_by_key(|(_, position)| *position);
    let routines = routines.into_iter().map(|(routine, _)| routine).collect();
    Program { takes_over: memory.takes_over, arena_bytes: memory.arena_bytes, routines, steps }
}

/// For each task, the last task that it may run beside. A collective runs until its result is read, or until the
/// next of its kind starts, which bounds the memory that is in flight.
fn ends(fused: &Fused, urgent: &[NodeId], overlap: bool) -> Vec<usize> {
    let mut first_read: FxHashMap<NodeId, usize> = FxHashMap::default();
    let mut next_start = FxHashMap::default();
    let mut ends: Vec<usize> = (0..fused.tasks.len()).collect();
    for (step, task) in fused.tasks.iter().enumerate().rev().filter(|_| overlap) {
        if let Task::Exchange { kind, axes, parts } = task {
            let next = next_start.insert((kind, axes), step).unwrap_or(fused.tasks.len());
            let reads = parts.iter().map(|part| part.target.node).filter_map(|result| match urgent.contains(&result) {
                true => Some(step + 1),
                false => first_read.get(&result).copied(),
            });
            ends[step] = reads.fold(next, usize::min) - 1;
        }
        first_read.extend(task.places().iter().filter(|place| !place.written).map(|place| (place.node, step)));
    }
    ends
}
