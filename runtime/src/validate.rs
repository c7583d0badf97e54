//! Checks that keep a malformed plan from hanging the members or sending them out of bounds.
//!
//! What a routine touches beyond its addresses is the scheduler's promise, and is not checked.

use std::collections::BTreeMap;
use std::ops::Range;

use burn_mesh_collective::{Bucket, Part};
use burn_mesh_scheduler::{Address, Base, Collective, Plan, Program, Routine, Step, Stored};

use crate::Error;

macro_rules! ensure {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

pub(crate) fn stored(stored: &Stored, members: usize) -> Result<(), Error> {
    let Stored { ty, placement, grid, .. } = stored;
    let check = || {
        ensure!((1..=members).contains(&grid.members()), "its grid is not within {members} members");
        ensure!(placement.partial.is_none(), "it is partial");
        let bytes = ty.shape.iter().try_fold(ty.dtype.size(), |bytes, &extent| bytes.checked_mul(extent));
        ensure!(bytes.is_some(), "it is too large");
        ensure!(placement.splits.is_sorted(), "its splits are not sorted");
        for (index, split) in placement.splits.iter().enumerate() {
            let factor = split.outer.saturating_mul(split.size);
            let divides = ty.shape.get(split.dim).is_some_and(|extent| factor > 0 && extent.is_multiple_of(factor));
            ensure!(divides, "a split does not divide its dimension");
            let mut earlier = placement.splits[..index].iter();
            ensure!(earlier.all(|it| it.is_apart_from(split) && it.axes.0 & split.axes.0 == 0), "two splits clash");
        }
        Ok(())
    };
    check().map_err(|problem| Error::Invalid(format!("cannot store {stored:?}: {problem}")))
}

pub(crate) fn plan(plan: &Plan, members: usize) -> Result<(), Error> {
    let used = plan.programs.len();
    if !(1..=members).contains(&used) || plan.outputs.iter().any(|output| output.grid.members() != used) {
        return Err(Error::Invalid(format!("a plan for {used} members cannot make its outputs on {members}")));
    }
    plan.inputs.iter().chain(&plan.outputs).try_for_each(|tensor| stored(tensor, members))?;
    let buckets = plan.programs.iter().map(|program| collectives(program).map(bucket).collect()).collect();
    let checker = Checker { plan, buckets };
    (0..used).try_for_each(|member| {
        let invalid = |problem| Error::Invalid(format!("the program of member {member} is malformed: {problem}"));
        checker.program(member).map_err(invalid)
    })
}

/// By token.
pub(crate) fn collectives(program: &Program) -> impl Iterator<Item = &Collective> {
    program.steps.iter().filter_map(|step| if let Step::Start(collective) = step { Some(collective) } else { None })
}

pub(crate) fn bucket(collective: &Collective) -> Bucket {
    let parts = collective.parts.iter().map(|part| Part { dtype: part.dtype, rows: part.rows, width: part.width });
    Bucket { kind: collective.kind, group: collective.group.clone(), parts: parts.collect() }
}

/// An output that takes over an input lies in that input's memory.
fn memory(program: &Program, base: Base) -> Base {
    if let Base::Output(output) = base { program.takes_over[output].map_or(base, Base::Input) } else { base }
}

struct Checker<'a> {
    plan: &'a Plan,
    /// By member and token.
    buckets: Vec<Vec<Bucket>>,
}

impl Checker<'_> {
    fn program(&self, member: usize) -> Result<(), String> {
        let Plan { inputs, outputs, programs } = self.plan;
        let program = &programs[member];
        ensure!(program.takes_over.len() == outputs.len(), "`takes_over` does not cover the outputs");
        for (output, input) in outputs.iter().zip(&program.takes_over) {
            let size = input.map(|input| inputs.get(input).map(|input| input.shard_bytes(member)));
            ensure!(size.is_none_or(|size| size == Some(output.shard_bytes(member))), "cannot take over {input:?}");
        }
        ensure!(self.buckets[member].len() == self.buckets[0].len(), "it starts other collectives than member 0");

        let (mut started, mut ready) = (0, vec![false; outputs.len()]);
        let mut in_flight: BTreeMap<usize, Vec<(Base, Range<usize>)>> = BTreeMap::new();
        let first_time = |seen: Option<&mut bool>| seen.is_some_and(|seen| !std::mem::replace(seen, true));
        for step in &program.steps {
            match step {
                Step::Launch { routine, addresses, scalars } => {
                    let takes = program.routines.get(*routine).map(|routine| match routine {
                        Routine::Fused(kernel) => (kernel.pointers.len(), kernel.scalars.len()),
                        Routine::Matmul(_) | Routine::Convolution(_) | Routine::Scatter(_) => (3, 0),
                    });
                    ensure!(takes == Some((addresses.len(), scalars.len())), "wrong arguments for routine {routine}");
                    addresses.iter().try_for_each(|address| self.address(member, address, 0))?;
                    for address in program.routines[*routine].written().into_iter().map(|at| addresses[at]) {
                        let (memory, mut held) = (memory(program, address.base), in_flight.values().flatten());
                        let is_held = held.any(|(base, range)| *base == memory && range.contains(&address.offset));
                        ensure!(!is_held, "{address:?} is written while a collective uses it");
                    }
                }
                Step::Start(collective) => {
                    in_flight.insert(started, self.collective(member, started, collective)?);
                    started += 1;
                }
                Step::Wait(token) => ensure!(in_flight.remove(token).is_some(), "token {token} is not in flight"),
                Step::Ready(output) => ensure!(first_time(ready.get_mut(*output)), "output {output} is not pending"),
            }
        }
        ensure!(in_flight.is_empty(), "a collective is never waited on");
        ensure!(!ready.contains(&false), "an output is never ready");
        Ok(())
    }

    /// Gives the memory that it uses.
    fn collective(
        &self,
        member: usize,
        token: usize,
        collective: &Collective,
    ) -> Result<Vec<(Base, Range<usize>)>, String> {
        let bucket = &self.buckets[member][token];
        let rank = bucket.group.iter().position(|&peer| peer == member);
        let rank = rank.ok_or_else(|| format!("it is not in the group of collective {token}"))?;
        for (index, &peer) in bucket.group.iter().enumerate() {
            let theirs = self.buckets.get(peer).and_then(|buckets| buckets.get(token));
            let agrees = theirs == Some(bucket) && !bucket.group[..index].contains(&peer);
            ensure!(agrees, "member {peer} does not match it in collective {token}");
        }
        let mut used = Vec::new();
        for (part, shape) in collective.parts.iter().zip(&bucket.parts) {
            for (address, bytes) in [part.source, part.target].iter().zip(bucket.buffer_bytes(shape, rank)) {
                ensure!(address.offset.is_multiple_of(part.dtype.size()), "{address:?} is misaligned");
                self.address(member, address, bytes)?;
                used.push((memory(&self.plan.programs[member], address.base), address.offset..address.offset + bytes));
            }
        }
        Ok(used)
    }

    fn address(&self, member: usize, address: &Address, bytes: usize) -> Result<(), String> {
        let size = match address.base {
            Base::Input(index) => self.plan.inputs.get(index).map(|input| input.shard_bytes(member)),
            Base::Output(index) => self.plan.outputs.get(index).map(|output| output.shard_bytes(member)),
            Base::Arena => Some(self.plan.programs[member].arena_bytes),
        };
        // An address that is never touched may lie anywhere.
        let inside = |size| bytes == 0 || address.offset.saturating_add(bytes) <= size;
        ensure!(size.is_some_and(inside), "{address:?} is out of bounds");
        Ok(())
    }
}
