//! Chooses the layout, and what to give up for memory: the fastest plan that fits.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::keep::keep;
use crate::prepare::Prepared;
use crate::recompute::Recompute;
use crate::shard::Totals;
use crate::trial::{Footprint, Thrift, Trial};
use crate::watch::{Watch, unwatched};
use crate::{Layout, Pin, Request, Role, Room, Settings, Stored};

/// Each round is tried only if nothing fits in those before it.
const ROUNDS: [Thrift; 6] = [
    Thrift { recompute: Recompute::Nothing, overlap: true },
    Thrift { recompute: Recompute::Nothing, overlap: false },
    Thrift { recompute: Recompute::Maps, overlap: true },
    Thrift { recompute: Recompute::Attention, overlap: true },
    Thrift { recompute: Recompute::Layers, overlap: true },
    Thrift { recompute: Recompute::Layers, overlap: false },
];

/// The fraction of the cap that is left for the memory manager's rounding, where any plan leaves it.
const SLACK_PER_CAP: usize = 20;
/// An estimate of temporaries may be so much too high.
const MOST_OVERESTIMATE: f64 = 1.25;
/// Weights leave their layout only for one that is this much faster.
const WORTH_MOVING: f64 = 1.2;
/// Twice the members have to be this much faster.
const WORTH_DOUBLING: f64 = 1.03;
/// Overlap holds a gather and a reduction beyond those that are in use.
const BUCKETS_IN_FLIGHT: usize = 2;
/// Beside a weight, training keeps its gradient and Adam's two moments.
const STATE_PER_WEIGHT: usize = 3;

/// What a plan should leave room for. Each is given up only if no plan can.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Foresight {
    /// Until an update is seen, a forward pass may be the start of training.
    Training,
    /// The backward pass that follows a forward pass, and the slack.
    Backward,
    Nothing,
}

/// Why a layout was not chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// It takes so many seconds, or at least so many.
    Slower { seconds: f64, is_bound: bool },
    /// It is faster, but not by enough to move the weights or to use more members.
    NotWorthIt { seconds: f64 },
    /// It needs so many bytes of each member, of which some are only foreseen.
    TooLarge { bytes: usize, foreseen: usize },
}

pub struct Choice {
    /// If nothing fits, the one that came nearest.
    pub trial: Trial,
    pub fits: bool,
    pub rivals: Vec<(Layout, Loss)>,
}

struct Search<'a> {
    request: &'a Request,
    settings: &'a Settings,
    room: Room,
    /// `None` where a level changes nothing.
    prepared: BTreeMap<Recompute, Option<Rc<Prepared>>>,
    base: Rc<Prepared>,
    totals: Totals,
    trials: BTreeMap<(usize, Layout), Trial>,
    losses: BTreeMap<Layout, Loss>,
    /// Whether an update has written the weights, and whether this plan is one.
    was_trained: bool,
    trains: bool,
}

pub fn choose(request: &Request, settings: &Settings, room: Room, watch: Watch) -> Choice {
    let kept = keep(request, Recompute::Nothing);
    let base = Rc::new(Prepared::new(request, &kept, settings, watch));
    let [was_trained, trains] = base.analysis.training();
    let prepared = BTreeMap::from([(Recompute::Nothing, Some(base.clone()))]);
    let (trials, losses) = Default::default();
    let mut search = Search {
        request,
        settings,
        room,
        prepared,
        totals: base.analysis.totals(),
        base,
        trials,
        losses,
        was_trained,
        trains,
    };

    let fields = search.fields();
    let foresights = [Foresight::Training, Foresight::Backward, Foresight::Nothing];
    let winner = fields.iter().flat_map(|field| foresights.map(|foresight| (field, foresight))).find_map(
        |(field, foresight)| {
            (0..ROUNDS.len()).find_map(|round| Some((round, search.round(field, round, foresight, watch)?)))
        },
    );
    let key = winner.unwrap_or_else(|| search.nearest(&fields));
    let mut trial = search.trials.remove(&key).expect("the choice was tried");
    trial.settle(settings);
    let rivals = fields.concat().into_iter().filter_map(|layout| Some((layout, search.losses.remove(&layout)?)));
    let rivals = rivals.filter(|(layout, _)| *layout != trial.layout).collect();
    Choice { fits: trial.footprint.total() <= room.free(), trial, rivals }
}

