//! The expression generator: prints a kernel's values and stores for the pack at positions `k` and `r`.

use burn_mesh_ir::DType;

use super::Place;
use super::expr::{apply, cast, lane};
use super::shader::{Shader, reach};
use super::view::{Usage, VECTOR, View, aligns_vectors};
use crate::analysis::{Axes, coalesce};
use crate::{Axis, Expr, Kernel, Layout, Level, Store, ValueId};

/// In a smaller domain, packs would only make the text longer.
const LEAST_PACKED: usize = 1 << 12;

/// The neighbouring points that a thread takes at a time. In each layout they lie within the fastest digit.
#[derive(Clone, Copy)]
pub struct Pack {
    pub along_kept: bool,
    pub width: usize,
}

impl Pack {
    pub fn choose(kernel: &Kernel, along_kept: bool) -> Self {
        let pack = Self { along_kept, width: VECTOR };
        let loads = kernel.values.iter().filter_map(|value| value.expr.layout());
        let layouts = loads.chain(kernel.stores.iter().map(|store| &store.layout));
        let mut extents = layouts.filter_map(|layout| pack.split(layout).0).map(|axis| axis.extent);
        let whole = if along_kept { kernel.kept } else { kernel.reduced };
        let fits = whole.is_multiple_of(VECTOR) && extents.all(|extent| extent.is_multiple_of(VECTOR));
        let is_large = kernel.kept.saturating_mul(kernel.reduced) >= LEAST_PACKED;
        Self { along_kept, width: if fits && is_large { VECTOR } else { 1 } }
    }

    /// The kept points of a pack.
    pub fn kept_width(self) -> usize {
        if self.along_kept { self.width } else { 1 }
    }

    pub fn reduced_width(self) -> usize {
        self.width / self.kept_width()
    }

    /// The digit that the lanes run along, and the others.
    fn split(self, layout: &Layout) -> (Option<Axis>, Axes) {
        let (kept, reduced) = (coalesce(layout.kept.iter().copied()), coalesce(layout.reduced.iter().copied()));
        let (mut along, across) = if self.along_kept { (kept, reduced) } else { (reduced, kept) };
        (along.pop(), along.into_iter().chain(across).collect())
    }

    /// The distance between the elements of two lanes.
    fn stride(self, layout: &Layout) -> isize {
        self.split(layout).0.filter(|_| self.width > 1).map_or(0, |axis| axis.stride)
    }
}

pub struct Body<'a> {
    pub shader: Shader,
    pub kernel: &'a Kernel,
    pub pack: Pack,
    /// Where each pointer leads.
    places: &'a [Place],
    views: Vec<Option<View>>,
    levels: Vec<Level>,
    /// For each value, its lanes: none while it is out of scope, and one if they are all the same.
    lanes: Vec<usize>,
}

impl<'a> Body<'a> {
    pub fn new(kernel: &'a Kernel, places: &'a [Place], pack: Pack, workgroups: usize) -> Self {
        let (views, lanes) = (vec![None; places.len()], vec![0; kernel.values.len()]);
        let mut shader = Shader::new(workgroups);
        shader.reaches(kernel.kept.max(kernel.reduced));
        Self { shader, kernel, pack, places, views, levels: kernel.levels(), lanes }
    }

    pub fn value(&self, id: ValueId, lane: usize) -> String {
        format!("v{id}_{}", lane.min(self.lanes[id] - 1))
    }

    /// Prints the values up to one level that the roots need.
    pub fn compute(&mut self, roots: impl IntoIterator<Item = ValueId>, level: Level) {
        for (id, needed) in self.kernel.needed(roots).into_iter().enumerate() {
            if needed && self.levels[id] <= level && self.lanes[id] == 0 {
                let lanes = self.expressions(id);
                self.define(id, lanes);
            }
        }
    }

    pub fn define(&mut self, id: ValueId, lanes: Vec<String>) {
        self.lanes[id] = lanes.len();
        lanes.iter().enumerate().for_each(|(at, text)| self.shader.line(format!("let v{id}_{at} = {text};")));
    }

    /// Ends the loop over the reduced points, whose values go out of scope with it.
    pub fn close_pass(&mut self) {
        self.shader.close();
        (0..self.lanes.len()).filter(|&id| self.levels[id] == Level::Full).for_each(|id| self.lanes[id] = 0);
    }

    pub fn store(&mut self, &Store { pointer, ref layout, value }: &Store) {
        let View { store, is_vector, .. } = self.view(pointer, layout, None, true);
        let offsets = self.offsets(&format!("to{pointer}"), layout);
        if is_vector {
            let lanes: Vec<String> = (0..VECTOR).map(|lane| self.value(value, lane)).collect();
            return self.shader.line(format!("{store}({}, vec4({}));", offsets[0], lanes.join(", ")));
        }
        for (lane, offset) in offsets.iter().enumerate() {
            let line = format!("{store}({offset}, {});", self.value(value, lane));
            self.shader.line(if layout.level() == Level::Uniform { format!("if k == 0u {{ {line} }}") } else { line });
        }
    }

