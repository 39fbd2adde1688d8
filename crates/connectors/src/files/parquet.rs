//! Parquet files. A row's number stands for its line.

mod read;
mod write;

use freshet_repr::{Error, error};
use parquet::errors::ParquetError;

pub use self::write::ParquetWriter;

fn invalid(cause: ParquetError) -> Error {
    error!(BAD_COPY_FILE_FORMAT, "{:.300}", cause.to_string().replace('\0', ""))
}
