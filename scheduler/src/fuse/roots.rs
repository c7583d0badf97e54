//! Which nodes are results of kernels. Every other map is computed anew inside each kernel that uses it.

use burn_mesh_ir::{Graph, NodeId, Op};
use smallvec::SmallVec;

/// The longest expression that is worth computing more than once.
const CHEAP_OPS: usize = 16;
/// The longest expression and the most operands behind one root.
const MOST_OPS: usize = 64;
const MOST_LEAVES: usize = 8;
/// What drawing a random number costs, in ops.
const RANDOM_OPS: usize = 8;

/// What it takes to compute a node from roots.
#[derive(Clone, Default)]
struct Expression {
    leaves: SmallVec<NodeId, 4>,
    ops: usize,
}

/// Adds to `roots` the nodes that have memory of their own, and the maps that cost more to repeat than
/// to store. A root whose users all join its kernel is not stored after all.
pub fn worth_storing(graph: &Graph, mut roots: Vec<bool>) -> Vec<bool> {
    // How many times each element is wanted, and how many of those are different users, seen through views.
    let mut uses = vec![0usize; graph.nodes.len()];
    let mut stretched = vec![false; graph.nodes.len()];
    for (id, node) in graph.iter().rev() {
        let is_seen_through = node.op.is_view() && !roots[id.index()];
        for (position, &input) in node.inputs.iter().enumerate() {
            let is_new = !node.inputs[..position].contains(&input);
            uses[input.index()] += if is_seen_through { uses[id.index()] } else { is_new.into() };
            let elements = graph[input].ty.elements();
            stretched[input.index()] |= is_seen_through && stretched[id.index()]
                || matches!(node.op, Op::Map(_) | Op::Broadcast) && 1 < elements && elements < node.ty.elements();
        }
    }

    let mut expressions: Vec<Expression> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.iter() {
        let mut expression = Expression::default();
        for input in node.inputs.iter().map(|input| &expressions[input.index()]) {
            expression.ops += input.ops;
            expression.leaves.extend(&input.leaves);
        }
        expression.leaves.sort_unstable();
        expression.leaves.dedup();
        roots[id.index()] |= match node.op {
            Op::Map(_) | Op::Gather(_) => {
                expression.ops += if matches!(node.op, Op::Map(op) if op.is_random()) { RANDOM_OPS } else { 1 };
                let size = node.ty.elements();
                let reads: usize = expression.leaves.iter().map(|&leaf| graph[leaf].ty.elements().min(size)).sum();
                uses[id.index()] > 1 && (2 * reads > 3 * size || expression.ops > CHEAP_OPS)
                    || stretched[id.index()] && expression.ops > RANDOM_OPS
                    || expression.ops > MOST_OPS
                    || expression.leaves.len() > MOST_LEAVES
            }
            // Counting views bounds how deep a chain of them can get.
            _ if node.op.is_view() => {
                expression.ops += usize::from(graph[node.inputs[0]].op.is_view());
                expression.ops > MOST_OPS
            }
            Op::Scalar(_) | Op::Const(_) | Op::Iota => false,
            _ => true,
        };
        expressions.push(if roots[id.index()] { Expression { leaves: [id].into(), ops: 0 } } else { expression });
    }
    roots
}
