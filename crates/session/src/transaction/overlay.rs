//! A transaction's uncommitted writes to one table.

mod index;

use std::sync::Arc;

use freshet_coordinator::TableRead;
use freshet_repr::{Result, Row, Time};
use freshet_storage::{ReadAt, RowChange, Shard, Stage, TableWrite};

use self::index::Indexes;

/// Writes beyond this size are staged on disk.
const MAX_BYTES: usize = 16 << 20;
/// About what an entry of the map takes besides its key and rows.
const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
struct Versions {
    /// What the shard has, for this transaction.
    stored: Option<Row>,
    current: Option<Row>,
}

#[derive(Clone)]
pub struct Overlay {
    pub shard: Arc<Shard>,
    stages: Vec<Arc<Stage>>,
    rows: imbl::OrdMap<Vec<u8>, Versions>,
    indexes: Indexes,
    bytes: usize,
}

impl Overlay {
    pub fn new(shard: Arc<Shard>) -> Overlay {
        let (stages, rows, indexes) = Default::default();
        Overlay { shard, stages, rows, indexes, bytes: 0 }
    }

    pub fn has_changes(&self) -> bool {
        !self.rows.is_empty() || !self.stages.is_empty()
    }

    /// How to read what lies beneath the rows in memory.
    pub fn read_at(&self, time: Time) -> ReadAt {
        ReadAt { time, stages: self.stages.iter().map(|stage| stage.stamp()).collect() }
    }

    /// `None` if the shard decides; `Some(None)` if the row is deleted.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Row>> {
        self.rows.get(key).map(|versions| versions.current.as_ref())
    }

    pub fn rows_with_prefix(&self, prefix: &[u8]) -> Vec<Row> {
        self.starting_with(prefix).cloned().collect()
    }

    pub fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = &Row> {
        let entries =
            self.rows.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        entries.filter_map(|(_, versions)| versions.current.as_ref())
    }

    /// `old` is the row that the transaction sees under `key`.
    pub fn set(&mut self, key: Vec<u8>, old: Option<Row>, new: Option<Row>) {
        let rows = old.iter().chain(&new).map(|row| row.bytes().len());
        self.bytes += ENTRY_BYTES + key.len() + rows.sum::<usize>();
        self.indexes.set(&key, || self.rows.get(&key)?.current.as_ref(), new.as_ref());
        match self.rows.get_mut(&key) {
            Some(versions) => versions.current = new,
            None => drop(self.rows.insert(key, Versions { stored: old, current: new })),
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// A key that ends as it began is not written, but what it held has still been relied on.
    fn take_changes(&mut self, read: &mut TableRead) -> Vec<RowChange> {
        (self.bytes, self.indexes) = Default::default();
        let mut changes = Vec::with_capacity(self.rows.len());
        for (key, Versions { stored, current }) in std::mem::take(&mut self.rows) {
            match stored == current {
                true => read.add_key(key),
                false => changes.push(RowChange { key, old: stored, new: current }),
            }
        }
        changes
    }

    pub fn stage(&mut self, stamp: Time, read: &mut TableRead) -> Result<()> {
        let changes = self.take_changes(read);
        self.stage_changes(&Arc::clone(&self.shard), stamp, changes)
    }

    /// The changes have the columns of `version`, which is some version of the overlay's shard.
    pub fn stage_changes(
        &mut self,
        version: &Arc<Shard>,
        stamp: Time,
        mut changes: Vec<RowChange>,
    ) -> Result<()> {
        if !changes.is_empty() {
            version.prepare(&mut changes, &self.stages)?;
            self.stages.push(Arc::new(version.stage(stamp, changes)?));
        }
        Ok(())
    }

    pub fn into_write(mut self, read: &mut TableRead) -> Result<Option<TableWrite>> {
        let mut changes = self.take_changes(read);
        self.shard.prepare(&mut changes, &self.stages)?;
        let has_effect = !changes.is_empty() || !self.stages.is_empty();
        Ok(has_effect.then_some(TableWrite { shard: self.shard, stages: self.stages, changes }))
    }
}
