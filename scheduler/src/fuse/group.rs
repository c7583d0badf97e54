//! Walks the roots in order, and lets each join an earlier kernel where that saves a trip through memory.

use burn_mesh_ir::{NodeId, Op};
use rustc_hash::FxHashMap;

use super::emit::Domain;
use super::{Fuser, Routine};

/// How many tasks a root may move ahead of. Moving further would keep its result in memory for long.
const REACH: usize = 16;
/// Beyond these a kernel runs out of registers.
const MOST_POINTERS: usize = 24;
const MOST_VALUES: usize = 256;

/// Roots that run as one: a kernel's, a bucket's, or one that a library computes.
pub struct Group {
    pub members: Vec<NodeId>,
    /// Present for a fused kernel.
    pub domain: Option<Domain>,
    position: usize,
    has_readers: bool,
}

struct Grouping<'a> {
    fuser: &'a Fuser,
    groups: Vec<Group>,
    /// The group that computes each root, and the last one that read it.
    writer: FxHashMap<NodeId, usize>,
    reader: FxHashMap<NodeId, usize>,
    clock: usize,
}

/// The groups in an order in which they can run.
pub fn group(fuser: &Fuser) -> Vec<Group> {
    let graph = &fuser.settled.graph;
    let mut state =
        Grouping { fuser, groups: vec![], writer: Default::default(), reader: Default::default(), clock: 0 };
    let mut buckets = FxHashMap::default();
    for (&id, leaves) in &fuser.leaves {
        let group = match graph[id].op {
            Op::Collective { bucket, .. } => {
                let group = *buckets.entry(bucket).or_insert_with(|| state.open(None));
                state.groups[group].position = state.tick();
                group
            }
            Op::Dot(_) | Op::Conv(_) | Op::Concat(_) | Op::Update(_) | Op::Scatter(..) => state.open(None),
            _ => state.join(id, leaves).unwrap_or_else(|| state.open(Some(Domain::of(graph, id)))),
        };
        state.groups[group].members.push(id);
        state.writer.insert(id, group);
        for leaf in leaves {
            state.reader.insert(*leaf, group);
            if let Some(&writer) = state.writer.get(leaf).filter(|&&writer| writer != group) {
                state.groups[writer].has_readers = true;
            }
        }
    }
    state.groups.sort_by_key(|group| group.position);
    state.groups
}

impl Grouping<'_> {
    fn tick(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    fn open(&mut self, domain: Option<Domain>) -> usize {
        let position = self.tick();
        self.groups.push(Group { members: vec![], domain, position, has_readers: false });
        self.groups.len() - 1
    }

    /// Finds a kernel that can also compute `id`: one that computes its operands, or else one that reads them.
    fn join(&mut self, id: NodeId, leaves: &[NodeId]) -> Option<usize> {
        let graph = &self.fuser.settled.graph;
        let own = Domain::of(graph, id);
        let mut writers: Vec<usize> = leaves.iter().filter_map(|leaf| self.writer.get(leaf).copied()).collect();
        writers.sort_unstable_by_key(|&group| std::cmp::Reverse(self.groups[group].position));
        writers.dedup();
        let ready = writers.first().map_or(0, |&group| self.groups[group].position);
        // A map that only its users want is better off waiting for their kernel.
        let is_wanted = own.reduced() > 1 || self.fuser.in_memory[id.index()];
        let large = leaves.iter().filter(|&&leaf| is_wanted && graph[leaf].ty.elements() >= own.points());
        let candidates = writers.iter().chain(large.filter_map(|leaf| self.reader.get(leaf)));

        let (index, domain) = candidates.into_iter().find_map(|&index| {
            let group = &self.groups[index];
            let can_move = ready <= group.position || !group.has_readers;
            let domain = shared_domain(group.domain.as_ref().filter(|_| can_move)?, &own)?;
            (self.clock - group.position <= REACH && self.fits(&domain, group, id)).then_some((index, domain))
        })?;
        if ready > self.groups[index].position {
            self.groups[index].position = self.tick();
        }
        self.groups[index].domain = Some(domain);
        Some(index)
    }

    fn fits(&self, domain: &Domain, group: &Group, id: NodeId) -> bool {
        let members: Vec<NodeId> = group.members.iter().copied().chain([id]).collect();
        self.fuser.kernel(domain, &members, |_| true).is_ok_and(|launch| {
            matches!(launch.routine, Routine::Fused(kernel)
                if kernel.pointers.len() <= MOST_POINTERS && kernel.values.len() <= MOST_VALUES)
        })
    }
}

/// The domain that serves both a group and a root.
fn shared_domain(group: &Domain, root: &Domain) -> Option<Domain> {
    match (group.reduced() > 1, root.reduced() > 1) {
        (true, true) => (group == root).then(|| group.clone()),
        (false, true) => (group.points() == root.points()).then(|| root.clone()),
        (_, false) => [group.points(), group.kept()].contains(&root.points()).then(|| group.clone()),
    }
}
