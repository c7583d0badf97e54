//! One step of training, and its learning rate.

use std::f64::consts::PI;

use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;

/// Runs the backward pass from `loss`, and returns the updated model.
pub fn update<M: Module>(model: M, optimizer: &mut ModuleOptimizer, rate: f64, loss: &Tensor<1>) -> M {
    let grads = GradientsParams::from_grads(loss.backward(), &model);
    optimizer.step(rate, model, grads)
}

/// The rate of step 1 to `steps`: it climbs to `peak` over the first twentieth, then falls along a cosine to a tenth.
pub fn warm_cosine(peak: f64, step: usize, steps: usize) -> f64 {
    let warm_up = steps.div_ceil(20);
    if step <= warm_up {
        return peak * step as f64 / warm_up as f64;
    }
    let progress = (step - warm_up) as f64 / (steps - warm_up) as f64;
    peak * (0.55 + 0.45 * (PI * progress).cos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_climbs_to_its_peak_and_ends_at_a_tenth() {
        for (step, steps, rate) in [(1, 100, 0.2), (5, 100, 1.0), (100, 100, 0.1), (1, 1, 1.0), (2, 2, 0.1)] {
            assert!((warm_cosine(1.0, step, steps) - rate).abs() < 1e-12, "step {step} of {steps}");
        }
    }
}
