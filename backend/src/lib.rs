//! One ordinary Burn [`Device`](burn::tensor::Device) that stands for many GPUs.
//!
//! ```
//! use burn::prelude::*;
//!
//! let mesh = burn_mesh::Mesh::auto()?;
//! let device = mesh.device();
//! // From here on, plain Burn.
//! let x = Tensor::<2>::from_data([[1.0, 2.0], [3.0, 4.0]], &device);
//! assert_eq!(x.clone().matmul(x).sum().into_scalar::<f32>(), 54.0);
//! # Ok::<(), burn_mesh::Error>(())
//! ```

mod bulk;
mod clip;
mod custom;
mod data;
mod engine;
mod entrance;
mod error;
mod host;
mod lower;
mod mesh;
mod pin;
mod settings;
mod strategy;
mod trace;

pub use burn_mesh_scheduler::{Pin, Precision};
pub use clip::clip_grad_norm;
pub use error::Error;
pub use mesh::{Member, Mesh, Stats};
pub use settings::MeshBuilder;
