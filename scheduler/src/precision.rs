//! `bf16` as a rewrite of the data flow, so that the numbers are the same wherever cuts and fusion fall.

use burn_mesh_ir::{Builder, DType, Einsum, Graph, Op};

use crate::rebuild::rebuild;
use crate::simplify::widened;

/// Rounds the operands and the result of every `f32` product. Those are the tensors that fusion stores.
pub fn products_in_bf16(graph: &Graph) -> Graph {
    let mut new = Graph::default();
    new.outputs = rebuild(graph, |_, mut node| {
        let Op::Dot(einsum) = &node.op else { return new.add(node) };
        if node.ty.dtype != DType::F32 {
            return new.add(node);
        }
        if !sums_over_samples(einsum) {
            node.ty.dtype = DType::BF16;
        }
        node.inputs.iter_mut().for_each(|input| *input = new.cast(*input, DType::BF16));
        let product = new.add(node);
        new.cast(product, DType::F32)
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
