//! Addresses for a device without pointers: a buffer's number in the high bits, and an offset in the low.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::Error;
use crate::member::Chunk;

const OFFSET_BITS: u32 = 40;

/// Numbers count from one, so no address of an empty slice names a buffer.
#[derive(Default)]
pub(super) struct Buffers(RwLock<Vec<Option<wgpu::Buffer>>>);

pub(super) struct Numbered {
    buffers: Arc<Buffers>,
    slot: usize,
}

impl Buffers {
    pub fn add(self: &Arc<Self>, buffer: wgpu::Buffer) -> Numbered {
        let mut slots = self.0.write();
        let slot = slots.iter().take_while(|slot| slot.is_some()).count();
        if slot == slots.len() {
            slots.push(None);
        }
        slots[slot] = Some(buffer);
        Numbered { buffers: self.clone(), slot }
    }

    /// The buffer that an address lies in, and the offset there.
    pub fn find(&self, address: u64) -> Result<(wgpu::Buffer, u64), Error> {
        let slot = ((address >> OFFSET_BITS) as usize).wrapping_sub(1);
        let buffer = self.0.read().get(slot).cloned().flatten();
        let buffer = buffer.ok_or_else(|| Error::Invalid(format!("address {address:#x} lies in no buffer")))?;
        Ok((buffer, address % (1 << OFFSET_BITS)))
    }
}

impl Chunk for Numbered {
    fn address(&self) -> u64 {
        (self.slot as u64 + 1) << OFFSET_BITS
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        self.buffers.0.write()[self.slot] = None;
    }
}
