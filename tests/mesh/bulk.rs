//! The path for large tensors, which goes round the socket.

use burn::prelude::*;
use burn::tensor::kind::Autodiff;
use burn_mesh::Mesh;
use burn_mesh_tests::check::values;
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

scenarios!(quick CPUS: every_kind_makes_the_round_trip, a_read_can_reuse_an_allocation);
scenarios!(FEW_CPUS: a_tensor_above_a_gibibyte_makes_the_round_trip);

const SHAPE: [usize; 2] = [7, 33];

fn filled<E: burn::tensor::Element>(element: impl Fn(i32) -> E) -> TensorData {
    TensorData::new((0..7 * 33).map(element).collect(), SHAPE)
}

/// Every way in agrees with every way out, before and after `op`.
fn round_trip<K: Autodiff>(mesh: &Mesh, data: TensorData, op: fn(Tensor<2, K>) -> Tensor<2, K>) {
    let reference = Tensor::<2, K>::from_data(data.clone(), &Device::flex());
    for tensor in [mesh.upload::<2, K>(data.clone()).unwrap(), Tensor::from_data(data, &mesh.device())] {
        for (tensor, expected) in [(tensor.clone(), reference.clone()), (op(tensor), op(reference.clone()))] {
            let read = mesh.read(tensor.clone()).unwrap();
            assert_eq!(*read.shape(), expected.shape());
            let expected = values(expected);
            assert_eq!(read.iter::<f64>().collect::<Vec<_>>(), expected);
            assert_eq!(values(tensor), expected);
        }
    }
}

fn every_kind_makes_the_round_trip(layout: Layout) {
    let mesh = layout.open();
    round_trip::<Float>(&mesh, filled(|i| i as f32 / 7.0 - 9.0), |x| (x * 2.0).transpose());
    round_trip::<Int>(&mesh, filled(|i| i * 1_000_003 - 99), |x| (x + 1).transpose());
    round_trip::<Bool>(&mesh, filled(|i| i % 5 == 0), |x| x.bool_not().transpose());
}

fn a_read_can_reuse_an_allocation(layout: Layout) {
    let mesh = layout.open();
    let tensor = mesh.upload::<2, Float>(filled(|i| i as f32)).unwrap() + 1.0;
    let buffer = filled(|_| -1.0f32);
    let address = buffer.as_bytes().as_ptr();
    let read = mesh.read_into(tensor, buffer).unwrap();
    assert_eq!(read, filled(|i| i as f32 + 1.0));
    assert_eq!(read.as_bytes().as_ptr(), address);
}

fn a_tensor_above_a_gibibyte_makes_the_round_trip(layout: Layout) {
    const ROWS: usize = 1025;
    // A prime number of floats, a little over 1 MiB.
    const COLUMNS: usize = 262_147;
    let mesh = layout.open();
    // Each row is a window into one ramp, which is quick to write and to compare.
    let ramp: Vec<_> = (0..=ROWS + COLUMNS).map(|i| i as f32).collect();
    let rows: Vec<_> = ramp.windows(COLUMNS).collect();

    let tensor = mesh.upload::<2, Float>(TensorData::new(rows[..ROWS].concat(), [ROWS, COLUMNS])).unwrap();
    let read = mesh.read(tensor + 1.0).unwrap();
    assert_eq!(*read.shape(), Shape::new([ROWS, COLUMNS]));
    let mut read_rows = read.as_slice::<f32>().unwrap().chunks(COLUMNS).zip(&rows[1..]);
    assert_eq!(read_rows.position(|(found, expected)| found != *expected), None, "this row changed");
}
