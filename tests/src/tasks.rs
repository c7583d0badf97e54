//! Models with their data. A step's batch depends on its number alone.

use std::fmt::Debug;
use std::sync::LazyLock;

use burn::prelude::*;
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::models::{Decoder, Mlp, ResNet};
use burn_mesh_examples::presets::Size;
use burn_mesh_examples::text::{Corpus, SHAKESPEARE};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub trait Task: Copy + Debug {
    type Model: Module;

    /// The samples in a step.
    fn batch(self) -> usize;

    fn model(self, device: &Device) -> Self::Model;

    fn loss(self, model: &Self::Model, step: usize, device: &Device) -> Tensor<1>;
}

static CORPUS: LazyLock<Corpus> = LazyLock::new(|| Corpus::new(SHAKESPEARE, 1).expect("the text is not empty"));

/// A decoder on real text.
#[derive(Clone, Copy, Debug)]
pub struct Language(pub Size);

impl Language {
    pub fn windows(self, step: usize, device: &Device) -> Batch {
        Batch::windows(CORPUS.tokens(), self.0, &mut StdRng::seed_from_u64(step as u64), device)
    }
}

impl Task for Language {
    type Model = Decoder;

    fn batch(self) -> usize {
        self.0.batch
    }

    fn model(self, device: &Device) -> Decoder {
        Decoder::new(Size { vocab: CORPUS.vocab(), ..self.0 }, device)
    }

    fn loss(self, model: &Decoder, step: usize, device: &Device) -> Tensor<1> {
        model.loss(self.windows(step, device))
    }
}

/// An MLP that learns which feature of a noisy sample was raised.
#[derive(Clone, Copy, Debug)]
pub struct Classify {
    pub batch: usize,
    pub width: usize,
    pub dropout: f64,
}

pub const MLP: Classify = Classify { batch: 6, width: 19, dropout: 0.0 };

impl Classify {
    pub const FEATURES: usize = 11;
    pub const CLASSES: usize = 7;

    /// Features and labels: batch `index` of an endless series of samples, which is the same at every batch size.
    pub fn samples(self, index: usize) -> (TensorData, TensorData) {
        let (mut features, mut labels) = (Vec::new(), Vec::new());
        for sample in index * self.batch..(index + 1) * self.batch {
            let mut rng = StdRng::seed_from_u64(sample as u64);
            let label = rng.random_range(0..Self::CLASSES);
            features.extend((0..Self::FEATURES).map(|at| rng.random_range(-1.0..1.0f32) + f32::from(at == label)));
            labels.push(label as i32);
        }
        (TensorData::new(features, [self.batch, Self::FEATURES]), TensorData::new(labels, [self.batch]))
    }
}

impl Task for Classify {
    type Model = Mlp;

    fn batch(self) -> usize {
        self.batch
    }

    fn model(self, device: &Device) -> Mlp {
        Mlp::new(Self::FEATURES, self.width, Self::CLASSES, self.dropout, device)
    }

    fn loss(self, model: &Mlp, step: usize, device: &Device) -> Tensor<1> {
        let (features, labels) = self.samples(step);
        model.loss(Tensor::from_data(features, device), Tensor::from_data(labels, device))
    }
}

/// A residual network with batch norm, on noise.
#[derive(Clone, Copy, Debug)]
pub struct Vision {
    pub batch: usize,
}

impl Task for Vision {
    type Model = ResNet;

    fn batch(self) -> usize {
        self.batch
    }

    fn model(self, device: &Device) -> ResNet {
        ResNet::new(&[1, 1], 4, 5, device)
    }

    fn loss(self, model: &ResNet, step: usize, device: &Device) -> Tensor<1> {
        let mut rng = StdRng::seed_from_u64(step as u64);
        let labels: Vec<i32> = (0..self.batch).map(|_| rng.random_range(0..5)).collect();
        model.loss(noise([self.batch, 3, 17, 20], &mut rng, device), Tensor::from_ints(&labels[..], device))
    }
}

/// Values between -1 and 1 that are the same on every device.
pub fn noise<const D: usize>(shape: [usize; D], rng: &mut StdRng, device: &Device) -> Tensor<D> {
    let values = (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.0f32)).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}
