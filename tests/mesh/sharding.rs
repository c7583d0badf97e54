//! Small cases, with known answers, of the faults that splitting a tensor invites.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::prelude::*;
use burn::tensor::activation::relu;
use burn::tensor::module::embedding;
use burn_mesh_tests::check::{assert_close, scalar, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

scenarios!(quick CPUS:
    uneven_and_empty_shards_reduce_rightly,
    a_constant_joins_a_partial_sum_once,
    a_partial_sum_is_completed_before_a_non_linear_op,
    repeated_rows_scatter_into_one_table,
    a_tied_weight_gets_both_of_its_gradients,
    a_mean_over_real_tokens_is_not_a_mean_of_means,
);

fn uneven_and_empty_shards_reduce_rightly(layout: Layout) {
    let mesh = layout.open();
    let vector = |values: &[f32]| Tensor::<1>::from_floats(values, &mesh.device());
    assert_close("the mean", &values(vector(&[1.0, 2.0, 3.0, 4.0, 10.0]).mean()), &[4.0], 1e-6);
    assert_eq!(scalar(vector(&[6.0]).mean()), 6.0);
    // Padding of zeros would win these.
    assert_eq!(scalar(vector(&[-5.0, -4.0, -3.0, -2.0, -7.0]).max()), -2.0);
    assert_eq!(scalar(vector(&[-5.0, -4.0]).max()), -4.0);
    assert_eq!(scalar(vector(&[5.0, 4.0]).min()), 4.0);
    assert_eq!(values(vector(&[-5.0, -4.0, -3.0, -2.0, -7.0]).argmax(0)), [3.0]);
}

/// `[1, 1] x [[3, -4], [-2, 6]]`, summed along the first dimension of both uploads, as a weight's gradient is.
fn product_over_the_batch(device: &Device) -> Tensor<2> {
    let column = Tensor::<2>::from_floats([[1.0], [1.0]], device);
    column.transpose().matmul(Tensor::from_floats([[3.0, -4.0], [-2.0, 6.0]], device))
}

fn a_constant_joins_a_partial_sum_once(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let numbers = Tensor::<1>::from_floats([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &device);
    assert_eq!(scalar(numbers.sum() + 5.0), 41.0);
    let bias = Tensor::from_floats([[10.0, 20.0]], &device);
    assert_eq!(values(product_over_the_batch(&device) + bias), [11.0, 22.0]);
}

fn a_partial_sum_is_completed_before_a_non_linear_op(layout: Layout) {
    let mesh = layout.open();
    let product = || product_over_the_batch(&mesh.device());
    assert_eq!(values(relu(product())), [1.0, 2.0]);
    assert_eq!(values(product() * product()), [1.0, 4.0]);
    assert_close("the reciprocal", &values(product().recip()), &[1.0, 0.5], 1e-6);
}

fn repeated_rows_scatter_into_one_table(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    let table = Tensor::<2>::from_floats([[0.5]; 10], &device).require_grad();
    let loss = embedding(table.clone(), Tensor::from_ints([[9], [0], [9], [4]], &device)).sum();
    let grad = table.grad(&loss.backward()).unwrap();
    assert_eq!(values(grad), [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 2.0]);
}

fn a_tied_weight_gets_both_of_its_gradients(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    for batch in [1, 5] {
        let table = Tensor::<2>::from_floats([[1.0], [2.0]], &device).require_grad();
        let tokens = Tensor::from_data(TensorData::zeros::<i32, _>([batch, 1]), &device);
        let loss = embedding(table.clone(), tokens).reshape([batch, 1]).matmul(table.clone().transpose()).sum();
        let grad = table.grad(&loss.backward()).unwrap();
        let batch = batch as f64;
        assert_eq!(scalar(loss), 3.0 * batch);
        assert_eq!(values(grad), [4.0 * batch, batch]);
    }
}

fn a_mean_over_real_tokens_is_not_a_mean_of_means(layout: Layout) {
    const PAD: i32 = 1;
    let mesh = layout.open();
    let device = mesh.device();
    // Logits whose cross-entropy against class 0 is the given loss.
    let logits = [4.0f32, 9.0, 9.0, 1.0, 1.0, 1.0].map(|loss| [0.0, loss.exp_m1().ln()]);
    let targets = Tensor::from_ints([0, PAD, PAD, 0, 0, 0], &device);
    let cross_entropy = CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![PAD as usize])).init(&device);
    let loss = cross_entropy.forward(Tensor::from_floats(logits, &device), targets);
    assert_close("the loss", &values(loss), &[1.75], 1e-5);
}
