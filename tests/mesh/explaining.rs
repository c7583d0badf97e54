//! What `explain` tells.

use burn::prelude::*;
use burn_mesh_examples::presets::{GPT_TINY, Size};
use burn_mesh_tests::check::{assert_fails, scalar};
use burn_mesh_tests::layout::{DEVICES, OpenMesh};
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

#[track_caller]
fn assert_tells(text: &str, words: &[&str]) {
    assert!(text.lines().count() <= 36 && text.lines().all(|line| line.len() <= 160), "more than a screen:\n{text}");
    words.iter().for_each(|word| assert!(text.contains(word), "expected {word:?} in:\n{text}"));
}

#[test]
fn a_plan_is_told_with_its_memory_its_collectives_and_its_rivals() {
    let mesh = OpenMesh::new(DEVICES[0].times(8, "auto").memory(1 << 20));
    assert_tells(&mesh.explain(), &["nothing has been planned"]);
    let mut training =
        Training::seeded(Language(Size { batch: 8, width: 64, heads: 8, layers: 4, ..GPT_TINY }), mesh.device());
    training.losses(3);
    // A read of something else leaves it as it is.
    scalar(Tensor::<1>::from_floats([1.0, 2.0], &mesh.device()).sum());
    println!("{}", mesh.explain());
    let words =
        ["chosen by auto", "predicted time", "of 1.00 MiB", "weights", "optimizer state", "temporaries", " each"];
    assert_tells(&mesh.explain(), &words);
    assert_tells(&mesh.explain(), &["rivals:", "data=8", "one member", "does not fit", "slower"]);

    assert_tells(&mesh.explain_for(1024, 1 << 30).unwrap(), &["simulated", "of 1024 members"]);
    assert!(mesh.explain_for(1, 1 << 20).unwrap().contains("out of memory"));
    assert_fails(mesh.explain_for(0, 1 << 30), &["members"]);
}

#[test]
fn a_gather_that_an_op_forces_is_listed() {
    let mesh = OpenMesh::new(DEVICES[0].times(2, "data"));
    let upload = |rows| Tensor::<2>::from_data(TensorData::ones::<f32, _>([rows, 8]), &mesh.device());
    let hidden = || upload(6).matmul(upload(8));
    assert_eq!(scalar(hidden().sum()), 384.0);
    assert!(!mesh.explain().contains("forced"), "{}", mesh.explain());
    assert_eq!(scalar(hidden().flip([0]).sum()), 384.0);
    assert_tells(&mesh.explain(), &["forced", "f32[6,8] for slice"]);
}
