//! Lower precision follows f32, and stays out of sums and weights.

use burn::module::Param;
use burn::optim::SgdConfig;
use burn::prelude::*;
use burn::tensor::FloatDType;
use burn_mesh::Precision;
use burn_mesh_examples::presets::GPT_TINY;
use burn_mesh_examples::train::update;
use burn_mesh_tests::check::{assert_close, scalar, values};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

scenarios!(quick CPUS: the_default_keeps_every_bit_of_f32, sums_of_bf16_do_not_stall);
scenarios!(FEW_CPUS: bf16_follows_the_f32_curve, tf32_follows_the_f32_curve, small_updates_survive_bf16);

fn open(layout: Layout, precision: Precision) -> OpenMesh {
    OpenMesh::new(layout.builder().precision(precision))
}

/// The losses on the mesh and on flex.
fn curves(layout: Layout, precision: Precision, steps: usize) -> [Vec<f64>; 2] {
    let mesh = open(layout, precision);
    [mesh.device(), Device::flex()].map(|device| Training::new(Language(GPT_TINY), device).losses(steps))
}

fn bf16_follows_the_f32_curve(layout: Layout) {
    let [ours, flex] = curves(layout, Precision::Bf16, 300);
    assert_close("the losses", &ours, &flex, 0.02);
    assert!(ours[299] < 0.75 * ours[0], "the loss only went from {} to {}", ours[0], ours[299]);
    assert!(ours[..20].iter().zip(&flex).any(|(a, b)| (a - b).abs() > 1e-5), "nothing was rounded to bf16");
}

fn tf32_follows_the_f32_curve(layout: Layout) {
    let [ours, flex] = curves(layout, Precision::Tf32, 50);
    assert_close("the losses", &ours, &flex, 2e-3);
}

fn the_default_keeps_every_bit_of_f32(layout: Layout) {
    let mesh = layout.open();
    let [x, ones] = [1.0 + 2f32.powi(-16), 1.0]
        .map(|value| Tensor::<2>::from_data(TensorData::full([64, 64], value), &mesh.device()));
    // Exact in f32, in any order. tf32 would give 64.
    assert_close("the product", &values(x.matmul(ones)), &[64.0 + 2f64.powi(-10); 64 * 64], 0.0);
}

fn sums_of_bf16_do_not_stall(layout: Layout) {
    // An accumulator in bf16 stops at 256.
    let mesh = open(layout, Precision::Bf16);
    let ones = |rows: usize| Tensor::<2>::from_data(TensorData::ones::<f32, _>([rows, 1]), &mesh.device());
    assert_eq!(scalar(ones(512).matmul(ones(1)).sum()), 512.0, "a sum of activations");
    assert_eq!(values(ones(512).transpose().matmul(ones(512))), [512.0], "inside a product");
    assert_eq!(scalar(ones(512).cast(FloatDType::BF16).sum()), 512.0, "a sum of a bf16 tensor");
}

fn small_updates_survive_bf16(layout: Layout) {
    let mesh = open(layout, Precision::Bf16);
    let device = mesh.device().autodiff();
    let mut weight = Param::<Tensor<2>>::from_data([[1.0]], &device);
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..1000 {
        let loss = Tensor::<2>::from_floats([[1.0]; 4], &device).matmul(weight.val()).mean();
        weight = update(weight, &mut optimizer, 1e-4, &loss);
    }
    assert_close("the weight", &values(weight.val()), &[0.9], 1e-3);
}
