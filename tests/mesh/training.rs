//! Training gives flex's numbers.

use burn::optim::SgdConfig;
use burn::prelude::*;
use burn_mesh_examples::presets::{GPT_TINY, LLAMA_TINY, Size};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, Language, MLP, Task};
use burn_mesh_tests::training::Training;

scenarios!(CPUS:
    a_gpt_trains_as_on_flex,
    a_llama_trains_as_on_flex,
    an_mlp_trains_as_on_flex,
    micro_batches_add_up_to_the_whole_batch,
);

/// Even on every mesh, uneven on every mesh, fewer than the members, and one.
const BATCHES: [usize; 4] = [12, 5, 2, 1];

fn trains_as_on_flex<T: Task>(layout: Layout, task: impl Fn(usize) -> T) {
    for batch in BATCHES {
        let task = task(batch);
        let mesh = layout.open();
        let (mut ours, mut flex) = (Training::new(task, mesh.device()), Training::new(task, Device::flex()));
        assert_close(format!("the losses of {task:?}"), &ours.losses(20), &flex.losses(20), F32_TOLERANCE);
        let stats = mesh.stats();
        assert_same_weights(format!("{task:?}"), &ours.weights(), &flex.weights());

        assert_eq!(stats.host_fallbacks, 0, "{task:?}");
        assert!(stats.launches > 0, "{task:?}");
        let members = mesh.members().len();
        if members == 1 {
            assert_eq!(stats.collective_bytes, 0, "{task:?}");
        } else if layout.strategy != "auto" && batch >= members {
            assert!(stats.collective_bytes > 0, "the members did not share the work of {task:?}");
        }
    }
}

fn a_gpt_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, |batch| Language(Size { batch, ..GPT_TINY }));
}

fn a_llama_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, |batch| Language(Size { batch, ..LLAMA_TINY }));
}

fn an_mlp_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, |batch| Classify { batch, ..MLP });
}

fn micro_batches_add_up_to_the_whole_batch(layout: Layout) {
    // Adam would hide a gradient of the wrong scale.
    let weights_after_sgd = |parts: usize, device: Device| {
        let mut training = Training::new(Classify { batch: 12 / parts, ..MLP }, device);
        (training.optimizer, training.rate) = (SgdConfig::new().init(), 1.0);
        (0..2).for_each(|_| training.accumulate(parts));
        training.weights()
    };
    let mesh = layout.open();
    let whole = weights_after_sgd(1, Device::flex());
    for parts in [1, 3, 4] {
        assert_same_weights(format!("{parts} micro-batches"), &weights_after_sgd(parts, mesh.device()), &whole);
    }
}
