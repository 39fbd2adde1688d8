//! Stages, and how their files are read and written.

use freshet_repr::{Column, Error, ObjectId, Result, Type, bail};
use serde::{Deserialize, Serialize};

use crate::Access;

#[derive(Clone, Debug)]
pub struct Stage {
    pub url: String,
    pub connection: Option<ObjectId>,
}

/// The files of a stage whose paths start with `prefix`.
#[derive(Clone, Debug)]
pub struct Location {
    pub stage: ObjectId,
    pub url: String,
    pub access: Access,
    pub prefix: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    #[default]
    Csv,
    Ndjson,
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// What is `None` was not said. It is then found out, or an error where that would be a guess.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileFormat {
    pub kind: FileKind,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    /// `None` for a file without quoting.
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub null: Option<String>,
    /// The wanted columns, by place, in which a quoted field can be NULL too.
    pub force_null: Vec<usize>,
    /// Those in which no field is.
    pub force_not_null: Vec<usize>,
    pub encoding: Option<String>,
    pub skip: u64,
    pub skips_blank_lines: Option<bool>,
    pub decimal: Option<char>,
    pub date_order: Option<DateOrder>,
    pub compression: Option<Compression>,
}

/// The values that a load takes from each row of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wanted {
    pub columns: Vec<Column>,
    /// The field of each, from 0, if they are given as `$1`, `$2` and so on.
    pub places: Option<Vec<usize>>,
    /// Whether the statement lists them, so that a file may name others too.
    pub are_listed: bool,
    /// Whether they are those that the first file has.
    pub are_inferred: bool,
}

/// Which of the files of a location a statement reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileChoice {
    pub files: Option<Vec<String>>,
    pub pattern: Option<String>,
}

/// What each row of a file has besides its values: the file's path within the stage, and the line.
pub fn metadata_columns() -> [Column; 2] {
    [
        Column::new("metadata$filename", Type::Text),
        Column::new("metadata$file_row_number", Type::Int8),
    ]
}

/// A stage in the `FROM` of a query. Its rows have the wanted values, and then the metadata.
///
/// A plan carries it as text, the argument of a table function. `EXPLAIN` shows that, so it has
/// nothing of the stage's connection.
#[derive(Serialize, Deserialize)]
pub struct StageScan {
    pub stage: ObjectId,
    pub prefix: String,
    pub choice: FileChoice,
    pub format: FileFormat,
    pub wanted: Wanted,
}

impl StageScan {
    pub fn to_text(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    pub fn from_text(text: &str) -> Result<StageScan> {
        serde_json::from_str(text).map_err(Error::internal)
    }
}

/// A path within a stage must not lead out of it.
pub fn check_path(path: &str) -> Result<()> {
    if path.split('/').any(|part| part == "..") {
        bail!(INSUFFICIENT_PRIVILEGE, "the path \"{path}\" must not contain \"..\"");
    }
    Ok(())
}

impl crate::Catalog {
    pub fn location(&self, stage: &crate::Object, prefix: &str) -> Result<Location> {
        let crate::Item::Stage(Stage { url, connection }) = &stage.item else {
            return Err(Error::internal("only stages have files"));
        };
        let access = connection.map(|id| self.access(id)).transpose()?.unwrap_or_default();
        let prefix = prefix.trim_start_matches('/').to_owned();
        check_path(&prefix).map(|()| Location { stage: stage.id, url: url.clone(), access, prefix })
    }
}
