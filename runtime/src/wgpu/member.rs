//! A member's work on the queue. It gathers dispatches, and submits many at a time.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;

use burn_mesh_collective::{Stream, Streams};
use burn_mesh_ir::Number;
use burn_mesh_kernel::wgsl::{Binding, Place};
use wgpu::{BufferUsages, COPY_BUFFER_ALIGNMENT, SubmissionIndex};

use super::buffers::{Buffers, Numbered};
use super::context::{Context, failed};
use super::courier::{Courier, Errand, READING};
use super::gpu::{Gpu, WgpuRoutine};
use super::pipelines::Pipeline;
use crate::Error;
use crate::error::Health;
use crate::host::{PIECE_BYTES, Reading, Shard};
use crate::member::{Chunk, Member, Prepared, downcast};
use crate::worker::Fence;

/// Enough to make a submission cheap, and few enough that the GPU starts early.
const DISPATCHES_PER_SUBMISSION: usize = 48;
/// Room for the tables of one submission.
const TABLE_BYTES: usize = 64 << 10;
const WORD: usize = COPY_BUFFER_ALIGNMENT as usize;

struct Dispatch {
    pipeline: Pipeline,
    /// The table first.
    ranges: Vec<(wgpu::Buffer, Range<u64>)>,
    grid: [u32; 2],
}

pub(super) struct WgpuMember {
    context: Arc<Context>,
    buffers: Arc<Buffers>,
    courier: Courier,
    workspace: Numbered,
    dispatches: Vec<Dispatch>,
    /// The tables of those dispatches, and the buffer that they go to.
    tables: Vec<u8>,
    uniforms: wgpu::Buffer,
    /// The bytes uploaded since the last errand.
    staged: usize,
}

impl WgpuMember {
    pub fn new(index: usize, gpu: &Gpu, health: Arc<Health>) -> Result<Self, Error> {
        const CALL: &str = "allocating a workspace";
        let context = gpu.context.clone();
        Ok(Self {
            buffers: gpu.buffers.clone(),
            courier: Courier::spawn(index, context.clone(), health)?,
            workspace: gpu.buffer(gpu.target.workspace_bytes)?.ok_or_else(|| failed(CALL, "the GPU is full"))?,
            dispatches: Vec::new(),
            tables: Vec::new(),
            uniforms: context
                .call(CALL, || context.buffer(TABLE_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST))?,
            staged: 0,
            context,
        })
    }

    /// The range to bind, and how far into it the binding's place lies.
    fn range(&self, binding: &Binding, addresses: &[u64]) -> Result<((wgpu::Buffer, Range<u64>), usize), Error> {
        let (buffer, offset) = self.buffers.find(match binding.place {
            Place::Address(at) => addresses[at],
            Place::Workspace(offset) => self.workspace.address() + offset as u64,
        })?;
        let alignment = u64::from(self.context.limits.min_storage_buffer_offset_alignment).max(16);
        let start = offset.saturating_add_signed(binding.reach.start as i64) / alignment * alignment;
        let end = (offset + binding.reach.end as u64).next_multiple_of(16).min(buffer.size());
        Ok(((buffer, start..end), (offset - start) as usize))
    }

    /// Submits the dispatches that were gathered, and then whatever `more` records.
    fn submit(&mut self, more: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<SubmissionIndex, Error> {
        let Context { device, queue, .. } = &*self.context;
        const CALL: &str = "submitting work to the GPU";
        let submitted = self.context.call(CALL, || {
            let mut encoder = device.create_command_encoder(&Default::default());
            if !self.dispatches.is_empty() {
                // This write comes after all earlier submissions, so one buffer serves them all.
                queue.write_buffer(&self.uniforms, 0, &self.tables);
                self.tables.clear();
                let mut pass = encoder.begin_compute_pass(&Default::default());
                self.dispatches.drain(..).for_each(|dispatch| dispatch.record(device, &mut pass));
            }
            more(&mut encoder);
            queue.submit([encoder.finish()])
        });
        submitted?.ok_or_else(|| failed(CALL, "the queue did not start it"))
    }

    fn flush(&mut self) -> Result<(), Error> {
        if self.dispatches.is_empty() { Ok(()) } else { self.submit(|_| {}).map(drop) }
    }

    fn send(&mut self, errand: Errand) -> Result<(), Error> {
        let submission = self.submit(|_| {})?;
        self.courier.send(submission, errand);
        self.staged = 0;
        Ok(())
    }
}

impl Dispatch {
    fn record(&self, device: &wgpu::Device, pass: &mut wgpu::ComputePass) {
        let entries = self.ranges.iter().zip(0..).map(|((buffer, range), binding)| {
            let range =
                wgpu::BufferBinding { buffer, offset: range.start, size: NonZero::new(range.end - range.start) };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
        });
        let (layout, entries) = (&self.pipeline.layout, &entries.collect::<Vec<_>>());
        pass.set_pipeline(&self.pipeline.compiled);
        pass.set_bind_group(
            0,
            &device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }),
            &[],
        );
        pass.dispatch_workgroups(self.grid[0], self.grid[1], 1);
    }
}

