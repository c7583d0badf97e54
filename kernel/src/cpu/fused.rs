//! Interprets a fused kernel one tile at a time.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use burn_mesh_ir::Number;
use smallvec::SmallVec;

use super::memory::{Stretch, Walk};
use super::program::{Program, Step, Work};
use super::{Shared, share};
use crate::{Axis, Kernel, Level};

/// A kernel with one pass and fewer tiles of kept points than this also shares out its reduced points.
const JOBS: usize = 64;
/// Such a share is worth its partial totals from this many tiles on.
const TILES_PER_PART: usize = 32;

/// A kernel, ready to run on the CPU.
pub struct Fused {
    program: Program,
    kept: usize,
    reduced: usize,
    /// The number of parts that the reduced points are cut into.
    parts: usize,
    /// Repeat a kept value over a whole tile, and over the last, which may have fewer reduced points.
    spreads: [Walk; 2],
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "used through pointers")] [u8; 64]);

thread_local! {
    static REGISTERS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

impl Fused {
    pub fn new(kernel: &Kernel) -> Self {
        let program = Program::new(kernel);
        let (tiling, &Kernel { kept, reduced, .. }) = (program.tiling, kernel);
        let most = if program.sweeps.len() == 1 { JOBS / kept.div_ceil(tiling.kept) } else { 1 };
        let parts = most.min(reduced / tiling.reduced / TILES_PER_PART).max(1);
        let lanes = [Axis { extent: tiling.kept, stride: 1 }];
        let spreads = [tiling.reduced, reduced % tiling.reduced].map(|len| tiling.walk((&lanes, 1), (&[], len)));
        Self { program, kept, reduced, parts, spreads }
    }

    /// Runs the kernel with one address for each of its pointers, and one number for each of its scalars.
    ///
    /// # Safety
    ///
    /// Each address must be aligned for its type and valid at every offset that the kernel can reach from it.
    /// Memory that is stored to overlaps no other, except as `Template::Pointwise` allows, and no other
    /// thread uses it meanwhile.
    pub unsafe fn run(&self, pointers: &[*mut u8], scalars: &[Number]) {
        let Program { tiling, steps, sweeps, .. } = &self.program;
        let (pointers, tiles) = (Shared(pointers), self.kept.div_ceil(tiling.kept));
        let cost = self.kept * self.reduced * steps.len();
        let each_job = |jobs: usize, cost: usize, work: &(dyn Fn(&mut Machine, usize) + Sync)| {
            share(jobs, cost, &|jobs| {
                // SAFETY: the caller vouches for the addresses.
                let mut machine = unsafe { Machine::new(self, pointers.get(), scalars) };
                jobs.for_each(|job| work(&mut machine, job));
                REGISTERS.set(machine.memory);
            })
        };
        if self.parts == 1 {
            return each_job(tiles, cost, &|machine, tile| {
                machine.enter(tile);
                let mut done = 0;
                for sweep in sweeps {
                    machine.run(&steps[done..sweep.start]);
                    machine.sweep(&steps[sweep.clone()], 0..self.reduced.div_ceil(tiling.reduced));
                    done = sweep.end;
                }
                machine.run(&steps[done..]);
            });
        }

        let (before, sweep, after) = (&steps[..sweeps[0].start], &steps[sweeps[0].clone()], &steps[sweeps[0].end..]);
        let folds: Vec<_> = (sweep.iter())
            .filter_map(|step| if let Work::Fold(_, merge) = step.work { Some((step.result, merge)) } else { None })
            .collect();
        let mut partials = vec![0u64; tiles * self.parts * folds.len() * tiling.kept];
        let partials = Shared(partials.as_mut_ptr());
        let partial = |job: usize, fold: usize| partials.get().wrapping_add((job * folds.len() + fold) * tiling.kept);
        each_job(tiles * self.parts, cost, &|machine, job| {
            let (part, rounds) = (job % self.parts, self.reduced.div_ceil(tiling.reduced));
            machine.enter(job / self.parts);
            machine.run(before);
            machine.sweep(sweep, part * rounds / self.parts..(part + 1) * rounds / self.parts);
            for (fold, &(totals, _)) in folds.iter().enumerate() {
                // SAFETY: each job and fold has its own place for a tile's totals.
                unsafe { partial(job, fold).copy_from(machine.register(totals).cast(), machine.kept.len()) }
            }
        });
        each_job(tiles, self.kept * self.parts, &|machine, tile| {
            machine.enter(tile);
            machine.run(before);
            let kept = machine.kept.len();
            for job in tile * self.parts..(tile + 1) * self.parts {
                for (fold, &(totals, merge)) in folds.iter().enumerate() {
                    // SAFETY: both hold one wide lane per kept point.
                    unsafe { merge(machine.register(totals), partial(job, fold).cast(), kept, kept) }
                }
            }
            machine.run(after);
        });
    }
}

/// One thread's registers, and the tile that they hold.
struct Machine<'a> {
    fused: &'a Fused,
    pointers: &'a [*mut u8],
    scalars: &'a [Number],
    memory: Vec<CacheLine>,
    /// Cache lines from one register to the next.
    pitch: usize,
    /// Where each register's lanes are: in the register, or in the memory that a load borrowed.
    lanes: SmallVec<*mut u8, 32>,
    kept: Range<usize>,
    reduced: Range<usize>,
}

