//! A body, as it was parsed.

use freshet_bind::Precedence;
use freshet_repr::{Result, SqlState, Type};
use freshet_syntax::Statement;
use freshet_syntax::tree::{DeclaredType, Motion, ObjectName, SessionCommand};

use crate::condition::Condition;
use crate::host::Level;

pub type VariableId = usize;

pub struct Program {
    /// The routine's parameters come first.
    pub(crate) variables: Vec<Declared>,
    pub(crate) names: Vec<Entry>,
    pub(crate) body: Block,
    /// How many [`Sql`] it has.
    pub(crate) sites: usize,
    pub(crate) precedence: Precedence,
    pub(crate) found: VariableId,
    /// What a bare `RETURN` gives.
    pub(crate) outputs: Vec<VariableId>,
    /// The targets of `GET DIAGNOSTICS`.
    pub(crate) diagnosed: Vec<VariableId>,
    pub(crate) is_sql: bool,
    pub(crate) may_end_transactions: bool,
}

pub struct Declared {
    pub name: String,
    pub ty: VariableType,
    pub is_constant: bool,
    pub is_not_null: bool,
    pub default: Option<Sql>,
    pub cursor: Option<BoundCursor>,
    pub line: usize,
}

pub enum VariableType {
    /// That of the parameter at the variable's own place.
    Parameter,
    /// The routine's result.
    Result,
    Written(DeclaredType),
    /// That of another variable, or of one of its fields.
    Like(VariableId, Option<String>),
    RowOf(ObjectName),
    Fixed(Type),
    /// That of whatever it is given.
    Any,
}

pub struct BoundCursor {
    pub parameters: Vec<VariableId>,
    /// Its `DECLARE`.
    pub query: Sql,
}

/// A link in the chain of names that a place in the body sees.
pub struct Entry {
    pub outer: Option<usize>,
    pub name: String,
    /// `None` for the label of a block or loop, which is empty if it has none.
    pub variable: Option<VariableId>,
}

/// A statement, or an expression as the query that gives its value.
pub struct Sql {
    pub site: usize,
    pub text: String,
    /// What is only unsupported fails when it is reached.
    pub statement: Result<Statement>,
    /// The innermost name that it sees.
    pub scope: usize,
}

pub struct Block {
    pub label: String,
    pub variables: Vec<VariableId>,
    pub steps: Vec<Step>,
    pub handlers: Option<Handlers>,
}

pub struct Handlers {
    /// `SQLSTATE` and `SQLERRM`.
    pub variables: [VariableId; 2],
    pub clauses: Vec<(Vec<Condition>, Vec<Step>)>,
}

pub struct Step {
    pub line: usize,
    pub action: Action,
}

#[derive(Clone)]
pub struct Place {
    pub variable: VariableId,
    pub field: Option<String>,
}

pub struct Receivers {
    pub places: Vec<Place>,
    pub is_strict: bool,
}

pub enum Source {
    Static(Sql),
    Dynamic { text: Sql, using: Vec<Sql> },
}

pub enum Action {
    Block(Block),
    Assign(Place, Sql),
    /// `IF` and `CASE`. With an operand, the conditions read its variable.
    Choose {
        operand: Option<(VariableId, Sql)>,
        branches: Vec<(Sql, Vec<Step>)>,
        otherwise: Option<Vec<Step>>,
    },
    Loop {
        label: String,
        over: Box<Iteration>,
        steps: Vec<Step>,
    },
    Leave {
        continues: bool,
        label: Option<String>,
        condition: Option<Sql>,
    },
    Return(Option<Sql>),
    ReturnNext(Option<Sql>),
    ReturnQuery(Source),
    /// The last statement of an SQL function.
    Result(Sql),
    Raise(Box<Raise>),
    Assert(Sql, Option<Sql>),
    Run(Source, Option<Receivers>),
    /// It drops the rows.
    Perform(Sql),
    Call(Sql),
    Diagnostics {
        is_stacked: bool,
        items: Vec<(Place, Diagnostic)>,
    },
    Open(Opening),
    Fetch {
        cursor: VariableId,
        direction: Direction,
        into: Option<Receivers>,
    },
    Close(VariableId),
    /// `COMMIT` or `ROLLBACK`.
    End(SessionCommand),
}

