//! From one member's graph to a list of tasks: fused kernels, library calls and collectives.

mod emit;
mod group;
mod matmul;
mod operands;
mod roots;
mod view;

use std::collections::BTreeMap;

use burn_mesh_ir::{Axes, CollectiveKind, Graph, NodeId, Op, Span, Type};
use burn_mesh_kernel::{Convolution, Matmul, Scatter};
use rustc_hash::FxHashSet;

use crate::{Argument, Routine};
use emit::{Blocked, Domain, Emitter};
use operands::Settled;
pub use roots::worth_storing;

/// One member's work, with memory still named by node.
pub struct Fused {
    pub graph: Graph,
    pub tasks: Vec<Task>,
}

pub enum Task {
    Launch(Launch),
    /// A launch that only copies all of one node to another. It is not needed if they share their memory.
    Copy(Launch),
    Exchange {
        kind: CollectiveKind,
        axes: Axes,
        parts: Vec<Transfer>,
    },
}

pub struct Launch {
    pub routine: Routine,
    pub places: Vec<Place>,
    pub scalars: Vec<Argument>,
}

pub struct Transfer {
    pub source: Place,
    pub target: Place,
    /// The larger of the two.
    pub whole: Type,
}

/// So many bytes into the memory of a node.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub node: NodeId,
    pub offset: usize,
    pub written: bool,
}

impl Task {
    pub fn places(&self) -> Vec<Place> {
        match self {
            Self::Launch(launch) | Self::Copy(launch) => launch.places.clone(),
            Self::Exchange { parts, .. } => parts.iter().flat_map(|part| [part.source, part.target]).collect(),
        }
    }
}

struct Fuser {
    settled: Settled,
    roots: Vec<bool>,
    /// Roots that an output or a library call needs in memory.
    in_memory: Vec<bool>,
    /// The roots that have work to do, and the roots that each one reads.
    leaves: BTreeMap<NodeId, Vec<NodeId>>,
    tf32: bool,
}

pub fn fuse(graph: &Graph, tf32: bool) -> Fused {
    let settled = operands::settle(graph);
    let mut in_memory = vec![false; settled.graph.nodes.len()];
    let bases = settled.operands.values().map(|operand| &operand.base);
    bases.chain(&settled.graph.outputs).for_each(|id| in_memory[id.index()] = true);
    let roots = worth_storing(&settled.graph, in_memory.clone());
    let mut fuser = Fuser { settled, roots, in_memory, leaves: BTreeMap::new(), tf32 };
    fuser.find_leaves();

    let groups = group::group(&fuser);
    let mut stored: FxHashSet<NodeId> = fuser.settled.graph.outputs.iter().copied().collect();
    for group in &groups {
        let leaves = group.members.iter().flat_map(|member| &fuser.leaves[member]);
        stored.extend(leaves.filter(|leaf| group.domain.is_none() || !group.members.contains(leaf)));
    }
    let mut tasks: Vec<Task> = Vec::new();
    for group in &groups {
        let built = match &group.domain {
            Some(domain) => {
                fuser.kernel(domain, &group.members, |id| stored.contains(&id)).map(|k| vec![Task::Launch(k)])
            }
            None => fuser.tasks(&group.members),
        };
        tasks.extend(built.expect("the group was built when it was formed"));
    }
    Fused { graph: fuser.settled.graph, tasks }
}

impl Fuser {
    /// Finds what each needed root reads, users first. A node whose indexing does not fold becomes a root.
    fn find_leaves(&mut self) {
        let roots_before = self.roots.clone();
        let mut needed = vec![false; self.roots.len()];
        self.settled.graph.outputs.iter().for_each(|output| needed[output.index()] = true);
        for id in self.settled.graph.ids().rev() {
            let node = &self.settled.graph[id];
            let has_work = needed[id.index()] && node.ty.elements() > 0 && !matches!(node.op, Op::Input(_));
            if !has_work && !matches!(node.op, Op::Collective { .. }) {
                continue;
            }
            let leaves = self.leaves_of(id);
            leaves.iter().for_each(|leaf| needed[leaf.index()] = true);
            self.leaves.insert(id, leaves);
        }
        // A new root changes what its users read, also those that were visited before.
        if self.roots != roots_before {
            self.leaves.clear();
            self.find_leaves();
        }
    }

    fn leaves_of(&mut self, id: NodeId) -> Vec<NodeId> {
        loop {
            match self.tasks(&[id]) {
                Ok(tasks) => {
                    let places = tasks.iter().flat_map(Task::places);
                    return places.filter(|place| !place.written).map(|place| place.node).collect();
                }
                Err(Blocked::At(node)) if !self.roots[node.index()] => self.roots[node.index()] = true,
                Err(blocked) => unreachable!("{id} cannot be computed alone: {blocked:?}"),
            }
        }
    }

