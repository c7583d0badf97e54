//! The graph of a few primitives that every Burn op is lowered to.
//!
//! Invariants: nodes stand in topological order, every shape is concrete, and nothing here knows
//! Burn's op set or any device.

mod check;
mod conv;
mod dtype;
mod graph;
mod op;
mod placement;
mod print;
mod rule;

pub use check::{Invalid, check, check_node};
pub use conv::{Conv, ConvPart, Window};
pub use dtype::{DType, Number};
pub use graph::{Builder, Graph, Node, NodeId, Shape, Type, broadcast_shapes, contiguous_strides};
pub use op::{CollectiveKind, Einsum, Labels, MapOp, Op, ReduceOp, Span};
pub use placement::{Axes, Grid, Placement, Region, Split};
pub use rule::{Cut, Factor, Rule, Slot};
