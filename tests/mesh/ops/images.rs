//! Pooling, interpolation, grid sampling and deformable convolution.

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::module::*;
use burn::tensor::ops::InterpolateMode::{Bicubic, Bilinear, Lanczos3, Nearest, NearestExact};
use burn::tensor::ops::{
    AvgPoolOptions, DeformConvOptions, GridSampleOptions, GridSamplePaddingMode, InterpolateOptions, MaxPoolOptions,
    UnfoldOptions,
};
use burn_mesh_tests::check::values;
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use super::cases::{Cases, FLOATS};

scenarios!(CPUS: common_layers_agree, deformable_convolutions_agree);
scenarios!(FEW_CPUS: odd_windows_agree, interpolations_agree, grid_samples_agree, every_float_type_is_pooled);

fn common_layers_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    cases.check_both("max pool", |run| {
        let x = run.weights([5, 2, 7, 6]);
        run.derive(max_pool2d(x.clone(), MaxPoolOptions::new([3, 3]).with_stride([2, 2]).with_padding([1, 1])), &[&x]);
    });
    cases.check_gradients("pools with channels last", |run| {
        let x = run.weights([5, 7, 6, 2]);
        let most = max_pool2d(x.clone().permute([0, 3, 1, 2]), MaxPoolOptions::new([3, 2]).with_padding([1, 1]));
        let mean = avg_pool2d(most, AvgPoolOptions::new([2, 3]).with_stride([1, 1]));
        run.derive(mean.permute([0, 2, 3, 1]), &[&x]);
    });
    cases.check_gradients("average pools", |run| {
        let x = run.weights([5, 2, 7, 6]);
        let smooth = avg_pool2d(x.clone(), AvgPoolOptions::new([3, 3]).with_stride([1, 1]).with_padding([1, 1]));
        run.derive(adaptive_avg_pool2d(smooth, [3, 4]) + adaptive_avg_pool2d(x.clone(), [1, 1]), &[&x]);
    });
    cases.check_gradients("upsampling", |run| {
        let x = run.weights([5, 2, 3, 4]);
        let [a, b] = [Nearest, Bilinear]
            .map(|mode| interpolate(x.clone(), InterpolateOptions::new(mode).with_output_size([6, 8])));
        run.derive(a + b, &[&x]);
    });
}

fn odd_windows_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    // Kernel, stride, padding and dilation: gaps between windows, between taps, and one window over it all.
    let windows =
        [[[2, 3], [3, 1], [1, 1], [1, 3]], [[2, 3], [2, 2], [0, 1], [3, 2]], [[7, 8], [1, 1], [0, 0], [1, 1]]];
    for ([kernel, stride, padding, dilation], ceil) in windows.into_iter().zip([true, true, false]) {
        cases.check_gradients(format!("{kernel:?} by {stride:?}"), |run| {
            let x = run.weights([2, 2, 7, 8]);
            let options = MaxPoolOptions::new(kernel).with_stride(stride).with_padding(padding);
            let (most, places) =
                max_pool2d_with_indices(x.clone(), options.with_dilation(dilation).with_ceil_mode(ceil));
            run.show(places);
            run.derive(most, &[&x]);
        });
        for with_pad in [false, true] {
            cases.check_gradients(format!("the mean of {kernel:?} by {stride:?}, {with_pad}"), |run| {
                let x = run.weights([2, 2, 7, 8]);
                let options =
                    AvgPoolOptions::new(kernel).with_stride(stride).with_padding(padding).with_ceil_mode(ceil);
                run.derive(avg_pool2d(x.clone(), options.with_count_include_pad(with_pad)), &[&x]);
            });
        }
        cases.check(format!("columns of {kernel:?} by {stride:?}"), |run| {
            let x = run.floats([2, 2, 7, 8]);
            run.show(unfold4d(x, kernel, UnfoldOptions::new(stride, padding, dilation)));
        });
    }
    cases.check_both("one dimension", |run| {
        let x = run.weights([3, 2, 11]);
        let most = max_pool1d(x.clone(), MaxPoolOptions::new([3]).with_stride([2]).with_padding([1]));
        let mean = avg_pool1d(x.clone(), AvgPoolOptions::new([4]).with_stride([2]).with_padding([2]));
        run.derive(most + mean + adaptive_avg_pool1d(x.clone(), 6), &[&x]);
    });
    cases.check_gradients("three dimensions", |run| {
        let x = run.weights([2, 2, 5, 2, 6]);
        run.derive(adaptive_avg_pool3d(x.clone(), [2, 3, 6]) + adaptive_avg_pool3d(x.clone(), [1, 1, 6]), &[&x]);
    });
    cases.check("ties, NaN, infinity, and a window of padding alone", |run| {
        let (nan, inf) = (f32::NAN, f32::INFINITY);
        let x: Tensor<3> = run.exactly([[[-inf, -inf, 1.0, 1.0, nan, 2.0, nan, inf, 0.0]]], DType::F32);
        let options = MaxPoolOptions::new([3]).with_stride([1]).with_padding([3]);
        let (most, places) = max_pool1d_with_indices(x.clone(), options);
        run.show(most);
        run.show(places);
        run.show(avg_pool1d(x.clone(), AvgPoolOptions::new([2]).with_padding([1])));
        run.show(adaptive_avg_pool1d(x, 7));
    });
}

