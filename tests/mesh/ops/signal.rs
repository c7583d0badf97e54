//! The Fourier transforms of burn-signal.

use burn::signal::{irfft, rfft};
use burn_mesh_tests::check::{assert_fails, assert_usable};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use super::cases::{Cases, FLOATS};

scenarios!(SOME_CPUS: transforms_agree);
scenarios!(FEW_CPUS: transforms_of_any_length_and_type_agree);

fn transforms_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    for (shape, dim) in [([3, 16], 1), ([8, 3], 0)] {
        cases.check_gradients(format!("{shape:?}"), |run| {
            let x = run.weights(shape);
            let (real, imaginary) = rfft(x.clone(), dim, None);
            run.show(real.clone());
            run.show(imaginary.clone());
            run.derive(irfft(imaginary, real, dim, None), &[&x]);
        });
    }
}

fn transforms_of_any_length_and_type_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    for (length, dtype) in [4, 1, 2, 16].into_iter().zip(FLOATS.into_iter().cycle().skip(1)) {
        cases.check(format!("{length} of {dtype:?}"), |run| {
            let x = run.floats([2, 6]).cast(dtype);
            let (real, imaginary) = rfft(x.clone(), 1, Some(length));
            run.show(real);
            run.show(imaginary);
            // flex inverts in f32, whatever the type.
            run.show(irfft(x.clone(), x * 0.5, 1, Some(length)).cast(FLOATS[0]));
        });
    }
    let device = cases.mesh.device();
    let bins = burn::Tensor::<1>::ones([4], &device);
    assert_fails(irfft(bins.clone(), bins, 0, None).try_into_data(), &["irfft", "power of two"]);
    assert_usable(&device);
}
