//! The kernel that writes to positions which it reads from an index.

use burn_mesh_ir::{DType, ReduceOp};

/// Combines `values[outer, count, inner]` into `target[outer, size, inner]` at the rows that the index names.
///
/// All three are contiguous, and no extent is zero. Values that meet in one place are combined in the
/// order of `count`, so the result repeats exactly. An index out of range is skipped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub outer: usize,
    pub size: usize,
    pub count: usize,
    pub inner: usize,
    /// The index has the shape of the values. Otherwise it is `[count]`, and moves whole rows.
    pub per_element: bool,
    /// `None` overwrites.
    pub combine: Option<ReduceOp>,
    pub dtype: DType,
    pub index: DType,
}
