//! Support for the tests in `mesh/`, which reach burn-mesh through its public API alone.

pub mod adapter;
pub mod check;
pub mod layout;
pub mod process;
pub mod tasks;
pub mod training;
