//! Models that no single member holds, under a memory cap.

use burn::prelude::*;
use burn_mesh::Mesh;
use burn_mesh_examples::presets::{GPT_TINY, LLAMA_TINY, Size};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_fails, assert_same_weights, assert_usable, scalar};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, Language, MLP, Task};
use burn_mesh_tests::training::Training;

scenarios!(DEVICES:
    state_of_three_caps_trains_on_eight_members,
    weights_that_are_read_or_evaluated_first_are_born_split,
    an_upload_stays_on_the_host_until_something_reads_it,
    each_strategy_saves_the_memory_that_it_promises,
    activations_are_recomputed_where_nothing_else_fits,
    a_step_that_does_not_fit_is_one_error_and_changes_nothing,
    a_tiny_model_uses_one_member,
);

const GPT: Language = Language(Size { batch: 8, seq: 8, width: 96, heads: 8, layers: 6, ..GPT_TINY });
const LLAMA: Language = Language(Size { batch: 8, seq: 8, width: 96, heads: 8, layers: 4, ..LLAMA_TINY });
/// One matrix is nearly all of it.
const WIDE: Classify = Classify { batch: 16, width: 720, ..MLP };

fn weight_bytes(task: impl Task) -> u64 {
    4 * task.model(&Device::flex()).num_params() as u64
}

fn peak(mesh: &Mesh) -> u64 {
    mesh.stats().peak_bytes.into_iter().max().unwrap_or(0)
}

#[track_caller]
fn assert_within(mesh: &Mesh, cap: u64) {
    let (stats, peak) = (mesh.stats(), peak(mesh));
    assert!(stats.peak_reserved_bytes.iter().all(|&bytes| bytes <= cap) && peak <= cap, "{stats:?} is above {cap}");
    assert_close("the predicted peak", &[stats.predicted_peak_bytes as f64], &[peak as f64], 0.05);
}

fn state_of_three_caps_trains_on_eight_members(layout: Layout) {
    fn check<T: Task>(layout: Layout, task: T) {
        // The weights and Adam's two moments.
        let cap = weight_bytes(task);
        for start in [Training::<T>::new, Training::seeded] {
            let roomy = OpenMesh::new(layout.times(1, "auto"));
            let mut expected = start(task, roomy.device());
            let expected = (expected.losses(4), expected.weights());
            for losses in [Training::losses, Training::early_losses] {
                let mesh = OpenMesh::new(layout.times(8, "auto").memory(cap));
                let mut training = start(task, mesh.device());
                assert_close(format!("{task:?}"), &losses(&mut training, 4), &expected.0, F32_TOLERANCE);
                assert_same_weights(format!("{task:?}"), &training.weights(), &expected.1);
                assert_within(&mesh, cap);
            }
        }
    }
    check(layout, GPT);
    check(layout, LLAMA);
    check(layout, WIDE);
}

fn weights_that_are_read_or_evaluated_first_are_born_split(layout: Layout) {
    let cap = weight_bytes(GPT);
    for strategy in ["auto", "fsdp", "tensor"] {
        for (start, is_read) in
            [(Training::seeded as fn(_, _) -> _, true), (Training::seeded, false), (Training::new, false)]
        {
            let mesh = OpenMesh::new(layout.times(8, strategy).memory(cap));
            let mut training = start(GPT, mesh.device());
            if is_read {
                training.weights();
            }
            let evaluate =
                |training: &Training<Language>| scalar(training.model().valid().loss(GPT.windows(0, &mesh.device())));
            let before = evaluate(&training);
            let held = mesh.stats().bytes_in_use;
            assert!(held.iter().all(|&bytes| bytes < cap / 4), "the members hold {held:?} of {cap}");
            assert_close("the first loss", &training.losses(3)[..1], &[before], F32_TOLERANCE);
            assert!(evaluate(&training) < before);
            assert_within(&mesh, cap);
        }
    }
}

