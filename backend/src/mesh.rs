//! The handle that users hold.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use burn::tensor::Device;
use burn_mesh_runtime::{Counters, Runtime};

use crate::engine::{Engine, Planned};
use crate::entrance::Entrance;
use crate::settings::Settings;
use crate::{Error, MeshBuilder, Precision};

const MOST_SIMULATED: usize = 1 << 20;

/// Several devices that act as one Burn [`Device`].
///
/// Dropping a mesh leaves its device working until the process ends. [`close`](Self::close) frees it.
pub struct Mesh {
    pub(crate) entrance: Entrance,
    members: Vec<Member>,
    precision: Precision,
    counters: Arc<Counters>,
    planned: Arc<Planned>,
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
    /// The highest of `peak_bytes`, as the planner foretold it.
    pub predicted_peak_bytes: u64,
    /// For each member, the most memory that it had taken from its device.
    pub peak_reserved_bytes: Vec<u64>,
    /// For each member, the memory that is held now.
    pub bytes_in_use: Vec<u64>,
}

impl Mesh {
    /// The mesh that the `BURN_MESH_*` variables describe; by default every CUDA GPU, else the best GPU that wgpu
    /// finds, else the CPU.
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
        let planned = engine.planned();
        Ok(Self { entrance: Entrance::open(engine)?, members, precision, counters, planned })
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
            compilations: self.planned.count.load(Ordering::Relaxed) + counted.kernels_compiled,
            launches: counted.launches,
            host_fallbacks: self.entrance.client.host_fallbacks().load(Ordering::Relaxed),
            collective_bytes: counted.collective_bytes,
            peak_bytes: counted.peak_bytes,
            predicted_peak_bytes: self.planned.peak.load(Ordering::Relaxed),
            peak_reserved_bytes: counted.peak_reserved_bytes,
            bytes_in_use: counted.bytes_in_use,
        }
    }

    /// The latest plan with a matrix product, on one screen: its strategy, memory by kind, collectives, predicted
    /// time, and why each rival lost. Work that is still only traced has no plan, so read a result first.
    pub fn explain(&self) -> String {
        self.entrance.client.with(|engine| Ok(engine.explain())).unwrap_or_else(|error| error.to_string())
    }

    /// What `auto` would choose for that same work on `members` devices like these, with `memory` bytes each.
    /// Nothing runs, so the work may be a step that did not fit.
    pub fn explain_for(&self, members: usize, memory: u64) -> Result<String, Error> {
        if !(1..=MOST_SIMULATED).contains(&members) {
            let remedy = format!("give 1 to {MOST_SIMULATED} members");
            return Err(Error::Setting { name: "explain_for".into(), value: members.to_string(), remedy });
        }
        self.entrance.client.with(|engine| Ok(engine.explain_for(members, memory as usize)))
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
