//! Prints routines as CUDA C++ for NVRTC. The text includes no header, and needs no compiler flag.

use burn_mesh_ir::{DType, Number};

use crate::{Kernel, Scatter};

/// What the source is fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub multiprocessors: usize,
    /// The size of the workspace, whose address is a multiple of 16. No launch relies on what it held before.
    pub workspace_bytes: usize,
}

/// A module, and the launches that run one routine, in order on one stream.
///
/// Every entry takes the same parameters of 8 bytes each: the routine's addresses, the workspace's address,
/// and then each scalar as `scalar_bits` encodes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub text: String,
    pub launches: Vec<Launch>,
}

/// It needs no dynamic shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// The name of an `extern "C"` kernel.
    pub entry: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// The parameter that passes a scalar: an integer's or an `f64`'s bits, or those of an `f32` in the low word.
pub fn scalar_bits(number: Number, dtype: DType) -> u64 {
    match number.to(dtype) {
        Number::Int(value) => value as u64,
        Number::Float(value) if dtype == DType::F64 => value.to_bits(),
        Number::Float(value) => (value as f32).to_bits().into(),
    }
}

pub fn fused(_: &Kernel, _: &Target) -> Source {
    unimplemented!()
}

pub fn scatter(_: &Scatter, _: &Target) -> Source {
    unimplemented!()
}
