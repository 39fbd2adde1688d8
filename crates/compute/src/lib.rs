//! Physical plans rendered as dataflows on timely workers, and the protocol that drives them.
//!
//! Take a materialized view of `SELECT x, count(*) FROM a GROUP BY x`. The controller sends
//! [`protocol::Command::Create`], and each worker renders the plan: an input for `a`, a reduction,
//! and a sink. When a commit at time 7 adds a third row with `x = 1`, the controller sends that row
//! as an `Input`, and then `Advance` to 8. The row goes to the worker that has its key, whose
//! reduction turns it into two updates at time 7: `(1, 2)` with -1, and `(1, 3)` with +1. They come
//! back as [`protocol::Response::Output`], and once each worker has sent `Upper` 8, the view is
//! complete at time 7.

mod arrangement;
mod evaluator;
mod export;
mod memory;
mod memory_account;
mod paged_map;
mod pages;
pub mod protocol;
mod pushdown;
pub mod remote;
mod render;
mod saving;
mod stamp;
mod stopwatch;
mod threads;
mod turn;
mod worker;
mod workers;

pub use memory::Memory;
pub use pages::{leave_free_on_disk, set_state_memory, sweep};
pub use pushdown::{Pushdown, PushdownEvaluator, Thinned};
pub use workers::Workers;
