//! Batches for predicting the next token.

use burn::prelude::*;
use rand::{RngExt, rngs::StdRng};

use crate::presets::Size;

/// Sequences of tokens, and the token that follows each token. Both are `[batch, seq]`.
pub struct Batch {
    pub inputs: Tensor<2, Int>,
    pub targets: Tensor<2, Int>,
}

impl Batch {
    /// Windows from random places in `tokens`, which must be longer than `size.seq`.
    pub fn windows(tokens: &[i32], size: Size, rng: &mut StdRng, device: &Device) -> Self {
        let starts: Vec<_> = (0..size.batch).map(|_| rng.random_range(0..tokens.len() - size.seq)).collect();
        let [inputs, targets] = [0, 1].map(|shift| {
            let ids: Vec<_> = starts.iter().flat_map(|start| &tokens[start + shift..][..size.seq]).copied().collect();
            Tensor::from_data(TensorData::new(ids, [size.batch, size.seq]), device)
        });
        Self { inputs, targets }
    }
}
