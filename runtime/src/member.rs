//! What the runtime needs of a kind of device.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use burn_mesh_collective::{Bucket, Streams};
use burn_mesh_ir::Number;
use burn_mesh_scheduler::{ALIGN, Routine};

use crate::Error;
use crate::error::Health;
use crate::host::{Reading, Shard};
use crate::worker::{Fence, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Cpu,
    Cuda(usize),
    /// By its place among [`wgpu_adapters`](crate::wgpu_adapters).
    Wgpu(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Wgpu(index) => write!(f, "wgpu:{index}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    pub device: Device,
    /// Such as "NVIDIA H100 80GB HBM3" or "2 threads".
    pub name: String,
    /// The bytes that plans may use: the cap less the workspace.
    pub memory: usize,
    /// The bytes that the member took for itself.
    pub workspace: usize,
}

/// Divides the cap of a GPU's member into the bytes for plans and those for its workspace.
pub(crate) fn divide_cap(device: Device, cap: usize) -> Result<(usize, usize), Error> {
    const LEAST: usize = 4 << 10;
    const MOST: usize = 32 << 20;
    let workspace = (cap / 64).clamp(LEAST, MOST) / ALIGN * ALIGN;
    let too_small = || Error::Members(format!("a member of {device} needs at least {LEAST} bytes, not {cap}"));
    Ok((cap.checked_sub(workspace).ok_or_else(too_small)?, workspace))
}

/// A routine as the [`Hardware`] that made it knows it.
pub(crate) type Prepared = Arc<dyn Any + Send + Sync>;

pub(crate) fn downcast<T: 'static>(routine: &Prepared) -> Result<&T, Error> {
    routine.downcast_ref().ok_or_else(|| Error::Invalid("a routine was made for another kind of device".into()))
}

/// Memory from a device, which goes back when this is dropped.
///
/// Only the device gives an address meaning. The rest of the runtime just adds offsets to it, so a device
/// without pointers can keep a buffer's number in the high bits.
pub(crate) trait Chunk: Send {
    /// A multiple of `ALIGN`.
    fn address(&self) -> u64;
}

/// A device as the calling thread sees it. Its members share it.
pub(crate) trait Hardware: Send + Sync {
    /// How large a chunk of small slices should be, where memory is plentiful.
    fn shared_chunk_bytes(&self) -> usize;

    /// `None` if the device is full.
    fn allocate(&self, bytes: usize) -> Result<Option<Box<dyn Chunk>>, Error>;

    fn prepare(&self, routines: &[&Routine]) -> Result<Vec<Prepared>, Error>;

    /// How many texts it has turned into code, from the disk's cache or anew. An interpreter has none.
    fn kernels_compiled(&self) -> u64 {
        0
    }
}

/// A member as its own thread sees it. Each call goes to the end of its compute stream.
///
/// In every call, the addresses lie in chunks that stay until the member is past a later fence.
pub(crate) trait Member: Streams<Work = Prepared, Error = Error> + Send + 'static {
    /// Called on the member's thread before anything else.
    fn enter(&mut self) -> Result<(), Error>;

    /// # Safety
    /// There is an address for each of the routine's pointers, with room for all that it touches.
    unsafe fn launch(&mut self, routine: &Prepared, addresses: &[u64], scalars: &[Number]) -> Result<(), Error>;

    /// # Safety
    /// There is room for the shard at `address`.
    unsafe fn upload(&mut self, whole: &[u8], shard: &Shard, address: u64) -> Result<(), Error>;

    /// Delivers the shard at `address`, now or from another thread, and then tells the reading so.
    ///
    /// # Safety
    /// The shard lies at `address`, and nobody else delivers it.
    unsafe fn read(&mut self, address: u64, shard: &Shard, reading: &Arc<Reading>) -> Result<(), Error>;

    /// Drops the fence once the device has done all earlier work.
    fn fence(&mut self, fence: Fence) -> Result<(), Error>;
}

/// A transport that does its own combining, and has to be set up for each group.
pub(crate) trait Network: Send {
    fn connect(&mut self, bucket: &Bucket) -> Result<(), Error>;

    /// Whether collectives may be in flight. Allocating or loading code beside one can deadlock the driver.
    fn is_connected(&self) -> bool;
}

/// A member that is up and running.
pub(crate) struct Seat {
    pub info: MemberInfo,
    pub hardware: Arc<dyn Hardware>,
    pub worker: Worker,
}

/// The members of a mesh, as a kind of device hands them over.
pub(crate) struct Crew {
    pub seats: Vec<Seat>,
    /// `None` where members exchange by copies.
    pub network: Option<Box<dyn Network>>,
    pub health: Arc<Health>,
}
