//! Training gives flex's numbers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use burn::optim::SgdConfig;
use burn::prelude::*;
use burn_mesh_examples::presets::{GPT_TINY, LLAMA_TINY, Size};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, Language, MLP, Task};
use burn_mesh_tests::training::Training;

scenarios!(STRATEGIES: a_gpt_trains_as_on_flex, a_llama_trains_as_on_flex, an_mlp_trains_as_on_flex);
scenarios!(CPUS: any_batch_trains_as_on_flex, micro_batches_add_up_to_the_whole_batch);

/// Every layout of a scenario is held against the same run on flex.
fn trains_as_on_flex<T: Task>(layout: Layout, task: T) {
    type Outcome = (Vec<f64>, Vec<Vec<f64>>);
    static EXPECTED: Mutex<BTreeMap<String, Outcome>> = Mutex::new(BTreeMap::new());
    let train = |device| {
        let mut training = Training::new(task, device);
        (training.losses(20), training.weights())
    };
    let name = format!("{task:?}");
    let expected = EXPECTED.lock().unwrap().entry(name.clone()).or_insert_with(|| train(Device::flex())).clone();
    let mesh = layout.open();
    let found = train(mesh.device());
    assert_close(format!("the losses of {name}"), &found.0, &expected.0, F32_TOLERANCE);
    assert_same_weights(&name, &found.1, &expected.1);

    let stats = mesh.stats();
    assert_eq!(stats.host_fallbacks, 0, "{name}");
    assert!(stats.launches > 0, "{name}");
    if mesh.members().len() == 1 {
        assert_eq!(stats.collective_bytes, 0, "{name}");
    } else if layout.strategy != "auto" && task.batch() > 1 {
        assert!(stats.collective_bytes > 0, "the members did not share the work of {name}");
    }
}

// Each model comes in a size that 8 members divide, and in one that no count of members does.

fn a_gpt_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, Language(Size { batch: 8, seq: 8, width: 32, heads: 8, ..GPT_TINY }));
    trains_as_on_flex(layout, Language(Size { batch: 7, seq: 11, width: 35, heads: 5, layers: 1, ..GPT_TINY }));
}

fn a_llama_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, Language(Size { batch: 8, seq: 8, width: 64, heads: 32, layers: 1, ..LLAMA_TINY }));
    trains_as_on_flex(layout, Language(Size { batch: 5, seq: 7, width: 40, heads: 20, ..LLAMA_TINY }));
}

fn an_mlp_trains_as_on_flex(layout: Layout) {
    trains_as_on_flex(layout, Classify { batch: 16, width: 48, ..MLP });
    trains_as_on_flex(layout, Classify { batch: 7, width: 37, ..MLP });
}

/// Even on every mesh, uneven on every mesh, fewer than the members, and one.
fn any_batch_trains_as_on_flex(layout: Layout) {
    for batch in [12, 5, 2, 1] {
        trains_as_on_flex(layout, Language(Size { batch, ..GPT_TINY }));
        trains_as_on_flex(layout, Classify { batch, ..MLP });
    }
    trains_as_on_flex(layout, Language(Size { batch: 1, ..LLAMA_TINY }));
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
