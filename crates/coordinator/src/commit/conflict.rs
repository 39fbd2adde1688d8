//! Checking what a transaction read against what has committed since.

use std::sync::Arc;

use foldhash::HashSet;
use freshet_repr::{Error, Interrupt, Result, Time, Update, error};
use freshet_storage::{Batch, ReadAt, Shard, TableWrite};

use super::Commit;

pub fn conflict(cause: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to {cause}")
        .with_hint("The transaction might succeed if retried.")
}

/// What a transaction has read of one table.
pub struct TableRead {
    shard: Arc<Shard>,
    /// `None` is the whole table.
    keys: Option<HashSet<Vec<u8>>>,
    /// No commit up to this time conflicts.
    checked: Time,
}

/// Beyond this many keys, a read counts as one of the whole table.
const MAX_KEYS: usize = 1 << 20;

impl TableRead {
    pub fn nothing(shard: Arc<Shard>, time: Time) -> TableRead {
        TableRead { shard, keys: Some(HashSet::default()), checked: time }
    }

    pub fn add_key(&mut self, key: Vec<u8>) {
        self.keys.take_if(|keys| keys.len() >= MAX_KEYS);
        if let Some(keys) = &mut self.keys {
            keys.insert(key);
        }
    }

    pub fn add_everything(&mut self) {
        self.keys = None;
    }

    fn check_updates(&self, write: Option<&TableWrite>, updates: &[Update]) -> Result<()> {
        let stages = write.into_iter().flat_map(|write| &write.stages);
        let own = ReadAt { time: 0, stages: stages.map(|stage| stage.stamp()).collect() };
        let changes = write.map_or(&[][..], |write| &write.changes);
        for update in updates {
            let key = self.shard.key_of(update.row.as_ref(), false);
            if self.keys.as_ref().is_none_or(|keys| keys.contains(&key))
                || changes.binary_search_by(|change| change.key.cmp(&key)).is_ok()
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
        for (id, read) in &mut self.reads {
            let write = self.writes.iter().find(|write| write.shard.id == *id);
            let end = read.shard.upper().min(now + 1);
            let mut changes = read.shard.changes(read.checked + 1);
            while changes.position() < end {
                interrupt.check()?;
                read.check_updates(write, &changes.next_chunk(end)?)?;
            }
            read.checked = now;
        }
        self.snapshot.check()
    }

    /// Checks against the earlier commits of the same group.
    pub(super) fn check_pending(&self, batch: &Batch<'_>) -> Result<()> {
        for (id, read) in &self.reads {
            let write = self.writes.iter().find(|write| write.shard.id == *id);
            batch.visit_pending(*id, |updates| read.check_updates(write, updates))?;
        }
        Ok(())
    }
}
