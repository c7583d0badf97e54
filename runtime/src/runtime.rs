//! The calling thread's side: it checks, allocates, and queues work for the members.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn_mesh_ir::Number;
use burn_mesh_scheduler::{Plan, Stored};

use crate::executable::{self, Cache};
use crate::host::{Reading, Shard, refuse};
use crate::member::Crew;
use crate::memory::{Change, Memory, Slice};
use crate::worker::{Fence, FenceWait, Job, Read, Run};
use crate::{Counters, Device, Error, Executable, MemberInfo, Sink, Tensor, cpu, cuda, validate, wgpu};

/// Enough to keep the members busy while the next run is traced.
const RUNS_IN_FLIGHT: usize = 4;

/// The members of a mesh. Dropping it waits for their work, joins their threads and frees their memory.
pub struct Runtime {
    id: u64,
    members: Vec<MemberInfo>,
    /// Dropped first, since queued work uses the memory and the routines.
    crew: Crew,
    memory: Vec<Memory>,
    cache: Cache,
    counters: Arc<Counters>,
    in_flight: VecDeque<FenceWait>,
}

impl Runtime {
    /// A device that is named twice makes two members. `memory_cap` holds for each member; without it, what a
    /// device has free is shared among its members.
    pub fn new(members: &[Device], memory_cap: Option<usize>) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let number = |device: &Device| if let Device::Cuda(n) | Device::Wgpu(n) = device { *n } else { 0 };
        let numbers: Vec<usize> = members.iter().map(number).collect();
        let unlike = members.windows(2).find(|pair| discriminant(&pair[0]) != discriminant(&pair[1]));
        let crew = match (members.first(), unlike) {
            (None, _) => Err(Error::Members("a mesh needs at least one member".into())),
            (_, Some([a, b])) => Err(Error::Members(format!("{a} and {b} cannot share a mesh; choose one kind"))),
            (Some(Device::Cpu), _) => cpu::crew(members.len(), memory_cap),
            (Some(Device::Cuda(_)), _) => cuda::crew(&numbers, memory_cap),
            (Some(Device::Wgpu(_)), _) => wgpu::crew(&numbers, memory_cap),
        }?;
        let seats = crew.seats.iter();
        let memory =
            seats.clone().enumerate().map(|(index, seat)| Memory::new(index, &seat.info, seat.hardware.clone()));
        let memory: Vec<Memory> = memory.collect();
        let pools = memory.iter().zip(seats.clone()).map(|(memory, seat)| (memory.pool().clone(), seat.info.workspace));
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            members: seats.map(|seat| seat.info.clone()).collect(),
            counters: Arc::new(Counters { memory: pools.collect(), ..Counters::default() }),
            crew,
            memory,
            cache: Cache::default(),
            in_flight: VecDeque::new(),
        })
    }

    pub fn members(&self) -> &[MemberInfo] {
        &self.members
    }

    /// How much of each member's [`MemberInfo::memory`] tensors hold now.
    pub fn bytes_in_use(&self) -> Vec<usize> {
        self.memory.iter().map(|memory| memory.pool().lock().usage().live).collect()
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.counters.clone()
    }

    /// Makes every routine of the plan ready on the members that use it.
    ///
    /// The plan's structure is checked. That its routines stay within their buffers is taken on trust.
    pub fn load(&mut self, plan: Plan) -> Result<Arc<Executable>, Error> {
        self.crew.health.check()?;
        validate::plan(&plan, self.members.len())?;
        if self.cache.is_due() {
            // Queued work may still use a routine whose plan is gone.
            self.crew.drain()?;
            self.cache.sweep();
        }
        let roles = executable::roles(&plan, self.crew.network.is_none());
        for (index, seat) in self.crew.seats.iter().enumerate().take(roles.len()) {
            // A device takes the routines of all its members at once, so that they compile side by side.
            let sharers = (index..roles.len()).filter(|&member| self.members[member].device == seat.info.device);
            let routines = sharers.flat_map(|member| {
                let transfers = roles[member].iter().flat_map(|role| &role.transfers);
                plan.programs[member].routines.iter().chain(transfers.map(|(_, routine)| routine))
            });
            let missing = self.cache.missing(seat.info.device, routines);
            if !missing.is_empty() {
                self.crew.calm_network()?;
                let before = seat.hardware.kernels_compiled();
                self.cache.prepare(seat, &missing)?;
                self.counters.kernels_compiled.fetch_add(seat.hardware.kernels_compiled() - before, Ordering::Relaxed);
            }
        }
        if !roles[0].is_empty() {
            self.crew.calm_network()?;
        }
        if let Some(network) = &mut self.crew.network {
            roles.iter().flatten().filter(|role| role.rank == 0).try_for_each(|role| network.connect(&role.bucket))?;
        }
        Ok(Arc::new(Executable::new(self.id, plan, roles, &self.crew.seats, &self.cache)))
    }

    /// Gives each member its shard of a whole row-major tensor, without waiting for the copy.
    pub fn upload(&mut self, bytes: Arc<dyn AsRef<[u8]> + Send + Sync>, stored: &Stored) -> Result<Tensor, Error> {
        self.crew.health.check()?;
        validate::stored(stored, self.members.len())?;
        let (given, wanted) = ((*bytes).as_ref().len(), stored.ty.bytes());
        if given != wanted {
            return Err(Error::Invalid(format!("cannot upload {given} bytes to a tensor of {wanted}")));
        }
        let mut slices = Vec::new();
        for member in 0..stored.grid.members() {
            slices.extend(self.allocate(member, &[stored.shard_bytes(member)], 0)?.0);
        }
        self.memory.iter().for_each(Memory::note_peak);
        for (member, (seat, slice)) in self.crew.seats.iter().zip(&slices).enumerate() {
            let (shard, address) = (Shard::new(stored, member), slice.address());
            seat.worker.send(Job::Upload { whole: bytes.clone(), shard, address });
        }
        Ok(Tensor::new(self.id, stored.clone(), slices))
    }

    /// Delivers the tensor as it is after the work queued so far, without waiting for it.
    pub fn read(&mut self, tensor: &Tensor, sink: Box<dyn Sink>) {
        if let Err(error) = self.crew.health.check().and_then(|()| self.check_own(tensor.runtime(), "tensor")) {
            return refuse(sink, error);
        }
        for (member, read) in self.reads(tensor, sink) {
            self.crew.seats[member].worker.send(Job::Read(read));
        }
    }

    /// Queues a run and returns its outputs. It waits only while too many earlier runs are unfinished.
    ///
    /// Each of `reads` names an output, and is served as soon as that is final. An input that an output takes
    /// over is overwritten. On an error nothing has changed, and the sinks have been given that error.
    pub fn run(
        &mut self,
        exe: &Arc<Executable>,
        inputs: &[Tensor],
        scalars: Vec<Number>,
        reads: Vec<(usize, Box<dyn Sink>)>,
    ) -> Result<Vec<Tensor>, Error> {
        if self.in_flight.len() >= RUNS_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            oldest.wait();
        }
        let checked = self.check_run(exe, inputs, &scalars, reads.iter().map(|(output, _)| *output).max());
        let (outputs, arenas) = match checked.and_then(|()| self.allocate_run(exe, inputs)) {
            Ok(memory) => memory,
            Err(error) => {
                reads.into_iter().for_each(|(_, sink)| refuse(sink, error.clone()));
                return Err(error);
            }
        };
        self.counters.launches.fetch_add(exe.launches, Ordering::Relaxed);
        self.counters.collective_bytes.fetch_add(exe.collective_bytes, Ordering::Relaxed);

        let (done, wait) = Fence::new();
        let scalars: Arc<[Number]> = scalars.into();
        let run = |(member, arena): (usize, &Slice)| {
            let addresses = |tensors: &[Tensor]| tensors.iter().map(|it| it.slice(member).address()).collect();
            Run {
                executable: exe.clone(),
                inputs: addresses(inputs),
                outputs: addresses(&outputs),
                arena: arena.address(),
                scalars: scalars.clone(),
                reads: Vec::new(),
                done: done.clone(),
            }
        };
        let mut runs: Vec<Run> = arenas.iter().enumerate().map(run).collect();
        for (output, sink) in reads {
            for (member, read) in self.reads(&outputs[output], sink) {
                runs[member].reads.push((output, read));
            }
        }
        for (seat, run) in self.crew.seats.iter().zip(runs) {
            seat.worker.send(Job::Run(Box::new(run)));
        }
        self.in_flight.push_back(wait);
        Ok(outputs)
    }

    /// Waits until all queued work is done and all sinks are finished.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.in_flight.clear();
        self.crew.drain()
    }

    fn check_own(&self, runtime: u64, what: &str) -> Result<(), Error> {
        if runtime == self.id { Ok(()) } else { Err(Error::Invalid(format!("the {what} belongs to another mesh"))) }
    }

    fn check_run(
        &self,
        exe: &Executable,
        inputs: &[Tensor],
        scalars: &[Number],
        last_read: Option<usize>,
    ) -> Result<(), Error> {
        self.crew.health.check()?;
        self.check_own(exe.runtime, "executable")?;
        let plan = exe.plan();
        let invalid = |problem: String| Err(Error::Invalid(format!("cannot run the plan: {problem}")));
        if inputs.len() != plan.inputs.len() {
            return invalid(format!("it takes {} inputs, not {}", plan.inputs.len(), inputs.len()));
        }
        if scalars.len() < exe.slots {
            return invalid(format!("it takes {} scalars, not {}", exe.slots, scalars.len()));
        }
        if let Some(output) = last_read.filter(|&output| output >= plan.outputs.len()) {
            return invalid(format!("it has no output {output} to read"));
        }
        for (index, input) in inputs.iter().enumerate() {
            self.check_own(input.runtime(), "tensor")?;
            // Sizes alone are compared, so a plan may see a tensor under another shape or grid.
            let mut programs = exe.programs.iter().enumerate();
            if programs.any(|(member, program)| program.input_bytes[index] != input.slice(member).bytes()) {
                return invalid(format!("input {index} is {:?}, not {:?}", input.stored(), plan.inputs[index]));
            }
        }
        Ok(())
    }

    /// The outputs, and each member's arena.
    fn allocate_run(&mut self, exe: &Executable, inputs: &[Tensor]) -> Result<(Vec<Tensor>, Vec<Slice>), Error> {
        let plan = exe.plan();
        let mut outputs = vec![Vec::new(); plan.outputs.len()];
        let mut arenas = Vec::new();
        for (member, (program, loaded)) in plan.programs.iter().zip(&exe.programs).enumerate() {
            let (fresh, arena) = self.allocate(member, &loaded.output_bytes, program.arena_bytes)?;
            for ((slices, fresh), input) in outputs.iter_mut().zip(fresh).zip(&program.takes_over) {
                slices.push(input.map_or(fresh, |input| inputs[input].slice(member).clone()));
            }
            arenas.push(arena);
        }
        self.memory.iter().for_each(Memory::note_peak);
        let outputs = plan.outputs.iter().zip(outputs);
        Ok((outputs.map(|(stored, slices)| Tensor::new(self.id, stored.clone(), slices)).collect(), arenas))
    }

    fn allocate(&mut self, member: usize, sizes: &[usize], arena: usize) -> Result<(Vec<Slice>, Slice), Error> {
        self.memory[member].allocate(sizes, arena, &|change| match change {
            Change::Take => self.crew.calm_network(),
            Change::GiveBack => self.crew.drain(),
        })
    }

    /// What each owner of the tensor does to fill the sink.
    fn reads(&self, tensor: &Tensor, sink: Box<dyn Sink>) -> Vec<(usize, Read)> {
        let stored = tensor.stored();
        let owners = stored.placement.owners(&stored.grid);
        let Some(reading) = Reading::new(sink, stored.ty.bytes(), owners.len(), &self.crew.health) else {
            return Vec::new();
        };
        let read = |member| {
            let (address, shard) = (tensor.slice(member).address(), Shard::new(stored, member));
            (member, Read { address, shard, reading: reading.clone() })
        };
        owners.into_iter().map(read).collect()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Members use each other's streams and tokens, so all must be idle before the first one goes.
        let _ = self.crew.drain();
    }
}

impl Crew {
    fn drain(&self) -> Result<(), Error> {
        let (fence, wait) = Fence::new();
        self.seats.iter().for_each(|seat| seat.worker.send(Job::Fence(fence.clone())));
        drop(fence);
        wait.wait();
        self.health.check()
    }

    /// Waits until no collective of the network is in flight.
    fn calm_network(&self) -> Result<(), Error> {
        if self.network.as_ref().is_some_and(|network| network.is_connected()) { self.drain() } else { Ok(()) }
    }
}
