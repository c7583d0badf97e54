//! Evaluates a routine one element at a time, in wider arithmetic.

use std::sync::LazyLock;

use burn_mesh_ir::MapOp::{self, *};
use burn_mesh_ir::Number::{self, Float, Int};
use burn_mesh_ir::{DType, ReduceOp};
use burn_mesh_kernel::{Axis, Expr, Kernel, Layout, Level, Matmul, Scatter, Template, cpu};

use crate::build::Builder;
use crate::case::{Buffer, Case, Rng, Routine};

pub fn evaluate(case: &Case) -> Vec<Buffer> {
    let mut buffers = case.buffers.clone();
    match &case.routine {
        Routine::Fused(kernel) => (0..kernel.kept).for_each(|kept| row(case, kernel, kept, &mut buffers)),
        Routine::Matmul(product) => matmul(product, &mut buffers),
        Routine::Scatter(job) => scatter(job, &mut buffers),
    }
    buffers
}

fn row(case: &Case, kernel: &Kernel, kept: usize, buffers: &mut [Buffer]) {
    let offset = |layout: &Layout, reduced| digits(&layout.kept, kept) + digits(&layout.reduced, reduced);
    let read = |pointer: usize, offset: isize| {
        let (buffer, origin) = case.addresses[pointer];
        case.buffers[buffer].get(origin.checked_add_signed(offset).unwrap())
    };
    let mut rows: Vec<Vec<Number>> = Vec::new();
    for (value, level) in kernel.values.iter().zip(kernel.levels()) {
        let at = |id: usize, reduced: usize| rows[id][reduced.min(rows[id].len() - 1)];
        let element = |reduced| match &value.expr {
            Expr::Const(number) => *number,
            Expr::Scalar(slot) => case.scalars[*slot],
            Expr::Index(layout) => Int(offset(layout, reduced) as i64).to(value.dtype),
            Expr::Load { pointer, layout } => read(*pointer, offset(layout, reduced)),
            Expr::Gather { pointer, layout, index, stride, bound } => match at(*index, reduced).as_i64() {
                index if (0..*bound as i64).contains(&index) => {
                    read(*pointer, offset(layout, reduced) + index as isize * stride)
                }
                _ => Int(0).to(value.dtype),
            },
            Expr::Map(op, operands) => {
                let operand = |place: usize| operands[place.min(operands.len() - 1)];
                map(
                    *op,
                    kernel.values[operand(2)].dtype,
                    value.dtype,
                    [0, 1, 2].map(|place| at(operand(place), reduced)),
                )
            }
            Expr::Reduce(op, operand) => {
                let wide = if value.dtype.is_float() { DType::F64 } else { value.dtype };
                let lanes = (0..kernel.reduced).map(|reduced| at(*operand, reduced));
                lanes.fold(op.identity(wide), |total, lane| combine(*op, wide, total, lane)).to(value.dtype)
            }
        };
        rows.push((0..if level == Level::Full { kernel.reduced } else { 1 }).map(element).collect());
    }
    for store in &kernel.stores {
        let ((buffer, origin), row) = (case.addresses[store.pointer], &rows[store.value]);
        for reduced in 0..if store.layout.reduced.is_empty() { 1 } else { kernel.reduced } {
            let at = origin.checked_add_signed(offset(&store.layout, reduced)).unwrap();
            buffers[buffer].set(at, row[reduced.min(row.len() - 1)]);
        }
    }
}

fn digits(axes: &[Axis], mut position: usize) -> isize {
    let mut offset = 0;
    for axis in axes.iter().rev() {
        offset += (position % axis.extent) as isize * axis.stride;
        position /= axis.extent;
    }
    offset
}

fn combine(op: ReduceOp, dtype: DType, a: Number, b: Number) -> Number {
    map(op.map(), dtype, dtype, [a, b, b])
}

/// `from` is the type of the last operand.
fn map(op: MapOp, from: DType, to: DType, operands: [Number; 3]) -> Number {
    let through = |wide| cast(map(op, wide, wide, operands.map(|x| cast(x, from, wide))), wide, to);
    match op {
        Cast => cast(operands[0], from, to),
        Bits if from == DType::F64 => Int(operands[0].as_f64().to_bits() as i64),
        Bits => Int(((operands[0].as_f64() as f32).to_bits() as i32).into()),
        Select => operands[if operands[0] == Int(1) { 1 } else { 2 }],
        Uniform | Normal => random(op, operands),
        Not | And | Or | Xor | Shl | Shr if from.is_float() => through(DType::I64),
        Sqrt | Fma if !from.is_float() => through(DType::F64),
        _ if from.is_float() => round(on_floats(op, from, operands.map(Number::as_f64)), to),
        _ => Int(on_integers(op, from, operands.map(|x| integer(x, from))) as i64).to(to),
    }
}

fn integer(number: Number, dtype: DType) -> i128 {
    if dtype == DType::U64 { (number.as_i64() as u64).into() } else { number.as_i64().into() }
}

