//! Fits the scatter kernels of `scatter.cuh` to one job.

use super::expr::{apply, lane};
use super::sizes::{PARAMETERS, Size, Sizes};
use super::{Launch, PRELUDE, Source, Target, position_type};
use crate::Scatter;

const THREADS: usize = 256;
/// Entries whose loads are in flight together.
const BATCH: usize = 16;
/// Every block reads the whole index, so there are only enough of them to fill the device.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

/// The source of a scatter, whose addresses are `[target, index, values]`.
pub fn scatter(scatter: &Scatter, target: &Target, sizes: &Sizes) -> Source {
    let &Scatter { outer, size, count, inner, dtype, index, .. } = scatter;
    let columns = outer * inner;
    let strips = columns.div_ceil(THREADS);
    let (kernel, buckets) = if scatter.per_element && columns > 1 {
        ("scatter_elements", 1)
    } else {
        ("scatter_rows", (BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors / strips).clamp(1, size))
    };
    let entry = sizes.entry(kernel, format_args!("{outer}x{count}x{inner}_into_{size}"));
    let combined = scatter.combine.map_or("b".into(), |op| apply(op.map(), dtype, dtype, &["a", "b"]));
    let (lane, position, batch) = (
        lane(dtype),
        position_type(columns * size.max(count)),
        if sizes.are_fixed() { BATCH.min(count) } else { BATCH },
    );
    let extents = [size, count, inner, columns, buckets].map(|extent| format!("(Position){}", Size(extent))).join(", ");
    let draft = format!(
        "{PRELUDE}
typedef {dtype} Element;
typedef {lane} Lane;
typedef {index} Index;
typedef {position} Position;
constexpr int THREADS = {THREADS}, BATCH = {batch};
INLINE Lane combine(Lane a, Lane b) {{ return {combined}; }}

{kernels}
extern \"C\" __global__ void __launch_bounds__(THREADS)
{entry}(Element* __restrict__ target, const Index* __restrict__ index, const Element* __restrict__ values, u8*{PARAMETERS}) {{
  Job{{{extents}}}.{kernel}(target, index, values);
}}
",
        kernels = include_str!("scatter.cuh"),
    );
    let (text, sizes) = sizes.finish(&draft);
    Source { text, sizes, launches: vec![Launch::new(entry, [strips, buckets], THREADS)] }
}
