//! Pure passes from a traced graph to one program per member. `schedule` runs them in order.
//!
//! Invariants: no pass knows Burn, a device, a thread or a file, and nothing depends on hash order, so
//! equal requests give equal plans in any process.

mod arena;
mod choose;
mod convolve;
mod cost;
mod fuse;
mod guard;
#[cfg(test)]
mod interpret;
mod keep;
mod layout;
mod localize;
mod memory;
mod order;
mod plan;
mod precision;
mod prepare;
mod print;
mod program;
mod rebuild;
mod recompute;
mod report;
mod request;
mod reshard;
mod schedule;
mod shard;
mod simplify;
mod state;
mod taint;
mod trial;
mod updates;
mod watch;

pub use cost::Rates;
pub use guard::{Fault, Standing};
pub use layout::Layout;
pub use plan::*;
pub use report::Report;
pub use request::{Input, Pin, Precision, Request, Room, Settings, Trust};
pub use schedule::{Outcome, Refusal, Schedule, explain, schedule};
pub use watch::{Watch, unwatched};
