//! The definitions of tables, their constraints and sequences, as they were written.

use freshet_catalog::partition::Strategy;
use freshet_catalog::{Action, OnCommit, Timing};
use freshet_repr::{Error, error};

use super::{Expr, Ident, NewName, ObjectName, Span, Syntax, TypeName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    Permanent,
    Unlogged,
    Temporary,
}

/// All that `CREATE TABLE` says besides the columns.
#[derive(Debug)]
pub struct TableHeading {
    pub name: NewName,
    pub persistence: Persistence,
    pub storage: StorageOptions,
    pub on_commit: Option<OnCommit>,
}

#[derive(Clone, Debug, Default)]
pub struct StorageOptions {
    /// In microseconds.
    pub retain_history: u64,
    /// Each as `name=value`.
    pub parameters: Vec<String>,
}

#[derive(Debug)]
pub struct CreateTable {
    pub heading: TableHeading,
    pub elements: Vec<TableElement>,
    pub partition_by: Option<PartitionBy>,
    /// With it, the columns among `elements` have no types.
    pub partition_of: Option<PartitionOf>,
}

#[derive(Debug)]
pub struct PartitionBy {
    pub strategy: Strategy,
    pub key: Vec<Expr>,
}

#[derive(Debug)]
pub struct PartitionOf {
    pub parent: ObjectName,
    pub bound: BoundSyntax,
}

#[derive(Debug)]
pub enum BoundSyntax {
    Default,
    List(Vec<Expr>),
    Range(Vec<Expr>, Vec<Expr>),
    Hash { modulus: u32, remainder: u32 },
}

/// Also `SELECT INTO`.
#[derive(Debug)]
pub struct CreateTableAs {
    pub heading: TableHeading,
    pub columns: Vec<Ident>,
    /// A `Select`, or a `With` around one.
    pub query: Syntax,
    pub with_data: bool,
}

#[derive(Debug)]
pub enum TableElement {
    Column(Box<ColumnDefinition>),
    Constraint(Box<TableConstraint>),
    Like(Like),
}

#[derive(Debug)]
pub struct Like {
    pub source: ObjectName,
    /// The words after `INCLUDING` that hold in the end.
    pub including: Vec<&'static str>,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub data_type: TypeName,
    /// `Some(false)` after `NULL`.
    pub not_null: Option<bool>,
    pub value: Option<ColumnValue>,
    pub constraints: Vec<TableConstraint>,
}

/// An expression whose text is kept, with the place of that.
pub type Spanned = (Expr, Span);

#[derive(Debug)]
pub enum ColumnValue {
    Default(Spanned),
    Generated(Spanned),
    Identity(Identity),
}

#[derive(Debug)]
pub struct Identity {
    pub always: bool,
    pub options: SequenceOptions,
}

#[derive(Debug)]
pub struct TableConstraint {
    pub name: Option<Ident>,
    pub kind: ConstraintKind,
    pub timing: Timing,
    /// False after `NOT VALID`.
    pub is_valid: bool,
    pub span: Span,
}

#[derive(Debug)]
pub enum ConstraintKind {
    Key(KeyDefinition),
    Check(Box<Expr>),

    ForeignKey(Reference),

    Exclusion(Box<Exclusion>),
}

#[derive(Debug)]
pub struct Exclusion {
    pub method: Option<String>,
    pub key: Vec<(Expr, freshet_catalog::PartForm)>,
    pub include: Vec<Ident>,
    pub parameters: Vec<String>,
    pub predicate: Option<Expr>,
}

/// `PRIMARY KEY` or `UNIQUE`.
#[derive(Debug)]
pub struct KeyDefinition {
    pub is_primary: bool,
    pub nulls_distinct: bool,
    pub columns: Vec<Ident>,
    pub include: Vec<Ident>,
    pub parameters: Vec<String>,
}

#[derive(Debug)]
pub struct Reference {
    pub columns: Vec<Ident>,
    pub table: ObjectName,
    /// Empty for the primary key.
    pub referenced: Vec<Ident>,
    pub match_full: bool,
    pub on_update: Action,
    pub on_delete: Action,
    pub set_on_delete: Vec<Ident>,
}

/// An inner `None` is the form without a value: `NO MINVALUE`, a bare `RESTART`, `OWNED BY NONE`.
#[derive(Debug, Default)]
pub struct SequenceOptions {
    pub data_type: Option<TypeName>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub cache: Option<i64>,
    pub cycle: Option<bool>,
    pub owned_by: Option<Option<ObjectName>>,
    /// `SEQUENCE NAME`, of an identity column.
    pub name: Option<ObjectName>,
}

#[derive(Debug)]
pub struct CreateSequence {
    pub name: NewName,
    pub persistence: Persistence,
    pub options: SequenceOptions,
}

impl TableConstraint {
    pub fn key(&self) -> Option<&KeyDefinition> {
        match &self.kind {
            ConstraintKind::Key(key) => Some(key),
            _ => None,
        }
    }
}

/// For a column whose definition says two things that do not go together.
pub fn column_conflict(what: &str, column: &str, table: &str) -> Error {
    error!(SYNTAX_ERROR, "{what} for column \"{column}\" of table \"{table}\"")
}
