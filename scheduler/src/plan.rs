//! What the scheduler hands to the runtime: one straight-line program per member.

use burn_mesh_ir::{CollectiveKind, DType, Grid, Number, Placement, Split, Type};
use burn_mesh_kernel::{Convolution, Kernel, Matmul, Scatter};

/// Every buffer, and every temporary in the arena, starts at a multiple of this many bytes.
pub const ALIGN: usize = 256;

/// How a tensor is kept between programs. Each member's shard is contiguous.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    /// The whole tensor's shape, and the type of the elements in memory.
    pub ty: Type,
    pub placement: Placement,
    /// It covers the first members of the mesh. The others hold nothing.
    pub grid: Grid,
    pub role: Role,
}

/// What plans have learnt about a tensor. It carries that to the next plan, which may see only part of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// Optimizer state, a gradient, or something that has not been used yet.
    #[default]
    Other,
    /// It has the batch as this factor, whether or not that is split.
    Batch(Split),
    /// The same for every sample. It is `trained` once an update has written it.
    Weight { trained: bool },
}

impl Role {
    pub fn is_weight(self) -> bool {
        matches!(self, Self::Weight { .. })
    }
}

impl Stored {
    pub fn shard_bytes(&self, member: usize) -> usize {
        if member >= self.grid.members() {
            return 0;
        }
        let shape = self.placement.local_shape(&self.ty.shape, &self.grid, member);
        Type { dtype: self.ty.dtype, shape }.bytes()
    }

    /// Whether every member already has the shard that `other` asks of it.
    pub fn serves_as(&self, other: &Self) -> bool {
        let cuts = |stored: &Self| {
            let cut = |split: &Split| (split.dim, split.outer, split.size, stored.grid.group(0, split.axes));
            stored.placement.splits.iter().map(cut).collect::<Vec<_>>()
        };
        self == other || self.grid.members() >= other.grid.members() && cuts(self) == cuts(other)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub inputs: Vec<Stored>,
    pub outputs: Vec<Stored>,
    /// For the first members of the mesh, as many as the grid has. All start the same collectives in the same order.
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// For each output, the input whose memory it takes over. Their shards have the same size.
    pub takes_over: Vec<Option<usize>>,
    /// The size of the one slice that holds all temporaries.
    pub arena_bytes: usize,
    /// Distinct routines, which steps name by position.
    pub routines: Vec<Routine>,
    pub steps: Vec<Step>,
}

/// Work for one member's device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Takes one address for each of its pointers.
    Fused(Kernel),
    /// Takes `[a, b, c]`.
    Matmul(Matmul),
    /// Takes the two operands and the result. Only in the plans of members that convolve.
    Convolution(Convolution),
    /// Takes `[target, index, values]`.
    Scatter(Scatter),
}

impl Routine {
    /// The positions of the addresses that it writes to.
    pub fn written(&self) -> Vec<usize> {
        match self {
            Self::Fused(kernel) => kernel.stores.iter().map(|store| store.pointer).collect(),
            Self::Matmul(_) | Self::Convolution(_) => vec![2],
            Self::Scatter(_) => vec![0],
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Launch {
        routine: usize,
        addresses: Vec<Address>,
        scalars: Vec<Argument>,
    },
    /// Starts a collective once all earlier steps are done, and lets later steps run beside it.
    /// Its token is the number of collectives that were started before it.
    Start(Collective),
    /// Holds later steps until the collective with this token is done. Until then its memory is left
    /// alone. Every token is waited on, once.
    Wait(usize),
    /// The output is final, so a read of it need not wait for the later steps. Comes once for each output.
    Ready(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    /// In bytes.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Input(usize),
    Output(usize),
    Arena,
}

/// A scalar of a launch. It already is a value of the type that the kernel expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// One of the scalars that come with each run.
    Slot(usize),
    Fixed(Number),
}

/// One bucket: the same exchange on several tensors at once.
#[derive(Clone, Debug)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// The members that take part, by rank. There are at least two.
    pub group: Vec<usize>,
    pub parts: Vec<Part>,
}

/// One tensor of a bucket. Source and target do not overlap.
#[derive(Clone, Debug)]
pub struct Part {
    pub dtype: DType,
    pub source: Address,
    pub target: Address,
    /// The whole tensor is `rows` rows of `width` elements. Where it is gathered or scattered, each rank
    /// has the rows that `Grid::deal` gives it, which may be none.
    pub rows: usize,
    pub width: usize,
}
