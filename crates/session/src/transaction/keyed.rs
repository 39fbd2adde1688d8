//! Writing to one shard that holds at most one row for each key: a table, or the entries of a key.

use std::cell::RefMut;
use std::sync::Arc;

use freshet_coordinator::TableRead;
use freshet_expr::Scalar;
use freshet_plan::Condition;
use freshet_repr::{Arena, Result, Row, RowRef, ShardId};
use freshet_storage::{Probe, Shard};

use super::Transaction;
use super::overlay::Overlay;

pub struct KeyedWriter<'a> {
    transaction: &'a Transaction,
    shard: &'a Shard,
    overlay: Overlay,
    probe: Probe<'a>,
    /// Whether all rows on disk are the transaction's own.
    began_empty: bool,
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
        let began_empty = overlay.began_empty();
        Ok(KeyedWriter {
            transaction,
            shard,
            overlay,
            probe,
            began_empty,
            moved: Vec::new(),
            moved_bytes: 0,
        })
    }

    fn read(&self) -> RefMut<'a, TableRead> {
        let Transaction { reads, snapshot, .. } = self.transaction;
        RefMut::map(reads.borrow_mut(), |reads| reads.table(&self.overlay.shard, snapshot))
    }

    /// How the keys of the rows start that have these values in their first key columns.
    pub fn stored_key(&self, values: RowRef<'_>) -> Vec<u8> {
        self.shard.key_prefix(values)
    }

    fn current(&mut self, key: &[u8]) -> Result<Option<Row>> {
        match self.overlay.get(key) {
            Some(current) => Ok(current.cloned()),
            None if self.began_empty && !self.overlay.staged_keys.may_contain(key) => Ok(None),
            None => self.probe.get(key),
        }
    }

    /// The row that has these values in its key.
    pub fn get(&mut self, values: RowRef<'_>) -> Result<Option<Row>> {
        let key = self.stored_key(values);
        self.current(&key).inspect(|_| self.read().add_key(key))
    }

    /// Whether some row has these values in its key. A change to the rest of it is no conflict.
    pub fn has(&mut self, values: RowRef<'_>) -> Result<bool> {
        let key = self.stored_key(values);
        let exists = self.current(&key)?.is_some();
        if exists {
            self.read().add_presence(key)
        } else {
            self.read().add_key(key)
        }
        Ok(exists)
    }

    pub fn key_of(&self, row: RowRef<'_>) -> Vec<u8> {
        self.shard.key_of(row, false)
    }

    /// The number of entries that start with `values`, up to `most`.
    pub fn count(&self, values: RowRef<'_>, most: usize) -> Result<usize> {
        let mut count = 0;
        self.visit(values, &mut |_| {
            count += 1;
            Ok(count < most)
        })?;
        Ok(count)
    }

    /// Shows `each` the entries that start with `values`, for as long as it returns true.
    pub fn visit(
        &self,
        values: RowRef<'_>,
        each: &mut dyn FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        let arena = Arena::new();
        let canonical = Row::pack(values.iter().map(|value| value.canonical(&arena)));
        let columns: Vec<_> = (0..values.iter().count()).map(Scalar::Column).collect();
        self.read().selections.add(&columns, canonical.as_ref(), &Condition::default());
        let prefix = self.stored_key(values);
        for row in self.overlay.starting_with(&prefix) {
            if !each(row.clone())? {
                return Ok(());
            }
        }
        let at = self.overlay.read_at(self.transaction.time());
        let mut scan = self.overlay.shard.scan_prefix(at, prefix);
        while let Some(chunk) = scan.next_chunk(|key| self.overlay.get(key).is_some())? {
            for update in chunk {
                if !each(update.row)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn insert(&mut self, row: Row) -> Result<Option<Duplicate>> {
        let key = self.shard.key_of(row.as_ref(), false);
        if self.current(&key)?.is_some() {
            self.read().add_key(key);
            return Ok(Some(Duplicate(row)));
        }
        self.set(key, None, Some(row)).map(|()| None)
    }

    pub fn is_taken(&mut self, row: &Row) -> Result<bool> {
        let key = self.key_of(row.as_ref());
        Ok(self.current(&key)?.inspect(|_| self.read().add_key(key)).is_some())
    }

    /// For a row whose key is known to be free.
    pub fn insert_unchecked(&mut self, row: Row) -> Result<()> {
        self.set(self.shard.key_of(row.as_ref(), false), None, Some(row))
    }

    /// Removes `old`, and puts `new` in its place now or in [`KeyedWriter::insert_moved`].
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
        if self.overlay.is_full() { self.stage() } else { Ok(()) }
    }

    /// Moves what it holds to the disk.
    pub fn stage(&mut self) -> Result<()> {
        let mut read = self.read();
        self.overlay.stage(self.transaction.coordinator.new_stamp(), &mut read)?;
        self.probe = self.shard.probe(self.overlay.read_at(self.transaction.time()));
        Ok(())
    }

    pub fn insert_moved(&mut self) -> Result<Option<Duplicate>> {
        self.moved_bytes = 0;
        let moved = std::mem::take(&mut self.moved).into_iter();
        moved.map(|row| self.insert(row)).find_map(Result::transpose).transpose()
    }

    /// Removes every row.
    pub fn clear(self) -> Overlay {
        self.read().add_everything();
        match self.overlay.has_changes() || !self.began_empty {
            true => self.overlay.truncated(self.transaction.coordinator.new_stamp()),
            false => self.overlay,
        }
    }

    pub fn finish(self) -> Overlay {
        self.overlay
    }
}
