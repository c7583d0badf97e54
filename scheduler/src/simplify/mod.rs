//! Rewrites that make a graph smaller or easier to fuse. Each keeps the value, up to the order of sums.

mod channels;
mod dot;
mod index;
mod map;
mod view;

use burn_mesh_ir::{Builder, DType, Graph, MapOp, Node, NodeId, Number, Op};
use rustc_hash::FxHashMap;

use crate::rebuild::{prune, rebuild};

/// For a graph as it was traced. Products stay products in the first sweep, so that sums can fold into them.
pub fn simplify_trace(graph: &Graph) -> Graph {
    simplify(&sweep(graph, true))
}

pub fn simplify(graph: &Graph) -> Graph {
    sweep(graph, false)
}

fn sweep(graph: &Graph, keeps_products: bool) -> Graph {
    let uses = graph.use_counts();
    let mut new = Simplifier { interned: Some(FxHashMap::default()), keeps_products, ..Simplifier::default() };
    let outputs = rebuild(graph, |id, node| {
        let result = new.add(node);
        new.shared[result.index()] |= uses[id.index()] > 1;
        result
    });
    new.finish(outputs)
}

/// A graph that simplifies each node as it is added.
///
/// The default one builds a member's graph. It leaves the order of work, and work that is there twice, as
/// they are, and it may not assume that indices are in range.
#[derive(Default)]
pub struct Simplifier {
    graph: Graph,
    /// Present for a whole program's graph.
    interned: Option<FxHashMap<Node, NodeId>>,
    /// Nodes with several users: folding one into a user would compute it twice.
    shared: Vec<bool>,
    /// Nodes that are mapped from a convolution's result.
    convolved: Vec<bool>,
    keeps_products: bool,
}

impl Builder for Simplifier {
    fn add(&mut self, node: Node) -> NodeId {
        if let Some(simpler) = self.rewrite(&node) {
            return simpler;
        }
        if let Some(&known) = self.interned.as_ref().and_then(|interned| interned.get(&node)) {
            return known;
        }
        let id = self.graph.add(node.clone());
        self.shared.push(false);
        self.convolved.push(self.is_convolved(&node));
        self.interned.as_mut().map(|interned| interned.insert(node, id));
        id
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }
}

impl Simplifier {
    pub fn finish(mut self, outputs: Vec<NodeId>) -> Graph {
        self.graph.outputs = outputs;
        prune(&self.graph)
    }

    fn rewrite(&mut self, node: &Node) -> Option<NodeId> {
        let is_constant = node.op == Op::Broadcast && self.number(node.inputs[0]).is_some();
        if node.ty.elements() == 0 && !is_constant && !matches!(node.op, Op::Collective { .. }) {
            return Some(self.zeros(node.ty.dtype, &node.ty.shape));
        }
        match &node.op {
            Op::Map(op) => self.rewrite_map(*op, node).or_else(|| self.sink_permutation(node)),
            Op::Reshape | Op::Permute(_) | Op::Broadcast | Op::Slice(_) => self.rewrite_view(node),
            Op::Reduce(op, dims) => {
                self.rewrite_reduce(*op, dims, node).or_else(|| self.reduce_convolved(*op, dims, node))
            }
            op if op.is_product() && node.inputs.iter().any(|&x| self.graph[x].ty.elements() == 0) => {
                Some(self.zeros(node.ty.dtype, &node.ty.shape))
            }
            Op::Dot(einsum) => self.rewrite_dot(einsum, node),
            Op::Concat(dim) => self.rewrite_concat(*dim, node).or_else(|| self.sink_permutation(node)),
            Op::Update(spans) => self.rewrite_update(spans, node),
            Op::Gather(dim) => self.rewrite_gather(*dim, node),
            Op::Scatter(dim, op) => self.rewrite_scatter(*dim, *op, node),
            _ => None,
        }
    }

    fn is_whole_program(&self) -> bool {
        self.interned.is_some()
    }

    /// The node, if the user in hand may absorb it.
    fn sole(&self, id: NodeId) -> Option<Node> {
        (self.is_whole_program() && !self.shared[id.index()]).then(|| self.graph[id].clone())
    }

    /// The operand of a node whose op passes `test`.
    fn under(&self, id: NodeId, test: impl Fn(&Op) -> bool) -> Option<NodeId> {
        test(&self.graph[id].op).then(|| self.graph[id].inputs[0])
    }

    fn unstretched(&self, id: NodeId) -> NodeId {
        self.under(id, |op| *op == Op::Broadcast).unwrap_or(id)
    }

    /// The value of every element of a constant.
    fn number(&self, id: NodeId) -> Option<Number> {
        if let Op::Const(value) = self.graph[self.unstretched(id)].op { Some(value) } else { None }
    }

    fn is(&self, id: NodeId, value: f64) -> bool {
        self.number(id).is_some_and(|number| number.as_f64() == value)
    }

    fn zeros(&mut self, dtype: DType, shape: &[usize]) -> NodeId {
        self.full(Number::Int(0), dtype, shape)
    }
}

/// The narrow float that `id` is an exact widening of.
pub fn widened(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let node = &graph[id];
    let narrow = *node.inputs.first().filter(|_| node.op == Op::Map(MapOp::Cast))?;
    is_widening(graph[narrow].ty.dtype, node.ty.dtype).then_some(narrow)
}

fn is_widening(from: DType, to: DType) -> bool {
    from != to && from.accumulator() == to
}
