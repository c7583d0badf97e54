use std::sync::Arc;

use burn_mesh_ir::DType;
use burn_mesh_runtime::{Device, Error, Runtime, cuda_devices};
use burn_mesh_scheduler::{Plan, Step};

use crate::collectives::sum_plan;
use crate::support::*;

crate::on_every_mesh!(running_out_of_memory_changes_nothing, a_failing_member_poisons_the_mesh_and_nothing_hangs);

fn running_out_of_memory_changes_nothing(devices: &[Device]) {
    let mut runtime = Runtime::new(devices, Some(64 << 10)).unwrap();
    let (last, memory) = (devices.len() - 1, runtime.members()[0].memory);
    let stored = replicated(DType::F32, &[1024], devices.len());
    let input = [upload(&mut runtime, &stored, &[1.0; 1024])];
    let mut with_arena = |bytes| {
        let mut plan = affine_plan(&stored, false);
        plan.programs[last].arena_bytes = bytes;
        runtime.load(plan).unwrap()
    };
    let (fits, too_large) = (with_arena(memory - 8192), with_arena(memory - 8191));
    let before = runtime.counters().snapshot();

    let (sink, pending) = sink(4096);
    let error = runtime.run(&too_large, &input, floats(&[1.0, 0.0]), vec![(0, sink)]).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { member, in_use: 4096, .. } if member == last), "{error}");
    assert_eq!(pending.wait(), Err(error));
    let large = replicated(DType::U8, &[memory], devices.len());
    assert!(matches!(runtime.upload(Arc::new(vec![0; memory]), &large), Err(Error::OutOfMemory { .. })));
    let after = runtime.counters().snapshot();
    assert_eq!((after.bytes_in_use, after.peak_bytes, after.launches), (before.bytes_in_use, before.peak_bytes, 0));

    let outputs = runtime.run(&fits, &input, floats(&[1.0, 0.0]), vec![]).unwrap();
    assert_eq!(read(&mut runtime, &outputs[0]), [2.0; 1024]);
    assert_eq!(runtime.counters().snapshot().peak_reserved_bytes[last], 64 << 10);
}

fn a_failing_member_poisons_the_mesh_and_nothing_hangs(devices: &[Device]) {
    let mut runtime = runtime(devices);
    let exe = runtime.load(sum_plan(devices.len(), 1000)).unwrap();
    let input = [upload(&mut runtime, &exe.plan().inputs[0], &vec![1.0; 1000 * devices.len()])];
    // Member 0 fails in this sink, once its peers have a collective to wait in.
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    let flag = upload(&mut runtime, &replicated(DType::U8, &[1], devices.len()), &[1.0]);
    let failing = callback(1, move |_| {
        let _ = released.recv_timeout(PATIENCE);
        panic!("out of order");
    });
    runtime.read(&flag, failing);
    let (sink, pending) = sink(4000 * devices.len());
    runtime.run(&exe, &input, vec![], vec![(0, sink)]).unwrap();
    drop(release);

    let error = pending.wait().unwrap_err();
    let cause = Box::new(Error::Panic("out of order".into()));
    assert_eq!(error, Error::MemberFailed { member: 0, device: devices[0], cause });
    assert_eq!(runtime.sync(), Err(error.clone()));
    assert_eq!(try_read(&mut runtime, &flag), Err(error.clone()));
    assert_eq!(runtime.run(&exe, &input, vec![], vec![]).unwrap_err(), error);
}

#[test]
fn a_plan_that_would_hang_or_stray_is_refused() {
    let mut runtime = runtime(&[Device::Cpu; 2]);
    let mut refuses = |problem: &str, spoil: fn(&mut Plan)| {
        let mut plan = sum_plan(2, 10);
        spoil(&mut plan);
        let error = runtime.load(plan).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    };
    refuses("for 1 members", |plan| drop(plan.programs.pop()));
    refuses("never waited on", |plan| drop(plan.programs[1].steps.remove(1)));
    refuses("not in flight", |plan| plan.programs[1].steps.swap(0, 1));
    refuses("never ready", |plan| drop(plan.programs[0].steps.pop()));
    refuses("does not match", |plan| plan.programs[1].steps = vec![Step::Ready(0)]);
    refuses("out of bounds", |plan| plan.outputs[0].ty.shape[1] = 9);
    refuses("take over", |plan| plan.programs[0].takes_over[0] = Some(1));
    refuses("wrong arguments", |plan| plan.programs[0].steps.push(launch(0, &[], &[])));
}

#[test]
fn wrong_arguments_give_errors_and_leave_the_mesh_usable() {
    let (mut other, mut runtime) = (runtime(&[Device::Cpu]), runtime(&[Device::Cpu]));
    let stored = replicated(DType::F32, &[2], 1);
    let exe = runtime.load(affine_plan(&stored, false)).unwrap();
    let input = [upload(&mut runtime, &stored, &[1.0, 2.0])];
    let short = [upload(&mut runtime, &replicated(DType::F32, &[1], 1), &[1.0])];
    let foreign = [upload(&mut other, &stored, &[1.0, 2.0])];
    let (small_sink, pending) = sink(7);
    runtime.read(&input[0], small_sink);
    let errors = [
        pending.wait().err(),
        try_read(&mut runtime, &foreign[0]).err(),
        runtime.upload(Arc::new([0; 7]), &stored).err(),
        runtime.upload(Arc::new([0; 8]), &replicated(DType::F32, &[2], 2)).err(),
        runtime.run(&exe, &[], floats(&[1.0, 0.0]), vec![]).err(),
        runtime.run(&exe, &input, floats(&[1.0]), vec![]).err(),
        runtime.run(&exe, &short, floats(&[1.0, 0.0]), vec![]).err(),
        runtime.run(&exe, &foreign, floats(&[1.0, 0.0]), vec![]).err(),
        runtime.run(&exe, &input, floats(&[1.0, 0.0]), vec![(1, sink(8).0)]).err(),
        other.run(&exe, &foreign, floats(&[1.0, 0.0]), vec![]).err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::Invalid(_)))), "{errors:?}");
    assert_eq!(read(&mut runtime, &input[0]), [1.0, 2.0]);
}

#[test]
fn members_that_cannot_form_a_mesh_are_named() {
    let error = |members: &[Device]| Runtime::new(members, None).err().unwrap().to_string();
    assert!(error(&[]).contains("at least one member"));
    assert!(error(&[Device::Cpu, Device::Cuda(0)]).contains("cpu and cuda:0"));
    assert!(error(&[Device::Wgpu(0), Device::Wgpu(1)]).contains("one adapter"));
    assert!(error(&[Device::Wgpu(99)]).contains("no wgpu:99"));
    assert!(error(&[0, 0, 1, 1].map(Device::Cuda)).contains("cuda:0"));
    let beyond = cuda_devices().unwrap();
    let absent = error(&[Device::Cuda(beyond)]);
    assert!(absent.contains(&format!("cuda:{beyond}")) || absent.contains("NVIDIA driver"), "{absent}");
}
