//! All-reduce, all-gather and reduce-scatter between the members of a mesh.
//!
//! Invariants: all members start their collectives in one order, each from its own thread, and wait on every
//! one. Work on a device is ordered by tokens, never by the host. Nothing here knows graphs or plans.

mod bucket;
pub mod copies;
pub mod nccl;

use std::sync::Arc;

pub use bucket::{Bucket, Buffers, Part, Place, Transfer};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the collective was given up because a member failed")]
    Aborted,
    #[error("{0}")]
    Invalid(String),
    #[error("NCCL failed in {call}: {message}; set NCCL_DEBUG=WARN for details")]
    Nccl { call: &'static str, message: String },
}

/// The two queues of a member. Each does its work in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Compute,
    Exchange,
}

/// What a transport needs of a member's device.
pub trait Streams {
    /// A point in a stream, which any member of the transport may wait for.
    type Token: Clone + Send;
    /// A [`Transfer`] that was made ready for the device.
    type Work: Send + Sync;
    type Error: From<Error>;

    /// Marks the end of the work that is in `stream` so far.
    fn arrive(&mut self, stream: Stream) -> Result<Self::Token, Self::Error>;

    /// Holds the later work of `stream` until the token's point is reached.
    fn wait(&mut self, stream: Stream, token: &Self::Token) -> Result<(), Self::Error>;

    /// Queues a transfer on the exchange stream.
    ///
    /// # Safety
    /// `addresses` are those of the transfer's `from` and then its `to`, and stay valid until it is done.
    unsafe fn transfer(&mut self, work: &Self::Work, addresses: &[u64]) -> Result<(), Self::Error>;
}

/// One rank's role in a bucket.
#[derive(Debug)]
pub struct Role<W> {
    pub bucket: Bucket,
    pub rank: usize,
    /// What [`Bucket::transfers`] lists, made ready. Only [`copies`] needs it.
    pub transfers: Vec<(Transfer, W)>,
}

/// Names a collective that was started and not yet waited on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    fn take(next: &mut u64) -> Self {
        *next += 1;
        Self(*next)
    }

    fn unknown(self) -> Error {
        Error::Invalid(format!("collective {} is not in flight", self.0))
    }
}

/// One member's end of a way to move data.
pub trait Transport<S: Streams>: Send {
    /// Starts a collective after the work that is in the compute stream, and lets later work run beside it.
    ///
    /// # Safety
    /// There are buffers for each part, of the sizes that the bucket implies. They stay valid, and are left alone,
    /// until the ticket has been waited on. The other ranks start the same bucket at this point of their order.
    unsafe fn start(
        &mut self,
        streams: &mut S,
        role: &Arc<Role<S::Work>>,
        buffers: Vec<Buffers>,
    ) -> Result<Ticket, S::Error>;

    /// Holds the compute stream until the targets are written and no rank uses this member's buffers any more.
    fn wait(&mut self, streams: &mut S, ticket: Ticket) -> Result<(), S::Error>;
}
