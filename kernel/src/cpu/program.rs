//! Compiles a kernel to steps over registers, each of which holds one tile of one value.

use std::ops::Range;

use burn_mesh_ir::{DType, MapOp, Number};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::fold::{self, Fold};
use super::lanes::Class;
use super::memory::{self, Lookup, Transfer, Walk};
use super::ops::{self, Loop};
use crate::analysis::{Pass, is_exact, working_type};
use crate::{Axis, Expr, Kernel, Layout, Level, Store, ValueId};

/// Lanes per register: enough to hide the cost of a step, and few enough to stay in the first cache.
const TILE: usize = 1024;
/// Rows up to this length get a tile of their own, so that no pass computes a value again.
const LONGEST_WHOLE_ROW: usize = 4096;

pub type Register = usize;

/// How the domain is cut. A tile is either whole lines in the faster direction, or a piece of one line.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// Whether the kept position is the faster one.
    pub along_kept: bool,
    pub kept: usize,
    pub reduced: usize,
}

pub struct Step {
    /// Decides the number of lanes.
    pub level: Level,
    /// The register that the step writes. A fold adds to it, and a store leaves it alone.
    pub result: Register,
    pub operands: SmallVec<Register, 3>,
    pub work: Work,
}

pub enum Work {
    Const([u8; 8]),
    Scalar(usize, Class),
    Map(Loop),
    /// `borrow` is the size of an element, if a contiguous tile may be used where it lies.
    Load {
        pointer: usize,
        walk: Walk,
        load: Transfer,
        borrow: Option<usize>,
    },
    /// Fills a register with offsets, or with copies of its operand.
    Expand {
        walk: Walk,
        expand: Transfer,
    },
    Gather {
        pointer: usize,
        walk: Walk,
        gather: Lookup,
        stride: isize,
        bound: usize,
    },
    /// Repeats a kept value for each reduced point of the tile.
    Spread(Transfer),
    /// The second fold combines totals with each other.
    Fold(Fold, Fold),
    Store {
        pointer: usize,
        walk: Walk,
        store: Transfer,
    },
}

pub struct Program {
    pub tiling: Tiling,
    pub registers: usize,
    /// Run once, with a whole tile. Their registers last.
    pub prelude: Vec<Step>,
    /// Run for each tile of kept points.
    pub steps: Vec<Step>,
    /// The steps that repeat for each tile of reduced points.
    pub sweeps: Vec<Range<usize>>,
}

impl Tiling {
    fn of(kernel: &Kernel) -> Self {
        let along_kept = kernel.runs_along_kept();
        let (slow, fast) = if along_kept { (kernel.reduced, kernel.kept) } else { (kernel.kept, kernel.reduced) };
        let whole = if along_kept { TILE } else { LONGEST_WHOLE_ROW };
        let (slow, fast) = if fast <= whole { ((TILE / fast).clamp(1, slow), fast) } else { (1, TILE) };
        let (kept, reduced) = if along_kept { (fast, slow) } else { (slow, fast) };
        Self { along_kept, kept, reduced }
    }

    /// The walk over a domain of `kept` by `reduced` points.
    pub fn walk(self, kept: (&[Axis], usize), reduced: (&[Axis], usize)) -> Walk {
        Walk::new(&if self.along_kept { [reduced, kept] } else { [kept, reduced] })
    }
}

impl Program {
    pub fn new(kernel: &Kernel) -> Self {
        let program = Self { tiling: Tiling::of(kernel), registers: 0, prelude: vec![], steps: vec![], sweeps: vec![] };
        let mut compiler = Compiler { kernel, levels: kernel.levels(), known: FxHashMap::default(), program };
        for pass in kernel.passes() {
            compiler.pass(&pass);
        }
        let stores: Vec<&Store> = kernel.kept_stores().collect();
        compiler.compute(stores.iter().map(|store| store.value), Level::Kept);
        compiler.store(&stores, Level::Kept);
        compiler.program.reuse_registers()
    }

