//! Compiles cases with NVRTC, and runs them on the first GPU.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use burn_mesh_kernel::cuda::{self, Sizes, Source, Target};
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, result, sys};

use crate::case::{Buffer, Case, Routine};

pub fn source(case: &Case, target: &Target, sizes: &Sizes) -> Source {
    match &case.routine {
        Routine::Fused(kernel) => cuda::fused(kernel, target, sizes),
        Routine::Scatter(scatter) => cuda::scatter(scatter, target, sizes),
        Routine::Matmul(_) => panic!("matrix products have no source"),
    }
}

/// The machine code for an architecture such as 90.
pub fn compile(source: &Source, architecture: i32) -> Vec<u8> {
    let text = CString::new(source.text.as_str()).unwrap();
    let program = result::create_program(&text, None).unwrap();
    // SAFETY: the program and its text live until it is destroyed, and the code has the size that NVRTC gave.
    unsafe {
        if result::compile_program(program, &[format!("--gpu-architecture=sm_{architecture}")]).is_err() {
            let log = result::get_program_log(program).unwrap();
            panic!("{}\n{}", source.text, CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result().unwrap();
        let mut code = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().unwrap();
        result::destroy_program(program).unwrap();
        code
    }
}

pub struct Gpu {
    pub stream: Arc<CudaStream>,
    pub architecture: i32,
}

/// A case whose code and memory are on the GPU.
pub struct Loaded<'a> {
    stream: &'a Arc<CudaStream>,
    pub launches: Vec<(CudaFunction, LaunchConfig)>,
    /// The case's buffers, then the workspace.
    memory: Vec<CudaSlice<u64>>,
    parameters: Vec<u64>,
}

impl Gpu {
    pub fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        let (major, minor) = context.compute_capability().unwrap();
        Self { stream: context.default_stream(), architecture: 10 * major + minor }
    }

    pub fn load(&self, case: &Case, source: &Source, code: &[u8], workspace_bytes: usize) -> Loaded<'_> {
        let stream = &self.stream;
        let module = stream.context().load_module(Ptx::from_binary(code.to_vec())).unwrap();
        let launches = source.launches.iter().map(|launch| {
            let config =
                LaunchConfig { grid_dim: launch.grid.into(), block_dim: launch.block.into(), shared_mem_bytes: 0 };
            (module.load_function(&launch.entry).unwrap(), config)
        });
        let workspace = vec![u64::MAX; workspace_bytes / 8];
        let contents = case.buffers.iter().map(|buffer| &buffer.words).chain([&workspace]);
        let memory: Vec<_> = contents.map(|words| stream.clone_htod(words).unwrap()).collect();
        let bases: Vec<u64> = memory.iter().map(|slice| slice.device_ptr(stream).0).collect();
        let mut parameters = case.addresses(&bases);
        parameters.push(bases[case.buffers.len()]);
        if let Routine::Fused(kernel) = &case.routine {
            let scalars = case.scalars.iter().zip(&kernel.scalars);
            parameters.extend(scalars.map(|(&number, &dtype)| cuda::scalar_bits(number, dtype)));
        }
        parameters.extend(&source.sizes);
        Loaded { stream, launches: launches.collect(), memory, parameters }
    }
}

impl Loaded<'_> {
    pub fn launch(&self) {
        for (function, config) in &self.launches {
            let mut builder = self.stream.launch_builder(function);
            for parameter in &self.parameters {
                builder.arg(parameter);
            }
            // SAFETY: the parameters are as `Source` describes them, and the buffers cover all that the case reaches.
            unsafe { builder.launch(*config) }.unwrap();
        }
    }

    pub fn read(&self, case: &Case) -> Vec<Buffer> {
        let read = |slice| self.stream.clone_dtoh(slice).unwrap_or_else(|error| panic!("{}: {error}", case.name));
        case.buffers.iter().zip(&self.memory).map(|(buffer, slice)| Buffer { words: read(slice), ..*buffer }).collect()
    }
}
