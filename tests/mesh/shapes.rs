//! Shapes that keep changing give flex's numbers, and stop compiling kernels.

use burn::prelude::*;
use burn::tensor::activation::softmax;
use burn_mesh_examples::presets::{LLAMA_TINY, Size};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Language, noise};
use burn_mesh_tests::training::Training;
use rand::{SeedableRng, rngs::StdRng};

scenarios!(SOME_CPUS: a_short_last_batch_is_planned_once);
scenarios!(FEW_CPUS: new_lengths_soon_need_no_new_kernels);

fn a_short_last_batch_is_planned_once(layout: Layout) {
    let mesh = layout.open();
    let [mut ours, mut flex] =
        [mesh.device(), Device::flex()].map(|device| Training::new(Language(LLAMA_TINY), device));
    let mut compilations = Vec::new();
    for _ in 0..4 {
        for batch in [6, 6, 1] {
            [ours.task, flex.task] = [Language(Size { batch, ..LLAMA_TINY }); 2];
            assert_close("the loss", &ours.losses(1), &flex.losses(1), F32_TOLERANCE);
        }
        compilations.push(mesh.stats().compilations);
    }
    assert_eq!(compilations[2], compilations[3]);
}

/// Attention over `length` tokens, and the gradient of its weight.
fn attend(length: usize, weight: &Tensor<2>) -> Vec<Vec<f64>> {
    let x = noise([2, length, 16], &mut StdRng::seed_from_u64(length as u64), &weight.device());
    let keys = x.clone().matmul(weight.clone().unsqueeze()).tanh();
    let loss = softmax(x.clone().matmul(keys.transpose()), 2).matmul(x).square().mean();
    vec![values(weight.grad(&loss.backward()).unwrap())]
}

fn new_lengths_soon_need_no_new_kernels(layout: Layout) {
    let mesh = layout.open();
    let weight = |device: Device| noise([16, 16], &mut StdRng::seed_from_u64(0), &device.autodiff()).require_grad();
    let [ours, flex] = [mesh.device(), Device::flex()].map(weight);
    let mut compilations = Vec::new();
    for step in 0..200 {
        let length = 2 + step * 77 % 200;
        assert_same_weights(format!("length {length}"), &attend(length, &ours), &attend(length, &flex));
        compilations.push(mesh.stats().compilations);
    }
    // Each length has its own plan. A few meet a size class that no kernel has served yet.
    let late = compilations[199] - compilations[149];
    assert!(late <= 50 + 25, "{late} compilations for the last 50 lengths: {compilations:?}");
}
