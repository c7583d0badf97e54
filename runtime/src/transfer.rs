//! The kernel that does one transfer of a collective, on any device.

use burn_mesh_collective::Transfer;
use burn_mesh_ir::{DType, MapOp};
use burn_mesh_kernel::{Axis, Expr, Kernel, Layout, Pointer, Store, Template, Value};

/// Takes the addresses of the transfer's `from` and then its `to`, all multiples of `align`.
pub(crate) fn kernel(transfer: &Transfer, align: usize) -> Kernel {
    let dtype = match (transfer.combine, transfer.dtype.size()) {
        (Some(_), _) => transfer.dtype,
        // What is only moved keeps its bits, and needs no kernel for each type.
        (None, 1) => DType::U8,
        (None, 2) => DType::U16,
        (None, 4) => DType::U32,
        (None, _) => DType::U64,
    };
    let mut layout = Layout::default();
    layout.kept.extend((transfer.elements > 1).then_some(Axis { extent: transfer.elements, stride: 1 }));

    let mut values = Vec::new();
    let mut push = |dtype, expr| {
        values.push(Value { dtype, expr });
        values.len() - 1
    };
    let wide = dtype.accumulator();
    let mut result = 0;
    for pointer in 0..transfer.from.len() {
        let mut value = push(dtype, Expr::Load { pointer, layout: layout.clone() });
        if wide != dtype {
            value = push(wide, Expr::Map(MapOp::Cast, [value].into()));
        }
        result = match transfer.combine {
            Some(op) if pointer > 0 => push(wide, Expr::Map(op.map(), [result, value].into())),
            _ => value,
        };
    }
    if wide != dtype {
        result = push(dtype, Expr::Map(MapOp::Cast, [result].into()));
    }

    let targets = transfer.from.len()..transfer.from.len() + transfer.to.len();
    Kernel {
        template: Template::Pointwise,
        kept: transfer.elements,
        reduced: 1,
        pointers: vec![Pointer { dtype, align }; targets.end],
        scalars: Vec::new(),
        values,
        stores: targets.map(|pointer| Store { pointer, layout: layout.clone(), value: result }).collect(),
    }
}
