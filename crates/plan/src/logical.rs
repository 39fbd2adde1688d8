//! The logical plan: what the binder produces, the optimizer rewrites and one-shot queries run.

mod build;
mod expansion;
mod slice;
mod walk;

use freshet_expr::{Aggregate, ColumnOrder, Scalar, TableFunction, Window};
use freshet_repr::{CollectionId, LockStrength, LockWait, Row};
use serde::{Deserialize, Serialize};

pub(crate) use self::build::{LocalIds, nulls};
pub use self::expansion::Expansion;

/// Names a `Let` or recursive binding. Unique within one plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LocalId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecursionLimit {
    /// The result is the state after this many rounds.
    ReturnAt(u64),
    /// It is an error if this round still changes something.
    ErrorAt(u64),
}

impl RecursionLimit {
    pub fn exceeded(rounds: u64) -> freshet_repr::Error {
        freshet_repr::error!(
            PROGRAM_LIMIT_EXCEEDED,
            "recursive query exceeded the recursion limit {rounds}"
        )
    }
}

/// A multiset of rows. Only `Sort` orders them, and only `Map`, `Filter`, `Project`, `FlatMap`,
/// `Limit` and the bodies of `Let` and `LetRec` keep that order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// Rows of expressions that read no column.
    Values {
        rows: Vec<Vec<Scalar>>,
        arity: usize,
    },
    /// Evaluated rows.
    Constant {
        rows: Vec<Row>,
        arity: usize,
    },
    /// A table, materialized view or system relation.
    Get {
        collection: CollectionId,
        arity: usize,
    },
    /// A plain view. The optimizer inlines it unless it has an index; then executors read the
    /// index if they can, and `definition` otherwise. The definition is closed.
    View {
        collection: CollectionId,
        definition: Box<Relation>,
    },
    Local {
        id: LocalId,
        arity: usize,
    },
    /// `value` may read outer columns, with levels counted from this node.
    Let {
        id: LocalId,
        value: Box<Relation>,
        body: Box<Relation>,
    },
    /// `WITH MUTUALLY RECURSIVE`.
    LetRec {
        bindings: Vec<(LocalId, Relation)>,
        limit: Option<RecursionLimit>,
        body: Box<Relation>,
    },
    /// A standard recursive CTE: `base`, then `step` over the last round's new rows as `id`.
    RecursiveUnion {
        id: LocalId,
        base: Box<Relation>,
        step: Box<Relation>,
        distinct: bool,
    },
    /// Appends columns; each may read the earlier ones.
    Map {
        input: Box<Relation>,
        scalars: Vec<Scalar>,
    },
    Filter {
        input: Box<Relation>,
        predicates: Vec<Scalar>,
    },
    Project {
        input: Box<Relation>,
        columns: Vec<usize>,
    },
    /// Appends the columns of all `calls`, run in lockstep and padded with NULL, and then a
    /// row number from 1 if `ordinality` is set.
    FlatMap {
        input: Box<Relation>,
        calls: Vec<TableCall>,
        ordinality: bool,
    },
    /// `on` reads the left columns followed by the right ones.
    Join {
        left: Box<Relation>,
        right: Box<Relation>,
        kind: JoinKind,
        on: Vec<Scalar>,
    },
    /// Evaluates `right` for each left row, which it reads as `Scalar::Outer` of level 1.
    /// The optimizer leaves only some `Inner` and `Left` ones of a one-shot query.
    Apply {
        left: Box<Relation>,
        right: Box<Relation>,
        kind: ApplyKind,
    },
    /// The key, then the aggregates. With an empty key there is always exactly one row. Of the
    /// spellings of a key, the output has the one with the least packed bytes.
    Reduce {
        input: Box<Relation>,
        key: Vec<Scalar>,
        aggregates: Vec<Aggregate>,
    },
    /// Keeps the spelling with the least packed bytes.
    Distinct {
        input: Box<Relation>,
    },
    Window {
        input: Box<Relation>,
        window: Window,
    },
    /// `UNION ALL`.
    Union {
        inputs: Vec<Relation>,
    },
    /// `EXCEPT ALL`. Surviving rows take the least spelling that `left` has.
    Except {
        left: Box<Relation>,
        right: Box<Relation>,
    },
    /// `INTERSECT ALL`. Surviving rows take the least spelling that `left` has.
    Intersect {
        left: Box<Relation>,
        right: Box<Relation>,
    },
    /// A slice of each group in `order_by`, with ties broken by `compare_rows`. Without a group,
    /// the rows come out in that order.
    TopK {
        input: Box<Relation>,
        group: Vec<usize>,
        order_by: Vec<ColumnOrder>,
        slice: Slice,
    },
    /// The outermost `ORDER BY` of a one-shot query, and any that feeds an order-keeping parent.
    Sort {
        input: Box<Relation>,
        order_by: Vec<ColumnOrder>,
    },
    /// `LIMIT` without `ORDER BY`. A one-shot query takes the rows that come first and stops;
    /// a dataflow treats it as a `TopK`.
    Limit {
        input: Box<Relation>,
        slice: Slice,
    },
    /// `FOR UPDATE` and its kin: a `TopK` that locks each row that it comes to, and does not count
    /// those that it skips. Nothing that is maintained has one.
    Lock {
        input: Box<Relation>,
        marks: Box<[RowMark]>,
        group: Vec<usize>,
        order_by: Vec<ColumnOrder>,
        slice: Slice,
    },
}

/// How the rows of one table are locked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowMark {
    pub collection: CollectionId,
    /// The table's stored columns.
    pub row: Vec<Scalar>,
    pub strength: LockStrength,
    pub wait: LockWait,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableCall {
    pub function: TableFunction,
    pub arguments: Vec<Scalar>,
}

/// `OFFSET` and `LIMIT`, as `int8` expressions; NULL means none. They read no input column but
/// those of the group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub offset: Option<Scalar>,
    pub limit: Option<Scalar>,
    pub with_ties: bool,
}

/// There is no right join: the binder swaps the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// Left rows that have a match; only the left columns.
    Semi,
    /// Left rows that have no match; only the left columns.
    Anti,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApplyKind {
    /// `JOIN LATERAL`: appends the right columns.
    Inner,
    /// `LEFT JOIN LATERAL`: as `Inner`, with NULLs where the right side is empty.
    Left,
    /// Appends the columns of the one right row, or NULLs; more rows are error 21000.
    Scalar,
    /// Appends whether the right side has a row.
    Exists,
    /// Appends the three-valued OR of the right side's one boolean column: `IN`, `ANY` and,
    /// negated twice, `ALL`.
    Any,
}
