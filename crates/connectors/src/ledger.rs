//! The notes that sources and sinks keep in the ledger, and the end of an owner's entries.

use std::sync::Arc;

use freshet_repr::{Datum, Error, Result, Row, Time, error};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;
use freshet_table::ledger::{Entry, NOTES, put_entry};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Host;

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

fn entry(owner: u64, note: Note, value: &[u8]) -> Entry<'_> {
    Entry { owner, section: NOTES, key: &[], serial: note as i64, value }
}

fn owner_prefix(ledger: &Shard, owner: u64) -> Vec<u8> {
    ledger.key_prefix(Row::pack([Datum::Int(owner as i64)]).as_ref())
}

pub fn note<T: DeserializeOwned>(ledger: &Shard, owner: u64, note: Note) -> Result<Option<T>> {
    let key = entry(owner, note, &[]).prefix(ledger, 4);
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

pub(crate) fn put_note(
    intake: &mut Intake<'_>,
    owner: u64,
    note: Note,
    value: &impl Serialize,
) -> Result<()> {
    let value = serde_json::to_vec(value).map_err(Error::internal)?;
    put_entry(intake, &entry(owner, note, &value))
}