impl Search<'_> {
    /// The layouts to weigh. The second list counts only if nothing in the first fits.
    fn fields(&self) -> Vec<Vec<Layout>> {
        let (analysis, members) = (&self.base.analysis, self.settings.members);
        if let Some(layout) = self.settings.layout {
            return vec![vec![layout]];
        }
        let mut pins = analysis.pins.iter().chain(analysis.inputs.iter().map(|input| &input.pin));
        let wants_all = pins.any(|pin| matches!(pin, Some(Pin::Split(_))));
        let mut rivals = Layout::rivals(members);
        rivals.retain(|layout| !wants_all || layout.members() == members);
        if analysis.has_products() {
            return vec![rivals];
        }
        // Lesser work goes where its tensors lie. New ones may be the weights of a large model, and are split.
        let home = self.home(|_| true).filter(|home| rivals.contains(home));
        vec![vec![home.unwrap_or(Layout { fsdp: members, ..Layout::ONE })], rivals]
    }

    /// The layout that holds the most bytes of the inputs whose role passes `test`.
    fn home(&self, test: impl Fn(Role) -> bool) -> Option<Layout> {
        let mut votes = BTreeMap::<Layout, usize>::new();
        for home in self.request.inputs.iter().filter_map(|input| input.home.as_ref()).filter(|home| test(home.role)) {
            *votes.entry(Layout::of(&home.grid)?).or_default() += home.ty.bytes();
        }
        votes.into_iter().max_by_key(|(_, bytes)| *bytes).map(|(layout, _)| layout)
    }

    /// The best of `field` that fits with the thrift of this round.
    fn round(&mut self, field: &[Layout], round: usize, foresight: Foresight, watch: Watch) -> Option<Layout> {
        let is_new = !(self.was_trained || self.trains || self.base.analysis.matrices.is_empty());
        if foresight == Foresight::Training && !is_new {
            return None;
        }
        // Weights that leave no room for training are split as far as they can be, in case it comes.
        let has_no_room = foresight == Foresight::Backward && is_new && self.settings.layout.is_none();
        let members = self.settings.members;
        let mut field: Vec<_> =
            field.iter().copied().filter(|it| !has_no_room || it.weight_parts() == members).collect();
        if round > 0 {
            field.retain(|&layout| self.may_gain(layout, round, foresight));
            field.sort_by_key(|&layout| self.trials[&(0, layout)].footprint.total());
        }
        let mut ranked: Vec<(f64, Layout)> = Vec::new();
        for layout in field {
            if let Some(loss) = self.bound(layout, &ranked) {
                self.losses.insert(layout, loss);
            } else if self.try_out(layout, round, watch) {
                let trial = &self.trials[&(round, layout)];
                let temporaries = (trial.footprint.temporaries as f64 / MOST_OVERESTIMATE) as usize;
                let hope = trial.footprint.total() - trial.footprint.temporaries + temporaries;
                if self.fits(round, layout, foresight, hope) {
                    ranked.push((self.score(&self.trials[&(round, layout)]), layout));
                } else if ROUNDS[round].recompute != Recompute::Nothing && round + 1 < ROUNDS.len() {
                    // Recomputing saves much the same under each layout, and the rest need more than this one.
                    break;
                }
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let at = ranked.iter().position(|&(_, layout)| {
            let trial = self.trials.get_mut(&(round, layout)).expect("it was tried out");
            trial.settle(self.settings);
            let need = trial.footprint.total();
            self.fits(round, layout, foresight, need)
        })?;
        let best = self.trials[&(round, ranked[at].1)].cost.seconds;
        for &(_, layout) in &ranked[at + 1..] {
            let seconds = self.trials[&(round, layout)].cost.seconds;
            let loss =
                if seconds < best { Loss::NotWorthIt { seconds } } else { Loss::Slower { seconds, is_bound: false } };
            self.losses.insert(layout, loss);
        }
        Some(ranked[at].1)
    }

    /// Two bounds spare most layouts of a large mesh from being worked out.
    fn bound(&self, layout: Layout, ranked: &[(f64, Layout)]) -> Option<Loss> {
        let (members, rates, Totals { weights, state, flops }) = (layout.members(), &self.settings.rates, self.totals);
        let bytes = (weights + state / layout.zero) / layout.weight_parts();
        let seconds = flops * rates.crowding(members) / members as f64 / rates.flops;
        if bytes > self.room.free() && self.base.analysis.has_products() {
            return Some(Loss::TooLarge { bytes, foreseen: 0 });
        }
        ranked.iter().any(|(score, _)| *score < seconds).then_some(Loss::Slower { seconds, is_bound: true })
    }

    /// Whether a later round could make a layout fit, by what the first one showed.
    fn may_gain(&self, layout: Layout, round: usize, foresight: Foresight) -> bool {
        let Some(trial) = self.trials.get(&(0, layout)) else { return false };
        let Footprint { batch, temporaries, .. } = trial.footprint;
        let most = match ROUNDS[round].recompute {
            Recompute::Nothing => BUCKETS_IN_FLIGHT * trial.cost.largest_bucket + temporaries / 4,
            _ => batch + temporaries + backward_temporaries(trial),
        };
        trial.footprint.total() + self.foreseen(trial, foresight) <= self.room.free() + most
    }

    /// Says whether there is such a trial: a round that would change nothing has none.
    fn try_out(&mut self, layout: Layout, round: usize, watch: Watch) -> bool {
        let thrift = ROUNDS[round];
        let prepared = self.prepare(thrift.recompute, watch);
        let prepared = match thrift.overlap {
            true => prepared,
            false if layout.members() == 1 => None,
            false if thrift.recompute == Recompute::Nothing => prepared,
            false => self.prepared.values().skip(1).flatten().last().cloned(),
        };
        let Some(prepared) = prepared else { return false };
        let (settings, room) = (self.settings, &self.room);
        self.trials.entry((round, layout)).or_insert_with(|| Trial::new(prepared, layout, thrift, settings, room));
        true
    }

    fn prepare(&mut self, level: Recompute, watch: Watch) -> Option<Rc<Prepared>> {
        if !self.prepared.contains_key(&level) {
            let kept = keep(self.request, level);
            let fresh = (!self.base.results.iter().map(|result| &result.node).eq(&kept))
                .then(|| Prepared::new(self.request, &kept, self.settings, watch));
            let prepared = fresh.as_ref().unwrap_or(&self.base).recomputing(level, self.settings, watch);
            let is_new = self.prepared.values().flatten().all(|other| other.analysis.graph != prepared.analysis.graph);
            self.prepared.insert(level, is_new.then(|| Rc::new(prepared)));
        }
        self.prepared[&level].clone()
    }

    /// Whether a trial that needs `need` bytes leaves what `foresight` asks for. If not, that is its loss.
    fn fits(&mut self, round: usize, layout: Layout, foresight: Foresight, need: usize) -> bool {
        let trial = &self.trials[&(round, layout)];
        let foreseen = self.foreseen(trial, foresight);
        let slack = if foresight == Foresight::Nothing { 0 } else { self.room.cap / SLACK_PER_CAP };
        let fits = need + foreseen + slack <= self.room.free();
        if !fits {
            self.losses.insert(layout, Loss::TooLarge { bytes: trial.footprint.total() + foreseen, foreseen });
        }
        fits
    }

    /// What later plans will need beyond this one's footprint.
    fn foreseen(&self, trial: &Trial, foresight: Foresight) -> usize {
        let (footprint, layout, weights) = (&trial.footprint, trial.layout, trial.weight_bytes());
        let backward = backward_temporaries(trial) + if has_tape(trial) { weights / layout.zero } else { 0 };
        match foresight {
            Foresight::Nothing => return 0,
            Foresight::Backward => return backward,
            Foresight::Training => {}
        }
        // Other tensors may be the rest of the model, whose layers are traced one at a time.
        let weights = weights + self.room.resident + self.room.waiting / layout.weight_parts();
        let training = weights + (STATE_PER_WEIGHT - usize::from(has_tape(trial))) * weights / layout.zero;
        backward + training.saturating_sub(footprint.weights + footprint.state + self.room.resident)
    }

    fn score(&self, trial: &Trial) -> f64 {
        let seconds = trial.cost.seconds * WORTH_DOUBLING.powf((trial.layout.members() as f64).log2());
        // The first update shows the whole step for the first time, and all later steps pay for a move.
        if self.trains && !self.was_trained {
            return seconds;
        }
        let leaves_home = self.home(Role::is_weight).is_some_and(|home| home != trial.layout);
        seconds * if leaves_home { WORTH_MOVING } else { 1.0 } + trial.moving()
    }

    /// The trial that needs least, with every saving tried on the most promising layout.
    fn nearest(&mut self, fields: &[Vec<Layout>]) -> (usize, Layout) {
        let least =
            |this: &Self| this.trials.iter().min_by_key(|(_, trial)| trial.footprint.total()).map(|(key, _)| *key);
        let most_split = fields.concat().into_iter().max_by_key(|layout| layout.weight_parts());
        let layout = least(self).map(|(_, layout)| layout).or(most_split).unwrap_or(Layout::ONE);
        for round in 0..ROUNDS.len() {
            self.try_out(layout, round, &mut unwatched);
        }
        least(self).unwrap_or((0, layout))
    }
}

/// Whether activations outlive the plan, as they do on Burn's tape, and it holds no backward pass of its own.
fn has_tape(trial: &Trial) -> bool {
    let is_activation = |stored: &&Stored| matches!(stored.role, Role::Batch(_));
    let earlier =
        trial.prepared.analysis.inputs.iter().filter(|input| input.dying).filter_map(|input| input.home.as_ref());
    trial.sharded.outputs.iter().filter(is_activation).count() > 1 && earlier.filter(is_activation).count() <= 1
}

/// What the backward pass of a forward pass will need: it has two products for each one.
fn backward_temporaries(trial: &Trial) -> usize {
    if has_tape(trial) { 2 * trial.footprint.temporaries } else { 0 }
}
