//! A language model of either family.

use burn::nn::{Embedding, loss::CrossEntropyLossConfig};
use burn::prelude::*;

use super::gpt::Gpt;
use super::layers::embedding;
use super::llama::{Llama, QUERIES_PER_KEY};
use crate::batch::Batch;
use crate::presets::{Family, Size};

/// A decoder whose output layer is its embedding.
#[derive(Module, Debug)]
pub struct Decoder {
    tokens: Embedding,
    body: Body,
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model holds only one")]
enum Body {
    Gpt(Gpt),
    Llama(Llama),
}

impl Decoder {
    pub fn new(size: Size, device: &Device) -> Self {
        let body = match size.family {
            Family::Gpt => Body::Gpt(Gpt::new(size, device)),
            Family::Llama => Body::Llama(Llama::new(size, device)),
        };
        Self { tokens: embedding(size.vocab, size.width, device), body }
    }

    /// From `[batch, seq]` tokens to the `[batch * seq, vocab]` logits of the tokens that follow them.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        let x = self.tokens.forward(tokens);
        let hidden = match &self.body {
            Body::Gpt(body) => body.forward(x),
            Body::Llama(body) => body.forward(x),
        };
        hidden.flatten::<2>(0, 1).matmul(self.tokens.weight.val().transpose())
    }

    /// The mean cross-entropy.
    pub fn loss(&self, Batch { inputs, targets }: Batch) -> Tensor<1> {
        CrossEntropyLossConfig::new().init(&targets.device()).forward(self.forward(inputs), targets.reshape([-1]))
    }

    /// The operations in the matrix products of one training step. As in the usual definition of model FLOPs
    /// utilisation, attention counts in full although it is causal.
    pub fn flops_per_step(size: Size) -> f64 {
        let Size { family, seq, width, layers, vocab, .. } = size;
        let block_columns = match family {
            Family::Gpt => 12 * width,
            Family::Llama => 14 * width + 2 * width / QUERIES_PER_KEY,
        };
        let products_per_token = width * (layers * (block_columns + 2 * seq) + vocab);
        // A multiply and an add, once forward and twice backward.
        6.0 * products_per_token as f64 * size.tokens_per_step() as f64
    }
}
