//! Convolutions and their gradients are flex's.

use std::array;

use burn::optim::SgdConfig;
use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::module::*;
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn_mesh::Precision;
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights, values};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Vision, noise};
use burn_mesh_tests::training::Training;
use rand::{RngExt, SeedableRng, rngs::StdRng};

scenarios!(CPUS: a_resnet_trains_as_on_flex);
scenarios!(SOME_CPUS: random_convolutions_agree_with_flex);
scenarios!(DEVICES: a_resnet_in_bf16_follows_f32);
scenarios!(quick DEVICES: a_large_batch_agrees_with_flex);

type Function<const R: usize, Options> = fn(Tensor<R>, Tensor<R>, Option<Tensor<1>>, Options) -> Tensor<R>;

/// The result and the three gradients of one random convolution of `D` dimensions, plain or transposed.
fn case<const D: usize, const R: usize>(
    seed: u64,
    plain: Function<R, ConvOptions<D>>,
    transposed: Function<R, ConvTransposeOptions<D>>,
    device: &Device,
) -> Vec<Vec<f64>> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let [stride, dilation, taps] = [3, 2, 4].map(|most| [(); D].map(|()| rng.random_range(1..=most)));
    let [batch, groups, inputs, outputs] = [4, 3, 6, 6].map(|most| rng.random_range(1..=most));
    // Burn's own gradient of a grouped 1-D weight is wrong where a stride leaves positions over.
    let stride = if D == 1 && groups > 1 && seed.is_multiple_of(2) { [1; D] } else { stride };
    let padding = [(); D].map(|()| rng.random_range(0..3));
    let sides: [usize; D] = array::from_fn(|d| dilation[d] * taps[d] + padding[d] + rng.random_range(1..4));
    let is_transposed = seed % 2 == 1;
    let shape =
        |leading: [usize; 2], rest: [usize; D]| array::from_fn(|d| if d < 2 { leading[d] } else { rest[d - 2] });
    let channels = if is_transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };

    let dtype = if seed % 5 == 4 { DType::F64 } else { DType::F32 };
    let shapes: [[usize; R]; 2] = [shape([batch, groups * inputs], sides), shape(channels, taps)];
    let [x, weight] = shapes.map(|shape| noise(shape, rng, device).cast(dtype).detach().require_grad());
    let bias = noise([groups * outputs], rng, device).cast(dtype).detach().require_grad();
    let y = if is_transposed {
        let outer = array::from_fn(|d| rng.random_range(0..stride[d].max(dilation[d])));
        let options = ConvTransposeOptions::new(stride, padding, outer, dilation, groups);
        transposed(x.clone(), weight.clone(), Some(bias.clone()), options)
    } else {
        // Burn has no uneven padding in three dimensions.
        let padding = padding.map(|before| (before, if D < 3 && seed % 4 == 2 { 1 } else { before }));
        let options = ConvOptions::new_with_padding(stride, padding, dilation, groups);
        plain(x.clone(), weight.clone(), Some(bias.clone()), options)
    };
    let grads = (y.clone() * noise(y.dims(), rng, device).cast(dtype)).sum().backward();
    let mut all = vec![values(bias.grad(&grads).unwrap()), values(y)];
    all.extend([x, weight].map(|operand| values(operand.grad(&grads).unwrap())));
    all
}

fn random_convolutions_agree_with_flex(layout: Layout) {
    let mesh = layout.open();
    for seed in 0..30 {
        let [found, expected] = [mesh.device(), Device::flex()].map(Device::autodiff).map(|device| match seed % 3 {
            0 => case::<1, 3>(seed, conv1d, conv_transpose1d, &device),
            1 => case::<2, 4>(seed, conv2d, conv_transpose2d, &device),
            _ => case::<3, 5>(seed, conv3d, conv_transpose3d, &device),
        });
        assert_same_weights(format!("seed {seed}"), &found, &expected);
    }
    assert_eq!(mesh.stats().host_fallbacks, 0);
}

/// Adam would blow up the noise in the gradients that batch norm cancels.
fn train(device: Device) -> (Vec<f64>, Vec<Vec<f64>>) {
    let mut training = Training::new(Vision { batch: 5 }, device);
    training.optimizer = SgdConfig::new().init();
    ([training.losses(4), training.early_losses(2)].concat(), training.weights())
}

fn a_resnet_trains_as_on_flex(layout: Layout) {
    let mesh = layout.open();
    let (found, expected) = (train(mesh.device()), train(Device::flex()));
    assert_close("the losses", &found.0, &expected.0, F32_TOLERANCE);
    assert_same_weights("the weights and the running statistics", &found.1, &expected.1);
    assert_eq!(mesh.stats().host_fallbacks, 0);
}

fn a_resnet_in_bf16_follows_f32(layout: Layout) {
    let mesh = OpenMesh::new(layout.builder().precision(Precision::Bf16));
    let (found, expected) = (train(mesh.device()).0, train(Device::flex()).0);
    assert_close("the losses", &found, &expected, 0.02);
    assert_ne!(found, expected);
}

/// The patches of the whole batch are more than lavapipe can bind.
fn a_large_batch_agrees_with_flex(layout: Layout) {
    let mesh = layout.open();
    let [found, expected] = [mesh.device(), Device::flex()].map(|device| {
        let (rng, device) = (&mut StdRng::seed_from_u64(0), &device.autodiff());
        let [x, weight] = [[5, 4, 200, 200], [2, 4, 7, 7]].map(|shape| noise(shape, rng, device).require_grad());
        let y = conv2d(x.clone(), weight.clone(), None, ConvOptions::new([1, 1], [3, 3], [1, 1], 1));
        let grads = y.clone().square().sum().backward();
        vec![values(weight.grad(&grads).unwrap()), values(x.grad(&grads).unwrap()), values(y)]
    });
    assert_same_weights("a large convolution", &found, &expected);
}
