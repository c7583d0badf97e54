//! Follows the fault word, which plans raise on a bad index, from run to run and back to the host.
//!
//! Words are numbered. Each is at least as bad as the one before, until a fault has been reported.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use burn_mesh_runtime::{Runtime, Tensor};
use burn_mesh_scheduler::{Fault, Standing, Stored, Trust};
use burn_std::future::block_on;

use super::read::Delivery;
use crate::Error;
use crate::trace::{Doubt, Trace, Value};

type Verdict = (u64, Result<(), Error>);

pub struct Faults {
    /// Absent while it is known to be zero and no plan has needed it.
    word: Option<Tensor>,
    latest: u64,
    /// Words up to this one were clear, or have been dealt with.
    settled: u64,
    verdicts: (Sender<Verdict>, Receiver<Verdict>),
}

/// A read of one word.
pub struct Check {
    number: u64,
    word: Delivery,
    verdicts: Sender<Verdict>,
}

/// The worst doubts among the inputs of a run.
#[derive(Default)]
pub struct Inherited {
    /// The number of the latest word that one of them depends on.
    word: u64,
    error: Option<Arc<Error>>,
}

impl Inherited {
    pub fn of<'a>(inputs: impl Iterator<Item = &'a Value>) -> Self {
        inputs.fold(Self::default(), |worst, input| match input {
            Value::Device { doubt: Doubt::Open(word, _), .. } => Self { word: worst.word.max(*word), ..worst },
            Value::Device { doubt: Doubt::Spoilt(error), .. } => Self { error: Some(error.clone()), ..worst },
            _ => worst,
        })
    }
}

impl Default for Faults {
    fn default() -> Self {
        Self { word: None, latest: 0, settled: 0, verdicts: channel() }
    }
}

impl Faults {
    /// The word to give the next run.
    pub fn word(&mut self, runtime: &mut Runtime, stored: &Stored) -> Result<Tensor, Error> {
        let word = match &self.word {
            Some(word) if self.latest > self.settled || word.stored() == stored => runtime.relocate(word, stored)?,
            _ => runtime.upload(Arc::new([0u8; 8]), stored)?,
        };
        Ok(self.word.insert(word).clone())
    }

    pub fn replace(&mut self, word: Tensor) {
        self.word = Some(word);
        self.latest += 1;
    }

    /// Of a result of the latest run.
    pub fn doubt(&self, standing: Standing, inputs: &Inherited, outputs: &[Tensor]) -> Doubt {
        match (standing.inherited, standing.is_checked, &inputs.error) {
            (Trust::Spoilt, _, Some(error)) => Doubt::Spoilt(error.clone()),
            (Trust::Sound, false, _) => Doubt::None,
            (_, false, _) => Doubt::Open(inputs.word, None),
            (Trust::Doubtful, ..) if inputs.word > self.settled => Doubt::Open(self.latest, None),
            _ => Doubt::Open(self.latest, standing.word.map(|word| outputs[word].clone())),
        }
    }

    /// Starts to read the latest word, unless it is known.
    pub fn check(&self, runtime: &mut Runtime) -> Option<Check> {
        let word = self.word.as_ref().filter(|_| self.latest > self.settled)?;
        Some(self.check_of(read(word, runtime)))
    }

    pub fn check_of(&self, word: Delivery) -> Check {
        Check { number: self.latest, word, verdicts: self.verdicts.0.clone() }
    }

    /// Acts on the words that have come back. After a fault, what it spoilt is marked and updates resume.
    pub fn settle(&mut self, trace: &mut Trace, runtime: &mut Runtime) {
        for (number, verdict) in self.verdicts.1.try_iter() {
            match verdict {
                _ if number <= self.settled => {}
                Ok(()) => self.settled = number,
                Err(error) => {
                    self.mark_spoilt(trace, runtime, &error);
                    (self.word, self.settled) = (None, self.latest);
                }
            }
        }
    }

    /// Decides every doubt that the fault behind `error` may concern.
    fn mark_spoilt(&self, trace: &mut Trace, runtime: &mut Runtime, error: &Error) {
        for doubt in trace.doubts() {
            let verdict = match doubt {
                Doubt::Open(number, _) if *number <= self.settled => continue,
                Doubt::Open(_, Some(own)) => block_on(decode(read(own, runtime))),
                Doubt::Open(_, None) => Err(error.clone()),
                _ => continue,
            };
            *doubt = verdict.map_or_else(|error| Doubt::Spoilt(Arc::new(error)), |()| Doubt::None);
        }
    }
}

impl Check {
    pub async fn verdict(self) -> Result<(), Error> {
        let verdict = decode(self.word).await;
        _ = self.verdicts.send((self.number, verdict.clone()));
        verdict
    }
}

fn read(word: &Tensor, runtime: &mut Runtime) -> Delivery {
    let (sink, delivery) = Delivery::new(&Fault::word(), None);
    runtime.read(word, sink);
    delivery
}

async fn decode(word: Delivery) -> Result<(), Error> {
    let fault = word.data().await?.iter::<i64>().next().and_then(Fault::decode);
    fault.map_or(Ok(()), |Fault { index, size }| Err(Error::Index { index, size }))
}
