//! Windows, padding, lookups, and shapes that depend on data.

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::IndexingUpdateOp::{Add, Assign, Max, Min, Mul};
use burn::tensor::distributed::{ReduceOperation, all_reduce};
use burn::tensor::ops::PadMode;
use burn_mesh_tests::check::{assert_fails, assert_usable, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use super::cases::Cases;

scenarios!(CPUS: windows_and_padding_agree, lookups_agree, bad_operands_are_named);
scenarios!(FEW_CPUS: shapes_may_depend_on_data, a_mesh_is_one_device_to_a_collective);

fn windows_and_padding_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    cases.check_gradients("unfold", |run| {
        let x = run.weights([7, 8, 2]);
        run.show(x.clone().greater_scalar(0.0).unfold::<4, _>(0, 2, 3));
        run.derive(x.clone().unfold::<4, _>(1, 3, 2), &[&x]);
    });
    for mode in [PadMode::Reflect, PadMode::Edge, PadMode::Constant(1.5)] {
        cases.check_both(format!("{mode:?}"), |run| {
            let (x, ints) = (run.weights([5, 2, 4]), run.ints([3, 4], -9..9));
            run.show(ints.pad([(0, 2), (3, 0)], mode));
            run.derive(x.clone().pad([(1, 2), (0, 0), (3, 3)], mode), &[&x]);
        });
    }
}

fn lookups_agree(layout: Layout) {
    let mut cases = Cases::on(layout);
    cases.check_gradients("gather_nd", |run| {
        let (x, pairs, rows) = (run.weights([4, 5, 3]), run.ints([6, 2, 2], 0..4), run.ints([3, 1], 0..4));
        run.show(x.clone().gather_nd::<2, 3>(rows));
        run.derive(x.clone().gather_nd::<3, 3>(pairs), &[&x]);
    });
    for update in [Assign, Add, Mul, Min, Max] {
        cases.check(format!("{update:?}"), |run| {
            let (x, pairs, rows) = (run.floats([4, 5, 3]), run.ints([9, 2], 0..3), run.floats([9, 3]));
            let rows = rows.slice_fill(s![4, 1], f32::NAN);
            run.show(x.scatter_nd(pairs, rows.clone(), update));
            let (base, places) = (run.floats([4, 3]), run.ints([9, 3], 0..4));
            run.show(base.scatter(0, places.cast(DType::U8), rows, update));
        });
    }
}

fn bad_operands_are_named(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let table = || Tensor::<2>::ones([3, 4], &device);
    // As one flat index, each would be in range.
    for (pair, index) in [([0, 5], "index 5"), ([2, -1], "index -1")] {
        let pairs = Tensor::<2, Int>::from_ints([pair], &device);
        assert_fails(table().gather_nd::<2, 1>(pairs).try_into_data(), &[index, "size 4"]);
    }
    // An index that is clamped too loosely is still checked.
    let loose = Tensor::<1, Int>::from_ints([9, 0], &device).clamp(0, 3);
    assert_fails(table().select(0, loose).try_into_data(), &["index 3", "size 3"]);
    assert_usable(&device);
}

fn shapes_may_depend_on_data(layout: Layout) {
    let mut cases = Cases::on(layout);
    for bound in [0.5, 9.0] {
        cases.check(format!("above {bound}"), |run| {
            let x = run.floats([5, 3]);
            let mask = x.clone().greater_scalar(bound);
            run.show(mask.clone().argwhere());
            mask.clone().nonzero().into_iter().for_each(|places| run.show(places));
            run.show(x.mask_select(mask));
        });
    }
}

fn a_mesh_is_one_device_to_a_collective(layout: Layout) {
    let mesh = layout.open();
    let x = Tensor::<1>::from_floats([1.0, 2.0], &mesh.device());
    assert_eq!(values(all_reduce(x, ReduceOperation::Sum, vec![mesh.device()]).resolve()), [1.0, 2.0]);
}
