//! Pure passes from a traced graph to one program per member. `schedule` runs them in order.
//!
//! Invariants: no pass knows Burn, a device, a thread or a file, and nothing depends on hash order, so
//! equal requests give equal plans in any process.

mod arena;
mod fuse;
mod guard;
mod keep;
mod localize;
mod memory;
mod order;
mod plan;
mod precision;
mod print;
mod program;
mod rebuild;
mod request;
mod reshard;
mod schedule;
mod shard;
mod simplify;
mod state;

pub use guard::Fault;
pub use plan::*;
pub use request::{Input, Precision, Request, Settings};
pub use schedule::{Outcome, Schedule, schedule};
