//! A member's two streams on a GPU. Its tokens are events.

use std::sync::Arc;

use burn_mesh_collective::{self as collective, Streams};
use burn_mesh_ir::Number;
use burn_mesh_kernel::cuda::scalar_bits;

use super::driver::{DeviceMemory, Event, Stream, Waiting};
use super::gpu::{CudaRoutine, Gpu};
use super::staging::Staging;
use crate::Error;
use crate::error::Health;
use crate::host::{Reading, Shard};
use crate::member::{Chunk, Member, Prepared, downcast};
use crate::worker::Fence;

pub(super) struct CudaMember {
    /// Dropped first, which waits for the work that uses the rest.
    compute: Stream,
    pub exchange: Arc<Stream>,
    staging: Staging,
    /// For the compute stream alone: the kernels of transfers need none.
    workspace: DeviceMemory,
    /// A launch's parameters and their host addresses, kept so that launching allocates nothing.
    values: Vec<u64>,
    parameters: Vec<usize>,
}

impl CudaMember {
    pub fn new(index: usize, gpu: &Gpu, health: Arc<Health>) -> Result<Self, Error> {
        let full = || Error::Call { call: "allocating a workspace", message: "the GPU has no memory free".into() };
        Ok(Self {
            compute: Stream::new(&gpu.context, false)?,
            exchange: Arc::new(Stream::new(&gpu.context, true)?),
            staging: Staging::new(index, gpu, health)?,
            workspace: DeviceMemory::new(&gpu.context, gpu.target.workspace_bytes)?.ok_or_else(full)?,
            values: Vec::new(),
            parameters: Vec::new(),
        })
    }

    fn stream(&self, stream: collective::Stream) -> &Stream {
        match stream {
            collective::Stream::Compute => &self.compute,
            collective::Stream::Exchange => &self.exchange,
        }
    }

    /// # Safety
    /// As for [`Member::launch`].
    unsafe fn launch_on(
        &mut self,
        stream: collective::Stream,
        routine: &Prepared,
        addresses: &[u64],
        numbers: &[Number],
    ) -> Result<(), Error> {
        let workspace = self.workspace.address();
        match downcast(routine)? {
            CudaRoutine::Kernels { module, launches, scalars, sizes } => {
                self.values.clear();
                self.values.extend(addresses.iter().chain([&workspace]));
                self.values.extend(numbers.iter().zip(scalars).map(|(&number, &dtype)| scalar_bits(number, dtype)));
                self.values.extend(sizes);
                let module = module.wait().as_ref().map_err(Clone::clone)?;
                self.parameters.clear();
                self.parameters.extend(self.values.iter().map(|value| std::ptr::from_ref(value) as usize));
                // SAFETY: this is the order of every kernel's parameters, and the caller vouches for the addresses.
                unsafe { self.stream(stream).launch(module, launches, &self.parameters) }
            }
            // SAFETY: the caller vouches for the addresses, and products run on the compute stream alone.
            CudaRoutine::Matmul(products) => unsafe { products.launch(self.stream(stream), addresses, workspace) },
            // SAFETY: as for products.
            CudaRoutine::Convolution(engine) => unsafe { engine.launch(self.stream(stream), addresses, workspace) },
        }
    }
}

impl Streams for CudaMember {
    type Token = Arc<Event>;
    type Work = Prepared;
    type Error = Error;

    fn arrive(&mut self, stream: collective::Stream) -> Result<Arc<Event>, Error> {
        self.stream(stream).record(Waiting::Spin).map(Arc::new)
    }

    fn wait(&mut self, stream: collective::Stream, token: &Arc<Event>) -> Result<(), Error> {
        self.stream(stream).wait(token)
    }

    unsafe fn transfer(&mut self, work: &Prepared, addresses: &[u64]) -> Result<(), Error> {
        // SAFETY: a transfer's kernel takes exactly these addresses.
        unsafe { self.launch_on(collective::Stream::Exchange, work, addresses, &[]) }
    }
}

impl Member for CudaMember {
    fn enter(&mut self) -> Result<(), Error> {
        self.compute.context.bind()
    }

    unsafe fn launch(&mut self, routine: &Prepared, addresses: &[u64], scalars: &[Number]) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.launch_on(collective::Stream::Compute, routine, addresses, scalars) }
    }

    unsafe fn upload(&mut self, whole: &[u8], shard: &Shard, address: u64) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.staging.upload(&self.compute, whole, shard, address) }
    }

    unsafe fn read(&mut self, address: u64, shard: &Shard, reading: &Arc<Reading>) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.staging.read(&self.compute, address, shard, reading) }
    }

    fn fence(&mut self, fence: Fence) -> Result<(), Error> {
        self.staging.fence(&self.compute, fence)
    }
}
