//! The thread that writes the column segments of large tables and views, and keeps their patches current.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use freshet_repr::{Error, Interrupt};

use crate::Coordinator;

pub const PAUSE: Duration = Duration::from_millis(250);

impl Coordinator {
    /// The rows from which a relation is read in batches.
    pub fn segment_rows(&self) -> u64 {
        self.storage.segment_rows()
    }
}

/// The tables take turns, one segment at a time, so that none keeps its history for long.
pub fn pass(coordinator: &Coordinator, stopping: &Interrupt) {
    let mut has_more = true;
    while std::mem::take(&mut has_more) && stopping.check().is_ok() {
        let (time, world) = coordinator.newest_world();
        for (id, collection) in &world.collections {
            if collection.succession.get().is_some() {
                collection.segments.retire();
                continue;
            }
            let tended =
                catch_unwind(AssertUnwindSafe(|| collection.segments.tend(time, stopping)));
            match tended.unwrap_or_else(|_| Err(Error::internal("writing a segment has panicked")))
            {
                Ok(goes_on) => has_more |= goes_on,
                Err(_) if stopping.check().is_err() => return,
                Err(error) => {
                    tracing::warn!(%error, collection = id.0, "a segment was not written")
                }
            }
        }
    }
}
