//! The meshes that scenarios run on.

use std::ops::Deref;

use burn_mesh::{Mesh, MeshBuilder};

/// Members, and how work is split among them.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub members: &'static str,
    pub strategy: &'static str,
}

const fn of(members: &'static str, strategy: &'static str) -> Layout {
    Layout { members, strategy }
}

pub const ONE_CPU: Layout = of("cpu*1", "auto");

/// Every quick scenario runs on each of these.
pub const CPUS: &[Layout] = &[
    ONE_CPU,
    of("cpu*2", "auto"),
    of("cpu*2", "data"),
    of("cpu*3", "data"),
    of("cpu*4", "data"),
    of("cpu*2", "zero"),
    of("cpu*3", "fsdp"),
    of("cpu*2", "tensor"),
    of("cpu*3", "tensor"),
    of("cpu*4", "data=2,fsdp=2"),
    of("cpu*4", "fsdp=2,tensor=2"),
];

/// Each strategy on 2, 3, 4 and 8 members, and the products of two.
pub const STRATEGIES: &[Layout] = &{
    let (members, names) = (["cpu*2", "cpu*3", "cpu*4", "cpu*8"], ["auto", "data", "zero", "fsdp", "tensor"]);
    let mut all = [ONE_CPU; 25];
    let mut at = 0;
    while at < 20 {
        all[at] = of(members[at / 5], names[at % 5]);
        at += 1;
    }
    all[20] = of("cpu*4", "data=2,fsdp=2");
    all[21] = of("cpu*4", "fsdp=2,tensor=2");
    all[22] = of("cpu*6", "zero=3,tensor=2");
    all[23] = of("cpu*8", "data=2,fsdp=2,tensor=2");
    all[24] = of("cpu*8", "data=2,zero");
    all
};

/// Scenarios of many steps or much data run on these.
pub const FEW_CPUS: &[Layout] = &[of("cpu*2", "data")];

/// Scenarios of where a step is cut run on these.
pub const SOME_CPUS: &[Layout] = &[of("cpu*2", "auto"), of("cpu*2", "zero"), of("cpu*4", "fsdp=2,tensor=2")];

/// Scenarios that set their own strategy and count of members run on these.
pub const DEVICES: &[Layout] = &[of("cpu", "auto")];

/// What stands for each of those lists in the tests that need a GPU.
pub mod gpu {
    use super::{Layout, of};

    pub const CPUS: &[Layout] = &[of("cuda:0", "auto"), of("cuda:0*2", "data"), of("cuda:0*4", "fsdp=2,tensor=2")];
    pub const STRATEGIES: &[Layout] = &[
        of("cuda:0*2", "auto"),
        of("cuda:0*2", "zero"),
        of("cuda:0*2", "fsdp"),
        of("cuda:0*2", "tensor"),
        of("cuda:0*4", "data"),
        of("cuda:0*4", "zero"),
        of("cuda:0*4", "fsdp"),
        of("cuda:0*4", "tensor"),
        of("cuda:0*4", "data=2,fsdp=2"),
    ];
    pub const FEW_CPUS: &[Layout] = &[of("cuda:0", "auto"), of("cuda:0*2", "data")];
    pub const SOME_CPUS: &[Layout] = CPUS;
    pub const DEVICES: &[Layout] = &[of("cuda:0", "auto")];
}

/// What stands for them on a wgpu adapter. They are few, since each new kernel compiles slowly in software.
pub mod wgpu {
    use super::{Layout, of};

    pub const CPUS: &[Layout] = &[of("wgpu:0*2", "data")];
    pub const STRATEGIES: &[Layout] = &[of("wgpu:0", "auto"), of("wgpu:0*4", "fsdp=2,tensor=2")];
    pub const FEW_CPUS: &[Layout] = &[of("wgpu:0", "auto")];
    pub const SOME_CPUS: &[Layout] = FEW_CPUS;
    pub const DEVICES: &[Layout] = &[of("wgpu:0", "auto")];
}

/// Makes three tests of each scenario, a function of a [`Layout`]: on the given CPU layouts, on wgpu and on CUDA.
///
/// Those on wgpu are ignored unless they are marked `quick`, which says that a software adapter takes seconds.
#[macro_export]
macro_rules! scenarios {
    (quick $cpus:ident: $($scenario:ident),+ $(,)?) => {
        $crate::scenarios!(#[doc = "Runs in CI."] $cpus: $($scenario),+);
    };
    ($cpus:ident: $($scenario:ident),+ $(,)?) => {
        $crate::scenarios!(#[ignore = "needs a GPU under wgpu"] $cpus: $($scenario),+);
    };
    (#[$wgpu:meta] $cpus:ident: $($scenario:ident),+) => {$(
        mod $scenario {
            #[test]
            fn on_the_cpu() {
                $crate::layout::$cpus.iter().copied().for_each(super::$scenario);
            }

            #[test]
            #[$wgpu]
            fn on_wgpu() {
                if $crate::adapter::adapter().is_some() {
                    $crate::layout::wgpu::$cpus.iter().copied().for_each(super::$scenario);
                }
            }

            #[test]
            #[ignore = "needs a CUDA GPU"]
            fn on_a_gpu() {
                $crate::layout::gpu::$cpus.iter().copied().for_each(super::$scenario);
            }
        }
    )+};
}

impl Layout {
    pub fn builder(self) -> MeshBuilder {
        // A failing test's output then ends with the layout that failed.
        println!("opening {self:?}");
        Mesh::builder().members(self.members).strategy(self.strategy)
    }

    /// So many members of this layout's one device.
    pub fn times(self, members: usize, strategy: &str) -> MeshBuilder {
        println!("opening {} x {members} as {strategy}", self.members);
        Mesh::builder().members(&format!("{}*{members}", self.members)).strategy(strategy)
    }

    pub fn open(self) -> OpenMesh {
        OpenMesh::new(self.builder())
    }
}

/// A mesh that closes when it is dropped. Declare it before its tensors, so that it outlives them.
pub struct OpenMesh(Option<Mesh>);

impl OpenMesh {
    pub fn new(builder: MeshBuilder) -> Self {
        Self(Some(builder.build().unwrap_or_else(|error| panic!("cannot open the mesh: {error}"))))
    }
}

impl Deref for OpenMesh {
    type Target = Mesh;

    fn deref(&self) -> &Mesh {
        self.0.as_ref().expect("only `drop` takes the mesh")
    }
}

impl Drop for OpenMesh {
    fn drop(&mut self) {
        if let Some(mesh) = self.0.take() {
            mesh.close();
        }
    }
}
