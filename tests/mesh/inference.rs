//! Decoding into a cache, under every strategy.

use burn::prelude::*;
use burn::tensor::activation::{relu, softmax};
use burn_mesh_tests::check::{assert_close, values};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use rand::{RngExt, SeedableRng, rngs::StdRng};

scenarios!(quick CPUS: decoding_is_as_on_flex);
scenarios!(DEVICES: tensor_splits_the_cache_and_reduces_twice_for_each_block);

const HEADS: usize = 4;
const WIDTH: usize = 64;
const TOKENS: usize = 6;

/// One block with a fused QKV weight, and its keys and values so far.
struct Block {
    weights: [Tensor<2>; 4],
    cache: [Tensor<4>; 2],
}

fn upload(shape: [usize; 2], rng: &mut StdRng, device: &Device) -> Tensor<2> {
    let values = (0..shape[0] * shape[1]).map(|_| rng.random_range(-0.2..0.2f32)).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

impl Block {
    fn new(batch: usize, rng: &mut StdRng, device: &Device) -> Self {
        let shapes = [[WIDTH, 3 * WIDTH], [WIDTH, WIDTH], [WIDTH, 4 * WIDTH], [4 * WIDTH, WIDTH]];
        let cache = [(); 2].map(|()| Tensor::zeros([batch, HEADS, TOKENS, WIDTH / HEADS], device));
        Self { weights: shapes.map(|shape| upload(shape, rng, device)), cache }
    }

    fn decode(&mut self, x: Tensor<2>, position: usize) -> Tensor<2> {
        let [qkv, out, up, down] = self.weights.clone();
        let [batch, _] = x.dims();
        let parts = x.clone().matmul(qkv).chunk(3, 1);
        let [q, k, v] = [0, 1, 2].map(|at| parts[at].clone().reshape([batch, HEADS, 1, WIDTH / HEADS]));
        for (cache, new) in self.cache.iter_mut().zip([k, v]) {
            *cache = cache.clone().slice_assign([0..batch, 0..HEADS, position..position + 1], new);
        }
        let [k, v] = self.cache.clone().map(|cache| cache.narrow(2, 0, position + 1));
        let x = x + softmax(q.matmul(k.transpose()), 3).matmul(v).reshape([batch, WIDTH]).matmul(out);
        x.clone() + relu(x.matmul(up)).matmul(down)
    }
}

/// The outputs of two blocks, token by token. `after` is called after each.
fn decode(batch: usize, device: &Device, mut after: impl FnMut()) -> Vec<f64> {
    let mut rng = StdRng::seed_from_u64(0);
    let mut blocks = [(); 2].map(|()| Block::new(batch, &mut rng, device));
    let token = |position| {
        let x = upload([batch, WIDTH], &mut rng, device);
        let output = values(blocks.iter_mut().fold(x, |x, block| block.decode(x, position)) + 10.0);
        after();
        output
    };
    (0..TOKENS).flat_map(token).collect()
}

fn decoding_is_as_on_flex(layout: Layout) {
    for batch in [1, 3] {
        let mesh = layout.open();
        assert_close(
            "the outputs",
            &decode(batch, &mesh.device(), || {}),
            &decode(batch, &Device::flex(), || {}),
            1e-5,
        );
    }
}

fn tensor_splits_the_cache_and_reduces_twice_for_each_block(layout: Layout) {
    for batch in [1, 3] {
        let mesh = OpenMesh::new(layout.times(4, "tensor"));
        let mut stats = Vec::new();
        decode(batch, &mesh.device(), || stats.push(mesh.stats()));
        let [.., before, last] = &stats[..] else { unreachable!() };
        let all_reduce = 2 * 3 * 4 * batch * WIDTH;
        assert_eq!(last.collective_bytes - before.collective_bytes, 4 * all_reduce as u64, "{}", mesh.explain());
        let whole = 2 * 4 * (12 * WIDTH * WIDTH + 2 * batch * TOKENS * WIDTH);
        let held: Vec<_> = last.bytes_in_use.iter().map(|&bytes| bytes as f64).collect();
        assert_close("the bytes held", &held, &[whole as f64 / 4.0; 4], 0.03);
    }
}
