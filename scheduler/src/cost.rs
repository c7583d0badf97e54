//! The cost model: the time and the memory of a sharded graph, without fusing it. Both are the first member's.

use std::collections::BTreeMap;

use burn_mesh_ir::{Axes, CollectiveKind, NodeId, Op};

use crate::order::Turn;
use crate::prepare::Prepared;
use crate::reshard::Reshard;
use crate::shard::Sharded;

/// A tensor that kernels store is written once, and read about twice.
const TRIPS: f64 = 3.0;
/// The part of a step's work that gradients and weights can travel beside.
const HIDING: f64 = 0.7;

/// What one member and its links can do while the device is its alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// Of matrix products in the mesh's precision, per second.
    pub flops: f64,
    /// Bytes per second that a fused kernel reads and writes.
    pub memory: f64,
    /// Seconds for the smallest kernel.
    pub launch: f64,
    /// Bytes per second that a member sends in a collective.
    pub link: f64,
    /// Seconds for the smallest collective between two members.
    pub latency: f64,
    /// How many members can work at full speed at once. It is 1 for members of one GPU.
    pub devices: usize,
}

impl Rates {
    /// How many times slower each of `members` is for sharing a device.
    pub fn crowding(&self, members: usize) -> f64 {
        (members as f64 / self.devices as f64).max(1.0)
    }
}

/// The collectives of one kind along the same axes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub calls: usize,
    /// What one member sends.
    pub bytes: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub seconds: f64,
    /// Near what the arena will be.
    pub temporaries: usize,
    /// The temporaries that are held at the peak.
    pub at_peak: Vec<NodeId>,
    pub largest_bucket: usize,
    pub traffic: BTreeMap<(CollectiveKind, Axes), Traffic>,
}

pub fn cost(prepared: &Prepared, sharded: &Sharded, turns: &[Turn], overlap: bool, rates: &Rates) -> Cost {
    let (graph, mut cost) = (&sharded.graph, Cost::default());
    let lives = lives(prepared, sharded, turns);
    let (mut work, mut awaited, mut beside) = (0.0, 0.0, 0.0);
    for turn in turns {
        match turn {
            &Turn::Compute(id) => {
                let bytes = lives[id.index()].map(|_| sharded.bytes(id) as f64);
                work += if let (true, &[lhs, rhs]) = (graph[id].op.is_product(), &graph[id].inputs[..]) {
                    let shape =
                        |x: NodeId| sharded.placements[x.index()].local_shape(&graph[x].ty.shape, &sharded.grid, 0);
                    let flops = graph[id].op.flops([&shape(lhs), &shape(rhs), &shape(id)]);
                    let moved = [lhs, rhs, id].map(|x| sharded.bytes(x) as f64).iter().sum::<f64>();
                    rates.launch + (flops / rates.flops).max(moved / rates.memory)
                } else {
                    bytes.map_or(0.0, |bytes| rates.launch + TRIPS * bytes / rates.memory)
                };
            }
            Turn::Bucket(ids) => {
                let Some(Reshard::Exchange(kind, axes, _)) = sharded.reshard(ids[0]) else { continue };
                let ranks = sharded.grid.extent(axes) as f64;
                let rounds = if matches!(kind, CollectiveKind::AllReduce(_)) { 2.0 } else { 1.0 };
                let whole: usize = ids.iter().map(|&id| sharded.exchanged_bytes(id)).sum();
                let bytes = rounds * (ranks - 1.0) / ranks * whole as f64;
                cost.largest_bucket = cost.largest_bucket.max(whole);
                let traffic = cost.traffic.entry((kind, axes)).or_default();
                *traffic = Traffic { calls: traffic.calls + 1, bytes: traffic.bytes + bytes };
                let is_awaited = !overlap || prepared.analysis.is_activation(sharded.origins[ids[0].index()]);
                *(if is_awaited { &mut awaited } else { &mut beside }) +=
                    rates.latency * ranks.log2() + ids.len() as f64 * rates.launch + bytes / rates.link;
            }
        }
    }
    // Members that share a device also do their exchanges on it.
    let crowding = rates.crowding(sharded.grid.members());
    let hidden = if crowding > 1.0 { 0.0 } else { HIDING * f64::min(work, beside) };
    cost.seconds = crowding * (work + awaited + beside - hidden);

    let mut is_kept = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| is_kept[graph.under_views(output).index()] = true);
    let mut change = vec![0isize; turns.len() + 1];
    for (id, [first, last]) in
        graph.ids().filter_map(|id| Some((id, lives[id.index()].filter(|_| !is_kept[id.index()])?)))
    {
        change[first] += sharded.bytes(id) as isize;
        change[last + 1] -= sharded.bytes(id) as isize;
        cost.at_peak.push(id);
    }
    let held = change.iter().scan(0, |held, change| {
        *held += change;
        Some(*held as usize)
    });
    let (peak, when) = held.zip(0..).max().unwrap_or_default();
    cost.at_peak.retain(|id| lives[id.index()].is_some_and(|[first, last]| (first..=last).contains(&when)));
    cost.temporaries = peak;
    cost
}

/// The first and the last turn of each node that is sure to be stored, inputs aside. What lives only between two
/// products or collectives mostly stays in one kernel's registers.
fn lives(prepared: &Prepared, sharded: &Sharded, turns: &[Turn]) -> Vec<Option<[usize; 2]>> {
    let graph = &sharded.graph;
    let is_call = |id: NodeId| graph[id].op.is_product() || matches!(sharded.reshard(id), Some(Reshard::Exchange(..)));
    let is_view = |id: NodeId| graph[id].op.is_view() || matches!(graph[id].op, Op::Reshard(_)) && !is_call(id);
    let (mut first, mut calls) = (vec![0; graph.nodes.len()], vec![0]);
    for (at, turn) in turns.iter().enumerate() {
        turn.nodes().iter().for_each(|id| first[id.index()] = at);
        calls.push(calls[at] + usize::from(is_call(turn.nodes()[0])));
    }
    let (mut last, mut is_wanted) = (first.clone(), vec![false; graph.nodes.len()]);
    graph.outputs.iter().for_each(|output| is_wanted[output.index()] = true);
    let mut lives = vec![None; graph.nodes.len()];
    for (id, node) in graph.iter().rev().filter(|(_, node)| !node.inputs.is_empty()) {
        let i = id.index();
        let is_root = is_call(id) || !is_view(id) && (is_wanted[i] || prepared.roots[sharded.origins[i].index()]);
        if is_root && (is_wanted[i] || calls[last[i] + 1] > calls[first[i]]) {
            lives[i] = Some([first[i], last[i]]);
        }
        for input in &node.inputs {
            last[input.index()] = last[input.index()].max(if is_root { first[i] } else { last[i] });
            is_wanted[input.index()] |= is_call(id) || is_view(id) && is_wanted[i];
        }
    }
    lives
}