    /// Renames the registers, of which each step had its own, so that few are in use at a time.
    fn reuse_registers(mut self) -> Self {
        let (mut born, mut dies) = (vec![usize::MAX; self.registers], vec![0; self.registers]);
        for (at, step) in self.steps.iter().enumerate() {
            born[step.result] = born[step.result].min(at);
            let sweep = self.sweeps.iter().find(|sweep| sweep.contains(&at));
            for &register in step.operands.iter().chain([&step.result]) {
                // What a sweep takes from before it must outlast all its rounds.
                dies[register] = sweep.filter(|sweep| born[register] < sweep.start).map_or(at, |sweep| sweep.end - 1);
            }
        }
        let mut names = vec![0; self.registers];
        self.prelude.iter().enumerate().for_each(|(name, step)| names[step.result] = name);
        let mut busy_until: Vec<usize> = Vec::new();
        for (at, step) in self.steps.iter().enumerate().filter(|(at, step)| born[step.result] == *at) {
            let free = busy_until.iter().position(|&until| until < at).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(free + 1), 0);
            busy_until[free] = dies[step.result];
            names[step.result] = self.prelude.len() + free;
        }
        for step in self.prelude.iter_mut().chain(&mut self.steps) {
            step.operands.iter_mut().chain([&mut step.result]).for_each(|register| *register = names[*register]);
        }
        self.registers = self.prelude.len() + busy_until.len();
        self
    }
}

struct Compiler<'a> {
    kernel: &'a Kernel,
    levels: Vec<Level>,
    /// The register of a value, at its own level or repeated to a higher one.
    known: FxHashMap<(ValueId, Level), Register>,
    program: Program,
}

