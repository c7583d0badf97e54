//! What is known of a graph before any layout is chosen: its rules, its batch and its weights.

use burn_mesh_ir::{Axes, Builder, Cut, Graph, MapOp, Node, NodeId, Op, Rule, Slot};
use smallvec::SmallVec;

use super::batch::batch_cuts;
use crate::rebuild::rebuild;
use crate::{Input, Pin, Role};

pub struct Analysis {
    /// Each output is an *exit*: a reshape that changes nothing, and whose cuts say how the value is stored.
    pub graph: Graph,
    pub inputs: Vec<Input>,
    /// For each output, the input that it replaces.
    pub replaced: Vec<Option<usize>>,
    pub pins: Vec<Option<Pin>>,
    pub rules: Vec<Rule>,
    /// For each node, its users and its position among their operands.
    pub users: Vec<SmallVec<[(NodeId, usize); 2]>>,
    /// For each node, the cut that divides its work by samples.
    pub batch: Vec<Option<Cut>>,
    /// The weights that products and lookups take, each with its user and its position there.
    pub matrices: Vec<(NodeId, NodeId, usize)>,
    /// Marks those, and whatever else every sample shares, such as a bias.
    pub is_weight: Vec<bool>,
    /// Marks the views and casts between a weight and its use.
    pub is_weight_view: Vec<bool>,
    /// Marks what depends on a product or a lookup.
    pub is_computed: Vec<bool>,
    pub is_exit: Vec<bool>,
    /// By slot: an output replaces it.
    pub is_state: Vec<bool>,
}

impl Analysis {
    /// `pins` has one entry for each output.
    pub fn new(
        old: &Graph,
        inputs: &[Input],
        replaced: &[Option<usize>],
        pins: &[Option<Pin>],
        members: usize,
    ) -> Self {
        let graph = with_exits(old);
        let count = graph.nodes.len();
        let mut users = vec![SmallVec::new(); count];
        for (id, node) in graph.iter() {
            node.inputs.iter().enumerate().for_each(|(position, input)| users[input.index()].push((id, position)));
        }
        let (mut is_exit, mut is_state) = (vec![false; count], vec![false; inputs.len()]);
        graph.outputs.iter().for_each(|exit| is_exit[exit.index()] = true);
        replaced.iter().flatten().for_each(|&slot| is_state[slot] = true);
        let mut analysis = Self {
            rules: graph.ids().map(|id| Rule::of(&graph, id)).collect(),
            is_computed: graph.descendants(|_, node| matches!(node.op, Op::Dot(_) | Op::Gather(_))),
            graph,
            inputs: inputs.into(),
            replaced: replaced.into(),
            pins: pins.into(),
            users,
            batch: Vec::new(),
            matrices: Vec::new(),
            is_weight: vec![false; count],
            is_weight_view: vec![false; count],
            is_exit,
            is_state,
        };
        analysis.batch = batch_cuts(&analysis, members);
        analysis.find_weights();
        analysis
    }

    /// A weight is data that work on the batch reads, and that does not have the batch itself.
    fn find_weights(&mut self) {
        let graph = &self.graph;
        let has_data =
            graph.descendants(|_, node| matches!(node.op, Op::Input(_) | Op::Map(MapOp::Uniform | MapOp::Normal)));
        for (user, node) in graph.iter() {
            for (position, &operand) in node.inputs.iter().enumerate() {
                let is_matrix = matches!((&node.op, position), (Op::Dot(_), _) | (Op::Gather(_), 0));
                let is_batched = self.batch[user.index()].is_some();
                if self.batch[operand.index()].is_some() || !is_batched && !is_matrix {
                    continue;
                }
                let is_view = |id: &NodeId| graph[*id].op.is_view() || graph[*id].op == Op::Map(MapOp::Cast);
                let chain = std::iter::successors(Some(operand), |id| is_view(id).then(|| graph[*id].inputs[0]));
                let base = chain.clone().last().unwrap_or(operand);
                // With a single sample there is no batch to go by, but its activations are computed, or vectors.
                let long_dims = graph[base].ty.shape.iter().filter(|&&extent| extent > 1).count();
                let is_shared =
                    if is_batched { long_dims > 0 } else { long_dims > 1 && !self.is_computed[base.index()] };
                if is_shared && has_data[base.index()] && self.batch[base.index()].is_none() {
                    self.is_weight[base.index()] = true;
                    chain.filter(is_view).for_each(|view| self.is_weight_view[view.index()] = true);
                    self.matrices.extend(is_matrix.then_some((base, user, position)));
                }
            }
        }
    }