fn interpolations_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    for (corners, size) in [(true, [1, 11]), (false, [8, 3])] {
        let options = |mode| InterpolateOptions::new(mode).with_output_size(size).with_align_corners(corners);
        for mode in [Nearest, Bilinear, Bicubic] {
            cases.check_gradients(format!("{mode:?} to {size:?}"), |run| {
                let x = run.weights([2, 2, 5, 7]);
                run.derive(interpolate(x.clone(), options(mode.clone())), &[&x]);
            });
        }
        // flex has no gradient for this mode.
        cases.check(format!("Lanczos3 to {size:?}"), |run| {
            let x = run.floats([2, 2, 5, 7]);
            run.show(interpolate(x, options(Lanczos3)));
        });
    }
    cases.check("a ratio that rounds down", |run| {
        let x = run.floats([1, 1, 1, 2]);
        run.show(interpolate(x, InterpolateOptions::new(Nearest).with_output_size([1, 98])));
    });
    // flex lacks this mode.
    let x = Tensor::<4>::from_floats([[[[0.0, 1.0, 2.0, 3.0, 4.0]]]], &cases.mesh.device());
    assert_eq!(values(interpolate(x, InterpolateOptions::new(NearestExact).with_output_size([1, 2]))), [1.0, 3.0]);
}

fn grid_samples_agree(layout: Layout) {
    use GridSamplePaddingMode::{Border, Reflection, Zeros};
    let mut cases = Cases::on(layout);
    for (padding, corners) in [(Zeros, false), (Border, true), (Reflection, false), (Reflection, true)] {
        let options = |mode| GridSampleOptions::new(mode).with_padding_mode(padding).with_align_corners(corners);
        cases.check(format!("{padding:?}, {corners}"), |run| {
            let (x, grid) = (run.floats([3, 2, 4, 5]), run.floats([3, 3, 4, 2]) * 2.0);
            let grid = grid.slice_fill(s![0, 0, 0, 0], f32::NAN).slice_fill(s![1, 0, 0, 1], f32::INFINITY);
            [Nearest, Bilinear]
                .into_iter()
                .for_each(|mode| run.show(x.clone().grid_sample_2d(grid.clone(), options(mode))));
        });
    }
    cases.check_gradients("grid sampling", |run| {
        let (x, grid) = (run.weights([3, 2, 4, 5]), run.weights([3, 3, 4, 2]));
        run.derive(x.clone().grid_sample_2d(grid.clone() * 0.6, GridSampleOptions::new(Bilinear)), &[&x, &grid]);
    });
}

fn deformable_convolutions_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    cases.check_gradients("with groups, a mask and a bias", |run| {
        let (x, offset, weight) = (run.weights([3, 6, 5, 4]), run.weights([3, 36, 3, 2]), run.weights([4, 3, 3, 2]));
        let (mask, bias) = (run.weights([3, 18, 3, 2]), run.weights([1, 1, 1, 4]));
        let options = DeformConvOptions::new([2, 1], [1, 0], [1, 2], 2, 3);
        let extras = (Some(mask.clone()), Some(bias.clone().reshape([4])));
        let y = deform_conv2d(x.clone(), offset.clone(), weight.clone(), extras.0, extras.1, options);
        run.derive(y, &[&x, &offset, &weight, &mask, &bias]);
    });
    cases.check_gradients("on whole pixels", |run| {
        let (x, offset, weight) = (run.weights([2, 2, 3, 3]), run.weights([2, 8, 4, 4]), run.weights([3, 2, 2, 2]));
        let options = DeformConvOptions::new([1, 1], [1, 1], [1, 1], 1, 1);
        let whole = offset.clone() - offset.clone().detach() + offset.clone().detach().round();
        run.derive(deform_conv2d(x.clone(), whole, weight.clone(), None, None, options), &[&x, &offset, &weight]);
    });
}

fn every_float_type_is_pooled(layout: Layout) {
    let mut cases = Cases::on(layout);
    for dtype in &FLOATS[1..] {
        cases.check(format!("{dtype:?}"), |run| {
            let (x, grid) = (run.floats([2, 2, 5, 4]).cast(*dtype), run.floats([2, 2, 2, 2]).cast(*dtype));
            run.show(max_pool2d(x.clone(), MaxPoolOptions::new([2, 2])));
            run.show(avg_pool2d(x.clone(), AvgPoolOptions::new([2, 2])));
            run.show(interpolate(x.clone(), InterpolateOptions::new(Bilinear).with_output_size([3, 6])));
            run.show(x.grid_sample_2d(grid, GridSampleOptions::new(Bilinear)));
        });
    }
}
