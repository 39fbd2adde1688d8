//! The changes of publications, as the messages of PostgreSQL's `pgoutput`.
//!
//! `UPDATE orders SET total = 5` commits at time 100, and changes a row of the view `spent`. The
//! [`Stream`] waits until both relations are complete up to 100, and reads their updates of that time from
//! their shards. A `batch` sorts those by key, which pairs each retraction with its insertion. `pgoutput` writes a
//! `Begin`, two `Update`s and a `Commit` at the place 100.

mod batch;
mod pgoutput;
mod stream;
mod target;

use freshet_repr::Result;

pub use self::pgoutput::Encoder;
pub use self::stream::{Stream, is_paused_at};
pub use self::target::{Plan, plan};

/// The subscriber's end.
pub trait Outlet {
    /// A message of the transaction at `lsn`.
    fn send(&mut self, lsn: u64, message: &[u8]) -> Result<()>;

    /// Is called often during long work. It fails if that is to stop.
    fn tend(&mut self) -> Result<()>;
}
