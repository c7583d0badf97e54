//! A residual network of bottleneck blocks, as in "Deep Residual Learning for Image Recognition" (He et al., 2015),
//! with the stride in each block's middle layer.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::activation::relu;
use burn::tensor::module::adaptive_avg_pool2d;

/// A block's outer layers have this many times the channels of its middle one.
const EXPANSION: usize = 4;

#[derive(Module, Debug)]
pub struct ResNet {
    stem: Layer,
    pool: MaxPool2d,
    blocks: Vec<Block>,
    head: Linear,
}

#[derive(Module, Debug)]
struct Block {
    layers: [Layer; 3],
    shortcut: Option<Layer>,
}

#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: BatchNorm,
}

fn padding(taps: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(taps / 2, taps / 2, taps / 2, taps / 2)
}

impl ResNet {
    /// Each stage has so many blocks, and twice the width of the one before. ResNet-50 has `[3, 4, 6, 3]` from 64.
    pub fn new(stages: &[usize], width: usize, classes: usize, device: &Device) -> Self {
        let (mut blocks, mut channels) = (Vec::new(), width);
        for (stage, &count) in stages.iter().enumerate() {
            for index in 0..count {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                blocks.push(Block::new(channels, width << stage, stride, device));
                channels = EXPANSION * (width << stage);
            }
        }
        Self {
            stem: Layer::new([3, width], 7, 2, device),
            pool: MaxPool2dConfig::new([3, 3]).with_strides([2, 2]).with_padding(padding(3)).init(),
            blocks,
            head: LinearConfig::new(channels, classes).init(device),
        }
    }

    /// From `[batch, 3, height, width]` to `[batch, classes]` logits.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.pool.forward(relu(self.stem.forward(images)));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
    }

    /// The mean cross-entropy.
    pub fn loss(&self, images: Tensor<4>, labels: Tensor<1, Int>) -> Tensor<1> {
        CrossEntropyLossConfig::new().init(&labels.device()).forward(self.forward(images), labels)
    }
}

impl Block {
    fn new(from: usize, middle: usize, stride: usize, device: &Device) -> Self {
        let to = EXPANSION * middle;
        Self {
            layers: [([from, middle], 1, 1), ([middle, middle], 3, stride), ([middle, to], 1, 1)]
                .map(|(channels, taps, stride)| Layer::new(channels, taps, stride, device)),
            shortcut: (from != to || stride > 1).then(|| Layer::new([from, to], 1, stride, device)),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let [narrow, middle, widen] = &self.layers;
        let y = widen.forward(relu(middle.forward(relu(narrow.forward(x.clone())))));
        relu(y + self.shortcut.iter().fold(x, |x, layer| layer.forward(x)))
    }
}

impl Layer {
    fn new(channels: [usize; 2], taps: usize, stride: usize, device: &Device) -> Self {
        let conv = Conv2dConfig::new(channels, [taps; 2]).with_stride([stride; 2]).with_padding(padding(taps));
        Self { conv: conv.with_bias(false).init(device), norm: BatchNormConfig::new(channels[1]).init(device) }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}
