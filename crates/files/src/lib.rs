//! The files of stages: where they are, and how they become rows and rows become files.
//!
//! For `COPY INTO t FROM @inbox`, `store` lists the stage, and `load` holds each file against the
//! table's `history`. The `pipeline` reads those that are due on other threads: `text` decompresses
//! them and cuts them into blocks, and `layout`, `ndjson` or `parquet` decodes each to rows. These go
//! to the caller's [`Destination`] in order, and those that it cannot take become a `rejection` each.
//! A `scan` reads the same way for a query.

mod copy;
pub mod csv;
mod decoding;
mod history;
mod layout;
mod load;
mod local;
mod ndjson;
mod parquet;
mod pipeline;
mod rejection;
mod s3;
mod scan;
mod selection;
mod store;
mod text;
pub mod tls;
mod unload;
mod values;

use std::path::Path;

use freshet_catalog::stage::Location;
use freshet_repr::{Datum, Error, Interrupt, Result, Row, error};

pub use self::copy::{Chunks, CopyDecoder, CopyEncoder};
pub use self::history::Record;
pub use self::load::{Destination, Insert, LoadObserver, LoadProgress, Purge};
pub use self::rejection::{RejectedRow, Rejections};
pub use self::store::Address;
use self::store::{StagedFile, Store, from_io};

/// A statement's way to the files of stages.
#[derive(Clone, Copy)]
pub struct Stages<'a> {
    /// The folder that local stages must lie in, if the server allows any.
    pub root: Option<&'a Path>,
    pub scratch_folder: &'a Path,
    pub interrupt: &'a Interrupt,
}

impl Stages<'_> {
    /// The rows of `LIST`.
    pub fn list(self, location: &Location) -> Result<Vec<Row>> {
        let files = Store::open(location, self.root)?.list(&location.prefix, self.interrupt)?;
        let row = |StagedFile { path, size, version, modified_at }: &StagedFile| {
            Row::pack([
                Datum::Text(path),
                Datum::Int(*size as i64),
                Datum::Text(version),
                Datum::Timestamp(*modified_at),
            ])
        };
        Ok(files.iter().map(row).collect())
    }
}

/// The bytes that a row may have, after decompression.
const MAX_ROW_BYTES: usize = 16 << 20;

/// Rows, or why they cannot be read, each with its line.
type Batch = Vec<(u64, Result<Row>)>;

/// Gives the text of a batch's row by its line, which must not decrease from call to call.
type Original = Box<dyn FnMut(u64) -> String + Send>;

fn located(mut error: Error, file: &StagedFile, line: Option<u64>) -> Error {
    let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
    let mark = if error.message.starts_with("column \"") { ',' } else { ':' };
    error.message = format!("file \"{}\"{line}{mark} {}", file.path, error.message);
    error
}

fn damaged() -> Error {
    error!(BAD_COPY_FILE_FORMAT, "the file is damaged")
}

fn oversized() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "the row has more than {} MiB", MAX_ROW_BYTES >> 20)
}
