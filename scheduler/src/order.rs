//! Orders a sharded graph: work stays as the program wrote it, and reductions leave in buckets as soon as
//! their operands exist, so that they run beside the rest of backward.

use burn_mesh_ir::{Axes, CollectiveKind, NodeId};

use crate::reshard::Reshard;
use crate::shard::Sharded;

/// A bucket is sent once it holds this much, or a quarter of all that is reduced if that is less.
const BUCKET_BYTES: usize = 32 << 20;

/// What happens next, on every member.
pub enum Turn {
    Compute(NodeId),
    /// Reshards of one kind along the same axes.
    Bucket(Vec<NodeId>),
}

struct Open {
    key: (CollectiveKind, Axes),
    nodes: Vec<NodeId>,
    bytes: usize,
}

struct Orderer<'a> {
    sharded: &'a Sharded,
    turns: Vec<Turn>,
    done: Vec<bool>,
    open: Vec<Open>,
    /// For each node, the reductions of it.
    reductions: Vec<Vec<NodeId>>,
    limit: usize,
}

/// `urgent` are the nodes that the host waits for.
pub fn order(sharded: &Sharded, urgent: &[NodeId]) -> Vec<Turn> {
    let graph = &sharded.graph;
    let mut reductions = vec![Vec::new(); graph.nodes.len()];
    let mut total = 0;
    for id in graph.ids() {
        if matches!(sharded.reshard(id), Some(Reshard::Exchange(kind, ..)) if kind != CollectiveKind::AllGather) {
            reductions[graph[id].inputs[0].index()].push(id);
            total += graph[id].ty.bytes();
        }
    }
    let (done, limit) = (vec![false; graph.nodes.len()], BUCKET_BYTES.min(total / 4));
    let mut orderer = Orderer { sharded, turns: vec![], done, open: vec![], reductions, limit };
    for (id, node) in graph.iter() {
        if orderer.done[id.index()] {
            continue;
        }
        node.inputs.iter().for_each(|&input| orderer.finish(input));
        match sharded.reshard(id) {
            Some(Reshard::Exchange(CollectiveKind::AllGather, ..)) => orderer.enqueue(id),
            Some(Reshard::Exchange(..)) => {}
            _ => {
                orderer.turns.push(Turn::Compute(id));
                orderer.completed(id);
            }
        }
        for &wanted in urgent {
            orderer.finish(wanted);
        }
    }
    graph.outputs.iter().for_each(|&output| orderer.finish(output));
    orderer.turns
}

impl Orderer<'_> {
    fn completed(&mut self, id: NodeId) {
        self.done[id.index()] = true;
        std::mem::take(&mut self.reductions[id.index()]).into_iter().for_each(|reduction| self.enqueue(reduction));
    }

    fn enqueue(&mut self, id: NodeId) {
        let Some(Reshard::Exchange(kind, axes, _)) = self.sharded.reshard(id) else { return };
        let at = self.open.iter().position(|open| open.key == (kind, axes)).unwrap_or_else(|| {
            self.open.push(Open { key: (kind, axes), nodes: vec![], bytes: 0 });
            self.open.len() - 1
        });
        self.open[at].nodes.push(id);
        self.open[at].bytes += self.sharded.graph[id].ty.bytes();
        if self.open[at].bytes >= self.limit {
            self.send(at);
        }
    }

    /// Sends the bucket that `id` waits in, if any.
    fn finish(&mut self, id: NodeId) {
        if !self.done[id.index()]
            && let Some(at) = self.open.iter().position(|open| open.nodes.contains(&id))
        {
            self.send(at);
        }
    }

    fn send(&mut self, at: usize) {
        let nodes = self.open.remove(at).nodes;
        self.turns.push(Turn::Bucket(nodes.clone()));
        nodes.into_iter().for_each(|id| self.completed(id));
    }
}
