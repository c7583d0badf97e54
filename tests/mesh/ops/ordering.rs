//! Sorting, top-k and scans.

use burn::prelude::*;
use burn::tensor::DType;
use burn_mesh_tests::check::values;
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use super::cases::{Cases, FLOATS, INTS};

scenarios!(CPUS: sorts_agree, scans_agree);
scenarios!(FEW_CPUS: every_type_is_ordered, equal_elements_keep_their_order);

/// Along the batch too, and long enough for each way to sort.
fn sorts_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    for (shape, dim) in [([7, 3, 2], 0), ([5, 67, 2], 1)] {
        cases.check_gradients(format!("sort of {shape:?}"), |run| {
            let x = run.weights(shape);
            let (sorted, order) = x.clone().sort_descending_with_indices(dim);
            run.show(order);
            run.derive(sorted, &[&x]);
        });
    }
    cases.check("sort of a long batch", |run| {
        let x = run.floats([66, 2]);
        run.show(x.argsort(0));
    });
    cases.check_both("top-k", |run| {
        let x = run.weights([5, 70]);
        run.show(x.clone().argtopk(2, 0));
        run.derive(x.clone().topk(3, 1), &[&x]);
    });
    for (shape, dim) in [([3, 1024], 1), ([801, 2], 0)] {
        cases.check(format!("top-k of {shape:?}"), |run| {
            let x = run.floats(shape);
            run.show(x.argtopk(3, dim));
        });
    }
}

fn scans_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    for (shape, dim) in [([37, 3], 0), ([5, 9], 1)] {
        cases.check_gradients(format!("scans of {shape:?}"), |run| {
            let x = run.weights(shape);
            let factors = x.clone() * 0.1 + 1.0;
            run.derive(
                x.clone().cumsum(dim) + factors.cumprod(dim) + x.clone().cummax(dim) - x.clone().cummin(dim),
                &[&x],
            );
        });
    }
}

fn every_type_is_ordered(layout: Layout) {
    let mut cases = Cases::on(layout);
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    for dtype in FLOATS {
        cases.check(format!("{dtype:?}"), |run| {
            let edges = [0.0, nan, -0.0, inf, 3e38, -inf, 1e-44, -1e-44, 1.0 + 1e-7, 1.0, 2e-38, -3.5, 1e300, 1e-310];
            let x: Tensor<1> = run.exactly(edges, dtype);
            run.show(x.clone().argsort(0));
            run.show(x.topk(3, 0));
            let x: Tensor<2> = run.exactly([[1.0, 2.0, nan, 0.5], [2.0, inf, -inf, 0.0]], dtype);
            run.show(x.clone().cumsum(1));
            run.show(x.clone().cumprod(1));
            run.show(x.clone().cummin(1));
            run.show(x.cummax(1));
        });
    }
    for dtype in INTS {
        cases.check(format!("{dtype:?}"), |run| {
            let x = run.exactly::<1, Int>([5i64, -1, 0, 127, -128, 3, i64::MAX - 4, 5], DType::I64).cast(dtype);
            run.show(x.clone().sort(0));
            run.show(x.clone().argsort_descending(0));
            run.show(x.clone().cumsum(0));
            run.show(x.cummax(0));
        });
    }
}

/// flex leaves ties in any order once a row is long, so the reference is a stable sort on the host.
fn equal_elements_keep_their_order(layout: Layout) {
    let mesh = layout.open();
    let check = |keys: Vec<i32>| {
        let mut order: Vec<f64> = (0..keys.len()).map(|at| at as f64).collect();
        order.sort_by_key(|&at| std::cmp::Reverse(keys[at as usize]));
        let x = Tensor::<1, Int>::from_data(&keys[..], &mesh.device());
        assert_eq!(values(x.clone().argtopk(4, 0)), order[..4]);
        (x, order)
    };
    let (x, order) = check((0..100).map(|at| [i32::MIN, 4, i32::MAX, -1][at * at % 7 % 4]).collect());
    assert_eq!(values(x.argsort_descending(0)), order);
    // In long rows the leaders share a block, stand alone in the last, or tie with what fills that.
    for leaders in [&[70, 71, 72, 73, 74][..], &[1024], &[], &[1023, 5, 1024, 900, 600]] {
        check((0..1025).map(|at| if leaders.contains(&at) { 7 } else { i32::MIN }).collect());
    }
}
