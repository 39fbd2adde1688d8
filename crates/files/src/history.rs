//! What a table remembers of each file that it has loaded. These are entries of the ledger.

use std::io::{self, Read};
use std::sync::Arc;

use freshet_catalog::stage::FileKind;
use freshet_repr::{Datum, Error, Interrupt, Result, Row, RowRef, ShardId, Time, error};
use freshet_storage::{ReadAt, Shard};
use serde::{Deserialize, Serialize};

use super::decoding::Reading;
use super::store::{StagedFile, Store, from_io};
use freshet_table::ledger::{Entry, FILES, section_prefix};

/// A stored format. An entry has the records of one location in a row, one for each endpoint.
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
    /// That of a file in S3. A record without it counts for any.
    #[serde(default)]
    pub endpoint: Option<String>,
    /// Whether statements with `PURGE` have loaded all of it, without an error.
    #[serde(default)]
    pub is_purgeable: bool,
}

/// How a file's content relates to a recorded one.
pub enum Likeness {
    Same,
    /// It starts with the recorded content, which is so many bytes of text.
    Grown(u64),
    Different,
}

impl Reading {
    /// Reads as much of the file as the record is about.
    pub fn compare(
        &self,
        (store, file): (&Store, &StagedFile),
        record: &Record,
        interrupt: &Interrupt,
    ) -> Result<Likeness> {
        if file.size == record.size {
            let is_same = store.read(file, interrupt)?.finish()? == record.hash;
            return Ok(if is_same { Likeness::Same } else { Likeness::Different });
        } else if file.size < record.size || self.format.kind == FileKind::Parquet {
            return Ok(Likeness::Different);
        }
        let mut content = store.read(file, interrupt)?;
        let mut start = content.by_ref().take(record.size);
        // The start of another content need not be whole, or text. That only counts if it is the same.
        let length = self.text(&mut start).and_then(|text| text.length());
        io::copy(&mut start, &mut io::sink()).map_err(from_io)?;
        if content.hash() == record.hash {
            length.map(Likeness::Grown)
        } else {
            Ok(Likeness::Different)
        }
    }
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

    /// The entry that has this record in place of its forerunner in `old`.
    pub fn entry(&self, table: ShardId, old: Option<RowRef<'_>>) -> Result<Row> {
        let (mut records, mut value) = (old.map_or(Ok(Vec::new()), Record::read)?, Vec::new());
        records.retain(|it| !it.is_at(self.endpoint.as_deref()));
        for record in records.iter().chain([self]) {
            serde_json::to_writer(&mut value, record).map_err(Error::internal)?;
        }
        let mut entry = Record::key(table, &self.location);
        entry.push(Datum::Bytes(&value));
        Ok(entry)
    }

    pub fn read(entry: RowRef<'_>) -> Result<Vec<Record>> {
        let records = serde_json::Deserializer::from_slice(Entry::read(entry)?.value).into_iter();
        records
            .collect::<Result<_, _>>()
            .map_err(|cause| error!(DATA_CORRUPTED, "the record of a file cannot be read: {cause}"))
    }

    pub fn is_at(&self, endpoint: Option<&str>) -> bool {
        self.endpoint.is_none() || self.endpoint.as_deref() == endpoint
    }

    /// At a time that the caller holds.
    pub fn all(ledger: &Arc<Shard>, table: ShardId, time: Time) -> Result<Vec<Record>> {
        let (mut scan, mut records) = (
            ledger.scan_prefix(ReadAt::committed(time), section_prefix(ledger, table.0, FILES)),
            Vec::new(),
        );
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for update in chunk {
                records.extend(Record::read(update.row.as_ref())?);
            }
        }
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_format_counts_for_any_endpoint_and_allows_no_purge() {
        let mut entry = Record::key(ShardId(1), "s3://b/a");
        entry.push(Datum::Bytes(
            br#"{"location":"s3://b/a","size":2,"version":"v","hash":"h","modified_at":0,"loaded_at":0,"rows":1,"errors":0}"#,
        ));
        let old = Record::read(entry.as_ref()).unwrap().remove(0);
        assert!(old.is_at(Some("https://one")) && !old.is_purgeable);

        for endpoint in ["https://one", "https://two", "https://one"] {
            let record = Record { endpoint: Some(endpoint.to_owned()), ..old.clone() };
            entry = record.entry(ShardId(1), Some(entry.as_ref())).unwrap();
        }
        let endpoints =
            Record::read(entry.as_ref()).unwrap().into_iter().map(|it| it.endpoint.unwrap());
        assert_eq!(Vec::from_iter(endpoints), ["https://two", "https://one"]);
    }
}
