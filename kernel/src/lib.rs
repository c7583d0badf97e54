//! Loop-level kernels, and their dialects: CUDA source, WGSL, and an interpreter for the CPU.
//!
//! A kernel is its own cache key: extents, strides and alignments are part of it, while addresses,
//! offsets and scalars arrive at launch. Nothing here knows how tensors are sharded or kernels launched.

mod analysis;
mod convolution;
pub mod cpu;
pub mod cuda;
mod fused;
mod math;
mod matmul;
mod random;
mod scatter;
pub mod wgsl;

pub use convolution::Convolution;
pub use fused::{Axis, Expr, Kernel, Layout, Level, Pointer, Store, Template, Value, ValueId};
pub use matmul::{Batch, Matmul, Strides};
pub use scatter::Scatter;
