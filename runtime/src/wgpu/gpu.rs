//! One adapter as a mesh's calling thread sees it: its memory, its limits, and the making of its routines.

use std::hash::BuildHasher;
use std::sync::Arc;

use burn_mesh_kernel::wgsl::{self, Launch, MOST_POINTS, Target};
use burn_mesh_scheduler::{ALIGN, Routine};
use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use wgpu::{BufferUsages, Features};

use super::adapter;
use super::buffers::{Buffers, Numbered};
use super::context::Context;
use super::pipelines::Pipeline;
use crate::member::{Chunk, Hardware, Prepared, divide_cap};
use crate::threads::{self, Threads};
use crate::{Error, cpu};

/// wgpu does not say how large a GPU is. This many workgroups fill a large one.
const WORKGROUPS: usize = 256;
const SOFTWARE_WORKGROUPS: usize = 8;
/// lavapipe ends a thread's loops after 65,535 rounds in all, without a word. Some are left for short loops.
const SOFTWARE_ROUNDS: usize = 60_000;
const MOST_COMPILERS: usize = 16;

/// The dispatches of a routine, in order.
pub(super) type WgpuRoutine = Vec<(Launch, Pipeline)>;

pub(super) struct Gpu {
    pub context: Arc<Context>,
    pub buffers: Arc<Buffers>,
    pub target: Target,
    /// What each of its members has for plans.
    pub memory: usize,
    index: usize,
    compilers: Threads,
    /// The hashes of the shaders that this mesh has asked for, so that its count does not depend on other meshes.
    texts: Mutex<FxHashSet<u64>>,
}

impl Gpu {
    pub fn new(index: usize, members: usize, memory_cap: Option<usize>) -> Result<Self, Error> {
        let context = Context::get(index)?;
        // Other programs and the driver need some too, and wgpu does not say what is free.
        let free = adapter::own_memory(adapter::get(index)?).unwrap_or_else(cpu::free_memory) / 8 * 7;
        let (memory, workspace_bytes) = divide_cap(crate::Device::Wgpu(index), memory_cap.unwrap_or(free / members))?;
        let workgroups = if context.adapter.is_software { SOFTWARE_WORKGROUPS } else { WORKGROUPS };
        let compilers = Threads::new("mesh-compiler", threads::cores().min(MOST_COMPILERS))?;
        let target = Target { workgroups, workspace_bytes };
        Ok(Self { context, buffers: Arc::default(), target, memory, index, compilers, texts: Mutex::default() })
    }

