//! What the scheduler is asked: a traced graph, how its tensors live, and the mesh's settings.

use burn_mesh_ir::{Graph, NodeId, Placement, Type};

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
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    pub ty: Type,
    /// Where it lies, or `None` while it is on the host and the plan may choose.
    pub placement: Option<Placement>,
    /// Nothing needs it after this plan, which may therefore overwrite it.
    pub dying: bool,
    /// It was computed from an index that may turn out to be out of range.
    pub doubtful: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub members: usize,
    pub precision: Precision,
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
