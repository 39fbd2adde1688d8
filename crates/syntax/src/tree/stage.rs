//! Statements about the files of a stage, as they were written.

use super::{CopyTable, Expr, Ident, NamedOption, ObjectName, OnConflict, Query};

#[derive(Clone, Debug)]
pub struct StagePath {
    pub stage: ObjectName,
    pub prefix: String,
}

#[derive(Clone, Debug, Default)]
pub struct StageOptions {
    pub format: Vec<NamedOption>,
    pub others: Vec<NamedOption>,
}

#[derive(Debug)]
pub struct LoadSyntax {
    pub into: CopyTable,
    /// Empty without a `SELECT`.
    pub values: Vec<Expr>,
    pub from: StagePath,
    pub selection: Option<Expr>,
    pub options: StageOptions,
    /// `INCLUDE_METADATA`: columns, and what they get.
    pub metadata: Vec<(Ident, Expr)>,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Debug)]
pub enum UnloadSource {
    Relation(ObjectName),
    Query(Box<Query>),
}
