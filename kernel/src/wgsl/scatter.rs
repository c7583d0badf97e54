//! Scatters. A column is one (outer, inner) position. Each element of the target belongs to one thread, which
//! applies its values in order.

use burn_mesh_ir::DType;

use super::expr::{apply, cast};
use super::shader::Shader;
use super::view::{Usage, View};
use super::{Launch, Place, THREADS, Target};
use crate::Scatter;

/// The entries of one launch. Drivers end a shader that loops for too long.
const ENTRIES: usize = 1 << 14;
/// The entries that a workgroup sifts at a time, with a bit for each.
const CHUNK: usize = 2048;

/// The launches of a scatter, whose addresses are `[target, index, values]`.
pub fn scatter(scatter: &Scatter, target: &Target) -> Vec<Launch> {
    (0..scatter.count).step_by(ENTRIES).map(|first| launch(scatter, target, first)).collect()
}

fn launch(scatter: &Scatter, target: &Target, first: usize) -> Launch {
    let &Scatter { outer, size, count, inner, per_element, combine, dtype, index } = scatter;
    let (columns, end) = (outer * inner, count.min(first + ENTRIES));
    let (strips, by_rows) = (columns.div_ceil(THREADS), !per_element || columns == 1);
    // Every workgroup reads the whole index, so there are only enough of them to fill the device.
    let buckets = if by_rows { (4 * target.workgroups / strips).clamp(1, size.min(count)) } else { 1 };
    let mut shader = Shader::new(strips * buckets);
    let indices = if by_rows { count } else { columns * count };
    let tensors = [(0, dtype, columns * size), (1, index, indices), (2, dtype, columns * count)];
    let [base, rows, values] = tensors.map(|(at, dtype, elements)| {
        let usage = Usage { is_vector: false, is_written: at == 0 };
        View::new(&mut shader, Place::Address(at), dtype, 0..elements as isize, usage)
    });
    let rounds = end - first;
    let [columns, strips, buckets, size, count, inner, first, end] =
        [columns, strips, buckets, size, count, inner, first, end].map(|count| shader.count(count));

    // A row out of range comes out as the size.
    let row = cast(&format!("{}(at)", rows.load), index, DType::U64);
    shader.global(format!("fn row_at(at: u32) -> u32 {{ return u32(min({row}, u64({size}))); }}"));
    let combined = combine.map_or("value".into(), |op| apply(op.map(), dtype, dtype, &["old", "value"]));
    shader.global(format!(
        "fn put(to: u32, at: u32) {{ let old = {}(to); let value = {}(at); {}(to, {combined}); }}",
        base.load, values.load, base.store
    ));
    shader.line(format!("let column = group % {strips} * {THREADS}u + thread;"));
    shader.line(format!("let to = column / {inner} * {size} * {inner} + column % {inner};"));
    shader.line(format!("let at = column / {inner} * {count} * {inner} + column % {inner};"));
    let put = format!("put(to + row * {inner}, at + entry * {inner});");
    if !by_rows {
        shader.line(format!("if column >= {columns} {{ return; }}"));
        shader.open(format!("for (var entry = {first}; entry < {end}; entry++)"));
        shader.line(format!("let row = row_at(at + entry * {inner});"));
        shader.line(format!("if row < {size} {{ {put} }}"));
        shader.close();
        return shader.finish(rounds);
    }

    // A workgroup owns the rows of one bucket. It marks the entries that fall into it, and then applies them.
    let words = CHUNK / 32;
    shader.global(format!("var<workgroup> marks: array<atomic<u32>, {words}>;"));
    shader.line(format!(
        "for (var chunk = {first}; chunk < {end}; chunk += {CHUNK}u) {{
    let entries = min({end} - chunk, {CHUNK}u);
    if thread < {words}u {{ atomicStore(&marks[thread], 0u); }}
    workgroupBarrier();
    for (var entry = thread; entry < entries; entry += {THREADS}u) {{
      let row = row_at(chunk + entry);
      if row < {size} && row % {buckets} == group / {strips} {{ atomicOr(&marks[entry >> 5u], 1u << (entry & 31u)); }}
    }}
    workgroupBarrier();
    for (var word = 0u; word * 32u < entries && column < {columns}; word++) {{
      for (var bits = atomicLoad(&marks[word]); bits != 0u; bits &= bits - 1u) {{
        let entry = chunk + word * 32u + firstTrailingBit(bits);
        let row = row_at(entry);
        {put}
      }}
    }}
    workgroupBarrier();
  }}"
    ));
    shader.finish(rounds)
}
