//! The passes that come before a layout is chosen.

use burn_mesh_ir::{Graph, NodeId, Op};

use crate::guard::{Fault, guard};
use crate::precision::{narrow_outputs, products_in_bf16};
use crate::rebuild::prune;
use crate::recompute::{Recompute, recompute};
use crate::shard::Analysis;
use crate::simplify::{simplify, simplify_trace};
use crate::watch::{Watch, pass};
use crate::{Input, Outcome, Precision, Request, Settings, fuse, state};

/// A request as one graph that is ready to be sharded.
pub struct Prepared {
    /// Its inputs are the request's, and then the fault word if the graph needs it.
    pub analysis: Analysis,
    /// One for each of the first outputs.
    pub results: Vec<Outcome>,
    /// The output that holds the new fault word.
    pub fault: Option<usize>,
    /// The outputs that the host waits for.
    pub urgent: Vec<usize>,
    /// Marks the nodes that fusion is likely to store.
    pub roots: Vec<bool>,
}

impl Prepared {
    /// Computes `kept`, and recomputes nothing.
    pub fn new(request: &Request, kept: &[NodeId], settings: &Settings, watch: Watch) -> Self {
        let read = request.read.and_then(|read| kept.iter().position(|&node| node == read));
        let graph = pass(watch, "keep", prune(&Graph { nodes: request.graph.nodes.clone(), outputs: kept.into() }));
        let mut replaced = state::replaced_inputs(&graph, &request.inputs);
        let guarded = guard(&graph, &request.inputs, &replaced, read.map(|read| graph.outputs[read]));
        let fault = guarded.raises.then_some(kept.len());
        let mut graph = pass(watch, "simplify", simplify_trace(&guarded.graph));
        if settings.precision == Precision::Bf16 {
            graph = simplify(&products_in_bf16(&graph));
            narrow_outputs(&mut graph, read);
            graph = pass(watch, "precision", prune(&graph));
        }

        let outcome = |((&node, standing), replaced): ((&NodeId, _), &Option<usize>)| {
            let own = request.pins.iter().find(|(pinned, _)| *pinned == node).map(|(_, pin)| *pin);
            Outcome { node, standing, pin: own.or_else(|| request.inputs[(*replaced)?].pin) }
        };
        let results: Vec<_> = kept.iter().zip(guarded.standings).zip(&replaced).map(outcome).collect();
        let mut pins: Vec<_> = results.iter().map(|result| result.pin).collect();
        pins.resize(graph.outputs.len(), None);
        replaced.resize(graph.outputs.len(), None);
        let mut inputs = request.inputs.clone();
        if graph.nodes.iter().any(|node| node.op == Op::Input(inputs.len() as u32)) {
            inputs.push(Input::new(Fault::word()));
        }
        let urgent = read.into_iter().flat_map(|read| [Some(read), fault]).flatten().collect();
        let analysis = Analysis::new(&graph, &inputs, &replaced, &pins, settings.members);
        Self { roots: roots(&analysis), analysis, results, fault, urgent }
    }

    pub fn recomputing(&self, level: Recompute, settings: &Settings, watch: Watch) -> Self {
        let Analysis { inputs, replaced, pins, .. } = &self.analysis;
        let graph = pass(watch, "recompute", recompute(&self.analysis, level));
        let analysis = Analysis::new(&graph, inputs, replaced, pins, settings.members);
        let (results, urgent) = (self.results.clone(), self.urgent.clone());
        Self { roots: roots(&analysis), analysis, results, fault: self.fault, urgent }
    }
}

fn roots(analysis: &Analysis) -> Vec<bool> {
    let graph = &analysis.graph;
    let mut in_memory = vec![false; graph.nodes.len()];
    let operands = graph.ids().filter(|&id| analysis.is_product(id)).flat_map(|id| &graph[id].inputs);
    operands.chain(&graph.outputs).for_each(|&id| in_memory[graph.under_views(id).index()] = true);
    fuse::worth_storing(graph, in_memory)
}
