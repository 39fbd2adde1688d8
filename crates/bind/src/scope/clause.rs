//! The places where an expression can stand, and what each allows.

use freshet_expr::FrameUnits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    SelectList,
    FromSubquery,
    FromFunction,
    JoinCondition,
    Where,
    GroupBy,
    Having,
    OrderBy,
    DistinctOn,
    Filter,
    WindowDefinition,

    WindowFrame(FrameUnits),
    Limit,
    Offset,
    Values,
    /// The only row of an `INSERT`.
    InsertRow,
    Update,
    Returning,
    Default,
    Generation,
    Check,
    Index,
    IndexPredicate,
    /// The `USING` of a change of type.
    Transform,
    CopyWhere,
    Load,
    PartitionKey,
    PartitionBound,
    Shape,
    Execute,
    Call,
    /// Of a column that `INSERT … SELECT` fills.
    Subscript,
    AsOf,
    Policy,
    TriggerCondition,
    Publication,
    Webhook,
    MergeCondition,
}

impl Clause {
    /// As in "… are not allowed in …".
    pub(crate) fn name(self) -> &'static str {
        match self {
            Clause::SelectList => "SELECT",
            Clause::FromSubquery => "FROM clause of their own query level",
            Clause::FromFunction => "functions in FROM",
            Clause::JoinCondition => "JOIN conditions",
            Clause::Where => "WHERE",
            Clause::GroupBy => "GROUP BY",
            Clause::Having => "HAVING",
            Clause::OrderBy => "ORDER BY",
            Clause::DistinctOn => "DISTINCT ON",
            Clause::Filter => "FILTER",
            Clause::WindowDefinition => "window definitions",
            Clause::WindowFrame(FrameUnits::Rows) => "window ROWS",
            Clause::WindowFrame(FrameUnits::Range) => "window RANGE",
            Clause::WindowFrame(FrameUnits::Groups) => "window GROUPS",
            Clause::Limit => "LIMIT",
            Clause::Offset => "OFFSET",
            Clause::Values | Clause::InsertRow => "VALUES",
            Clause::Update => "UPDATE",
            Clause::Returning => "RETURNING",
            Clause::Default => "DEFAULT expressions",
            Clause::Generation => "column generation expressions",
            Clause::Check => "check constraints",
            Clause::Index => "index expressions",
            Clause::IndexPredicate => "index predicates",
            Clause::Transform => "transform expressions",
            Clause::PartitionKey => "partition key expressions",
            Clause::PartitionBound => "partition bound",
            Clause::Load => "COPY INTO expressions",
            Clause::CopyWhere => "COPY FROM WHERE conditions",
            Clause::Shape => "shape filters",
            Clause::Execute => "EXECUTE parameters",
            Clause::Call => "CALL arguments",
            Clause::Subscript => "subscripts of target columns",
            Clause::Policy => "policy expressions",
            Clause::TriggerCondition => "trigger WHEN conditions",
            Clause::Publication => "publication WHERE expressions",
            Clause::Webhook => "webhook expressions",
            Clause::MergeCondition => "MERGE WHEN conditions",
            Clause::AsOf => "AS OF and UP TO",
        }
    }

    /// Whether the server computes it on its own too.
    pub(crate) fn needs_no_session(self) -> bool {
        matches!(
            self,
            Clause::Index | Clause::IndexPredicate | Clause::PartitionKey | Clause::Shape
        )
    }

    pub(crate) fn allows_windows(self) -> bool {
        matches!(self, Clause::SelectList | Clause::OrderBy | Clause::DistinctOn)
    }

    pub(crate) fn allows_aggregates(self) -> bool {
        self.allows_windows() || matches!(self, Clause::Having | Clause::WindowDefinition)
    }

    pub(crate) fn allows_sets(self) -> bool {
        self.allows_windows()
            || matches!(self, Clause::GroupBy | Clause::WindowDefinition)
            || matches!(self, Clause::InsertRow | Clause::FromFunction)
    }

    /// The name, in the singular, of a clause that becomes one expression and so has no subquery.
    pub(crate) fn standalone_name(self) -> Option<&'static str> {
        match self {
            Clause::Default
            | Clause::Generation
            | Clause::Check
            | Clause::IndexPredicate
            | Clause::Index
            | Clause::Transform
            | Clause::CopyWhere
            | Clause::Load
            | Clause::PartitionKey
            | Clause::PartitionBound
            | Clause::Shape
            | Clause::Call
            | Clause::TriggerCondition
            | Clause::Publication
            | Clause::Webhook
            | Clause::Subscript
            | Clause::Execute => Some(self.name().trim_end_matches('s')),
            Clause::AsOf => Some("AS OF or UP TO"),
            Clause::SelectList
            | Clause::FromSubquery
            | Clause::FromFunction
            | Clause::JoinCondition
            | Clause::Where
            | Clause::GroupBy
            | Clause::Having
            | Clause::OrderBy
            | Clause::DistinctOn
            | Clause::Filter
            | Clause::WindowDefinition
            | Clause::WindowFrame(_)
            | Clause::Limit
            | Clause::Offset
            | Clause::Values
            | Clause::InsertRow
            | Clause::Update
            | Clause::Policy
            | Clause::MergeCondition
            | Clause::Returning => None,
        }
    }
}
