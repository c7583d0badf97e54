//! burn-mesh through its public API, with Burn's `flex` backend as the reference.
//!
//! `cargo test --workspace --test mesh -- --ignored` runs the same scenarios on a CUDA GPU.

mod bulk;
mod caps;
mod clipping;
mod convolutions;
mod errors;
mod explaining;
mod inference;
mod learner;
mod lifetime;
mod memory;
mod ops;
mod pins;
mod plans;
mod precision;
mod programs;
mod random;
mod reading;
mod settings;
mod shapes;
mod sharding;
mod traffic;
mod training;
mod wgpu;