    pub fn input(&self, id: NodeId) -> Option<&Input> {
        if let Op::Input(slot) = self.graph[id].op { Some(&self.inputs[slot as usize]) } else { None }
    }

    /// Whether the result has the batch. A gradient of a weight does not, though its work is divided by samples.
    pub fn is_activation(&self, id: NodeId) -> bool {
        matches!(self.own_role(id), Role::Batch(_))
    }

    /// What this graph alone says of a node.
    fn own_role(&self, id: NodeId) -> Role {
        let split = |cut| self.rules[id.index()].split_for(Slot::Result, &cut, Axes::default());
        match self.batch[id.index()].and_then(split) {
            Some(split) => Role::Batch(split),
            None if self.is_weight[id.index()] => Role::Weight { trained: false },
            None => Role::Other,
        }
    }

    /// What is known of a node from this graph and from earlier plans. A weight stays one.
    pub fn role(&self, id: NodeId) -> Role {
        match (self.input(id).and_then(|input| input.home.as_ref()).map(|home| home.role), self.own_role(id)) {
            (Some(known @ Role::Weight { .. }), _) | (Some(known), Role::Other) => known,
            (_, own) => own,
        }
    }

    /// The roles of the inputs by slot, and of the outputs.
    pub fn roles(&self) -> (Vec<Role>, Vec<Role>) {
        let mut inputs: Vec<Role> =
            self.inputs.iter().map(|x| x.home.as_ref().map_or(Role::Other, |h| h.role)).collect();
        for (id, node) in self.graph.iter() {
            if let Op::Input(slot) = node.op {
                inputs[slot as usize] = self.role(id);
            }
        }
        let output =
            |(&exit, replaced): (&NodeId, &Option<usize>)| match (self.role(exit), replaced.map(|slot| inputs[slot])) {
                (Role::Other, Some(Role::Weight { .. })) => Role::Weight { trained: true },
                (Role::Other, _) => self.role(self.graph[exit].inputs[0]),
                (role, _) => role,
            };
        let outputs = self.graph.outputs.iter().zip(&self.replaced).map(output).collect();
        (inputs, outputs)
    }

    /// Whether a stored input is first seen to be a weight, so that its placement was only a guess.
    pub fn is_misplaced(&self, id: NodeId) -> bool {
        let Op::Input(slot) = self.graph[id].op else { return false };
        let input = &self.inputs[slot as usize];
        let is_known = input.home.as_ref().is_some_and(|home| matches!(home.role, Role::Weight { .. }));
        self.is_weight[id.index()] && !is_known && (!input.dying || self.is_state[slot as usize])
    }

    /// A graph of several steps holds later versions of each weight too.
    pub fn is_first_weight(&self, id: NodeId) -> bool {
        self.is_weight[id.index()] && !self.is_computed[id.index()]
    }

    pub fn weight_bytes(&self) -> usize {
        self.graph.iter().filter(|(id, _)| self.is_first_weight(*id)).map(|(_, node)| node.ty.bytes()).sum()
    }

    /// The work of all products.
    pub fn flops(&self) -> f64 {
        let flops = |node: &Node| {
            let Op::Dot(einsum) = &node.op else { return None };
            Some(einsum.flops(&self.graph[node.inputs[0]].ty.shape, &self.graph[node.inputs[1]].ty.shape))
        };
        self.graph.nodes.iter().filter_map(flops).sum()
    }

    pub fn is_product(&self, id: NodeId) -> bool {
        matches!(self.graph[id].op, Op::Dot(_))
    }

    pub fn has_products(&self) -> bool {
        self.graph.ids().any(|id| self.is_product(id))
    }
}

fn with_exits(old: &Graph) -> Graph {
    let mut slots = vec![SmallVec::<[usize; 1]>::new(); old.nodes.len()];
    old.outputs.iter().enumerate().for_each(|(slot, output)| slots[output.index()].push(slot));
    let mut new = Graph { nodes: Vec::new(), outputs: old.outputs.clone() };
    rebuild(old, |id, node| {
        let (value, ty) = (new.add(node), &old[id].ty);
        for &slot in &slots[id.index()] {
            new.outputs[slot] = new.op(Op::Reshape, &[value], ty.dtype, &ty.shape);
        }
        value
    });
    new
}
