//! Pure passes from a graph to a plan.

mod plan;

pub use plan::*;
