//! One way to run a request, worked out far enough to weigh it against the others.

use std::rc::Rc;

use burn_mesh_ir::Op;

use crate::convolve::convolve;
use crate::cost::{Cost, cost};
use crate::order::{Turn, order};
use crate::prepare::Prepared;
use crate::recompute::Recompute;
use crate::shard::{Sharded, shard};
use crate::watch::{pass, unwatched};
use crate::{ALIGN, Layout, Precision, Program, Role, Room, Settings, Stored, fuse, localize, program};

/// A tensor is large, and stored split whatever it is for, at this fraction of the cap.
const LARGE_PER_CAP: usize = 64;
/// Moving a tensor between layouts goes through the host: bytes per second, and seconds for the smallest.
const MOVE: (f64, f64) = (4e9, 1e-4);

/// What a plan gives up to save memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thrift {
    pub recompute: Recompute,
    /// Whether collectives run beside other work, which holds their buffers for longer.
    pub overlap: bool,
}

/// The bytes that the first member holds during a plan, by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub weights: usize,
    /// Optimizer state, gradients that are kept, and whatever else is neither a weight nor has the batch.
    pub state: usize,
    /// The batch, and activations that are kept for another plan.
    pub batch: usize,
    pub temporaries: usize,
}

impl Footprint {
    pub fn total(&self) -> usize {
        self.weights + self.state + self.batch + self.temporaries
    }
}

pub struct Trial {
    pub layout: Layout,
    pub thrift: Thrift,
    pub prepared: Rc<Prepared>,
    pub sharded: Sharded,
    turns: Vec<Turn>,
    pub cost: Cost,
    /// An estimate until there is a program.
    pub footprint: Footprint,
    /// The first member's.
    pub program: Option<Program>,
}

impl Trial {
    pub fn new(prepared: Rc<Prepared>, layout: Layout, thrift: Thrift, settings: &Settings, room: &Room) -> Self {
        let sharded = shard(&prepared.analysis, layout, room.cap / LARGE_PER_CAP);
        let turns = order(&prepared.analysis, &sharded, &prepared.urgent, thrift.overlap);
        let cost = cost(&prepared, &sharded, &turns, thrift.overlap, &settings.rates);
        let footprint = footprint(&sharded, &prepared.analysis.replaced, cost.temporaries);
        Self { layout, thrift, prepared, sharded, turns, cost, footprint, program: None }
    }

    /// Builds the first member's program, which makes the footprint exact.
    pub fn settle(&mut self, settings: &Settings) {
        if self.program.is_none() {
            let program = self.program_of(0, settings);
            self.footprint = footprint(&self.sharded, &program.takes_over, program.arena_bytes);
            self.program = Some(program);
        }
    }

    pub fn program_of(&self, member: usize, settings: &Settings) -> Program {
        let (analysis, sharded) = (&self.prepared.analysis, &self.sharded);
        let local = pass(&mut unwatched, "localize", localize::localize(sharded, &self.turns, member));
        let local = pass(&mut unwatched, "convolve", convolve(local, settings.convolves));
        let inputs = analysis.inputs.iter().zip(&sharded.inputs);
        let dying: Vec<_> = inputs.map(|(input, stored)| input.dying.then(|| stored.shard_bytes(member))).collect();
        let fused = fuse::fuse(&local, settings.precision == Precision::Tf32);
        let (urgent, overlap) = (&self.prepared.urgent, self.thrift.overlap);
        program::program(fused, &sharded.grid, member, &dying, &analysis.replaced, urgent, overlap)
    }

    /// The seconds that it takes to bring the inputs from where they lie.
    pub fn moving(&self) -> f64 {
        let analysis = &self.prepared.analysis;
        let seconds = |id| {
            let Op::Input(slot) = analysis.graph[id].op else { return None };
            let home = analysis.inputs[slot as usize].home.as_ref().filter(|_| !analysis.is_misplaced(id))?;
            (!home.serves_as(&self.sharded.inputs[slot as usize])).then(|| home.ty.bytes() as f64 / MOVE.0 + MOVE.1)
        };
        analysis.graph.ids().filter_map(seconds).sum()
    }

    /// The first member's share of the weights, stored or not.
    pub fn weight_bytes(&self) -> usize {
        let (analysis, sharded) = (&self.prepared.analysis, &self.sharded);
        let nodes = sharded.graph.iter().filter(|(id, node)| {
            !matches!(node.op, Op::Reshard(_)) && analysis.is_first_weight(sharded.origins[id.index()])
        });
        nodes.map(|(id, _)| sharded.bytes(id)).sum()
    }
}

fn footprint(sharded: &Sharded, takes_over: &[Option<usize>], temporaries: usize) -> Footprint {
    let bytes = |stored: &Stored| stored.shard_bytes(0).next_multiple_of(ALIGN);
    let is_new =
        |(output, input): &(&Stored, &Option<usize>)| input.is_none_or(|x| bytes(&sharded.inputs[x]) != bytes(output));
    let outputs = sharded.outputs.iter().zip(takes_over).filter(is_new).map(|(output, _)| output);
    let mut footprint = Footprint { temporaries, ..Footprint::default() };
    for stored in sharded.inputs.iter().chain(outputs) {
        *match stored.role {
            Role::Weight { .. } => &mut footprint.weights,
            Role::Other => &mut footprint.state,
            Role::Batch(_) => &mut footprint.batch,
        } += bytes(stored);
    }
    footprint
}
