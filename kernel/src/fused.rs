//! The kernel that a fused group becomes: values in SSA form over a domain of `kept` by `reduced` points.

use burn_mesh_ir::{DType, MapOp, Number, ReduceOp};
use smallvec::SmallVec;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub template: Template,
    /// At least 1, as is `reduced`.
    pub kept: usize,
    pub reduced: usize,
    /// The launch's addresses. Each serves one load, gather or store.
    pub pointers: Vec<Pointer>,
    /// The types of the launch's scalars.
    pub scalars: Vec<DType>,
    pub values: Vec<Value>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Template {
    /// `reduced` is 1 and nothing is reduced. Only here may a store go to the address of a load, with
    /// the same layout and element size, so every point does all its loads before its stores.
    Pointwise,
    /// Each kept point is one worker's row. Full values may use earlier reductions, over several passes.
    Row,
    /// The reduced points are shared among workers, in two stages. No full value uses a reduction.
    /// It serves sums down columns, and rows too few and too long for `Row`.
    Column,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub dtype: DType,
    /// The address is a multiple of this many bytes: a power of two, 16 at most.
    pub align: usize,
}

/// One digit of a position: it counts to `extent`, and each count moves `stride` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    /// Zero stretches, and a negative stride runs backwards.
    pub stride: isize,
}

/// Maps a point of the domain to an element's offset from a pointer.
///
/// The point's kept position is written in the digits of `kept`, slowest first, and its reduced position
/// in those of `reduced`. A list's extents are above 1 and multiply to the domain's extent. An empty list
/// means that the offset does not depend on that position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub kept: SmallVec<Axis, 2>,
    pub reduced: SmallVec<Axis, 2>,
}

pub type ValueId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub dtype: DType,
    pub expr: Expr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Const(Number),
    Scalar(usize),
    /// The offset itself, as an integer.
    Index(Layout),
    Load {
        pointer: usize,
        layout: Layout,
    },
    /// A load from `index * stride` elements further on, or zero unless `0 <= index < bound`.
    Gather {
        pointer: usize,
        layout: Layout,
        index: ValueId,
        stride: isize,
        bound: usize,
    },
    Map(MapOp, SmallVec<ValueId, 3>),
    /// Over the reduced points, whatever the operand's level. Never on `f16` or `bf16`.
    /// The order of combination depends on the kernel and the device alone, so results repeat exactly.
    Reduce(ReduceOp, ValueId),
}

/// Writes a value of the pointer's type. No two points of its level share an offset: a layout without
/// reduced axes is written once per kept point, and its value is not `Full`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub pointer: usize,
    pub layout: Layout,
    pub value: ValueId,
}

/// Which positions a value varies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    /// One value for the launch.
    Uniform,
    /// One value per kept point.
    Kept,
    /// It varies along the reduced points.
    Full,
}

impl Layout {
    pub fn level(&self) -> Level {
        match (self.kept.is_empty(), self.reduced.is_empty()) {
            (_, false) => Level::Full,
            (false, true) => Level::Kept,
            (true, true) => Level::Uniform,
        }
    }
}

impl Expr {
    pub fn operands(&self) -> &[ValueId] {
        match self {
            Self::Const(_) | Self::Scalar(_) | Self::Index(_) | Self::Load { .. } => &[],
            Self::Gather { index: operand, .. } | Self::Reduce(_, operand) => std::slice::from_ref(operand),
            Self::Map(_, operands) => operands,
        }
    }

    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Index(layout) | Self::Load { layout, .. } | Self::Gather { layout, .. } => Some(layout),
            _ => None,
        }
    }
}

impl Kernel {
    /// The level of each value.
    pub fn levels(&self) -> Vec<Level> {
        let mut levels: Vec<Level> = Vec::with_capacity(self.values.len());
        for Value { expr, .. } in &self.values {
            let own = expr.layout().map_or(Level::Uniform, Layout::level);
            let level = expr.operands().iter().fold(own, |level, &operand| level.max(levels[operand]));
            levels.push(if matches!(expr, Expr::Reduce(..)) { Level::Kept } else { level });
        }
        levels
    }

    /// For each value, how many passes over the reduced points must end before it is known.
    pub fn depths(&self) -> Vec<usize> {
        let mut depths: Vec<usize> = Vec::with_capacity(self.values.len());
        for Value { expr, .. } in &self.values {
            let depth = expr.operands().iter().map(|&operand| depths[operand]).max().unwrap_or(0);
            depths.push(depth + usize::from(matches!(expr, Expr::Reduce(..))));
        }
        depths
    }
}
