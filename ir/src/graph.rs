//! Nodes, graphs, and the constructors that work out result types.

use std::ops::Index;

use smallvec::SmallVec;

use crate::{DType, Einsum, Labels, MapOp, Number, Op, ReduceOp, Span};

pub type Shape = SmallVec<usize, 4>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

impl Type {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Shape::from(shape) }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub inputs: SmallVec<NodeId, 4>,
    pub ty: Type,
}

/// Nodes in an order in which they can run, and the ones that are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<NodeId>,
}

impl Graph {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(i, node)| (NodeId(i as u32), node))
    }

    /// How many nodes and outputs use each node.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.nodes.len()];
        for node in &self.nodes {
            for (i, input) in node.inputs.iter().enumerate() {
                counts[input.index()] += u32::from(!node.inputs[..i].contains(input));
            }
        }
        self.outputs.iter().for_each(|output| counts[output.index()] += 1);
        counts
    }

    /// Marks `roots` and all that they are computed from.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut marked = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| marked[root.index()] = true);
        for (id, node) in self.iter().rev() {
            if marked[id.index()] {
                node.inputs.iter().for_each(|input| marked[input.index()] = true);
            }
        }
        marked
    }

    /// Marks the nodes that pass `test`, and all that is computed from them.
    pub fn descendants(&self, test: impl Fn(NodeId, &Node) -> bool) -> Vec<bool> {
        let mut marked = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.iter() {
            marked.push(test(id, node) || node.inputs.iter().any(|input| marked[input.index()]));
        }
        marked
    }

    /// The node under a chain of views.
    pub fn under_views(&self, mut id: NodeId) -> NodeId {
        while self[id].op.is_view() {
            id = self[id].inputs[0];
        }
        id
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Builder for Graph {
    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    fn node(&self, id: NodeId) -> &Node {
        &self[id]
    }
}

/// Anything that nodes are added to. Constructors that would change nothing return their operand.
pub trait Builder {
    fn add(&mut self, node: Node) -> NodeId;
    fn node(&self, id: NodeId) -> &Node;

    fn shape(&self, id: NodeId) -> Shape {
        self.node(id).ty.shape.clone()
    }

    fn dtype(&self, id: NodeId) -> DType {
        self.node(id).ty.dtype
    }

    fn op(&mut self, op: Op, inputs: &[NodeId], dtype: DType, shape: &[usize]) -> NodeId {
        self.add(Node { op, inputs: SmallVec::from(inputs), ty: Type::new(dtype, shape) })
    }

    fn constant(&mut self, value: Number, dtype: DType) -> NodeId {
        self.op(Op::Const(value.to(dtype)), &[], dtype, &[])
    }

    fn full(&mut self, value: Number, dtype: DType, shape: &[usize]) -> NodeId {
        let value = self.constant(value, dtype);
        self.broadcast(value, shape)
    }

    /// The positions along `dim` of a tensor of `shape`, with extent 1 elsewhere.
    fn iota(&mut self, dtype: DType, shape: &[usize], dim: usize) -> NodeId {
        let iota = self.op(Op::Iota, &[], dtype, &[shape[dim]]);
        let shape: Shape = (0..shape.len()).map(|d| if d == dim { shape[d] } else { 1 }).collect();
        self.reshape(iota, &shape)
    }

    /// Any map but a cast.
    fn map(&mut self, op: MapOp, inputs: &[NodeId]) -> NodeId {
        let shape = broadcast_shapes(inputs.iter().map(|&input| &self.node(input).ty.shape[..]));
        let dtype = op.result_type(self.dtype(inputs[inputs.len() - 1]));
        self.op(Op::Map(op), inputs, dtype, &shape)
    }

    /// A map of `x` and a constant of its type.
    fn map_with(&mut self, op: MapOp, x: NodeId, value: Number) -> NodeId {
        let value = self.constant(value, self.dtype(x));
        self.map(op, &[x, value])
    }

    fn cast(&mut self, x: NodeId, dtype: DType) -> NodeId {
        if self.dtype(x) == dtype { x } else { self.op(Op::Map(MapOp::Cast), &[x], dtype, &self.shape(x)) }
    }

    fn reshape(&mut self, x: NodeId, shape: &[usize]) -> NodeId {
        if self.node(x).ty.shape[..] == *shape { x } else { self.op(Op::Reshape, &[x], self.dtype(x), shape) }
    }

    fn broadcast(&mut self, x: NodeId, shape: &[usize]) -> NodeId {
        if self.node(x).ty.shape[..] == *shape { x } else { self.op(Op::Broadcast, &[x], self.dtype(x), shape) }
    }

    fn permute(&mut self, x: NodeId, order: impl IntoIterator<Item = usize>) -> NodeId {
        let order: Labels = order.into_iter().map(|dim| dim as u8).collect();
        let shape: Shape = order.iter().map(|&dim| self.node(x).ty.shape[dim as usize]).collect();
        if order.is_sorted() { x } else { self.op(Op::Permute(order), &[x], self.dtype(x), &shape) }
    }

    fn slice(&mut self, x: NodeId, spans: &[Span], shape: &[usize]) -> NodeId {
        if self.node(x).ty.shape[..] == *shape && spans.iter().all(|span| *span == Span::from(0)) {
            return x;
        }
        self.op(Op::Slice(SmallVec::from(spans)), &[x], self.dtype(x), shape)
    }

    /// A slice of one dimension.
    fn narrow(&mut self, x: NodeId, dim: usize, range: std::ops::Range<usize>) -> NodeId {
        let mut shape = self.shape(x);
        let mut spans: SmallVec<Span, 4> = std::iter::repeat_n(Span::from(0), shape.len()).collect();
        (spans[dim].start, shape[dim]) = (range.start, range.len());
        self.slice(x, &spans, &shape)
    }

    fn concat(&mut self, pieces: &[NodeId], dim: usize) -> NodeId {
        let mut shape = self.shape(pieces[0]);
        shape[dim] = pieces.iter().map(|&piece| self.node(piece).ty.shape[dim]).sum();
        if let [piece] = pieces { *piece } else { self.op(Op::Concat(dim), pieces, self.dtype(pieces[0]), &shape) }
    }

    fn reduce(&mut self, op: ReduceOp, x: NodeId, dims: impl IntoIterator<Item = usize>) -> NodeId {
        let mut shape = self.shape(x);
        let mut dims: Labels = dims.into_iter().filter(|&dim| shape[dim] != 1).map(|dim| dim as u8).collect();
        dims.sort_unstable();
        dims.iter().for_each(|&dim| shape[dim as usize] = 1);
        if dims.is_empty() { x } else { self.op(Op::Reduce(op, dims), &[x], self.dtype(x), &shape) }
    }

    fn dot(&mut self, einsum: Einsum, lhs: NodeId, rhs: NodeId, dtype: DType) -> NodeId {
        let extents = einsum.extents(&self.node(lhs).ty.shape, &self.node(rhs).ty.shape);
        let shape: Shape = einsum.out.iter().map(|&label| extents[label as usize]).collect();
        self.op(Op::Dot(Box::new(einsum)), &[lhs, rhs], dtype, &shape)
    }

    fn gather(&mut self, source: NodeId, dim: usize, index: NodeId) -> NodeId {
        let mut shape = self.shape(source);
        shape[dim] = self.node(index).ty.shape[dim];
        self.op(Op::Gather(dim), &[source, index], self.dtype(source), &shape)
    }
}

impl Einsum {
    /// The extent of every label, by label. One that no operand has is 1.
    pub fn extents(&self, lhs: &[usize], rhs: &[usize]) -> SmallVec<usize, 8> {
        let mut extents: SmallVec<usize, 8> = std::iter::repeat_n(1, self.unused_label() as usize).collect();
        for (&label, &extent) in self.lhs.iter().zip(lhs).chain(self.rhs.iter().zip(rhs)) {
            extents[label as usize] = extent;
        }
        extents
    }

    /// A multiply and an add for each term.
    pub fn flops(&self, lhs: &[usize], rhs: &[usize]) -> f64 {
        self.extents(lhs, rhs).iter().fold(2.0, |flops, &extent| flops * extent as f64)
    }

    /// A label above all that are in use.
    pub fn unused_label(&self) -> u8 {
        self.lhs.iter().chain(&self.rhs).chain(&self.out).max().map_or(0, |label| label + 1)
    }
}

/// The shape of a map over operands of these shapes.
pub fn broadcast_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Shape {
    let mut result = Shape::new();
    for shape in shapes {
        if result.is_empty() {
            result = Shape::from(shape);
        }
        for (extent, &other) in result.iter_mut().zip(shape).filter(|(extent, _)| **extent == 1) {
            *extent = other;
        }
    }
    result
}

/// The strides of `shape` in row-major order, in elements.
pub fn contiguous_strides(shape: &[usize]) -> Shape {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}
