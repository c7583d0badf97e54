//! Clips gradients by the norm of them all.

use burn::module::{Module, ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::tensor::{FloatDType, Tensor};

/// Scales the gradients of `model` so that their norm, taken as one vector, is at most `max_norm`. Burn's own
/// clipping takes each tensor alone.
///
/// Returns the norm from before, or `None` if there are no gradients. Nothing is read on the host, so the step stays
/// one plan, and the result is the same under every strategy and on any Burn device.
///
/// ```
/// use burn::module::Param;
/// use burn::optim::GradientsParams;
/// use burn::prelude::*;
///
/// let device = burn_mesh::Mesh::auto()?.device().autodiff();
/// let weight = Param::<Tensor<1>>::from_data([1.0, 1.0], &device);
/// let loss = (weight.val() * Tensor::from_floats([3.0, 4.0], &device)).sum();
/// let mut grads = GradientsParams::from_grads(loss.backward(), &weight);
/// let norm = burn_mesh::clip_grad_norm(&weight, &mut grads, 1.0);
/// assert_eq!(norm.unwrap().into_scalar::<f32>(), 5.0);
/// # Ok::<(), burn_mesh::Error>(())
/// ```
///
/// # Panics
/// If `max_norm` is not above zero.
pub fn clip_grad_norm<M: Module>(model: &M, grads: &mut GradientsParams, max_norm: f64) -> Option<Tensor<1>> {
    assert!(max_norm > 0.0, "clip_grad_norm needs a max_norm above zero, not {max_norm}");
    // A tied weight is visited twice, and taking its gradient out makes it count once.
    let mut take = Take { grads, squares: Vec::new(), returns: Vec::new() };
    model.visit(&mut take);
    let Take { squares, returns, .. } = take;
    let norm = squares.into_iter().reduce(|sum, square| sum + square)?.sqrt();
    let scale = (norm.clone() / max_norm).clamp_min(1.0).recip();
    returns.into_iter().for_each(|put_back| put_back(grads, scale.clone()));
    Some(norm)
}

/// Puts one gradient back, scaled.
type Return = Box<dyn FnOnce(&mut GradientsParams, Tensor<1>)>;

struct Take<'a> {
    grads: &'a mut GradientsParams,
    squares: Vec<Tensor<1>>,
    returns: Vec<Return>,
}

impl ModuleVisitor for Take<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let id = param.id;
        let Some(grad) = self.grads.remove::<D>(id) else { return };
        self.squares.push(grad.clone().cast(FloatDType::F32).square().sum());
        self.returns.push(Box::new(move |grads, scale| {
            let scale = scale.cast(grad.dtype()).reshape([1; D]);
            grads.register(id, grad * scale);
        }));
    }
}
