//! One member's memory: chunks from the device, handed out as slices behind counted handles.

mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use burn_mesh_scheduler::ALIGN;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub(crate) use self::pool::Pool;
use self::pool::{ChunkId, Lifetime, SliceId};
use crate::member::{Chunk, Hardware};
use crate::{Device, Error, MemberInfo};

/// Its bytes return to the pool with the last clone. The default one is empty.
#[derive(Clone, Default)]
pub(crate) struct Slice(Option<Arc<Handle>>);

struct Handle {
    id: SliceId,
    address: u64,
    bytes: usize,
    pool: Arc<Mutex<Pool>>,
}

impl Slice {
    pub const EMPTY: &Self = &Self(None);

    pub fn address(&self) -> u64 {
        // An empty slice is never touched, but host code wants even its pointer aligned and not null.
        self.0.as_ref().map_or(ALIGN as u64, |handle| handle.address)
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |handle| handle.bytes)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.pool.lock().release(self.id);
    }
}

/// What [`Memory::allocate`] is about to do with the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Take,
    /// Queued work may still use the chunks, and has to end first.
    GiveBack,
}

pub(crate) type BeforeChange<'a> = &'a dyn Fn(Change) -> Result<(), Error>;

/// Dropping it frees all chunks, whatever slices are left.
pub(crate) struct Memory {
    member: usize,
    device: Device,
    cap: usize,
    hardware: Arc<dyn Hardware>,
    /// Never locked while waiting, since any thread may drop a slice.
    pool: Arc<Mutex<Pool>>,
    chunks: FxHashMap<ChunkId, Box<dyn Chunk>>,
}

impl Memory {
    pub fn new(member: usize, info: &MemberInfo, hardware: Arc<dyn Hardware>) -> Self {
        let pool = Arc::new(Mutex::new(Pool::new(info.memory, hardware.shared_chunk_bytes())));
        Self { member, device: info.device, cap: info.memory, hardware, pool, chunks: FxHashMap::default() }
    }

    pub fn pool(&self) -> &Arc<Mutex<Pool>> {
        &self.pool
    }

    pub fn note_peak(&self) {
        self.pool.lock().note_peak();
    }

    /// A slice for each of `sizes`, and an arena, which the caller drops before it allocates again.
    pub fn allocate(
        &mut self,
        sizes: &[usize],
        arena: usize,
        before: BeforeChange,
    ) -> Result<(Vec<Slice>, Slice), Error> {
        let padded = |&bytes: &usize| bytes.checked_next_multiple_of(ALIGN).unwrap_or(usize::MAX);
        let requested = sizes.iter().chain([&arena]).map(padded).fold(0, usize::saturating_add);
        let (member, device, cap) = (self.member, self.device, self.cap);
        let full = Error::OutOfMemory { member, device, requested, in_use: self.pool.lock().usage().live, cap };
        if requested == usize::MAX || !self.pool.lock().expect(requested) {
            return Err(full);
        }
        let mut slice = |bytes, lifetime| self.slice(bytes, lifetime, before)?.ok_or_else(|| full.clone());
        let kept = sizes.iter().map(|&bytes| slice(bytes, Lifetime::Kept)).collect::<Result<_, _>>()?;
        Ok((kept, slice(arena, Lifetime::Brief)?))
    }

    fn slice(&mut self, bytes: usize, lifetime: Lifetime, before: BeforeChange) -> Result<Option<Slice>, Error> {
        if bytes == 0 {
            return Ok(Some(Slice::default()));
        }
        let size = bytes.next_multiple_of(ALIGN);
        let mut taken = self.pool.lock().take(size, lifetime);
        if taken.is_none() {
            self.grow(size, before)?;
            let mut pool = self.pool.lock();
            taken = pool.take(size, lifetime).or_else(|| pool.take_hole(size));
        }
        Ok(taken.map(|(id, address)| Slice(Some(Arc::new(Handle { id, address, bytes, pool: self.pool.clone() })))))
    }

    /// Adds a chunk for a slice of `size`, if the cap and the device allow it.
    fn grow(&mut self, size: usize, before: BeforeChange) -> Result<(), Error> {
        let roomy = self.pool.lock().chunk_size(size);
        let unused = self.pool.lock().make_room(roomy);
        self.give_back(unused, before)?;
        if !self.take_chunk(roomy, size, before)? {
            let unused = self.pool.lock().shrink_to(0);
            self.give_back(unused, before)?;
            self.take_chunk(size, size, before)?;
        }
        Ok(())
    }

    fn take_chunk(&mut self, size: usize, slice_size: usize, before: BeforeChange) -> Result<bool, Error> {
        if !self.pool.lock().has_room(size) {
            return Ok(false);
        }
        before(Change::Take)?;
        let Some(chunk) = self.hardware.allocate(size)? else { return Ok(false) };
        self.chunks.insert(self.pool.lock().add_chunk(chunk.address(), size, slice_size), chunk);
        Ok(true)
    }

    fn give_back(&mut self, chunks: Vec<ChunkId>, before: BeforeChange) -> Result<(), Error> {
        if !chunks.is_empty() {
            before(Change::GiveBack)?;
        }
        chunks.iter().for_each(|id| drop(self.chunks.remove(id)));
        Ok(())
    }
}
