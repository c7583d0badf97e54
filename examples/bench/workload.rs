//! The models that are timed, each with its made-up batches.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use burn::optim::AdamWConfig;
use burn::prelude::*;
use burn::tensor::Distribution;
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::models::{Decoder, ResNet};
use burn_mesh_examples::presets::Size;
use burn_mesh_examples::train::update;
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const RESNET: &str = "resnet50";
const RESNET_BATCH: usize = 128;
const IMAGE_SIDE: usize = 224;
const CLASSES: usize = 1000;
/// The forward pass of one image has 4.09 billion products of two numbers, and backward has twice as many.
const FLOPS_PER_IMAGE: f64 = 3.0 * 2.0 * 4.09e9;
/// The length of the random text that batches are cut from.
const TOKENS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Workload {
    Text(Size),
    Images { batch: usize },
}

/// Runs one step, and gives its loss.
pub type Stepper = Box<dyn FnMut() -> Tensor<1>>;

impl Workload {
    pub fn named(name: &str, batch: Option<NonZeroUsize>) -> Result<Self> {
        let batch = |own| batch.map_or(own, NonZeroUsize::get);
        if name == RESNET {
            return Ok(Self::Images { batch: batch(RESNET_BATCH) });
        }
        let size = Size::named(name).with_context(|| format!("the model is neither {RESNET} nor a decoder"))?;
        Ok(Self::Text(Size { batch: batch(size.batch), ..size }))
    }

    pub fn batch(self) -> usize {
        let (Self::Text(Size { batch, .. }) | Self::Images { batch }) = self;
        batch
    }

    /// How many tokens or images a step has, and the key and the label of their rate.
    pub fn items(self) -> (usize, [&'static str; 2]) {
        match self {
            Self::Text(size) => (size.tokens_per_step(), ["tokens_per_s", "tokens/s"]),
            Self::Images { batch } => (batch, ["images_per_s", "images/s"]),
        }
    }

    pub fn flops(self) -> f64 {
        match self {
            Self::Text(size) => Decoder::flops_per_step(size),
            Self::Images { batch } => batch as f64 * FLOPS_PER_IMAGE,
        }
    }

    pub fn start(self, device: Device) -> Stepper {
        match self {
            Self::Text(size) => {
                let mut rng = StdRng::seed_from_u64(0);
                let tokens: Vec<_> = (0..TOKENS).map(|_| rng.random_range(0..size.vocab as i32)).collect();
                stepper(Decoder::new(size, &device), move |model| {
                    model.loss(Batch::windows(&tokens, size, &mut rng, &device))
                })
            }
            // The images are drawn on the device, as the peer's are.
            Self::Images { batch } => stepper(ResNet::new(&[3, 4, 6, 3], 64, CLASSES, &device), move |model| {
                let images = Tensor::random([batch, 3, IMAGE_SIDE, IMAGE_SIDE], Distribution::Default, &device);
                model.loss(images, Tensor::random([batch], Distribution::Uniform(0.0, CLASSES as f64), &device))
            }),
        }
    }
}

fn stepper<M: Module + 'static>(model: M, mut loss: impl FnMut(&M) -> Tensor<1> + 'static) -> Stepper {
    let (mut model, mut optimizer) = (Some(model), AdamWConfig::new().init());
    Box::new(move || {
        let old = model.take().expect("each step leaves a model");
        let loss = loss(&old);
        model = Some(update(old, &mut optimizer, 3e-4, &loss));
        loss
    })
}
