//! The op that runs on the host, sent as burn-linalg sends it under `burn/fusion`.

use burn::backend::{BackendTensor, DispatchDevice, DispatchKindConversion, DispatchTensor};
use burn::prelude::*;
use burn::tensor::DType;
use burn_mesh_tests::check::{assert_fails, assert_usable, values};
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;
use burn_remote::ir::{CustomOpIr, ScalarIr, TensorIr};
use burn_remote::{CustomOpClient, RemoteBackend};

scenarios!(FEW_CPUS: an_svd_runs_on_the_host_and_is_counted);

/// U, S as a row, and Vᵀ.
fn svd(x: Tensor<3>) -> [Tensor<3>; 3] {
    let ([batch, rows, columns], device) = (x.dims(), x.device());
    let (is_wide, least) = (rows < columns, rows.min(columns));
    let tall = if is_wide { x.transpose() } else { x };
    let tall = <DispatchTensor as DispatchKindConversion<RemoteBackend>>::try_into_backend(tall.into_dispatch());
    let (Ok(BackendTensor::Float(tall)), DispatchDevice::Remote(device)) = (tall, device.as_dispatch()) else {
        panic!("a mesh is a remote device");
    };
    let client = CustomOpClient::new(device);
    let outputs = [[batch, rows, least], [batch, 1, least], [batch, least, columns]]
        .map(|shape| TensorIr::uninit(client.create_empty_handle(), shape.into(), DType::F32));
    let scalars = vec![ScalarIr::UInt(30), ScalarIr::Bool(is_wide)];
    let mut results = client.register(CustomOpIr::with_scalars("linalg::svd", &[tall.into_ir()], &outputs, scalars));
    [(); 3].map(|()| {
        let result = BackendTensor::Float(results.remove(0));
        Tensor::from_dispatch(<DispatchTensor as DispatchKindConversion<RemoteBackend>>::from_backend(result))
    })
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
