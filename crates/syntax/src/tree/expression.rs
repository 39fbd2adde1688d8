//! Expressions, as they were written.
//!
//! As in PostgreSQL, parentheses leave no trace, and syntax that only spells a call becomes that
//! call: `(a) NOT LIKE b ESCAPE c` is the operator `!~~` between `a` and `like_escape(b, c)`.

use freshet_expr::{FrameExclusion, FrameUnits};

use super::{Ident, ObjectName, Position, Query, SortBy, TypeName};

#[derive(Clone, Debug)]
pub enum Expr {
    Constant(Constant, Position),
    /// As it was spelled, with its `$`.
    Parameter(String, Position),
    Default(Position),
    /// A column, or the whole row of something in `FROM`.
    Column(ObjectName),
    /// `table.*` or, with an empty name, the `*` of a select list.
    Star(ObjectName, Position),
    Indirection(Box<Expr>, Vec<Selector>),
    /// No term is itself an `And`, and likewise for `Or`.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Prefix(Operator, Box<Expr>),
    Infix(Box<Expr>, Operator, Box<Expr>),
    /// `right` is a `Subquery`, or else an array.
    Quantified {
        left: Box<Expr>,
        operator: Operator,
        quantifier: Quantifier,
        right: Box<Expr>,
    },
    IsNull {
        operand: Box<Expr>,
        negated: bool,
    },
    /// `IS TRUE`, `IS FALSE` or, for `None`, `IS UNKNOWN`.
    IsTruth {
        operand: Box<Expr>,
        truth: Option<bool>,
        negated: bool,
    },
    IsDistinct {
        left: Box<Expr>,
        right: Box<Expr>,
        negated: bool,
    },
    Between {
        operand: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
        negated: bool,
    },
    InList {
        operand: Box<Expr>,
        list: Vec<Expr>,
        negated: bool,
    },
    Subquery(Box<Query>),
    Exists(Box<Query>),
    ArraySubquery(Box<Query>),
    Array(Vec<Expr>),
    Row(Vec<Expr>),
    Cast(Box<Expr>, Box<TypeName>),
    TryCast(Box<Expr>, Box<TypeName>),
    Collate(Box<Expr>, ObjectName),
    Case(Box<Case>),
    Call(Box<Call>),
    /// The first value, with the last in place of a part of it. Only an assignment makes one.
    Replaced(Box<Expr>, Vec<Selector>, Box<Expr>),
}

impl Expr {
    /// The name that it is, if that has one part.
    pub fn as_ident(&self) -> Option<&Ident> {
        if let Expr::Column(name) = self { name.unqualified() } else { None }
    }
}

#[derive(Clone, Debug)]
pub enum Constant {
    Null,
    Boolean(bool),
    /// With its sign.
    Number(String),
    String(String),
}

/// What picks a part of the value before it.
#[derive(Clone, Debug)]
pub enum Selector {
    Field(Ident),
    /// `.*`, which comes last.
    AllFields,
    /// All that follow each other, since together they address one array.
    Subscripts(Vec<Subscript>),
}

#[derive(Clone, Debug)]
pub enum Subscript {
    Index(Expr),
    Slice(Option<Expr>, Option<Expr>),
}

#[derive(Clone, Debug)]
pub struct Operator {
    /// As `pg_operator` spells it.
    pub name: String,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantifier {
    Any,
    All,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub position: Position,
    pub operand: Option<Expr>,
    /// Each `WHEN` with its `THEN`.
    pub branches: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub name: ObjectName,
    pub arguments: Vec<Argument>,
    /// `name(*)`, which has no arguments.
    pub is_star: bool,
    /// Whether `VARIADIC` marks the last argument.
    pub is_variadic: bool,
    pub distinct: bool,
    pub order_by: Vec<SortBy>,
    pub within_group: Vec<SortBy>,
    pub filter: Option<Expr>,
    pub over: Option<Over>,
    /// In `FROM`, those of the record that it returns.
    pub columns: Vec<(Ident, Option<TypeName>)>,
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub name: Option<Ident>,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub enum Over {
    Named(Ident),
    Window(Box<Window>),
}

#[derive(Clone, Debug)]
pub struct Window {
    /// The named window that it refines.
    pub base: Option<Ident>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortBy>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: FrameExclusion,
}

/// No offset is `UNBOUNDED`.
#[derive(Clone, Debug)]
pub enum FrameBound {
    Preceding(Option<Expr>),
    CurrentRow,
    Following(Option<Expr>),
}
