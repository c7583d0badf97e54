//! From a request to a plan, or to the reason why there is none.

use burn_mesh_ir::NodeId;

use crate::choose::choose;
use crate::watch::{Watch, show, unwatched};
use crate::{Pin, Plan, Report, Request, Room, Settings, Standing};

/// A plan, and what its inputs and outputs mean to the trace.
///
/// The plan's inputs are the request's, and then the fault word if it needs that. It may want them elsewhere than
/// they lie, and has an empty tensor in the place of an upload that it does not read.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub plan: Plan,
    /// One for each of the plan's first outputs.
    pub results: Vec<Outcome>,
    /// The output that holds the new fault word, if the plan checks an index.
    pub fault: Option<usize>,
    pub report: Report,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The node of the request that this output holds.
    pub node: NodeId,
    pub standing: Standing,
    /// Its own, or that of the input which it replaces.
    pub pin: Option<Pin>,
}

/// No plan fits.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Of the plan that came nearest.
    pub report: Report,
    /// If the request updates weights: each node that replaces state, with the slot of that state.
    pub updates: Vec<(NodeId, usize)>,
}

pub fn schedule(request: &Request, settings: &Settings, room: Room, watch: Watch) -> Result<Schedule, Box<Refusal>> {
    let choice = choose(request, settings, room, watch);
    let (report, trial) = (Report::new(&choice, settings, room), choice.trial);
    let (prepared, sharded) = (&trial.prepared, &trial.sharded);
    if !choice.fits {
        let [_, trains] = prepared.analysis.training();
        let replacing = prepared.results.iter().zip(&prepared.analysis.replaced).filter(|_| trains);
        let updates = replacing.filter_map(|(result, slot)| Some((result.node, (*slot)?))).collect();
        return Err(Box::new(Refusal { report, updates }));
    }
    show(watch, "shard", &sharded.graph);
    let others = (1..trial.layout.members()).map(|member| trial.program_of(member, settings));
    let programs = trial.program.clone().into_iter().chain(others).collect();
    let plan = Plan { programs, inputs: sharded.inputs.clone(), outputs: sharded.outputs.clone() };
    Ok(Schedule { plan, results: prepared.results.clone(), fault: prepared.fault, report })
}

/// What `schedule` would choose. It builds only one member's program, so the size of the mesh hardly matters.
pub fn explain(request: &Request, settings: &Settings, room: Room) -> Report {
    Report::new(&choose(request, settings, room, &mut unwatched), settings, room)
}