impl Streams for WgpuMember {
    type Token = ();
    type Work = Prepared;
    type Error = Error;

    fn arrive(&mut self, _: Stream) -> Result<(), Error> {
        self.flush()
    }

    fn wait(&mut self, _: Stream, _: &()) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn transfer(&mut self, work: &Prepared, addresses: &[u64]) -> Result<(), Error> {
        // SAFETY: a transfer's kernel takes exactly these addresses.
        unsafe { self.launch(work, addresses, &[]) }
    }
}

impl Member for WgpuMember {
    fn enter(&mut self) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn launch(&mut self, routine: &Prepared, addresses: &[u64], scalars: &[Number]) -> Result<(), Error> {
        for (launch, pipeline) in downcast::<WgpuRoutine>(routine)? {
            let ranges = launch.bindings.iter().map(|binding| self.range(binding, addresses));
            let (mut ranges, leads): (Vec<_>, Vec<_>) = ranges.collect::<Result<_, Error>>()?;
            let table = launch.table(leads, scalars);
            let alignment = self.context.limits.min_uniform_buffer_offset_alignment as usize;
            let is_full = self.tables.len() + alignment + size_of_val(&table[..]) > TABLE_BYTES;
            if is_full || self.dispatches.len() == DISPATCHES_PER_SUBMISSION {
                self.flush()?;
            }
            let start = self.tables.len().next_multiple_of(alignment);
            self.tables.resize(start, 0);
            self.tables.extend(table.into_iter().flat_map(u32::to_le_bytes));
            ranges.insert(0, (self.uniforms.clone(), start as u64..self.tables.len() as u64));
            let rows = launch.workgroups.div_ceil(self.context.limits.max_compute_workgroups_per_dimension as usize);
            let grid = [launch.workgroups.div_ceil(rows), rows].map(|count| count as u32);
            self.dispatches.push(Dispatch { pipeline: pipeline.clone(), ranges, grid });
        }
        Ok(())
    }

    unsafe fn upload(&mut self, whole: &[u8], shard: &Shard, address: u64) -> Result<(), Error> {
        // A write goes ahead of whatever is not submitted yet.
        self.flush()?;
        // Writes are of whole words, so the last bytes of a piece wait for the next. A slice has room for padding.
        let (mut bytes, mut pieces) = (Vec::new(), shard.pieces().peekable());
        while let Some(piece) = pieces.next() {
            let left = bytes.len();
            bytes.resize(left + piece.bytes, 0);
            // SAFETY: the vector has just made room for the piece.
            unsafe { piece.pack(whole, bytes[left..].as_mut_ptr() as usize) };
            if pieces.peek().is_none() {
                bytes.resize(bytes.len().next_multiple_of(WORD), 0);
            }
            let (buffer, offset) = self.buffers.find(address + (piece.offset - left) as u64)?;
            let words = bytes.drain(..bytes.len() / WORD * WORD);
            let write = || self.context.queue.write_buffer(&buffer, offset, words.as_slice());
            self.context.call("uploading to the GPU", write)?;
            self.staged += piece.bytes;
            if self.staged >= PIECE_BYTES {
                self.send(Errand::Nothing)?;
            }
        }
        Ok(())
    }

    unsafe fn read(&mut self, address: u64, shard: &Shard, reading: &Arc<Reading>) -> Result<(), Error> {
        let mut last = None;
        for piece in shard.pieces() {
            let lead = piece.offset % WORD;
            let (buffer, offset) = self.buffers.find(address + (piece.offset - lead) as u64)?;
            let (bytes, usage) =
                ((lead + piece.bytes).next_multiple_of(WORD), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
            let staging = self.context.call(READING, || self.context.buffer(bytes, usage))?;
            let copied =
                self.submit(|encoder| encoder.copy_buffer_to_buffer(&buffer, offset, &staging, 0, bytes as u64))?;
            self.courier.send(copied.clone(), Errand::Deliver { staging, lead, piece, reading: reading.clone() });
            last = Some(copied);
        }
        let last = last.map_or_else(|| self.submit(|_| {}), Ok)?;
        self.courier.send(last, Errand::Delivered(reading.clone()));
        Ok(())
    }

    fn fence(&mut self, fence: Fence) -> Result<(), Error> {
        self.send(Errand::Pass { _fence: fence })
    }
}