    fn expressions(&mut self, id: ValueId) -> Vec<String> {
        let kernel = self.kernel;
        let dtype = kernel.values[id].dtype;
        match kernel.values[id].expr {
            Expr::Const(number) => vec![self.shader.constant(number, dtype)],
            Expr::Scalar(slot) => vec![self.shader.scalar(slot, dtype)],
            Expr::Index(ref layout) => {
                self.shader.reaches(reach(layout.kept.iter().chain(&layout.reduced)).len());
                let offsets = self.offsets(&format!("at{id}"), layout);
                offsets.iter().map(|at| cast(&format!("bitcast<i32>({at})"), DType::I32, dtype)).collect()
            }
            Expr::Load { pointer, ref layout } => {
                let view = self.view(pointer, layout, None, false);
                let offsets = self.offsets(&format!("at{id}"), layout);
                self.load(id, &view, &offsets)
            }
            Expr::Gather { bound: 0, .. } => vec![format!("{}()", lane(dtype))],
            Expr::Gather { pointer, ref layout, index, stride, bound } => {
                self.gather(id, pointer, layout, index, Axis { extent: bound, stride })
            }
            Expr::Map(op, ref operands) => {
                let from = kernel.values[operands[operands.len() - 1]].dtype;
                let one = |lane| {
                    let texts: Vec<String> = operands.iter().map(|&operand| self.value(operand, lane)).collect();
                    apply(op, from, dtype, &texts.iter().map(String::as_str).collect::<Vec<_>>())
                };
                (0..operands.iter().map(|&operand| self.lanes[operand]).max().unwrap_or(1)).map(one).collect()
            }
            Expr::Reduce(..) => unreachable!("the template defines it when its pass ends"),
        }
    }

    /// An index out of range loads from row zero, and yields zero.
    fn gather(&mut self, id: ValueId, pointer: usize, layout: &Layout, index: ValueId, rows: Axis) -> Vec<String> {
        let (count, values) = (self.lanes[index], &self.kernel.values);
        let (zero, index_type) = (lane(values[id].dtype), values[index].dtype);
        let view = self.view(pointer, layout, Some((rows, count > 1)), false);
        let (bound, stride) = (self.shader.count(rows.extent), self.shader.stride(rows.stride));
        for at in 0..count {
            let row = cast(&self.value(index, at), index_type, DType::U64);
            self.shader.line(format!("let inside{id}_{at} = ({row} < u64({bound}));"));
            self.shader.line(format!("let row{id}_{at} = select(0u, u32({row}), inside{id}_{at}) * {stride};"));
        }
        let offsets = self.offsets(&format!("at{id}"), layout);
        let offset = |at: usize| format!("{} + row{id}_{}", offsets[at % offsets.len()], at % count);
        let offsets: Vec<String> = (0..offsets.len().max(count)).map(offset).collect();
        let loads = self.load(id, &view, &offsets).into_iter().enumerate();
        loads.map(|(at, load)| format!("select({zero}(), {load}, inside{id}_{})", at % count)).collect()
    }

    fn load(&mut self, id: ValueId, view: &View, offsets: &[String]) -> Vec<String> {
        if !view.is_vector {
            return offsets.iter().map(|offset| format!("{}({offset})", view.load)).collect();
        }
        self.shader.line(format!("let vector{id} = {}({});", view.load, offsets[0]));
        (0..VECTOR).map(|lane| format!("vector{id}[{lane}]")).collect()
    }

    /// The offset of each lane, or of one if they are all the same.
    fn offsets(&mut self, name: &str, layout: &Layout) -> Vec<String> {
        let (kept, reduced) = (self.shader.offset(&layout.kept, "k"), self.shader.offset(&layout.reduced, "r"));
        self.shader.line(format!("let {name} = {kept} + {reduced};"));
        if self.pack.stride(layout) == 0 {
            return vec![name.into()];
        }
        let stride = self.shader.stride(self.pack.stride(layout));
        (0..self.pack.width).map(|lane| format!("{name} + {lane}u * {stride}")).collect()
    }

    /// A gather also gives the rows that it looks up, and whether its lanes look up different ones.
    fn view(&mut self, pointer: usize, layout: &Layout, lookup: Option<(Axis, bool)>, is_written: bool) -> View {
        let (element, rows) = (self.kernel.pointers[pointer], lookup.map(|(rows, _)| rows));
        let strides = self.pack.split(layout).1.into_iter().chain(rows).map(|axis| axis.stride);
        let is_together = self.pack.stride(layout) == 1 && lookup.is_none_or(|(_, differ)| !differ);
        let usage = Usage { is_vector: is_together && aligns_vectors(element, strides), is_written };
        let reach = reach(layout.kept.iter().chain(&layout.reduced).chain(&rows));
        let bind = || View::new(&mut self.shader, self.places[pointer], element.dtype, reach, usage);
        self.views[pointer].get_or_insert_with(bind).clone()
    }
}
