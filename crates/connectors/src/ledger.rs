//! What sources, sinks and loads remember besides their rows. It commits together with those.
//!
//! | Section      | Key                   | Serial      | Value                            |
//! |--------------|-----------------------|-------------|----------------------------------|
//! | -1           | empty                 | a [`Note`]  | JSON                             |
//! | -2           | a partition's number  | an offset   | a row: reason, key and value     |
//! | -3           | a file's location     | 0           | JSON: its record in a table's history |
//! | -8           | a reader's own        | 0           | one of its [`bookmarks`](crate::bookmarks) |
//! | -9           | a file's location     | a line      | JSON: why a load has rejected it |
//! | -16          | a second              | a row id    | the ids of the rows whose records have that timestamp |
//! | 0 and above: a group of rows | a row's stored key, or the digest of its identity | 0, or its row id | empty |
//!
//! Every entry starts with its owner. This is a stored format.

use std::sync::Arc;

use freshet_repr::{Datum, Error, Result, Row, RowRef, Time, Type, error};
use freshet_storage::{Descriptor, ReadAt, Shard, ShardKind};
use freshet_table::Intake;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Host;

const NOTES: i64 = -1;
pub(crate) const REJECTIONS: i64 = -2;
pub(crate) const FILES: i64 = -3;
pub(crate) const EXPIRIES: i64 = -16;

#[derive(Clone, Copy)]
pub enum Note {
    /// The error for which its owner has been given up.
    Failure = 0,
    /// The replication slot that a source may have made, and must remove.
    Slot = 1,
    /// What storage format 1 has in place of `Leaves`.
    Signatures = 2,
    /// How far a sink's destination has acknowledged.
    Delivered = 3,
    /// The ledger's own: no file of the data folder has a secret in the clear.
    Sealed = 4,
    /// The upstream tables whose rows a table has.
    Leaves = 8,
    /// The last upstream transaction that a source has applied.
    History = 9,
    /// The id of the topic that a source's offsets are of, and where its tables start.
    Topic = 16,
    /// The schema around the keys of a table that keeps Kafka Connect's wrapper.
    KeySchema = 17,
}

pub fn descriptor() -> Descriptor {
    let types = [Type::Int8, Type::Int8, Type::Bytea, Type::Int8, Type::Bytea].map(|ty| ty.oid());
    let kind = ShardKind::Table { key: vec![0, 1, 2, 3] };
    Descriptor { kind, types: types.to_vec(), retain_history: 0, layout: None }
}

pub(crate) struct Entry<'a> {
    pub owner: u64,
    pub section: i64,
    pub key: &'a [u8],
    pub serial: i64,
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    fn note(owner: u64, note: Note, value: &'a [u8]) -> Entry<'a> {
        Entry { owner, section: NOTES, key: &[], serial: note as i64, value }
    }

    pub fn read(row: RowRef<'a>) -> Result<Entry<'a>> {
        use Datum::{Bytes, Int};
        match Vec::from_iter(row.iter())[..] {
            [Int(owner), Int(section), Bytes(key), Int(serial), Bytes(value)] => {
                Ok(Entry { owner: owner as u64, section, key, serial, value })
            }
            _ => Err(error!(DATA_CORRUPTED, "an entry of the ledger cannot be read")),
        }
    }

    pub fn row(&self) -> Row {
        let (owner, section) = (Datum::Int(self.owner as i64), Datum::Int(self.section));
        Row::pack([
            owner,
            section,
            Datum::Bytes(self.key),
            Datum::Int(self.serial),
            Datum::Bytes(self.value),
        ])
    }

    /// How the stored keys start of the entries that agree with this one in their first `columns`.
    pub fn prefix(&self, ledger: &Shard, columns: usize) -> Vec<u8> {
        ledger.key_prefix(self.row().as_ref().split_at(columns).0)
    }
}

pub(crate) fn section_prefix(ledger: &Shard, owner: u64, section: i64) -> Vec<u8> {
    ledger.key_prefix(Row::pack([Datum::Int(owner as i64), Datum::Int(section)]).as_ref())
}

fn owner_prefix(ledger: &Shard, owner: u64) -> Vec<u8> {
    ledger.key_prefix(Row::pack([Datum::Int(owner as i64)]).as_ref())
}

pub fn note<T: DeserializeOwned>(ledger: &Shard, owner: u64, note: Note) -> Result<Option<T>> {
    let key = Entry::note(owner, note, &[]).prefix(ledger, 4);
    let Some(row) = ledger.get(&ReadAt::committed(Time::MAX), &key)? else { return Ok(None) };
    let parsed = serde_json::from_slice(Entry::read(row.as_ref())?.value);
    parsed.map_err(|cause| error!(DATA_CORRUPTED, "a note of the ledger cannot be read: {cause}"))
}

pub fn set_note(host: &dyn Host, owner: u64, note: Note, value: &impl Serialize) -> Result<()> {
    let mut intake = Intake::new(host);
    put_note(&mut intake, owner, note, value)?;
    intake.commit()
}

/// All that have entries.
pub fn owners(ledger: &Arc<Shard>) -> Result<Vec<u64>> {
    let mut owners = Vec::new();
    let mut scan = ledger.scan(ReadAt::committed(Time::MAX));
    while let Some(chunk) = scan.next_chunk(|_| false)? {
        let Some(first) = chunk.first() else { continue };
        let owner = *owners.push_mut(Entry::read(first.row.as_ref())?.owner);
        scan = ledger.scan_from(ReadAt::committed(Time::MAX), owner_prefix(ledger, owner + 1));
    }
    Ok(owners)
}

/// Removes all entries of an owner that is gone.
pub fn forget(host: &dyn Host, owner: u64) -> Result<()> {
    let mut intake = Intake::new(host);
    intake.drain(host.ledger(), owner_prefix(host.ledger(), owner), &mut |_, _| Ok(()))?;
    intake.commit()
}

pub(crate) fn put_entry(intake: &mut Intake<'_>, entry: &Entry<'_>) -> Result<()> {
    let ledger = intake.host.ledger();
    intake.set(ledger, &entry.prefix(ledger, 4), Some(entry.row())).map(drop)
}

pub(crate) fn put_note(
    intake: &mut Intake<'_>,
    owner: u64,
    note: Note,
    value: &impl Serialize,
) -> Result<()> {
    let value = serde_json::to_vec(value).map_err(Error::internal)?;
    put_entry(intake, &Entry::note(owner, note, &value))
}
