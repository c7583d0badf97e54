//! Which bytes of which chunk are in use. This is bookkeeping alone: it never calls a device.
//!
//! Small slices share chunks, by best fit with coalescing. A large slice has a chunk to itself, of nearly its own
//! size, so nothing that lives long can pin much more memory than it uses.

use std::collections::{BTreeMap, BTreeSet};

use burn_mesh_scheduler::ALIGN;
use rustc_hash::{FxHashMap, FxHashSet};

/// A shared chunk is at most this fraction of the cap.
const SHARED_PER_CAP: usize = 128;
/// A small slice is at most this fraction of a shared chunk.
const SMALL_PER_SHARED: usize = 16;
/// A large slice that is kept may waste this fraction of its size.
const WASTE_PER_LARGE: usize = 32;
/// Idle chunks are never kept beyond this multiple of the most memory ever needed.
const MOST_RESERVED_PER_NEEDED: usize = 4;
const REMEMBERED_SIZES: usize = 4096;

pub(super) type ChunkId = u64;
pub(super) type SliceId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    Kept,
    /// Dropped before anything else is allocated, so it may borrow a chunk of any size.
    Brief,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub live: usize,
    pub peak: usize,
    pub reserved: usize,
    pub peak_reserved: usize,
    pub chunks_taken: u64,
}

/// Ordered by size first, for best fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    size: usize,
    chunk: ChunkId,
    offset: usize,
}

struct Chunk {
    address: u64,
    size: usize,
    shared: bool,
    slices: usize,
    /// The latest slice that it served, as a clock.
    last_used: SliceId,
    /// The sizes of a shared chunk's free blocks, by offset.
    holes: BTreeMap<usize, usize>,
}

pub(crate) struct Pool {
    cap: usize,
    shared_size: usize,
    chunks: FxHashMap<ChunkId, Chunk>,
    slices: FxHashMap<SliceId, Block>,
    next_slice: SliceId,
    /// The free blocks of shared chunks.
    holes: BTreeSet<Block>,
    /// The other chunks, while they are unused.
    idle: BTreeSet<Block>,
    usage: Usage,
    /// The most bytes that were ever about to be live.
    needed: usize,
    /// The sizes of chunks that went back lately.
    given_back: FxHashSet<usize>,
    /// The bytes that went back only to be taken again. So much more is kept, until repeating steps take nothing.
    regret: usize,
}

