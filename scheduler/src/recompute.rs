//! Trades time for memory: a value that backward wants long after forward made it is made again.

use std::fmt;

use burn_mesh_ir::{Builder, Graph, MapOp, Node, NodeId, Op};

use crate::shard::Analysis;

/// A value is kept if it is wanted again within so many products: the length of a layer's forward pass.
const NEAR: usize = 8;
/// One that was made again is kept for the length of a layer's backward pass.
const NEAR_AGAIN: usize = 32;
/// Without skip connections, the result of every so many products is kept.
const MOST_PRODUCTS: usize = 5;
/// The longest chain of nodes that is made again.
const MOST_NODES: usize = 128;

/// What is made again, cheapest first. Each takes in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recompute {
    Nothing,
    Maps,
    /// Products of two activations, whose results are the largest for their work.
    Attention,
    /// All but the sums of skip connections, and the results of reductions.
    Layers,
}

impl fmt::Display for Recompute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "nothing",
            Self::Maps => "norms and activation functions",
            Self::Attention => "norms, activation functions and attention",
            Self::Layers => "whole layers",
        })
    }
}

/// How far a node lies from the inputs, and from the nearest values that are kept.
#[derive(Clone, Copy, Default)]
struct Distance {
    depth: usize,
    products: usize,
    nodes: usize,
}

/// Marks the nodes that may be made again.
pub fn repeatable(graph: &Graph, level: Recompute) -> Vec<bool> {
    let mut distances: Vec<Distance> = Vec::with_capacity(graph.nodes.len());
    let mut marks = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let most =
            |of: fn(&Distance) -> usize| node.inputs.iter().map(|x| of(&distances[x.index()])).max().unwrap_or(0);
        let step = usize::from(node.op.is_product());
        let far = Distance {
            depth: most(|d| d.depth) + step,
            products: most(|d| d.products) + step,
            nodes: most(|d| d.nodes) + 1,
        };
        let skips = |x: &NodeId| graph[*x].ty.shape == node.ty.shape && distances[x.index()].depth < far.depth;
        let needs = match &node.op {
            Op::Map(MapOp::Add) if node.inputs.iter().any(skips) => None,
            Op::Map(_) | Op::Concat(_) => Some(Recompute::Maps),
            Op::Dot(einsum) => {
                let is_batched =
                    |(label, &extent)| extent > 1 && einsum.lhs.contains(label) && einsum.rhs.contains(label);
                let is_attention = einsum.out.iter().zip(&node.ty.shape).any(is_batched);
                Some(if is_attention { Recompute::Attention } else { Recompute::Layers })
            }
            Op::Conv(_) => Some(Recompute::Layers),
            op => op.is_view().then_some(Recompute::Maps),
        };
        let mark = needs.is_some_and(|needs| needs <= level) && far.products < MOST_PRODUCTS && far.nodes < MOST_NODES;
        distances.push(if mark { far } else { Distance { depth: far.depth, ..Distance::default() } });
        marks.push(mark);
    }
    marks
}

/// The graph with late uses of activations, and of weights' casts, served by fresh copies.
pub fn recompute(analysis: &Analysis, level: Recompute) -> Graph {
    let graph = &analysis.graph;
    let mut may = repeatable(graph, level);
    graph.ids().for_each(|id| may[id.index()] &= analysis.is_activation(id) || analysis.is_weight_view[id.index()]);
    let values: Vec<NodeId> = graph.outputs.iter().map(|&exit| graph[exit].inputs[0]).collect();
    values.iter().for_each(|value| may[value.index()] = false);

    let mut copier = Copier { graph, may, new: Graph::default(), copies: Vec::new(), now: 0 };
    for id in graph.ids() {
        copier.now += usize::from(analysis.is_product(id));
        let copy = copier.copy(id);
        copier.copies.push((copy, copier.now + NEAR));
    }
    copier.new.outputs = values.iter().map(|value| copier.copies[value.index()].0).collect();
    crate::rebuild::prune(&copier.new)
}

struct Copier<'a> {
    graph: &'a Graph,
    may: Vec<bool>,
    new: Graph,
    /// For each node, its latest copy and the time up to which that is kept.
    copies: Vec<(NodeId, usize)>,
    /// The products of the original graph so far.
    now: usize,
}

impl Copier<'_> {
    fn copy(&mut self, id: NodeId) -> NodeId {
        let node = &self.graph[id];
        let inputs = node.inputs.iter().map(|&input| self.fetch(input)).collect();
        self.new.add(Node { inputs, ..node.clone() })
    }

    fn fetch(&mut self, id: NodeId) -> NodeId {
        let (copy, until) = self.copies[id.index()];
        self.copies[id.index()] = match self.may[id.index()] && until < self.now {
            true => (self.copy(id), self.now + NEAR_AGAIN),
            false => (copy, until.max(self.now + NEAR)),
        };
        self.copies[id.index()].0
    }
}
