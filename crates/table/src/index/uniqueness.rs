//! A unique index of a materialized view. It has an error for as long as a key repeats.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_plan::index::{Entry, KeyRange};
use freshet_repr::{Diff, Error, Result, Row, SqlState, Time, Update};
use freshet_storage::{ReadAt, Scan, Shard};

use super::build::SortedUpdate;

type Emit<'a> = &'a mut dyn FnMut(Update) -> Result<()>;

/// Takes updates in the order of their keys.
pub(super) struct UniquenessCheck<'a> {
    /// The entries so far, and the time just before the updates.
    before: Option<(&'a Arc<Shard>, Time)>,
    key: Vec<u8>,
    changes: BTreeMap<Time, Diff>,
}

fn entries_with(entries: &Arc<Shard>, time: Time, key: Vec<u8>) -> Scan {
    entries.scan_range(ReadAt::committed(time), KeyRange::starting_with(key).bounds(), false, 4)
}

impl<'a> UniquenessCheck<'a> {
    pub fn new(before: Option<(&'a Arc<Shard>, Time)>) -> UniquenessCheck<'a> {
        UniquenessCheck { before, key: Vec::new(), changes: BTreeMap::new() }
    }

    #[inline]
    pub fn add(&mut self, update: SortedUpdate<'_>, emit: Emit<'_>) -> Result<()> {
        let entry = (!update.is_error).then(|| Entry::read(update.bytes));
        let Some(Entry { key, must_be_unique: true, .. }) = entry else { return Ok(()) };
        if key != self.key {
            self.end_key(emit)?;
            key.clone_into(&mut self.key);
        }
        *self.changes.entry(update.time).or_default() += update.diff;
        Ok(())
    }

    pub fn end_key(&mut self, emit: Emit<'_>) -> Result<()> {
        let mut count = 0;
        if let Some((entries, time)) = self.before
            && self.changes.values().any(|diff| *diff != 0)
        {
            let mut scan = entries_with(entries, time, self.key.clone());
            while let Some(chunk) = scan.next_chunk(|_| false)? {
                count += chunk.iter().map(|update| update.diff).sum::<Diff>();
            }
        }
        while let Some((time, change)) = self.changes.pop_first() {
            let diff = Diff::from(count + change > 1) - Diff::from(count > 1);
            count += change;
            if diff != 0 {
                // Names and spellings can change before it is retracted, so it has only the key.
                let row = Error::new(SqlState::UNIQUE_VIOLATION, hex::encode(&self.key)).to_row();
                emit(Update { time, is_error: true, row, diff })?;
            }
        }
        Ok(())
    }
}

/// The values of an entry whose key repeats at `time`, if there is one.
pub fn repeated_entry(entries: &Arc<Shard>, time: Time) -> Result<Option<Row>> {
    let mut errors = entries.scan_errors(ReadAt::committed(time));
    while entries.may_have_errors()
        && let Some(chunk) = errors.next_chunk(|_| false)?
    {
        let mut errors = chunk.iter().map(|update| Error::from_row(update.row.as_ref()));
        let Some(error) = errors.find(|it| it.state == SqlState::UNIQUE_VIOLATION) else {
            continue;
        };
        let key = hex::decode(&error.message).map_err(Error::internal)?;
        let mut scan = entries_with(entries, time, key);
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            if let Some(first) = chunk.first() {
                return Ok(Some(Entry::read(first.row.bytes()).values.to_row()));
            }
        }
    }
    Ok(None)
}
