//! The models of `torch_train.py` as plain Burn, and the loop that times them on any device.

use burn::nn::{loss::CrossEntropyLossConfig, *};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::{activation, module::attention, ops::AttentionModuleOptions};
use std::time::Instant;

const NORMAL: Initializer = Initializer::Normal { mean: 0.0, std: 0.02 };

#[derive(Clone, Copy)]
struct Size {
    batch: usize,
    seq: usize,
    width: usize,
    heads: usize,
    layers: usize,
    vocab: usize,
}

fn linear(from: usize, to: usize, bias: bool, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(bias).with_initializer(NORMAL).init(device)
}

fn split_heads(x: Tensor<3>, head: usize) -> Tensor<4> {
    let [batch, seq, width] = x.dims();
    x.reshape([batch, seq, width / head, head]).swap_dims(1, 2)
}

fn attend(q: Tensor<4>, k: Tensor<4>, v: Tensor<4>) -> Tensor<3> {
    let options = AttentionModuleOptions { is_causal: true, ..Default::default() };
    attention(q, k, v, None, None, options).swap_dims(1, 2).flatten(2, 3)
}

#[derive(Module, Debug)]
struct GptBlock {
    norms: [LayerNorm; 2],
    qkv: Linear,
    proj: Linear,
    up: Linear,
    down: Linear,
    head: usize,
}

impl GptBlock {
    fn new(Size { width, heads, .. }: Size, d: &Device) -> Self {
        Self {
            norms: [(); 2].map(|_| LayerNormConfig::new(width).init(d)),
            qkv: linear(width, 3 * width, true, d),
            proj: linear(width, width, true, d),
            up: linear(width, 4 * width, true, d),
            down: linear(4 * width, width, true, d),
            head: width / heads,
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let parts = self.qkv.forward(self.norms[0].forward(x.clone())).chunk(3, 2);
        let [q, k, v] = [0, 1, 2].map(|i| split_heads(parts[i].clone(), self.head));
        let x = x + self.proj.forward(attend(q, k, v));
        x.clone() + self.down.forward(activation::gelu(self.up.forward(self.norms[1].forward(x))))
    }
}

#[derive(Module, Debug)]
struct LlamaBlock {
    norms: [RmsNorm; 2],
    qkv: [Linear; 3],
    proj: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
    rotary: RotaryEncoding,
    head: usize,
}

impl LlamaBlock {
    const QUERIES_PER_KEY: usize = 4;

    fn new(Size { width, heads, seq, .. }: Size, d: &Device) -> Self {
        Self {
            norms: [(); 2].map(|_| RmsNormConfig::new(width).init(d)),
            qkv: [1, Self::QUERIES_PER_KEY, Self::QUERIES_PER_KEY].map(|share| linear(width, width / share, false, d)),
            proj: linear(width, width, false, d),
            gate: linear(width, 4 * width, false, d),
            up: linear(width, 4 * width, false, d),
            down: linear(4 * width, width, false, d),
            rotary: RotaryEncodingConfig::new(seq, width / heads).with_theta(5e5).init(d),
            head: width / heads,
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let h = self.norms[0].forward(x.clone());
        let [q, k, v] = self.qkv.each_ref().map(|f| split_heads(f.forward(h.clone()), self.head));
        let repeat = |t: Tensor<4>| t.unsqueeze_dim::<5>(2).repeat_dim(2, Self::QUERIES_PER_KEY).flatten(1, 2);
        let x = x + self.proj.forward(attend(self.rotary.forward(q), repeat(self.rotary.forward(k)), repeat(v)));
        let h = self.norms[1].forward(x.clone());
        x + self.down.forward(activation::silu(self.gate.forward(h.clone())) * self.up.forward(h))
    }
}

/// Trains `(embedding, body)` with the output layer tied to the embedding, reading the loss every step.
fn time<M: Module>(size: Size, device: &Device, body: M, forward: impl Fn(&M, Tensor<3>) -> Tensor<3>) -> String {
    const STEPS: usize = 20;
    let Size { batch, seq, width, vocab, .. } = size;
    let began = Instant::now();
    let mut model = (EmbeddingConfig::new(vocab, width).with_initializer(NORMAL).init(device), body);
    let mut optimizer = AdamWConfig::new().init();
    let cross_entropy = CrossEntropyLossConfig::new().init(device);
    let (mut ends, mut losses) = (Vec::new(), Vec::new());
    for step in 0..STEPS {
        let tokens = |shift: usize| {
            let ids: Vec<i32> =
                (0..batch * seq).map(|i| ((i + shift + 977 * step) % 4099 * 7919 % vocab) as i32).collect();
            Tensor::<2, Int>::from_data(TensorData::new(ids, [batch, seq]), device)
        };
        let hidden = forward(&model.1, model.0.forward(tokens(0))).reshape([batch * seq, width]);
        let loss = cross_entropy.forward(hidden.matmul(model.0.weight.val().transpose()), tokens(1).reshape([-1]));
        let grads = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(3e-4, model, grads);
        losses.extend(loss.into_data().iter::<f32>());
        ends.push(began.elapsed().as_secs_f64());
        eprintln!("step {step} ended at {:.3} s", ends[step]);
    }
    let step = (ends[STEPS - 1] - ends[STEPS / 2 - 1]) / (STEPS / 2) as f64;
    format!("first_step_s={:.1} loss={:.3}->{:.3} step_ms={:.2}", ends[0], losses[0], losses[STEPS - 1], step * 1e3)
}

pub fn measure(name: &str, batch: Option<usize>, device: &Device) -> String {
    let d = &device.clone().autodiff();
    let size = match name {
        "gpt-small" => Size { batch: 16, seq: 256, width: 384, heads: 6, layers: 6, vocab: 8192 },
        "gpt2" => Size { batch: 16, seq: 1024, width: 768, heads: 12, layers: 12, vocab: 50304 },
        "llama-1b" => Size { batch: 4, seq: 2048, width: 2048, heads: 32, layers: 16, vocab: 128256 },
        other => panic!("no model {other}"),
    };
    let size = Size { batch: batch.unwrap_or(size.batch), ..size };
    if name == "llama-1b" {
        let blocks: Vec<_> = (0..size.layers).map(|_| LlamaBlock::new(size, d)).collect();
        let body = (blocks, RmsNormConfig::new(size.width).init(d));
        return time(size, d, body, |(blocks, norm), x| norm.forward(blocks.iter().fold(x, |x, b| b.forward(x))));
    }
    let blocks: Vec<_> = (0..size.layers).map(|_| GptBlock::new(size, d)).collect();
    let positions = EmbeddingConfig::new(size.seq, size.width).with_initializer(NORMAL).init(d);
    time(size, d, (positions, blocks, LayerNormConfig::new(size.width).init(d)), |(positions, blocks, norm), x| {
        norm.forward(blocks.iter().fold(x + positions.weight.val().unsqueeze(), |x, b| b.forward(x)))
    })
}
