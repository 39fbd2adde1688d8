//! What `COPY INTO` asks the session to do.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_catalog::stage::{FileFormat, Location, Wanted};
use freshet_expr::Mfp;
use freshet_plan::logical::Relation;
use freshet_repr::Column;

#[derive(Clone, Debug)]
pub struct Load {
    pub table: Arc<Object>,
    pub from: Location,
    pub format: FileFormat,
    pub wanted: Wanted,
    /// From the wanted values to the visible columns of the new row.
    pub complete: Mfp,
    pub options: LoadOptions,
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub files: Option<Vec<String>>,
    pub pattern: Option<String>,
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
