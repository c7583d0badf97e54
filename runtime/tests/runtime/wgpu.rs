//! What only wgpu members meet: limits, and copies by whole words.

use std::sync::Arc;

use burn_mesh_ir::{Axes, DType, ReduceOp, Split};
use burn_mesh_kernel::Scatter;
use burn_mesh_runtime::{Error, Runtime, wgpu_adapters};
use burn_mesh_scheduler::{Base, Plan, Program, Routine, Step};

use crate::adapter::adapter;
use crate::support::*;

#[test]
fn work_past_a_limit_is_refused_and_leaves_the_mesh_usable() {
    let Some(device) = adapter() else { return };
    let mut runtime = Runtime::new(&[device], Some(1 << 50)).unwrap();
    let stored = replicated(DType::F32, &[3], 1);
    let input = [upload(&mut runtime, &stored, &[1.0; 3])];
    let mut roomy = affine_plan(&stored, false);
    roomy.programs[0].arena_bytes = 1 << 45;
    let roomy = runtime.load(roomy).unwrap();
    let errors = [
        runtime.load(affine_plan(&replicated(DType::F32, &[1 << 34], 1), false)).unwrap_err(),
        runtime.run(&roomy, &input, floats(&[1.0, 0.0]), vec![]).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(&error, Error::Limit(text) if text.contains("wgpu:0") && text.contains("smaller")), "{error}");
    }
    let exe = runtime.load(affine_plan(&stored, false)).unwrap();
    let outputs = runtime.run(&exe, &input, floats(&[1.0, 0.5]), vec![]).unwrap();
    assert_eq!(read(&mut runtime, &outputs[0]), [2.5; 3]);
}

#[test]
fn a_kernel_may_have_more_workgroups_than_one_dimension_holds() {
    let Some(device) = adapter() else { return };
    let (mut runtime, elements) = (runtime(&[device]), 65_536 * 256 + 257);
    let stored = replicated(DType::F32, &[elements], 1);
    let values: Vec<f32> = (0..elements).map(|at| (at % 1001) as f32).collect();
    let input = runtime.upload(Arc::new(bytemuck::cast_slice::<_, u8>(&values).to_vec()), &stored).unwrap();
    let exe = runtime.load(affine_plan(&stored, true)).unwrap();
    let outputs = runtime.run(&exe, &[input], floats(&[1.0, 1.0]), vec![]).unwrap();
    let expected: Vec<f32> = values.iter().map(|value| 2.0 * value + 1.0).collect();
    assert!(try_read(&mut runtime, &outputs[0]).unwrap() == bytemuck::cast_slice::<_, u8>(&expected));
}

#[test]
fn a_scatter_of_more_entries_than_a_loop_may_take_misses_none() {
    let Some(device) = adapter() else { return };
    let (mut runtime, count, dtype) = (runtime(&[device]), 100_001, DType::I32);
    let (combine, index) = (Some(ReduceOp::Sum), dtype);
    let scatter = Scatter { outer: 1, size: 2, count, inner: 1, per_element: false, combine, dtype, index };
    let steps = vec![launch(0, &[Base::Output(0), Base::Input(1), Base::Input(1)], &[]), Step::Ready(0)];
    let program =
        Program { takes_over: vec![Some(0)], arena_bytes: 0, routines: vec![Routine::Scatter(scatter)], steps };
    let inputs = vec![replicated(dtype, &[2], 1), replicated(dtype, &[count], 1)];
    let tensors = [upload(&mut runtime, &inputs[0], &[0.0; 2]), upload(&mut runtime, &inputs[1], &vec![1.0; count])];
    let exe = runtime.load(Plan { outputs: inputs[..1].into(), inputs, programs: vec![program] }).unwrap();
    let outputs = runtime.run(&exe, &tensors, vec![], vec![]).unwrap();
    assert_eq!(read(&mut runtime, &outputs[0]), [0.0, count as f64]);
}

#[test]
fn bytes_come_back_where_pieces_end_within_a_word() {
    let Some(device) = adapter() else { return };
    let (mut runtime, width) = (runtime(&[device; 2]), 100_003);
    let mut stored = replicated(DType::U8, &[171, 2 * width], 2);
    stored.placement.add_split(Split { dim: 1, outer: 1, size: 2, axes: Axes::one(0) });
    let bytes = Arc::new((0..stored.ty.bytes()).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let tensor = runtime.upload(bytes.clone(), &stored).unwrap();
    assert!(try_read(&mut runtime, &tensor).unwrap() == *bytes);
}

#[test]
fn software_adapters_come_last() {
    if adapter().is_some() {
        assert!(wgpu_adapters().is_sorted_by_key(|adapter| adapter.is_software));
    }
}
