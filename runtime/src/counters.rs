//! Running totals, which any thread may read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::memory::Pool;

#[derive(Default)]
pub struct Counters {
    pub(crate) kernels_compiled: AtomicU64,
    pub(crate) launches: AtomicU64,
    pub(crate) collective_bytes: AtomicU64,
    /// Each member's pool, and the bytes of its workspace.
    pub(crate) memory: Vec<(Arc<Mutex<Pool>>, usize)>,
}

/// Launches and bytes sent are counted when a run is queued, so they do not depend on timing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Distinct kernels that devices turned into code, those that collectives combine with included.
    pub kernels_compiled: u64,
    /// Launch steps, summed over the members.
    pub launches: u64,
    /// Bytes sent, summed over the members, as if they formed a ring.
    pub collective_bytes: u64,
    /// Chunks taken from devices, summed over the members. It stands still while steps repeat.
    pub device_allocations: u64,
    /// The most bytes in live slices, the workspace included.
    pub peak_bytes: Vec<u64>,
    /// The most bytes taken from the device, the workspace included.
    pub peak_reserved_bytes: Vec<u64>,
    /// The bytes that tensors hold now.
    pub bytes_in_use: Vec<u64>,
}

impl Counters {
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot {
            kernels_compiled: self.kernels_compiled.load(Ordering::Relaxed),
            launches: self.launches.load(Ordering::Relaxed),
            collective_bytes: self.collective_bytes.load(Ordering::Relaxed),
            ..Snapshot::default()
        };
        for (pool, workspace) in &self.memory {
            let usage = pool.lock().usage();
            snapshot.device_allocations += usage.chunks_taken;
            snapshot.peak_bytes.push((usage.peak + workspace) as u64);
            snapshot.peak_reserved_bytes.push((usage.peak_reserved + workspace) as u64);
            snapshot.bytes_in_use.push(usage.live as u64);
        }
        snapshot
    }
}