impl Pool {
    pub(super) fn new(cap: usize, shared_size: usize) -> Self {
        Self {
            cap,
            shared_size: shared_size.min(cap / SHARED_PER_CAP),
            chunks: FxHashMap::default(),
            slices: FxHashMap::default(),
            next_slice: 0,
            holes: BTreeSet::new(),
            idle: BTreeSet::new(),
            usage: Usage::default(),
            needed: 0,
            given_back: FxHashSet::default(),
            regret: 0,
        }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Announces slices of `bytes` in all, and says whether they are within the cap.
    pub(super) fn expect(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.cap - self.usage.live;
        if fits {
            self.needed = self.needed.max(self.usage.live + bytes);
        }
        fits
    }

    /// Counts what is live now towards the peak. Slices of a call that failed never count.
    pub(super) fn note_peak(&mut self) {
        self.usage.peak = self.usage.peak.max(self.usage.live);
    }

    fn is_small(&self, size: usize) -> bool {
        size <= self.shared_size / SMALL_PER_SHARED
    }

    /// A slice and its address, from the chunks at hand. `size` is a multiple of `ALIGN`, above zero.
    pub(super) fn take(&mut self, size: usize, lifetime: Lifetime) -> Option<(SliceId, u64)> {
        debug_assert!(size > 0 && size.is_multiple_of(ALIGN));
        if self.is_small(size) {
            return self.take_hole(size);
        }
        let block = best_fit(&self.idle, size)?;
        (lifetime == Lifetime::Brief || block.size - size <= size / WASTE_PER_LARGE).then(|| {
            self.idle.remove(&block);
            self.occupy(Block { size, ..block })
        })
    }

    /// A slice of any size from a shared chunk.
    pub(super) fn take_hole(&mut self, size: usize) -> Option<(SliceId, u64)> {
        let hole = best_fit(&self.holes, size)?;
        self.remove_hole(hole);
        self.add_hole(Block { size: hole.size - size, offset: hole.offset + size, ..hole });
        Some(self.occupy(Block { size, ..hole }))
    }

    fn occupy(&mut self, block: Block) -> (SliceId, u64) {
        self.next_slice += 1;
        self.slices.insert(self.next_slice, block);
        self.usage.live += block.size;
        let id = self.next_slice;
        let chunk = self.chunk(block.chunk);
        chunk.slices += 1;
        chunk.last_used = id;
        (id, chunk.address + block.offset as u64)
    }

    pub(super) fn release(&mut self, slice: SliceId) {
        let Some(mut block) = self.slices.remove(&slice) else { return };
        self.usage.live -= block.size;
        let chunk = self.chunk(block.chunk);
        chunk.slices -= 1;
        if !chunk.shared {
            let size = chunk.size;
            self.idle.insert(Block { size, ..block });
            return;
        }
        let hole = |(&offset, &size)| Block { size, chunk: block.chunk, offset };
        let before = chunk.holes.range(..block.offset).next_back().map(hole);
        let after = chunk.holes.get_key_value(&(block.offset + block.size)).map(hole);
        for neighbour in before.filter(|hole| hole.offset + hole.size == block.offset).into_iter().chain(after) {
            self.remove_hole(neighbour);
            block = Block { size: block.size + neighbour.size, offset: block.offset.min(neighbour.offset), ..block };
        }
        self.add_hole(block);
    }

    /// The size of the chunk to take for a slice that [`Self::take`] has no room for.
    pub(super) fn chunk_size(&self, size: usize) -> usize {
        // A multiple of the slice, since more of the same size tend to follow.
        if self.is_small(size) { self.shared_size / size * size } else { size }
    }

    pub(super) fn has_room(&self, chunk_size: usize) -> bool {
        chunk_size <= self.cap - self.usage.reserved
    }

    /// Forgets the unused chunks that should go back before one of `size` is taken, least recently used first.
    pub(super) fn make_room(&mut self, size: usize) -> Vec<ChunkId> {
        if self.given_back.remove(&size) {
            self.regret = self.regret.saturating_add(size);
        }
        let spare = (self.needed / 8).saturating_add(self.regret);
        let wanted = self.needed.saturating_add(spare).min(self.needed.saturating_mul(MOST_RESERVED_PER_NEEDED));
        self.shrink_to(wanted.saturating_add(2 * self.shared_size).min(self.cap).saturating_sub(size))
    }

    /// Forgets unused chunks until at most `bytes` are reserved, or none is left.
    pub(super) fn shrink_to(&mut self, bytes: usize) -> Vec<ChunkId> {
        if self.usage.reserved <= bytes {
            return Vec::new();
        }
        let unused = self.chunks.iter().filter(|(_, chunk)| chunk.slices == 0);
        let mut unused: Vec<_> = unused.map(|(&id, chunk)| (chunk.last_used, id, chunk.size)).collect();
        unused.sort_unstable();
        if self.given_back.len() > REMEMBERED_SIZES {
            self.given_back.clear();
        }
        let mut forgotten = Vec::new();
        for (_, chunk, size) in unused {
            if self.usage.reserved <= bytes {
                break;
            }
            let block = Block { size, chunk, offset: 0 };
            self.idle.remove(&block);
            self.holes.remove(&block);
            self.chunks.remove(&chunk);
            self.given_back.insert(size);
            self.usage.reserved -= size;
            forgotten.push(chunk);
        }
        forgotten
    }

    /// Adds a chunk that was taken for a slice of `slice_size`.
    pub(super) fn add_chunk(&mut self, address: u64, size: usize, slice_size: usize) -> ChunkId {
        self.usage.chunks_taken += 1;
        self.usage.reserved += size;
        self.usage.peak_reserved = self.usage.peak_reserved.max(self.usage.reserved);
        let (id, shared) = (self.usage.chunks_taken, self.is_small(slice_size));
        self.chunks.insert(id, Chunk { address, size, shared, slices: 0, last_used: 0, holes: BTreeMap::new() });
        let block = Block { size, chunk: id, offset: 0 };
        if shared {
            self.add_hole(block);
        } else {
            self.idle.insert(block);
        }
        id
    }

    fn add_hole(&mut self, hole: Block) {
        if hole.size > 0 {
            self.holes.insert(hole);
            self.chunk(hole.chunk).holes.insert(hole.offset, hole.size);
        }
    }

    fn remove_hole(&mut self, hole: Block) {
        self.holes.remove(&hole);
        self.chunk(hole.chunk).holes.remove(&hole.offset);
    }

    fn chunk(&mut self, id: ChunkId) -> &mut Chunk {
        self.chunks.get_mut(&id).expect("a chunk outlives its blocks")
    }
}

fn best_fit(blocks: &BTreeSet<Block>, size: usize) -> Option<Block> {
    blocks.range(Block { size, chunk: 0, offset: 0 }..).next().copied()
}
