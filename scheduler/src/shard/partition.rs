//! The partitioner: from each op's cuts and rule, the placements it needs and gives.

use burn_mesh_ir::{Axes, Graph, Node, NodeId, Op, Placement, ReduceOp, Slot, Split, Type};
use rustc_hash::FxHashMap;

use super::Sharded;
use super::division::Division;
use crate::layout::{BATCH, FSDP};
use crate::rebuild::rebuild;
use crate::{Input, Role, Stored};

/// A gathered weight serves again within so many products. One gather for forward and backward would undo FSDP.
const PRODUCTS_PER_GATHER: usize = 2;

pub fn partition(division: &Division) -> Sharded {
    let (analysis, partials) = (division.analysis, division.partials());
    let stored = |ty: &Type, placement: Placement, role: Role| Stored {
        ty: ty.clone(),
        placement,
        grid: division.grid.clone(),
        role,
    };
    // An input that nothing reads stays where it is. For one on the host, the plan takes an empty tensor.
    let absent = |x: &Input| stored(&Type::new(x.ty.dtype, &[0]), Placement::default(), Role::Other);
    let inputs = analysis.inputs.iter().map(|x| x.home.clone().unwrap_or_else(|| absent(x)));
    let nodes = analysis.graph.nodes.len() * 5 / 4;
    let sharded = Sharded {
        graph: Graph { nodes: Vec::with_capacity(nodes), outputs: Vec::new() },
        bytes: Vec::with_capacity(nodes),
        reshards: Vec::with_capacity(nodes),
        grid: division.grid.clone(),
        placements: Vec::with_capacity(nodes),
        origins: Vec::with_capacity(nodes),
        inputs: inputs.collect(),
        outputs: Vec::new(),
        forced: Vec::new(),
    };
    let mut new = Partitioner { division, sharded, reshards: FxHashMap::default(), products: 0 };

    let outputs = rebuild(&analysis.graph, |id, mut node| {
        let (partial, given) = (partials[id.index()], division.given.get(&id));
        let own = Placement { partial: partial.map(|partial| partial.over), ..division.placement(id, Slot::Result) };
        if analysis.is_exit[id.index()] {
            return new.convert(node.inputs[0], given.unwrap_or(&own), None);
        }
        if let Op::Input(slot) = node.op {
            let (slot, placement) = (slot as usize, given.cloned().unwrap_or(own));
            new.sharded.inputs[slot] = stored(&node.ty, placement.clone(), analysis.roles[id.index()]);
            return new.sharded.add(node, placement, id);
        }
        for (position, input) in node.inputs.iter_mut().enumerate() {
            let is_term = analysis.rules[id.index()].accumulator == Some(position);
            let partial = partial.filter(|partial| partial.is_passed || is_term).map(|partial| partial.over);
            let wanted = Placement { partial, ..division.placement(id, Slot::Operand(position)) };
            *input = new.convert(*input, &wanted, Some((id, position)));
        }
        new.products += usize::from(analysis.is_product(id));
        let result = new.sharded.add(node, own, id);
        given.map_or(result, |given| new.convert(result, given, None))
    });
    let mut sharded = new.sharded;
    let output =
        |(id, role): (&NodeId, Role)| stored(&sharded.graph[*id].ty, sharded.placements[id.index()].clone(), role);
    sharded.outputs = outputs
        .iter()
        .zip(analysis.graph.outputs.iter().map(|exit| analysis.roles[exit.index()]))
        .map(output)
        .collect();
    sharded.graph.outputs = outputs;
    sharded
}

struct Partitioner<'a> {
    division: &'a Division<'a>,
    sharded: Sharded,
    /// Each with the count of products up to which it may be used.
    reshards: FxHashMap<(NodeId, Placement), (NodeId, usize)>,
    products: usize,
}

impl Partitioner<'_> {
    fn placement(&self, id: NodeId) -> &Placement {
        &self.sharded.placements[id.index()]
    }

    /// `user` is the node of the analysis that wants the value, and the value's position among its operands.
    fn convert(&mut self, mut id: NodeId, wanted: &Placement, user: Option<(NodeId, usize)>) -> NodeId {
        let origin = self.sharded.origins[id.index()];
        while self.placement(id) != wanted {
            let next = next_placement(self.placement(id), wanted);
            let gathered = self.placement(id).splits.iter().find(|split| !next.splits.contains(split)).copied();
            let is_weight =
                gathered.is_some_and(|split| split.axes == FSDP) && !self.division.analysis.is_activation(origin);
            let until = if is_weight { self.products + PRODUCTS_PER_GATHER } else { usize::MAX };
            let known = self.reshards.get(&(id, next.clone())).filter(|(_, until)| self.products <= *until);
            let reshard = known.map(|known| known.0).unwrap_or_else(|| {
                let forced = gathered.zip(user).filter(|(split, user)| self.is_forced(origin, split, *user));
                self.sharded.forced.extend(forced.map(|(_, (user, _))| (id, user)));
                let (op, ty) = (Op::Reshard(Box::new(next.clone())), self.sharded.graph[id].ty.clone());
                self.sharded.add(Node { op, inputs: [id].into(), ty }, next.clone(), origin)
            });
            self.reshards.insert((id, next), (reshard, until));
            id = reshard;
        }
        id
    }

    /// Strategies gather weights and the output of norms, for ops that could have been split. They never gather
    /// the batch.
    fn is_forced(&self, origin: NodeId, split: &Split, (user, position): (NodeId, usize)) -> bool {
        let analysis = self.division.analysis;
        let cut = analysis.rules[user.index()].cut_for(Slot::Operand(position), split);
        cut.is_none_or(|cut| cut.size != split.size) || split.axes.meets(BATCH) && analysis.is_activation(origin)
    }
}

/// One collective or local step from `now` towards `wanted`. Steps that shrink the shard come first.
fn next_placement(now: &Placement, wanted: &Placement) -> Placement {
    let mut next = now.clone();
    let (partial, op) = now.partial.unwrap_or((Axes::default(), ReduceOp::Sum));
    let can_add = wanted.splits.iter().filter(|split| {
        let is_clear = now.splits.iter().all(|other| !other.axes.meets(split.axes) && other.is_apart_from(split));
        is_clear && (!partial.meets(split.axes) || split.axes.without(partial).is_empty())
    });
    if let Some(split) = can_add.into_iter().next() {
        next.add_split(*split);
        next.partial = Some((partial.without(split.axes), op)).filter(|(axes, _)| !axes.is_empty());
    } else if now.partial.is_some() && now.partial != wanted.partial {
        next.partial = None;
    } else if let Some(unwanted) = now.splits.iter().position(|split| !wanted.splits.contains(split)) {
        next.splits.remove(unwanted);
    } else {
        next.partial = wanted.partial;
    }
    next
}
