//! Seeded random routines.
//!
//! A value that dialects may round differently is stored and not used again. All others must match bit for bit.

use burn_mesh_ir::DType::{self, *};
use burn_mesh_ir::MapOp::{self, *};
use burn_mesh_ir::{Number, ReduceOp};
use burn_mesh_kernel::{Batch, Expr, Layout, Level, Matmul, Scatter, Strides, Template, ValueId};

use crate::build::{Builder, layout};
use crate::case::{Buffer, Case, Rng, Routine};

pub const DTYPES: [DType; 13] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
const EXACT: [MapOp; 27] = [
    Neg, Abs, Not, Sqrt, Round, Floor, Ceil, Trunc, Add, Sub, Mul, Rem, Max, Min, And, Or, Xor, Shl, Shr, Eq, Ne, Lt,
    Le, Uniform, Normal, Select, Fma,
];
const ROUNDED: [MapOp; 19] =
    [Div, Exp, Log, Log1p, Erf, Sin, Cos, Tan, Sinh, Cosh, Tanh, Asin, Acos, Atan, Asinh, Acosh, Atanh, Pow, Atan2];
const REDUCTIONS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];

/// Mostly small numbers, and now and then one at an edge of its type.
fn number(rng: &mut Rng, dtype: DType) -> Number {
    const EDGES: [f64; 12] =
        [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-40, -1e-25, 2e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let (least, greatest) = dtype.bounds();
    let number = match (dtype.is_float(), rng.below(16)) {
        _ if dtype == Bool => Number::Int(rng.below(2) as i64),
        (true, 0 | 1) => Number::Float(rng.pick(&EDGES)),
        (true, 2 | 3) => Number::Float(rng.signed() * (80.0 * rng.signed()).exp2()),
        (true, 4 | 5) => Number::Float(120.0 * rng.signed()),
        (true, _) => Number::Float(3.0 * rng.signed()),
        (false, 0 | 1) => rng.pick(&[least, greatest, Number::Int(-1)]),
        (false, 2..=5) => Number::Int(rng.bits() as i64),
        (false, _) => Number::Int(rng.below(12) as i64 - 2),
    };
    number.to(dtype)
}

/// Four units in the last place, on each side of the truth.
fn tolerance(dtype: DType) -> (f64, f64) {
    match dtype {
        F16 => (1e-3, 6e-8),
        BF16 => (8e-3, 1e-40),
        F32 => (8.0 * f64::from(f32::EPSILON), 1e-44),
        _ => (8.0 * f64::EPSILON, 1e-322),
    }
}

fn is_rounded(op: MapOp, dtype: DType) -> bool {
    ROUNDED.contains(&op) && (op != Div || dtype.is_float())
}

/// Every op and every cast on one type, with operands of each level.
pub fn every_op(dtype: DType) -> Case {
    let mut b = Builder::new(Template::Pointwise, 4000, 1, Rng::new(dtype as u64));
    b.draw = number;
    let (dense, stretched) = (layout(&[(4000, 1)], &[]), layout(&[(500, 1), (8, 0)], &[]));
    let ([x, y, z], shared) = ([(); 3].map(|()| b.load(dtype, &dense)), b.load(dtype, &stretched));
    let condition = b.load(Bool, &dense);
    for op in EXACT.into_iter().chain(ROUNDED).filter(|op| dtype == I64 || !op.is_random()) {
        // Truncating an inexact float to an integer has no single right answer.
        if dtype.is_float() || !is_rounded(op, dtype) {
            let operands = if op == Select { [condition, x, y] } else { [x, y, z] };
            let value = exact_map(&mut b, op, &operands[..op.arity()]);
            b.store(value, &dense).tolerance = if is_rounded(op, dtype) { tolerance(dtype) } else { (0.0, 0.0) };
        }
    }
    if matches!(dtype, F32 | F64) {
        let bits = b.map(Bits, &[x]);
        b.store(bits, &dense);
    }
    let quotient = b.map(Div, &[x, shared]);
    b.store(quotient, &dense).tolerance = tolerance(dtype);
    for to in DTYPES {
        let value = b.cast(x, to);
        b.store(value, &dense);
    }
    b.finish(format!("every op on {dtype}"))
}

fn exact_map(b: &mut Builder, op: MapOp, operands: &[ValueId]) -> ValueId {
    let value = b.map(op, operands);
    if matches!(op, Max | Min) { drop_sign_of_zero(b, value) } else { value }
}

/// Either zero may be the greater.
fn drop_sign_of_zero(b: &mut Builder, value: ValueId) -> ValueId {
    let zero = b.constant(b.dtype(value), 0.0);
    b.map(Add, &[value, zero])
}

struct Generator {
    b: Builder,
    /// The digits of the kept and of the reduced position.
    digits: [Vec<usize>; 2],
    /// Whether most tensors are contiguous along the kept points.
    along_kept: bool,
    /// The values that later ones may use.
    exact: Vec<ValueId>,
}

pub fn kernel(seed: u64) -> Case {
    const SHORT: [&[usize]; 10] = [&[], &[2], &[3], &[8], &[5, 4], &[2, 3, 8], &[33], &[64], &[7, 9], &[4, 32]];
    const LONG: [&[usize]; 12] = [
        &[384],
        &[3, 256],
        &[1027],
        &[40, 36],
        &[2048],
        &[37, 33],
        &[9, 8, 32],
        &[4100],
        &[9001],
        &[3, 4096],
        &[16_388],
        &[70_001],
    ];
    let mut rng = Rng::new(seed);
    let template = rng.pick(&[Template::Pointwise, Template::Row, Template::Row, Template::Column, Template::Column]);
    let digits = loop {
        let mut side = || if rng.one_in(2) { rng.pick(&SHORT) } else { rng.pick(&LONG) }.to_vec();
        let digits = [side(), if template == Template::Pointwise { vec![] } else { side() }];
        if digits.iter().flatten().product::<usize>() <= 150_000 {
            break digits;
        }
    };
    let along_kept = rng.one_in(if template == Template::Row { 5 } else { 2 });
    let mut b = Builder::new(template, digits[0].iter().product(), digits[1].iter().product(), rng);
    b.draw = number;
    let mut generator = Generator { b, digits, along_kept, exact: vec![] };
    generator.write();
    generator.b.finish(format!("kernel {seed}"))
}

impl Generator {
    fn write(&mut self) {
        let (dtype, dense) = (self.dtype(), self.layout([true, true], true));
        let first = self.b.load(dtype, &dense);
        self.exact.push(first);
        for _ in 0..4 + self.b.rng.below(12) {
            let value = match self.b.rng.below(10) {
                0..=2 => self.leaf(),
                3..=5 if self.b.kernel.template != Template::Pointwise => self.reduction(),
                _ => self.map(),
            };
            self.exact.push(value);
            if self.b.rng.one_in(4) {
                self.store(value);
            }
        }
        self.store(self.exact[self.exact.len() - 1]);
        if self.b.kernel.template == Template::Pointwise && self.b.rng.one_in(2) {
            let value = self.operand(Some(dtype));
            self.b.store_over(value, first);
            self.store(first);
        }
    }

    fn dtype(&mut self) -> DType {
        if self.b.rng.one_in(2) { self.b.rng.pick(&[F32, BF16]) } else { self.b.rng.pick(&DTYPES) }
    }

    /// A layout over the kept and the reduced digits, where `over` says so. It also draws the next alignment.
    fn layout(&mut self, over: [bool; 2], distinct: bool) -> Layout {
        let rng = &mut self.b.rng;
        let mut pairs =
            [0, 1].map(|side| self.digits[side].iter().filter(|_| over[side]).map(|&n| (n, 0)).collect::<Vec<_>>());
        let sides = if self.along_kept { [0, 1] } else { [1, 0] };
        let mut order: Vec<_> =
            sides.iter().flat_map(|&side| (0..pairs[side].len()).rev().map(move |at| (side, at))).collect();
        if rng.one_in(4) {
            (1..order.len()).for_each(|at| order.swap(at, rng.below(at + 1)));
        }
        let mut stride = if rng.one_in(12) { 2 } else { 1 };
        for (side, at) in order {
            if distinct || !rng.one_in(6) {
                pairs[side][at].1 = if rng.one_in(12) { -stride } else { stride };
                stride = stride * pairs[side][at].0 as isize + if rng.one_in(8) { rng.pick(&[1, 2, 8]) } else { 0 };
            }
        }
        self.b.align = if rng.one_in(5) { rng.pick(&[1, 4, 8]) } else { 16 };
        layout(&pairs[0], &pairs[1])
    }

    fn leaf(&mut self) -> ValueId {
        let (dtype, over) = (self.dtype(), [(); 2].map(|()| !self.b.rng.one_in(3)));
        let (layout, number) = (self.layout(over, false), number(&mut self.b.rng, dtype));
        match self.b.rng.below(8) {
            0 => self.b.push(dtype, Expr::Const(number)),
            1 => self.b.scalar(dtype, number),
            2 => {
                let dtype = self.b.rng.pick(&[I64, I32, U8]);
                self.b.push(dtype, Expr::Index(layout))
            }
            3 | 4 => {
                let (index, stride) = (self.b.rng.pick(&DTYPES[1..9]), self.b.rng.pick(&[1, 8, 64, -16, 7]));
                let index = self.operand(Some(index));
                self.b.gather(dtype, &layout, index, stride, 7)
            }
            _ => self.b.load(dtype, &layout),
        }
    }

    /// Favours recent values, so that chains grow long.
    fn operand(&mut self, dtype: Option<DType>) -> ValueId {
        let depths = self.b.kernel.depths();
        let column = self.b.kernel.template == Template::Column;
        let usable: Vec<ValueId> = self.exact.iter().copied().filter(|&id| !column || depths[id] == 0).collect();
        let value = if self.b.rng.one_in(3) { usable[usable.len() - 1] } else { self.b.rng.pick(&usable) };
        dtype.map_or(value, |dtype| self.b.cast(value, dtype))
    }

    fn map(&mut self) -> ValueId {
        let (op, dtype) = (self.b.rng.pick(&EXACT), self.dtype());
        let dtype = if op.is_random() { I64 } else { dtype };
        let mut operands: Vec<ValueId> = (0..op.arity()).map(|_| self.operand(Some(dtype))).collect();
        if dtype.is_float() && op.arity() == 2 {
            let op = if self.b.rng.one_in(2) { Div } else { self.b.rng.pick(&ROUNDED) };
            let value = self.b.map(op, &operands[..op.arity()]);
            self.store(value).tolerance = tolerance(dtype);
        }
        if op == Select {
            operands[0] = self.operand(Some(Bool));
        }
        exact_map(&mut self.b, op, &operands)
    }

    /// Float sums and products take operands for which every order gives the same result.
    fn reduction(&mut self) -> ValueId {
        let (op, dtype) = (self.b.rng.pick(&REDUCTIONS), self.dtype().accumulator());
        let operand = match op {
            ReduceOp::Sum if dtype.is_float() => self.operand(Some(I8)),
            ReduceOp::Prod if dtype.is_float() => {
                let choice = [self.operand(Some(Bool)), self.b.constant(dtype, -1.0), self.b.constant(dtype, 1.0)];
                self.b.map(Select, &choice)
            }
            _ => self.operand(None),
        };
        let operand = self.b.cast(operand, dtype);
        let total = self.b.reduce(op, operand);
        let total = drop_sign_of_zero(&mut self.b, total);
        self.store(total);
        total
    }

    fn store(&mut self, value: ValueId) -> &mut Buffer {
        let kernel = &self.b.kernel;
        let may_repeat = kernel.template == Template::Row || kernel.depths()[value] == 0;
        let full = kernel.levels()[value] == Level::Full || may_repeat && self.b.rng.one_in(4);
        let layout = self.layout([true, full], true);
        self.b.store(value, &layout)
    }
}

pub fn scatter(seed: u64) -> Case {
    let mut rng = Rng::new(seed);
    let [outer, size, count, inner] = loop {
        let extents = [&[1, 1, 3, 300][..], &[1, 7, 65, 3000], &[1, 5, 17, 300, 5000], &[1, 1, 6, 64, 600]];
        let extents = extents.map(|choices| rng.pick(choices));
        if extents[0] * extents[1].max(extents[2]) * extents[3] <= 400_000 {
            break extents;
        }
    };
    let (dtype, index, per_element) = (rng.pick(&DTYPES), rng.pick(&DTYPES[1..9]), rng.one_in(3));
    let combine = (!rng.one_in(5)).then(|| rng.pick(&REDUCTIONS));
    let entries = if per_element { outer * count * inner } else { count };
    let indices = Buffer::new(index, entries, |_| Number::Int(rng.below(size + 4) as i64 - 2));
    let mut element = |_| if dtype.is_float() { Number::Float(2.0 * rng.signed()) } else { number(&mut rng, dtype) };
    let [target, values] = [size, count].map(|rows| Buffer::new(dtype, outer * rows * inner, &mut element));
    Case {
        name: format!("scatter {seed}"),
        routine: Routine::Scatter(Scatter { outer, size, count, inner, per_element, combine, dtype, index }),
        buffers: vec![target, indices, values],
        addresses: vec![(0, 0), (1, 0), (2, 0)],
        scalars: vec![],
    }
}

pub fn matmul(seed: u64) -> Case {
    let mut rng = Rng::new(seed);
    let large = rng.one_in(10);
    let [m, n, k] = if large { [70, 90, 700] } else { [(); 3].map(|()| rng.pick(&[1, 2, 5, 16, 33, 70])) };
    let input = rng.pick(&[F32, F32, F64, F16, BF16]);
    let output = rng.pick(&[input, input.accumulator()]);
    let mut lens = [0; 3];
    let strides = [0, 1, 2].map(|at| {
        let ((rows, columns), pad, by_rows) = ([(m, k), (k, n), (m, n)][at], rng.pick(&[0, 3]), rng.one_in(2));
        lens[at] = if by_rows { rows * (columns + pad) } else { columns * (rows + pad) };
        if by_rows { Strides { row: columns + pad, column: 1 } } else { Strides { row: 1, column: rows + pad } }
    });
    let mut batch = Vec::new();
    for _ in 0..rng.below(if large { 2 } else { 3 }) {
        let extent = 2 + rng.below(3);
        let strides = [0, 1, 2].map(|at| if at < 2 && rng.one_in(4) { 0 } else { lens[at] });
        (0..3).for_each(|at| lens[at] += (extent - 1) * strides[at]);
        batch.insert(0, Batch { extent, strides });
    }
    let dtypes = [input, input, output];
    let mut buffers = [0, 1, 2].map(|at| Buffer::new(dtypes[at], lens[at], |_| Number::Float(rng.signed())));
    buffers[2].tolerance = (tolerance(output).0, k as f64 * tolerance(input.accumulator()).0 / 4.0);
    Case {
        name: format!("matmul {seed}"),
        routine: Routine::Matmul(Matmul {
            m,
            n,
            k,
            strides,
            batch,
            input,
            output,
            tf32: false,
            align: dtypes.map(DType::size),
        }),
        buffers: buffers.into(),
        addresses: vec![(0, 0), (1, 0), (2, 0)],
        scalars: vec![],
    }
}
