//! A convolution, as a vendor's library takes it.

use burn_mesh_ir::{Conv, DType, Shape};

/// All three tensors are contiguous and of one float type, and no extent is zero. Sums are carried as a product's are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub conv: Conv,
    /// Of the two operands and the result.
    pub shapes: [Shape; 3],
    pub dtype: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
    /// Their addresses are multiples of this many bytes: powers of two, 16 at most.
    pub align: [usize; 3],
}
