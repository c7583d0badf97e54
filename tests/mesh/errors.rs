//! A failure in a program is named, and the mesh carries on.

use burn::nn::{BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;
use burn::prelude::*;
use burn::tensor::ops::{GridSampleOptions, InterpolateMode};
use burn::tensor::{DType, Distribution};
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::presets::GPT_TINY;
use burn_mesh_tests::check::{assert_fails, assert_same_weights, assert_usable, scalar, values};
use burn_mesh_tests::layout::{Layout, OpenMesh};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::{Training, weights};

scenarios!(quick CPUS:
    an_op_that_is_not_covered_is_named,
    an_index_out_of_range_is_named,
    a_bad_token_leaves_the_weights_as_they_were,
    a_tensor_above_the_cap_is_out_of_memory,
    a_bad_index_spoils_only_what_depends_on_it,
);
scenarios!(FEW_CPUS: every_optimizer_skips_a_bad_step, indices_that_do_not_fit_their_type_are_named);
scenarios!(SOME_CPUS: every_kind_of_loop_skips_a_bad_step);

fn an_op_that_is_not_covered_is_named(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let (image, grid) = (Tensor::<4>::ones([2, 1, 4, 4], &device), Tensor::ones([2, 3, 3, 2], &device));
    // flex has no such mode either.
    let output = image.grid_sample_2d(grid, GridSampleOptions::new(InterpolateMode::Bicubic));
    // The error reaches the read through the ops that follow.
    assert_fails((output + 1.0).sum().try_into_data(), &["grid_sample_2d", "bicubic"]);
    assert_usable(&device);
}

fn an_index_out_of_range_is_named(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let table = Tensor::<1>::from_floats([1.0, 2.0, 3.0], &device);
    // Computed on the device, so that no check on the host can see it.
    let indices = Tensor::<1, Int>::from_ints([0, 1, 0, 1, 2], &device) + 1;
    assert_fails(table.select(0, indices).try_into_data(), &["index", "range"]);
    assert_usable(&device);
}

fn a_bad_token_leaves_the_weights_as_they_were(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    let task = Language(GPT_TINY);
    let mut training = Training::new(task, mesh.device());
    training.losses(3);
    let before = training.weights();

    // Only the member with the last sequence meets it.
    let Batch { inputs, targets } = task.windows(3, &device);
    let mut inputs = inputs.into_data().convert::<i32>();
    *inputs.as_mut_slice::<i32>().unwrap().last_mut().unwrap() = 1000;
    let loss = training.model().loss(Batch { inputs: Tensor::from_data(inputs, &device), targets });
    training.update(&loss);
    assert_fails(loss.try_into_data(), &["index", "range"]);

    assert!(training.weights() == before, "the failed step changed the weights");
    assert!(training.losses(2).iter().all(|loss| loss.is_finite()));
    assert!(training.weights() != before, "later steps change nothing");
}

fn a_bad_index_spoils_only_what_depends_on_it(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let shifted = |indices: [i32; 2]| {
        let table = Tensor::<1>::from_floats([10.0, 20.0, 30.0], &device);
        Tensor::<1>::from_floats([1.0, 2.0], &device) + table.select(0, Tensor::from_ints(indices, &device))
    };
    let [before, bad, after] = [[2, 0], [0, 7], [1, 0]].map(shifted);
    assert_fails(device.sync(), &["index 7", "range"]);
    assert_eq!([before, after].map(values), [[31.0, 12.0], [21.0, 12.0]]);
    for spoilt in [bad.clone(), bad.clone(), (bad * 2.0).sum()] {
        assert_fails(spoilt.try_into_data(), &["index 7", "range"]);
    }
    assert_eq!(values(shifted([0, 1])), [11.0, 22.0]);
}

#[derive(Module, Debug)]
struct Tagger {
    tokens: Embedding,
    norm: BatchNorm,
    head: Linear,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loop {
    Plain,
    KeepsACopy,
    /// These three read the loss before `backward`.
    GoesOn,
    Abandons,
    Accumulates,
}

const KINDS: [Loop; 5] = [Loop::Plain, Loop::KeepsACopy, Loop::GoesOn, Loop::Abandons, Loop::Accumulates];
const BAD_TOKEN: i32 = 99;

impl Tagger {
    fn new(device: &Device) -> Self {
        device.seed(0);
        Self {
            tokens: EmbeddingConfig::new(31, 20).init(device),
            norm: BatchNormConfig::new(3).init(device),
            head: LinearConfig::new(20, 11).init(device),
        }
    }

    fn loss(&self, token: i32) -> Tensor<1> {
        let tokens = Tensor::from_ints([[3, 1, 4], [1, 5, 9], [2, 6, 5], [3, 5, token]], &self.devices()[0]);
        self.head.forward(self.norm.forward(self.tokens.forward(tokens))).square().mean()
    }

    /// Only a step with the bad token gives an error.
    fn step(mut self, optimizer: &mut ModuleOptimizer, kind: Loop, token: i32) -> Self {
        let (loss, _copy) = (self.loss(token), (kind == Loop::KeepsACopy).then(|| self.clone()));
        let early = (![Loop::Plain, Loop::KeepsACopy].contains(&kind)).then(|| loss.clone().try_into_data());
        if kind != Loop::Abandons || token != BAD_TOKEN {
            let mut grads = GradientsAccumulator::new();
            grads.accumulate(&self, GradientsParams::from_grads(loss.backward(), &self));
            if kind == Loop::Accumulates {
                let second = self.loss(0);
                assert!(scalar(second.clone()).is_finite());
                grads.accumulate(&self, GradientsParams::from_grads(second.backward(), &self));
            }
            self = optimizer.step(0.01, self, grads.grads());
        }
        let read = early.unwrap_or_else(|| loss.try_into_data());
        assert_eq!(read.is_err(), token == BAD_TOKEN, "{kind:?}, token {token}: {read:?}");
        self
    }

    fn state(&self, kind: Loop) -> Vec<Vec<f64>> {
        // Burn shows new running statistics only once they are synced.
        let _ = (self.norm.running_mean.value_sync(), self.norm.running_var.value_sync());
        let mut all = weights(self);
        if kind == Loop::Accumulates {
            // The good half of a bad step moves them.
            all.drain(3..5);
        }
        all
    }
}

/// The bad step changes nothing, and the next ones train.
fn skips_step(device: &Device, mut optimizer: ModuleOptimizer, kind: Loop, bad: usize) {
    let mut model = Tagger::new(device);
    for step in 0..bad + 3 {
        println!("{kind:?}, step {step}");
        let before = model.state(kind);
        model = model.step(&mut optimizer, kind, if step == bad { BAD_TOKEN } else { step as i32 });
        let after = model.state(kind);
        assert!(after.concat().iter().all(|weight| weight.is_finite()));
        assert!(if step == bad { after == before } else { after[0] != before[0] && after.last() != before.last() });
    }
    optimizer.into_bytes().expect("the optimizer can be saved");
}

fn every_optimizer_skips_a_bad_step(layout: Layout) {
    let mesh = layout.open();
    for bad in [0, 2] {
        let optimizers = [
            SgdConfig::new().init(),
            SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init(),
            AdaGradConfig::new().init(),
            RmsPropConfig::new().init(),
            AdamConfig::new().with_amsgrad(true).init(),
            AdamWConfig::new().with_weight_decay(0.1).with_cautious_weight_decay(true).init(),
            AdanConfig::new().with_weight_decay(0.1).init(),
            AdafactorConfig::new().init(),
            LambConfig::new().init(),
            LionConfig::new().with_weight_decay(0.1).init(),
        ];
        for (number, optimizer) in optimizers.into_iter().enumerate() {
            println!("optimizer {number}");
            skips_step(&mesh.device().autodiff(), optimizer, Loop::Plain, bad);
        }
    }
}

fn every_kind_of_loop_skips_a_bad_step(layout: Layout) {
    let mesh = layout.open();
    let device = &mesh.device().autodiff();
    for kind in KINDS {
        for bad in [0, 2] {
            skips_step(device, AdamWConfig::new().with_weight_decay(0.1).init(), kind, bad);
        }
        // With no weight read in between, one plan may hold an update and the next forward pass.
        let [with_bad, without] = [&[BAD_TOKEN, 0, 1, BAD_TOKEN, 2, 3][..], &[0, 1, 2, 3]].map(|tokens| {
            let mut optimizer = SgdConfig::new().init();
            tokens.iter().fold(Tagger::new(device), |model, &token| model.step(&mut optimizer, kind, token)).state(kind)
        });
        assert_same_weights(format!("{kind:?}"), &with_bad, &without);
    }
}

fn indices_that_do_not_fit_their_type_are_named(layout: Layout) {
    let mesh = layout.open();
    let bytes = |count: i64| Tensor::<1, Int>::arange(0..count, &mesh.device()).clamp_max(255).cast(DType::U8);
    assert_eq!(values(bytes(256).argmax(0)), [255.0]);
    for places in [bytes(257).argmax(0), bytes(257).min_dim_with_indices(0).1, bytes(257).argtopk(2, 0)] {
        assert_fails(places.try_into_data(), &["u8", "257", "cast"]);
    }
}

fn a_tensor_above_the_cap_is_out_of_memory(layout: Layout) {
    const CAP: u64 = 16 << 20;
    let mesh = OpenMesh::new(layout.builder().memory(CAP));
    let device = mesh.device();
    assert_fails(Tensor::<2>::random([8192, 8192], Distribution::Default, &device).try_into_data(), &["memory"]);
    assert_usable(&device);
    let peaks = mesh.stats().peak_reserved_bytes;
    assert!(peaks.iter().all(|&peak| peak <= CAP), "{peaks:?}");
}
