//! One seed gives the same random numbers on every mesh.

use burn::prelude::*;
use burn::tensor::Distribution;
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights, values};
use burn_mesh_tests::layout::{Layout, ONE_CPU};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, MLP};
use burn_mesh_tests::training::Training;

scenarios!(quick CPUS:
    a_seed_gives_the_same_bits_as_on_one_cpu,
    draws_differ_until_the_seed_is_set_again,
    draws_have_the_right_statistics,
    dropout_trains_as_on_one_cpu,
);

const UNIFORM: Distribution = Distribution::Uniform(-1.0, 3.0);
const NORMAL: Distribution = Distribution::Normal(1.0, 2.0);
const BERNOULLI: Distribution = Distribution::Bernoulli(0.3);

/// Random numbers times a batch of ones, so that they are split as a batch is.
fn draw(shape: [usize; 2], distribution: Distribution, device: &Device) -> Vec<f64> {
    let batch = Tensor::<2>::from_data(TensorData::ones::<f32, _>(shape), device);
    values(batch.random_like(distribution) * batch)
}

fn a_seed_gives_the_same_bits_as_on_one_cpu(layout: Layout) {
    let [expected, found] = [ONE_CPU, layout].map(|layout| {
        let mesh = layout.open();
        let device = mesh.device();
        device.seed(7);
        [UNIFORM, NORMAL, BERNOULLI].map(|distribution| {
            let alone = values(Tensor::<2>::random([7, 33], distribution, &device));
            [alone, draw([7, 33], distribution, &device)]
        })
    });
    assert_eq!(found, expected);
}

fn draws_differ_until_the_seed_is_set_again(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let [first, other, again] = [7, 8, 7].map(|seed| {
        device.seed(seed);
        [(); 3].map(|()| draw([7, 33], UNIFORM, &device))
    });
    assert_eq!(first, again);
    assert_ne!(first[0], other[0]);
    assert_ne!(first[0], first[1]);
    assert_ne!(first[1], first[2]);

    let tensor = Tensor::<2>::random([7, 33], NORMAL, &device);
    assert_eq!(values(tensor.clone()), values(tensor), "a tensor changed between reads");
}

fn draws_have_the_right_statistics(layout: Layout) {
    const SHAPE: [usize; 2] = [201, 333];
    let mesh = layout.open();
    let device = mesh.device();
    device.seed(7);
    let [uniform, normal, bernoulli] = [UNIFORM, NORMAL, BERNOULLI].map(|kind| draw(SHAPE, kind, &device));
    assert!(uniform.iter().all(|x| (-1.0..3.0).contains(x)));
    assert!(bernoulli.iter().all(|&x| x == 0.0 || x == 1.0));

    // The mean, variance and kurtosis that each should have. The bounds are five standard errors or more.
    for (name, draws, [mean, variance, kurtosis]) in [
        ("uniform", uniform, [1.0, 16.0 / 12.0, 1.8]),
        ("normal", normal, [1.0, 4.0, 3.0]),
        ("Bernoulli", bernoulli, [0.3, 0.21, 0.37 / 0.21]),
    ] {
        let z: Vec<_> = draws.iter().map(|x| (x - mean) / f64::sqrt(variance)).collect();
        let moment = |power| z.iter().map(|z| z.powi(power)).sum::<f64>() / z.len() as f64;
        assert!(moment(1).abs() < 0.02, "the {name} mean is off by {} deviations", moment(1));
        assert_close(format!("the {name} variance and kurtosis"), &[moment(2), moment(4)], &[1.0, kurtosis], 0.07);
        for lag in [1, SHAPE[1]] {
            let correlation = z.iter().zip(&z[lag..]).map(|(a, b)| a * b).sum::<f64>() / z.len() as f64;
            assert!(correlation.abs() < 0.02, "{name} draws {lag} apart correlate by {correlation}");
        }
    }
}

fn dropout_trains_as_on_one_cpu(layout: Layout) {
    let train = |layout: Layout, dropout: f64| {
        let mesh = layout.open();
        mesh.device().seed(7);
        let mut training = Training::new(Classify { batch: 7, dropout, ..MLP }, mesh.device());
        (training.losses(20), training.weights())
    };
    let (without, expected, found) = (train(ONE_CPU, 0.0), train(ONE_CPU, 0.3), train(layout, 0.3));
    assert_ne!(expected.0, without.0, "nothing was dropped");
    assert_close("the losses", &found.0, &expected.0, F32_TOLERANCE);
    assert_same_weights("with dropout", &found.1, &expected.1);
}
