//! Prints routines as WGSL. The text needs 64-bit integers, and `f64` only where a routine computes in it.
//!
//! Extents, strides, offsets and constants reach a shader in a table. So its text depends only on the structure of
//! the routine and on a few classes of size, such as whether a row can be read four elements at a time.

mod body;
mod expr;
mod fused;
mod library;
mod matmul;
mod scatter;
mod shader;
mod view;

use std::ops::Range;

use burn_mesh_ir::{DType, Number};

use crate::cuda::scalar_bits;
pub use fused::fused;
pub use matmul::matmul;
pub use scatter::scatter;

/// The size of every workgroup. WebGPU promises this many, and the 16 KiB of workgroup memory that a shader may use.
pub const THREADS: usize = 256;

/// Counts and offsets are below this.
pub const MOST_POINTS: usize = 1 << 31;

/// What the launches are fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// How many workgroups of a matrix product keep the device busy.
    pub workgroups: usize,
    /// The size of the workspace, whose address is a multiple of 16. No routine relies on what it held before.
    pub workspace_bytes: usize,
}

/// One dispatch of the entry `main`. A routine's launches run in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub text: String,
    /// Binding 0 is the table, a uniform. These storage buffers follow. All are `read_write`, since one dispatch
    /// may not bind a buffer in two ways.
    pub bindings: Vec<Binding>,
    /// At least so many workgroups, in a grid of one or two dimensions.
    pub workgroups: usize,
    /// About how often a thread goes round a loop.
    pub rounds: usize,
    /// The largest count or offset. The launch is valid only if that is below [`MOST_POINTS`].
    pub largest: usize,
    pub needs_f64: bool,
    table: Vec<u32>,
    /// The word of the table, the slot and the type of each scalar that it uses.
    scalars: Vec<(usize, usize, DType)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub place: Place,
    /// The bytes that may be touched, from the place. The bound range covers them in whole blocks of 16.
    pub reach: Range<isize>,
    /// The word of the table that says how many elements into the bound range the place lies.
    word: usize,
    dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// One of the routine's addresses.
    Address(usize),
    /// So many bytes into the workspace.
    Workspace(usize),
}

impl Launch {
    /// The table, given how many bytes into its bound range each binding's place lies.
    pub fn table(&self, leads: impl IntoIterator<Item = usize>, scalars: &[Number]) -> Vec<u32> {
        let mut table = self.table.clone();
        for (binding, lead) in self.bindings.iter().zip(leads) {
            table[binding.word] = (lead / binding.dtype.size()) as u32;
        }
        for &(word, slot, dtype) in &self.scalars {
            table[word..word + 2].copy_from_slice(&words(scalars[slot], dtype));
        }
        table
    }
}

fn words(number: Number, dtype: DType) -> [u32; 2] {
    let bits = scalar_bits(number, dtype);
    [bits as u32, (bits >> 32) as u32]
}
