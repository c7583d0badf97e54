//! The transport between distinct GPUs: one NCCL communicator for each member and group.
//!
//! NCCL chooses the order of a reduction, and its `Max` and `Min` need not pass NaN on.

mod api;
mod calls;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{ptr, thread};

use burn_mesh_ir::CollectiveKind;
use cudarc::nccl::sys::ncclComm_t;
use libloading::Library;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use self::api::Api;
use crate::{Bucket, Buffers, Error, Role, Stream, Streams, Ticket, Transport};

/// How long an abort lets a call into NCCL finish. One that takes longer is waiting for the failed member.
const GRACE: Duration = Duration::from_secs(1);

/// The communicators of a mesh. Drop it only once no collective is in flight.
pub struct Network {
    /// The CUDA ordinal of each member.
    devices: Vec<usize>,
    api: OnceLock<Api>,
    /// For each group, its communicators by rank.
    groups: RwLock<FxHashMap<Vec<usize>, Vec<Arc<Communicator>>>>,
    aborted: AtomicBool,
}

struct Communicator {
    raw: ncclComm_t,
    /// Held during each call.
    busy: Mutex<()>,
}

// SAFETY: NCCL lets any thread use a communicator.
unsafe impl Send for Communicator {}
// SAFETY: `busy` admits one thread at a time, but for an abort, which exists to end another thread's call.
unsafe impl Sync for Communicator {}

impl Network {
    /// Touches no library yet.
    pub fn new(devices: Vec<usize>) -> Self {
        Self { devices, api: OnceLock::new(), groups: RwLock::default(), aborted: AtomicBool::new(false) }
    }

    /// Makes the communicators that `bucket` needs, unless they exist. No collective may be in flight.
    ///
    /// # Safety
    /// `library` is NCCL 2.
    pub unsafe fn connect(&self, library: &'static Library, bucket: &Bucket) -> Result<(), Error> {
        if bucket.kind != CollectiveKind::AllGather {
            bucket.parts.iter().try_for_each(|part| api::data_type(part.dtype).map(drop))?;
        }
        if self.groups.read().contains_key(&bucket.group) {
            return Ok(());
        }
        // SAFETY: the caller vouches for the library.
        let api = unsafe { Api::new(library) };
        let api = api.map_err(|error| Error::Nccl { call: "loading", message: error.to_string() })?;
        let api = self.api.get_or_init(|| api);
        let devices: Vec<c_int> = bucket.group.iter().map(|&member| self.devices[member] as c_int).collect();
        let mut raw = vec![ptr::null_mut(); devices.len()];
        // SAFETY: both arrays have the length that is passed.
        let status = unsafe { (api.init_all)(raw.as_mut_ptr(), devices.len() as c_int, devices.as_ptr()) };
        api.check("ncclCommInitAll", status)?;
        let communicators = raw.into_iter().map(|raw| Arc::new(Communicator { raw, busy: Mutex::new(()) }));
        self.groups.write().insert(bucket.group.clone(), communicators.collect());
        Ok(())
    }

    /// The first failure that NCCL met in the background, and the member that it befell.
    pub fn poll(&self) -> Option<(usize, Error)> {
        let api = self.api.get()?;
        let groups = self.groups.read();
        groups.iter().flat_map(|(group, ranks)| group.iter().zip(ranks)).find_map(|(&member, communicator)| {
            let _busy = communicator.busy.try_lock()?;
            let mut state = 0;
            // SAFETY: a communicator is alive while it is in `groups`.
            let status = unsafe { (api.async_error)(communicator.raw, &mut state) };
            let result = api.check("ncclCommGetAsyncError", status).and(api.check("a running collective", state));
            Some((member, result.err()?))
        })
    }

    /// Ends the collectives in flight, and makes later ones fail.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::SeqCst);
        self.close(|api, communicator| {
            let _busy = communicator.busy.try_lock_for(GRACE);
            // SAFETY: no new call begins once `aborted` is set, and each communicator is closed once.
            unsafe { (api.abort)(communicator.raw) };
        });
    }

    /// Closing one communicator may wait for the others, so each gets a thread.
    fn close(&self, close: impl Fn(&Api, &Communicator) + Sync) {
        let Some(api) = self.api.get() else { return };
        let groups = std::mem::take(&mut *self.groups.write());
        thread::scope(|scope| {
            for communicator in groups.values().flatten() {
                let close = &close;
                if thread::Builder::new().spawn_scoped(scope, move || close(api, communicator)).is_err() {
                    close(api, communicator);
                }
            }
        });
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.close(|api, communicator| {
            // SAFETY: the endpoints are gone, and each communicator is closed once.
            unsafe { (api.destroy)(communicator.raw) };
        });
    }
}

/// One member's end of a [`Network`].
pub struct Endpoint<S: Streams> {
    network: Arc<Network>,
    stream: usize,
    started: u64,
    done: FxHashMap<Ticket, S::Token>,
}

impl<S: Streams> Endpoint<S> {
    /// # Safety
    /// `stream` is the CUDA stream behind [`Stream::Exchange`] of the streams that this endpoint will be given.
    pub unsafe fn new(network: Arc<Network>, stream: *mut c_void) -> Self {
        Self { network, stream: stream as usize, started: 0, done: FxHashMap::default() }
    }
}

impl<S: Streams> Transport<S> for Endpoint<S> {
    unsafe fn start(
        &mut self,
        streams: &mut S,
        role: &Arc<Role<S::Work>>,
        buffers: Vec<Buffers>,
    ) -> Result<Ticket, S::Error> {
        let Network { api, groups, aborted, .. } = &*self.network;
        let communicator = groups.read().get(&role.bucket.group).map(|ranks| ranks[role.rank].clone());
        let (api, communicator) = api.get().zip(communicator).ok_or(Error::Aborted)?;
        let ready = streams.arrive(Stream::Compute)?;
        streams.wait(Stream::Exchange, &ready)?;
        let _busy = communicator.busy.lock();
        if aborted.load(Ordering::SeqCst) {
            return Err(Error::Aborted.into());
        }
        // SAFETY: the communicator was not aborted, and the caller vouches for the buffers.
        unsafe { api.queue(&calls::calls(&role.bucket, &buffers), communicator.raw, self.stream as _)? };
        let ticket = Ticket::take(&mut self.started);
        self.done.insert(ticket, streams.arrive(Stream::Exchange)?);
        Ok(ticket)
    }

    fn wait(&mut self, streams: &mut S, ticket: Ticket) -> Result<(), S::Error> {
        let done = self.done.remove(&ticket).ok_or_else(|| ticket.unknown())?;
        streams.wait(Stream::Compute, &done)
    }
}
