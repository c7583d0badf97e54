//! Gives temporaries fixed offsets from their lifetimes.

use std::collections::{BTreeMap, BTreeSet};

use crate::ALIGN;

/// Memory that is needed from the start of step `first` to the end of step `last`.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// The offset of each, and the size of the arena. It replays the steps, and takes the tightest gap.
pub fn pack(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut events: Vec<_> = (lifetimes.iter().enumerate().filter(|(_, life)| life.bytes > 0))
        .flat_map(|(i, life)| [(life.first, false, !life.bytes, i), (life.last, true, 0, i)])
        .collect();
    events.sort_unstable();
    let mut offsets = vec![0; lifetimes.len()];
    let mut gaps = Gaps::default();
    let mut size = 0;
    // The gap above everything is endless.
    gaps.insert(0, usize::MAX / 2);
    for (_, is_end, _, i) in events {
        let bytes = lifetimes[i].bytes.next_multiple_of(ALIGN);
        if is_end {
            gaps.free(offsets[i], bytes);
        } else {
            offsets[i] = gaps.take(bytes);
            size = size.max(offsets[i] + bytes);
        }
    }
    (offsets, size)
}

#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn insert(&mut self, offset: usize, bytes: usize) {
        if bytes > 0 {
            self.by_offset.insert(offset, bytes);
            self.by_size.insert((bytes, offset));
        }
    }

    fn remove(&mut self, offset: usize) -> usize {
        let bytes = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(bytes, offset));
        bytes
    }

    fn take(&mut self, bytes: usize) -> usize {
        let &(gap, offset) = self.by_size.range((bytes, 0)..).next().expect("the last gap is endless");
        self.remove(offset);
        self.insert(offset + bytes, gap - bytes);
        offset
    }

    fn free(&mut self, offset: usize, bytes: usize) {
        let end = offset + bytes + self.remove(offset + bytes);
        let below = self.by_offset.range(..offset).next_back().filter(|(start, gap)| *start + *gap == offset);
        let start = below.map_or(offset, |(start, _)| *start);
        self.remove(start);
        self.insert(start, end - start);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn temporaries_that_live_at_once_never_overlap(lives in prop::collection::vec((1..5000usize, 0..30usize, 0..10usize), 0..60)) {
            let lives: Vec<_> = lives.iter().map(|&(bytes, first, length)| Lifetime { bytes, first, last: first + length }).collect();
            let (offsets, size) = pack(&lives);
            for (i, a) in lives.iter().enumerate() {
                prop_assert!(offsets[i].is_multiple_of(ALIGN) && offsets[i] + a.bytes <= size);
                for (j, b) in lives[..i].iter().enumerate() {
                    let apart_in_memory = offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i];
                    prop_assert!(apart_in_memory || a.last < b.first || b.last < a.first);
                }
            }
        }
    }

    #[test]
    fn memory_is_used_again_once_its_lifetime_ends() {
        let chain: Vec<_> = (0..100).map(|step| Lifetime { bytes: ALIGN, first: step, last: step + 1 }).collect();
        assert_eq!(pack(&chain).1, 2 * ALIGN);
    }
}
