//! `bf16` as a rewrite of the data flow, so that the numbers are the same wherever cuts and fusion fall.

use burn_mesh_ir::{Builder, ConvPart, DType, Einsum, Graph, MapOp, Op};

use crate::rebuild::rebuild;
use crate::simplify::widened;

/// Rounds the operands and the result of every `f32` product. Those are the tensors that fusion stores.
///
/// A sum of such results is one longer product, and is rounded as one. So members exchange it as `bf16`.
pub fn products_in_bf16(graph: &Graph) -> Graph {
    let mut new = Graph::default();
    let mut is_rounded = vec![false; graph.nodes.len()];
    new.outputs = rebuild(graph, |id, mut node| {
        let of_rounded = graph[id].inputs.iter().all(|input| is_rounded[input.index()]);
        is_rounded[id.index()] = match &node.op {
            _ if node.ty.dtype != DType::F32 => false,
            Op::Dot(einsum) => !sums_over_samples(einsum),
            Op::Conv(conv) => conv.result != ConvPart::Weight,
            Op::Map(MapOp::Add) | Op::Reshape | Op::Permute(_) => of_rounded,
            _ => false,
        };
        let is_product = node.op.is_product() && node.ty.dtype == DType::F32;
        if !is_product && (!is_rounded[id.index()] || node.op.is_view()) {
            return new.add(node);
        }
        if is_rounded[id.index()] {
            node.ty.dtype = DType::BF16;
        }
        node.inputs.iter_mut().for_each(|input| *input = new.cast(*input, DType::BF16));
        let result = new.add(node);
        new.cast(result, DType::F32)
    });
    new
}

/// A sum over the leading dimension of both operands is a weight's gradient, which stays `f32`.
fn sums_over_samples(einsum: &Einsum) -> bool {
    einsum.lhs.first().is_some_and(|label| einsum.rhs.first() == Some(label) && !einsum.out.contains(label))
}

/// Stores an output that is only widened as the narrow value, unless it is `exempt`.
pub fn narrow_outputs(graph: &mut Graph, exempt: Option<usize>) {
    for output in (0..graph.outputs.len()).filter(|&output| Some(output) != exempt) {
        graph.outputs[output] = widened(graph, graph.outputs[output]).unwrap_or(graph.outputs[output]);
    }
}
