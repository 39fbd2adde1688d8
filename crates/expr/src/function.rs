//! Scalar functions, casts, and the choice among overloads.

use freshet_repr::{Result, Type};
use serde::{Deserialize, Serialize};

use crate::{AggregateFunction, Scalar, TableFunction, WindowFunction};

/// A declared function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Function(());

impl Function {
    pub fn name(&self) -> &'static str {
        todo!()
    }

    /// Whether any NULL argument makes the result NULL.
    pub fn is_strict(&self) -> bool {
        todo!()
    }

    pub fn volatility(&self) -> Volatility {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Depends on the arguments and the time zone only, so it may be maintained.
    Immutable,
    /// Depends on the session, but is fixed within a statement.
    Stable,
    Volatile,
}

#[derive(Clone, Debug)]
pub enum Routine {
    Scalar(Function),
    /// An operator that is [`Scalar::Compare`].
    Compare(crate::Comparison),
    Aggregate(AggregateFunction),
    Window(WindowFunction),
    Table(TableFunction),
}

/// The overload that PostgreSQL's rules choose.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub routine: Routine,
    /// The type to which the caller must cast each argument.
    pub arguments: Vec<Type>,
    /// A record, for a table function of several columns.
    pub returns: Type,
}

/// `arguments` has `Type::Unknown` for string literals, NULL and unsettled parameters.
pub fn resolve_function(_name: &str, _arguments: &[Type]) -> Result<Resolved> {
    todo!()
}

/// One argument means a prefix operator.
pub fn resolve_operator(_name: &str, _arguments: &[Type]) -> Result<Resolved> {
    todo!()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CastContext {
    Implicit,
    Assignment,
    Explicit,
}

/// Converts `value` and applies `typmod` (-1 for none), if `context` allows that cast. The caller
/// parses unknown literals itself, so that their errors have a position.
pub fn cast(
    _value: Scalar,
    _from: &Type,
    _to: &Type,
    _typmod: i32,
    _context: CastContext,
) -> Option<Scalar> {
    todo!()
}

/// The type that the branches of a `construct` such as `UNION` or `CASE` are cast to.
pub fn common_type(_construct: &str, _types: &[Type]) -> Result<Type> {
    todo!()
}
