//! The global norm is that of whole gradients, however they are split.

use burn::module::Param;
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;
use burn_mesh::clip_grad_norm;
use burn_mesh_examples::presets::{GPT_TINY, Size};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_same_weights, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::Language;
use burn_mesh_tests::training::Training;

scenarios!(quick CPUS: gradients_are_scaled_by_their_joint_norm, clipped_training_is_as_on_flex);

fn gradients_are_scaled_by_their_joint_norm(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device().autodiff();
    // Each is large enough to be split, and its gradient has the norm 3 or 4.
    let model = [(); 2].map(|()| Param::<Tensor<2>>::from_tensor(Tensor::ones([32, 32], &device)));
    for (limit, scale) in [(1.0, 0.2), (10.0, 1.0)] {
        let term = |at: usize, norm: f32| {
            let x = Tensor::<2>::from_data(TensorData::full([4, 32], norm / 128.0), &device);
            x.matmul(model[at].val()).sum()
        };
        let mut grads = GradientsParams::from_grads((term(0, 3.0) + term(1, 4.0)).backward(), &model);
        let norm = clip_grad_norm(&model, &mut grads, limit).unwrap();
        assert_close("the norm", &values(norm), &[5.0], 1e-5);
        for (param, norm) in model.iter().zip([3.0, 4.0]) {
            assert_close("a gradient", &values(grads.get::<2>(param.id).unwrap()), &[scale * norm / 32.0; 1024], 1e-5);
        }
    }
    assert!(clip_grad_norm(&model, &mut GradientsParams::new(), 1.0).is_none());
}

fn clipped_training_is_as_on_flex(layout: Layout) {
    // Adam would hide a gradient of the wrong scale.
    let train = |device, clip| {
        let mut training = Training::new(Language(Size { width: 32, layers: 1, ..GPT_TINY }), device);
        (training.optimizer, training.rate, training.clip) = (SgdConfig::new().init(), 0.5, clip);
        (training.losses(5), training.weights())
    };
    let mesh = layout.open();
    let (ours, flex) = (train(mesh.device(), Some(0.1)), train(Device::flex(), Some(0.1)));
    assert_close("the losses", &ours.0, &flex.0, F32_TOLERANCE);
    assert_same_weights("after clipping", &ours.1, &flex.1);
    assert_ne!(flex.0, train(Device::flex(), None).0, "nothing was clipped");
}
