//! The plainest evaluation of graphs, one element at a time, which tests hold the passes against.

use burn_mesh_ir::*;

pub type Values = Vec<f64>;

/// The outputs of a graph without collectives.
pub fn whole(graph: &Graph, inputs: &[Values]) -> Vec<Values> {
    on_members(std::slice::from_ref(graph), &Grid(vec![1]), &[inputs.into()]).remove(0)
}

/// Each member's outputs. All run up to their next collective, and then exchange.
pub fn on_members(graphs: &[Graph], grid: &Grid, inputs: &[Vec<Values>]) -> Vec<Vec<Values>> {
    let mut values: Vec<Vec<Values>> = vec![Vec::new(); graphs.len()];
    loop {
        let mut waiting = Vec::new();
        for ((graph, values), inputs) in graphs.iter().zip(&mut values).zip(inputs) {
            for node in &graph.nodes[values.len()..] {
                if let Op::Collective { kind, axes, .. } = node.op {
                    waiting.push((kind, axes, node, values[node.inputs[0].index()].clone()));
                    break;
                }
                values.push(evaluate(graph, node, values, inputs));
            }
        }
        if waiting.is_empty() {
            let outputs = |(graph, values): (&Graph, Vec<Values>)| {
                graph.outputs.iter().map(|id| values[id.index()].clone()).collect()
            };
            return graphs.iter().zip(values).map(outputs).collect();
        }
        for (member, &(kind, axes, node, _)) in waiting.iter().enumerate() {
            let terms = grid.group(member, axes).into_iter().map(|peer| waiting[peer].3.clone());
            let reduced = |op: ReduceOp| {
                let pair = |a: Values, b: Values| a.into_iter().zip(b).map(|(a, b)| map(op.map(), &[a, b])).collect();
                terms.clone().reduce(pair).unwrap_or_default()
            };
            values[member].push(match kind {
                CollectiveKind::AllReduce(op) => reduced(op),
                CollectiveKind::AllGather => terms.clone().flatten().collect(),
                CollectiveKind::ReduceScatter(op) => {
                    let (rows, width) =
                        (graphs[member][node.inputs[0]].ty.shape[0], node.ty.shape[1..].iter().product::<usize>());
                    let share = grid.share(member, axes, rows);
                    reduced(op)[share.start * width..share.end * width].into()
                }
            });
        }
    }
}

