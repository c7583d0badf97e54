use std::collections::BTreeMap;

use burn_mesh_scheduler::Routine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::member::Prepared;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A device that hands out addresses and no memory.
#[derive(Clone)]
struct Fake(Arc<Mutex<State>>);

struct State {
    capacity: usize,
    next: u64,
    chunks: BTreeMap<u64, usize>,
    /// Whether work may be queued that nobody has waited for.
    busy: bool,
}

struct FakeChunk(u64, Fake);

impl Chunk for FakeChunk {
    fn address(&self) -> u64 {
        self.0
    }
}

impl Drop for FakeChunk {
    fn drop(&mut self) {
        let mut state = self.1.0.lock();
        assert!(!state.busy || std::thread::panicking(), "a chunk went back under queued work");
        state.chunks.remove(&self.0);
    }
}

impl Hardware for Fake {
    fn shared_chunk_bytes(&self) -> usize {
        64 * MIB
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Box<dyn Chunk>>, Error> {
        let mut state = self.0.lock();
        if state.chunks.values().sum::<usize>() + bytes > state.capacity {
            return Ok(None);
        }
        let address = state.next;
        state.next += bytes as u64;
        state.chunks.insert(address, bytes);
        Ok(Some(Box::new(FakeChunk(address, self.clone()))))
    }

    fn prepare(&self, _: &[&Routine]) -> Result<Vec<Prepared>, Error> {
        Ok(Vec::new())
    }
}

struct Bench {
    device: Fake,
    memory: Memory,
}

impl Bench {
    fn new(cap: usize, capacity: usize) -> Self {
        let device = Fake(Arc::new(Mutex::new(State { capacity, next: 4096, chunks: BTreeMap::new(), busy: false })));
        let info = MemberInfo { device: Device::Cpu, name: String::new(), memory: cap, workspace: 0 };
        Self { memory: Memory::new(0, &info, Arc::new(device.clone())), device }
    }

    fn allocate(&mut self, sizes: &[usize], arena: usize) -> Result<(Vec<Slice>, Slice), Error> {
        self.device.0.lock().busy = true;
        let before = |change| {
            self.device.0.lock().busy &= change == Change::Take;
            Ok(())
        };
        let slices = self.memory.allocate(sizes, arena, &before);
        self.device.0.lock().busy = false;
        slices
    }

    fn run(&mut self, sizes: &[usize], arena: usize) -> Vec<Slice> {
        self.allocate(sizes, arena).unwrap().0
    }

    fn usage(&self) -> pool::Usage {
        self.memory.pool.lock().usage()
    }

    fn check<'a>(&self, slices: impl Iterator<Item = &'a Slice>) {
        let state = self.device.0.lock();
        let mut spans: Vec<_> = slices.filter(|s| s.bytes() > 0).map(|s| (s.address(), s.bytes() as u64)).collect();
        spans.sort_unstable();
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0), "two live slices overlap");
        for &(address, bytes) in &spans {
            let (&start, &size) = state.chunks.range(..=address).next_back().unwrap();
            assert!(address.is_multiple_of(ALIGN as u64) && address + bytes <= start + size as u64);
        }
        let usage = self.usage();
        assert_eq!(usage.live, spans.iter().map(|&(_, bytes)| (bytes as usize).next_multiple_of(ALIGN)).sum());
        assert_eq!(usage.reserved, state.chunks.values().sum());
        assert!(usage.peak_reserved <= self.memory.cap);
    }
}

fn caps() -> impl Strategy<Value = usize> {
    prop::sample::select(vec![64 * KIB, 1000 * KIB + 7, 64 * MIB, 80 << 30])
}

/// Fractions of the cap, spread over many magnitudes.
fn fractions(most: usize) -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec((2.0..20.0f64).prop_map(|bits| (-bits).exp2()), 0..most)
}

