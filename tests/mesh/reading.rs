//! Where a loop reads its loss changes neither the numbers nor, for long, what is compiled.

use std::sync::mpsc;
use std::thread;

use burn::prelude::*;
use burn_mesh_examples::presets::GPT_TINY;
use burn_mesh_examples::train::warm_cosine;
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights, scalar};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

scenarios!(SOME_CPUS:
    the_loss_may_be_read_before_backward,
    the_loss_may_be_read_after_the_step,
    the_loss_may_be_read_every_tenth_step,
    the_losses_may_be_read_at_the_end,
    the_loss_may_be_read_from_another_thread,
    a_changing_rate_compiles_nothing_after_the_fourth_step,
);

const GPT: Language = Language(GPT_TINY);
const STEPS: usize = 20;

/// Runs `round`, which takes [`STEPS`] steps and returns the losses that it read, three times beside flex.
/// Returns the compilations of the first two rounds, and those of the last.
fn compilations(layout: Layout, round: impl Fn(&mut Training<Language>) -> Vec<f64>) -> (u64, u64) {
    let mesh = layout.open();
    let (mut ours, mut flex) = (Training::new(GPT, mesh.device()), Training::new(GPT, Device::flex()));
    let [_, early, all] = [0, 1, 2].map(|index| {
        assert_close(format!("round {index}"), &round(&mut ours), &round(&mut flex), F32_TOLERANCE);
        mesh.stats().compilations
    });
    assert_same_weights("at the end", &ours.weights(), &flex.weights());
    assert!(early > 0, "compilations are not counted");
    (early, all - early)
}

fn settles(layout: Layout, round: impl Fn(&mut Training<Language>) -> Vec<f64>) {
    let (early, late) = compilations(layout, round);
    assert_eq!(late, 0, "compilations still grow after {early}");
}

fn the_loss_may_be_read_before_backward(layout: Layout) {
    settles(layout, |training| training.early_losses(STEPS));
}

fn the_loss_may_be_read_after_the_step(layout: Layout) {
    settles(layout, |training| training.losses(STEPS));
}

fn the_loss_may_be_read_every_tenth_step(layout: Layout) {
    settles(layout, |training| {
        let losses = (1..=STEPS).map(|step| (step, training.step()));
        losses.filter(|(step, _)| step.is_multiple_of(10)).map(|(_, loss)| scalar(loss)).collect()
    });
}

fn the_losses_may_be_read_at_the_end(layout: Layout) {
    settles(layout, |training| {
        let unread: Vec<_> = (0..STEPS).map(|_| training.step()).collect();
        unread.into_iter().map(scalar).collect()
    });
}

fn the_loss_may_be_read_from_another_thread(layout: Layout) {
    let (early, late) = compilations(layout, |training| {
        let (sender, receiver) = mpsc::channel();
        let reader = thread::spawn(|| receiver.into_iter().map(scalar).collect());
        (0..STEPS).for_each(|_| sender.send(training.step()).expect("the reader is alive"));
        drop(sender);
        reader.join().expect("the reader succeeds")
    });
    // The reads race with the loop, so one of the few places to cut may first come up late.
    assert!(late <= early / 4, "{late} more compilations after {early}");
}

fn a_changing_rate_compiles_nothing_after_the_fourth_step(layout: Layout) {
    let mesh = layout.open();
    let (mut ours, mut flex) = (Training::new(GPT, mesh.device()), Training::new(GPT, Device::flex()));
    let mut compiled = 0;
    for step in 1..=200 {
        ours.rate = warm_cosine(3e-3, step, 200);
        let loss = ours.losses(1);
        // A rate that was compiled in, and then reused, would show here.
        if step <= STEPS {
            flex.rate = ours.rate;
            assert_close(format!("step {step}"), &loss, &flex.losses(1), F32_TOLERANCE);
        }
        if step <= 4 {
            compiled = mesh.stats().compilations;
        }
        assert_eq!(mesh.stats().compilations, compiled, "step {step} compiled");
    }
}
