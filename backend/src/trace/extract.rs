//! Lifts a part of the trace out as a canonical request: no tensor id, scalar or order of drops is in it.

use std::sync::Arc;

use burn_mesh_ir::{Builder, Node, NodeId, Number, Op};
use burn_mesh_scheduler::{Input, Request, Trust};
use rustc_hash::FxHashMap;

use super::{Doubt, Time, Trace, Value};
use crate::Error;

/// A request, and what its parts are in the trace.
#[derive(Default)]
pub struct Cut {
    pub request: Request,
    /// By node of the request.
    pub nodes: Vec<NodeId>,
    /// By slot.
    pub inputs: Vec<NodeId>,
    pub scalars: Vec<Number>,
}

/// What is known of a node that the roots need.
#[derive(Default)]
struct Visit {
    /// How many of its users are in the cut.
    users: u32,
    new: Option<NodeId>,
}

impl Trace {
    /// The recipes of `roots` and `read`, with the handles that the program had at `time`.
    /// Those that depend on a failed node fail instead.
    pub fn cut(&mut self, roots: &[NodeId], read: Option<NodeId>, time: Time) -> Cut {
        let roots: Vec<_> = roots.iter().chain(&read).map(|&id| (id, self[id].born)).collect();
        let (mut visits, recipes) = loop {
            let (visits, recipes) = self.recipes_of(&roots);
            if !visits.keys().any(|&id| matches!(self[id].value, Value::Failed(_))) {
                break (visits, recipes);
            }
            self.spread_failures(&recipes);
        };

        let mut cut = Cut::default();
        let is_live = |id: NodeId, visit: &Visit| self[id].died > time || self[id].users > visit.users;
        for id in recipes {
            let entry = &self[id];
            let mut node = Node { op: entry.node.op.clone(), inputs: Default::default(), ty: entry.node.ty.clone() };
            for &input in &entry.node.inputs {
                let visit = visits.entry(input).or_default();
                let is_dying = !is_live(input, visit);
                node.inputs.push(*visit.new.get_or_insert_with(|| self.input(&mut cut, input, is_dying)));
            }
            if let Value::Scalar(value) = entry.value {
                node.op = Op::Scalar(cut.scalars.len() as u32);
                cut.scalars.push(value);
            }
            let (new, visit) = (cut.request.graph.add(node), visits.entry(id).or_default());
            cut.nodes.push(id);
            visit.new = Some(new);
            cut.request.pins.extend(entry.pin.map(|pin| (new, pin)));
            if read == Some(id) {
                cut.request.read = Some(new);
            }
            if is_live(id, visit) {
                cut.request.graph.outputs.push(new);
            } else if entry.born <= self.last_cut && !entry.node.inputs.is_empty() {
                cut.request.stale.push(new);
            }
        }
        self.last_cut = self.last_cut.max(time);
        cut
    }

    /// Whether a matrix product has to run before `id` has its value.
    pub fn needs_product(&self, id: NodeId) -> bool {
        self.recipes_of(&[(id, self[id].born)]).1.into_iter().any(|id| self[id].node.op.is_product())
    }

    /// The pending nodes under `roots`, in the order in which they were made.
    fn recipes_of(&self, roots: &[(NodeId, Time)]) -> (FxHashMap<NodeId, Visit>, Vec<NodeId>) {
        let pending = roots.iter().filter(|&&(id, born)| self.get(id, born).is_some_and(|entry| entry.is_pending()));
        let mut visits: FxHashMap<NodeId, Visit> = pending.map(|&(id, _)| (id, Visit::default())).collect();
        let mut recipes: Vec<NodeId> = visits.keys().copied().collect();
        let mut next = 0;
        while let Some(&id) = recipes.get(next) {
            next += 1;
            for &input in &self[id].node.inputs {
                let visit = visits.entry(input).or_insert_with(|| {
                    recipes.extend(self[input].is_pending().then_some(input));
                    Visit::default()
                });
                visit.users += 1;
            }
        }
        recipes.sort_by_cached_key(|&id| self[id].born);
        (visits, recipes)
    }

    /// `recipes` are in order, and failing one frees only earlier ones.
    fn spread_failures(&mut self, recipes: &[NodeId]) {
        for &id in recipes {
            if let Some(error) = self.failure(self[id].node.inputs.iter().copied()) {
                self.resolve(id, Value::Failed(error));
            }
        }
    }

    /// The error of the first of `ids` that has failed.
    pub fn failure(&self, ids: impl IntoIterator<Item = NodeId>) -> Option<Arc<Error>> {
        ids.into_iter()
            .find_map(|id| if let Value::Failed(error) = &self[id].value { Some(error.clone()) } else { None })
    }

    /// Adds an input, widened if it is stored narrower than the program sees it.
    fn input(&self, cut: &mut Cut, id: NodeId, dying: bool) -> NodeId {
        let seen = &self[id].node.ty;
        let (home, doubt) = match &self[id].value {
            Value::Device { tensor, doubt } => (Some(tensor.stored().clone()), doubt),
            _ => (None, &Doubt::None),
        };
        let trust = match doubt {
            Doubt::None => Trust::Sound,
            Doubt::Open(..) => Trust::Doubtful,
            Doubt::Spoilt(_) => Trust::Spoilt,
        };
        let ty = home.as_ref().map_or(seen, |home| &home.ty).clone();
        let input = Input { ty, home, dying, trust, pin: self[id].pin };
        let graph = &mut cut.request.graph;
        let stored = graph.op(Op::Input(cut.inputs.len() as u32), &[], input.ty.dtype, &seen.shape);
        let widened = graph.cast(stored, seen.dtype);
        cut.nodes.resize(graph.nodes.len(), id);
        cut.inputs.push(id);
        cut.request.inputs.push(input);
        widened
    }
}
