//! Parts that the decoders share.

use burn::nn::{Embedding, EmbeddingConfig, Initializer, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::{module::attention, ops::AttentionModuleOptions};

const NORMAL: Initializer = Initializer::Normal { mean: 0.0, std: 0.02 };

pub fn linear(from: usize, to: usize, bias: bool, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(bias).with_initializer(NORMAL).init(device)
}

pub fn embedding(rows: usize, width: usize, device: &Device) -> Embedding {
    EmbeddingConfig::new(rows, width).with_initializer(NORMAL).init(device)
}

/// From `[batch, seq, width]` to `[batch, heads, seq, head]`.
pub fn split_heads(x: Tensor<3>, head: usize) -> Tensor<4> {
    let [batch, seq, width] = x.dims();
    x.reshape([batch, seq, width / head, head]).swap_dims(1, 2)
}

/// Causal attention, with the heads joined again.
pub fn attend(q: Tensor<4>, k: Tensor<4>, v: Tensor<4>) -> Tensor<3> {
    let options = AttentionModuleOptions { is_causal: true, ..Default::default() };
    attention(q, k, v, None, None, options).swap_dims(1, 2).flatten(2, 3)
}
