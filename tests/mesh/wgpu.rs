//! Short runs of the slow scenarios, which a software adapter has time for, and the limits of wgpu members.

use burn::prelude::*;
use burn_mesh_examples::presets::GPT_TINY;
use burn_mesh_tests::adapter::adapter;
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_fails, assert_same_weights, assert_usable};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

#[test]
fn a_gpt_trains_on_four_members_as_on_flex() {
    let Some(_) = adapter() else { return };
    let mesh = Layout { members: "wgpu:0*4", strategy: "fsdp=2,tensor=2" }.open();
    let [ours, flex] = [mesh.device(), Device::flex()].map(|device| {
        let mut training = Training::new(Language(GPT_TINY), device);
        (training.losses(3), training.weights())
    });
    assert_close("the losses", &ours.0, &flex.0, F32_TOLERANCE);
    assert_same_weights("after three steps", &ours.1, &flex.1);
    assert!(mesh.stats().collective_bytes > 0);
}

#[test]
fn a_few_random_programs_agree_with_flex() {
    let Some(_) = adapter() else { return };
    crate::programs::agree_with_flex(Layout { members: "wgpu:0", strategy: "auto" }, 0..3);
    crate::programs::agree_with_flex(Layout { members: "wgpu:0*3", strategy: "data" }, 3..6);
}

#[test]
fn a_tensor_past_the_adapters_limits_is_named_and_the_mesh_carries_on() {
    let Some(_) = adapter() else { return };
    let mesh = OpenMesh::new(Layout { members: "wgpu:0", strategy: "auto" }.builder().memory(1 << 40));
    let device = mesh.device();
    let line = Tensor::<1>::from_data(TensorData::ones::<f32, _>([1 << 16]), &device);
    let square =
        line.clone().reshape([1 << 16, 1]).repeat_dim(1, 2).matmul(line.reshape([1, 1 << 16]).repeat_dim(0, 2));
    assert_fails(square.exp().max().try_into_data(), &["wgpu:0", "smaller batch"]);
    assert_usable(&device);
}
