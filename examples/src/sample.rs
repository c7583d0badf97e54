//! Text from a trained decoder.

use anyhow::{Context, Result};
use burn::prelude::*;
use burn::tensor::activation::softmax;
use rand::{RngExt, distr::weighted::WeightedIndex, rngs::StdRng};

use crate::models::Decoder;

const TEMPERATURE: f32 = 0.8;

/// Draws `length` tokens that continue `prompt`, which must be as long as the model's sequences.
///
/// The window slides and never grows, so every draw runs the same shapes.
pub fn sample(model: &Decoder, prompt: &[i32], length: usize, rng: &mut StdRng, device: &Device) -> Result<Vec<i32>> {
    let model = model.valid();
    let device = device.clone().without_autodiff();
    let seq = prompt.len();
    let mut tokens = prompt.to_vec();
    for start in 0..length {
        let window = Tensor::from_data(TensorData::new(tokens[start..].to_vec(), [1, seq]), &device);
        let logits = model.forward(window).narrow(0, seq - 1, 1);
        let chances = softmax(logits / TEMPERATURE, 1).try_into_vec_as::<f32>()?;
        let chances = WeightedIndex::new(chances).context("cannot sample, because training diverged")?;
        tokens.push(rng.sample(chances) as i32);
    }
    Ok(tokens.split_off(seq))
}
