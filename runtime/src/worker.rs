//! A member's thread, and the jobs that it does in order.

use std::convert::Infallible;
use std::sync::Arc;

use burn_mesh_collective::{Buffers, Transport};
use burn_mesh_ir::Number;
use burn_mesh_scheduler::{Address, Argument, Base, Step};
use crossbeam_channel::{Receiver, Sender};

use crate::error::Health;
use crate::host::{Reading, Shard};
use crate::member::Member;
use crate::threads::Threads;
use crate::{Error, Executable};

/// Room for the uploads of a whole model, so that they do not hold the caller up.
const QUEUED_JOBS: usize = 2048;

/// Is passed once all its clones are dropped, so no failure can leave anyone waiting for it.
#[derive(Clone)]
pub(crate) struct Fence {
    _held: Sender<Infallible>,
}

pub(crate) struct FenceWait(Receiver<Infallible>);

impl Fence {
    pub fn new() -> (Self, FenceWait) {
        let (_held, receiver) = crossbeam_channel::bounded(0);
        (Self { _held }, FenceWait(receiver))
    }
}

impl FenceWait {
    pub fn wait(self) {
        let Err(_) = self.0.recv();
    }
}

/// Jobs hold addresses and no slices: whoever gets a slice next is queued behind them.
pub(crate) enum Job {
    Upload { whole: Arc<dyn AsRef<[u8]> + Send + Sync>, shard: Shard, address: u64 },
    Read(Read),
    Run(Box<Run>),
    Fence(Fence),
}

pub(crate) struct Read {
    pub address: u64,
    pub shard: Shard,
    pub reading: Arc<Reading>,
}

pub(crate) struct Run {
    pub executable: Arc<Executable>,
    pub inputs: Vec<u64>,
    pub outputs: Vec<u64>,
    pub arena: u64,
    pub scalars: Arc<[Number]>,
    /// Each with the output that it waits for.
    pub reads: Vec<(usize, Read)>,
    pub done: Fence,
}

/// The handle of a member's thread. Dropping it waits for the jobs that were sent.
pub(crate) struct Worker {
    jobs: Sender<Job>,
    _threads: Threads,
}

impl Worker {
    /// The member's thread is one of a rayon pool of `threads`, so kernels fan out without a hop.
    pub fn spawn<M: Member>(
        index: usize,
        threads: usize,
        member: M,
        transport: Box<dyn Transport<M>>,
        health: Arc<Health>,
    ) -> Result<Self, Error> {
        let (jobs, queue) = crossbeam_channel::bounded(QUEUED_JOBS);
        let threads = Threads::new(&format!("mesh-member-{index}"), threads)?;
        threads.pool.spawn(move || Server { index, transport, member, health }.serve(queue));
        Ok(Self { jobs, _threads: threads })
    }

    pub fn send(&self, job: Job) {
        // The thread outlives the sender, and a job that is dropped reports for itself anyway.
        let _ = self.jobs.send(job);
    }
}

struct Server<M: Member> {
    index: usize,
    transport: Box<dyn Transport<M>>,
    member: M,
    health: Arc<Health>,
}

impl<M: Member> Server<M> {
    fn serve(mut self, queue: Receiver<Job>) {
        let (index, health) = (self.index, self.health.clone());
        health.guard(index, || self.member.enter());
        for job in queue {
            // The job outlives its failure, so whoever waits on its fence or its reads finds the cause.
            health.guard(index, || health.check().and_then(|()| self.work(&job)));
            health.guard(index, || {
                drop(job);
                Ok(())
            });
        }
    }

    fn work(&mut self, job: &Job) -> Result<(), Error> {
        match job {
            // SAFETY: the runtime allocated the shard's bytes at this address.
            Job::Upload { whole, shard, address } => unsafe { self.member.upload((**whole).as_ref(), shard, *address) },
            Job::Read(read) => self.read(read),
            Job::Run(run) => self.run(run),
            Job::Fence(fence) => self.member.fence(fence.clone()),
        }
    }

    fn read(&mut self, read: &Read) -> Result<(), Error> {
        // SAFETY: the runtime sends a read to each owner once, with the address of its shard.
        unsafe { self.member.read(read.address, &read.shard, &read.reading) }
    }

    fn run(&mut self, run: &Run) -> Result<(), Error> {
        let loaded = &run.executable.programs[self.index];
        let resolve = |address: &Address| {
            let base = match address.base {
                Base::Input(index) => run.inputs[index],
                Base::Output(index) => run.outputs[index],
                Base::Arena => run.arena,
            };
            base + address.offset as u64
        };
        let (mut pointers, mut numbers, mut tickets) = (Vec::new(), Vec::new(), Vec::new());
        for step in &run.executable.plan().programs[self.index].steps {
            match step {
                Step::Launch { routine, addresses, scalars } => {
                    self.health.check()?;
                    pointers.clear();
                    pointers.extend(addresses.iter().map(resolve));
                    numbers.clear();
                    numbers.extend(scalars.iter().map(|scalar| match *scalar {
                        Argument::Slot(slot) => run.scalars[slot],
                        Argument::Fixed(number) => number,
                    }));
                    // SAFETY: a plan keeps its launches within its buffers, which have the sizes that it asks for.
                    unsafe { self.member.launch(&loaded.routines[*routine], &pointers, &numbers)? };
                }
                Step::Start(collective) => {
                    let parts = collective.parts.iter();
                    let buffers = parts.map(|it| Buffers { source: resolve(&it.source), target: resolve(&it.target) });
                    let role = &loaded.roles[tickets.len()];
                    // SAFETY: loading checked the buffers, that the group agrees, and that this run waits on it.
                    tickets.push(unsafe { self.transport.start(&mut self.member, role, buffers.collect())? });
                }
                Step::Wait(token) => self.transport.wait(&mut self.member, tickets[*token])?,
                Step::Ready(output) => {
                    run.reads.iter().filter(|(of, _)| of == output).try_for_each(|(_, read)| self.read(read))?;
                }
            }
        }
        self.member.fence(run.done.clone())
    }
}
