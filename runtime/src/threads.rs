//! Thread pools that are joined when they are dropped.

use std::num::NonZero;
use std::thread::{self, JoinHandle};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Dropping it waits for all that was spawned on `pool`.
pub(crate) struct Threads {
    pub pool: ThreadPool,
    _joiner: Joiner,
}

struct Joiner(Vec<JoinHandle<()>>);

impl Threads {
    pub fn new(name: &str, count: usize) -> Result<Self, Error> {
        let mut joiner = Joiner(Vec::new());
        let spawn = |thread: rayon::ThreadBuilder| {
            joiner.0.push(thread::Builder::new().name(name.into()).spawn(|| thread.run())?);
            Ok(())
        };
        let pool = ThreadPoolBuilder::new().num_threads(count).spawn_handler(spawn).build();
        let pool = pool.map_err(|error| Error::Call { call: "starting a thread", message: error.to_string() })?;
        Ok(Self { pool, _joiner: joiner })
    }
}

impl Drop for Joiner {
    fn drop(&mut self) {
        for handle in self.0.drain(..) {
            let _ = handle.join();
        }
    }
}
