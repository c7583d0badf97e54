//! A tensor that lives on the members.

use std::fmt;
use std::sync::Arc;

use burn_mesh_scheduler::Stored;

use crate::memory::Slice;

/// One counted slice per member of its grid. Its memory is free for other use as soon as the last clone is dropped.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    /// The id of the runtime that made it.
    runtime: u64,
    stored: Stored,
    slices: Vec<Slice>,
}

impl Tensor {
    pub(crate) fn new(runtime: u64, stored: Stored, slices: Vec<Slice>) -> Self {
        Self(Arc::new(Inner { runtime, stored, slices }))
    }

    pub fn stored(&self) -> &Stored {
        &self.0.stored
    }

    pub(crate) fn runtime(&self) -> u64 {
        self.0.runtime
    }

    /// Empty for a member outside the tensor's grid.
    pub(crate) fn slice(&self, member: usize) -> &Slice {
        self.0.slices.get(member).unwrap_or(Slice::EMPTY)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tensor").field(self.stored()).finish()
    }
}