    fn kernel(&self, domain: &Domain, members: &[NodeId], store: impl Fn(NodeId) -> bool) -> Result<Launch, Blocked> {
        let mut emitter = Emitter::new(&self.settled, &self.roots, domain);
        members.iter().try_for_each(|&id| emitter.root(id, store(id)))?;
        emitter.finish()
    }

    /// The tasks of one root, or of the collectives of one bucket.
    fn tasks(&self, members: &[NodeId]) -> Result<Vec<Task>, Blocked> {
        let (graph, id) = (&self.settled.graph, members[0]);
        let node = &graph[id];
        let target = |node| Place { node, offset: 0, written: true };
        let operand = |id: NodeId, position| {
            let found = &self.settled.operands[&(id, position)];
            Place { node: found.base, offset: found.offset * graph[found.base].ty.dtype.size(), written: false }
        };
        let call =
            |routine, places: [Place; 3]| Task::Launch(Launch { routine, places: places.into(), scalars: vec![] });
        let origin = vec![Span::from(0); node.ty.shape.len()];
        Ok(match &node.op {
            Op::Dot(_) => {
                let matmul = Matmul { tf32: self.tf32, ..self.settled.matmuls[&id].clone() };
                vec![call(Routine::Matmul(matmul), [operand(id, 0), operand(id, 1), target(id)])]
            }
            Op::Conv(conv) => {
                let places = [operand(id, 0), operand(id, 1), target(id)];
                let convolution = Convolution {
                    conv: (**conv).clone(),
                    shapes: [node.inputs[0], node.inputs[1], id].map(|x| graph[x].ty.shape.clone()),
                    dtype: node.ty.dtype,
                    tf32: self.tf32,
                    align: places.map(|place| alignment(place.offset, 16)),
                };
                vec![call(Routine::Convolution(convolution), places)]
            }
            Op::Concat(dim) => {
                let mut spans = origin;
                let pieces = node.inputs.iter().map(|&piece| {
                    let task = self.copy(piece, id, &spans);
                    spans[*dim].start += graph[piece].ty.shape[*dim];
                    task
                });
                pieces.collect::<Result<_, _>>()?
            }
            Op::Update(spans) => vec![self.copy(node.inputs[0], id, &origin)?, self.copy(node.inputs[1], id, spans)?],
            Op::Scatter(dim, combine) => {
                let (shape, index) = (&node.ty.shape, &graph[node.inputs[1]].ty);
                let scatter = Scatter {
                    outer: shape[..*dim].iter().product(),
                    size: shape[*dim],
                    count: index.shape[*dim],
                    inner: shape[dim + 1..].iter().product(),
                    per_element: index.elements() != index.shape[*dim],
                    combine: *combine,
                    dtype: node.ty.dtype,
                    index: index.dtype,
                };
                let places = [target(id), operand(id, 1), operand(id, 2)];
                vec![self.copy(node.inputs[0], id, &origin)?, call(Routine::Scatter(scatter), places)]
            }
            &Op::Collective { kind, axes, .. } => {
                let parts = members.iter().map(|&id| {
                    let whole = if kind == CollectiveKind::AllGather { id } else { graph[id].inputs[0] };
                    Transfer { source: operand(id, 0), target: target(id), whole: graph[whole].ty.clone() }
                });
                vec![Task::Exchange { kind, axes, parts: parts.collect() }]
            }
            _ => vec![Task::Launch(self.kernel(&Domain::of(graph, id), members, |_| true)?)],
        })
    }

    /// Computes `piece` straight into its spans of `target`.
    fn copy(&self, piece: NodeId, target: NodeId, spans: &[Span]) -> Result<Task, Blocked> {
        let (part, whole) = (&self.settled.graph[piece].ty, &self.settled.graph[target].ty);
        let domain = Domain::flat(part.elements());
        let view = domain.full_view().within(&part.shape, spans, &whole.shape).ok_or(Blocked::At(target))?;
        let mut emitter = Emitter::new(&self.settled, &self.roots, &domain);
        emitter.copy(piece, target, &view)?;
        let is_plain = self.roots[piece.index()] && part == whole && view == domain.full_view();
        Ok(if is_plain { Task::Copy } else { Task::Launch }(emitter.finish()?))
    }
}

/// The largest power of two up to `most` that divides `offset`.
fn alignment(offset: usize, most: usize) -> usize {
    1 << (offset | most).trailing_zeros()
}
