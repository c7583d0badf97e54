//! Orders a sharded graph. Work stays as the program wrote it, with three exceptions. Gradients leave in buckets
//! as soon as they exist, so they travel beside the rest of backward. Weights arrive in buckets, one ahead of their
//! use. And what needs no product, such as a weight's cast, waits until it is wanted, so it holds no memory before.

use burn_mesh_ir::{Axes, CollectiveKind, NodeId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::reshard::Reshard;
use crate::shard::{Analysis, Sharded};

/// A bucket is full at this size.
const BUCKET_BYTES: usize = 32 << 20;
/// It is also full at this fraction of all that goes its way, with and without `overlap`.
const BUCKETS: [usize; 2] = [16, 256];

/// What happens next, on every member.
pub enum Turn {
    Compute(NodeId),
    /// Reshards of one kind along the same axes.
    Bucket(Vec<NodeId>),
}

impl Turn {
    pub fn nodes(&self) -> &[NodeId] {
        match self {
            Self::Compute(id) => std::slice::from_ref(id),
            Self::Bucket(ids) => ids,
        }
    }
}

type Lane = (CollectiveKind, Axes);

struct Open {
    lane: Lane,
    nodes: Vec<NodeId>,
    bytes: usize,
}

/// Gathers that can start at any time, and the next such bucket of the lane.
struct Fetch {
    nodes: Vec<NodeId>,
    bytes: usize,
    next: Option<usize>,
}

struct Orderer<'a> {
    analysis: &'a Analysis,
    sharded: &'a Sharded,
    turns: Vec<Turn>,
    done: Vec<bool>,
    open: Vec<Open>,
    /// For each partial sum, the users that bring it nearer to its reduction, and the reductions.
    followers: FxHashMap<NodeId, SmallVec<NodeId, 1>>,
    /// Followers whose operand is done.
    due: Vec<NodeId>,
    limits: FxHashMap<Lane, usize>,
}

/// `urgent` are the outputs that the host waits for. Without `overlap` nothing is fetched ahead, which saves memory.
pub fn order(analysis: &Analysis, sharded: &Sharded, urgent: &[usize], overlap: bool) -> Vec<Turn> {
    let graph = &sharded.graph;
    let is_eager = graph.descendants(|id, node| node.op.is_product() || sharded.lane(id).is_some());
    let mut is_output = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| is_output[output.index()] = true);
    let (done, (followers, limits, due)) = (vec![false; graph.nodes.len()], Default::default());
    let mut orderer = Orderer { analysis, sharded, turns: vec![], done, open: vec![], followers, due, limits };
    let is_partial = |id: &NodeId| sharded.placements[id.index()].partial.is_some();
    for (id, node) in graph.iter() {
        if let Some(lane) = sharded.lane(id) {
            *orderer.limits.entry(lane).or_default() += sharded.exchanged_bytes(id);
        }
        // Burn reshapes a weight's gradient only at the end of backward, which would hold all of them back.
        if node.inputs.iter().all(is_partial) && sharded.lane(id).is_none_or(|lane| lane.0 != CollectiveKind::AllGather)
        {
            node.inputs.iter().for_each(|&input| orderer.followers.entry(input).or_default().push(id));
        }
    }
    orderer.limits.values_mut().for_each(|total| *total = BUCKET_BYTES.min(*total / BUCKETS[usize::from(!overlap)]));

    let (mut fetches, fetch_of) = orderer.fetches(&is_eager);
    for (id, node) in graph.iter() {
        if let Some(&at) = fetch_of.get(&id) {
            for at in [Some(at), fetches[at].next.filter(|_| overlap)].into_iter().flatten() {
                let nodes = std::mem::take(&mut fetches[at].nodes);
                nodes.iter().for_each(|&gather| orderer.need(graph[gather].inputs[0]));
                orderer.send(nodes);
            }
        } else if let Some((kind, _)) = sharded.lane(id) {
            orderer.need(node.inputs[0]);
            if kind == CollectiveKind::AllGather {
                orderer.enqueue(id);
            }
        } else if is_eager[id.index()] || is_output[id.index()] {
            orderer.need(id);
        }
        orderer.follow();
        urgent.iter().map(|&output| graph.outputs[output]).filter(|&x| x == id).for_each(|x| orderer.need(x));
    }
    graph.outputs.iter().for_each(|&output| orderer.need(output));
    orderer.turns
}

