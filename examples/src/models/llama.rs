//! The body of Llama 3.

use burn::nn::{Linear, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig};
use burn::prelude::*;
use burn::tensor::activation::silu;

use super::layers::{attend, linear, split_heads};
use crate::presets::Size;

/// How many query heads share one head of keys and values.
pub const QUERIES_PER_KEY: usize = 4;

#[derive(Module, Debug)]
pub struct Llama {
    blocks: Vec<Block>,
    norm: RmsNorm,
}

impl Llama {
    pub fn new(size: Size, device: &Device) -> Self {
        Self {
            blocks: (0..size.layers).map(|_| Block::new(size, device)).collect(),
            norm: RmsNormConfig::new(size.width).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.norm.forward(self.blocks.iter().fold(x, |x, block| block.forward(x)))
    }
}

#[derive(Module, Debug)]
struct Block {
    norms: [RmsNorm; 2],
    qkv: [Linear; 3],
    proj: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
    rotary: RotaryEncoding,
    head: usize,
}

impl Block {
    fn new(Size { width, heads, seq, .. }: Size, device: &Device) -> Self {
        Self {
            norms: [(); 2].map(|_| RmsNormConfig::new(width).init(device)),
            qkv: [1, QUERIES_PER_KEY, QUERIES_PER_KEY].map(|share| linear(width, width / share, false, device)),
            proj: linear(width, width, false, device),
            gate: linear(width, 4 * width, false, device),
            up: linear(width, 4 * width, false, device),
            down: linear(4 * width, width, false, device),
            rotary: RotaryEncodingConfig::new(seq, width / heads).with_theta(5e5).init(device),
            head: width / heads,
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let h = self.norms[0].forward(x.clone());
        let [q, k, v] = self.qkv.each_ref().map(|layer| split_heads(layer.forward(h.clone()), self.head));
        let repeat = |t: Tensor<4>| t.unsqueeze_dim::<5>(2).repeat_dim(2, QUERIES_PER_KEY).flatten(1, 2);
        let x = x + self.proj.forward(attend(self.rotary.forward(q), repeat(self.rotary.forward(k)), repeat(v)));
        let h = self.norms[1].forward(x.clone());
        x + self.down.forward(silu(self.gate.forward(h.clone())) * self.up.forward(h))
    }
}
