//! Members on any GPU that wgpu reaches, through Vulkan, Metal or DirectX 12.
//!
//! An adapter has one queue, which all its members share. So work that is submitted later also runs later, and a
//! token needs to hold nothing.

mod adapter;
mod buffers;
mod context;
mod courier;
mod gpu;
mod member;
mod pipelines;

use std::sync::Arc;

use burn_mesh_collective::copies::{Board, Endpoint};

pub use self::adapter::{WgpuAdapter, wgpu_adapters};
use self::gpu::Gpu;
use self::member::WgpuMember;
use crate::error::Health;
use crate::member::{Crew, Seat};
use crate::worker::Worker;
use crate::{Device, Error, MemberInfo};

/// Members of one adapter, which exchange by copies.
pub(crate) fn crew(indices: &[usize], memory_cap: Option<usize>) -> Result<Crew, Error> {
    let (index, device) = (indices[0], Device::Wgpu(indices[0]));
    if let Some(other) = indices.iter().find(|&&other| other != index) {
        return Err(Error::Members(format!(
            "{device} and wgpu:{other} cannot share a mesh, since wgpu has no path between adapters; use one adapter \
             for all members, or cuda members"
        )));
    }
    let gpu = Arc::new(Gpu::new(index, indices.len(), memory_cap)?);
    let board = Arc::new(Board::default());
    let health = Arc::new(Health::new(&vec![device; indices.len()], {
        let board = board.clone();
        move || board.abort()
    }));
    let (name, workspace) = (gpu.context.adapter.name.clone(), gpu.target.workspace_bytes);
    let info = MemberInfo { device, name, memory: gpu.memory, workspace };
    let seat = |index| {
        let member = WgpuMember::new(index, &gpu, health.clone())?;
        let worker = Worker::spawn(index, 1, member, Box::new(Endpoint::new(board.clone())), health.clone())?;
        Ok(Seat { info: info.clone(), hardware: gpu.clone(), worker })
    };
    Ok(Crew { seats: (0..indices.len()).map(seat).collect::<Result<_, Error>>()?, network: None, health })
}
