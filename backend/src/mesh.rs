//! The handle that users hold.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::tensor::Device;
use burn_mesh_runtime::{Counters, Runtime};

use crate::engine::Engine;
use crate::entrance::Entrance;
use crate::settings::Settings;
use crate::{Error, MeshBuilder, Precision};

/// Several devices that act as one Burn [`Device`].
///
/// Dropping a mesh leaves its device working until the process ends. [`close`](Self::close) frees it.
pub struct Mesh {
    pub(crate) entrance: Entrance,
    members: Vec<Member>,
    precision: Precision,
    counters: Arc<Counters>,
    plans_built: Arc<AtomicU64>,
}

/// One member of a mesh: a device, or a share of one with its own stream and memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// As it is named in `BURN_MESH_MEMBERS`, such as `cuda:0`.
    pub device: String,
    /// What the device calls itself.
    pub name: String,
}

/// Running totals since the mesh was made. Work that is still only traced is not in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Plans built plus kernels compiled. It stands still once a loop is steady.
    pub compilations: u64,
    /// Kernels and library calls, over all members.
    pub launches: u64,
    /// Ops that ran on the host because a member could not run them.
    pub host_fallbacks: u64,
    /// Bytes that members sent to each other.
    pub collective_bytes: u64,
    /// For each member, the most memory that tensors and temporaries held at once.
    pub peak_bytes: Vec<u64>,
    /// For each member, the most memory that it had taken from its device.
    pub peak_reserved_bytes: Vec<u64>,
    /// For each member, the memory that is held now.
    pub bytes_in_use: Vec<u64>,
}

impl Mesh {
    /// The mesh that the `BURN_MESH_*` variables describe; by default every CUDA GPU, or else the CPU.
    pub fn auto() -> Result<Self, Error> {
        Self::builder().read_env().build()
    }

    /// The same settings, from code.
    pub fn builder() -> MeshBuilder {
        MeshBuilder::default()
    }

    pub(crate) fn start(devices: &[burn_mesh_runtime::Device], settings: Settings) -> Result<Self, Error> {
        let runtime = Runtime::new(devices, settings.memory)?;
        let members = runtime.members().iter().map(|m| Member { device: m.device.to_string(), name: m.name.clone() });
        let (members, counters, precision) = (members.collect(), runtime.counters(), settings.precision);
        let engine = Engine::new(runtime, settings)?;
        let plans_built = engine.plans_built();
        Ok(Self { entrance: Entrance::open(engine)?, members, precision, counters, plans_built })
    }

    /// The device. Add `.autodiff()` to train on it.
    pub fn device(&self) -> Device {
        self.entrance.device.clone()
    }

    /// The members, in order.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// How `f32` matrix products are computed.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Where the mesh listens for its own process's Burn: on the loopback interface, behind a random token.
    pub fn address(&self) -> SocketAddr {
        self.entrance.address
    }

    /// What the mesh has done so far.
    pub fn stats(&self) -> Stats {
        let counted = self.counters.snapshot();
        Stats {
            compilations: self.plans_built.load(Ordering::Relaxed) + counted.kernels_compiled,
            launches: counted.launches,
            host_fallbacks: 0,
            collective_bytes: counted.collective_bytes,
            peak_bytes: counted.peak_bytes,
            peak_reserved_bytes: counted.peak_reserved_bytes,
            bytes_in_use: counted.bytes_in_use,
        }
    }

    /// Frees the members' memory and threads, and the port. The mesh's tensors can no longer be read.
    pub fn close(&self) {
        self.entrance.close();
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mesh").field("members", &self.members).field("precision", &self.precision).finish()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.device, self.name)
    }
}
