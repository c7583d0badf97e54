//! The ops that one thread has traced since its last cut, and the search for the loop in them.
//!
//! A trace that nobody reads is cut where it repeats, at the point where the program holds least: between
//! two steps. Pieces with the same shapes then have the same plan.

use std::hash::BuildHasher;

use burn_mesh_ir::NodeId;
use rustc_hash::FxBuildHasher;

use super::Time;

/// The search runs when the window reaches these sizes, and again each time that it doubles.
const FIRST_SEARCH_OPS: usize = 512;
const FIRST_SEARCH_BYTES: usize = 64 << 20;
/// Shorter loop bodies are run several to a plan, unless they upload much.
const FEWEST_OPS: usize = 64;
/// A window is cut at this length even if nothing in it repeats.
const MOST_OPS: usize = 1 << 19;
/// How many loop bodies are remembered.
const BODIES: usize = 16;

#[derive(Clone, Copy)]
struct Mark {
    /// Of the op's kind, and of the types and ranks of its tensors.
    hash: u64,
    /// When it began, and how many handles the thread had made and not dropped by then.
    start: Time,
    held: i64,
    upload_bytes: usize,
    /// It was the first in the window to use some buffer, as each layer is for its weights.
    first_touch: bool,
}

#[derive(Default)]
pub struct Window {
    marks: Vec<Mark>,
    /// The nodes made, with their times.
    fresh: Vec<(NodeId, Time)>,
    pub held: i64,
    sum: Summary,
    searched: Summary,
    bodies: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Summary {
    ops: usize,
    hash: u64,
    upload_bytes: usize,
}

impl Summary {
    fn of(marks: &[Mark]) -> Self {
        marks.iter().fold(Self::default(), Self::with)
    }

    fn with(self, mark: &Mark) -> Self {
        let hash = FxBuildHasher.hash_one((self.hash, mark.hash));
        Self { ops: self.ops + 1, hash, upload_bytes: self.upload_bytes + mark.upload_bytes }
    }
}

impl Window {
    pub fn record(
        &mut self,
        start: Time,
        hash: u64,
        upload_bytes: usize,
        first_touch: bool,
        nodes: impl Iterator<Item = (NodeId, Time)>,
    ) {
        let mark = Mark { hash, start, held: self.held, upload_bytes, first_touch };
        self.sum = self.sum.with(&mark);
        self.marks.push(mark);
        self.fresh.extend(nodes);
    }

    pub fn is_busy(&self) -> bool {
        !self.marks.is_empty() || !self.bodies.is_empty()
    }

    /// The times at which to cut, given that another op is about to begin `now`.
    pub fn due(&mut self, now: Time) -> Vec<Time> {
        let Summary { ops, hash, upload_bytes } = self.sum;
        if self.bodies.contains(&(ops, hash)) || ops >= MOST_OPS {
            return vec![now];
        }
        let has_grown = ops >= FIRST_SEARCH_OPS.max(2 * self.searched.ops)
            || upload_bytes >= FIRST_SEARCH_BYTES.max(2 * self.searched.upload_bytes);
        if !has_grown {
            return vec![];
        }
        self.searched = self.sum;
        self.repeats()
    }

    /// The time just before the op that followed the making of a node, if one has.
    pub fn after(&self, born: Time) -> Option<Time> {
        self.marks.get(self.marks.partition_point(|mark| mark.start < born)).map(|mark| mark.start)
    }

    /// The nodes that were made after `time`.
    pub fn made_since(&self, time: Time) -> &[(NodeId, Time)] {
        &self.fresh[self.fresh.partition_point(|&(_, born)| born <= time)..]
    }

    /// The times between the rounds of the loop that the window ends in, if it does.
    pub fn repeats(&mut self) -> Vec<Time> {
        let marks = &self.marks;
        let n = marks.len();
        let matches = self_matches(&marks.iter().rev().map(|mark| mark.hash).collect::<Vec<_>>());
        let settled = marks.iter().rev().position(|mark| mark.first_touch).unwrap_or(n);
        // Layers repeat too. But they are the lesser part of a step, or they pile up handles for backward,
        // or each uses new weights.
        let period = (1..=settled.min(n / 2)).find(|&period| {
            let growth = marks[n - 1].held - marks[n - 1 - period].held;
            matches[period] >= period
                && 2 * (period + matches[period]) > n
                && (0..=(period as i64 / 16).max(1)).contains(&growth)
        });
        let Some(period) = period else { return vec![] };

        let is_light = Summary::of(&marks[n - period..]).upload_bytes * FEWEST_OPS < FIRST_SEARCH_BYTES;
        let length = if is_light { FEWEST_OPS.next_multiple_of(period) } else { period };
        let least = (n - period..n).min_by_key(|&i| (marks[i].held, i % period)).unwrap_or(n);
        let first = least - (least - (n - period - matches[period])) / period * period;
        let cuts: Vec<usize> = (first..n).step_by(length).collect();
        if let [.., from, to] = cuts[..] {
            let body = Summary::of(&marks[from..to]);
            self.bodies.insert(0, (body.ops, body.hash));
            self.bodies.truncate(BODIES);
        }
        cuts.into_iter().filter(|&i| i > 0).map(|i| marks[i].start).collect()
    }

    /// Forgets the ops up to each of `times`, and gives the nodes that each stretch made.
    pub fn take(&mut self, times: &[Time]) -> Vec<Vec<(NodeId, Time)>> {
        let mut taken = 0;
        let stretches = times.iter().map(|&time| {
            let end = self.fresh.partition_point(|&(_, born)| born <= time);
            self.fresh[std::mem::replace(&mut taken, end)..end].to_vec()
        });
        let stretches = stretches.collect();
        if let Some(&last) = times.last() {
            self.fresh.drain(..taken);
            self.marks.drain(..self.marks.partition_point(|mark| mark.start < last));
            (self.sum, self.searched) = (Summary::of(&self.marks), Summary::default());
        }
        stretches
    }
}

/// For each shift, how far `items` agrees with itself shifted so: the Z algorithm.
fn self_matches(items: &[u64]) -> Vec<usize> {
    let mut lengths = vec![0; items.len()];
    let mut known = 0..0;
    for shift in 1..items.len() {
        let mut length = if shift < known.end { lengths[shift - known.start].min(known.end - shift) } else { 0 };
        while items.get(shift + length) == Some(&items[length]) {
            length += 1;
        }
        lengths[shift] = length;
        if shift + length > known.end {
            known = shift..shift + length;
        }
    }
    lengths
}
