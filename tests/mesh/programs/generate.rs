//! Writes random programs. Each op is tried on flex, and kept only if its result is small and stable.

use burn::prelude::*;
use burn::tensor::ops::{InterpolateMode, PadMode};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::machine::Machine;
use super::op::{Compare, Dims, Id, Kind, Layer, Logic, Math, Move, Op, Span, Unary};
use super::stable::is_stable;

const OPS: usize = 60;
const EXTENTS: [usize; 7] = [1, 1, 2, 3, 4, 5, 7];
const MAX_ELEMENTS: usize = 400;
/// Larger values would magnify rounding, and could overflow.
const MAX_VALUE: f64 = 30.0;

pub fn generate(seed: u64) -> Vec<Op> {
    let mut writer = Writer { rng: StdRng::seed_from_u64(seed), machine: Machine::new(Device::flex()), ops: vec![] };
    let dims = writer.dims();
    writer.push(Op::Weight(dims));
    while writer.ops.len() < OPS {
        let (machine, length) = (writer.machine.clone(), writer.ops.len());
        if writer.extend().is_none() {
            writer.machine = machine;
            writer.ops.truncate(length);
        }
    }
    writer.ops
}

struct Writer {
    rng: StdRng,
    machine: Machine,
    ops: Vec<Op>,
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there is a choice").clone()
    }

    fn dim(&mut self) -> usize {
        self.rng.random_range(0..3)
    }

    fn dims(&mut self) -> Dims {
        [(); 3].map(|()| self.pick(&EXTENTS))
    }

    /// `dims` with a new extent along `dim`.
    fn resized(&mut self, mut dims: Dims, dim: usize) -> Dims {
        dims[dim] = self.pick(&EXTENTS);
        dims
    }

    /// Extents that `dims` broadcasts to.
    fn widened(&mut self, dims: Dims) -> Dims {
        dims.map(|extent| if extent == 1 { self.pick(&EXTENTS) } else { extent })
    }

    /// Extents that broadcast with `dims`, in either direction.
    fn broadcastable(&mut self, dims: Dims) -> Dims {
        dims.map(|extent| if extent == 1 { self.pick(&EXTENTS) } else { self.pick(&[extent, extent, 1]) })
    }

    fn spans(&mut self, dims: Dims) -> [Span; 3] {
        dims.map(|extent| {
            let start = self.rng.random_range(0..extent);
            let part = Span(start, self.rng.random_range(start + 1..=extent), self.pick(&[1, 1, 2, 3, -1, -2]));
            self.pick(&[Span(0, extent, 1), part])
        })
    }

    /// Includes the values that a simplifier treats specially. Never zero, so that it can divide.
    fn scalar(&mut self, kind: Kind) -> f32 {
        self.pick(if kind == Kind::Float { &[1.0, -1.0, 2.0, 0.5, -0.3, 1.7][..] } else { &[1.0, -1.0, 2.0, 3.0] })
    }

    fn push(&mut self, op: Op) -> Option<Id> {
        if !is_stable(&op, &self.machine) {
            return None;
        }
        self.machine.apply(&op);
        self.ops.push(op);
        let id = self.ops.len() - 1;
        let values = self.machine.slots[id].clone().map(|value| value.read()).unwrap_or_default();
        (values.len() <= MAX_ELEMENTS && values.iter().all(|x| x.abs() <= MAX_VALUE)).then_some(id)
    }

    /// A live tensor that `fits`, more likely a recent one so that chains grow long.
    fn find(&mut self, fits: impl Fn(Kind, Dims) -> bool) -> Option<(Id, Kind, Dims)> {
        let live = self.machine.slots.iter().enumerate().filter_map(|(id, slot)| Some((id, slot.as_ref()?.describe())));
        let found: Vec<_> = live.map(|(id, (kind, dims))| (id, kind, dims)).filter(|x| fits(x.1, x.2)).collect();
        found.choose_weighted(&mut self.rng, |(id, ..)| (id + 1).pow(2)).ok().copied()
    }

    /// A tensor of this kind and shape: one that exists, one cut to fit, or a new one.
    fn operand(&mut self, kind: Kind, dims: Dims) -> Option<Id> {
        if self.rng.random_bool(0.6)
            && let Some((id, ..)) = self.find(|k, d| (k, d) == (kind, dims))
        {
            return Some(id);
        }
        if self.rng.random_bool(0.5)
            && let Some((mut id, _, has)) = self.find(|k, _| k == kind)
        {
            for dim in (0..3).filter(|&dim| has[dim] < dims[dim]) {
                id = self.push(Op::Move(Move::Repeat { dim, times: dims[dim].div_ceil(has[dim]) }, vec![id]))?;
            }
            return self.push(Op::Move(Move::Slice(dims.map(|extent| Span(0, extent, 1))), vec![id]));
        }
        let op = match (kind, self.rng.random_range(0..8)) {
            (Kind::Float, 0) => Op::Full(dims, self.pick(&[0.0, 1.0, -0.7])),
            (Kind::Float, 1..5) => Op::Weight(dims),
            (Kind::Int, 0..2) => Op::Arange(dims),
            _ => Op::Data(kind, dims),
        };
        self.push(op)
    }

    /// Indices below `extent`.
    fn index(&mut self, dims: Dims, extent: usize) -> Option<Id> {
        let any = self.operand(Kind::Int, dims)?;
        let positive = self.push(Op::Math(Math::Abs, vec![any]))?;
        self.push(Op::Math(Math::Clamp(0.0, extent as f32 - 1.0), vec![positive]))
    }

    /// Adds one op with the operands that it needs. On `None`, what was added must be undone.
    fn extend(&mut self) -> Option<Id> {
        let wanted = self.pick(&[Kind::Float, Kind::Float, Kind::Float, Kind::Float, Kind::Int, Kind::Bool]);
        let (x, kind, dims) = self.find(|kind, _| kind == wanted)?;
        let op = match (self.rng.random_range(0..23), kind) {
            (0, _) => Op::Read(x),
            // The first weight stays, so that there is something to differentiate.
            (1..6, _) => Op::Drop(self.find(|_, _| true).map(|(id, ..)| id).filter(|&id| id != 0 && id < x)?),
            (6..9, _) => self.rearrangement(x, kind, dims)?,
            (9, _) => Op::Cast(self.pick(&[Kind::Float, Kind::Int, Kind::Bool]), x),
            (_, Kind::Bool) => self.use_of_mask(x, dims)?,
            (20, _) => self.sequence_op(x, dims),
            (21.., Kind::Float) => self.layer(x, dims),
            (10..15, _) | (_, Kind::Int) => self.math(x, kind, dims)?,
            _ => self.float_op(x, dims)?,
        };
        self.push(op)
    }

    fn rearrangement(&mut self, x: Id, kind: Kind, dims: Dims) -> Option<Op> {
        let (dim, mut ids) = (self.dim(), vec![x]);
        let op = match self.rng.random_range(0..9) {
            0 => {
                let mut left: usize = dims.iter().product();
                let [a, b] = [(); 2].map(|()| {
                    let factor = self.pick(&(1..=left).filter(|&d| left.is_multiple_of(d)).collect::<Vec<_>>());
                    left /= factor;
                    factor
                });
                Move::Reshape([a, b, left])
            }
            1 => {
                let mut order = [0, 1, 2];
                order.shuffle(&mut self.rng);
                Move::Permute(order)
            }
            2 => Move::Swap(dim, self.dim()),
            3 => Move::Flip(dim),
            4 => Move::Expand(self.widened(dims)),
            5 => Move::Repeat { dim, times: self.rng.random_range(1..4) },
            6 => Move::Slice(self.spans(dims)),
            7 => {
                let spans = self.spans(dims);
                ids.push(self.operand(kind, spans.map(Span::count))?);
                Move::SliceAssign(spans)
            }
            _ => {
                for _ in 0..self.rng.random_range(1..3) {
                    let piece = self.resized(dims, dim);
                    ids.push(self.operand(kind, piece)?);
                }
                Move::Cat(dim)
            }
        };
        Some(Op::Move(op, ids))
    }

    fn math(&mut self, x: Id, kind: Kind, dims: Dims) -> Option<Op> {
        let (dim, scalar) = (self.dim(), self.scalar(kind));
        let resized = self.resized(dims, dim);
        let (op, ids) = match self.rng.random_range(0..13) {
            0..4 => {
                let other = self.broadcastable(dims);
                let mut ids = vec![x, self.operand(kind, other)?];
                ids.shuffle(&mut self.rng);
                (self.pick(&[Math::Add, Math::Sub, Math::Mul, Math::Div]), ids)
            }
            4 => (Math::Larger, vec![x, self.operand(kind, dims)?]),
            5 => {
                let other = self.broadcastable(dims);
                let op = self.pick(&[Compare::Greater, Compare::LowerEqual, Compare::Equal]);
                return Some(Op::Compare(op, x, self.operand(kind, other)?));
            }
            6 => (self.pick(&[Math::Neg, Math::Abs, Math::Clamp(-1.0, scalar.abs())]), vec![x]),
            7 => (self.pick(&[Math::AddScalar, Math::MulScalar, Math::DivScalar])(scalar), vec![x]),
            8..11 => {
                let over = (0..3).filter(|&other| other == dim || self.rng.random_bool(0.3)).collect();
                (self.pick(&[Math::Sum, Math::Mean, Math::Max, Math::Min])(over), vec![x])
            }
            choice => {
                let by_element = self.rng.random_bool(0.5);
                let index = self.index(if by_element { resized } else { [resized[dim], 1, 1] }, dims[dim])?;
                match (choice, by_element) {
                    (11, true) => (Math::Gather(dim), vec![x, index]),
                    (11, false) => (Math::Select(dim), vec![x, index]),
                    (_, true) => (Math::Scatter(dim), vec![x, index, self.operand(kind, resized)?]),
                    (_, false) => (Math::SelectAssign(dim), vec![x, index, self.operand(kind, resized)?]),
                }
            }
        };
        Some(Op::Math(op, ids))
    }

    fn float_op(&mut self, x: Id, dims: Dims) -> Option<Op> {
        use Unary::*;
        let dim = self.dim();
        Some(match self.rng.random_range(0..10) {
            0..2 => Op::Unary(self.pick(&[Exp, Log, Sqrt, Recip, Pow, Tanh, Sin, Cos, Erf]), x),
            2..5 => Op::Unary(self.pick(&[Gelu, Relu, Sigmoid, Softmax(dim), LogSoftmax(dim)]), x),
            5 => self.pick(&[Op::ArgMax(x, dim), Op::ArgMin(x, dim)]),
            6 => Op::AboveScalar(x, self.scalar(Kind::Float)),
            choice => {
                let (batch, outer) = (self.broadcastable(dims)[0], self.pick(&EXTENTS));
                match choice {
                    7 => Op::Matmul(self.operand(Kind::Float, [batch, outer, dims[1]])?, x),
                    _ => Op::Matmul(x, self.operand(Kind::Float, [batch, dims[2], outer])?),
                }
            }
        })
    }

    fn sequence_op(&mut self, x: Id, dims: Dims) -> Op {
        let dim = self.dim();
        let (k, sizes) = (self.rng.random_range(1..=dims[dim]), [(); 2].map(|()| self.rng.random_range(0..dims[2])));
        let pad = Math::Pad(sizes.into(), self.pick(&[PadMode::Reflect, PadMode::Edge, PadMode::Constant(1.0)]));
        Op::Math(self.pick(&[Math::Sort(dim), Math::TopK(k, dim), Math::CumSum(dim), Math::CumMax(dim), pad]), vec![x])
    }

    fn layer(&mut self, x: Id, dims: Dims) -> Op {
        let kernel = self.rng.random_range(1..=dims[2].min(6));
        let window = [kernel, self.rng.random_range(1..4), self.rng.random_range(0..=kernel / 2)];
        let mode = self.pick(&[InterpolateMode::Nearest, InterpolateMode::Bilinear, InterpolateMode::Bicubic]);
        let [height, width, size] = self.dims();
        let choices = [
            Layer::MaxPool(window),
            Layer::AvgPool(window),
            Layer::Unfold(window),
            Layer::AdaptivePool(size),
            Layer::Interpolate(mode, [height, width]),
            Layer::Spectrum(size.next_power_of_two()),
        ];
        Op::Layer(self.pick(&choices), x)
    }

    fn use_of_mask(&mut self, mask: Id, dims: Dims) -> Option<Op> {
        Some(match self.rng.random_range(0..3) {
            0 => Op::Logic(self.pick(&[Logic::And, Logic::Or, Logic::AndNot]), mask, self.operand(Kind::Bool, dims)?),
            1 => {
                let wider = self.widened(dims);
                Op::Fill(self.operand(Kind::Float, wider)?, mask, self.scalar(Kind::Float))
            }
            _ => Op::Where(self.operand(Kind::Float, dims)?, mask, self.operand(Kind::Float, dims)?),
        })
    }
}
