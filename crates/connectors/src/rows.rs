//! Finding a table's rows again by their identity upstream, and by the group that they came from.
//!
//! A table with a key and one group needs nothing but itself. Any other has an entry in the ledger
//! for each row.

use std::sync::Arc;

use freshet_repr::{Datum, Interrupt, Result, Row, RowRef, Time, Update};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;
use sha2::{Digest, Sha256};

use crate::SourceTable;
use freshet_table::ledger::{self, Entry, section_prefix};

/// The rows of a table that came from one place.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub table: &'a SourceTable,
    /// `None` if the table has no other.
    pub number: Option<u32>,
}

/// The values of these columns.
pub fn pick(row: RowRef<'_>, columns: &[usize]) -> Row {
    Row::pack(columns.iter().filter_map(|column| row.iter().nth(*column)))
}

/// For a row that is never looked for again, in a table that is stored by a row id.
pub fn append(intake: &mut Intake<'_>, table: &SourceTable, mut row: Row) -> Result<i64> {
    let id = intake.host.new_row_id()?;
    row.push(Datum::Int(id));
    intake.add(&table.shard, row).map(|()| id)
}

impl Group<'_> {
    fn is_keyed(self) -> bool {
        !self.table.key.is_empty()
    }

    fn entry(self, key: &[u8], serial: i64) -> Entry<'_> {
        Entry {
            owner: self.table.owner(),
            section: self.number.unwrap_or(0).into(),
            key,
            serial,
            value: &[],
        }
    }

    fn key_of_row_id(self, id: i64) -> Vec<u8> {
        self.table.shard.key_prefix(Row::pack([Datum::Int(id)]).as_ref())
    }

    /// `identity` counts only in a table without a key. Unless the key `is_free`, the row may take
    /// the place of another, and this then returns true.
    pub fn insert(
        self,
        intake: &mut Intake<'_>,
        identity: RowRef<'_>,
        row: Row,
        is_free: bool,
    ) -> Result<bool> {
        let (shard, ledger) = (&self.table.shard, intake.host.ledger());
        if !self.is_keyed() {
            let id = append(intake, self.table, row)?;
            return intake.add(ledger, self.entry(&digest(identity), id).row()).map(|()| false);
        }
        if is_free && self.number.is_none() {
            return intake.add(shard, row).map(|()| false);
        }
        let key = shard.key_of(row.as_ref(), false);
        if is_free {
            intake.add(ledger, self.entry(&key, 0).row())?;
            return intake.add(shard, row).map(|()| false);
        }
        if self.number.is_some() {
            ledger::put_entry(intake, &self.entry(&key, 0))?;
        }
        Ok(intake.set(shard, &key, Some(row))?.is_some())
    }

    /// Removes one row with this identity, or with these values in its key, and returns it.
    pub fn take(self, intake: &mut Intake<'_>, identity: RowRef<'_>) -> Result<Option<Row>> {
        let (shard, ledger) = (&self.table.shard, intake.host.ledger());
        if self.is_keyed() {
            let key = shard.key_prefix(identity);
            let is_own = self.number.is_none() || self.disown(intake, &key)?;
            return if is_own { intake.set(shard, &key, None) } else { Ok(None) };
        }
        let found = intake.find(ledger, self.entry(&digest(identity), 0).prefix(ledger, 3))?;
        let Some(entry) = found else { return Ok(None) };
        intake.set(ledger, &ledger.key_of(entry.as_ref(), false), None)?;
        intake.set(shard, &self.key_of_row_id(Entry::read(entry.as_ref())?.serial), None)
    }

    /// Forgets that the row under a stored key is of this group. Returns whether it was.
    pub fn disown(self, intake: &mut Intake<'_>, key: &[u8]) -> Result<bool> {
        let ledger = intake.host.ledger();
        Ok(intake.set(ledger, &self.entry(key, 0).prefix(ledger, 4), None)?.is_some())
    }

    pub fn clear(self, intake: &mut Intake<'_>, interrupt: &Interrupt) -> Result<()> {
        self.drain(intake, &mut |_| interrupt.check())
    }

    /// Removes all its rows, and shows each to `then`.
    pub fn drain(
        self,
        intake: &mut Intake<'_>,
        then: &mut dyn FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let (shard, ledger) = (&self.table.shard, intake.host.ledger());
        if self.is_keyed() && self.number.is_none() {
            return intake.drain(shard, Vec::new(), &mut |_, row| then(row));
        }
        intake.drain(ledger, self.section(ledger), &mut |intake, entry| {
            intake.set(shard, &self.key_in(entry)?, None)?.as_ref().map_or(Ok(()), &mut *then)
        })
    }

    /// Shows `each` its rows as of a time that is held.
    pub fn visit(
        self,
        ledger: &Arc<Shard>,
        time: Time,
        mut each: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let (shard, at) = (&self.table.shard, ReadAt::committed(time));
        let mut scan = match self.number {
            Some(_) => ledger.scan_prefix(at.clone(), self.section(ledger)),
            None => shard.scan(at.clone()),
        };
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for Update { row, .. } in chunk {
                let row = if self.number.is_some() {
                    shard.get(&at, &self.key_in(&row)?)?
                } else {
                    Some(row)
                };
                row.as_ref().map_or(Ok(()), &mut each)?;
            }
        }
        Ok(())
    }

    fn section(self, ledger: &Shard) -> Vec<u8> {
        section_prefix(ledger, self.table.owner(), self.number.unwrap_or(0).into())
    }

    /// The stored key of the row that an entry of the ledger is for.
    fn key_in(self, entry: &Row) -> Result<Vec<u8>> {
        let Entry { key, serial, .. } = Entry::read(entry.as_ref())?;
        Ok(if self.is_keyed() { key.to_vec() } else { self.key_of_row_id(serial) })
    }
}

fn digest(identity: RowRef<'_>) -> Vec<u8> {
    Sha256::digest(identity.bytes())[..20].to_vec()
}
