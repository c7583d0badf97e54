//! The template without reduced points.

use super::body::Body;
use super::frame::{Frame, Pack, streamed_bytes};
use super::sizes::{Size, Sizes};
use super::{Launch, Source, Target};
use crate::analysis::coalesce;
use crate::{Kernel, Level};

const THREADS: usize = 256;
/// What a thread should have in flight to hide the latency of memory.
const BYTES_PER_THREAD: usize = 32;
/// Where a tensor is transposed, a block takes this many lines, and a warp a quarter of them.
const TILE_LINES: usize = 32;
const TILE_PACKS: usize = THREADS / TILE_LINES;

pub fn print(kernel: &Kernel, target: &Target, sizes: &Sizes, source: &mut Source) {
    let kept = kernel.kept;
    let line = transposed_line(kernel);
    let pack = Pack::choose(kernel, true, 0, line.map_or(kept, |line| 1 << line.trailing_zeros()));
    let (width, count) = (pack.width, kept / pack.width);
    let mut body = Body::new(kernel, sizes);

    let (packs, blocks) = if let Some(line) = line {
        let (lines, across) = (kept / line, line / width);
        let blocks = lines.div_ceil(TILE_LINES) * across.div_ceil(TILE_PACKS);
        let [line, lines, across, tiles] = [line, lines, across, across.div_ceil(TILE_PACKS)].map(Size);
        // Both the lines and the packs of a warp fill whole sectors of memory.
        body.line("const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
        body.line(format!(
            "const Position line = (Position)(blockIdx.x / {tiles}) * {TILE_LINES} + warp / 2 * 8 + lane / 4;"
        ));
        body.line(format!(
            "const Position at = (Position)(blockIdx.x % {tiles}) * {TILE_PACKS} + warp % 2 * 4 + lane % 4;"
        ));
        body.line(format!("const bool ok[1] = {{line < {lines} && at < {across}}};"));
        body.line(format!("const Position k[1] = {{ok[0] ? line * {line} + at * {width} : 0}};"));
        (1, blocks)
    } else {
        let wanted = BYTES_PER_THREAD / (width * streamed_bytes(kernel).max(2));
        let packs = wanted.min(count / (8 * THREADS * target.multiprocessors.max(1))).clamp(1, 8);
        body.line(format!("const Position first = (Position)blockIdx.x * {} + threadIdx.x;", packs * THREADS));
        body.line(format!("bool ok[{packs}]; EACH(u, {packs}) ok[u] = first + u * {THREADS} < {};", Size(count)));
        body.line(format!(
            "Position k[{packs}]; EACH(u, {packs}) k[u] = ok[u] ? (first + u * {THREADS}) * {width} : 0;"
        ));
        (packs, count.div_ceil(packs * THREADS))
    };

    // The points that fill no pack come first, while no value of the packs is in scope.
    if !kept.is_multiple_of(width) {
        body.block(format!("if (blockIdx.x == 0 && threadIdx.x < {} - {})", Size(kept), Size(count * width)), |body| {
            body.line(format!("const Position last = {} + threadIdx.x;", Size(count * width)));
            store_kept(body, Frame { kept: "last", ..Frame::POINT });
        });
    }
    store_kept(&mut body, Frame { pack, packs, kept: "k[u]", reduced: "0", guard: "ok[u]" });
    body.finish(source, Launch::new(sizes.entry("pointwise", format_args!("{kept}")), [blocks, 1], THREADS), true);
}

/// Prints the stores that happen once per kept point, after all their loads.
pub fn store_kept(body: &mut Body, frame: Frame) {
    let kernel = body.kernel;
    body.compute(kernel.kept_stores().map(|store| store.value), Level::Kept, frame);
    kernel.kept_stores().for_each(|store| body.store(store, frame));
}

/// If some tensor is contiguous only along a slower digit, the number of points per count of that digit.
fn transposed_line(kernel: &Kernel) -> Option<usize> {
    kernel.accesses().find_map(|(_, layout)| {
        let axes = coalesce(layout.kept.iter().copied());
        let unit = axes.iter().rposition(|axis| axis.stride == 1 && axis.extent >= 8)?;
        let line: usize = axes[unit + 1..].iter().map(|axis| axis.extent).product();
        (axes.last()?.stride.abs() > 1 && line >= 32).then_some(line)
    })
}
