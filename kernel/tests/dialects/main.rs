//! Checks the CPU dialect against a naive evaluation, and the others against the CPU's.

mod accuracy;
#[path = "../../../tests/src/adapter.rs"]
mod adapter;
mod build;
mod case;
mod generate;
mod gpu;
mod reference;
mod typical;
mod wgsl;

use burn_mesh_ir::{DType, MapOp, ReduceOp};
use burn_mesh_kernel::cuda::{Sizes, Source, Target};
use burn_mesh_kernel::{Expr, Template};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use build::{Builder, layout};
use case::{Case, Rng};
use gpu::Gpu;

fn every_op() -> impl Iterator<Item = Case> {
    generate::DTYPES.into_iter().map(generate::every_op)
}

fn kernels() -> impl Iterator<Item = Case> {
    (0..300).map(generate::kernel)
}

fn scatters() -> impl Iterator<Item = Case> {
    (0..60).map(generate::scatter)
}

fn matmuls() -> impl Iterator<Item = Case> {
    (0..80).map(generate::matmul)
}

fn typical() -> impl Iterator<Item = Case> {
    typical::cases(32, DType::BF16).into_iter().map(|(_, make)| make())
}

#[track_caller]
fn assert_none(differences: Vec<String>) {
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[track_caller]
fn check_on_cpu(cases: impl Iterator<Item = Case>) {
    assert_none(cases.filter_map(|case| case.difference(&reference::evaluate(&case), &case.on_cpu())).collect());
}

#[test]
fn every_op_on_every_type_matches_the_reference() {
    check_on_cpu(every_op());
}

#[test]
fn random_kernels_match_the_reference() {
    check_on_cpu(kernels());
}

#[test]
fn a_transformers_kernels_match_the_reference() {
    check_on_cpu(typical());
}

#[test]
fn random_scatters_match_the_reference() {
    check_on_cpu(scatters());
}

#[test]
fn random_matrix_products_match_the_reference() {
    check_on_cpu(matmuls());
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let pools = [1, 2, 5].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for case in typical().chain(matmuls()).chain(scatters()) {
        let words = |buffers: Vec<case::Buffer>| buffers.into_iter().map(|buffer| buffer.words).collect::<Vec<_>>();
        let [one, two, five] = pools.each_ref().map(|pool| words(pool.install(|| case.on_cpu())));
        assert!(one == two && one == five, "{}", case.name);
    }
}

/// Cases take turns with a large and a tiny workspace, with a large and a tiny device, and with fixed and changing sizes.
fn targeted(cases: impl Iterator<Item = Case>) -> Vec<(Case, Source, Target)> {
    let target =
        |turn: usize| Target { multiprocessors: [132, 132, 1][turn % 3], workspace_bytes: [1 << 20, 4096][turn % 2] };
    let print = |(turn, case): (usize, Case)| {
        let sizes = if turn % 7 < 3 { Sizes::Changing([2, 64].into()) } else { Sizes::Fixed };
        let source = gpu::source(&case, &target(turn), &sizes);
        (case, source, target(turn))
    };
    cases.enumerate().map(print).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn cuda_source_compiles() {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both point to integers.
    unsafe { cudarc::nvrtc::sys::nvrtcVersion(&mut major, &mut minor) }.result().unwrap();
    let oldest = if major >= 13 { 75 } else { 70 };
    let cases = targeted(typical().chain(every_op()).chain(scatters()).chain(kernels()));
    cases.par_iter().enumerate().for_each(|(turn, (case, source, _))| {
        let code = gpu::compile(source, if turn % 5 == 0 { oldest } else { 90 });
        assert!(code.starts_with(b"\x7fELF"), "{}", case.name);
    });
}

#[track_caller]
fn check_on_gpu(cases: impl Iterator<Item = Case>) {
    let (gpu, cases) = (Gpu::new(), targeted(cases));
    let compiled: Vec<_> = cases.par_iter().map(|(_, source, _)| gpu::compile(source, gpu.architecture)).collect();
    let differences = cases.iter().zip(compiled).filter_map(|((case, source, target), code)| {
        let loaded = gpu.load(case, source, &code, target.workspace_bytes);
        loaded.launch();
        case.difference(&case.on_cpu(), &loaded.read(case))
    });
    assert_none(differences.collect());
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cuda_matches_the_cpu_on_every_op() {
    check_on_gpu(every_op());
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cuda_matches_the_cpu_on_random_kernels() {
    check_on_gpu(kernels());
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cuda_matches_the_cpu_on_random_scatters() {
    check_on_gpu(scatters());
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cuda_matches_the_cpu_on_a_transformers_kernels() {
    check_on_gpu(typical::cases(512, DType::BF16).into_iter().map(|(_, make)| make()));
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cuda_counts_and_sums_beyond_32_bits() {
    let points = (1 << 31) + 4099;
    let mut b = Builder::new(Template::Pointwise, points, 1, Rng::new(0));
    let terms = [b.push(DType::I64, Expr::Index(layout(&[(points, 1)], &[]))), b.constant(DType::I64, 24.0)];
    let high = b.map(MapOp::Shr, &terms);
    let byte = b.cast(high, DType::U8);
    b.store(byte, &layout(&[(points, 1)], &[]));
    let pointwise = b.finish("pointwise".into());

    let mut b = Builder::new(Template::Column, 1, points, Rng::new(0));
    let byte = b.load(DType::U8, &layout(&[], &[(points, 1)]));
    let wide = b.cast(byte, DType::I64);
    let sum = b.reduce(ReduceOp::Sum, wide);
    b.store(sum, &layout(&[], &[]));
    check_on_gpu([pointwise, b.finish("sum".into()), accuracy::sum_of_ones()].into_iter());
}
