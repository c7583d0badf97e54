//! How good the CPU's sums, functions and random numbers are.

use burn_mesh_ir::DType::{F32, I64};
use burn_mesh_ir::{MapOp, Number, ReduceOp};
use burn_mesh_kernel::{Expr, Layout, Template};

use crate::build::{Builder, layout};
use crate::case::{Buffer, Case, Rng};

const SAMPLES: usize = 1 << 19;

pub fn sum_of_ones() -> Case {
    let mut b = Builder::new(Template::Column, 1, 100_000_000, Rng::new(0));
    let one = b.constant(F32, 1.0);
    let sum = b.reduce(ReduceOp::Sum, one);
    b.store(sum, &Layout::default()).tolerance = (1e-6, 0.0);
    b.finish("sum of ones".into())
}

#[test]
fn a_hundred_million_ones_sum_exactly() {
    assert_eq!(sum_of_ones().on_cpu()[0].get(0), Number::Float(1e8));
}

fn floats(buffer: &Buffer) -> Vec<f64> {
    (0..buffer.len).map(|at| buffer.get(at).as_f64()).collect()
}

#[test]
fn the_vectorised_functions_are_within_two_ulp() {
    let functions = [
        (MapOp::Exp, f64::exp as fn(f64) -> f64),
        (MapOp::Log, f64::ln),
        (MapOp::Erf, libm::erf),
        (MapOp::Tanh, f64::tanh),
    ];
    for (op, truth) in functions {
        let (mut b, dense) = (Builder::new(Template::Pointwise, SAMPLES, 1, Rng::new(3)), layout(&[(SAMPLES, 1)], &[]));
        b.draw = |rng, _| match rng.below(3) {
            0 => Number::Float(f32::from_bits(rng.bits() as u32).into()),
            1 => Number::Float(110.0 * rng.signed()),
            _ => Number::Float(4.0 * rng.signed()),
        };
        let x = b.load(F32, &dense);
        let y = b.map(op, &[x]);
        b.store(y, &dense);
        let buffers = b.finish(String::new()).on_cpu();
        for (x, y) in floats(&buffers[0]).into_iter().zip(floats(&buffers[1])) {
            let rounded = truth(x) as f32;
            let ulp = f64::from(rounded.abs().next_up() - rounded.abs());
            let same = y as f32 == rounded || y.is_nan() && rounded.is_nan();
            assert!(same || (y - truth(x)).abs() <= 2.0 * ulp, "{op:?} of {x} is {y}, not {rounded}");
        }
    }
}

fn draw(op: MapOp, key: u64) -> Vec<f64> {
    let (mut b, dense) = (Builder::new(Template::Pointwise, SAMPLES, 1, Rng::new(0)), layout(&[(SAMPLES, 1)], &[]));
    let operands = [b.scalar(I64, Number::Int(key as i64)), b.push(I64, Expr::Index(dense.clone()))];
    let value = b.map(op, &operands);
    b.store(value, &dense);
    floats(&b.finish(String::new()).on_cpu()[0])
}

/// Checks by chi-squared that pairs fill the unit square evenly, which tests both spread and independence.
#[track_caller]
fn assert_even(pairs: impl Iterator<Item = (f64, f64)>) {
    let mut cells = [0.0; 32 * 32];
    pairs.for_each(|(x, y)| cells[(x * 32.0) as usize * 32 + (y * 32.0) as usize] += 1.0);
    let (expected, freedom) = (cells.iter().sum::<f64>() / 1024.0, 1023.0f64);
    let statistic: f64 = cells.iter().map(|count| (count - expected).powi(2) / expected).sum();
    assert!((statistic - freedom).abs() < 4.5 * (2.0 * freedom).sqrt(), "chi-squared is {statistic}");
}

#[test]
fn random_numbers_are_evenly_spread_and_independent_across_counters_and_keys() {
    let normal_share = |x: f64| 0.5 + 0.5 * libm::erf(x / 2f64.sqrt());
    for (op, share) in [(MapOp::Uniform, (|x| x) as fn(f64) -> f64), (MapOp::Normal, normal_share)] {
        let keys = [0, 1, Rng::new(4).bits()];
        let streams = keys.map(|key| draw(op, key).into_iter().map(share).collect::<Vec<_>>());
        for (at, stream) in streams.iter().enumerate() {
            assert!(stream.iter().all(|x| (0.0..1.0).contains(x)));
            for lag in [1, 2, 1024] {
                assert_even(stream.chunks(2 * lag).flat_map(|chunk| (0..lag).map(move |i| (chunk[i], chunk[i + lag]))));
            }
            assert_even(stream.iter().copied().zip(streams[(at + 1) % 3].iter().copied()));
        }
    }
}

#[test]
fn normal_numbers_have_the_right_moments_and_tails() {
    let (samples, n) = (draw(MapOp::Normal, Rng::new(5).bits()), SAMPLES as f64);
    for (power, expected, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
        let moment = samples.iter().map(|x| x.powi(power)).sum::<f64>() / n;
        assert!((moment - expected).abs() < 4.0 * (variance / n).sqrt(), "moment {power} is {moment}");
    }
    let (beyond, expected) = (samples.iter().filter(|x| x.abs() > 3.5).count(), n * libm::erfc(3.5 / 2f64.sqrt()));
    assert!((beyond as f64 - expected).abs() < 4.0 * expected.sqrt(), "{beyond} lie beyond 3.5");
}
