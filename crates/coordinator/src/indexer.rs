//! The thread that keeps the entries of indexes up with their relations, so that readers seldom have to.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use freshet_repr::{Error, Interrupt, ObjectId, Result, SqlState};
use freshet_table::index::{IndexRegistry, StoredIndex};

use crate::Coordinator;

pub const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Indexer {
    /// The indexes that it has failed to write, each with the time of the next try.
    failed: BTreeMap<ObjectId, Instant>,
    /// Those that it has reported as invalid.
    invalid: BTreeSet<ObjectId>,
}

impl Coordinator {
    pub fn index_registry(&self) -> &IndexRegistry {
        &self.index_registry
    }
}

impl Indexer {
    pub fn pass(&mut self, coordinator: &Coordinator, stopping: &Interrupt) {
        let (_, world) = coordinator.newest_world();
        self.failed.retain(|id, _| world.indexes.contains_key(id));
        self.invalid.retain(|id| world.indexes.contains_key(id));
        for (id, index) in &world.indexes {
            let (Some(stored), Some(object)) = (&index.stored, world.catalog.get(*id)) else {
                continue;
            };
            if self.failed.get(id).is_some_and(|retry| Instant::now() < *retry) {
                continue;
            }
            match catch_up(stored, coordinator, stopping) {
                Err(_) if stopping.check().is_err() => return,
                Err(error) => {
                    if self.failed.insert(*id, Instant::now() + RETRY).is_none() {
                        tracing::error!(%error, "index \"{}\" cannot be written; queries do without it, and it is tried again", object.name);
                    }
                }
                Ok(fault) => {
                    self.failed.remove(id);
                    if let (false, Some(error)) = (self.invalid.remove(id), &fault) {
                        let reason = if error.state == SqlState::UNIQUE_VIOLATION {
                            "a key repeats"
                        } else {
                            &error.message
                        };
                        tracing::warn!(
                            "index \"{}\" is invalid until its rows are corrected: {reason}",
                            object.name
                        );
                    }
                    self.invalid.extend(fault.map(|_| *id));
                }
            }
        }
    }
}

/// Returns what makes it invalid, if anything does.
fn catch_up(
    index: &StoredIndex,
    coordinator: &Coordinator,
    stopping: &Interrupt,
) -> Result<Option<Error>> {
    // Its table may have been rewritten this very moment, and have rows that it cannot read.
    let outcome = catch_unwind(AssertUnwindSafe(|| index.try_catch_up(coordinator, stopping)));
    outcome.unwrap_or_else(|_| Err(Error::internal("the indexer has panicked")))?;
    index.newest_fault()
}
