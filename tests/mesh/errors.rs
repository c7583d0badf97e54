//! A failure in a program is named, and the mesh carries on.

use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::ops::{GridSampleOptions, InterpolateMode};
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::presets::GPT_TINY;
use burn_mesh_tests::check::{assert_fails, assert_usable};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

scenarios!(quick CPUS:
    an_op_that_is_not_covered_is_named,
    an_index_out_of_range_is_named,
    a_bad_token_leaves_the_weights_as_they_were,
    a_tensor_above_the_cap_is_out_of_memory,
);

fn an_op_that_is_not_covered_is_named(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let (image, grid) = (Tensor::<4>::ones([2, 1, 4, 4], &device), Tensor::ones([2, 3, 3, 2], &device));
    // flex has no such mode either.
    let output = image.grid_sample_2d(grid, GridSampleOptions::new(InterpolateMode::Bicubic));
    // The error reaches the read through the ops that follow.
    assert_fails((output + 1.0).sum().try_into_data(), &["grid_sample_2d", "bicubic"]);
    assert_usable(&device);
}

fn an_index_out_of_range_is_named(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let table = Tensor::<1>::from_floats([1.0, 2.0, 3.0], &device);
    // Computed on the device, so that no check on the host can see it.
    let indices = Tensor::<1, Int>::from_ints([0, 1, 0, 1, 2], &device) + 1;
    assert_fails(table.select(0, indices).try_into_data(), &["index", "range"]);
    assert_usable(&device);
}

fn a_bad_token_leaves_the_weights_as_they_were(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    let task = Language(GPT_TINY);
    let mut training = Training::new(task, mesh.device());
    training.losses(3);
    let before = training.weights();

    // Only the member with the last sequence meets it.
    let Batch { inputs, targets } = task.windows(3, &device);
    let mut inputs = inputs.into_data().convert::<i32>();
    *inputs.as_mut_slice::<i32>().unwrap().last_mut().unwrap() = 1000;
    let loss = training.model().loss(Batch { inputs: Tensor::from_data(inputs, &device), targets });
    training.update(&loss);
    assert_fails(loss.try_into_data(), &["index", "range"]);

    assert!(training.weights() == before, "the failed step changed the weights");
    assert!(training.losses(2).iter().all(|loss| loss.is_finite()));
    assert!(training.weights() != before, "later steps change nothing");
}

fn a_tensor_above_the_cap_is_out_of_memory(layout: Layout) {
    const CAP: u64 = 16 << 20;
    let mesh = OpenMesh::new(layout.builder().memory(CAP));
    let device = mesh.device();
    assert_fails(Tensor::<2>::random([8192, 8192], Distribution::Default, &device).try_into_data(), &["memory"]);
    assert_usable(&device);
    let peaks = mesh.stats().peak_reserved_bytes;
    assert!(peaks.iter().all(|&peak| peak <= CAP), "{peaks:?}");
}
