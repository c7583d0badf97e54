//! Times the routines of a transformer's training step, and prints the bandwidth that each achieves.
//!
//! `cargo run --release -p burn-mesh-kernel --example bandwidth -- cuda|cpu [PART OF A NAME]`

#![allow(dead_code, reason = "the modules are shared with the tests")]

#[path = "../tests/dialects/build.rs"]
mod build;
#[path = "../tests/dialects/case.rs"]
mod case;
#[path = "../tests/dialects/gpu.rs"]
mod gpu;
#[path = "../tests/dialects/typical.rs"]
mod typical;

use std::process::ExitCode;
use std::time::Instant;

use burn_mesh_ir::DType;
use burn_mesh_kernel::Expr;
use burn_mesh_kernel::cuda::Target;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

use case::{Case, Routine};
use gpu::Gpu;

/// Launches take turns over copies of the buffers that total this size, so that the cache serves none.
const ROTATED_BYTES: usize = 200 << 20;
const WORKSPACE_BYTES: usize = 32 << 20;
const LAUNCHES: usize = 24;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (gpu, cases) = match arguments.next().as_deref() {
        Some("cuda") => (Some(Gpu::new()), typical::cases(16_384, DType::BF16)),
        Some("cpu") => (None, typical::cases(512, DType::F32)),
        _ => {
            eprintln!("usage: bandwidth cuda|cpu [PART OF A NAME]");
            return ExitCode::FAILURE;
        }
    };
    let wanted = arguments.next().unwrap_or_default();
    for (name, make) in cases.iter().filter(|(name, _)| name.contains(&wanted)) {
        let case = make();
        let seconds = gpu.as_ref().map_or_else(|| on_cpu(&case), |gpu| on_gpu(&case, gpu));
        println!("{name:<38} {:>8.1} us {:>7.1} GB/s", seconds * 1e6, bytes(&case) as f64 / seconds / 1e9);
    }
    ExitCode::SUCCESS
}

/// The fewest bytes that the routine must move.
fn bytes(case: &Case) -> usize {
    let size = |pointer: usize| {
        let buffer = &case.buffers[case.addresses[pointer].0];
        buffer.len * buffer.dtype.size()
    };
    let Routine::Fused(kernel) = &case.routine else { return size(1) + size(2) };
    let gathered = |pointer| {
        kernel.values.iter().any(|value| matches!(value.expr, Expr::Gather { pointer: p, .. } if p == pointer))
    };
    (0..case.addresses.len()).filter(|&pointer| !gathered(pointer)).map(size).sum()
}

fn on_cpu(case: &Case) -> f64 {
    let mut buffers = case.buffers.clone();
    median(|| case.run(&mut buffers))
}

fn on_gpu(case: &Case, gpu: &Gpu) -> f64 {
    let multiprocessors = gpu.stream.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).unwrap() as usize;
    let source = gpu::source(case, &Target { multiprocessors, workspace_bytes: WORKSPACE_BYTES }, &Default::default());
    let code = gpu::compile(&source, gpu.architecture);
    let copies = ROTATED_BYTES.div_ceil(bytes(case));
    let copies: Vec<_> = (0..copies).map(|_| gpu.load(case, &source, &code, WORKSPACE_BYTES)).collect();
    let round = || {
        copies.iter().cycle().take(LAUNCHES).for_each(gpu::Loaded::launch);
        gpu.stream.synchronize().unwrap();
    };
    median(round) / LAUNCHES as f64
}

/// In seconds.
fn median(mut work: impl FnMut()) -> f64 {
    let mut times = [(); 7].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort();
    times[times.len() / 2].as_secs_f64()
}