impl Compiler<'_> {
    fn pass(&mut self, pass: &Pass) {
        self.compute(pass.roots(), Level::Kept);
        let mut totals = Vec::new();
        for reduction in &pass.reductions {
            let dtype = self.kernel.values[reduction.value].dtype;
            let wide = fold::wide(Class::of(dtype));
            let identity = self.constant(reduction.op.identity(dtype), wide);
            totals.push(self.push(Level::Kept, [identity].into(), repeat(wide, self.kernel.kept)));
        }

        let start = self.program.steps.len();
        self.compute(pass.roots(), Level::Full);
        for (reduction, &result) in pass.reductions.iter().zip(&totals) {
            let class = Class::of(self.kernel.values[reduction.value].dtype);
            let tile = fold::fold(reduction.op, class, self.program.tiling.along_kept);
            let work = Work::Fold(tile, fold::fold(reduction.op, fold::wide(class), true));
            let operands = [self.at(reduction.operand, Level::Full)].into();
            self.program.steps.push(Step { level: Level::Full, result, operands, work });
        }
        self.store(&pass.stores, Level::Full);
        if self.program.tiling.reduced < self.kernel.reduced {
            self.program.sweeps.push(start..self.program.steps.len());
            self.known.retain(|&(value, level), _| level != Level::Full || self.levels[value] == Level::Uniform);
        }

        for (reduction, total) in pass.reductions.iter().zip(totals) {
            let dtype = self.kernel.values[reduction.value].dtype;
            let result = self.cast(total, fold::wide(Class::of(dtype)).dtype(), dtype, Level::Kept);
            self.known.insert((reduction.value, Level::Kept), result);
        }
    }

    /// Computes what the roots need, up to a level.
    fn compute(&mut self, roots: impl Iterator<Item = ValueId>, highest: Level) {
        for (id, needed) in self.kernel.needed(roots).into_iter().enumerate() {
            let level = self.levels[id];
            if needed && level <= highest && !self.known.contains_key(&(id, level)) {
                let register = self.value(id, level);
                self.known.insert((id, level), register);
            }
        }
    }

    fn store(&mut self, stores: &[&Store], level: Level) {
        for &&Store { pointer, ref layout, value } in stores {
            let level = if layout.level() == Level::Uniform { Level::Uniform } else { level };
            let operands = [self.at(value, level.max(self.levels[value]))].into();
            let store = memory::store(self.kernel.pointers[pointer].dtype);
            let work = Work::Store { pointer, walk: self.walk(layout, level), store };
            let result = self.fresh();
            self.program.steps.push(Step { level, result, operands, work });
        }
    }

    fn value(&mut self, id: ValueId, level: Level) -> Register {
        let kernel = self.kernel;
        let dtype = kernel.values[id].dtype;
        let class = Class::of(dtype);
        match kernel.values[id].expr {
            Expr::Const(number) => self.constant(number.to(dtype), class),
            Expr::Scalar(slot) => self.push(level, SmallVec::new(), Work::Scalar(slot, class)),
            Expr::Index(ref layout) => {
                let work = Work::Expand { walk: self.walk(layout, level), expand: memory::offsets() };
                let offsets = self.push(level, SmallVec::new(), work);
                self.cast(offsets, DType::I64, dtype, level)
            }
            Expr::Load { pointer, ref layout } => {
                // One store could overwrite the memory before another has copied it.
                let copied = kernel.stores.iter().any(|store| self.may_pass_on(store.value, id));
                let borrow = (class.dtype() == dtype && !copied).then_some(dtype.size());
                let work = Work::Load { pointer, walk: self.walk(layout, level), load: memory::load(dtype), borrow };
                self.push(level, SmallVec::new(), work)
            }
            Expr::Gather { pointer, ref layout, index, stride, bound } => {
                let indices = self.at(index, level);
                let indices = self.cast(indices, kernel.values[index].dtype, DType::I64, level);
                let (walk, gather) = (self.walk(layout, level), memory::gather(dtype));
                self.push(level, [indices].into(), Work::Gather { pointer, walk, gather, stride, bound })
            }
            Expr::Map(op, ref operands) => self.map(op, operands, dtype, level),
            Expr::Reduce(..) => unreachable!("an earlier pass has computed it"),
        }
    }

    /// Whether `value` may share the register of `source`, as an op that changes nothing does.
    fn may_pass_on(&self, value: ValueId, source: ValueId) -> bool {
        match &self.kernel.values[value].expr {
            Expr::Map(_, operands) if operands.len() == 1 => self.may_pass_on(operands[0], source),
            _ => value == source,
        }
    }

    fn map(&mut self, op: MapOp, operands: &[ValueId], dtype: DType, level: Level) -> Register {
        let from = self.kernel.values[operands[operands.len() - 1]].dtype;
        let mut registers: SmallVec<Register, 3> = operands.iter().map(|&operand| self.at(operand, level)).collect();
        if op == MapOp::Cast {
            return self.cast(registers[0], from, dtype, level);
        }
        let working = working_type(op, from);
        registers.iter_mut().for_each(|register| *register = self.cast(*register, from, working, level));
        let Some(run) = ops::map(op, working) else { return registers[0] };
        let result = self.push(level, registers, Work::Map(run));
        match ops::narrow(dtype) {
            _ if working != from => self.cast(result, working, dtype, level),
            Some(narrow) if !is_exact(op, dtype) => self.push(level, [result].into(), Work::Map(narrow)),
            _ => result,
        }
    }

    fn cast(&mut self, register: Register, from: DType, to: DType, level: Level) -> Register {
        ops::cast(from, to).into_iter().fold(register, |last, run| self.push(level, [last].into(), Work::Map(run)))
    }

    fn constant(&mut self, number: Number, class: Class) -> Register {
        self.push(Level::Uniform, SmallVec::new(), Work::Const(class.bytes(number)))
    }

    /// The register that holds a computed value once for each point of a level.
    fn at(&mut self, id: ValueId, level: Level) -> Register {
        let own = self.levels[id];
        // The whole tile of a uniform value serves both higher levels.
        let level = if level > own { Level::Full } else { own };
        if let Some(&register) = self.known.get(&(id, level)) {
            return register;
        }
        let (operands, class) = ([self.known[&(id, own)]].into(), Class::of(self.kernel.values[id].dtype));
        let result = self.fresh();
        if own == Level::Uniform {
            let work = repeat(class, self.program.tiling.kept * self.program.tiling.reduced);
            self.program.prelude.push(Step { level, result, operands, work });
        } else {
            let work = Work::Spread(memory::load(class.dtype()));
            self.program.steps.push(Step { level, result, operands, work });
        }
        self.known.insert((id, level), result);
        result
    }

    fn walk(&self, layout: &Layout, level: Level) -> Walk {
        let reduced = if level == Level::Full { self.kernel.reduced } else { 1 };
        self.program.tiling.walk((&layout.kept, self.kernel.kept), (&layout.reduced, reduced))
    }

    fn push(&mut self, level: Level, operands: SmallVec<Register, 3>, work: Work) -> Register {
        let result = self.fresh();
        let steps = if level == Level::Uniform { &mut self.program.prelude } else { &mut self.program.steps };
        steps.push(Step { level, result, operands, work });
        result
    }

    fn fresh(&mut self) -> Register {
        self.program.registers += 1;
        self.program.registers - 1
    }
}

/// Copies the operand's first lane to as many as `lanes` lanes.
fn repeat(class: Class, lanes: usize) -> Work {
    Work::Expand { walk: Walk::new(&[(&[], lanes)]), expand: memory::load(class.dtype()) }
}
