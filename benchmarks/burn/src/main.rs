//! Stock Burn's time per training step on its own CUDA backend, with fusion.
//!
//! usage: burn-peer MODEL f32|bf16 [BATCH]   MODEL: gpt-small | gpt2 | llama-1b
//! build: CUDARC_CUDA_VERSION=13000 cargo build --release [--features autotune]

mod train;

use burn::prelude::*;
use burn::tensor::{DeviceConfig, FloatDType};

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let mut device = Device::cuda(0);
    if args[2] == "bf16" {
        device.configure(DeviceConfig::default().float_dtype(FloatDType::BF16)).expect("the GPU has bf16");
    }
    let batch = args.get(3).map(|batch| batch.parse().expect("BATCH is a number"));
    let timing = train::measure(&args[1], batch, &device);
    let peak = device.memory_pool_usage().map_or(0, |usage| usage.bytes_reserved);
    println!("{} {} {timing} peak_gib={:.2}", args[1], args[2], peak as f64 / (1u64 << 30) as f64);
}