fn evaluate(graph: &Graph, node: &Node, values: &[Values], inputs: &[Values]) -> Values {
    let shape_of = |operand: usize| &graph[node.inputs[operand]].ty.shape;
    let all = |operand: usize| &values[node.inputs[operand].index()];
    let at = |operand: usize, point: &[usize]| all(operand)[offset(shape_of(operand), point)];
    let each = |element: &dyn Fn(Shape) -> f64| points(&node.ty.shape).map(element).collect();
    let within = |spans: &[Span], point: &[usize]| -> Shape {
        spans.iter().zip(point).map(|(span, &i)| span.start.wrapping_add_signed(span.step * i as isize)).collect()
    };
    let looked_up = |dim: usize, mut point: Shape| {
        point[dim] = usize::try_from(at(1, &point) as i64).ok().filter(|&row| row < shape_of(0)[dim])?;
        Some(point)
    };
    let combined = |mut result: Values, op: Option<ReduceOp>, terms: &mut dyn Iterator<Item = (Shape, f64)>| {
        for (point, term) in terms {
            let element = &mut result[offset(&node.ty.shape, &point)];
            *element = op.map_or(term, |op| map(op.map(), &[*element, term]));
        }
        result
    };
    let filled = |op: ReduceOp| vec![op.identity(node.ty.dtype).as_f64(); node.ty.elements()];
    match &node.op {
        Op::Input(slot) => inputs[*slot as usize].clone(),
        Op::Const(value) => vec![value.as_f64()],
        Op::Iota => each(&|point| point[0] as f64),
        Op::Map(op) => each(&|point| map(*op, &(0..op.arity()).map(|x| at(x, &point)).collect::<Values>())),
        Op::Reshape => all(0).clone(),
        Op::Broadcast => each(&|point| at(0, &point)),
        Op::Slice(spans) => each(&|point| at(0, &within(spans, &point))),
        Op::Permute(order) => {
            let moved = |point: Shape| (order.iter().map(|&dim| point[dim as usize]).collect(), at(0, &point));
            combined(all(0).clone(), None, &mut points(shape_of(0)).map(moved))
        }
        Op::Concat(dim) => each(&|mut point| {
            let mut piece = 0;
            while point[*dim] >= shape_of(piece)[*dim] {
                point[*dim] -= shape_of(piece)[*dim];
                piece += 1;
            }
            at(piece, &point)
        }),
        Op::Update(spans) => {
            combined(all(0).clone(), None, &mut points(shape_of(1)).map(|p| (within(spans, &p), at(1, &p))))
        }
        Op::Reduce(op, _) => combined(filled(*op), Some(*op), &mut points(shape_of(0)).zip(all(0).iter().copied())),
        Op::Dot(einsum) => {
            let term = |point: Shape| {
                let of = |labels: &Labels| -> Shape { labels.iter().map(|&label| point[label as usize]).collect() };
                (of(&einsum.out), at(0, &of(&einsum.lhs)) * at(1, &of(&einsum.rhs)))
            };
            let extents = einsum.extents(shape_of(0), shape_of(1));
            combined(filled(ReduceOp::Sum), Some(ReduceOp::Sum), &mut points(&extents).map(term))
        }
        Op::Conv(conv) => {
            let [input, weight, output] = conv.parts([shape_of(0), shape_of(1), &node.ty.shape]);
            let (last, groups) = (input.len() - 1, Conv::groups(input, weight));
            let term = |point: Shape| {
                let (y, taps) = point.split_at(last + 1);
                let w: Shape = y[last..].iter().chain(taps).copied().collect();
                let mut x = Shape::from(y);
                x[last] = y[last] / (weight[0] / groups) * weight[last] + w[last];
                for (d, window) in (1..).zip(&conv.windows) {
                    let padded = y[d] * window.stride + w[d] * window.dilation;
                    x[d] = padded.checked_sub(window.padding).filter(|&place| place < input[d])?;
                }
                let mut by_slot = [Shape::new(), Shape::new(), Shape::new()];
                conv.parts([0, 1, 2]).into_iter().zip([x, w, y.into()]).for_each(|(slot, point)| by_slot[slot] = point);
                let [lhs, rhs, result] = by_slot;
                Some((result, at(0, &lhs) * at(1, &rhs)))
            };
            let extents = [&output[..], &weight[1..]].concat();
            combined(filled(ReduceOp::Sum), Some(ReduceOp::Sum), &mut points(&extents).filter_map(term))
        }
        Op::Gather(dim) => each(&|point| looked_up(*dim, point).map_or(0.0, |point| at(0, &point))),
        Op::Scatter(dim, op) => {
            let term = |point: Shape| Some((looked_up(*dim, point.clone())?, at(2, &point)));
            combined(all(0).clone(), *op, &mut points(shape_of(2)).filter_map(term))
        }
        Op::Scalar(_) | Op::Reshard(_) | Op::Collective { .. } => unreachable!("{} is not evaluated", node.op),
    }
}

fn map(op: MapOp, operands: &[f64]) -> f64 {
    match (op, operands) {
        (MapOp::Cast, &[x]) => x,
        (MapOp::Add, &[a, b]) => a + b,
        (MapOp::Sub, &[a, b]) => a - b,
        (MapOp::Mul, &[a, b]) => a * b,
        (MapOp::Max, &[a, b]) => a.max(b),
        (MapOp::Min, &[a, b]) => a.min(b),
        (MapOp::Eq, &[a, b]) => f64::from(a == b),
        (MapOp::Select, &[condition, a, b]) => [b, a][condition as usize],
        _ => unreachable!("{op:?} is not evaluated"),
    }
}

fn points(shape: &[usize]) -> impl Iterator<Item = Shape> {
    let strides = contiguous_strides(shape);
    (0..shape.iter().product())
        .map(move |at: usize| strides.iter().zip(shape).map(|(stride, n)| at / stride % n).collect())
}

/// Extents of 1 stretch.
fn offset(shape: &[usize], point: &[usize]) -> usize {
    shape.iter().zip(point).fold(0, |offset, (&extent, &at)| offset * extent + if extent == 1 { 0 } else { at })
}
