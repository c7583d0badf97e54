//! Hand-built plans through the public API.

mod collectives;
mod failures;
mod matmul;
mod runs;
mod support;

/// Makes two tests of each check: one on one to four CPU members, and one on one and two members of a GPU.
macro_rules! on_every_mesh {
    ($($check:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() {
                (1..=4).for_each(|members| super::$check(&vec![burn_mesh_runtime::Device::Cpu; members]));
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
