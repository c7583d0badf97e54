//! What is known of a graph before any layout is chosen: its rules, its batch and its weights.

use burn_mesh_ir::{Axes, Builder, Cut, Graph, MapOp, Node, NodeId, Op, Rule, Slot};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::batch::batch_cuts;
use crate::rebuild::rebuild;
use crate::state::mapped_from;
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
    pub users: Vec<SmallVec<(NodeId, usize), 2>>,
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
    /// Marks constants and sequences. Every member can make any part of these, so they join no class.
    pub costs_nothing: Vec<bool>,
    pub is_exit: Vec<bool>,
    /// By slot: an output replaces it.
    pub is_state: Vec<bool>,
    /// For each node, what is known of it from this graph and from earlier plans.
    pub roles: Vec<Role>,
    /// Marks the results that have the batch. A weight's gradient does not, though its work is divided by samples.
    is_activation: Vec<bool>,
}

/// The bytes of all weights and of the outputs that are neither weights nor activations, and the work of all products.
#[derive(Clone, Copy)]
pub struct Totals {
    pub weights: usize,
    pub state: usize,
    pub flops: f64,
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
        let is_constant = |id| matches!(graph[graph.under_views(id)].op, Op::Const(_) | Op::Scalar(_) | Op::Iota);
        let mut analysis = Self {
            rules: graph.ids().map(|id| Rule::of(&graph, id)).collect(),
            is_computed: graph.descendants(|_, node| node.op.is_product() || matches!(node.op, Op::Gather(_))),
            costs_nothing: graph.ids().map(is_constant).collect(),
            roles: Vec::new(),
            is_activation: Vec::new(),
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
        analysis.find_roles();
        analysis
    }

    /// A weight is data that work on the batch reads, and that does not have the batch itself.
    fn find_weights(&mut self) {
        let graph = &self.graph;
        let has_data =
            graph.descendants(|_, node| matches!(node.op, Op::Input(_) | Op::Map(MapOp::Uniform | MapOp::Normal)));
        for (user, node) in graph.iter() {
            for (position, &operand) in node.inputs.iter().enumerate() {
                let is_matrix = node.op.is_product() || matches!((&node.op, position), (Op::Gather(_), 0));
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

    pub fn is_activation(&self, id: NodeId) -> bool {
        self.is_activation[id.index()]
    }

    fn find_roles(&mut self) {
        let mut old_weights = FxHashSet::default();
        for (id, node) in self.graph.iter() {
            let split = |cut| self.rules[id.index()].split_for(Slot::Result, &cut, Axes::default());
            let own = match self.batch[id.index()].and_then(split) {
                Some(split) => Role::Batch(split),
                None if self.is_weight[id.index()] => Role::Weight { trained: false },
                None if self.is_exit[id.index()] => self.roles[node.inputs[0].index()],
                None => Role::Other,
            };
            // A weight stays one.
            let role = match (self.input(id).and_then(|input| input.home.as_ref()).map(|home| home.role), own) {
                (Some(known @ Role::Weight { .. }), _) | (Some(known), Role::Other) => known,
                _ => own,
            };
            self.is_activation.push(matches!(own, Role::Batch(_)));
            self.roles.push(role);
            let is_kept = self
                .input(id)
                .map_or(self.users[id.index()].iter().any(|(user, _)| self.is_exit[user.index()]), |x| !x.dying);
            old_weights.extend((role.is_weight() && !is_kept && !self.is_exit[id.index()]).then_some(id));
        }
        // The last output that is mapped from a weight is its successor. Its moments may be so too, but come first.
        let values: FxHashSet<NodeId> = self.graph.outputs.iter().map(|&exit| self.graph[exit].inputs[0]).collect();
        for &exit in self.graph.outputs.iter().rev().filter(|exit| !self.is_activation[exit.index()]) {
            let is_old = |id| old_weights.remove(&id);
            if mapped_from(&self.graph, self.graph[exit].inputs[0], &values, is_old).is_some() {
                self.roles[exit.index()] = Role::Weight { trained: true };
            }
        }
    }

    /// Whether an update has written the weights that come in, and whether this graph is one.
    pub fn training(&self) -> [bool; 2] {
        let is_trained = |id: &NodeId| self.roles[id.index()] == Role::Weight { trained: true };
        let was_trained = self.graph.ids().filter(is_trained).any(|id| self.input(id).is_some());
        [was_trained, self.graph.outputs.iter().any(is_trained)]
    }

    /// Whether a stored input is first seen to be a weight, so that its placement was only a guess.
    pub fn is_misplaced(&self, id: NodeId) -> bool {
        let Op::Input(slot) = self.graph[id].op else { return false };
        let input = &self.inputs[slot as usize];
        let is_known = input.home.as_ref().is_some_and(|home| home.role.is_weight());
        self.is_weight[id.index()] && !is_known && (!input.dying || self.is_state[slot as usize])
    }

    /// A graph of several steps holds later versions of each weight too.
    pub fn is_first_weight(&self, id: NodeId) -> bool {
        self.is_weight[id.index()] && !self.is_computed[id.index()]
    }

    pub fn totals(&self) -> Totals {
        let graph = &self.graph;
        let bytes =
            |test: &dyn Fn(NodeId) -> bool| graph.ids().filter(|&id| test(id)).map(|id| graph[id].ty.bytes()).sum();
        let flops = |node: &Node| {
            let &[lhs, rhs] = &node.inputs[..] else { return None };
            Some(node.op.flops([&graph[lhs].ty.shape, &graph[rhs].ty.shape, &node.ty.shape]))
        };
        Totals {
            weights: bytes(&|id| self.is_first_weight(id)),
            state: bytes(&|id| self.is_exit[id.index()] && self.roles[id.index()] == Role::Other),
            flops: graph.nodes.iter().filter_map(flops).sum(),
        }
    }

    pub fn is_product(&self, id: NodeId) -> bool {
        self.graph[id].op.is_product()
    }

    pub fn has_products(&self) -> bool {
        self.graph.ids().any(|id| self.is_product(id))
    }
}

fn with_exits(old: &Graph) -> Graph {
    let mut slots = vec![SmallVec::<usize, 1>::new(); old.nodes.len()];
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
