//! Parquet files. A row's number stands for its line.

mod arrow;
mod assembly;
mod footer;
mod input_type;
mod output_type;
mod read;
mod spelling;
mod write;

use freshet_repr::{Error, error};
use parquet::errors::ParquetError;

pub use self::read::parquet_columns;
pub use self::write::ParquetOutput;

fn invalid(cause: ParquetError) -> Error {
    error!(BAD_COPY_FILE_FORMAT, "{:.300}", cause.to_string().replace('\0', ""))
}
