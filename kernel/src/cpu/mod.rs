//! Runs routines on host memory, on the current rayon pool. No result depends on the number of threads.

mod fold;
mod fused;
mod lanes;
mod matmul;
mod memory;
mod ops;
mod program;
mod scatter;

use std::ops::Range;

use rayon::prelude::*;

pub use fused::Fused;
pub use matmul::matmul;
pub use scatter::scatter;

/// Fewer simple element operations than this take less time than waking a thread.
const TASK_COST: usize = 1 << 17;

/// Deals `0..jobs` out in ranges, for work of `cost` element operations in all.
fn share(jobs: usize, cost: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let threads = rayon::current_num_threads();
    let tasks = (cost / TASK_COST).min(jobs).min(4 * threads);
    if threads == 1 || tasks <= 1 {
        return work(0..jobs);
    }
    (0..tasks).into_par_iter().for_each(|task| work(task * jobs / tasks..(task + 1) * jobs / tasks));
}

/// Addresses that tasks share.
#[derive(Clone, Copy)]
struct Shared<T>(T);

// SAFETY: the tasks of one routine write to distinct elements, and read none that another task writes.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    /// A closure that named the field would capture it without the wrapper.
    fn get(&self) -> T {
        self.0
    }
}
