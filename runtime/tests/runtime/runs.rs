use std::sync::Arc;

use burn_mesh_ir::{Axes, DType, ReduceOp, Split};
use burn_mesh_kernel::{Axis, Expr, Kernel, Layout, Pointer, Scatter, Store, Template, Value};
use burn_mesh_runtime::{Device, Runtime};
use burn_mesh_scheduler::{Base, Plan, Program, Routine, Step};

use crate::support::*;

crate::on_every_mesh!(
    kernels_run_on_uneven_and_empty_shards,
    a_column_reduction_and_a_scatter_run,
    split_tensors_come_back_as_they_went,
    a_member_gets_the_shard_that_its_placement_names,
    an_output_takes_over_its_input_after_earlier_reads,
    an_early_read_comes_at_its_ready_step,
    repeating_steps_neither_compile_nor_allocate,
    dropping_the_runtime_finishes_its_reads,
);

fn kernels_run_on_uneven_and_empty_shards(devices: &[Device]) {
    let mut runtime = runtime(devices);
    for rows in [1, 7] {
        let stored = split(DType::F32, &[rows, 33], devices.len());
        let values = small_integers(rows * 33, rows);
        let input = upload(&mut runtime, &stored, &values);
        let exe = runtime.load(affine_plan(&stored, false)).unwrap();
        let outputs = runtime.run(&exe, &[input], floats(&[3.0, 0.5]), vec![]).unwrap();
        assert_eq!(read(&mut runtime, &outputs[0]), values.iter().map(|x| 6.0 * x + 0.5).collect::<Vec<_>>());
    }
    assert_eq!(runtime.bytes_in_use(), vec![0; devices.len()]);
}

fn a_column_reduction_and_a_scatter_run(devices: &[Device]) {
    let (rows, columns) = (5000, 6);
    let axis = |extent, stride| [Axis { extent, stride }].into_iter().collect();
    let row = Layout { kept: axis(columns, 1), ..Layout::default() };
    let load = Expr::Load { pointer: 0, layout: Layout { reduced: axis(rows, columns as isize), ..row.clone() } };
    let sum = Kernel {
        template: Template::Column,
        kept: columns,
        reduced: rows,
        pointers: vec![Pointer { dtype: DType::F32, align: 16 }; 2],
        scalars: vec![],
        values: [load, Expr::Reduce(ReduceOp::Sum, 0)].map(|expr| Value { dtype: DType::F32, expr }).into(),
        stores: vec![Store { pointer: 1, layout: row, value: 1 }],
    };
    let (combine, dtype, index) = (Some(ReduceOp::Sum), DType::F32, DType::I32);
    let scatter = Scatter { outer: 1, size: columns, count: 3, inner: 1, per_element: false, combine, dtype, index };
    let program = Program {
        takes_over: vec![None],
        arena_bytes: 0,
        routines: vec![Routine::Fused(sum), Routine::Scatter(scatter)],
        steps: vec![
            launch(0, &[Base::Input(0), Base::Output(0)], &[]),
            launch(1, &[Base::Output(0), Base::Input(1), Base::Input(0)], &[]),
            Step::Ready(0),
        ],
    };
    let members = devices.len();
    let inputs = vec![replicated(dtype, &[rows, columns], members), replicated(index, &[3], members)];
    let values = small_integers(rows * columns, 1);
    let mut runtime = runtime(devices);
    let tensors = [upload(&mut runtime, &inputs[0], &values), upload(&mut runtime, &inputs[1], &[4.0, 1.0, 4.0])];
    let plan = Plan { inputs, outputs: vec![replicated(dtype, &[columns], members)], programs: vec![program; members] };
    let exe = runtime.load(plan).unwrap();
    let outputs = runtime.run(&exe, &tensors, vec![], vec![]).unwrap();

    let mut expected: Vec<f64> = (0..columns).map(|column| values[column..].iter().step_by(columns).sum()).collect();
    [4, 1, 4].iter().zip(&values).for_each(|(&column, value)| expected[column] += value);
    assert_eq!(read(&mut runtime, &outputs[0]), expected);
}

fn split_tensors_come_back_as_they_went(devices: &[Device]) {
    let mut runtime = runtime(devices);
    // Empty, one element, many tiny runs, and many pieces of long runs.
    for shape in [[0, 3, 5], [1, 1, 1], [70_000, 5, 1], [3, 7, 1_100_001]] {
        let mut stored = replicated(DType::U32, &[shape[0], shape[1] * shape[2]], devices.len());
        stored.placement.add_split(Split { dim: 1, outer: 1, size: shape[1], axes: Axes::one(0) });
        let words: Vec<u32> = (0..stored.ty.elements() as u32).collect();
        let bytes = Arc::new(bytemuck::cast_slice::<_, u8>(&words).to_vec());
        let tensor = runtime.upload(bytes.clone(), &stored).unwrap();
        assert!(try_read(&mut runtime, &tensor).unwrap() == *bytes, "{shape:?}");
    }
}

