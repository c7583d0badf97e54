//! Who may use a mesh, and for how long.

use std::thread;

use burn::prelude::*;
use burn::remote::{ConnectError, RemoteHost};
use burn_mesh_tests::check::{F32_TOLERANCE, assert_close, assert_usable};
use burn_mesh_tests::layout::{Layout, ONE_CPU};
use burn_mesh_tests::scenarios;
use burn_mesh_tests::tasks::MLP;
use burn_mesh_tests::training::Training;

scenarios!(FEW_CPUS: the_device_outlives_its_mesh, two_meshes_train_at_once);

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
