//! Statements that change rows, as they were written.

use super::{Alias, Expr, FromItem, Ident, ObjectName, Query, SelectItem, Syntax, With};
use crate::tree::Selector;

#[derive(Debug)]
pub struct Insert {
    pub with: Option<With>,
    pub table: Target,
    pub columns: Vec<AssignedColumn>,
    pub overriding: Option<Overriding>,
    /// `None` for `DEFAULT VALUES`.
    pub source: Option<Box<Query>>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Vec<SelectItem>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overriding {
    SystemValue,
    UserValue,
}

/// Each is `SET column = value` or `SET (columns) = values`.
pub type Assignments = Vec<(Vec<AssignedColumn>, Expr)>;

/// A column, or a part of it.
#[derive(Clone, Debug)]
pub struct AssignedColumn {
    pub name: Ident,
    pub selectors: Vec<Selector>,
}

#[derive(Debug)]
pub struct OnConflict {
    pub arbiter: Option<Arbiter>,
    /// With its `WHERE`. `None` is `DO NOTHING`.
    pub update: Option<(Assignments, Option<Expr>)>,
}

#[derive(Debug)]
pub enum Arbiter {
    Constraint(Ident),
    Key { parts: Vec<Expr>, predicate: Option<Box<Expr>> },
}

/// `UPDATE`, or `DELETE` when there are no assignments.
#[derive(Debug)]
pub struct Modify {
    pub with: Option<With>,
    pub table: Target,
    pub assignments: Option<Assignments>,
    pub from: Vec<FromItem>,
    pub selection: Option<Expr>,
    /// `WHERE CURRENT OF`.
    pub cursor: Option<Ident>,
    pub returning: Option<Vec<SelectItem>>,
}

#[derive(Debug)]
pub struct Merge {
    pub with: Option<With>,
    pub table: Target,
    pub source: FromItem,
    pub condition: Expr,
    pub clauses: Vec<MergeClause>,
}

#[derive(Debug)]
pub struct MergeClause {
    pub is_matched: bool,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Debug)]
pub enum MergeAction {
    /// No values are `DEFAULT VALUES`.
    Insert {
        columns: Vec<AssignedColumn>,
        overriding: Option<Overriding>,
        values: Vec<Expr>,
    },
    Update(Assignments),
    Delete,
    Nothing,
}

#[derive(Debug)]
pub struct Target {
    pub is_only: bool,
    pub name: ObjectName,
    pub alias: Option<Ident>,
}

#[derive(Debug)]
pub struct Truncate {
    /// Each with whether it is `ONLY`.
    pub tables: Vec<(bool, ObjectName)>,
    pub restart_identity: bool,
    pub cascade: bool,
}

/// A statement whose `WITH` has an item that writes.
#[derive(Debug)]
pub struct WithWrites {
    pub items: Vec<WithItem>,
    pub body: Syntax,
}

#[derive(Debug)]
pub enum WithItem {
    /// A list of this one item.
    Query(With),
    Write(Alias, Syntax),
}
