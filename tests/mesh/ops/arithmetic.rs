//! Maps and reductions at the edges of every type.

use burn::prelude::*;
use burn::tensor::activation::{gelu, hard_sigmoid, leaky_relu, log_sigmoid, log_softmax, relu, sigmoid, softmax};
use burn::tensor::{DType, FloatDType, IntDType};
use burn_mesh_tests::check::assert_fails;
use burn_mesh_tests::layout::{Layout, ONE_CPU};
use burn_mesh_tests::scenarios;

use super::cases::{Cases, FLOATS, INTS};

scenarios!(FEW_CPUS: floats_at_their_edges, integers_at_their_edges, empty_tensors);

const EDGES: [f64; 12] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 300.0, -0.01];

fn floats_at_their_edges(layout: Layout) {
    type Unary = fn(Tensor<2>) -> Tensor<2>;
    type Binary = fn(Tensor<2>, Tensor<2>) -> Tensor<2>;
    #[rustfmt::skip]
    const UNARY: &[Unary] = &[
        Tensor::exp, Tensor::log, Tensor::log1p, Tensor::sqrt, Tensor::erf, Tensor::recip, Tensor::abs, Tensor::sign,
        Tensor::sin, Tensor::cos, Tensor::tan, Tensor::sinh, Tensor::cosh, Tensor::tanh, Tensor::asin, Tensor::acos,
        Tensor::atan, Tensor::asinh, Tensor::acosh, Tensor::atanh, Tensor::round, Tensor::floor, Tensor::ceil,
        Tensor::trunc, relu, gelu, sigmoid, log_sigmoid, |x| leaky_relu(x, 0.1), |x| hard_sigmoid(x, 0.2, 0.5),
        |x| x.clamp(-1.0, 2.0), |x| x.clamp_min(0.3), |x| x.clamp_max(0.3), |x| x.remainder_scalar(-0.3),
        |x| x.powi_scalar(0), |x| x.powi_scalar(-2), |x| x.powi_scalar(5), |x| x.powf_scalar(0.5), |x| x / 1e5,
    ];
    const BINARY: &[Binary] =
        &[Tensor::div, Tensor::remainder, Tensor::powf, Tensor::atan2, Tensor::hypot, Tensor::max_pair];
    let mut cases = Cases::on(layout);
    for dtype in FLOATS {
        cases.check(format!("maps of {dtype:?}"), |run| {
            let x: Tensor<2> = run.exactly([EDGES], dtype);
            UNARY.iter().for_each(|op| run.show(op(x.clone())));
            run.show(x.clone().is_nan());
            run.show(x.clone().is_inf());
            run.show(x.clone().bool());
            run.show(x.clone().cast(IntDType::I8));
            run.show(x.clone().cast(IntDType::U64));
            run.show(x.cast(FloatDType::BF16));
        });
        cases.check(format!("pairs of {dtype:?}"), |run| {
            let x: Tensor<2> = run.exactly::<2, Float>([EDGES], dtype).expand([12, 12]);
            BINARY.iter().for_each(|op| run.show(op(x.clone(), x.clone().transpose())));
            run.show(x.clone().lower_equal(x.transpose()));
        });
        cases.check(format!("reductions of {dtype:?}"), |run| {
            let (nan, inf) = (f64::NAN, f64::INFINITY);
            let rows = [[1.0, nan, 3.0, nan], [2.0, 5.0, 5.0, 2.0], [-inf; 4], [inf, 0.0, -inf, 1.0]];
            let x: Tensor<2> = run.exactly(rows, dtype);
            #[rustfmt::skip]
            let ops: [Unary; 8] = [
                |x| x.sum_dim(1), |x| x.mean_dim(1), |x| x.prod_dim(1), |x| x.max_dim(1), |x| x.min_dim(1),
                |x| x.max_abs_dim(1), |x| softmax(x, 1), |x| log_softmax(x, 1),
            ];
            ops.iter().for_each(|op| run.show(op(x.clone())));
            run.show(x.clone().argmax(1));
            run.show(x.clone().argmin(1));
            run.show(x.all_dim(1));
        });
    }
    cases.check("hypot of the very large and the very small", |run| {
        let x: Tensor<1> = run.exactly([1e30, 3e-30, 1e-42, 5.0], DType::F32);
        run.show(x.clone().hypot(x.clone() * 2.0) / x);
    });
    cases.check_gradients("hypot and cross", |run| {
        let (a, b) = (run.weights([4, 3, 2]), run.weights([4, 3, 2]));
        run.derive(a.clone().cross(b.clone(), 1) + a.clone().hypot(b.clone()), &[&a, &b]);
    });
}

