//! Each strategy moves the bytes that the textbooks give for it.

use burn::prelude::*;
use burn_mesh::{Mesh, Precision};
use burn_mesh_examples::presets::{GPT_TINY, LLAMA_TINY, Size};
use burn_mesh_tests::check::assert_close;
use burn_mesh_tests::layout::{DEVICES, OpenMesh};
use burn_mesh_tests::tasks::{Language, Task};
use burn_mesh_tests::training::Training;

const GPT: Size = Size { batch: 8, seq: 8, width: 64, heads: 4, layers: 4, ..GPT_TINY };
const LLAMA: Size = Size { batch: 8, seq: 8, width: 64, heads: 16, layers: 4, ..LLAMA_TINY };

type Steps = fn(&mut Training<Language>, usize) -> Vec<f64>;
const WAYS: [Steps; 2] = [Training::losses, Training::early_losses];

/// The bytes that all members send in a steady step.
fn bytes_per_step(mesh: &Mesh, size: Size, clip: Option<f64>, steps: Steps) -> f64 {
    let mut training = Training::seeded(Language(size), mesh.device());
    training.clip = clip;
    let [before, after] = [3, 1].map(|count| {
        steps(&mut training, count);
        mesh.device().sync().unwrap();
        mesh.stats().collective_bytes
    });
    (after - before) as f64
}

#[test]
fn data_parallel_strategies_move_their_multiple_of_the_weights() {
    // A ring of n members sends n - 1 times a tensor to gather or to scatter it, and twice that to reduce it.
    let multiples = [("data", 6.0), ("zero", 6.0), ("fsdp", 9.0), ("data=2,fsdp=2", 2.0 * 3.0 + 2.0)];
    for (size, clip, steps) in [(GPT, None, WAYS[0]), (GPT, Some(1.0), WAYS[1]), (LLAMA, Some(1.0), WAYS[0])] {
        let weights = 4.0 * Language(size).model(&Device::flex()).num_params() as f64;
        for (strategy, multiple) in multiples {
            let mesh = OpenMesh::new(DEVICES[0].times(4, strategy));
            let bytes = bytes_per_step(&mesh, size, clip, steps);
            assert_close(mesh.explain(), &[bytes], &[multiple * weights], 0.05);
        }
    }
}

/// The count of the collectives in `explain`, but for the all-reduces, which carry only vectors.
fn exchanges(mesh: &Mesh) -> usize {
    let is_exchange = |line: &&str| line.contains(" x all_gather") || line.contains(" x reduce_scatter");
    let count = |line: &str| line.split_whitespace().next().unwrap().parse::<usize>().unwrap();
    mesh.explain().lines().filter(is_exchange).map(count).sum()
}

#[test]
fn a_block_under_tensor_needs_what_it_needs_in_megatron() {
    for (size, precision, element) in
        [(GPT, Precision::F32, 4), (LLAMA, Precision::F32, 4), (LLAMA, Precision::Bf16, 2)]
    {
        for (way, steps) in WAYS.into_iter().enumerate() {
            let size = Size { batch: 4, seq: 32, ..size };
            let [one, two] = [1, 2].map(|layers| {
                let mesh = OpenMesh::new(DEVICES[0].times(4, "tensor").precision(precision));
                let bytes = bytes_per_step(&mesh, Size { layers, ..size }, None, steps);
                assert!(!mesh.explain().contains("forced"), "{}", mesh.explain());
                (bytes, exchanges(&mesh), mesh.explain())
            });
            // Two all-reduces forward and two backward, each as a scatter and a gather. Where only the split input
            // of a layer is kept for backward, Megatron-LM too gathers it again.
            let halves = [8, 10][way];
            let activation = element * size.tokens_per_step() * size.width;
            let most = 1.05 * (halves * 3 * activation) as f64;
            assert!(two.0 - one.0 <= most, "{} bytes and not {most} in\n{}", two.0 - one.0, two.2);
            assert!(two.1 - one.1 <= halves, "{}\n{}", one.2, two.2);
        }
    }
}
