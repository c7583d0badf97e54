//! The body of GPT-2.

use burn::nn::{Embedding, LayerNorm, LayerNormConfig, Linear};
use burn::prelude::*;
use burn::tensor::activation::gelu;

use super::layers::{attend, embedding, linear, split_heads};
use crate::presets::Size;

#[derive(Module, Debug)]
pub struct Gpt {
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt {
    pub fn new(size: Size, device: &Device) -> Self {
        Self {
            positions: embedding(size.seq, size.width, device),
            blocks: (0..size.layers).map(|_| Block::new(size, device)).collect(),
            norm: LayerNormConfig::new(size.width).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let x = x + self.positions.weight.val().unsqueeze();
        self.norm.forward(self.blocks.iter().fold(x, |x, block| block.forward(x)))
    }
}

#[derive(Module, Debug)]
struct Block {
    norms: [LayerNorm; 2],
    qkv: Linear,
    proj: Linear,
    up: Linear,
    down: Linear,
    head: usize,
}

impl Block {
    fn new(Size { width, heads, .. }: Size, device: &Device) -> Self {
        Self {
            norms: [(); 2].map(|_| LayerNormConfig::new(width).init(device)),
            qkv: linear(width, 3 * width, true, device),
            proj: linear(width, width, true, device),
            up: linear(width, 4 * width, true, device),
            down: linear(4 * width, width, true, device),
            head: width / heads,
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let parts = self.qkv.forward(self.norms[0].forward(x.clone())).chunk(3, 2);
        let [q, k, v] = [0, 1, 2].map(|i| split_heads(parts[i].clone(), self.head));
        let x = x + self.proj.forward(attend(q, k, v));
        x.clone() + self.down.forward(gelu(self.up.forward(self.norms[1].forward(x))))
    }
}