fn round(value: f64, dtype: DType) -> Number {
    match dtype {
        DType::F16 => Float(half::f16::from_f32(value as f32).into()),
        DType::BF16 => Float(half::bf16::from_f32(value as f32).into()),
        _ => Float(value).to(dtype),
    }
}

fn cast(number: Number, from: DType, to: DType) -> Number {
    match number {
        Float(value) if to.is_int() => {
            Int((value as i128).clamp(integer(to.bounds().0, to), integer(to.bounds().1, to)) as i64)
        }
        Float(value) => round(value, to),
        Int(_) if to == DType::F64 => Float(integer(number, from) as f64),
        Int(_) if to.is_float() => round((integer(number, from) as f32).into(), to),
        Int(_) => number.to(to),
    }
}

fn on_floats(op: MapOp, dtype: DType, [a, b, c]: [f64; 3]) -> f64 {
    match op {
        Neg => -a,
        Abs => a.abs(),
        Exp => a.exp(),
        Log => a.ln(),
        Log1p => a.ln_1p(),
        Sqrt => a.sqrt(),
        Erf => libm::erf(a),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Sinh => a.sinh(),
        Cosh => a.cosh(),
        Tanh => a.tanh(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        Asinh => libm::asinh(a),
        Acosh if a < 1.0 => f64::NAN,
        Acosh => libm::acosh(a),
        Atanh => libm::atanh(a),
        Round => a.round_ties_even(),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Trunc => a.trunc(),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        Pow => a.powf(b),
        Atan2 => a.atan2(b),
        Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
        Max => a.max(b),
        Min => a.min(b),
        Fma if dtype == DType::F64 => a.mul_add(b, c),
        Fma => (a as f32).mul_add(b as f32, c as f32).into(),
        _ => compare(op, a, b).into(),
    }
}

fn on_integers(op: MapOp, dtype: DType, [a, b, _]: [i128; 3]) -> i128 {
    match op {
        Neg => -a,
        Abs => a.abs(),
        Not if dtype == DType::Bool => 1 - a,
        Not => !a,
        Round | Floor | Ceil | Trunc => a,
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a.checked_div(b).unwrap_or(0),
        Rem => a.checked_rem(b).unwrap_or(0),
        Max => a.max(b),
        Min => a.min(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << b.rem_euclid(64),
        Shr => a >> b.rem_euclid(64),
        _ => compare(op, a, b).into(),
    }
}

fn compare<T: PartialOrd>(op: MapOp, a: T, b: T) -> bool {
    match op {
        Eq => a == b,
        Ne => a != b,
        Lt => a < b,
        Le => a <= b,
        _ => panic!("{op:?} has no reference for this type"),
    }
}

/// The random ops are whatever the CPU makes of a single element. Their statistics have their own test.
fn random(op: MapOp, operands: [Number; 3]) -> Number {
    static KERNELS: LazyLock<[cpu::Fused; 2]> = LazyLock::new(|| {
        [Uniform, Normal].map(|op| {
            let mut b = Builder::new(Template::Pointwise, 1, 1, Rng::new(0));
            let operands = [(); 2].map(|()| b.scalar(DType::I64, Int(0)));
            let value = b.map(op, &operands);
            b.store(value, &Layout::default());
            cpu::Fused::new(&b.kernel)
        })
    });
    let mut result = 0f32;
    // SAFETY: the kernel stores one `f32`.
    unsafe { KERNELS[usize::from(op == Normal)].run(&[(&raw mut result).cast()], &operands) };
    Float(result.into())
}

fn scatter(job: &Scatter, buffers: &mut [Buffer]) {
    let [target, index, values] = buffers else { panic!("a scatter has three buffers") };
    for at in 0..values.len {
        let (outer, entry, inner) = (at / job.inner / job.count, at / job.inner % job.count, at % job.inner);
        let row = index.get(if job.per_element { at } else { entry }).as_i64();
        if (0..job.size as i64).contains(&row) {
            let (to, value) = ((outer * job.size + row as usize) * job.inner + inner, values.get(at));
            target.set(to, job.combine.map_or(value, |op| combine(op, job.dtype, target.get(to), value)));
        }
    }
}

fn matmul(product: &Matmul, buffers: &mut [Buffer]) {
    let mut origins = vec![[0; 3]];
    for level in &product.batch {
        let step = |origin: [usize; 3], count: usize| [0, 1, 2].map(|at| origin[at] + count * level.strides[at]);
        origins = origins.iter().flat_map(|&origin| (0..level.extent).map(move |count| step(origin, count))).collect();
    }
    for origin in origins {
        let at = |matrix: usize, row, column| {
            origin[matrix] + row * product.strides[matrix].row + column * product.strides[matrix].column
        };
        for (i, j) in (0..product.m).flat_map(|i| (0..product.n).map(move |j| (i, j))) {
            let term = |k| buffers[0].get(at(0, i, k)).as_f64() * buffers[1].get(at(1, k, j)).as_f64();
            let sum = (0..product.k).map(term).sum();
            buffers[2].set(at(2, i, j), Float(sum));
        }
    }
}
