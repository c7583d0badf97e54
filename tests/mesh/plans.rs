//! The text of plans, from traces of real Burn programs. `INSTA_UPDATE=always` rewrites the snapshots.

use std::fs;

use burn::module::Param;
use burn::optim::SgdConfig;
use burn::prelude::*;
use burn::tensor::activation::{relu, softmax};
use burn_mesh_examples::presets::LLAMA_TINY;
use burn_mesh_examples::train::update;
use burn_mesh_tests::check::{scalar, values};
use burn_mesh_tests::layout::{DEVICES, OpenMesh};
use burn_mesh_tests::process::alone;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

/// All that was dumped for the last plan of `program`.
fn dump(members: usize, strategy: &str, program: impl FnOnce(&Device)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mesh = OpenMesh::new(DEVICES[0].times(members, strategy).dump(folder.path()));
    program(&mesh.device());
    let last = fs::read_dir(folder.path()).unwrap().count() - 1;
    fs::read_to_string(folder.path().join(format!("plan-{last}.txt"))).unwrap()
}

/// The first member's program in the last plan.
fn first_program(members: usize, strategy: &str, program: impl FnOnce(&Device)) -> String {
    let text = dump(members, strategy, program);
    text.split("member 0: ").nth(1).unwrap().split("member 1: ").next().unwrap().into()
}

fn upload(shape: [usize; 2], device: &Device) -> Tensor<2> {
    Tensor::from_data(TensorData::full(shape, 0.01f32), device)
}

/// Three steps of SGD on four layers. As in `nn::Linear`, each weight is reshaped to the rank of its input.
fn train(device: &Device) {
    let device = device.clone().autodiff();
    let (mut model, mut optimizer) =
        ([(); 4].map(|()| Param::from_tensor(upload([32, 32], &device))), SgdConfig::new().init());
    for _ in 0..3 {
        let loss = model
            .iter()
            .fold(upload([16, 32], &device).reshape([4, 4, 32]), |x, weight| relu(x.matmul(weight.val().unsqueeze())))
            .sum();
        model = update(model, &mut optimizer, 0.1, &loss);
        scalar(loss);
    }
}

#[test]
fn a_softmax_is_one_kernel() {
    let program = |device: &Device| drop(values(softmax(upload([8, 32], device) * 0.5, 1)));
    insta::assert_snapshot!(first_program(1, "auto", program));
}

#[test]
fn a_transpose_copies_nothing() {
    let program = |device: &Device| {
        let product = upload([16, 8], device).transpose().matmul(upload([32, 16], device).transpose());
        values(product + upload([32, 8], device).transpose());
    };
    insta::assert_snapshot!(first_program(1, "auto", program));
}

#[test]
fn data_reduces_gradients_beside_backward_and_updates_in_place() {
    insta::assert_snapshot!(first_program(2, "data", train));
}

#[test]
fn zero_scatters_gradients_and_gathers_the_new_weights() {
    insta::assert_snapshot!(first_program(2, "zero", train));
}

/// Each gather starts before the product of the layer before, into the place of the weight before that.
#[test]
fn fsdp_fetches_the_next_layer_and_frees_the_last() {
    insta::assert_snapshot!(first_program(2, "fsdp", train));
}

#[test]
fn tensor_reduces_once_for_each_pair_of_layers() {
    insta::assert_snapshot!(first_program(2, "tensor", train));
}

#[test]
fn fresh_processes_build_the_same_text() {
    const FILE: &str = "MESH_TEST_FILE";
    let folder = tempfile::tempdir().unwrap();
    let texts = ["first", "second", "third"].map(|name| {
        let path = folder.path().join(name);
        alone(name, &[(FILE, path.to_str().unwrap())], || {
            let text = dump(4, "fsdp=2,tensor=2", |device| {
                drop(Training::seeded(Language(LLAMA_TINY), device.clone()).losses(3))
            });
            fs::write(std::env::var(FILE).unwrap(), text).unwrap();
        });
        fs::read_to_string(path).ok()
    });
    assert!(texts[0] == texts[1] && texts[0] == texts[2], "the plans differ");
}
