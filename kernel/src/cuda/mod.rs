//! Prints routines as CUDA C++ for NVRTC 12 or later. The text includes no header, and needs no compiler flag.

mod body;
mod expr;
mod frame;
mod pointwise;
mod reduce;
mod scatter;
mod sizes;
mod team;

use burn_mesh_ir::{DType, Number};

use crate::{Expr, Kernel};
pub use scatter::scatter;
pub use sizes::{Outline, Sizes};

const PRELUDE: &str = include_str!("prelude.cuh");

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
/// each scalar as `scalar_bits` encodes it, and then `sizes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub text: String,
    pub launches: Vec<Launch>,
    /// The sizes that are not part of the text.
    pub sizes: Vec<u64>,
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

/// The source of a fused kernel.
pub fn fused(kernel: &Kernel, target: &Target, sizes: &Sizes) -> Source {
    let mut source = Source { text: PRELUDE.into(), launches: Vec::new(), sizes: Vec::new() };
    if kernel.values.iter().any(|value| matches!(value.expr, Expr::Map(op, _) if op.is_random())) {
        source.text += &expr::random_functions();
    }
    match &kernel.passes()[..] {
        [] => pointwise::print(kernel, target, sizes, &mut source),
        passes => reduce::print(kernel, passes, target, sizes, &mut source),
    }
    (source.text, source.sizes) = sizes.finish(&source.text);
    source
}

impl Launch {
    fn new(entry: String, [x, y]: [usize; 2], threads: usize) -> Self {
        // The driver refuses a grid that is too large, so it must not wrap into one that is too small.
        let [x, y, threads] = [x, y, threads].map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        Self { entry, grid: [x, y, 1], block: [threads, 1, 1] }
    }
}

/// The type that counts to `extent`, with room for the threads beyond it.
fn position_type(extent: usize) -> DType {
    if i32::try_from(extent).is_ok() { DType::U32 } else { DType::U64 }
}
