//! The rows that loads have left out, with their reasons. These are entries of the ledger.
//!
//! Under `ON_ERROR = SKIP_FILE`, line 7 of `a.csv` has no valid date. The file's rows are undone, and
//! whatever else was written with them. So its rejection waits in a scratch file, and enters the
//! transaction when the load ends, in place of those from the file's last reading.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;
use std::sync::Arc;

use freshet_repr::{Datum, Error, ObjectId, Result, Row, RowRef, ShardId, Time, error};
use freshet_storage::{ReadAt, Shard};
use serde::{Deserialize, Serialize};

use super::from_io;
use freshet_table::ledger::{Entry, section_prefix};

const REJECTED_ROWS: i64 = -9;
/// Of a row's text.
const MAX_CONTENT_BYTES: usize = 64 << 10;

/// A stored format. Its key is the file's location and the line, or 0 if the whole file has failed.
#[derive(Serialize, Deserialize)]
pub struct RejectedRow {
    /// Only who may read that may see it.
    pub stage: ObjectId,
    pub line: Option<u64>,
    pub rejected_at: i64,
    pub state: String,
    pub reason: String,
    /// `None` if the whole file has failed.
    pub content: Option<String>,
    /// Whether the other rows of its file were loaded.
    pub is_file_loaded: bool,
}

/// The message and the hint. A detail may quote other rows of the table.
pub fn reason(error: &Error) -> String {
    Vec::from_iter([&error.message].into_iter().chain(&error.hint).map(String::as_str)).join(". ")
}

fn unreadable(cause: serde_json::Error) -> Error {
    error!(DATA_CORRUPTED, "a rejected row cannot be read: {cause}")
}

impl RejectedRow {
    /// The first values of the key of each of a table's entries.
    pub fn section(table: ShardId) -> Row {
        Row::pack([Datum::Int(table.0 as i64), Datum::Int(REJECTED_ROWS)])
    }

    fn read(entry: RowRef<'_>) -> Result<RejectedRow> {
        serde_json::from_slice(Entry::read(entry)?.value).map_err(unreadable)
    }

    /// Shows each with its file's location, at a time that the caller holds.
    pub fn visit(
        ledger: &Arc<Shard>,
        table: ShardId,
        time: Time,
        mut each: impl FnMut(String, RejectedRow) -> Result<()>,
    ) -> Result<()> {
        let prefix = section_prefix(ledger, table.0, REJECTED_ROWS);
        let mut scan = ledger.scan_prefix(ReadAt::committed(time), prefix);
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for entry in chunk.iter().map(|update| update.row.as_ref()) {
                let location = String::from_utf8_lossy(Entry::read(entry)?.key).into_owned();
                each(location, RejectedRow::read(entry)?)?;
            }
        }
        Ok(())
    }
}

/// One that a load has read.
pub struct ReadFile {
    pub(super) location: String,
    /// Whether only its new lines were.
    pub is_appended: bool,
    pub(super) is_loaded: bool,
}

impl ReadFile {
    /// The first values of the keys of its entries.
    pub fn prefix(&self, table: ShardId) -> Row {
        Row::pack(
            RejectedRow::section(table).iter().chain([Datum::Bytes(self.location.as_bytes())]),
        )
    }

    /// Whether the line of this entry of an earlier load has been read again.
    pub fn outdates(&self, entry: RowRef<'_>) -> Result<bool> {
        Ok(!self.is_appended || !RejectedRow::read(entry)?.is_file_loaded)
    }
}

/// Those of one load.
pub struct Rejections<'a> {
    stage: ObjectId,
    rejected_at: i64,
    scratch_folder: &'a Path,
    /// Those that have ended.
    pub files: Vec<ReadFile>,
    /// Each with the number of its file.
    spool: Option<BufWriter<File>>,
}

impl<'a> Rejections<'a> {
    pub(super) fn new(stage: ObjectId, rejected_at: i64, scratch_folder: &'a Path) -> Self {
        Rejections { stage, rejected_at, scratch_folder, files: Vec::new(), spool: None }
    }

    /// For the file that is being read.
    pub(super) fn add(
        &mut self,
        error: &Error,
        line: Option<u64>,
        content: Option<String>,
    ) -> Result<()> {
        let storable = |text: &str| {
            text[..text.floor_char_boundary(MAX_CONTENT_BYTES)].replace('\0', "\u{fffd}")
        };
        let row = RejectedRow {
            stage: self.stage,
            line,
            rejected_at: self.rejected_at,
            state: error.state.code().to_owned(),
            reason: storable(&reason(error)),
            content: content.as_deref().map(storable),
            is_file_loaded: false,
        };
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(BufWriter::new(
                tempfile::tempfile_in(self.scratch_folder).map_err(from_io)?,
            )),
        };
        serde_json::to_writer(spool, &(self.files.len(), row))
            .map_err(|cause| from_io(cause.into()))
    }

    /// Shows the key of each, the entry, and its file.
    pub fn visit_entries(
        self,
        table: ShardId,
        mut each: impl FnMut(&Row, Row, &ReadFile) -> Result<()>,
    ) -> Result<()> {
        let Some(spool) = self.spool else { return Ok(()) };
        let mut spool = spool.into_inner().map_err(|cause| from_io(cause.into_error()))?;
        spool.rewind().map_err(from_io)?;
        for item in serde_json::Deserializer::from_reader(BufReader::new(spool)).into_iter() {
            let (number, row): (usize, RejectedRow) =
                item.map_err(|cause| from_io(cause.into()))?;
            let file = &self.files[number];
            let mut key = file.prefix(table);
            key.push(Datum::Int(row.line.filter(|_| row.content.is_some()).unwrap_or(0) as i64));
            let row = RejectedRow { is_file_loaded: file.is_loaded, ..row };
            let mut entry = key.clone();
            entry.push(Datum::Bytes(&serde_json::to_vec(&row).map_err(Error::internal)?));
            each(&key, entry, file)?;
        }
        Ok(())
    }
}