    /// `None` if the device is full.
    pub fn buffer(&self, bytes: usize) -> Result<Option<Numbered>, Error> {
        let most = self.context.limits.max_buffer_size as usize;
        if bytes > most {
            return Err(self.beyond(format!(
                "holds at most {most} bytes in a buffer, but a tensor or a step's temporaries take {bytes}: {SMALLER}"
            )));
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = self.context.call_if_room("allocating a buffer", || self.context.buffer(bytes, usage))?;
        Ok(buffer.map(|buffer| self.buffers.add(buffer)))
    }

    fn routine(&self, routine: &Routine) -> Result<WgpuRoutine, Error> {
        let launches = match routine {
            Routine::Fused(kernel) => wgsl::fused(kernel, &self.target),
            Routine::Matmul(product) => wgsl::matmul(product, &self.target),
            Routine::Scatter(scatter) => wgsl::scatter(scatter, &self.target),
            Routine::Convolution(_) => {
                return Err(Error::CannotConvolve("wgpu has no library for convolutions".into()));
            }
        };
        let has_f64 = self.context.device.features().contains(Features::SHADER_F64);
        let most_rounds = if self.context.adapter.is_software { SOFTWARE_ROUNDS } else { usize::MAX };
        let compile = |launch: Launch| match excess(&launch, &self.context.limits, has_f64, most_rounds) {
            Some(problem) => Err(self.beyond(problem)),
            None => {
                self.texts.lock().insert(FxBuildHasher.hash_one(&launch.text));
                self.context.pipelines.get(&self.context, &launch).map(|pipeline| (launch, pipeline))
            }
        };
        launches.into_iter().map(compile).collect()
    }

    fn beyond(&self, problem: String) -> Error {
        Error::Limit(format!("wgpu:{} ({}) {problem}", self.index, self.context.adapter.name))
    }
}

const SMALLER: &str = "use a smaller batch or model, more members, or cpu or cuda members";

/// What keeps an adapter from running a launch, and the remedy.
fn excess(launch: &Launch, limits: &wgpu::Limits, has_f64: bool, most_rounds: usize) -> Option<String> {
    let longest = launch.bindings.iter().map(|binding| binding.reach.len()).max().unwrap_or(0);
    // A bound range starts at a multiple of the alignment, which is `ALIGN` at most, and ends at one of 16.
    let most_bytes = limits.max_storage_buffer_binding_size as usize - 2 * ALIGN;
    let most_bindings = limits.max_storage_buffers_per_shader_stage as usize;
    let most_bindings = most_bindings.min(limits.max_buffers_and_acceleration_structures_per_shader_stage as usize - 1);
    let most_workgroups = (limits.max_compute_workgroups_per_dimension as usize).saturating_pow(2);
    let (bindings, Launch { largest, rounds, .. }) = (launch.bindings.len(), launch);
    Some(if launch.needs_f64 && !has_f64 {
        "has no f64: cast the tensor to f32, or use cpu or cuda members".into()
    } else if longest > most_bytes {
        format!("lets a kernel reach at most {most_bytes} bytes of a tensor, but one needs {longest}: {SMALLER}")
    } else if *largest >= MOST_POINTS || launch.workgroups > most_workgroups {
        format!("counts below {MOST_POINTS}, but a kernel counts to {largest}: {SMALLER}")
    } else if bindings > most_bindings {
        format!(
            "binds at most {most_bindings} tensors to a kernel, but one has {bindings}: use fewer members, or cpu or \
             cuda members"
        )
    } else if *rounds > most_rounds {
        format!("ends a loop after {most_rounds} rounds, but a long sum needs {rounds}: use cpu members")
    } else {
        return None;
    })
}

impl Hardware for Gpu {
    fn shared_chunk_bytes(&self) -> usize {
        16 << 20
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Box<dyn Chunk>>, Error> {
        Ok(self.buffer(bytes)?.map(|buffer| Box::new(buffer) as _))
    }

    fn prepare(&self, routines: &[&Routine]) -> Result<Vec<Prepared>, Error> {
        let prepare = |routine: &&Routine| Ok(Arc::new(self.routine(routine)?) as Prepared);
        self.compilers.pool.install(|| routines.par_iter().with_max_len(1).map(prepare).collect())
    }

    fn kernels_compiled(&self) -> u64 {
        self.texts.lock().len() as u64
    }
}

#[cfg(test)]
mod tests {
    use burn_mesh_ir::DType;
    use burn_mesh_kernel::Scatter;

    use super::*;

    #[test]
    fn what_an_adapter_lacks_is_named_with_a_remedy() {
        let problem = |dtype, size, limits: &wgpu::Limits, has_f64, rounds| {
            let (index, target) = (DType::I64, Target { workgroups: 1, workspace_bytes: 0 });
            let job = Scatter { outer: 1, size, count: 9, inner: 1, per_element: false, combine: None, dtype, index };
            excess(&wgsl::scatter(&job, &target)[0], limits, has_f64, rounds).unwrap_or_default()
        };
        let usual = wgpu::Limits::default();
        let few = wgpu::Limits { max_storage_buffers_per_shader_stage: 2, ..usual.clone() };
        let large = wgpu::Limits { max_storage_buffer_binding_size: 1 << 40, ..usual.clone() };
        assert_eq!(problem(DType::F32, 5, &usual, false, 9), "");
        assert_eq!(problem(DType::F64, 5, &usual, true, 9), "");
        assert!(problem(DType::F64, 5, &usual, false, 9).contains("no f64: cast"));
        assert!(problem(DType::F32, 1 << 26, &usual, false, 9).contains("needs 268435456: use"));
        assert!(problem(DType::U8, 1 << 31, &large, false, 9).contains("counts to 2147483648: use"));
        assert!(problem(DType::F32, 5, &few, false, 9).contains("one has 3: use"));
        assert!(problem(DType::F32, 5, &usual, false, 8).contains("needs 9: use"));
    }
}
