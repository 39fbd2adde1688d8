//! `COPY` and `COPY INTO` as they are bound: what the binder hands to the readers and writers of files.

use std::sync::Arc;

use freshet_expr::Mfp;
use freshet_plan::logical::Relation;
use freshet_repr::{Charset, Column, Error, ObjectId, Result, ShardId};

use crate::Object;
use crate::stage::{FileChoice, FileFormat, Location, Wanted};

#[derive(Clone, Debug)]
pub struct Load {
    pub table: Arc<Object>,
    pub from: Location,
    pub format: FileFormat,
    pub wanted: Wanted,
    /// From the wanted values to the visible columns of the new row.
    pub complete: Mfp,
    /// Whether `complete` reads the metadata too, after those values.
    pub has_metadata: bool,
    pub on_conflict: Option<LoadConflict>,
    pub options: LoadOptions,
}

/// The `ON CONFLICT` of a load.
#[derive(Clone, Debug)]
pub struct LoadConflict {
    pub arbiters: Vec<ObjectId>,
    pub has_target: bool,
    /// From the existing row and the proposed one to the row that stays. `None` is `DO NOTHING`.
    pub update: Option<Mfp>,
}

impl Load {
    /// What the history of a table's files is kept under.
    pub fn shard_of(table: &Object) -> Result<ShardId> {
        let durable = table.item.durable();
        durable.map(|it| it.shard).ok_or_else(|| Error::internal("only tables are loaded"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub choice: FileChoice,
    pub force: bool,
    pub purge: bool,
    pub max_files: Option<u64>,
    pub on_error: OnError,
    pub on_change: OnChange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Abort,
    Continue,
    SkipFile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnChange {
    /// Takes the new lines of a file that has grown, and fails one that could repeat its rows.
    #[default]
    Append,
    Load,
    Skip,
    Error,
}

#[derive(Clone, Debug)]
pub struct Unload {
    pub to: Location,
    pub format: FileFormat,
    pub rows: Relation,
    pub columns: Vec<Column>,
    pub overwrites: bool,
}

#[derive(Clone, Debug)]
pub struct CopyFrom {
    pub table: Arc<Object>,
    /// The table's columns that the input has, in the input's order.
    pub columns: Vec<usize>,
    /// From those columns to the visible columns of the new row; applies defaults and `WHERE`.
    pub complete: Mfp,
    pub options: CopyOptions,
}

/// Checked against each other, with defaults filled in. Column numbers count within the input.
#[derive(Clone, Debug)]
pub struct CopyOptions {
    pub format: CopyFormat,
    /// `None` is UTF-8.
    pub charset: Option<Charset>,
    /// If not, the data has the client's encoding.
    pub names_encoding: bool,
    pub delimiter: u8,
    pub null: String,
    pub header: CopyHeader,
    pub quote: u8,
    pub escape: u8,
    pub force_quote: Vec<usize>,
    pub force_not_null: Vec<usize>,
    pub force_null: Vec<usize>,
}

impl CopyOptions {
    /// With PostgreSQL's defaults for all else.
    pub fn csv(delimiter: u8) -> CopyOptions {
        CopyOptions {
            format: CopyFormat::Csv,

            charset: None,
            names_encoding: false,
            delimiter,
            null: String::new(),
            header: CopyHeader::Absent,
            quote: b'"',
            escape: b'"',
            force_quote: Vec::new(),
            force_not_null: Vec::new(),
            force_null: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyHeader {
    Absent,
    Present,
    Match,
}
