//! Training that starts from the same weights on every device.

use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::optim::{AdamWConfig, GradientsAccumulator, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::check::{scalar, values};
use crate::tasks::Task;

/// A task in training, by default with AdamW.
pub struct Training<T: Task> {
    pub optimizer: ModuleOptimizer,
    pub rate: f64,
    /// The limit of the global norm of the gradients.
    pub clip: Option<f64>,
    pub task: T,
    device: Device,
    /// Empty only during an update. A clone would keep the old weights alive, as no user's loop does.
    model: Option<T::Model>,
    batches: usize,
}

impl<T: Task> Training<T> {
    /// With weights that are uploaded.
    pub fn new(task: T, device: Device) -> Self {
        let mut this = Self::seeded(task, device);
        let mut weights = HostWeights { rng: StdRng::seed_from_u64(0), device: this.device.clone(), centre: 0.0 };
        this.model = this.model.map(|model| model.map(&mut weights));
        this
    }

    /// With weights that the device draws, which are the same on every mesh.
    pub fn seeded(task: T, device: Device) -> Self {
        device.seed(1);
        let device = device.autodiff();
        let model = Some(task.model(&device));
        // With a smaller epsilon, Adam blows up the rounding noise in a gradient of zero, such as a key bias has.
        let optimizer = AdamWConfig::new().with_epsilon(1e-5).with_weight_decay(0.1).init();
        Self { optimizer, rate: 3e-3, clip: None, task, device, model, batches: 0 }
    }

    pub fn model(&self) -> &T::Model {
        self.model.as_ref().expect("no update is under way")
    }

    /// The loss on the next batch.
    pub fn forward(&mut self) -> Tensor<1> {
        self.batches += 1;
        self.task.loss(self.model(), self.batches - 1, &self.device)
    }

    pub fn update(&mut self, loss: &Tensor<1>) {
        let mut grads = GradientsParams::from_grads(loss.backward(), self.model());
        if let Some(limit) = self.clip {
            burn_mesh::clip_grad_norm(self.model(), &mut grads, limit);
        }
        self.model = self.model.take().map(|model| self.optimizer.step(self.rate, model, grads));
    }

    /// One step, whose loss is left unread.
    pub fn step(&mut self) -> Tensor<1> {
        let loss = self.forward();
        self.update(&loss);
        loss
    }

    /// Some steps, with the loss read after each.
    pub fn losses(&mut self, steps: usize) -> Vec<f64> {
        (0..steps).map(|_| scalar(self.step())).collect()
    }

    /// The same, with the loss read before `backward`.
    pub fn early_losses(&mut self, steps: usize) -> Vec<f64> {
        let step = |_| {
            let loss = self.forward();
            let value = scalar(loss.clone());
            self.update(&loss);
            value
        };
        (0..steps).map(step).collect()
    }

    /// One step on the mean gradient of several batches, with nothing read.
    pub fn accumulate(&mut self, batches: usize) {
        let mut sum = GradientsAccumulator::new();
        for _ in 0..batches {
            let grads = (self.forward() / batches as f64).backward();
            sum.accumulate(self.model(), GradientsParams::from_grads(grads, self.model()));
        }
        self.model = self.model.take().map(|model| self.optimizer.step(self.rate, model, sum.grads()));
    }

    pub fn weights(&self) -> Vec<Vec<f64>> {
        weights(self.model())
    }
}

pub fn weights(model: &impl Module) -> Vec<Vec<f64>> {
    let mut weights = ReadWeights(Vec::new());
    model.visit(&mut weights);
    weights.0
}

/// Draws weights on the host, because each backend has its own random numbers.
struct HostWeights {
    rng: StdRng,
    device: Device,
    centre: f32,
}

impl ModuleMapper for HostWeights {
    fn enter_module(&mut self, name: &str, _: &str) {
        // The gain of a norm, or its running variance.
        self.centre = f32::from(["gamma", "running_var"].contains(&name));
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let shape = param.lazy_shape();
        let values = (0..shape.num_elements()).map(|_| self.centre + self.rng.random_range(-0.2..0.2f32)).collect();
        Param::from_tensor(Tensor::from_data(TensorData::new(values, shape), &self.device))
    }
}

struct ReadWeights(Vec<Vec<f64>>);

impl ModuleVisitor for ReadWeights {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.push(values(param.val()));
    }
}
