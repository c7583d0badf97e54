//! Runs small programs on flex and on a mesh, and reports all that differ at once.

use std::fmt::Display;

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::kind::Basic;
use burn_mesh_tests::layout::{Layout, OpenMesh};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];
pub const INTS: [DType; 8] =
    [DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32, DType::U64];

type Read = Box<dyn FnOnce() -> Result<TensorData, String>>;

/// One run of a program. Its data depends only on the order in which it is asked for.
pub struct Run {
    pub device: Device,
    rng: StdRng,
    reads: Vec<Read>,
}

impl Run {
    /// Numbers between -2 and 2.
    pub fn floats<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let values = (0..shape.iter().product()).map(|_: usize| self.rng.random_range(-2.0..2.0f32)).collect();
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    pub fn ints<const D: usize>(&mut self, shape: [usize; D], range: std::ops::Range<i32>) -> Tensor<D, Int> {
        let values = (0..shape.iter().product()).map(|_: usize| self.rng.random_range(range.clone())).collect();
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    /// Floats that get a gradient, if the device has autodiff.
    pub fn weights<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let x = self.floats(shape);
        if self.device.is_autodiff() { x.require_grad() } else { x }
    }

    pub fn exactly<const D: usize, K: Basic>(&self, data: impl Into<TensorData>, dtype: DType) -> Tensor<D, K> {
        Tensor::from_data(data, (&self.device, dtype))
    }

    pub fn show<const D: usize, K: Basic + 'static>(&mut self, x: Tensor<D, K>) {
        self.reads.push(Box::new(|| x.try_into_data().map_err(|error| error.to_string())));
    }

    /// Shows a result, and its gradients under uneven factors if the device has autodiff.
    pub fn derive<const D: usize, const E: usize>(&mut self, result: Tensor<D>, weights: &[&Tensor<E>]) {
        self.show(result.clone());
        if self.device.is_autodiff() {
            let grads = (self.floats(result.dims()) * result).sum().backward();
            weights.iter().for_each(|weight| self.show(weight.grad(&grads).expect("the result uses each weight")));
        }
    }
}

/// Fails when it is dropped, if any case has.
pub struct Cases {
    pub mesh: OpenMesh,
    failures: Vec<String>,
}

impl Cases {
    pub fn on(layout: Layout) -> Self {
        Self { mesh: layout.open(), failures: Vec::new() }
    }

    pub fn check(&mut self, name: impl Display, program: impl Fn(&mut Run)) {
        self.compare(&name, [Device::flex(), self.mesh.device()], &program);
    }

    pub fn check_gradients(&mut self, name: impl Display, program: impl Fn(&mut Run)) {
        let devices = [Device::flex(), self.mesh.device()].map(Device::autodiff);
        self.compare(&format!("{name} with autodiff"), devices, &program);
    }

    /// For an op that autodiff builds from others, or sends in another form.
    pub fn check_both(&mut self, name: impl Display, program: impl Fn(&mut Run)) {
        self.check(&name, &program);
        self.check_gradients(name, program);
    }

    fn compare(&mut self, name: &dyn Display, devices: [Device; 2], program: &dyn Fn(&mut Run)) {
        let [expected, found] = devices.map(|device| {
            let mut run = Run { device, rng: StdRng::seed_from_u64(7), reads: Vec::new() };
            program(&mut run);
            // Reading the last first makes one plan of them all.
            run.reads.into_iter().enumerate().rev().map(|(at, read)| (at, read())).collect::<Vec<_>>()
        });
        assert!(!expected.is_empty(), "{name} shows nothing");
        for ((at, expected), (_, found)) in expected.into_iter().zip(found) {
            let outcome = found.and_then(|found| agree(&found, &expected?));
            self.failures.extend(outcome.err().map(|why| format!("{name}, result {at}: {why}")));
        }
    }
}

impl Drop for Cases {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => println!("{}", self.failures.join("\n")),
            false => assert!(self.failures.is_empty(), "\n{}", self.failures.join("\n")),
        }
    }
}

/// Floats are close, relative to their size or to 1. All else is equal, also NaN and infinity.
fn agree(found: &TensorData, expected: &TensorData) -> Result<(), String> {
    if found.shape() != expected.shape() || expected.dtype().is_float() && found.dtype() != expected.dtype() {
        let [found, expected] = [found, expected].map(|data| (data.dtype(), data.shape()));
        return Err(format!("it is {found:?}, not {expected:?}"));
    }
    let tolerance = match expected.dtype() {
        DType::F64 => 1e-11,
        DType::F32 => 1e-4,
        DType::F16 => 5e-3,
        DType::BF16 => 4e-2,
        DType::U64 => return first_difference(found.iter::<u64>(), expected.iter(), |a, b| a == b),
        _ => return first_difference(found.iter::<i64>(), expected.iter(), |a, b| a == b),
    };
    first_difference(found.iter::<f64>(), expected.iter(), |a, b| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0)
    })
}

fn first_difference<T: Copy + Display>(
    found: impl Iterator<Item = T>,
    expected: impl Iterator<Item = T>,
    is_close: impl Fn(T, T) -> bool,
) -> Result<(), String> {
    let difference = found.zip(expected).enumerate().find(|(_, (a, b))| !is_close(*a, *b));
    difference.map_or(Ok(()), |(at, (a, b))| Err(format!("element {at} is {a}, not {b}")))
}
