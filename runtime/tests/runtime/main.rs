//! Hand-built plans through the public API.

#[path = "../../../tests/src/adapter.rs"]
mod adapter;
mod collectives;
mod failures;
mod matmul;
mod runs;
mod support;
mod wgpu;

/// Makes three tests of each check: on CPU members, on members of a wgpu adapter, and on members of a CUDA GPU.
macro_rules! on_every_mesh {
    ($($check:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() {
                (1..=4).for_each(|members| super::$check(&vec![burn_mesh_runtime::Device::Cpu; members]));
            })*
        }

        mod wgpu {
            $(#[test]
            fn $check() {
                if let Some(device) = crate::adapter::adapter() {
                    [1, 3].into_iter().for_each(|members| super::$check(&vec![device; members]));
                }
            })*
        }

        mod cuda {
            $(#[test]
            #[ignore = "needs a CUDA GPU"]
            fn $check() {
                (1..=2).for_each(|members| super::$check(&vec![burn_mesh_runtime::Device::Cuda(0); members]));
            })*
        }
    };
}
use on_every_mesh;
