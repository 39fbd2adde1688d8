//! Writing to one shard that holds at most one row for each key: a table, or a unique key.

use std::cell::RefMut;
use std::sync::Arc;

use freshet_coordinator::TableRead;
use freshet_repr::{Result, Row, RowRef, ShardId};
use freshet_storage::{Probe, Shard};

use super::Transaction;
use super::overlay::Overlay;

pub struct KeyedWriter<'a> {
    transaction: &'a Transaction,
    shard: &'a Shard,
    overlay: Overlay,
    probe: Probe<'a>,
    /// Updated rows with a new key. They are inserted once all old keys are free, so that the
    /// outcome does not depend on the order of the rows.
    moved: Vec<Row>,
    pub moved_bytes: usize,
}

/// The row that could not be inserted.
pub struct Duplicate(pub Row);

impl<'a> KeyedWriter<'a> {
    pub fn new(transaction: &'a Transaction, id: ShardId) -> Result<KeyedWriter<'a>> {
        let shard: &Arc<Shard> = transaction.private.shard(id, &transaction.snapshot)?;
        let overlay = transaction.private.overlay(id, &transaction.snapshot)?;
        let probe = shard.probe(overlay.read_at(transaction.time()));
        Ok(KeyedWriter { transaction, shard, overlay, probe, moved: Vec::new(), moved_bytes: 0 })
    }

    fn read(&self) -> RefMut<'a, TableRead> {
        let Transaction { reads, snapshot, .. } = self.transaction;
        RefMut::map(reads.borrow_mut(), |reads| reads.table(&self.overlay.shard, snapshot))
    }

    pub fn insert(&mut self, row: Row) -> Result<Option<Duplicate>> {
        let key = self.shard.key_of(row.as_ref(), false);
        let is_taken = match self.overlay.get(&key) {
            Some(current) => current.is_some(),
            None => self.probe.get(&key)?.is_some(),
        };
        if is_taken {
            self.read().add_key(key);
            return Ok(Some(Duplicate(row)));
        }
        self.set(key, None, Some(row)).map(|()| None)
    }

    /// For a row whose key is known to be free.
    pub fn insert_unchecked(&mut self, row: Row) -> Result<()> {
        self.set(self.shard.key_of(row.as_ref(), false), None, Some(row))
    }

    /// Removes `old`, and puts `new` in its place now or in [`KeyedWriter::finish`].
    pub fn replace(&mut self, old: Option<RowRef<'_>>, mut new: Option<Row>) -> Result<()> {
        let key = old.map(|old| self.shard.key_of(old, false));
        if let Some(moved) = new.take_if(|new| Some(self.shard.key_of(new.as_ref(), false)) != key)
        {
            self.moved_bytes += size_of::<Row>() + moved.bytes().len();
            self.moved.push(moved);
        }
        key.map_or(Ok(()), |key| self.set(key, old.map(RowRef::to_row), new))
    }

    fn set(&mut self, key: Vec<u8>, old: Option<Row>, new: Option<Row>) -> Result<()> {
        self.overlay.set(key, old, new);
        if self.overlay.is_full() {
            let mut read = self.read();
            self.overlay.stage(self.transaction.coordinator.new_stamp(), &mut read)?;
            self.probe = self.shard.probe(self.overlay.read_at(self.transaction.time()));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<std::result::Result<Overlay, Duplicate>> {
        for row in std::mem::take(&mut self.moved) {
            if let Some(duplicate) = self.insert(row)? {
                return Ok(Err(duplicate));
            }
        }
        Ok(Ok(self.overlay))
    }
}
