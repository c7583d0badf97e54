//! Tells where rounding alone could change a result by much, so that two right backends would disagree.

use burn::prelude::*;
use burn_mesh_tests::check::values;

use super::machine::{Machine, Value};
use super::op::{Kind, Layer, Math, Op, Unary};

/// How far floats must stay from a point where a value or a gradient jumps.
const MARGIN: f64 = 2e-3;

fn clear_of_zero(x: Tensor<3>) -> bool {
    values(x).iter().all(|x| x.abs() > MARGIN)
}

/// Whether each maximum over `dims` has no close rival.
fn clear_winner(x: Tensor<3>, dims: &[usize]) -> bool {
    let rivals = (x.clone().max_dims(dims) - x).lower_scalar(MARGIN).int().sum_dims(dims);
    values(rivals).iter().all(|&count| count == 1.0)
}

/// Whether no two elements along `dim` are close.
fn clear_order(x: Tensor<3>, dim: usize) -> bool {
    let (extent, sorted) = (x.dims()[dim], x.sort(dim));
    extent == 1 || clear_of_zero(sorted.clone().narrow(dim, 1, extent - 1) - sorted.narrow(dim, 0, extent - 1))
}

/// Whether `op` keeps clear of its jumps on the tensors that `machine` holds. Integers are exact, ties included.
pub fn is_stable(op: &Op, machine: &Machine) -> bool {
    let is_float = |id| matches!(machine.value(id), Value::Float(_));
    let float = |id| machine.float(id).without_autodiff();
    match *op {
        Op::Math(ref op, ref ids) if is_float(ids[0]) => {
            let x = float(ids[0]);
            match *op {
                Math::Abs => clear_of_zero(x),
                Math::Larger => clear_of_zero(x - float(ids[1])),
                Math::Clamp(low, high) => clear_of_zero(x.clone() - low) && clear_of_zero(x - high),
                Math::Max(ref dims) => clear_winner(x, dims),
                Math::Min(ref dims) => clear_winner(-x, dims),
                Math::Sort(dim) | Math::TopK(_, dim) | Math::CumMax(dim) => clear_order(x, dim),
                _ => true,
            }
        }
        Op::Unary(Unary::Relu, x) => clear_of_zero(float(x)),
        Op::Layer(Layer::MaxPool(_), x) => clear_order(float(x), 2),
        Op::Compare(_, a, b) if is_float(a) => clear_of_zero(float(a) - float(b)),
        Op::AboveScalar(x, bound) => clear_of_zero(float(x) - bound),
        Op::Cast(Kind::Int, x) if is_float(x) => clear_of_zero(float(x) - float(x).round()),
        Op::Cast(Kind::Bool, x) if is_float(x) => clear_of_zero(float(x)),
        Op::ArgMax(x, dim) => clear_winner(float(x), &[dim]),
        Op::ArgMin(x, dim) => clear_winner(-float(x), &[dim]),
        _ => true,
    }
}
