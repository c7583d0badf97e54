//! The checker: every node's type follows from its op and operands.

use crate::{CollectiveKind, DType, Graph, MapOp, Node, Op, Span, Type, broadcast_shapes};

/// A node whose operands do not fit its op.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// Checks a whole graph.
pub fn check(graph: &Graph) -> Result<(), Invalid> {
    for (id, node) in graph.iter() {
        if node.inputs.iter().any(|input| *input >= id) {
            return Err(Invalid(format!("{id} uses a later node")));
        }
        let operands: Vec<&Type> = node.inputs.iter().map(|&input| &graph[input].ty).collect();
        check_node(node, &operands).map_err(|Invalid(why)| Invalid(format!("{id}: {why}")))?;
    }
    Ok(())
}

/// Checks one node against the types of its operands.
pub fn check_node(node: &Node, operands: &[&Type]) -> Result<(), Invalid> {
    if fits(&node.op, operands, &node.ty) {
        return Ok(());
    }
    let operands: Vec<String> = operands.iter().map(ToString::to_string).collect();
    Err(Invalid(format!("{} of ({}) cannot give {}", node.op, operands.join(", "), node.ty)))
}

fn fits(op: &Op, operands: &[&Type], out: &Type) -> bool {
    let shape = &out.shape[..];
    let same_dtype = |ty: &Type| ty.dtype == out.dtype;
    match (op, operands) {
        (Op::Input(_), []) => true,
        (Op::Scalar(_) | Op::Const(_), []) => shape.is_empty(),
        (Op::Iota, []) => shape.len() == 1 && out.dtype.is_int(),
        (Op::Map(op), _) => {
            operands.len() == op.arity()
                && operands.iter().all(|x| stretches(&x.shape, shape))
                && broadcast_shapes(operands.iter().map(|x| &x.shape[..]))[..] == *shape
                && map_dtypes_fit(*op, operands, out.dtype)
        }
        (Op::Reshape, [x]) => same_dtype(x) && x.elements() == out.elements(),
        (Op::Permute(order), [x]) => {
            let moved = order.iter().map(|&dim| x.shape.get(dim as usize));
            let complete = (0..x.shape.len()).all(|dim| order.contains(&(dim as u8)));
            same_dtype(x) && complete && x.shape.len() == shape.len() && moved.eq(shape.iter().map(Some))
        }
        (Op::Broadcast, [x]) => same_dtype(x) && stretches(&x.shape, shape),
        (Op::Slice(spans), [x]) => same_dtype(x) && lies_within(spans, shape, &x.shape),
        (Op::Concat(dim), [_, ..]) => {
            operands.iter().all(|x| same_dtype(x) && equal_off(*dim, &x.shape, shape))
                && operands.iter().map(|x| x.shape[*dim]).sum::<usize>() == shape[*dim]
        }
        (Op::Update(spans), [base, piece]) => {
            *base == out && same_dtype(piece) && lies_within(spans, &piece.shape, shape)
        }
        (Op::Reduce(_, dims), [x]) => {
            let kept = x.shape.iter().enumerate().map(|(dim, &n)| if dims.contains(&(dim as u8)) { 1 } else { n });
            same_dtype(x) && kept.eq(shape.iter().copied())
        }
        (Op::Dot(einsum), [lhs, rhs]) => {
            let extents = einsum.extents(&lhs.shape, &rhs.shape);
            let lists = [(&einsum.lhs, &lhs.shape[..]), (&einsum.rhs, &rhs.shape[..]), (&einsum.out, shape)];
            let shared = |label: &u8| lists.iter().filter(|(labels, _)| labels.contains(label)).count() >= 2;
            lhs.dtype == rhs.dtype
                && lists.iter().all(|(labels, shape)| {
                    labels.iter().map(|&label| &extents[label as usize]).eq(*shape)
                        && labels.iter().all(|label| extents[*label as usize] == 1 || shared(label))
                })
        }
        (Op::Conv(conv), [lhs, rhs]) => lhs.dtype == rhs.dtype && conv.fits([&lhs.shape, &rhs.shape, shape]),
        (Op::Gather(dim), [source, index]) => {
            same_dtype(source) && equal_off(*dim, &source.shape, shape) && indexes(index, *dim, shape)
        }
        (Op::Scatter(dim, _), [base, index, values]) => {
            *base == out
                && same_dtype(values)
                && equal_off(*dim, &values.shape, shape)
                && indexes(index, *dim, &values.shape)
        }
        (Op::Reshard(_) | Op::Collective { kind: CollectiveKind::AllReduce(_), .. }, [x]) => *x == out,
        (Op::Collective { .. }, [x]) => same_dtype(x) && equal_off(0, &x.shape, shape),
        _ => false,
    }
}

fn map_dtypes_fit(op: MapOp, operands: &[&Type], out: DType) -> bool {
    let all = |operands: &[&Type], dtype| operands.iter().all(|x| x.dtype == dtype);
    match op {
        MapOp::Cast => true,
        MapOp::Bits => matches!((operands[0].dtype, out), (DType::F32, DType::I32) | (DType::F64, DType::I64)),
        MapOp::Select => operands[0].dtype == DType::Bool && all(&operands[1..], out),
        _ if op.is_comparison() => out == DType::Bool && all(operands, operands[0].dtype),
        _ if op.is_random() => out == DType::F32 && all(operands, DType::I64),
        _ => all(operands, out),
    }
}

fn stretches(from: &[usize], to: &[usize]) -> bool {
    from.is_empty() || from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from == to || *from == 1)
}

fn equal_off(dim: usize, a: &[usize], b: &[usize]) -> bool {
    dim < a.len() && a.len() == b.len() && (0..a.len()).all(|d| d == dim || a[d] == b[d])
}

fn indexes(index: &Type, dim: usize, shape: &[usize]) -> bool {
    index.dtype.is_int() && stretches(&index.shape, shape) && index.shape.get(dim) == Some(&shape[dim])
}

fn lies_within(spans: &[Span], part: &[usize], whole: &[usize]) -> bool {
    spans.len() == whole.len()
        && part.len() == whole.len()
        && spans.iter().zip(part).zip(whole).all(|((span, &count), &extent)| {
            let last = span.start as isize + span.step * (count as isize - 1);
            count == 0 || span.start < extent && (0..extent as isize).contains(&last)
        })
}
