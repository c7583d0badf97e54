//! Runs cases on a wgpu member, and holds them against the CPU.

use std::collections::BTreeSet;
use std::sync::Arc;

use burn_mesh_ir::{DType, Grid, MapOp, Placement, Type};
use burn_mesh_kernel::{Expr, Kernel, wgsl};
use burn_mesh_runtime::{Error, Runtime, Sink};
use burn_mesh_scheduler::{self as scheduler, Address, Argument, Base, Plan, Program, Step, Stored};
use crossbeam_channel::Sender;

use crate::adapter::adapter;
use crate::case::{Buffer, Case, Routine};
use crate::{assert_none, generate, typical};

/// With their loads, so many stores stay within what every adapter binds.
const STORES_AT_ONCE: usize = 16;

struct Parcel(Vec<u8>, Sender<Result<Vec<u8>, Error>>);

impl Sink for Parcel {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn finish(self: Box<Self>, result: Result<(), Error>) {
        let Self(bytes, sender) = *self;
        _ = sender.send(result.map(|()| bytes));
    }
}

fn routines(case: &Case) -> Vec<scheduler::Routine> {
    match &case.routine {
        Routine::Fused(kernel) if kernel.stores.len() > 2 * STORES_AT_ONCE => {
            let part = |stores: &[_]| scheduler::Routine::Fused(Kernel { stores: stores.into(), ..kernel.clone() });
            kernel.stores.chunks(STORES_AT_ONCE).map(part).collect()
        }
        Routine::Fused(kernel) => vec![scheduler::Routine::Fused(kernel.clone())],
        Routine::Matmul(product) => vec![scheduler::Routine::Matmul(product.clone())],
        Routine::Scatter(scatter) => vec![scheduler::Routine::Scatter(scatter.clone())],
    }
}

fn run(runtime: &mut Runtime, case: &Case) -> Result<Vec<Buffer>, Error> {
    let stored = |buffer: &Buffer| Stored {
        ty: Type::new(DType::U64, &[buffer.words.len()]),
        placement: Placement::default(),
        grid: Grid(vec![1]),
        role: Default::default(),
    };
    let address = |&(buffer, at): &(usize, usize)| Address {
        base: Base::Input(buffer),
        offset: at * case.buffers[buffer].dtype.size(),
    };
    let launch = |routine| Step::Launch {
        routine,
        addresses: case.addresses.iter().map(address).collect(),
        scalars: case.scalars.iter().copied().map(Argument::Fixed).collect(),
    };
    let routines = routines(case);
    let program = Program { steps: (0..routines.len()).map(launch).collect(), routines, ..Program::default() };
    let inputs = case.buffers.iter().map(stored).collect();
    let executable = runtime.load(Plan { inputs, outputs: vec![], programs: vec![program] })?;
    let upload = |buffer: &Buffer| {
        let bytes: Vec<u8> = buffer.words.iter().flat_map(|word| word.to_le_bytes()).collect();
        runtime.upload(Arc::new(bytes), &stored(buffer))
    };
    let tensors = case.buffers.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
    runtime.run(&executable, &tensors, vec![], vec![])?;
    let read = |(buffer, tensor): (&Buffer, _)| {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        runtime.read(tensor, Box::new(Parcel(vec![0; 8 * buffer.words.len()], sender)));
        let words = receiver.recv().unwrap()?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(Buffer { words, ..*buffer })
    };
    case.buffers.iter().zip(&tensors).map(read).collect()
}

/// Allows for the dialect's stated limits. A fused product and sum in `f64` may round twice, so it becomes a product.
/// The error of a power grows with its logarithm, and that of an `f64`'s sine with its nearness to a zero.
fn with_allowances(mut case: Case) -> Case {
    let Routine::Fused(kernel) = &mut case.routine else { return case };
    for store in &kernel.stores {
        let share = &mut case.buffers[case.addresses[store.pointer].0].tolerance.0;
        match (&kernel.values[store.value].expr, kernel.values[store.value].dtype) {
            (Expr::Map(MapOp::Pow, _), DType::F32 | DType::F64) => *share *= 16.0,
            (Expr::Map(MapOp::Sin | MapOp::Cos | MapOp::Tan, _), DType::F64) => *share *= 16.0,
            _ => {}
        }
    }
    for value in kernel.values.iter_mut().filter(|value| value.dtype.accumulator() != DType::F32) {
        if let Expr::Map(op @ MapOp::Fma, operands) = &mut value.expr {
            *op = MapOp::Mul;
            operands.pop();
        }
    }
    case
}

#[track_caller]
fn check(cases: impl Iterator<Item = Case>) {
    let Some(device) = adapter() else { return };
    let mut runtime = Runtime::new(&[device], None).unwrap();
    let differences = cases.map(with_allowances).filter_map(|case| match run(&mut runtime, &case) {
        Ok(actual) => case.difference(&case.on_cpu(), &actual).inspect(|_| println!("{:?}", case.routine)),
        Err(error) => Some(format!("{}: {error}", case.name)),
    });
    assert_none(differences.collect());
}

/// Each case costs a compilation, so few run unless `MESH_TEST_SEEDS` asks for more.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let range =
        |text: String| text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    std::env::var("MESH_TEST_SEEDS").map_or(0..count, |text| range(text).expect("a range such as 0..100"))
}

#[test]
fn wgsl_matches_the_cpu_on_every_op() {
    check(crate::every_op());
}

#[test]
fn wgsl_matches_the_cpu_on_random_kernels() {
    check(seeds(40).map(generate::kernel));
}

#[test]
fn wgsl_matches_the_cpu_on_random_scatters() {
    check(seeds(30).map(generate::scatter));
}

#[test]
fn wgsl_matches_the_cpu_on_random_matrix_products() {
    check(seeds(20).map(generate::matmul));
}

#[test]
fn wgsl_matches_the_cpu_on_a_transformers_kernels() {
    check(crate::typical());
}

#[test]
fn changing_sizes_need_few_shaders() {
    let target = wgsl::Target { workgroups: 256, workspace_bytes: 1 << 20 };
    let mut texts = BTreeSet::new();
    let mut counts = Vec::new();
    for tokens in [64, 96, 128, 160] {
        for (_, make) in typical::cases(tokens, DType::F32) {
            let launches = match make().routine {
                Routine::Fused(kernel) => wgsl::fused(&kernel, &target),
                Routine::Matmul(product) => wgsl::matmul(&product, &target),
                Routine::Scatter(scatter) => wgsl::scatter(&scatter, &target),
            };
            texts.extend(launches.into_iter().map(|launch| launch.text));
        }
        counts.push(texts.len());
    }
    assert!(counts[3] <= counts[0] + 6, "{counts:?}");
}
