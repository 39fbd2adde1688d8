//! Queries, as they were written.
//!
//! Parentheses do not separate a query from the clauses around them: `(SELECT a FROM t ORDER BY a)
//! LIMIT 1` is one [`Query`], with an order and a limit.

pub use freshet_repr::{LockStrength, LockWait};

use std::sync::Arc;

use freshet_plan::logical::RecursionLimit;

use super::{Expr, Ident, ObjectName, Operator, Persistence, Position, Span, TypeName, Window};

#[derive(Clone, Debug)]
pub struct Query {
    /// Where it starts, with the parenthesis or keyword that makes it a subquery.
    pub position: Position,
    /// Outermost first. Parentheses can give it more than one.
    pub with: Vec<With>,
    pub body: QueryBody,
    pub order_by: Vec<SortBy>,
    pub offset: Option<Expr>,
    pub limit: Option<Limit>,
    pub locks: Vec<RowLock>,
}

#[derive(Clone, Debug)]
pub enum QueryBody {
    /// Also `TABLE t`.
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    SetOperation(SetOperation),
}

impl Query {
    /// The `SELECT` that names its columns, unless `VALUES` does.
    pub fn first_select(&self) -> Option<&Select> {
        match &self.body {
            QueryBody::Select(select) => Some(select),
            QueryBody::Values(_) => None,
            QueryBody::SetOperation(operation) => operation.left.first_select(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct SetOperation {
    pub operator: SetOperator,
    pub all: bool,
    pub left: Box<Query>,
    pub right: Box<Query>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub position: Position,
    pub distinct: Option<Distinct>,
    pub items: Vec<SelectItem>,
    /// Where it is allowed, the statement has become a `CREATE TABLE AS` and this is `None`.
    pub into: Option<(Persistence, ObjectName)>,
    pub from: Vec<FromItem>,
    pub selection: Option<Expr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub windows: Vec<(Ident, Window)>,
}

#[derive(Clone, Debug)]
pub enum Distinct {
    Rows,
    On(Vec<Expr>),
}

#[derive(Clone, Debug)]
pub struct SelectItem {
    pub value: Expr,
    pub alias: Option<Ident>,
    /// With the alias.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct GroupBy {
    pub distinct: bool,
    pub items: Vec<GroupItem>,
}

/// An [`Expr::Row`] among these stands for its fields, so `()` is the empty set.
#[derive(Clone, Debug)]
pub enum GroupItem {
    Expr(Expr),
    Rollup(Vec<Expr>),
    Cube(Vec<Expr>),
    Sets(Vec<GroupItem>),
}

#[derive(Clone, Debug)]
pub struct SortBy {
    pub value: Expr,
    pub direction: Direction,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Direction {
    Ascending,
    Descending,
    Using(Operator),
}

/// `LIMIT` or `FETCH FIRST`.
#[derive(Clone, Debug)]
pub struct Limit {
    pub count: Expr,
    pub with_ties: bool,
}

/// `FOR UPDATE` and its kin.
#[derive(Clone, Debug)]
pub struct RowLock {
    pub strength: LockStrength,
    /// Empty for all that `FROM` has.
    pub of: Vec<ObjectName>,
    pub wait: LockWait,
}

#[derive(Clone, Debug)]
pub enum FromItem {
    /// A table, a view or an item of `WITH`.
    Relation {
        name: ObjectName,
        is_only: bool,
        alias: Option<Alias>,
    },
    Subquery {
        query: Box<Query>,
        is_lateral: bool,
        alias: Option<Alias>,
    },
    /// One call, or those of `ROWS FROM`.
    Functions {
        calls: Vec<Expr>,
        has_ordinality: bool,
        alias: Option<Alias>,
    },
    /// The rows of its files.
    Stage {
        path: super::StagePath,
        options: super::StageOptions,
        alias: Option<Alias>,
    },
    Join(Box<Join>),
}

#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub left: FromItem,
    pub right: FromItem,
    pub condition: JoinCondition,
    pub alias: Option<Alias>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug)]
pub enum JoinCondition {
    Cross,
    Natural,
    On(Expr),
    Using { columns: Vec<Ident>, alias: Option<Ident> },
}

#[derive(Clone, Debug)]
pub struct Alias {
    pub name: Ident,
    /// Only some functions and `WITH MUTUALLY RECURSIVE` take types.
    pub columns: Vec<(Ident, Option<TypeName>)>,
}

#[derive(Clone, Debug)]
pub struct With {
    pub recursion: Recursion,
    pub items: Vec<Arc<Cte>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recursion {
    None,
    Recursive,
    Mutual(Option<RecursionLimit>),
}

#[derive(Debug)]
pub struct Cte {
    pub alias: Alias,
    pub query: Box<Query>,
    pub traversal: Traversal,
    /// Only remembered.
    pub is_materialized: Option<bool>,
}

/// The clauses after an item of `WITH RECURSIVE`.
#[derive(Debug, Default)]
pub struct Traversal {
    pub search: Option<Search>,
    pub cycle: Option<Cycle>,
}

#[derive(Debug)]
pub struct Search {
    pub is_depth_first: bool,
    pub by: Vec<Ident>,
    pub sequence: Ident,
}

#[derive(Debug)]
pub struct Cycle {
    pub by: Vec<Ident>,
    pub mark: Ident,
    /// Of a row that closes a cycle, and of any other.
    pub values: [Expr; 2],
    pub path: Ident,
}
