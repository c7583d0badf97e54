//! Burn's own trainer, with its data loaders, metrics and checkpoints.

use std::path::Path;

use burn::data::dataloader::{DataLoaderBuilder, batcher::Batcher};
use burn::data::dataset::InMemDataset;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::AdamConfig;
use burn::optim::lr_scheduler::exponential::ExponentialLrSchedulerConfig;
use burn::prelude::*;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep};
use burn_mesh_examples::models::Mlp;
use burn_mesh_tests::check::assert_same_weights;
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::{Classify, MLP};
use burn_mesh_tests::training::{Training, weights};

scenarios!(SOME_CPUS: a_learner_trains_and_resumes_as_on_flex);

#[derive(Module, Debug)]
struct Classifier {
    mlp: Mlp,
}

type Batch = (Tensor<2>, Tensor<1, Int>);

/// Makes a batch of the samples with these numbers, one upload for each.
struct Samples;

impl Batcher<usize, Batch> for Samples {
    fn batch(&self, numbers: Vec<usize>, device: &Device) -> Batch {
        let samples = numbers.into_iter().map(|number| Classify { batch: 1, ..MLP }.samples(number));
        let (features, labels) =
            samples.map(|(x, y)| (Tensor::from_data(x, device), Tensor::from_data(y, device))).unzip();
        (Tensor::cat(features, 0), Tensor::cat(labels, 0))
    }
}

impl InferenceStep for Classifier {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, (features, labels): Batch) -> ClassificationOutput {
        let logits = self.mlp.forward(features);
        let loss = CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.clone(), labels.clone());
        ClassificationOutput::new(loss, logits, labels)
    }
}

impl TrainStep for Classifier {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

/// Trains up to `epochs`, from the folder's checkpoint of epoch `resume` if one is given. Gives the weights.
fn learn(device: &Device, folder: &Path, resume: Option<usize>, epochs: usize) -> Vec<Vec<f64>> {
    let [train, valid] = [0..45, 45..55].map(|numbers| {
        // One worker keeps the order of the batches, and the last batch is short.
        DataLoaderBuilder::new(Samples).batch_size(6).num_workers(1).build(InMemDataset::new(numbers.collect()))
    });
    let mut training = SupervisedTraining::new(folder, train, valid)
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .with_default_checkpointers()
        .with_application_logger(None)
        .grads_accumulation(2)
        .gradient_checkpointing()
        .num_epochs(epochs);
    if let Some(epoch) = resume {
        training = training.checkpoint(epoch);
    }
    let model =
        Classifier { mlp: Training::new(MLP, device.clone().autodiff().gradient_checkpointing()).model().clone() };
    let rates = ExponentialLrSchedulerConfig::new(1e-2, 0.95).init().unwrap();
    let result = training.launch(Learner::new(model, AdamConfig::new().init(), rates));
    assert!(result.error.is_none(), "{:?}", result.error);
    weights(&result.model)
}

fn a_learner_trains_and_resumes_as_on_flex(layout: Layout) {
    let mesh = layout.open();
    let [ours, flex] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let expected = learn(&Device::flex(), flex.path(), None, 5);
    learn(&mesh.device(), ours.path(), None, 3);
    assert_same_weights("after resuming", &learn(&mesh.device(), ours.path(), Some(3), 5), &expected);
}
