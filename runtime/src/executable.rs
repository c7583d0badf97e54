//! A plan whose routines are ready on every member.

use std::fmt;
use std::sync::Arc;

use burn_mesh_collective::{Bucket, Role, Transfer};
use burn_mesh_scheduler::{Argument, Collective, Plan, Routine, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::catch;
use crate::member::{Prepared, Seat};
use crate::validate::{bucket, collectives};
use crate::{Device, Error, transfer};

pub struct Executable {
    plan: Plan,
    /// The id of the runtime that loaded it.
    pub(crate) runtime: u64,
    /// By member.
    pub(crate) programs: Vec<Loaded>,
    /// How many scalars a run needs.
    pub(crate) slots: usize,
    pub(crate) launches: u64,
    pub(crate) collective_bytes: u64,
}

/// What one member needs beside its program.
pub(crate) struct Loaded {
    pub routines: Vec<Prepared>,
    /// By token.
    pub roles: Vec<Arc<Role<Prepared>>>,
    pub input_bytes: Vec<usize>,
    /// The bytes to allocate for each output: none for one that takes over an input.
    pub output_bytes: Vec<usize>,
}

impl Executable {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Takes a valid plan and its [`roles`], all of whose routines are in the cache.
    pub(crate) fn new(runtime: u64, plan: Plan, roles: Vec<Vec<Role<Routine>>>, seats: &[Seat], cache: &Cache) -> Self {
        let leaders = roles.iter().flatten().filter(|role| role.rank == 0);
        let collective_bytes = leaders.map(|role| role.bucket.bytes_sent()).sum();
        let (mut launches, mut slots) = (0, 0);
        for step in plan.programs.iter().flat_map(|program| &program.steps) {
            let Step::Launch { scalars, .. } = step else { continue };
            launches += 1;
            for scalar in scalars {
                if let Argument::Slot(slot) = scalar {
                    slots = slots.max(slot.saturating_add(1));
                }
            }
        }
        let load = |(member, roles): (usize, Vec<Role<Routine>>)| {
            let program = &plan.programs[member];
            let prepared = |routine: &Routine| cache.routines[routine][&seats[member].info.device].clone();
            let role = |Role { bucket, rank, transfers }: Role<Routine>| {
                let transfers = transfers.into_iter().map(|(transfer, routine)| (transfer, prepared(&routine)));
                Arc::new(Role { bucket, rank, transfers: transfers.collect() })
            };
            let outputs = plan.outputs.iter().zip(&program.takes_over);
            Loaded {
                routines: program.routines.iter().map(prepared).collect(),
                roles: roles.into_iter().map(role).collect(),
                input_bytes: plan.inputs.iter().map(|input| input.shard_bytes(member)).collect(),
                output_bytes: outputs.map(|(it, input)| input.map_or_else(|| it.shard_bytes(member), |_| 0)).collect(),
            }
        };
        let programs = roles.into_iter().enumerate().map(load).collect();
        Self { plan, runtime, programs, slots, launches, collective_bytes }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").field("launches", &self.launches).finish_non_exhaustive()
    }
}

/// Each member's role in each collective of a valid plan. Only members that exchange `by_copies` have transfers.
pub(crate) fn roles(plan: &Plan, by_copies: bool) -> Vec<Vec<Role<Routine>>> {
    let all: Vec<Vec<&Collective>> = plan.programs.iter().map(|program| collectives(program).collect()).collect();
    let routine = |token: usize, bucket: &Bucket, transfer: &Transfer| {
        let part = |rank: usize| &all[bucket.group[rank]][token].parts[transfer.part];
        let from = transfer.from.iter().map(|place| part(place.rank).source.offset + place.offset);
        let to = transfer.to.iter().map(|place| part(place.rank).target.offset + place.offset);
        let bits = from.chain(to).fold(16, |bits, offset| bits | offset);
        Routine::Fused(transfer::kernel(transfer, 1 << bits.trailing_zeros()))
    };
    let role = |member: usize, token: usize| {
        let bucket = bucket(all[member][token]);
        let rank = bucket.group.iter().take_while(|&&peer| peer != member).count();
        let transfers = if by_copies { bucket.transfers(rank) } else { Vec::new() };
        let transfers = transfers.iter().map(|it| (it.clone(), routine(token, &bucket, it))).collect();
        Role { bucket, rank, transfers }
    };
    (0..all.len()).map(|member| (0..all[member].len()).map(|token| role(member, token)).collect()).collect()
}

/// The cache is swept once it has grown by this many routines.
const SWEEP_AFTER: usize = 4096;

/// The routines that were made ready, for each device that needed them.
#[derive(Default)]
pub(crate) struct Cache {
    routines: FxHashMap<Routine, FxHashMap<Device, Prepared>>,
    /// How many the last sweep left.
    kept: usize,
}

impl Cache {
    pub fn is_due(&self) -> bool {
        self.routines.len() > self.kept + SWEEP_AFTER
    }

    /// Drops the routines that no executable holds.
    pub fn sweep(&mut self) {
        self.routines.retain(|_, devices| devices.values().any(|prepared| Arc::strong_count(prepared) > 1));
        self.kept = self.routines.len();
    }

    /// Those of `routines` that `device` lacks, each once.
    pub fn missing<'a>(&self, device: Device, routines: impl Iterator<Item = &'a Routine>) -> Vec<&'a Routine> {
        let mut seen = FxHashSet::default();
        let has = |routine| self.routines.get(routine).is_some_and(|devices| devices.contains_key(&device));
        routines.filter(|&routine| !has(routine) && seen.insert(routine)).collect()
    }

    pub fn prepare(&mut self, seat: &Seat, routines: &[&Routine]) -> Result<(), Error> {
        for (&routine, prepared) in routines.iter().zip(catch(|| seat.hardware.prepare(routines))?) {
            self.routines.entry(routine.clone()).or_default().insert(seat.info.device, prepared);
        }
        Ok(())
    }
}
