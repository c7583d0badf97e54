//! Chooses how threads share the points of a kernel that has reduced points.

use super::Target;
use super::frame::{Pack, streamed_bytes};
use crate::Kernel;
use crate::analysis::Pass;

const WARP: usize = 32;
const BLOCK: usize = 256;
/// Teams within a warp share a block of this size.
const SHARED_BLOCK: usize = 128;
/// The lanes of a row that a thread holds in registers: in a team of one warp, and in a larger one.
const HELD_IN_WARP: usize = 24;
const HELD_IN_BLOCK: usize = 16;
/// The largest team for a row. It leaves each thread 128 registers.
const ROW_THREADS: usize = 512;
/// What a thread should have in flight in each round of a loop.
const BYTES_PER_ROUND: usize = 64;
/// So many blocks fit at once even at 64 registers a thread, so the parts run in one wave.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

/// A team is `across` threads side by side on kept points, times `down` threads that share the reduced points.
#[derive(Clone, Copy)]
pub struct Team {
    pub pack: Pack,
    /// Packs per thread and round.
    pub packs: usize,
    /// A power of two, a warp at most.
    pub across: usize,
    pub down: usize,
    /// Whether one round covers the reduced points, so that values stay in registers from pass to pass.
    pub resident: bool,
    /// The teams that share each kept point. With more than one, a second stage combines their totals.
    pub parts: usize,
}

impl Team {
    /// Sizes that are not `fixed` get one of few teams, since each team is another text.
    pub fn choose(kernel: &Kernel, passes: &[Pass], target: &Target, fixed: bool) -> Self {
        let mut team =
            if kernel.runs_along_kept() { Self::for_columns(kernel) } else { Self::for_rows(kernel, passes) };
        if !fixed {
            team = team.coarse(kernel);
        }
        if let ([pass], false) = (passes, team.resident) {
            let bytes: usize = pass.reductions.iter().map(|total| kernel.values[total.value].dtype.size()).sum();
            let room = target.workspace_bytes.saturating_sub(size_of::<u64>() * pass.reductions.len());
            let fit = room.checked_div(bytes * kernel.kept).unwrap_or(usize::MAX);
            let fill = BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors / team.blocks(kernel);
            let rounds = kernel.reduced / team.reduced_width() / (team.down * team.packs);
            team.parts = fit.min(fill).min(rounds / 2).max(1);
        }
        team
    }

    /// A team like this one that serves a wide range of sizes.
    fn coarse(self, kernel: &Kernel) -> Self {
        let round = |count: usize| 4usize.pow(count.next_power_of_two().ilog2().div_ceil(2));
        if self.resident {
            let down = if self.down <= WARP { WARP } else { self.down.next_power_of_two() };
            let packs = (kernel.reduced / self.pack.width).div_ceil(down).next_power_of_two();
            return Self { down, packs, ..self };
        }
        let down = if self.pack.along_kept { round(self.down).min(BLOCK / self.across) } else { self.down };
        Self { down, packs: packs_per_round(kernel, self.pack), ..self }
    }

    /// The team of the second stage, whose reduced points are the parts of the first.
    pub fn for_totals(kernel: &Kernel, parts: usize) -> Self {
        let across = kernel.kept.next_power_of_two().min(8);
        let down = parts.div_ceil(4).next_power_of_two().min(2 * BLOCK / across);
        Self { pack: Pack::SINGLE, packs: 4, across, down, resident: false, parts: 1 }
    }

    fn for_rows(kernel: &Kernel, passes: &[Pass]) -> Self {
        let pack = Pack::choose(kernel, false, 0, 1 << kernel.reduced.trailing_zeros());
        let count = kernel.reduced / pack.width;
        let down = if kernel.reduced <= WARP * HELD_IN_WARP {
            count.div_ceil(2).next_power_of_two().min(WARP)
        } else {
            kernel.reduced.div_ceil(HELD_IN_BLOCK).next_multiple_of(WARP)
        };
        if down <= ROW_THREADS {
            return Self { pack, packs: count.div_ceil(down), across: 1, down, resident: true, parts: 1 };
        }
        let rows = kernel.accesses().filter(|(_, layout)| layout.reduced.last().is_some_and(|axis| axis.stride == 1));
        let pitch = rows.filter_map(|(_, layout)| layout.kept.last()).next().map_or(0, |axis| axis.stride);
        let pack = Pack::choose(kernel, false, pitch as usize, usize::MAX);
        // With few rows at work at a time, later passes find them in the cache.
        let down = if passes.len() > 1 { ROW_THREADS } else { BLOCK };
        Self { pack, packs: packs_per_round(kernel, pack), across: 1, down, resident: false, parts: 1 }
    }

    fn for_columns(kernel: &Kernel) -> Self {
        let pack = Pack::choose(kernel, true, 0, 1 << kernel.kept.trailing_zeros());
        let across = (kernel.kept / pack.width).next_power_of_two().min(WARP);
        let down = kernel.reduced.div_ceil(16).next_power_of_two().min(BLOCK / across);
        let packs = packs_per_round(kernel, pack).min(kernel.reduced.div_ceil(down));
        Self { pack, packs, across, down, resident: false, parts: 1 }
    }

    /// The kept points of a pack.
    pub fn kept_width(self) -> usize {
        if self.pack.along_kept { self.pack.width } else { 1 }
    }

    pub fn reduced_width(self) -> usize {
        self.pack.width / self.kept_width()
    }

    pub fn block_threads(self) -> usize {
        if self.across * self.down <= WARP { SHARED_BLOCK } else { self.across * self.down }
    }

    /// The blocks of one part.
    pub fn blocks(self, kernel: &Kernel) -> usize {
        (kernel.kept / self.kept_width()).div_ceil(self.block_threads() / self.down)
    }
}

fn packs_per_round(kernel: &Kernel, pack: Pack) -> usize {
    (BYTES_PER_ROUND / (pack.width * streamed_bytes(kernel).max(2))).clamp(1, 8)
}
