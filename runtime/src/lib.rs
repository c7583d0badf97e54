//! Runs plans on the members of a mesh: their memory, threads, streams, kernels and vendor calls.
//!
//! Invariants: all of a member's work is ordered on one thread and one compute stream, and a run ends with all
//! its collectives waited on. So memory is handed out and taken back on the calling thread, at once, while the
//! work that uses it is still queued. Nothing here knows Burn's ops or how plans are chosen.

mod cache;
mod counters;
mod cpu;
mod cuda;
mod error;
mod executable;
mod host;
mod member;
mod memory;
mod probe;
mod relocate;
mod runtime;
mod tensor;
mod threads;
mod transfer;
mod validate;
mod wgpu;
mod worker;

pub use self::wgpu::{WgpuAdapter, wgpu_adapters};
pub use counters::{Counters, Snapshot};
pub use cuda::cuda_devices;
pub use error::Error;
pub use executable::Executable;
pub use host::Sink;
pub use member::{Device, MemberInfo};
pub use probe::rates;
pub use runtime::Runtime;
pub use tensor::Tensor;