impl<'a> Machine<'a> {
    /// # Safety
    ///
    /// The addresses must be as `Fused::run` demands, for as long as the machine lives.
    unsafe fn new(fused: &'a Fused, pointers: &'a [*mut u8], scalars: &'a [Number]) -> Self {
        let Program { tiling, registers, ref prelude, .. } = fused.program;
        // An odd pitch keeps the registers from competing for the same sets of the cache.
        let pitch = (tiling.kept * tiling.reduced * size_of::<u64>()).div_ceil(size_of::<CacheLine>()) | 1;
        let mut memory = REGISTERS.take();
        memory.resize(memory.len().max(registers * pitch), CacheLine([0; 64]));
        let lanes = std::iter::repeat_n(ptr::null_mut(), registers).collect();
        let (kept, reduced) = (0..tiling.kept, 0..tiling.reduced);
        let mut machine = Self { fused, pointers, scalars, memory, pitch, lanes, kept, reduced };
        machine.run(prelude);
        machine
    }

    fn register(&mut self, register: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(register * self.pitch).cast()
    }

    fn enter(&mut self, tile: usize) {
        let kept = self.fused.program.tiling.kept;
        self.kept = tile * kept..self.fused.kept.min((tile + 1) * kept);
    }

    fn sweep(&mut self, steps: &[Step], tiles: Range<usize>) {
        let reduced = self.fused.program.tiling.reduced;
        for tile in tiles {
            self.reduced = tile * reduced..self.fused.reduced.min((tile + 1) * reduced);
            self.run(steps);
        }
    }

    fn run(&mut self, steps: &[Step]) {
        let Fused { kept, reduced, ref spreads, program: Program { tiling, .. }, .. } = *self.fused;
        let first = match tiling.along_kept {
            true => self.reduced.start * kept + self.kept.start,
            false => self.kept.start * reduced + self.reduced.start,
        };
        for step in steps {
            let (start, len) = match step.level {
                Level::Uniform => (0, 1),
                Level::Kept => (self.kept.start, self.kept.len()),
                Level::Full => (first, self.kept.len() * self.reduced.len()),
            };
            let operands = [0, 1, 2].map(|at| step.operands.get(at).map_or(ptr::null_mut(), |&name| self.lanes[name]));
            let mut result = self.register(step.result);
            // SAFETY: a register holds a whole tile of the widest lanes, and the program gives each step
            // operands of its classes and a result apart from them. `new` vouches for the addresses.
            unsafe {
                match step.work {
                    Work::Const(bytes) => result.cast::<[u8; 8]>().write(bytes),
                    Work::Scalar(slot, class) => result.cast::<[u8; 8]>().write(class.bytes(self.scalars[slot])),
                    Work::Map(run) => run(result, operands.map(<*mut u8>::cast_const), len),
                    Work::Load { pointer, ref walk, load, borrow } => {
                        let stretch = Stretch { walk, start, len };
                        match borrow.and_then(|size| Some(stretch.contiguous()? * size as isize)) {
                            Some(bytes) => result = self.pointers[pointer].offset(bytes),
                            None => load(result, self.pointers[pointer], stretch),
                        }
                    }
                    Work::Expand { ref walk, expand } => expand(result, operands[0], Stretch { walk, start, len }),
                    Work::Gather { pointer, ref walk, gather, stride, bound } => {
                        let stretch = Stretch { walk, start, len };
                        gather(result, self.pointers[pointer], stretch, operands[0].cast(), stride, bound)
                    }
                    Work::Spread(load) => {
                        let walk = &spreads[usize::from(self.reduced.len() < tiling.reduced)];
                        load(result, operands[0], Stretch { walk, start: 0, len })
                    }
                    Work::Fold(fold, _) => fold(result, operands[0], self.kept.len(), len),
                    // Every tile would write a uniform store's one element, so it is left to the first.
                    Work::Store { .. } if step.level == Level::Uniform && self.kept.start > 0 => {}
                    Work::Store { pointer, ref walk, store } => {
                        store(operands[0], self.pointers[pointer], Stretch { walk, start, len })
                    }
                }
            }
            self.lanes[step.result] = result;
        }
    }
}
