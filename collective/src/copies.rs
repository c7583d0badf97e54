//! The transport between members of one process that can reach each other's memory.
//!
//! A rank posts its buffers, does its transfers once all ranks have posted, and is finished once all have done
//! theirs. Starting never blocks: transfers that cannot go yet are done at a later start or wait, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Buffers, Error, Role, Stream, Streams, Ticket, Transport};

/// Where the members of a mesh meet. `T` is their token.
pub struct Board<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    meetings: FxHashMap<Key, Meeting<T>>,
    aborted: bool,
}

/// A group, and how many collectives it started before. Members outside it may have sat out whole plans.
type Key = (Arc<[usize]>, u64);

struct Meeting<T> {
    /// By rank: the buffers, and the point from which they may be used.
    posts: Vec<Option<Post<T>>>,
    /// The ends of the ranks' transfers.
    done: Vec<T>,
    /// How many ranks have yet to wait.
    staying: usize,
}

type Post<T> = (Arc<[Buffers]>, T);

impl<T> Default for Board<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { meetings: FxHashMap::default(), aborted: false }), changed: Condvar::new() }
    }
}

impl<T> Board<T> {
    /// Makes every wait fail, now and from now on.
    pub fn abort(&self) {
        self.state.lock().aborted = true;
        self.changed.notify_all();
    }

    fn update(&self, key: &Key, change: impl FnOnce(&mut Meeting<T>)) {
        let ranks = key.0.len();
        let fresh = || Meeting { posts: (0..ranks).map(|_| None).collect(), done: Vec::new(), staying: ranks };
        let mut state = self.state.lock();
        let meeting = state.meetings.entry(key.clone()).or_insert_with(fresh);
        change(meeting);
        if meeting.staying == 0 {
            state.meetings.remove(key);
        }
        self.changed.notify_all();
    }

    /// What `find` sees in the meeting. With `block` this waits until it sees something.
    fn look<R>(&self, key: &Key, block: bool, find: impl Fn(&Meeting<T>) -> Option<R>) -> Result<Option<R>, Error> {
        let mut state = self.state.lock();
        loop {
            if state.aborted {
                return Err(Error::Aborted);
            }
            match state.meetings.get(key).and_then(&find) {
                None if block => self.changed.wait(&mut state),
                found => return Ok(found),
            }
        }
    }
}

/// One member's end of a [`Board`].
pub struct Endpoint<S: Streams> {
    board: Arc<Board<S::Token>>,
    started: u64,
    /// Posted, with this rank's transfers still to do.
    owed: VecDeque<(Ticket, Arc<Role<S::Work>>)>,
    /// The collectives in flight.
    open: FxHashMap<Ticket, Key>,
    /// The latest key of each group.
    groups: FxHashMap<Vec<usize>, Key>,
}

impl<S: Streams> Endpoint<S> {
    pub fn new(board: Arc<Board<S::Token>>) -> Self {
        Self { board, started: 0, owed: VecDeque::new(), open: FxHashMap::default(), groups: FxHashMap::default() }
    }

    /// Does the transfers whose ranks have all posted, and waits for the posts of those up to `needed`.
    /// Going in order is what lets members wait on their tickets in different orders without deadlock.
    fn advance(&mut self, streams: &mut S, needed: Option<Ticket>) -> Result<(), S::Error> {
        while let Some((ticket, role)) = self.owed.front() {
            let key = &self.open[ticket];
            let all = |meeting: &Meeting<S::Token>| meeting.posts.iter().cloned().collect::<Option<Vec<_>>>();
            let Some(posts) = self.board.look(key, Some(*ticket) <= needed, all)? else { break };
            for (_, ready) in &posts {
                streams.wait(Stream::Exchange, ready)?;
            }
            for (transfer, work) in &role.transfers {
                let buffers = |rank: usize| posts[rank].0[transfer.part];
                let from = transfer.from.iter().map(|place| buffers(place.rank).source + place.offset as u64);
                let to = transfer.to.iter().map(|place| buffers(place.rank).target + place.offset as u64);
                let addresses: SmallVec<u64, 16> = from.chain(to).collect();
                // SAFETY: every rank keeps its buffers until it has waited, which takes the token below.
                unsafe { streams.transfer(work, &addresses)? };
            }
            let done = streams.arrive(Stream::Exchange)?;
            self.board.update(key, |meeting| meeting.done.push(done));
            self.owed.pop_front();
        }
        Ok(())
    }
}

impl<S: Streams> Transport<S> for Endpoint<S> {
    unsafe fn start(
        &mut self,
        streams: &mut S,
        role: &Arc<Role<S::Work>>,
        buffers: Vec<Buffers>,
    ) -> Result<Ticket, S::Error> {
        let group = &role.bucket.group;
        let ticket = Ticket::take(&mut self.started);
        let key = self.groups.entry(group.clone()).or_insert_with(|| (group[..].into(), 0));
        key.1 += 1;
        let post = (buffers.into(), streams.arrive(Stream::Compute)?);
        self.board.update(key, |meeting| meeting.posts[role.rank] = Some(post));
        self.owed.push_back((ticket, role.clone()));
        self.open.insert(ticket, key.clone());
        self.advance(streams, None)?;
        Ok(ticket)
    }

    fn wait(&mut self, streams: &mut S, ticket: Ticket) -> Result<(), S::Error> {
        self.advance(streams, Some(ticket))?;
        let key = self.open.remove(&ticket).ok_or_else(|| ticket.unknown())?;
        let all_done = |meeting: &Meeting<S::Token>| (meeting.done.len() == key.0.len()).then(|| meeting.done.clone());
        let done = self.board.look(&key, true, all_done)?;
        self.board.update(&key, |meeting| meeting.staying -= 1);
        done.iter().flatten().try_for_each(|token| streams.wait(Stream::Compute, token))
    }
}
