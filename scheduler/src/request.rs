//! What the scheduler is asked: a traced graph, how its tensors live, and the mesh's settings.

use burn_mesh_ir::{Graph, NodeId, Type};

use crate::{Layout, Rates, Stored};

/// All that a plan depends on besides the settings, so it is the key of the plan cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// Its outputs are the nodes that the program can still reach.
    pub graph: Graph,
    /// By slot.
    pub inputs: Vec<Input>,
    /// The node whose value the host waits for.
    pub read: Option<NodeId>,
    /// Nodes that an earlier plan left as recipes and that the program has since let go of.
    pub stale: Vec<NodeId>,
    /// Nodes, other than inputs, whose placement the program has chosen.
    pub pins: Vec<(NodeId, Pin)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    pub ty: Type,
    /// Where it lies, or `None` while it is on the host. A plan may ask for it elsewhere.
    pub home: Option<Stored>,
    /// Nothing needs it after this plan, which may therefore overwrite it.
    pub dying: bool,
    pub trust: Trust,
    pub pin: Option<Pin>,
}

impl Input {
    /// A tensor on the host that outlives the plan.
    pub fn new(ty: Type) -> Self {
        Self { ty, home: None, dying: false, trust: Trust::Sound, pin: None }
    }
}

/// What is known of the indices that a tensor was computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trust {
    #[default]
    Sound,
    /// One may turn out to be out of range.
    Doubtful,
    /// One was.
    Spoilt,
}

/// Where a tensor is to be kept, whatever the strategy would choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pin {
    /// Every member holds all of it.
    Replicated,
    /// This dimension is split: among the `tensor` members if the strategy has any, or else among the `fsdp`
    /// or `zero` members, or else among the `data` members.
    Split(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub members: usize,
    /// `None` lets the scheduler choose.
    pub layout: Option<Layout>,
    pub precision: Precision,
    pub rates: Rates,
    /// Whether a library takes convolutions whole. If not, they become lookups and matrix products.
    pub convolves: bool,
}

/// The memory of the fullest member, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub cap: usize,
    /// What the member takes for itself.
    pub workspace: usize,
    /// What tensors hold that are no inputs of the request.
    pub resident: usize,
    /// The whole size of such tensors that are still on the host. They may be the rest of a model.
    pub waiting: usize,
}

impl Room {
    /// What is left for a plan's inputs, outputs and temporaries.
    pub fn free(&self) -> usize {
        self.cap.saturating_sub(self.workspace + self.resident)
    }
}

/// How `f32` matrix products are computed. All else stays `f32`: weights, optimizer state, sums and norms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// True `f32`.
    #[default]
    F32,
    /// Operands are rounded to TF32 where the device has it.
    Tf32,
    /// Operands and results are `bf16`, and are stored so. Weight gradients are `f32`.
    Bf16,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
