//! The meshes that scenarios run on.

use std::ops::Deref;

use burn_mesh::{Mesh, MeshBuilder};

/// Members, and how work is split among them.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub members: &'static str,
    pub strategy: &'static str,
}

pub const ONE_CPU: Layout = Layout { members: "cpu*1", strategy: "auto" };

/// Every quick scenario runs on each of these.
pub const CPUS: &[Layout] = &[
    ONE_CPU,
    Layout { members: "cpu*2", strategy: "auto" },
    Layout { members: "cpu*2", strategy: "data" },
    Layout { members: "cpu*3", strategy: "data" },
    Layout { members: "cpu*4", strategy: "data" },
];

/// Scenarios of many steps or much data run on these.
pub const FEW_CPUS: &[Layout] = &[Layout { members: "cpu*2", strategy: "data" }];

/// Every scenario runs on each of these, in a test that is ignored by default.
pub const GPUS: &[Layout] =
    &[Layout { members: "cuda:0", strategy: "auto" }, Layout { members: "cuda:0*2", strategy: "data" }];

/// Makes two tests of each scenario, a function of a [`Layout`]: one on the given CPU layouts and one on [`GPUS`].
#[macro_export]
macro_rules! scenarios {
    ($cpus:ident: $($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn on_the_cpu() {
                $crate::layout::$cpus.iter().copied().for_each(super::$scenario);
            }

            #[test]
            #[ignore = "needs a CUDA GPU"]
            fn on_a_gpu() {
                $crate::layout::GPUS.iter().copied().for_each(super::$scenario);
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
