//! Settles where outputs and the operands of library calls lie in memory, with a copy only where no
//! strides will do.

use burn_mesh_ir::{Builder, Einsum, Graph, Labels, Node, NodeId, Op};
use burn_mesh_kernel::Matmul;
use rustc_hash::{FxHashMap, FxHashSet};

use super::matmul;
use super::view::Strided;
use crate::rebuild::rebuild;

/// A member's graph in which each output is a node of its own, and each product fits the library.
#[derive(Default)]
pub struct Settled {
    pub graph: Graph,
    /// By user and position, the operands that are read straight from memory.
    pub operands: FxHashMap<(NodeId, usize), Strided>,
    pub matmuls: FxHashMap<NodeId, Matmul>,
}

pub fn settle(graph: &Graph) -> Settled {
    let mut new = Settled::default();
    let outputs = rebuild(graph, |_, node| match &node.op {
        Op::Dot(einsum) => new.dot(einsum, &node),
        Op::Conv(_) => {
            let operands = [0, 1].map(|position| (position, new.contiguous(node.inputs[position])));
            new.add(node, operands)
        }
        Op::Gather(_) => {
            let source = new.strided(node.inputs[0]);
            new.add(node, [(0, source)])
        }
        Op::Scatter(dim, _) => {
            let (mut index, values) = (node.inputs[1], node.inputs[2]);
            let shape = new.graph.shape(values);
            if new.graph[index].ty.elements() != shape[*dim] {
                index = new.graph.broadcast(index, &shape);
            }
            let operands = [(1, new.contiguous(index)), (2, new.contiguous(values))];
            new.add(Node { inputs: [node.inputs[0], index, values].into(), ..node }, operands)
        }
        Op::Collective { .. } => {
            let source = new.contiguous(node.inputs[0]);
            new.add(node, [(0, source)])
        }
        _ => new.graph.add(node),
    });

    let mut claimed = FxHashSet::default();
    for output in outputs {
        let (ty, base) = (new.graph[output].ty.clone(), new.contiguous(output).base);
        let mut home = if new.graph[base].ty.elements() == ty.elements() { base } else { output };
        if new.graph[home].inputs.is_empty() || !claimed.insert(home) {
            home = new.graph.op(Op::Reshape, &[output], ty.dtype, &ty.shape);
        }
        new.graph.outputs.push(home);
    }
    new
}

impl Settled {
    fn add(&mut self, node: Node, operands: impl IntoIterator<Item = (usize, Strided)>) -> NodeId {
        let id = self.graph.add(node);
        self.operands.extend(operands.into_iter().map(|(position, operand)| ((id, position), operand)));
        id
    }

    /// Constants and sequences have no memory to stride over.
    fn strided(&self, id: NodeId) -> Strided {
        let has_memory =
            |found: &Strided| !matches!(self.graph[found.base].op, Op::Const(_) | Op::Scalar(_) | Op::Iota);
        Strided::under_views(&self.graph, id).filter(has_memory).unwrap_or_else(|| Strided::own(&self.graph, id))
    }

    fn contiguous(&self, id: NodeId) -> Strided {
        let found = self.strided(id);
        if found.is_contiguous(&self.graph[id].ty.shape) { found } else { Strided::own(&self.graph, id) }
    }

    fn dot(&mut self, einsum: &Einsum, node: &Node) -> NodeId {
        let (lhs, rhs) = (node.inputs[0], node.inputs[1]);
        let extents = einsum.extents(&self.graph[lhs].ty.shape, &self.graph[rhs].ty.shape);
        let dtypes = [self.graph.dtype(lhs), node.ty.dtype];
        // Batch labels, then the matrix's own, then the summed ones: an order that always fits.
        let rank = |label: &u8| {
            let [a, b, c] = [&einsum.lhs, &einsum.rhs, &einsum.out].map(|list| list.iter().position(|l| l == label));
            (c.is_none(), a.is_none() || b.is_none(), a.is_none(), c.or(a))
        };
        let tidy = |labels: &Labels| {
            let mut order: Vec<usize> = (0..labels.len()).collect();
            order.sort_by_key(|&dim| rank(&labels[dim]));
            (order.iter().map(|&dim| labels[dim]).collect::<Labels>(), order)
        };
        let sides = [(lhs, &einsum.lhs), (rhs, &einsum.rhs)].map(|(x, labels)| {
            let (tidied, order) = tidy(labels);
            let copy = self.graph.permute(x, order);
            [(x, labels.clone(), self.strided(x)), (copy, tidied, Strided::own(&self.graph, copy))]
        });
        let outs = [einsum.out.clone(), tidy(&einsum.out).0];

        let sizes = [self.graph[lhs].ty.bytes(), self.graph[rhs].ty.bytes(), node.ty.bytes()];
        let mut choices: Vec<[usize; 3]> = (0..8).map(|bits| [bits & 1, bits >> 1 & 1, bits >> 2]).collect();
        choices.sort_by_key(|copies| copies.iter().zip(sizes).map(|(copied, size)| copied * size).sum::<usize>());
        let fitting = choices.into_iter().find_map(|[a, b, c]| {
            let (a, b) = (&sides[0][a], &sides[1][b]);
            let einsum = Einsum { lhs: a.1.clone(), rhs: b.1.clone(), out: outs[c].clone() };
            Some((matmul::fit(&einsum, &extents, [&a.2, &b.2], dtypes)?, einsum, a, b))
        });
        let (matmul, fitted, a, b) = fitting.expect("a product of tidy copies fits");

        let order: Vec<_> = einsum.out.iter().filter_map(|label| fitted.out.iter().position(|l| l == label)).collect();
        let id = self.graph.dot(fitted, a.0, b.0, node.ty.dtype);
        self.operands.extend([((id, 0), a.2.clone()), ((id, 1), b.2.clone())]);
        self.matmuls.insert(id, matmul);
        self.graph.permute(id, order)
    }
}
