//! burn-mesh through its public API, with Burn's `flex` backend as the reference.
//!
//! `cargo test --workspace --test mesh -- --ignored` runs the same scenarios on a CUDA GPU.

mod bulk;
mod errors;
mod lifetime;
mod memory;
mod precision;
mod programs;
mod random;
mod reading;
mod settings;
mod sharding;
mod training;
