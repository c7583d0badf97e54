//! The thread that waits for a member's submissions, so that the member itself can go on recording.

use std::sync::Arc;

use crossbeam_channel::Sender;

use super::context::{Context, failed};
use crate::Error;
use crate::error::Health;
use crate::host::{Piece, Reading};
use crate::threads::Threads;
use crate::worker::Fence;

/// A member waits once so many errands are open, which bounds the memory of its transfers.
const OPEN_ERRANDS: usize = 8;

/// What follows a submission.
pub(super) enum Errand {
    Nothing,
    /// The piece lies `lead` bytes into the buffer.
    Deliver {
        staging: wgpu::Buffer,
        lead: usize,
        piece: Piece,
        reading: Arc<Reading>,
    },
    Delivered(Arc<Reading>),
    Pass {
        _fence: Fence,
    },
}

/// Dropping it waits for the errands that were sent.
pub(super) struct Courier {
    errands: Sender<(wgpu::SubmissionIndex, Errand)>,
    _thread: Threads,
}

impl Courier {
    pub fn spawn(member: usize, context: Arc<Context>, health: Arc<Health>) -> Result<Self, Error> {
        let (errands, inbox) = crossbeam_channel::bounded::<(_, Errand)>(OPEN_ERRANDS);
        let thread = Threads::new(&format!("mesh-courier-{member}"), 1)?;
        thread.pool.spawn(move || {
            for (submission, errand) in inbox {
                // The errand outlives its failure, so whoever waits on it finds the cause.
                health.guard(member, || errand.follow(&context, submission));
                health.guard(member, || {
                    drop(errand);
                    Ok(())
                });
            }
        });
        Ok(Self { errands, _thread: thread })
    }

    pub fn send(&self, submission: wgpu::SubmissionIndex, errand: Errand) {
        // The thread outlives the sender.
        let _ = self.errands.send((submission, errand));
    }
}

impl Errand {
    fn follow(&self, context: &Context, submission: wgpu::SubmissionIndex) -> Result<(), Error> {
        let wait = || {
            let until = wgpu::PollType::Wait { submission_index: Some(submission.clone()), timeout: None };
            context.device.poll(until).map_err(|error| failed("waiting for the GPU", error))?;
            context.check()
        };
        wait()?;
        match self {
            Self::Nothing | Self::Pass { .. } => {}
            Self::Delivered(reading) => reading.delivered(),
            Self::Deliver { staging, lead, piece, reading } => {
                let (sender, mapped) = crossbeam_channel::bounded(1);
                let map = || staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
                context.call(READING, map)?;
                // The buffer is idle, so the next poll maps it. Another thread's may be the one that says so.
                wait()?;
                mapped.recv().map_err(|error| failed(READING, error))?.map_err(|error| failed(READING, error))?;
                let bytes = staging.get_mapped_range(..).map_err(|error| failed(READING, error))?;
                // SAFETY: the piece was copied there, and its shard is reported by a later errand.
                unsafe { piece.unpack(bytes[*lead..][..piece.bytes].as_ptr() as usize, reading) };
            }
        }
        Ok(())
    }
}

pub(super) const READING: &str = "reading from the GPU";
