use burn_mesh_ir::{Axes, CollectiveKind, DType, Grid, Number, ReduceOp};
use burn_mesh_runtime::{Device, Runtime};
use burn_mesh_scheduler::{Address, Base, Collective, Part, Plan, Program, Step};

use crate::support::*;

// A lone CUDA member counts as distinct GPUs, so it takes these through NCCL with one rank.
crate::on_every_mesh!(
    every_collective_handles_uneven_buckets_of_mixed_types,
    collectives_overlap_kernels_and_are_waited_on_in_any_order,
);

/// Types, rows and widths: fewer rows than ranks, even and uneven shares, many blocks, and nothing at all.
const PARTS: [(DType, usize, usize); 6] = [
    (DType::F32, 1, 1),
    (DType::BF16, 7, 3),
    (DType::I64, 12, 2),
    (DType::Bool, 5, 1),
    (DType::F32, 1001, 37),
    (DType::F64, 0, 4),
];

fn kinds() -> impl Iterator<Item = CollectiveKind> {
    let all_reduces = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min].map(CollectiveKind::AllReduce);
    all_reduces.into_iter().chain([CollectiveKind::AllGather, CollectiveKind::ReduceScatter(ReduceOp::Sum)])
}

fn combine(op: ReduceOp, a: f64, b: f64) -> f64 {
    match op {
        ReduceOp::Sum => a + b,
        ReduceOp::Prod => a * b,
        ReduceOp::Max => a.max(b),
        ReduceOp::Min => a.min(b),
    }
}

/// Runs one bucket in every group along `axes`, from and to addresses that are aligned to one element only.
fn check(runtime: &mut Runtime, grid: &Grid, axes: Axes, kind: CollectiveKind) {
    let members = grid.members();
    // Row `m` of each tensor is the buffer of member `m`, after one element of padding.
    let tensors: Vec<_> = PARTS.map(|(dtype, rows, width)| split(dtype, &[members, 1 + rows * width], members)).into();
    let part = |(index, &(dtype, rows, width)): (usize, &(DType, usize, usize))| {
        let address = |base| Address { base, offset: dtype.size() };
        Part { dtype, source: address(Base::Input(index)), target: address(Base::Output(index)), rows, width }
    };
    let program = |member| {
        let parts = PARTS.iter().enumerate().map(part).collect();
        let mut steps = vec![Step::Start(Collective { kind, group: grid.group(member, axes), parts }), Step::Wait(0)];
        steps.extend((0..PARTS.len()).map(Step::Ready));
        Program { takes_over: vec![None; PARTS.len()], steps, ..Program::default() }
    };
    let plan =
        Plan { inputs: tensors.clone(), outputs: tensors.clone(), programs: (0..members).map(program).collect() };
    let exe = runtime.load(plan).unwrap();
    let inputs: Vec<_> = tensors.iter().map(|it| upload(runtime, it, &small_integers(it.ty.elements(), 3))).collect();
    let sent_before = runtime.counters().snapshot().collective_bytes;
    let outputs = runtime.run(&exe, &inputs, vec![], vec![]).unwrap();

    let ranks = grid.extent(axes);
    let whole: usize = PARTS.iter().map(|(dtype, rows, width)| dtype.size() * rows * width).sum();
    let rounds = if matches!(kind, CollectiveKind::AllReduce(_)) { 2 } else { 1 };
    let sent = runtime.counters().snapshot().collective_bytes - sent_before;
    assert_eq!(sent as usize, members / ranks * rounds * (ranks - 1) * whole);

    for ((input, output), (dtype, rows, width)) in inputs.iter().zip(&outputs).zip(PARTS) {
        let (sources, targets) = (read(runtime, input), read(runtime, output));
        let row = |member: usize| member * (1 + rows * width) + 1;
        let share = |member| grid.share(member, axes, rows);
        for member in 0..members {
            let group = grid.group(member, axes);
            let reduced = |op, index: usize| {
                let all = group.iter().map(|&peer| sources[row(peer) + index]).reduce(|a, b| combine(op, a, b));
                Number::Float(all.unwrap()).to(dtype).as_f64()
            };
            let expected: Vec<f64> = match kind {
                CollectiveKind::AllReduce(op) => (0..rows * width).map(|index| reduced(op, index)).collect(),
                CollectiveKind::ReduceScatter(op) => {
                    (share(member).start * width..share(member).end * width).map(|index| reduced(op, index)).collect()
                }
                CollectiveKind::AllGather => {
                    group.iter().flat_map(|&peer| &sources[row(peer)..][..share(peer).len() * width]).copied().collect()
                }
            };
            assert!(targets[row(member)..][..expected.len()] == expected, "{kind:?} of {dtype} on member {member}");
        }
    }
}

