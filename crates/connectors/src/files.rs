//! The files of stages: where they are, and how they become rows and rows become files.

mod csv;
mod decoding;
mod history;
mod layout;
mod local;
mod ndjson;
mod parquet;
mod pipeline;
mod s3;
mod store;
mod text;
mod values;

use freshet_repr::{Error, Result, Row, error};

pub use self::decoding::Reading;
pub use self::history::{Likeness, Record};
pub use self::parquet::ParquetOutput;
pub use self::pipeline::{DueFile, Piece, Pieces, read_files};
pub use self::store::{Address, StagedFile, Store, from_io};
pub use self::text::Compressor;

/// The bytes that a row may have, after decompression.
const MAX_ROW_BYTES: usize = 16 << 20;

/// Rows, or why they cannot be read, each with its line.
pub type Batch = Vec<(u64, Result<Row>)>;

fn oversized() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "the row has more than {} MiB", MAX_ROW_BYTES >> 20)
}
