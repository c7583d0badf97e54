//! Members on NVIDIA GPUs. Every library is loaded at run time, so one build serves CUDA 12 and 13.

mod blas;
mod convolution;
mod dnn;
mod driver;
mod gpu;
mod library;
mod matmul;
mod member;
mod modules;
mod network;
mod nvrtc;
mod staging;

use std::collections::BTreeMap;
use std::sync::Arc;

use burn_mesh_collective::Transport;
use burn_mesh_collective::copies::{Board, Endpoint};

use self::gpu::Gpu;
use self::member::CudaMember;
use self::network::Nccl;
use crate::cache::{self, DiskCache};
use crate::error::Health;
use crate::member::{Crew, Seat};
use crate::threads::{self, Threads};
use crate::worker::Worker;
use crate::{Device, Error, MemberInfo};

/// More threads than this copy no faster.
const MOST_HELPERS: usize = 32;

/// The number of CUDA GPUs: zero where there is no driver.
pub fn cuda_devices() -> Result<usize, Error> {
    match driver::device_count() {
        Err(Error::MissingLibrary { .. }) => Ok(0),
        count => count,
    }
}

/// Members of one GPU exchange by copies, and members of distinct GPUs through NCCL.
pub(crate) fn crew(ordinals: &[usize], memory_cap: Option<usize>) -> Result<Crew, Error> {
    let devices: Vec<Device> = ordinals.iter().copied().map(Device::Cuda).collect();
    let mut sharers = BTreeMap::<usize, usize>::new();
    ordinals.iter().for_each(|&ordinal| *sharers.entry(ordinal).or_default() += 1);
    let distinct = sharers.len() == ordinals.len();
    if let Some((ordinal, _)) = sharers.iter().find(|&(_, &members)| members > 1 && sharers.len() > 1) {
        return Err(Error::Members(format!(
            "cuda:{ordinal} is named more than once beside other GPUs; use each GPU once, or one GPU for all members"
        )));
    }
    let count = driver::device_count()?;
    if let Some(ordinal) = ordinals.iter().find(|&&ordinal| ordinal >= count) {
        return Err(Error::Members(format!("there is no cuda:{ordinal}: the NVIDIA driver shows {count} GPU(s)")));
    }

    let helpers = Arc::new(Threads::new("mesh-helper", threads::cores().min(MOST_HELPERS))?);
    let cubins = Arc::new(DiskCache::new(cache::default_folder("cuda")));
    let mut gpus = BTreeMap::new();
    for (ordinal, members) in sharers {
        gpus.insert(ordinal, Arc::new(Gpu::new(ordinal, members, memory_cap, helpers.clone(), cubins.clone())?));
    }
    let board = Arc::new(Board::default());
    let health = Arc::new(Health::new(&devices, {
        let board = board.clone();
        move || board.abort()
    }));
    let mut network = distinct.then(|| Nccl::new(ordinals, health.clone()));
    let mut seats = Vec::new();
    for (index, ordinal) in ordinals.iter().enumerate() {
        let gpu = &gpus[ordinal];
        let member = CudaMember::new(index, gpu, health.clone())?;
        let transport: Box<dyn Transport<CudaMember>> = match &mut network {
            Some(network) => Box::new(network.endpoint(&member)),
            None => Box::new(Endpoint::new(board.clone())),
        };
        let workspace = gpu.target.workspace_bytes;
        seats.push(Seat {
            info: MemberInfo { device: devices[index], name: gpu.context.name()?, memory: gpu.memory, workspace },
            hardware: gpu.clone(),
            worker: Worker::spawn(index, 1, member, transport, health.clone())?,
        });
    }
    Ok(Crew { seats, network: network.map(|network| Box::new(network) as _), health })
}