fn every_collective_handles_uneven_buckets_of_mixed_types(devices: &[Device]) {
    let mut runtime = runtime(devices);
    kinds().for_each(|kind| check(&mut runtime, &Grid(vec![devices.len()]), Axes::one(0), kind));
}

fn check_subgroups(device: Device) {
    let mut runtime = runtime(&[device; 4]);
    for axis in [0, 1] {
        kinds().for_each(|kind| check(&mut runtime, &Grid(vec![2, 2]), Axes::one(axis), kind));
    }
}

#[test]
fn subgroups_of_cpu_members_exchange_at_once() {
    check_subgroups(Device::Cpu);
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn subgroups_of_cuda_members_exchange_at_once() {
    check_subgroups(Device::Cuda(0));
}

/// Sums the rows of input 0 into every row of output 0.
pub fn sum_plan(members: usize, elements: usize) -> Plan {
    let stored = split(DType::F32, &[members, elements], members);
    let steps = vec![sum(members, elements, at(Base::Input(0)), at(Base::Output(0))), Step::Wait(0), Step::Ready(0)];
    let program = Program { takes_over: vec![None], steps, ..Program::default() };
    Plan { inputs: vec![stored.clone()], outputs: vec![stored], programs: vec![program; members] }
}

fn sum(members: usize, elements: usize, source: Address, target: Address) -> Step {
    let parts = vec![Part { dtype: DType::F32, source, target, rows: elements, width: 1 }];
    Step::Start(Collective { kind: CollectiveKind::AllReduce(ReduceOp::Sum), group: (0..members).collect(), parts })
}

#[test]
fn ranks_are_added_in_order_so_all_copies_are_equal_to_the_bit() {
    let mut runtime = runtime(&[Device::Cpu; 4]);
    let exe = runtime.load(sum_plan(4, 1000)).unwrap();
    let values: Vec<f64> = (0..4000).map(|index| f64::from((index as f32).sin() * 1e3)).collect();
    let input = upload(&mut runtime, &exe.plan().inputs[0], &values);
    let outputs = runtime.run(&exe, &[input], vec![], vec![]).unwrap();
    let sum = |index: usize| f64::from((0..4).fold(0.0, |sum, rank| sum + values[rank * 1000 + index] as f32));
    assert_eq!(read(&mut runtime, &outputs[0]), (0..4000).map(|index| sum(index % 1000)).collect::<Vec<_>>());
}

fn collectives_overlap_kernels_and_are_waited_on_in_any_order(devices: &[Device]) {
    const ELEMENTS: usize = 1 << 16;
    let members = devices.len();
    let mut plan = sum_plan(members, ELEMENTS);
    plan.outputs = vec![plan.outputs[0].clone(); 2];
    let slot = |index: usize| Address { base: Base::Arena, offset: index * 4 * ELEMENTS };
    let affine_step = |from, to, scale, shift| Step::Launch {
        routine: 0,
        addresses: vec![from, to],
        scalars: fixed(scale, shift).into(),
    };
    for (member, program) in plan.programs.iter_mut().enumerate() {
        let (first, second) = (member % 2, 1 - member % 2);
        let steps = vec![
            affine_step(at(Base::Input(0)), slot(0), 1.0, 0.0),
            sum(members, ELEMENTS, slot(0), slot(2)),
            affine_step(at(Base::Input(0)), slot(1), 2.0, 0.0),
            sum(members, ELEMENTS, slot(1), slot(3)),
            // Each source is overwritten as soon as the wait allows it.
            Step::Wait(first),
            affine_step(slot(2 + first), slot(first), 1.0, 1.0),
            Step::Wait(second),
            affine_step(slot(2 + second), slot(second), 1.0, 1.0),
            affine_step(slot(0), at(Base::Output(0)), 1.0, 0.0),
            affine_step(slot(1), at(Base::Output(1)), 1.0, 0.0),
            Step::Ready(0),
            Step::Ready(1),
        ];
        *program =
            Program { takes_over: vec![None; 2], arena_bytes: slot(4).offset, routines: vec![affine(ELEMENTS)], steps };
    }
    let mut runtime = runtime(devices);
    let exe = runtime.load(plan).unwrap();
    let mut results = Vec::new();
    for step in 0..20 {
        let input = upload(&mut runtime, &exe.plan().inputs[0], &vec![step as f64; members * ELEMENTS]);
        results.push(runtime.run(&exe, &[input], vec![], vec![]).unwrap());
    }
    for (step, outputs) in results.iter().enumerate() {
        for (output, scale) in outputs.iter().zip([1, 2]) {
            assert!(read(&mut runtime, output).iter().all(|&value| value == (scale * members * step + 1) as f64));
        }
    }
}
