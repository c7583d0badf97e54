//! A choice as people read it: the plan on one screen, or why nothing fits.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use burn_mesh_ir::{Axes, CollectiveKind};

use crate::choose::{Choice, Loss};
use crate::cost::Traffic;
use crate::recompute::Recompute;
use crate::trial::{Footprint, Thrift};
use crate::{Layout, Precision, Role, Room, Settings};

/// How many lines each list gets.
const MOST_RIVALS: usize = 16;
const MOST_LISTED: usize = 4;

#[derive(Clone, Debug)]
pub struct Report {
    pub layout: Layout,
    /// The bytes that the fullest member needs for the plan's inputs, outputs and temporaries.
    pub need: usize,
    fits: bool,
    has_products: bool,
    settings: Settings,
    room: Room,
    thrift: Thrift,
    seconds: f64,
    footprint: Footprint,
    traffic: BTreeMap<(CollectiveKind, Axes), Traffic>,
    forced: Tally,
    largest: Tally,
    rivals: Vec<(Layout, Loss)>,
}

/// Things of one description, with their count and their bytes, the most bytes first.
type Tally = Vec<(String, usize, usize)>;

fn tally(items: impl Iterator<Item = (String, usize)>) -> Tally {
    let mut sums = BTreeMap::<String, (usize, usize)>::new();
    for (name, bytes) in items {
        let sum = sums.entry(name).or_default();
        *sum = (sum.0 + 1, sum.1 + bytes);
    }
    let mut tally: Tally = sums.into_iter().map(|(name, (count, bytes))| (name, count, bytes)).collect();
    tally.sort_by_key(|(.., bytes)| std::cmp::Reverse(*bytes));
    tally
}

impl Report {
    pub(crate) fn new(choice: &Choice, settings: &Settings, room: Room) -> Self {
        let trial = &choice.trial;
        let (analysis, sharded) = (&trial.prepared.analysis, &trial.sharded);
        let forced = sharded.forced.iter().map(|&(value, user)| {
            let ty = &sharded.graph[value].ty;
            (format!("{ty} for {}", analysis.graph[user].op), ty.bytes())
        });
        let new = sharded.outputs.iter().zip(&analysis.replaced).filter(|(_, old)| old.is_none()).map(|(new, _)| new);
        let stored = sharded.inputs.iter().chain(new).map(|stored| {
            let kind = match stored.role {
                Role::Weight { .. } => "weight",
                Role::Batch(_) => "batch",
                Role::Other => "stored",
            };
            (format!("{kind} {}", stored.ty), stored.shard_bytes(0))
        });
        let temporaries =
            trial.cost.at_peak.iter().map(|&id| (format!("temporary {}", sharded.graph[id].ty), sharded.bytes(id)));
        Self {
            layout: trial.layout,
            has_products: analysis.has_products(),
            need: trial.footprint.total(),
            fits: choice.fits,
            settings: settings.clone(),
            room,
            thrift: trial.thrift,
            seconds: trial.cost.seconds,
            footprint: trial.footprint,
            traffic: trial.cost.traffic.clone(),
            forced: tally(forced),
            largest: if choice.fits { Vec::new() } else { tally(stored.chain(temporaries)) },
            rivals: choice.rivals.clone(),
        }
    }

    /// Whether it says more than that of a metric or a copy would.
    pub fn is_notable(&self) -> bool {
        self.has_products || !self.forced.is_empty() || !self.fits
    }

    /// The ops that forced a gather.
    pub fn forced_gathers(&self) -> impl Iterator<Item = &str> {
        self.forced.iter().map(|(name, ..)| name.as_str())
    }

    /// What a member holds in all, if a plan needs `bytes` of it.
    fn peak(&self, bytes: usize) -> Bytes {
        Bytes((bytes + self.room.resident + self.room.workspace) as f64)
    }