pub enum Iteration {
    Forever,
    While(Sql),
    Integers { variable: VariableId, is_reverse: bool, from: Sql, to: Sql, by: Option<Sql> },
    Rows(Receivers, Source),
    Cursor(Receivers, Opening),
    Elements { into: Receivers, slice: usize, array: Sql },
}

pub struct Opening {
    pub cursor: VariableId,
    /// For the parameters of a bound cursor.
    pub arguments: Vec<Sql>,
    /// A static query is a `DECLARE`, and a dynamic one comes after the text of one.
    pub query: Option<(Source, &'static str)>,
}

pub enum Direction {
    Fixed(Motion),
    Counted(Sql, fn(i64) -> Motion),
}

pub struct Raise {
    /// `None` for an exception.
    pub level: Option<Level>,
    /// With its name.
    pub condition: Option<(SqlState, String)>,
    /// The parts between its `%`, of which there is one more than there are values.
    pub format: Vec<String>,
    pub values: Vec<Sql>,
    pub options: Vec<(&'static str, Sql)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Diagnostic {
    RowCount,
    Context,
    /// One of the fields of an error, by the word that `RAISE` has for it.
    Field(&'static str),
}

impl Action {
    /// As an error's context names it.
    pub fn noun(&self) -> &'static str {
        match self {
            Action::Block(_) => "statement block",
            Action::Assign(..) => "assignment",
            Action::Choose { otherwise: Some(_), operand: None, .. } => "IF",
            Action::Choose { .. } => "CASE",
            Action::Loop { over, .. } => match **over {
                Iteration::Forever => "LOOP",
                Iteration::While(_) => "WHILE",
                Iteration::Integers { .. } => "FOR with integer loop variable",
                Iteration::Rows(_, Source::Static(_)) => "FOR over SELECT rows",
                Iteration::Rows(_, Source::Dynamic { .. }) => "FOR over EXECUTE statement",
                Iteration::Cursor(..) => "FOR over cursor",
                Iteration::Elements { .. } => "FOREACH over array",
            },
            Action::Leave { continues: true, .. } => "CONTINUE",
            Action::Leave { continues: false, .. } => "EXIT",
            Action::Return(_) | Action::Result(_) => "RETURN",
            Action::ReturnNext(_) => "RETURN NEXT",
            Action::ReturnQuery(_) => "RETURN QUERY",
            Action::Raise(_) => "RAISE",
            Action::Assert(..) => "ASSERT",
            Action::Run(Source::Static(_), _) => "SQL statement",
            Action::Run(Source::Dynamic { .. }, _) => "EXECUTE",
            Action::Perform(_) => "PERFORM",
            Action::Call(_) => "CALL",
            Action::Diagnostics { is_stacked: true, .. } => "GET STACKED DIAGNOSTICS",
            Action::Diagnostics { is_stacked: false, .. } => "GET DIAGNOSTICS",
            Action::Open(_) => "OPEN",
            Action::Fetch { into: Some(_), .. } => "FETCH",
            Action::Fetch { into: None, .. } => "MOVE",
            Action::Close(_) => "CLOSE",
            Action::End(SessionCommand::Commit { .. }) => "COMMIT",
            Action::End(_) => "ROLLBACK",
        }
    }
}

/// The variable that a dotted name starts with, and how many parts that takes. Only one that `has_fields` can be followed by more.
pub fn find(
    names: &[Entry],
    scope: usize,
    parts: &[&str],
    has_fields: impl Fn(VariableId) -> bool,
) -> Option<(VariableId, usize)> {
    let chain = |from: usize| {
        std::iter::successors(Some(from), |at| names[*at].outer).map(|at| (at, &names[at]))
    };
    let mut start = scope;
    for (_, entry) in chain(scope) {
        match entry.variable {
            Some(id) if entry.name == parts[0] && (parts.len() == 1 || has_fields(id)) => {
                return Some((id, 1));
            }
            Some(_) => {}
            None => {
                let mut own = chain(start).map_while(|(_, it)| Some((it.variable?, &it.name)));
                if entry.name == parts[0]
                    && let Some((id, _)) = own.find(|(_, name)| parts.get(1) == Some(&&***name))
                {
                    return Some((id, 2));
                }
                start = entry.outer?;
            }
        }
    }
    None
}