fn a_member_gets_the_shard_that_its_placement_names(devices: &[Device]) {
    let members = devices.len();
    let mut stored = replicated(DType::F32, &[2, 3 * members], members);
    stored.placement.add_split(Split { dim: 1, outer: 3, size: members, axes: Axes::one(0) });
    let mut runtime = runtime(devices);
    let input = upload(&mut runtime, &stored, &(0..6 * members).map(|index| index as f64).collect::<Vec<_>>());
    // Each shard becomes one row of the output.
    let mut plan = affine_plan(&stored, true);
    plan.outputs = vec![split(DType::F32, &[members, 6], members)];
    let exe = runtime.load(plan).unwrap();
    let outputs = runtime.run(&exe, &[input], floats(&[0.5, 0.0]), vec![]).unwrap();
    let expected = (0..members).flat_map(|member| (0..6).map(move |index| (index * members + member) as f64));
    assert_eq!(read(&mut runtime, &outputs[0]), expected.collect::<Vec<_>>());
}

fn an_output_takes_over_its_input_after_earlier_reads(devices: &[Device]) {
    let mut runtime = runtime(devices);
    let stored = split(DType::F32, &[1000], devices.len());
    let exe = runtime.load(affine_plan(&stored, true)).unwrap();
    let mut state = vec![upload(&mut runtime, &stored, &[0.0; 1000])];
    let in_use = runtime.bytes_in_use();
    let mut pending = Vec::new();
    for _ in 0..20 {
        let (sink, read) = sink(4000);
        runtime.read(&state[0], sink);
        pending.push(read);
        let next = runtime.run(&exe, &state, floats(&[0.5, 1.0]), vec![]).unwrap();
        assert_eq!(runtime.bytes_in_use(), in_use);
        state = next;
    }
    for (step, read) in pending.into_iter().enumerate() {
        assert_eq!(decode(DType::F32, &read.wait().unwrap()), [step as f64; 1000]);
    }
}

fn an_early_read_comes_at_its_ready_step(devices: &[Device]) {
    let mut runtime = runtime(devices);
    let stored = replicated(DType::F32, &[4], devices.len());
    // The step after `Ready` spoils the output, which tells when the read was made.
    let mut plan = affine_plan(&stored, false);
    for program in &mut plan.programs {
        program.steps.push(launch(0, &[Base::Input(0), Base::Output(0)], &fixed(0.0, -1.0)));
    }
    let exe = runtime.load(plan).unwrap();
    let input = upload(&mut runtime, &stored, &[1.0; 4]);
    let (sink, early) = sink(16);
    let outputs = runtime.run(&exe, &[input], floats(&[1.0, 1.0]), vec![(0, sink)]).unwrap();
    assert_eq!(decode(DType::F32, &early.wait().unwrap()), [3.0; 4]);
    assert_eq!(read(&mut runtime, &outputs[0]), [-1.0; 4]);
}

fn repeating_steps_neither_compile_nor_allocate(devices: &[Device]) {
    let mut runtime = Runtime::new(devices, Some(64 << 10)).unwrap();
    let stored = replicated(DType::F32, &[3000], devices.len());
    let counters = runtime.counters();
    let mut step = |step: usize| {
        let exe = runtime.load(affine_plan(&stored, false)).unwrap();
        let input = upload(&mut runtime, &stored, &[step as f64; 3000]);
        let (sink, pending) = sink(12_000);
        runtime.run(&exe, &[input], floats(&[1.0, step as f64]), vec![(0, sink)]).unwrap();
        pending
    };
    step(0);
    let mut expected = counters.snapshot();
    let pending: Vec<_> = (1..=200).map(|index| (index, step(index))).collect();
    for (step, read) in pending {
        assert_eq!(decode(DType::F32, &read.wait().unwrap()), [3.0 * step as f64; 3000]);
    }
    expected.launches += 200 * 2 * devices.len() as u64;
    assert_eq!(counters.snapshot(), expected);
    assert_eq!(expected.kernels_compiled, u64::from(devices[0] != Device::Cpu));
    let workspace = (64 << 10) - runtime.members()[0].memory as u64;
    assert_eq!(expected.peak_bytes, vec![3 * 12_032 + workspace; devices.len()]);
}

fn dropping_the_runtime_finishes_its_reads(devices: &[Device]) {
    let mut runtime = runtime(devices);
    let tensor = upload(&mut runtime, &split(DType::I16, &[5], devices.len()), &[-2.0; 5]);
    let (sink, pending) = sink(10);
    runtime.read(&tensor, sink);
    drop(runtime);
    assert_eq!(decode(DType::I16, &pending.wait().unwrap()), [-2.0; 5]);
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn a_tensor_above_4_gib_comes_back_as_it_went() {
    let stored = replicated(DType::U32, &[(1 << 30) + 12_345], 1);
    let mut bytes = vec![0u8; stored.ty.bytes()];
    for (index, page) in bytes.chunks_mut(4096).enumerate() {
        page[..4].copy_from_slice(&(index as u32).to_le_bytes());
    }
    let bytes = Arc::new(bytes);
    let mut runtime = Runtime::new(&[Device::Cuda(0)], None).unwrap();
    let tensor = runtime.upload(bytes.clone(), &stored).unwrap();
    assert!(try_read(&mut runtime, &tensor).unwrap() == *bytes);
}