    fn kinds(&self) -> impl Iterator<Item = (&'static str, Bytes)> {
        let Footprint { weights, state, batch, temporaries } = self.footprint;
        let kinds = [
            ("weights", weights),
            ("optimizer state and other results", state),
            ("batch and kept activations", batch),
            ("temporaries", temporaries),
            ("other tensors", self.room.resident),
            ("workspace", self.room.workspace),
        ];
        kinds.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| (name, Bytes(bytes as f64)))
    }

    fn plan(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Settings { members, precision, layout: asked, .. } = self.settings;
        let how = if asked.is_some() { "as set" } else { "chosen by auto" };
        writeln!(
            f,
            "strategy: {}, {how}, on {} of {members} members in {precision}",
            self.layout,
            self.layout.members()
        )?;
        writeln!(f, "predicted time: {}", Seconds(self.seconds))?;
        if self.thrift.recompute != Recompute::Nothing {
            writeln!(f, "to save memory, it recomputes {}", self.thrift.recompute)?;
        }
        if !self.thrift.overlap {
            writeln!(f, "to save memory, it waits for each collective at once")?;
        }
        writeln!(f, "peak memory of a member: {} of {}", self.peak(self.need), Bytes(self.room.cap as f64))?;
        self.kinds().try_for_each(|(name, bytes)| writeln!(f, "  {name:<40}{bytes:>11}"))?;

        writeln!(
            f,
            "collectives, with the bytes that a member sends:{}",
            if self.traffic.is_empty() { " none" } else { "" }
        )?;
        for ((kind, axes), Traffic { calls, bytes }) in &self.traffic {
            let names: Vec<_> = (0..4).filter(|&axis| axes.has(axis)).map(|axis| Layout::NAMES[axis]).collect();
            let what = format!("{calls} x {kind} over {}", names.join(","));
            writeln!(f, "  {what:<40}{:>11}, {} each", Bytes(*bytes), Bytes(bytes / *calls as f64))?;
        }
        if !self.forced.is_empty() {
            writeln!(f, "gathers forced by an op that cannot be split that way: {}", listed(&self.forced))?;
        }
        if !self.rivals.is_empty() {
            writeln!(f, "rivals:")?;
        }
        for (layout, loss) in self.rivals.iter().take(MOST_RIVALS) {
            write!(f, "  {layout:<22}")?;
            match *loss {
                Loss::Slower { seconds, is_bound: true } => writeln!(f, "slower: {} at least", Seconds(seconds)),
                Loss::Slower { seconds, .. } => writeln!(f, "slower: {}", Seconds(seconds)),
                Loss::NotWorthIt { seconds } => {
                    writeln!(f, "{}, too small a gain to move tensors or add members for", Seconds(seconds))
                }
                Loss::TooLarge { bytes, foreseen: 0 } => writeln!(f, "does not fit: {} at least", self.peak(bytes)),
                Loss::TooLarge { bytes, .. } => writeln!(f, "leaves no room to train: {} in all", self.peak(bytes)),
            }?;
        }
        match self.rivals.len().saturating_sub(MOST_RIVALS) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more, of fewer members"),
        }
    }

    fn refusal(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Footprint { weights, state, batch, temporaries } = self.footprint;
        let (peak, cap) = (self.peak(self.need), Bytes(self.room.cap as f64));
        let kinds: Vec<_> = self.kinds().map(|(name, bytes)| format!("{name} {bytes}")).collect();
        let mut help = Vec::new();
        if self.settings.layout.is_some() && self.settings.members > 1 {
            help.push("let BURN_MESH_STRATEGY=auto choose".to_string());
        }
        if self.has_products && batch + temporaries > (weights + state) / 4 {
            help.push("use a smaller batch, accumulating gradients over several".into());
            help.extend((self.settings.precision != Precision::Bf16).then(|| "set BURN_MESH_PRECISION=bf16".into()));
        }
        help.extend((self.room.resident > self.room.cap / 8).then(|| "drop other tensors".into()));
        let members = (self.layout.members() * self.need).div_ceil(self.room.free().max(self.room.cap / 8));
        help.push(format!("use {} members or more", members.max(self.settings.members + 1)));
        write!(
            f,
            "out of memory: the smallest plan ({}) needs {peak} on a member, and the cap is {cap}. That is {}. \
             The largest tensors: {}. To fit, {}, or raise the cap (BURN_MESH_MEMORY)",
            self.layout,
            kinds.join(", "),
            listed(&self.largest),
            help.join(", "),
        )
    }
}

/// Several lines for a plan, and one for a refusal.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.fits { self.plan(f) } else { self.refusal(f) }
    }
}

fn listed(tally: &Tally) -> String {
    let items = tally
        .iter()
        .take(MOST_LISTED)
        .map(|(name, count, bytes)| format!("{count} x {name} ({})", Bytes(*bytes as f64)));
    let rest: usize = tally.iter().skip(MOST_LISTED).map(|(_, count, _)| count).sum();
    items.chain((rest > 0).then(|| format!("and {rest} more"))).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy)]
struct Bytes(f64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1.0).log2() as usize / 10).min(4);
        let (unit, decimals) = (["B", "KiB", "MiB", "GiB", "TiB"][power], if power == 0 { 0 } else { 2 });
        f.pad(&format!("{:.decimals$} {unit}", self.0 / (1u64 << (10 * power)) as f64))
    }
}

struct Seconds(f64);

impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2?}", std::time::Duration::try_from_secs_f64(self.0).unwrap_or(std::time::Duration::MAX))
    }
}
