//! Models, data and a training step in plain Burn, shared by the examples and the tests.
//!
//! Nothing here knows of burn-mesh: it runs on whatever `Device` it is given.

pub mod batch;
pub mod cli;
pub mod models;
pub mod presets;
pub mod sample;
pub mod text;
pub mod train;
