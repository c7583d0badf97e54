//! Copies between host and device, through a ring of pinned memory.
//!
//! The member's thread fills the ring in order and never waits for the device while there is room. A waiter
//! thread follows the stream in that order: it delivers reads, drops fences, and hands the ring's bytes back.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::driver::{Event, Pinned, Stream, Waiting};
use super::gpu::Gpu;
use crate::Error;
use crate::error::Health;
use crate::host::{PIECE_BYTES, Piece, Reading, Shard};
use crate::threads::Threads;
use crate::worker::Fence;

/// Room for pieces in the host's hands and on the bus at once.
const RING_BYTES: usize = 4 * PIECE_BYTES;
/// Smaller uploads need no note of their own: their bytes come back with a later one. Even with a skip at the
/// ring's end, these and a new piece fit, so a wait for room always has a note to end it.
const UNNOTED_BYTES: usize = PIECE_BYTES / 2;
const CACHE_LINE: usize = 64;

/// A point in the stream, and what to do once the device is there.
struct Note {
    event: Event,
    /// The ring is free up to this position afterwards.
    position: usize,
    task: Task,
}

enum Task {
    Nothing,
    Unpack { piece: Piece, from: usize, reading: Arc<Reading>, last: bool },
    Pass { _fence: Fence },
}

/// Drop it only once the stream is idle.
pub(super) struct Staging {
    notes: Sender<Note>,
    _waiter: Threads,
    freed: Receiver<usize>,
    ring: Pinned,
    helpers: Arc<Threads>,
    /// Positions count all the bytes that ever went through the ring.
    head: usize,
    noted: usize,
    tail: usize,
}

impl Staging {
    pub fn new(member: usize, gpu: &Gpu, health: Arc<Health>) -> Result<Self, Error> {
        let ring = Pinned::new(&gpu.context, RING_BYTES)?;
        let waiter = Threads::new(&format!("mesh-waiter-{member}"), 1)?;
        let ((notes, inbox), (free, freed)) = (crossbeam_channel::unbounded::<Note>(), crossbeam_channel::unbounded());
        let (context, helpers) = (gpu.context.clone(), gpu.helpers.clone());
        waiter.pool.spawn(move || {
            health.guard(member, || context.bind());
            for note in inbox {
                health.guard(member, || note.follow(&helpers));
                let _ = free.send(note.position);
            }
        });
        Ok(Self { notes, _waiter: waiter, freed, ring, helpers: gpu.helpers.clone(), head: 0, noted: 0, tail: 0 })
    }

    /// # Safety
    /// There is room for the shard at `address` until the stream is past the copies.
    pub unsafe fn upload(&mut self, stream: &Stream, whole: &[u8], shard: &Shard, address: u64) -> Result<(), Error> {
        for piece in shard.pieces() {
            let staged = self.reserve(piece.bytes)?;
            // SAFETY: the reserved bytes are this piece's until a later note has been followed.
            unsafe {
                spread(&self.helpers, &piece, || piece.pack(whole, staged));
                stream.copy_to_device(address + piece.offset as u64, staged, piece.bytes)?;
            }
            if self.head - self.noted >= UNNOTED_BYTES {
                self.note(stream, Waiting::Spin, Task::Nothing)?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The shard lies at `address` until the stream is past the copies, and nobody else delivers it.
    pub unsafe fn read(
        &mut self,
        stream: &Stream,
        address: u64,
        shard: &Shard,
        reading: &Arc<Reading>,
    ) -> Result<(), Error> {
        let mut pieces = shard.pieces().peekable();
        if pieces.peek().is_none() {
            reading.delivered();
        }
        while let Some(piece) = pieces.next() {
            let from = self.reserve(piece.bytes)?;
            // SAFETY: the reserved bytes are this piece's until its note has been followed.
            unsafe { stream.copy_to_host(from, address + piece.offset as u64, piece.bytes)? };
            let task = Task::Unpack { piece, from, reading: reading.clone(), last: pieces.peek().is_none() };
            self.note(stream, Waiting::Spin, task)?;
        }
        Ok(())
    }

    pub fn fence(&mut self, stream: &Stream, fence: Fence) -> Result<(), Error> {
        self.note(stream, Waiting::Sleep, Task::Pass { _fence: fence })
    }

    /// The host address of `bytes` in the ring, once they are free.
    fn reserve(&mut self, bytes: usize) -> Result<usize, Error> {
        let wraps = self.head % RING_BYTES + bytes > RING_BYTES;
        let start = if wraps { self.head.next_multiple_of(RING_BYTES) } else { self.head };
        self.head = (start + bytes).next_multiple_of(CACHE_LINE);
        while self.head - self.tail > RING_BYTES {
            self.tail = self.freed.recv().map_err(|_| waiter_gone())?;
        }
        Ok(self.ring.address + start % RING_BYTES)
    }

    fn note(&mut self, stream: &Stream, waiting: Waiting, task: Task) -> Result<(), Error> {
        self.tail = self.freed.try_iter().last().unwrap_or(self.tail);
        self.noted = self.head;
        self.notes.send(Note { event: stream.record(waiting)?, position: self.head, task }).map_err(|_| waiter_gone())
    }
}

impl Note {
    fn follow(&self, helpers: &Threads) -> Result<(), Error> {
        self.event.synchronize()?;
        if let Task::Unpack { piece, from, reading, last } = &self.task {
            // SAFETY: the device has copied the piece there, and the shard is reported after its last piece.
            spread(helpers, piece, || unsafe { piece.unpack(*from, reading) });
            if *last {
                reading.delivered();
            }
        }
        Ok(())
    }
}

/// One thread cannot copy as fast as the bus, but a small piece is done before others would wake.
fn spread(helpers: &Threads, piece: &Piece, copy: impl FnOnce() + Send) {
    if piece.is_large() { helpers.pool.install(copy) } else { copy() }
}

fn waiter_gone() -> Error {
    Error::Call { call: "waiting for the device", message: "the thread that does it has ended".into() }
}