impl Sharded {
    fn lane(&self, id: NodeId) -> Option<Lane> {
        if let Some(Reshard::Exchange(kind, axes, _)) = self.reshard(id) { Some((kind, axes)) } else { None }
    }

    /// The size of the larger side of a reshard.
    pub fn exchanged_bytes(&self, id: NodeId) -> usize {
        self.bytes(id).max(self.bytes(self.graph[id].inputs[0]))
    }
}

impl Orderer<'_> {
    /// The buckets of the gathers whose operands wait for nothing, and the bucket of each gather.
    fn fetches(&self, is_eager: &[bool]) -> (Vec<Fetch>, FxHashMap<NodeId, usize>) {
        let (mut fetches, mut fetch_of) = (Vec::<Fetch>::new(), FxHashMap::default());
        let mut latest: FxHashMap<Lane, usize> = FxHashMap::default();
        for (id, node) in self.sharded.graph.iter() {
            let Some(lane @ (CollectiveKind::AllGather, _)) = self.sharded.lane(id) else { continue };
            if is_eager[node.inputs[0].index()] {
                continue;
            }
            let bytes = self.sharded.bytes(id);
            if latest.get(&lane).is_none_or(|&at| fetches[at].bytes + bytes > self.limits[&lane]) {
                if let Some(full) = latest.insert(lane, fetches.len()) {
                    fetches[full].next = Some(fetches.len());
                }
                fetches.push(Fetch { nodes: vec![], bytes: 0, next: None });
            }
            let at = latest[&lane];
            fetches[at].nodes.push(id);
            fetches[at].bytes += bytes;
            fetch_of.insert(id, at);
        }
        (fetches, fetch_of)
    }

    /// Does all that `id` still waits for.
    fn need(&mut self, id: NodeId) {
        let mut stack = vec![id];
        while let Some(&id) = stack.last() {
            let missing = self.sharded.graph[id].inputs.iter().find(|input| !self.done[input.index()]);
            if self.done[id.index()] {
                stack.pop();
            } else if let Some(&input) = missing {
                stack.push(input);
            } else if let Some(at) =
                self.sharded.lane(id).and_then(|lane| self.open.iter().position(|o| o.lane == lane))
            {
                let nodes = self.open.remove(at).nodes;
                self.send(nodes);
            } else {
                self.turns.push(Turn::Compute(id));
                self.completed(id);
            }
            self.follow();
        }
    }

    fn completed(&mut self, id: NodeId) {
        self.done[id.index()] = true;
        if self.sharded.placements[id.index()].partial.is_some() {
            self.due.extend(self.followers.remove(&id).into_iter().flatten());
        }
    }

    /// Takes each finished partial sum as far as it can go.
    fn follow(&mut self) {
        while let Some(id) = self.due.pop() {
            if self.sharded.lane(id).is_some() {
                self.enqueue(id);
            } else if !self.done[id.index()] && self.sharded.graph[id].inputs.iter().all(|x| self.done[x.index()]) {
                self.turns.push(Turn::Compute(id));
                self.completed(id);
            }
        }
    }

    fn enqueue(&mut self, id: NodeId) {
        let Some(lane) = self.sharded.lane(id) else { return };
        // The next layer waits for an activation, so it leaves alone and at once.
        if self.analysis.is_activation(self.sharded.origins[id.index()]) {
            return self.send(vec![id]);
        }
        let at = self.open.iter().position(|open| open.lane == lane).unwrap_or_else(|| {
            self.open.push(Open { lane, nodes: vec![], bytes: 0 });
            self.open.len() - 1
        });
        self.open[at].nodes.push(id);
        self.open[at].bytes += self.sharded.exchanged_bytes(id);
        if self.open[at].bytes >= self.limits[&lane] {
            let nodes = self.open.remove(at).nodes;
            self.send(nodes);
        }
    }

    fn send(&mut self, nodes: Vec<NodeId>) {
        if !nodes.is_empty() {
            self.turns.push(Turn::Bucket(nodes.clone()));
            nodes.into_iter().for_each(|id| self.completed(id));
        }
    }
}
