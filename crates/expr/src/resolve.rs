//! The choice among overloads.

use freshet_repr::{Result, Type};

use crate::{AggregateFunction, Function, TableFunction, WindowFunction};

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
