//! One GPU as the calling thread sees it: its memory, and the making of its routines.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn_mesh_ir::DType;
use burn_mesh_kernel::cuda::{self, Launch, Outline, Sizes, Target};
use burn_mesh_scheduler::Routine;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::blas::Blas;
use super::convolution::Engine;
use super::dnn::Dnn;
use super::driver::{Context, DeviceMemory};
use super::matmul::Products;
use super::modules::{Families, Modules, Shared};
use crate::Error;
use crate::cache::DiskCache;
use crate::member::{Chunk, Hardware, Prepared, divide_cap};
use crate::threads::Threads;

/// Left out of the default cap, for code, kernels' stacks, NCCL's buffers and the driver's rounding.
const HEADROOM: usize = 1 << 30;

pub(super) enum CudaRoutine {
    Kernels { module: Shared, launches: Vec<Launch>, scalars: Vec<DType>, sizes: Vec<u64> },
    Matmul(Products),
    Convolution(Engine),
}

pub(super) struct Gpu {
    pub context: Arc<Context>,
    pub target: Target,
    /// What each of its members has for plans.
    pub memory: usize,
    pub helpers: Arc<Threads>,
    families: Mutex<Families>,
    modules: Modules,
    compiled: AtomicU64,
    blas: Arc<Blas>,
    dnn: Arc<Dnn>,
}

impl Gpu {
    pub fn new(
        ordinal: usize,
        members: usize,
        memory_cap: Option<usize>,
        helpers: Arc<Threads>,
        cubins: Arc<DiskCache>,
    ) -> Result<Self, Error> {
        let context = Context::new(ordinal)?;
        let modules = Modules::new(&context, cubins)?;
        let blas = Blas::new(&context)?;
        let free = context.free_bytes()?;
        let cap = memory_cap.unwrap_or((free - HEADROOM.min(free / 8)) / members);
        let (memory, workspace_bytes) = divide_cap(crate::Device::Cuda(ordinal), cap)?;
        let target = Target { multiprocessors: context.multiprocessors()?, workspace_bytes };
        let (dnn, (families, compiled)) = (Dnn::new(&context), Default::default());
        Ok(Self { context, target, memory, helpers, families, modules, compiled, blas, dnn })
    }

    fn routine(&self, routine: &Routine, sizes: &Sizes) -> Result<CudaRoutine, Error> {
        let workspace_bytes = self.target.workspace_bytes;
        let (source, scalars) = match routine {
            Routine::Fused(kernel) => (cuda::fused(kernel, &self.target, sizes), kernel.scalars.clone()),
            Routine::Scatter(scatter) => (cuda::scatter(scatter, &self.target, sizes), Vec::new()),
            Routine::Matmul(it) => return Products::new(&self.blas, it, workspace_bytes).map(CudaRoutine::Matmul),
            Routine::Convolution(it) => {
                return Engine::new(&self.dnn, it, workspace_bytes).map(CudaRoutine::Convolution);
            }
        };
        let (module, is_new) = self.modules.get(&source);
        module.wait().as_ref().map_err(Clone::clone)?;
        self.compiled.fetch_add(is_new.into(), Ordering::Relaxed);
        Ok(CudaRoutine::Kernels { module, launches: source.launches, scalars, sizes: source.sizes })
    }
}

impl Hardware for Gpu {
    fn shared_chunk_bytes(&self) -> usize {
        64 << 20
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Box<dyn Chunk>>, Error> {
        Ok(DeviceMemory::new(&self.context, bytes)?.map(|memory| Box::new(memory) as _))
    }

    fn prepare(&self, routines: &[&Routine]) -> Result<Vec<Prepared>, Error> {
        let outline = |routine: &&Routine| match routine {
            Routine::Fused(kernel) => Some(Outline::of_kernel(kernel)),
            Routine::Scatter(scatter) => Some(Outline::of_scatter(scatter)),
            Routine::Matmul(_) | Routine::Convolution(_) => None,
        };
        let sizes = self.families.lock().meet(&routines.iter().map(outline).collect::<Vec<_>>());
        let prepare = |(routine, sizes): (&&Routine, &Sizes)| Ok(Arc::new(self.routine(routine, sizes)?) as Prepared);
        self.helpers.pool.install(|| routines.par_iter().zip(&sizes).with_max_len(1).map(prepare).collect())
    }

    fn kernels_compiled(&self) -> u64 {
        self.compiled.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use burn_mesh_kernel::Scatter;

    use super::*;

    #[test]
    #[ignore = "needs a CUDA GPU"]
    fn a_kernel_is_loaded_from_the_disk_unless_its_entry_is_corrupt() {
        assert!(crate::cuda_devices().unwrap() > 0);
        let folder = tempfile::tempdir().unwrap();
        let (dtype, index) = (DType::F32, DType::I32);
        let scatter =
            Scatter { outer: 1, size: 4, count: 3, inner: 2, per_element: false, combine: None, dtype, index };
        let prepare = || {
            let helpers = Arc::new(Threads::new("helper", 1).unwrap());
            let gpu = Gpu::new(0, 1, None, helpers, Arc::new(DiskCache::new(Some(folder.path().into())))).unwrap();
            gpu.prepare(&[&Routine::Scatter(scatter.clone())]).unwrap();
            let entries: Vec<_> = fs::read_dir(folder.path()).unwrap().map(Result::unwrap).collect();
            assert_eq!(entries.len(), 1);
            let metadata = entries[0].metadata().unwrap();
            (entries[0].path(), metadata.len(), metadata.modified().unwrap())
        };
        let first = prepare();
        assert_eq!(prepare(), first);
        fs::write(&first.0, [0; 100]).unwrap();
        assert_eq!(prepare().1, first.1);
    }
}
