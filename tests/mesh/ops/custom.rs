//! Custom ops, sent as another crate sends them.

use burn::backend::{BackendTensor, DispatchDevice, DispatchKindConversion, DispatchTensor};
use burn::prelude::*;
use burn::tensor::DType;
use burn_mesh_tests::check::{assert_fails, assert_usable, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_remote::ir::{CustomOpIr, ScalarIr, TensorIr};
use burn_remote::{CustomOpClient, RemoteBackend};

scenarios!(FEW_CPUS: an_svd_runs_on_the_host_and_is_counted, an_unknown_op_is_named);

fn send<const N: usize>(
    id: &'static str,
    x: Tensor<3>,
    shapes: [[usize; 3]; N],
    scalars: Vec<ScalarIr>,
) -> [Tensor<3>; N] {
    let device = x.device();
    let x = <DispatchTensor as DispatchKindConversion<RemoteBackend>>::try_into_backend(x.into_dispatch());
    let (Ok(BackendTensor::Float(x)), DispatchDevice::Remote(device)) = (x, device.as_dispatch()) else {
        panic!("a mesh is a remote device");
    };
    let client = CustomOpClient::new(device);
    let outputs = shapes.map(|shape| TensorIr::uninit(client.create_empty_handle(), shape.into(), DType::F32));
    let mut results = client.register(CustomOpIr::with_scalars(id, &[x.into_ir()], &outputs, scalars));
    shapes.map(|_| {
        let result = BackendTensor::Float(results.remove(0));
        Tensor::from_dispatch(<DispatchTensor as DispatchKindConversion<RemoteBackend>>::from_backend(result))
    })
}

/// U, S as a row, and Vᵀ, as burn-linalg asks for them under `burn/fusion`.
fn svd(x: Tensor<3>) -> [Tensor<3>; 3] {
    let [batch, rows, columns] = x.dims();
    let (is_wide, least) = (rows < columns, rows.min(columns));
    let shapes = [[batch, rows, least], [batch, 1, least], [batch, least, columns]];
    send(
        "linalg::svd",
        if is_wide { x.transpose() } else { x },
        shapes,
        vec![ScalarIr::UInt(30), ScalarIr::Bool(is_wide)],
    )
}

fn an_unknown_op_is_named(layout: Layout) {
    let mesh = layout.open();
    let x = Tensor::<3>::from_floats([[[1.0, 2.0]]], &mesh.device());
    for id in ["signal::dct", "a_crate_with_a_long_name::an_op_with_a_long_name"] {
        let [y] = send(id, x.clone(), [[1, 1, 2]], vec![]);
        assert_fails((y + 1.0).try_into_data(), &[id]);
    }
    assert_eq!(values(x * 2.0), [2.0, 4.0]);
}

fn an_svd_runs_on_the_host_and_is_counted(layout: Layout) {
    let mesh = layout.open();
    let device = mesh.device();
    let is_zero = |x: Tensor<3>| values(x).iter().all(|x| x.abs() < 1e-4);
    // Of rank 3, 1 and 0.
    let full = [[2.0, -1.0, 0.5], [1.0, 3.0, 1.0], [0.0, 4.0, -2.0], [1.0, 1.0, 1.0]];
    let tall = Tensor::<3>::from_floats([full, [[1.0, 2.0, -2.0]; 4], [[0.0; 3]; 4]], &device);
    for x in [tall.clone(), tall.clone().transpose()] {
        let [u, sizes, vt] = svd(x.clone());
        let identity = Tensor::<2>::eye(3, &device).unsqueeze();
        assert!(is_zero((u.clone() * sizes.clone()).matmul(vt.clone()) - x), "the factors give another matrix");
        assert!(is_zero(u.clone().transpose().matmul(u) - identity.clone()), "U is not orthonormal");
        assert!(is_zero(vt.clone().matmul(vt.transpose()) - identity), "V is not orthonormal");
        assert!(is_zero(sizes.clone().abs().sort_descending(2) - sizes), "the values are not in order");
    }
    assert_eq!(mesh.stats().host_fallbacks, 2);
    assert_fails(svd(tall / 0.0)[1].clone().sum().try_into_data(), &["svd", "nan"]);
    assert_usable(&device);
}
