//! NCCL for a mesh of distinct GPUs: loaded for the first collective, and watched from then on.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use burn_mesh_collective::{Bucket, nccl};
use crossbeam_channel::{RecvTimeoutError, Sender};
use libloading::Library;

use super::driver::{self, Stream};
use super::library::Wanted;
use super::member::CudaMember;
use crate::Error;
use crate::error::Health;
use crate::member::Network;
use crate::threads::Threads;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

static LIBRARY: LazyLock<Result<&Library, Error>> = LazyLock::new(|| {
    let package = format!("nvidia-nccl-cu{}", driver::majors()?[0]);
    Wanted { title: "NCCL", stem: "libnccl.so", companion: None, package }.load(&[2])
});

pub(super) struct Nccl {
    /// Dropping the sender ends the thread.
    watchdog: Option<(Sender<Infallible>, Threads)>,
    network: Arc<nccl::Network>,
    /// By member. They and their contexts outlive the communicators.
    streams: Vec<Arc<Stream>>,
    health: Arc<Health>,
}

impl Nccl {
    pub fn new(ordinals: &[usize], health: Arc<Health>) -> Self {
        Self { watchdog: None, network: Arc::new(nccl::Network::new(ordinals.to_vec())), streams: Vec::new(), health }
    }

    /// To be called for each member, in order.
    pub fn endpoint(&mut self, member: &CudaMember) -> nccl::Endpoint<CudaMember> {
        self.streams.push(member.exchange.clone());
        // SAFETY: it is the member's exchange stream.
        unsafe { nccl::Endpoint::new(self.network.clone(), member.exchange.raw()) }
    }

    /// A collective whose peer has failed spins on its GPU until it is aborted.
    fn watch(&self) -> Result<(Sender<Infallible>, Threads), Error> {
        let thread = Threads::new("mesh-watchdog", 1)?;
        let (alive, stop) = crossbeam_channel::bounded(0);
        let (network, health) = (self.network.clone(), self.health.clone());
        thread.pool.spawn(move || {
            let mut stopped = false;
            while !stopped && health.check().is_ok() {
                stopped = stop.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout);
                if let Some((member, error)) = network.poll() {
                    health.fail(member, error.into());
                }
            }
            if health.check().is_err() {
                network.abort();
            }
        });
        Ok((alive, thread))
    }
}

impl Network for Nccl {
    fn connect(&mut self, bucket: &Bucket) -> Result<(), Error> {
        let library = LIBRARY.clone()?;
        if self.watchdog.is_none() {
            self.watchdog = Some(self.watch()?);
        }
        // SAFETY: the library has NCCL 2's name.
        self.streams[bucket.group[0]].context.within(|| Ok(unsafe { self.network.connect(library, bucket) }?))
    }

    fn is_connected(&self) -> bool {
        self.watchdog.is_some()
    }
}
