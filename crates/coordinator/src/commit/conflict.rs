//! Checking what a transaction read against what has committed since.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use freshet_repr::{Arena, Error, Interrupt, Result, Time, Update, error};
use freshet_storage::{Batch, ReadAt, Shard, TableWrite};

use super::{Commit, Selections};

pub fn conflict(cause: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to {cause}")
        .with_hint("The transaction might succeed if retried.")
}

/// What a transaction has read of one table.
pub struct TableRead {
    shard: Arc<Shard>,
    /// The stored keys that were looked up.
    keys: HashSet<Vec<u8>>,
    /// The stored keys of rows that were found, where nothing mattered but that they exist.
    present: HashSet<Vec<u8>>,
    /// All other reads.
    pub selections: Selections,
    /// No commit up to this time conflicts.
    checked: Time,
}

/// Beyond this many keys, a read counts as one of the whole table.
const MAX_KEYS: usize = 1 << 20;

/// How long all other commits may wait while one tests rows against its conditions. After that,
/// the rows count as read.
const TESTING_TIME: Duration = Duration::from_secs(1);

impl TableRead {
    pub fn nothing(shard: Arc<Shard>, time: Time) -> TableRead {
        TableRead {
            shard,
            keys: HashSet::default(),
            present: HashSet::default(),
            selections: Selections::default(),
            checked: time,
        }
    }

    /// What is read from now on is read through `shard`. Conditions are over the columns of one
    /// version, so reading two counts as reading all.
    pub fn read_through(&mut self, shard: &Arc<Shard>) {
        if !Arc::ptr_eq(&self.shard, shard) {
            self.add_everything();
        }
    }

    pub fn add_key(&mut self, key: Vec<u8>) {
        if self.keys.len() < MAX_KEYS {
            self.keys.insert(key);
        } else {
            self.add_everything();
        }
    }

    pub fn add_presence(&mut self, key: Vec<u8>) {
        if self.present.len() < MAX_KEYS {
            self.present.insert(key);
        } else {
            self.add_everything();
        }
    }

    pub fn add_everything(&mut self) {
        self.selections.add_everything();
    }

    /// An update shows the row as it was and as it is, so leaving a selection counts as entering does.
    fn check_updates(
        &self,
        write: Option<&TableWrite>,
        updates: &[Update],
        patience: &Interrupt,
    ) -> Result<()> {
        let stages = write.into_iter().flat_map(|write| &write.stages);
        let own = ReadAt { time: 0, stages: stages.map(|stage| stage.stamp()).collect() };
        let changes = write.map_or(&[][..], |write| &write.changes);
        let mut arena = Arena::new();
        for (index, update) in updates.iter().enumerate() {
            let key = self.shard.key_of(update.row.as_ref(), false);
            // The log has a row's new version right after its old one.
            let is_renewed = || {
                updates.get(index + 1).is_some_and(|next| {
                    next.time == update.time && self.shard.key_of(next.row.as_ref(), false) == key
                })
            };
            if self.keys.contains(&key)
                || (update.diff < 0 && self.present.contains(&key) && !is_renewed())
                || changes.binary_search_by(|change| change.key.cmp(&key)).is_ok()
                || self.selections.contains(update.row.as_ref(), &mut arena, patience)
                || (!own.stages.is_empty() && self.shard.is_staged(&own, &key)?)
            {
                return Err(conflict("concurrent update"));
            }
        }
        Ok(())
    }
}

impl Commit {
    /// Checks against the commits up to `now`, which are published.
    pub(super) fn check_published(&mut self, now: Time, interrupt: &Interrupt) -> Result<()> {
        self.check_log(now, interrupt, interrupt).or_else(|error| interrupt.check().and(Err(error)))
    }

    /// Checks against all that `check_published` has not seen: the commits up to `published`, and
    /// the earlier ones of the same group.
    pub(super) fn check_remaining(&mut self, published: Time, batch: &Batch<'_>) -> Result<()> {
        let (never, patience) = (Interrupt::default(), Interrupt::default());
        patience.set_timeout(Some(TESTING_TIME));
        self.check_log(published, &never, &patience)?;
        for (id, read) in &self.reads {
            let write = self.writes.iter().find(|write| write.shard.id == *id);
            batch.visit_pending(&read.shard, |updates| {
                read.check_updates(write, updates, &patience)
            })?;
        }
        Ok(())
    }

    fn check_log(&mut self, now: Time, interrupt: &Interrupt, patience: &Interrupt) -> Result<()> {
        for (id, read) in &mut self.reads {
            let write = self.writes.iter().find(|write| write.shard.id == *id);
            let end = read.shard.upper().min(now + 1);
            let mut changes = read.shard.changes(read.checked + 1);
            while changes.position() < end {
                interrupt.check()?;
                read.check_updates(write, &changes.next_chunk(end)?, patience)?;
            }
            read.checked = now;
        }
        self.snapshot.check()
    }
}