fn scale(fractions: &[f64], bytes: usize) -> Vec<usize> {
    fractions.iter().map(|fraction| (fraction * bytes as f64) as usize).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_two_live_slices_overlap_the_cap_holds_and_all_is_returned(
        cap in caps(),
        rounds in prop::collection::vec((fractions(12), 0.0..0.5, prop::collection::vec(any::<usize>(), 0..10)), 1..40),
    ) {
        let mut bench = Bench::new(cap, usize::MAX);
        let mut live: Vec<Slice> = Vec::new();
        for (sizes, arena, drops) in rounds {
            let (kept, arena) = bench.allocate(&scale(&sizes, cap), (arena * cap as f64) as usize).unwrap_or_default();
            live.extend(kept);
            bench.check(live.iter().chain([&arena]));
            for pick in drops.into_iter().take(live.len()) {
                live.swap_remove(pick % live.len());
            }
        }
        drop(live);
        let whole = bench.run(&[cap / ALIGN * ALIGN], 0);
        bench.check(whole.iter());
        let Bench { device, memory } = bench;
        drop(memory);
        prop_assert!(device.0.lock().chunks.is_empty());
    }

    #[test]
    fn a_job_that_needs_95_percent_of_the_cap_fits(cap in caps(), state in fractions(300), saved in fractions(60)) {
        let padded = |sizes: &[usize]| sizes.iter().map(|size| size.next_multiple_of(ALIGN)).sum::<usize>();
        let (state, saved) = (scale(&state, cap / 16), scale(&saved, cap / 4));
        let budget = cap / 100 * 95 / ALIGN * ALIGN;
        prop_assume!(padded(&state) + padded(&saved) + 3 * ALIGN <= budget);
        let mut bench = Bench::new(cap, usize::MAX);
        let state: Vec<_> = state.iter().flat_map(|&size| bench.run(&[size], 0)).collect();
        let mut losses = Vec::new();
        for _ in 0..3 {
            let room = budget - bench.usage().live - padded(&saved);
            let saved = bench.run(&saved, room);
            losses.extend(bench.run(&[4], room - ALIGN));
            drop(saved);
            bench.run(&[], budget - bench.usage().live);
        }
        bench.check(state.iter().chain(&losses));
    }

    #[test]
    fn repeating_steps_stop_calling_the_device(phases in prop::collection::vec((fractions(40), 0.0..1.0), 1..4)) {
        let mut bench = Bench::new(80 << 30, usize::MAX);
        let mut carried = Vec::new();
        let mut taken = Vec::new();
        for _ in 0..12 {
            for (sizes, arena) in &phases {
                carried = bench.run(&scale(sizes, 1 << 30), (arena * 1e9) as usize);
            }
            taken.push(bench.usage().chunks_taken);
        }
        prop_assert_eq!(taken[5], taken[11], "{:?}", taken);
        bench.check(carried.iter());
    }
}

#[test]
fn freed_neighbours_coalesce() {
    let mut bench = Bench::new(128 * MIB, usize::MAX);
    let mut slices = bench.run(&[KIB; 1024], 0);
    let hole = slices[10].address();
    for index in [12, 10, 11] {
        slices[index] = Slice::default();
    }
    assert_eq!(bench.run(&[3 * KIB], 0)[0].address(), hole);
    assert_eq!(bench.usage().chunks_taken, 1);
}

#[test]
fn growing_shapes_do_not_pile_up_chunks() {
    let mut bench = Bench::new(80 << 30, usize::MAX);
    for size in 10..200 {
        bench.run(&[size * 10 * MIB], size * 5 * MIB);
    }
    assert!(bench.usage().peak_reserved < 2 * 200 * 15 * MIB);
}

#[test]
fn a_device_with_less_than_the_cap_gets_its_idle_chunks_back_before_an_error() {
    let mut bench = Bench::new(80 << 30, 100 * MIB);
    bench.run(&[60 * MIB], 0);
    let _held = bench.run(&[50 * MIB, KIB], 0);
    assert!(matches!(bench.allocate(&[60 * MIB], 0), Err(Error::OutOfMemory { .. })));
    assert!(matches!(bench.allocate(&[usize::MAX - 3, 8], 0), Err(Error::OutOfMemory { .. })));
}
