//! What a table remembers of each file that it has loaded. These are entries of the ledger.

use std::sync::Arc;

use freshet_repr::{Datum, Error, Result, Row, RowRef, ShardId, Time, error};
use freshet_storage::{ReadAt, Shard};
use serde::{Deserialize, Serialize};

use crate::ledger::{Entry, FILES, section_prefix};

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub location: String,
    pub size: u64,
    /// While it stays the same, so does the content.
    pub version: String,
    /// The SHA-256 of the content.
    pub hash: String,
    pub modified_at: i64,
    pub loaded_at: i64,
    pub rows: u64,
    pub errors: u64,
}

impl Record {
    /// The first values of the key of each of a table's records.
    pub fn section(table: ShardId) -> Row {
        Row::pack([Datum::Int(table.0 as i64), Datum::Int(FILES)])
    }

    pub fn key(table: ShardId, location: &str) -> Row {
        Row::pack(
            Record::section(table).iter().chain([Datum::Bytes(location.as_bytes()), Datum::Int(0)]),
        )
    }

    pub fn entry(&self, table: ShardId) -> Result<Row> {
        let mut entry = Record::key(table, &self.location);
        entry.push(Datum::Bytes(&serde_json::to_vec(self).map_err(Error::internal)?));
        Ok(entry)
    }

    pub fn read(entry: RowRef<'_>) -> Result<Record> {
        serde_json::from_slice(Entry::read(entry)?.value)
            .map_err(|cause| error!(DATA_CORRUPTED, "the record of a file cannot be read: {cause}"))
    }

    /// At a time that the caller holds.
    pub fn all(ledger: &Arc<Shard>, table: ShardId, time: Time) -> Result<Vec<Record>> {
        let (mut scan, mut records) = (
            ledger.scan_prefix(ReadAt::committed(time), section_prefix(ledger, table.0, FILES)),
            Vec::new(),
        );
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for update in chunk {
                records.push(Record::read(update.row.as_ref())?);
            }
        }
        Ok(records)
    }
}
