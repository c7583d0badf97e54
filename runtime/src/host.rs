//! The host's side of uploads and reads: where a shard lies in a whole tensor, and who gets a result.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, ptr};

use burn_mesh_ir::Region;
use burn_mesh_scheduler::Stored;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::Error;
use crate::error::{Health, catch};

/// The most bytes in a piece.
pub(crate) const PIECE_BYTES: usize = 16 << 20;
/// Bounds the list of a piece whose runs are tiny.
const PIECE_SEGMENTS: usize = 1 << 16;
/// What one thread copies at a time.
const SEGMENT_BYTES: usize = 256 << 10;

/// Receives a whole row-major tensor.
pub trait Sink: Send {
    /// Room for exactly the tensor. Called once at most.
    fn bytes(&mut self) -> &mut [u8];

    /// Called exactly once, also on any error, and maybe on a thread of the runtime: it must not wait for the runtime.
    fn finish(self: Box<Self>, result: Result<(), Error>);
}

/// Where one member's bytes lie in a whole tensor.
pub(crate) struct Shard {
    region: Region,
    element: usize,
}

/// A stretch of a shard.
pub(crate) struct Piece {
    /// From the start of the shard.
    pub offset: usize,
    pub bytes: usize,
    segments: Vec<Segment>,
}

/// Bytes that are contiguous both in the whole tensor and in the piece.
struct Segment {
    in_whole: usize,
    in_piece: usize,
    bytes: usize,
}

impl Shard {
    pub fn new(stored: &Stored, member: usize) -> Self {
        let region = stored.placement.region(&stored.ty.shape, &stored.grid, member);
        Self { region, element: stored.ty.dtype.size() }
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let runs = self.region.runs().map(|run| run.start * self.element..run.end * self.element);
        let cut = |run: std::ops::Range<usize>| {
            run.clone().step_by(SEGMENT_BYTES).map(move |start| (start, SEGMENT_BYTES.min(run.end - start)))
        };
        let mut stretches = runs.flat_map(cut).peekable();
        let mut offset = 0;
        iter::from_fn(move || {
            let mut piece = Piece { offset, bytes: 0, segments: Vec::new() };
            while piece.segments.len() < PIECE_SEGMENTS
                && let Some((in_whole, bytes)) = stretches.next_if(|(_, bytes)| piece.bytes + bytes <= PIECE_BYTES)
            {
                piece.segments.push(Segment { in_whole, in_piece: piece.bytes, bytes });
                piece.bytes += bytes;
            }
            offset += piece.bytes;
            (piece.bytes > 0).then_some(piece)
        })
    }
}

impl Piece {
    /// Whether copying it is spread over the current rayon pool.
    pub fn is_large(&self) -> bool {
        self.bytes > 4 * SEGMENT_BYTES
    }

    /// Copies the piece out of the whole tensor, to the host address `to`.
    ///
    /// # Safety
    /// `to` has room for the piece, and nobody else uses it.
    pub unsafe fn pack(&self, whole: &[u8], to: usize) {
        self.each(|segment| {
            let from = &whole[segment.in_whole..][..segment.bytes];
            // SAFETY: segments are disjoint and within the piece.
            unsafe { ptr::copy_nonoverlapping(from.as_ptr(), (to + segment.in_piece) as *mut u8, from.len()) }
        });
    }

    /// Copies the piece from the host address `from` to its place in the reading.
    ///
    /// # Safety
    /// The piece lies at `from`, nobody else delivers it, and its shard was not yet reported as delivered.
    pub unsafe fn unpack(&self, from: usize, reading: &Reading) {
        self.each(|&Segment { in_whole, in_piece, bytes }| {
            assert!(in_whole + bytes <= reading.bytes, "a shard lies outside its tensor");
            let (from, to) = ((from + in_piece) as *const u8, (reading.address + in_whole) as *mut u8);
            // SAFETY: the sink is untouched until all shards are delivered, and their segments are disjoint.
            unsafe { ptr::copy_nonoverlapping(from, to, bytes) }
        });
    }

    fn each(&self, copy: impl Fn(&Segment) + Send + Sync) {
        if self.is_large() { self.segments.par_iter().for_each(copy) } else { self.segments.iter().for_each(copy) }
    }
}

/// A sink that the owners of a tensor fill. If it is dropped before they all have, it ends with an error.
pub(crate) struct Reading {
    sink: Mutex<Option<Box<dyn Sink>>>,
    address: usize,
    bytes: usize,
    missing: AtomicUsize,
    health: Arc<Health>,
}

impl Reading {
    /// `None` if the sink has the wrong size, which it has then been told.
    pub fn new(sink: Box<dyn Sink>, bytes: usize, owners: usize, health: &Arc<Health>) -> Option<Arc<Self>> {
        let (sink, missing) = (Mutex::new(Some(sink)), AtomicUsize::new(owners));
        let mut reading = Arc::new(Self { sink, address: 0, bytes, missing, health: health.clone() });
        // The box is not moved from here on, so its bytes stay put.
        let this = Arc::get_mut(&mut reading)?;
        let sink = this.sink.get_mut().as_mut()?;
        let address = catch(|| match sink.bytes() {
            room if room.len() == bytes => Ok(room.as_mut_ptr() as usize),
            room => Err(Error::Invalid(format!("a sink of {} bytes cannot take a tensor of {bytes}", room.len()))),
        });
        this.address = address.map_err(|error| this.refuse(error)).ok()?;
        Some(reading)
    }

    /// One more owner has delivered its shard.
    pub fn delivered(&self) {
        if self.missing.fetch_sub(1, Ordering::AcqRel) == 1
            && let Some(sink) = self.sink.lock().take()
        {
            sink.finish(self.health.check());
        }
    }

    fn refuse(&mut self, error: Error) {
        if let Some(sink) = self.sink.get_mut().take() {
            refuse(sink, error);
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        if self.sink.get_mut().is_some() {
            self.refuse(self.health.check().err().unwrap_or_else(|| Error::Invalid("a read was abandoned".into())));
        }
    }
}

/// Finishes a sink with an error. A panic of one sink must not keep the news from the others.
pub(crate) fn refuse(sink: Box<dyn Sink>, error: Error) {
    let _ = catch(|| {
        sink.finish(Err(error));
        Ok(())
    });
}
