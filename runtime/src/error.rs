//! What can go wrong, and how one member's failure reaches everyone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use crate::Device;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "member {member} ({device}) is out of memory: it needs {requested} more bytes with {in_use} of its {cap} in \
         use; use a smaller batch, more members or a higher memory cap"
    )]
    OutOfMemory { member: usize, device: Device, requested: usize, in_use: usize, cap: usize },
    #[error("cannot load {library}: {remedy}")]
    MissingLibrary { library: String, remedy: String },
    /// The members cannot form a mesh.
    #[error("{0}")]
    Members(String),
    /// A plan, or an argument of a call, breaks its contract.
    #[error("{0}")]
    Invalid(String),
    /// The work is more than the device can do. The text gives the limit and the remedy.
    #[error("{0}")]
    Limit(String),
    #[error("NVRTC could not compile a kernel: {0}")]
    Compile(String),
    /// The plan may be made again for members that do not convolve.
    #[error("{0}")]
    CannotConvolve(String),
    /// The driver, a vendor's library or the operating system refused a call.
    #[error("{call} failed: {message}")]
    Call { call: &'static str, message: String },
    #[error(transparent)]
    Collective(#[from] burn_mesh_collective::Error),
    #[error("panicked: {0}")]
    Panic(String),
    /// The runtime is poisoned: every later call gives this same error.
    #[error("member {member} ({device}) failed, so the mesh must be made anew: {cause}")]
    MemberFailed { member: usize, device: Device, cause: Box<Error> },
}

/// Runs `work`, and turns a panic into an error.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Err(Error::Panic(text.unwrap_or("no message").into()))
    })
}

/// The first failure of any member.
pub(crate) struct Health {
    devices: Vec<Device>,
    failure: OnceLock<Error>,
    /// Wakes the members that wait for a peer.
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Health {
    pub fn new(devices: &[Device], wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { devices: devices.to_vec(), failure: OnceLock::new(), wake: Box::new(wake) }
    }

    pub fn check(&self) -> Result<(), Error> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn fail(&self, member: usize, cause: Error) {
        self.failure.get_or_init(|| {
            let failure = Error::MemberFailed { member, device: self.devices[member], cause: Box::new(cause) };
            tracing::error!("{failure}");
            failure
        });
        (self.wake)();
    }

    /// Runs `work` for `member`, whose failure or panic it becomes.
    pub fn guard(&self, member: usize, work: impl FnOnce() -> Result<(), Error>) {
        if let Err(cause) = catch(work) {
            self.fail(member, cause);
        }
    }
}
