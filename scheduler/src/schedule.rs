//! The passes, in order.

use burn_mesh_ir::{Graph, Grid, NodeId, Op, Placement, Type};

use crate::guard::{Fault, guard};
use crate::order::order;
use crate::precision::{narrow_outputs, products_in_bf16};
use crate::rebuild::prune;
use crate::simplify::simplify;
use crate::{Input, Plan, Precision, Request, Settings, Stored, fuse, keep, localize, program, shard, state};

/// A plan, and what its inputs and outputs mean to the trace.
///
/// The plan's inputs are the request's and then the fault word.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub plan: Plan,
    /// One for each of the plan's first outputs.
    pub results: Vec<Outcome>,
    /// The output that holds the new fault word, if the plan checks an index.
    pub fault: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The node of the request that this output holds.
    pub node: NodeId,
    /// It is wrong if the fault word is set.
    pub doubtful: bool,
}

/// Plans a request. `watch` is shown each graph on the way, under the name of the pass that made it.
pub fn schedule(request: &Request, settings: &Settings, watch: &mut dyn FnMut(&str, &Graph)) -> Schedule {
    let mut pass = |name: &str, graph: Graph| {
        debug_assert_eq!(burn_mesh_ir::check(&graph).err().map(|error| error.to_string()), None, "after {name}");
        watch(name, &graph);
        graph
    };
    let kept = keep::keep(request);
    let read = request.read.and_then(|read| kept.iter().position(|&node| node == read));
    let graph = pass("keep", prune(&Graph { nodes: request.graph.nodes.clone(), outputs: kept.clone() }));
    let replaced = state::replaced_inputs(&graph, &request.inputs);
    let guarded = guard(&graph, &request.inputs, &replaced, read.map(|read| graph.outputs[read]));
    let fault = guarded.raises.then_some(kept.len());
    let mut graph = pass("simplify", simplify(&simplify(&guarded.graph)));
    if settings.precision == Precision::Bf16 {
        graph = simplify(&products_in_bf16(&graph));
        narrow_outputs(&mut graph, read);
        graph = pass("precision", prune(&graph));
    }

    let word = Input { ty: Fault::word(), placement: Some(Placement::default()), dying: false, doubtful: false };
    let inputs: Vec<Input> = request.inputs.iter().cloned().chain([word]).collect();
    let mut is_state = vec![false; inputs.len()];
    replaced.iter().flatten().for_each(|&slot| is_state[slot] = true);
    let grid = Grid(vec![settings.members]);
    let mut sharded = shard::shard(&graph, &inputs, &is_state, &grid);
    sharded.graph = pass("shard", sharded.graph);
    let urgent: Vec<usize> = read.into_iter().flat_map(|read| [Some(read), fault]).flatten().collect();
    let turns = order(&sharded, &urgent.iter().map(|&output| sharded.graph.outputs[output]).collect::<Vec<_>>());

    let stored =
        |ty: &Type, placement: &Placement| Stored { ty: ty.clone(), placement: placement.clone(), grid: grid.clone() };
    let mut plan_inputs: Vec<_> =
        inputs.iter().map(|x| stored(&x.ty, &x.placement.clone().unwrap_or_default())).collect();
    for (id, node) in sharded.graph.iter() {
        if let Op::Input(slot) = node.op {
            plan_inputs[slot as usize].placement = sharded.placements[id.index()].clone();
        }
    }
    let outputs =
        sharded.graph.outputs.iter().map(|&id| stored(&sharded.graph[id].ty, &sharded.placements[id.index()]));
    let programs = (0..grid.members()).map(|member| {
        let local = pass("localize", localize::localize(&sharded, &turns, &grid, member));
        let dying: Vec<_> =
            inputs.iter().zip(&plan_inputs).map(|(x, at)| x.dying.then(|| at.shard_bytes(member))).collect();
        program::program(
            fuse::fuse(&local, settings.precision == Precision::Tf32),
            &grid,
            member,
            &dying,
            &replaced,
            &urgent,
        )
    });
    let plan = Plan { programs: programs.collect(), outputs: outputs.collect(), inputs: plan_inputs };
    let results = kept.into_iter().zip(guarded.doubtful).map(|(node, doubtful)| Outcome { node, doubtful }).collect();
    Schedule { plan, results, fault }
}