fn an_upload_stays_on_the_host_until_something_reads_it(layout: Layout) {
    let mesh = OpenMesh::new(layout.times(4, "auto").memory(512 << 10));
    let weight = Tensor::<2>::from_data(TensorData::ones::<f32, _>([512, 512]), &mesh.device());
    let transposed = weight.clone().transpose();
    assert_usable(&mesh.device());
    assert!(peak(&mesh) < 64 << 10, "{:?}", mesh.stats());
    assert_eq!(scalar(transposed.sum()), 512.0 * 512.0);
}

fn each_strategy_saves_the_memory_that_it_promises(layout: Layout) {
    let weights = weight_bytes(GPT) as f64;
    for (strategy, copies) in [("data", 3.0), ("zero", 1.5), ("fsdp", 0.75), ("tensor", 0.75), ("data=2,fsdp=2", 1.5)] {
        let mesh = OpenMesh::new(layout.times(4, strategy));
        let mut training = Training::seeded(GPT, mesh.device());
        training.losses(3);
        mesh.device().sync().unwrap();
        let held: Vec<f64> = mesh.stats().bytes_in_use.iter().map(|&bytes| bytes as f64).collect();
        assert_close(strategy, &held, &[copies * weights; 4], 0.06);
    }
}

fn activations_are_recomputed_where_nothing_else_fits(layout: Layout) {
    let task = Language(Size { batch: 8, seq: 48, width: 16, heads: 4, layers: 8, ..GPT_TINY });
    for members in [1, 2] {
        for losses in [Training::losses, Training::early_losses] {
            let roomy = OpenMesh::new(layout.times(members, "data").memory(16 << 20));
            let expected = losses(&mut Training::new(task, roomy.device()), 3);
            assert!(!roomy.explain().contains("recomputes"), "{}", roomy.explain());
            let cap = peak(&roomy) * 2 / 5;
            let mesh = OpenMesh::new(layout.times(members, "auto").memory(cap));
            assert_close("the losses", &losses(&mut Training::new(task, mesh.device()), 3), &expected, F32_TOLERANCE);
            assert!(mesh.explain().contains("recomputes"), "{}", mesh.explain());
            assert_within(&mesh, cap);
        }
    }
}

fn a_step_that_does_not_fit_is_one_error_and_changes_nothing(layout: Layout) {
    let mesh = OpenMesh::new(layout.times(2, "auto").memory(2 << 20));
    let small = Classify { batch: 8, width: 64, ..MLP };
    let (mut ours, mut flex) = (Training::new(small, mesh.device()), Training::new(small, Device::flex()));
    assert_close("the losses", &ours.losses(3), &flex.losses(3), F32_TOLERANCE);
    let (weights, launches) = (ours.weights(), mesh.stats().launches);

    ours.task.batch = 40_000;
    let words = ["out of memory", "needs", "the cap is 2.00 mib", "f32[40000,64]", "smaller batch", "skipped"];
    let message = assert_fails(ours.step().try_into_data(), &words);
    println!("{message}");
    assert_eq!(mesh.stats().launches, launches, "work was started");
    assert!(mesh.explain_for(64, 2 << 20).unwrap().contains("of 64 members"), "more members would fit it");
    mesh.device().sync().unwrap();
    assert_usable(&mesh.device());
    assert!(ours.weights() == weights, "the weights changed");

    ours.task = small;
    assert!(ours.losses(2).iter().all(|loss| loss.is_finite()));
    assert!(ours.weights() != weights, "later steps change nothing");
}

fn a_tiny_model_uses_one_member(layout: Layout) {
    let mesh = OpenMesh::new(layout.times(4, "auto"));
    let mut training = Training::new(Classify { batch: 4, ..MLP }, mesh.device());
    training.losses(4);
    assert!(mesh.explain().contains("on 1 of 4 members"), "{}", mesh.explain());
    assert_eq!(mesh.stats().collective_bytes, 0);
    assert_eq!(mesh.stats().bytes_in_use[1..], [0; 3]);
}
