//! Memory does not grow with the length of a run.

use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, MLP};
use burn_mesh_tests::training::Training;

scenarios!(FEW_CPUS: device_memory_stays_flat, more_micro_batches_take_no_more_memory, an_unread_loop_may_change_its_shapes);

#[track_caller]
fn assert_within_a_tenth(what: &str, later: &[u64], earlier: &[u64]) {
    assert_eq!(later.len(), earlier.len());
    assert!(earlier.iter().any(|&bytes| bytes > 0), "{what} is not counted");
    let flat = later.iter().zip(earlier).all(|(later, earlier)| *later <= earlier + earlier / 10);
    assert!(flat, "{what} grew from {earlier:?} to {later:?}");
}

fn device_memory_stays_flat(layout: Layout) {
    let mesh = layout.open();
    let mut training = Training::new(MLP, mesh.device());
    let [early, late] = [200, 1800].map(|steps| {
        training.losses(steps);
        mesh.device().sync().unwrap();
        mesh.stats()
    });
    assert_eq!(late.peak_bytes.len(), mesh.members().len());
    assert_eq!(late.bytes_in_use, early.bytes_in_use);
    assert_within_a_tenth("the peak", &late.peak_bytes, &early.peak_bytes);
    assert_within_a_tenth("the reserved peak", &late.peak_reserved_bytes, &early.peak_reserved_bytes);
}

fn more_micro_batches_take_no_more_memory(layout: Layout) {
    let [few, many] = [2, 32].map(|batches| {
        let mesh = layout.open();
        // The activations outweigh the weights.
        let mut training = Training::new(Classify { batch: 512, width: 64, ..MLP }, mesh.device());
        (0..3).for_each(|_| training.accumulate(batches));
        assert!(training.weights().concat().iter().all(|weight| weight.is_finite()));
        mesh.stats().peak_bytes
    });
    assert_within_a_tenth("the peak", &many, &few);
}

fn an_unread_loop_may_change_its_shapes(layout: Layout) {
    let [few, many] = [20u32, 200].map(|steps| {
        let mesh = layout.open();
        let mut training = Training::new(MLP, mesh.device());
        for step in 0..steps {
            // This sequence never repeats.
            training.task.batch = 512 + 8 * (step.count_ones() as usize % 2);
            training.step();
        }
        assert!(training.weights().concat().iter().all(|weight| weight.is_finite()));
        mesh.stats().peak_bytes
    });
    assert_within_a_tenth("the peak", &many, &few);
}

#[cfg(target_os = "linux")]
mod host {
    use burn::prelude::*;
    use burn_mesh_tests::check::scalar;
    use burn_mesh_tests::process::{alone, peak_host_mib};

    use super::*;

    scenarios!(FEW_CPUS: training_keeps_it_flat, a_million_unread_ops_keep_it_flat);

    fn training_keeps_it_flat(layout: Layout) {
        alone(layout, &[], || {
            let mesh = layout.open();
            let mut training = Training::new(MLP, mesh.device());
            let [early, late] = [500, 1500].map(|steps| {
                training.losses(steps);
                peak_host_mib()
            });
            assert!(late - early < 4.0, "host memory grew from {early} MiB to {late} MiB");
        });
    }

    fn a_million_unread_ops_keep_it_flat(layout: Layout) {
        alone(layout, &[], || {
            let mesh = layout.open();
            let [early, late] = [50_000, 1_000_000].map(|count| {
                let sum = (0..count).fold(Tensor::<1>::from_floats([0.0], &mesh.device()), |sum, _| sum + 1.0);
                assert_eq!(scalar(sum), f64::from(count));
                peak_host_mib()
            });
            assert!(late - early < 32.0, "host memory grew from {early} MiB to {late} MiB");
        });
    }
}
