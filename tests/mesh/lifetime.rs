//! Who may use a mesh, and for how long.

use std::thread;

use burn::prelude::*;
use burn::remote::{ConnectError, RemoteHost};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_fails, assert_usable, values};
use burn_mesh_tests::layout::{Layout, ONE_CPU};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::MLP;
use burn_mesh_tests::training::Training;

scenarios!(quick FEW_CPUS: the_device_outlives_its_mesh, two_meshes_train_at_once, threads_share_one_device, tensors_move_between_devices, memory_returns_as_tensors_die);

fn assert_trains(device: Device) {
    let [ours, flex] = [device, Device::flex()].map(|device| Training::new(MLP, device).losses(20));
    assert_close("the losses", &ours, &flex, F32_TOLERANCE);
}

fn the_device_outlives_its_mesh(layout: Layout) {
    let device = layout.builder().build().unwrap().device();
    assert_trains(device);
}

fn two_meshes_train_at_once(layout: Layout) {
    let (first, second) = (layout.open(), layout.open());
    thread::scope(|scope| {
        for device in [first.device(), second.device()] {
            scope.spawn(|| assert_trains(device));
        }
    });
    drop(first);
    assert_usable(&second.device());
}

fn threads_share_one_device(layout: Layout) {
    let mesh = layout.open();
    let shared = Tensor::<1>::from_floats([1.0, 2.0], &mesh.device()) * 2.0;
    thread::scope(|scope| {
        for factor in [1.0, 2.0, 3.0] {
            let (device, shared) = (mesh.device(), shared.clone());
            scope.spawn(move || {
                assert_trains(device);
                assert_eq!(values(shared * factor), [2.0 * factor, 4.0 * factor]);
            });
        }
    });
}

fn tensors_move_between_devices(layout: Layout) {
    let (first, second) = (layout.open(), ONE_CPU.open());
    let route = [first.device(), second.device(), Device::flex(), first.device(), Device::flex()];
    let x = Tensor::<1>::from_floats([1.0, -2.0, 3.0], &Device::flex());
    assert_eq!(values(route.iter().fold(x.clone(), |x, device| x.to_device(device) * 2.0)), [32.0, -64.0, 96.0]);
    assert_eq!(values(route.iter().fold(x.clone().int(), |x, device| x.to_device(device) + 1)), [6.0, 3.0, 8.0]);
    assert_eq!(values(route.iter().fold(x.lower_elem(0.0), |x, device| !x.to_device(device)).int()), [1.0, 0.0, 1.0]);

    let leaf = Tensor::<1>::from_floats([1.0, 2.0], &Device::flex().autodiff()).require_grad();
    let grads = leaf.clone().to_device(&first.device().autodiff()).square().sum().backward();
    assert_eq!(values(leaf.grad(&grads).unwrap()), [2.0, 4.0]);
}

fn memory_returns_as_tensors_die(layout: Layout) {
    let mesh = layout.open();
    let mut training = Training::new(MLP, mesh.device());
    training.losses(3);
    let held = |mesh: &burn_mesh::Mesh| {
        mesh.device().sync().unwrap();
        mesh.stats().bytes_in_use[0]
    };
    assert!(held(&mesh) > 1024);
    drop(training);
    assert!(held(&mesh) <= 256, "only the fault word may stay: {:?}", mesh.stats());
}

#[test]
fn closing_frees_the_port_and_names_itself_in_later_reads() {
    let mesh = ONE_CPU.open();
    let x = Tensor::<1>::from_floats([1.0, 2.0], &mesh.device()) * 2.0;
    mesh.close();
    assert_fails(mesh.read(x.clone()), &["closed"]);
    assert!(x.try_into_data().is_err());
    std::net::TcpListener::bind(mesh.address()).expect("the port is free");
}

#[test]
fn the_listener_refuses_a_client_without_the_token() {
    let mesh = ONE_CPU.open();
    assert!(mesh.address().ip().is_loopback(), "the mesh listens on {}", mesh.address());
    let host = RemoteHost::websocket(&format!("ws://{}", mesh.address()));
    for host in [host.clone(), host.with_credential("not the token")] {
        let result = Device::remote_options(&host).init();
        assert!(matches!(result, Err(ConnectError::Unauthorized)), "{result:?}");
    }
    assert_usable(&mesh.device());
}
