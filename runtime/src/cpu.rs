//! Members that share the host's cores. A member's thread is both of its streams, so its tokens are empty.

use std::alloc::{self, Layout};
use std::fs;
use std::sync::Arc;

use burn_mesh_collective::copies::{Board, Endpoint};
use burn_mesh_collective::{Stream, Streams};
use burn_mesh_ir::Number;
use burn_mesh_kernel::{Matmul, Scatter, cpu};
use burn_mesh_scheduler::{ALIGN, Routine};
use smallvec::SmallVec;

use crate::error::Health;
use crate::host::{Reading, Shard};
use crate::member::{Chunk, Crew, Hardware, Member, Prepared, Seat, downcast};
use crate::worker::{Fence, Worker};
use crate::{Device, Error, MemberInfo, threads};

/// Stands in where the system does not say what is free, which leaves the refusing to its allocator.
const UNKNOWN_MEMORY: usize = usize::MAX / 4;

pub(crate) fn crew(members: usize, memory_cap: Option<usize>) -> Result<Crew, Error> {
    let board = Arc::new(Board::default());
    let health = Arc::new(Health::new(&vec![Device::Cpu; members], {
        let board = board.clone();
        move || board.abort()
    }));
    let threads = (threads::cores() / members).max(1);
    let info = MemberInfo {
        device: Device::Cpu,
        name: format!("{threads} thread{}", if threads == 1 { "" } else { "s" }),
        memory: memory_cap.unwrap_or_else(|| free_memory() / members),
        workspace: 0,
    };
    let seat = |index| {
        let worker = Worker::spawn(index, threads, Cpu, Box::new(Endpoint::new(board.clone())), health.clone())?;
        Ok(Seat { info: info.clone(), hardware: Arc::new(Cpu), worker })
    };
    Ok(Crew { seats: (0..members).map(seat).collect::<Result<_, Error>>()?, network: None, health })
}

/// What the system has available, within the limit of a container.
pub(crate) fn free_memory() -> usize {
    let number = |path: &str, label: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<usize>().ok())
    };
    let available = number("/proc/meminfo", "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    limits.iter().filter_map(|path| number(path, "")).chain(available).fold(UNKNOWN_MEMORY, usize::min)
}

struct Cpu;

enum CpuRoutine {
    Fused(cpu::Fused),
    Matmul(Matmul),
    Scatter(Scatter),
}

struct HostChunk {
    start: usize,
    layout: Layout,
}

impl Chunk for HostChunk {
    fn address(&self) -> u64 {
        self.start.next_multiple_of(ALIGN) as u64
    }
}

impl Drop for HostChunk {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start as *mut u8, self.layout) }
    }
}

impl Hardware for Cpu {
    fn shared_chunk_bytes(&self) -> usize {
        1 << 20
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Box<dyn Chunk>>, Error> {
        // Aligned by hand, since only then does the allocator hand out zeroed pages without touching them.
        let Ok(layout) = Layout::array::<u8>(bytes.saturating_add(ALIGN)) else { return Ok(None) };
        // SAFETY: the size is above zero.
        let start = unsafe { alloc::alloc_zeroed(layout) } as usize;
        Ok((start != 0).then(|| Box::new(HostChunk { start, layout }) as _))
    }

    fn prepare(&self, routines: &[&Routine]) -> Result<Vec<Prepared>, Error> {
        let prepare = |routine: &&Routine| match routine {
            Routine::Fused(kernel) => Ok(CpuRoutine::Fused(cpu::Fused::new(kernel))),
            Routine::Matmul(matmul) => Ok(CpuRoutine::Matmul(matmul.clone())),
            Routine::Scatter(scatter) => Ok(CpuRoutine::Scatter(scatter.clone())),
            Routine::Convolution(_) => Err(Error::CannotConvolve("the CPU has no library for convolutions".into())),
        };
        routines.iter().map(|routine| Ok(Arc::new(prepare(routine)?) as _)).collect()
    }
}

impl Streams for Cpu {
    type Token = ();
    type Work = Prepared;
    type Error = Error;

    fn arrive(&mut self, _: Stream) -> Result<(), Error> {
        Ok(())
    }

    fn wait(&mut self, _: Stream, _: &()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn transfer(&mut self, work: &Prepared, addresses: &[u64]) -> Result<(), Error> {
        // SAFETY: a transfer's kernel takes exactly these addresses.
        unsafe { self.launch(work, addresses, &[]) }
    }
}

impl Member for Cpu {
    fn enter(&mut self) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn launch(&mut self, routine: &Prepared, addresses: &[u64], scalars: &[Number]) -> Result<(), Error> {
        let pointers: SmallVec<*mut u8, 32> = addresses.iter().map(|&address| address as _).collect();
        let three = || [pointers[0], pointers[1], pointers[2]];
        // SAFETY: the caller vouches for the addresses, which are host pointers here.
        unsafe {
            match downcast(routine)? {
                CpuRoutine::Fused(fused) => fused.run(&pointers, scalars),
                CpuRoutine::Matmul(matmul) => cpu::matmul(matmul, three()),
                CpuRoutine::Scatter(scatter) => cpu::scatter(scatter, three()),
            }
        }
        Ok(())
    }

    unsafe fn upload(&mut self, whole: &[u8], shard: &Shard, address: u64) -> Result<(), Error> {
        // SAFETY: the caller vouches for the shard's room, and a piece lies within its shard.
        shard.pieces().for_each(|piece| unsafe { piece.pack(whole, address as usize + piece.offset) });
        Ok(())
    }

    unsafe fn read(&mut self, address: u64, shard: &Shard, reading: &Arc<Reading>) -> Result<(), Error> {
        // SAFETY: the caller vouches for the shard, which is reported as delivered only below.
        shard.pieces().for_each(|piece| unsafe { piece.unpack(address as usize + piece.offset, reading) });
        reading.delivered();
        Ok(())
    }

    fn fence(&mut self, _: Fence) -> Result<(), Error> {
        Ok(())
    }
}
