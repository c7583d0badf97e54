//! Layers and losses that Burn builds from many ops, and those that reach across the batch.

use burn::prelude::*;
use burn::tensor::activation::{log_softmax, softmax};
use burn::tensor::module::{batch_norm_train, ctc_loss};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use super::cases::Cases;

scenarios!(CPUS: ops_across_the_batch_see_all_of_it);
scenarios!(SOME_CPUS: ctc_losses_agree);

/// Each follows a product, from which a strategy takes the batch.
fn ops_across_the_batch_see_all_of_it(layout: Layout) {
    type Op = fn(Tensor<2>) -> Tensor<2>;
    let ops: [(&str, Op); 5] = [
        ("batch norm", |x| {
            let (gamma, beta) = (Tensor::ones([6], &x.device()), Tensor::zeros([6], &x.device()));
            batch_norm_train(x, gamma, beta, 1e-5).output
        }),
        ("softmax", |x| softmax(x, 0)),
        ("sort", |x| x.sort(0)),
        ("cumsum", |x| x.cumsum(0)),
        ("contrast", |x| log_softmax(x.clone().matmul(x.transpose()) * 0.1, 1)),
    ];
    let mut cases = Cases::on(layout);
    for (name, op) in ops {
        cases.check_gradients(name, |run| {
            let (x, weight) = (run.floats([19, 4]), run.weights([4, 6]));
            run.derive(op(x.matmul(weight.clone() * 0.5)), &[&weight]);
        });
    }
}

fn ctc_losses_agree(layout: Layout) {
    Cases::on(layout).check_both("ctc", |run| {
        let logits = run.weights([5, 3, 4]);
        let targets = Tensor::from_ints([[1, 1], [2, 3], [3, 0]], &run.device);
        let [frames, labels] = [[5, 4, 2], [2, 2, 1]].map(|lengths| Tensor::from_ints(lengths, &run.device));
        run.derive(ctc_loss(log_softmax(logits.clone(), 2), targets, frames, labels, 0), &[&logits]);
    });
}
