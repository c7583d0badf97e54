//! A matrix product, as a vendor's library takes it.

use burn_mesh_ir::DType;

/// `c[m, n] = a[m, k] * b[k, n]` for every point of the batch. No extent is zero.
///
/// Sums are carried in `f32`, or in `f64` for `f64` operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Of `a`, `b` and `c`.
    pub strides: [Strides; 3],
    /// Levels that no single stride can express, such as sequences and heads inside one projection.
    pub batch: Vec<Batch>,
    /// The float type of `a` and `b`.
    pub input: DType,
    /// The type of `c`: that of the input, or its accumulator.
    pub output: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
    /// The addresses of `a`, `b` and `c` are multiples of this many bytes: powers of two, 256 at most.
    pub align: [usize; 3],
}

/// In elements. Either `column` is 1 and `row` is at least the number of columns, or the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strides {
    pub row: usize,
    pub column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    pub extent: usize,
    /// Of `a`, `b` and `c`, in elements. That of an operand may be zero.
    pub strides: [usize; 3],
}
