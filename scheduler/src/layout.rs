//! How the members of a mesh are arranged: one degree for each way of dividing a step.

use std::fmt;

use burn_mesh_ir::{Axes, Grid};

pub const DATA: Axes = Axes::one(0);
pub const ZERO: Axes = Axes::one(1);
pub const FSDP: Axes = Axes::one(2);
/// The fastest axis, since neighbouring members have the best links.
pub const TENSOR: Axes = Axes::one(3);
/// These three compute alike, and differ only in what they store split.
pub const BATCH: Axes = DATA.with(ZERO).with(FSDP);

/// Tensor parallelism waits for a collective in every layer, so `auto` keeps it within one host's GPUs.
const MOST_TENSOR: usize = 8;

/// It uses the first members of a mesh, as many as its degrees multiply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Layout {
    /// Splits the batch.
    pub data: usize,
    /// Splits the batch, gradients and optimizer state.
    pub zero: usize,
    /// Splits those and the weights. At most one of `zero` and `fsdp` is above 1.
    pub fsdp: usize,
    /// Splits each product with a weight.
    pub tensor: usize,
}

impl Layout {
    pub const ONE: Self = Self { data: 1, zero: 1, fsdp: 1, tensor: 1 };
    /// In the order of [`degrees`](Self::degrees).
    pub const NAMES: [&str; 4] = ["data", "zero", "fsdp", "tensor"];

    pub fn new([data, zero, fsdp, tensor]: [usize; 4]) -> Self {
        Self { data, zero, fsdp, tensor }
    }

    pub fn degrees(self) -> [usize; 4] {
        [self.data, self.zero, self.fsdp, self.tensor]
    }

    pub fn members(self) -> usize {
        self.degrees().iter().product()
    }

    pub fn grid(self) -> Grid {
        Grid(self.degrees().into())
    }

    pub(crate) fn of(grid: &Grid) -> Option<Self> {
        grid.0[..].try_into().ok().map(Self::new)
    }

    /// Into how many parts a weight is split.
    pub(crate) fn weight_parts(self) -> usize {
        self.fsdp * self.tensor
    }

    /// What `auto` weighs for a mesh, those of the most members first.
    pub(crate) fn rivals(members: usize) -> Vec<Self> {
        let divisors = (1..=members).rev().filter(|&count| members.is_multiple_of(count));
        let mut rivals = Vec::new();
        for used in divisors.clone() {
            let is_mixed = |tensor: &usize| used == members || [1, used].contains(tensor);
            for tensor in divisors.clone().rev().filter(|&t| t <= MOST_TENSOR && t <= used).filter(is_mixed) {
                let (base, rest) = (Self { tensor, ..Self::ONE }, used / tensor);
                rivals.push(Self { data: rest, ..base });
                rivals.extend((rest > 1 && rest == members).then_some(Self { zero: rest, ..base }));
                rivals.extend((rest > 1).then_some(Self { fsdp: rest, ..base }));
            }
        }
        rivals
    }
}

/// As `BURN_MESH_STRATEGY` spells it.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Self::NAMES.iter().zip(self.degrees()).filter(|(_, degree)| *degree > 1);
        let named: Vec<_> = named.map(|(name, degree)| format!("{name}={degree}")).collect();
        f.pad(&if named.is_empty() { "one member".into() } else { named.join(",") })
    }
}
