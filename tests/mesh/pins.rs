//! Hints change where tensors are kept, and no result.

use burn::module::Param;
use burn::optim::{AdamWConfig, SgdConfig};
use burn::prelude::*;
use burn_mesh::{Mesh, Pin};
use burn_mesh_examples::train::update;
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_fails, scalar, values};
use burn_mesh_tests::layout::{Layout, ONE_CPU, OpenMesh};
use burn_mesh_tests::scenarios;

scenarios!(CPUS: pins_change_no_result, replicas_stay_equal_to_the_bit);
scenarios!(DEVICES: a_parameter_keeps_its_pin_through_training);

const SIDE: usize = 48;
const BYTES: u64 = 4 * (SIDE * SIDE) as u64;

fn batch(step: usize, device: &Device) -> Tensor<2> {
    let values = (0..12 * SIDE).map(|i| ((i * (step + 3)) as f32).sin()).collect();
    Tensor::from_data(TensorData::new(values, [12, SIDE]), device)
}

fn weight(device: &Device) -> Param<Tensor<2>> {
    Param::from_tensor(Tensor::random([SIDE, SIDE], burn::tensor::Distribution::Normal(0.0, 0.1), device))
}

fn pins_change_no_result(layout: Layout) {
    let train = |mesh: &Mesh, pins: Option<[Pin; 3]>| {
        let device = mesh.device().autodiff();
        device.seed(3);
        let (mut model, mut optimizer) = ([weight(&device), weight(&device)], AdamWConfig::new().init());
        model.iter().zip(pins.into_iter().flatten()).for_each(|(weight, pin)| mesh.pin(&weight.val(), pin).unwrap());
        let step = |step| {
            let hidden = batch(step, &device).matmul(model[0].val()).tanh();
            pins.into_iter().for_each(|pins| mesh.pin(&hidden, pins[2]).unwrap());
            let loss = hidden.matmul(model[1].val()).square().mean();
            model = update(model.clone(), &mut optimizer, 1e-2, &loss);
            scalar(loss)
        };
        (0..4).map(step).collect::<Vec<_>>()
    };
    let expected = train(&ONE_CPU.open(), None);
    let mut pins = [Pin::Replicated, Pin::Split(0), Pin::Split(1)];
    for _ in 0..3 {
        assert_close(format!("{pins:?}"), &train(&layout.open(), Some(pins)), &expected, F32_TOLERANCE);
        pins.rotate_left(1);
    }
}

fn a_parameter_keeps_its_pin_through_training(layout: Layout) {
    for (strategy, pin, parts) in [
        ("fsdp", Pin::Replicated, 1),
        ("tensor", Pin::Replicated, 1),
        ("data", Pin::Split(1), 4),
        ("zero", Pin::Split(0), 4),
        ("data=2,tensor=2", Pin::Split(0), 2),
    ] {
        let mesh = OpenMesh::new(layout.times(4, strategy));
        let device = mesh.device().autodiff();
        let (mut model, mut optimizer) = (weight(&device), SgdConfig::new().init());
        mesh.pin(&model.val(), pin).unwrap();
        for step in 0..3 {
            let loss = batch(step, &device).matmul(model.val()).square().mean();
            model = update(model, &mut optimizer, 0.1, &loss);
            scalar(loss);
        }
        device.sync().unwrap();
        assert_eq!(mesh.stats().bytes_in_use, [BYTES / parts; 4], "{pin:?}");
    }
}

/// A read takes the first copy. Equal rows, split among the members, show every copy.
fn replicas_stay_equal_to_the_bit(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    let (mut model, mut optimizer) = (weight(&device), AdamWConfig::new().init());
    for step in 0..20 {
        let loss = batch(step, &device).matmul(model.val()).tanh().square().mean();
        model = update(model, &mut optimizer, 1e-2, &loss);
        scalar(loss);
    }
    let ones = Tensor::<3>::from_data(TensorData::ones::<f32, _>([12, 1, 1]), &device);
    mesh.pin(&ones, Pin::Split(0)).unwrap();
    let copies = values(ones * model.val().unsqueeze());
    assert_eq!(copies, values(model.val()).repeat(12));
}

#[test]
fn a_pin_that_makes_no_sense_is_refused() {
    let mesh = ONE_CPU.open();
    assert_fails(mesh.pin(&batch(0, &mesh.device()), Pin::Split(2)), &["rank 2", "dimension 2"]);
    assert_fails(mesh.pin(&batch(0, &Device::flex()), Pin::Replicated), &["not on this mesh"]);
}
