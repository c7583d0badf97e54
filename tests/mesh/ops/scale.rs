//! Large tensors need few kernels and little memory.

use burn::prelude::*;
use burn::signal::rfft;
use burn::tensor::module::{adaptive_avg_pool2d, max_pool2d};
use burn::tensor::ops::MaxPoolOptions;
use burn_mesh_tests::check::{scalar, values};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;

use super::cases::Cases;

scenarios!(DEVICES:
    long_rows_take_linear_memory,
    pooling_stores_no_windows,
    pooling_keeps_the_batch_split,
    a_sync_finishes_the_work_under_a_view,
);

fn long_rows_take_linear_memory(layout: Layout) {
    const LENGTH: usize = 50_000;
    let mut cases = Cases::on(layout);
    let idle = cases.mesh.stats().peak_bytes[0];
    cases.check("sort", |run| {
        let x = run.floats([2, LENGTH]);
        run.show(x.clone().topk(20, 1));
        run.show(x.sort(1));
    });
    cases.check("cumsum", |run| {
        let x = run.ints([2, LENGTH], -9..9);
        run.show(x.cumsum(1));
    });
    cases.check("rfft", |run| {
        let x = run.floats([2, LENGTH]) * 0.01;
        run.show(rfft(x, 1, Some(1 << 16)).1);
    });
    let (peak, input) = (cases.mesh.stats().peak_bytes[0] - idle, 8 * LENGTH as u64);
    assert!(peak < 16 * input, "{peak} bytes for an input of {input}");
}

fn stem(x: Tensor<4>) -> Tensor<4> {
    max_pool2d(x, MaxPoolOptions::new([3, 3]).with_stride([2, 2]).with_padding([1, 1]))
}

/// With channels second in memory, and last as after a convolution.
fn pooling_stores_no_windows(layout: Layout) {
    for order in [[0, 1, 2, 3], [0, 3, 1, 2]] {
        let mesh = layout.open();
        let idle = mesh.stats().peak_bytes[0];
        let x =
            Tensor::<4>::from_data(TensorData::full([4, 32, 32, 32], 0.5f32), &mesh.device().autodiff()).require_grad();
        let grads = adaptive_avg_pool2d(stem(x.clone().permute(order)), [1, 1]).sum().backward();
        assert_eq!(values(x.grad(&grads).unwrap()).iter().sum::<f64>(), 128.0);
        // All but three of the launches make small tables.
        let (stats, input) = (mesh.stats(), 4 * x.shape().num_elements() as u64);
        assert!(stats.launches <= 10 && stats.peak_bytes[0] - idle < 3 * input, "{stats:?}");
    }
}

fn pooling_keeps_the_batch_split(layout: Layout) {
    let mesh = OpenMesh::new(layout.times(2, "data"));
    let device = mesh.device().autodiff();
    let x = Tensor::<4>::from_data(TensorData::full([4, 2, 14, 8], 0.5f32), &device);
    let weight = Tensor::<2>::from_data(TensorData::full([8, 8], 0.25f32), &device).require_grad();
    let pooled = adaptive_avg_pool2d(stem(x.matmul(weight.clone().unsqueeze())), [3, 3]);
    let grads = pooled.cumsum(2).sort(3).sum().backward();
    assert!((scalar(weight.grad(&grads).unwrap().sum()) - 576.0).abs() < 1e-2);
    // Only the weight's gradient and the loss are exchanged.
    assert!(mesh.stats().collective_bytes <= 1024, "{:?}", mesh.stats());
}

fn a_sync_finishes_the_work_under_a_view(layout: Layout) {
    let mesh = layout.open();
    let x = Tensor::<2>::from_data(TensorData::full([3, 1001], 0.5f32), &mesh.device());
    let results = [x.clone().exp().transpose(), x.cumsum(1)];
    mesh.device().sync().unwrap();
    let before = mesh.stats().launches;
    let [powers, sums] = results.map(values);
    assert!((powers[3002] - 0.5f64.exp()).abs() < 1e-6 && sums[3002] == 500.5);
    assert!(mesh.stats().launches <= before + 2, "reading did more than copy each view");
}
