//! The text and the table of one launch, as they are being written.

use std::ops::Range;

use burn_mesh_ir::{DType, Number};

use super::{Binding, Launch, Place, THREADS, expr, library, words};
use crate::Axis;
use crate::analysis::coalesce;

/// In the entry, `group` counts the workgroups and `thread` the threads of each.
pub struct Shader {
    launch: Launch,
    globals: String,
    functions: usize,
    entry: String,
    depth: usize,
}

impl Shader {
    pub fn new(workgroups: usize) -> Self {
        let launch = Launch {
            text: String::new(),
            bindings: Vec::new(),
            workgroups,
            rounds: 0,
            largest: 0,
            needs_f64: false,
            // The library hides values from the compiler behind this zero.
            table: vec![0],
            scalars: Vec::new(),
        };
        let mut shader = Self { launch, globals: String::new(), functions: 0, entry: String::new(), depth: 1 };
        let workgroups = shader.count(workgroups);
        shader.line("let group = id.y * grid.x + id.x;");
        shader.line(format!("if group >= {workgroups} {{ return; }}"));
        shader
    }

    pub fn finish(mut self, rounds: usize) -> Launch {
        let rows = self.launch.table.len().div_ceil(4);
        self.launch.table.resize(4 * rows, 0);
        let own = format!(
            "@group(0) @binding(0) var<uniform> table: array<vec4<u32>, {rows}>;
{}
@compute @workgroup_size({THREADS})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {{
{}}}
",
            self.globals, self.entry
        );
        let text = library::link(own);
        let needs_f64 = text.contains("f64");
        let text = if needs_f64 { format!("enable wgpu_f64;\n{text}") } else { text };
        Launch { needs_f64, text, rounds, ..self.launch }
    }

    /// A `u32` from the table.
    pub fn word(&mut self, value: u32) -> String {
        let at = self.launch.table.len();
        self.launch.table.push(value);
        format!("table[{}].{}", at / 4, ["x", "y", "z", "w"][at % 4])
    }

    pub fn count(&mut self, count: usize) -> String {
        self.reaches(count);
        self.word(count as u32)
    }

    /// Offsets are `u32`s that wrap, so a negative stride needs nothing more.
    pub fn stride(&mut self, stride: isize) -> String {
        self.word(stride as u32)
    }

    pub fn reaches(&mut self, count: usize) {
        self.launch.largest = self.launch.largest.max(count);
    }

    /// In the table it may be infinite, and no compiler can simplify around it.
    pub fn constant(&mut self, number: Number, dtype: DType) -> String {
        let [low, high] = words(number, dtype).map(|word| self.word(word));
        expr::from_words(&low, &high, dtype)
    }

    pub fn scalar(&mut self, slot: usize, dtype: DType) -> String {
        self.launch.scalars.push((self.launch.table.len(), slot, dtype));
        self.constant(Number::Int(0), dtype)
    }

    /// Declares an array over the elements in `reach`. Gives its name, and the element at which the place lies.
    pub fn bind(&mut self, place: Place, dtype: DType, reach: Range<isize>, item: &str) -> (String, String) {
        self.reaches(reach.len());
        let (size, word) = (dtype.size() as isize, self.launch.table.len());
        self.launch.bindings.push(Binding { place, reach: reach.start * size..reach.end * size, word, dtype });
        let number = self.launch.bindings.len();
        self.global(format!("@group(0) @binding({number}) var<storage, read_write> memory{number}: array<{item}>;"));
        (format!("memory{number}"), self.word(0))
    }

    /// The offset of a position that is written in the digits of `axes`.
    pub fn offset(&mut self, axes: &[Axis], position: &str) -> String {
        let axes = coalesce(axes.iter().copied());
        let Some((slowest, rest)) = axes.split_first() else { return "0u".into() };
        let stride = self.stride(slowest.stride);
        if rest.is_empty() {
            return format!("{position} * {stride}");
        }
        let mut text = "(p0: u32) -> u32 {\n  var offset = 0u;\n".to_string();
        for (at, axis) in rest.iter().rev().enumerate() {
            // Below 2^31, this product and shift give the exact quotient.
            let shift = 31 + axis.extent.next_power_of_two().ilog2();
            let factor = self.word((1u128 << shift).div_ceil(axis.extent as u128) as u32);
            let (shift, extent, stride) = (self.word(shift), self.count(axis.extent), self.stride(axis.stride));
            let next = at + 1;
            text += &format!("  let p{next} = u32((u64(p{at}) * u64({factor})) >> {shift});\n");
            text += &format!("  offset += (p{at} - p{next} * {extent}) * {stride};\n");
        }
        let function = self.function("offset", format!("{text}  return offset + p{} * {stride};\n}}", rest.len()));
        format!("{function}({position})")
    }

    /// Declares a function from the text that follows its name, and gives that name.
    pub fn function(&mut self, stem: &str, text: String) -> String {
        self.functions += 1;
        let name = format!("{stem}{}", self.functions);
        self.global(format!("fn {name}{text}"));
        name
    }

    /// Adds a declaration, unless it is there already.
    pub fn global(&mut self, text: String) {
        if !self.globals.contains(&text) {
            self.globals += &format!("{text}\n");
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.entry += &format!("{}{}\n", "  ".repeat(self.depth), line.as_ref());
    }

    pub fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }
}

/// The offsets that the digits of `axes` can reach.
pub fn reach<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> Range<isize> {
    let spans = axes.into_iter().map(|axis| (axis.extent as isize - 1) * axis.stride);
    spans.fold(0..1, |reach, span| reach.start + span.min(0)..reach.end + span.max(0))
}
