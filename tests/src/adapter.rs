//! The wgpu adapter that tests run on. The tests of the kernels and of the runtime include this file too.

use std::io::Write;

use burn_mesh_runtime::{Device, wgpu_adapters};

/// The first adapter. Without one the test is skipped aloud, or fails where `MESH_TEST_WGPU` is set.
pub fn adapter() -> Option<Device> {
    if !wgpu_adapters().is_empty() {
        return Some(Device::Wgpu(0));
    }
    assert!(std::env::var_os("MESH_TEST_WGPU").is_none(), "MESH_TEST_WGPU is set, but there is no wgpu adapter");
    // The harness hides what a passing test prints through the macros.
    let test = std::thread::current().name().unwrap_or_default().to_string();
    _ = writeln!(
        std::io::stderr(),
        "SKIPPED {test}: no wgpu adapter; install a Vulkan driver, such as Mesa's lavapipe"
    );
    None
}