/// The mesh rewrites integer casts on their way to Burn's server, wherever they fall among the data.
#[test]
fn data_that_spells_a_cast_is_left_alone() {
    let mesh = ONE_CPU.open();
    for repeats in [1, 100, 40_000] {
        let bytes = b"\x81\xa7BaseInt\x81\xa4Cast".repeat(repeats);
        let x = Tensor::<1, Int>::from_data(&bytes[..], (&mesh.device(), DType::U8));
        let x = (0..100).fold(x, |x, at| x.cast([DType::I16, DType::U32][at % 2]));
        assert!(x.into_data().iter::<u8>().eq(bytes), "{repeats} repeats changed");
    }
}

fn integers_at_their_edges(layout: Layout) {
    type Binary = fn(Tensor<2, Int>, Tensor<2, Int>) -> Tensor<2, Int>;
    #[rustfmt::skip]
    const BINARY: &[Binary] = &[
        Tensor::add, Tensor::sub, Tensor::mul, Tensor::div, Tensor::remainder, Tensor::powi, Tensor::bitwise_xor,
        Tensor::bitwise_left_shift, Tensor::bitwise_right_shift,
    ];
    let mut cases = Cases::on(layout);
    for dtype in INTS {
        cases.check(format!("{dtype:?}"), |run| {
            // Casts wrap, so these reach the ends of every type.
            let edges = [1i64, 2, 3, -2, -7, 9, 33, 65, 127, 129, i64::MAX - 2, i64::MIN + 5];
            let x = run.exactly::<2, Int>([edges], DType::I64).cast(dtype).expand([12, 12]);
            BINARY.iter().for_each(|op| run.show(op(x.clone(), x.clone().transpose())));
            run.show(x.clone().greater(x.clone().transpose()));
            run.show(x.clone().powi_scalar(77));
            run.show(x.clone().bitwise_right_shift_scalar(67));
            run.show(x.clone().remainder_scalar(5));
            run.show(x.clone().clamp(2, 100));
            run.show(x.clone().sign());
            run.show(x.clone().bitwise_not());
            run.show(x.clone().float());
            run.show(x.clone().max_dim(1));
            run.show(x.argmin(1));
        });
        cases.check(format!("the mean of more {dtype:?} than it counts to"), |run| {
            let x = run.ints([2, 260], 0..5).div_scalar(4).cast(dtype);
            run.show(x.mean_dim(1));
        });
    }
}

fn empty_tensors(layout: Layout) {
    let mut cases = Cases::on(layout);
    cases.check("reductions and products", |run| {
        let x = run.floats([3, 0]);
        run.show(x.clone().sum_dim(1));
        run.show(x.clone().prod_dim(1));
        run.show(x.clone().mean_dim(1));
        run.show(x.clone().sum());
        run.show(x.clone().any_dim(1));
        run.show(x.clone().all());
        run.show(x.clone().matmul(x.transpose()));
    });
    cases.check("moves", |run| {
        let (x, full, none) = (run.floats([3, 0]), run.floats([3, 2]), run.ints([0], 0..1));
        run.show(x.clone().exp().sort(1).cumsum(1).flip([1]));
        run.show(Tensor::cat(vec![x.clone(), full.clone(), x.clone()], 1));
        run.show(full.clone().select(1, none.clone()));
        run.show(full.select_assign(1, none, x.clone(), burn::tensor::IndexingUpdateOp::Add));
        run.show(x.pad([(0, 0), (1, 2)], 4.0));
    });
    // flex panics on these.
    let x = Tensor::<2>::zeros([3, 0], &cases.mesh.device());
    assert_fails(x.clone().max().try_into_data(), &["max", "empty"]);
    assert_fails(x.argmin(1).try_into_data(), &["arg_min", "empty"]);
}
