//! A small classifier.

use burn::nn::{Dropout, DropoutConfig, Linear, LinearConfig, loss::CrossEntropyLossConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;

/// Two hidden layers, each with ReLU and dropout.
#[derive(Module, Debug)]
pub struct Mlp {
    hidden: [Linear; 2],
    output: Linear,
    dropout: Dropout,
}

impl Mlp {
    pub fn new(features: usize, width: usize, classes: usize, dropout: f64, device: &Device) -> Self {
        Self {
            hidden: [features, width].map(|from| LinearConfig::new(from, width).init(device)),
            output: LinearConfig::new(width, classes).init(device),
            dropout: DropoutConfig::new(dropout).init(),
        }
    }

    /// From `[batch, features]` to `[batch, classes]` logits.
    pub fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.output.forward(self.hidden.iter().fold(x, |x, layer| self.dropout.forward(relu(layer.forward(x)))))
    }

    /// The mean cross-entropy.
    pub fn loss(&self, x: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
        CrossEntropyLossConfig::new().init(&labels.device()).forward(self.forward(x), labels)
    }
}
