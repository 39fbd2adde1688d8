//! Aggregate functions.

use freshet_repr::{Arena, Datum, Diff, Result, RowRef, Type};
use serde::{Deserialize, Serialize};

use crate::declaration::Declaration;
use crate::instance::Instance;
use crate::{ColumnOrder, Context, Scalar};

/// A declared aggregate at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AggregateFunction(pub(crate) Instance);

/// One call of an aggregate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// The function's arguments (none for `count(*)`; direct arguments first for an ordered-set
    /// aggregate), then any expressions that only `order_by` needs.
    pub inputs: Vec<Scalar>,
    /// Refers to `inputs`.
    pub order_by: Vec<ColumnOrder>,
    pub distinct: bool,
    pub filter: Option<Scalar>,
}

/// The cheapest way to keep an aggregate current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Maintenance {
    /// An [`Accumulator`] takes insertions and retractions.
    Accumulate,
    /// The result is one of the inputs, and the aggregate of partial results is the result.
    Select,
    /// The result needs all rows of the group.
    Collect,
}

/// The exact running state of a [`Maintenance::Accumulate`] aggregate. The default is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Accumulator(());

impl Accumulator {
    pub fn merge(&mut self, _other: &Accumulator) {
        todo!()
    }

    /// Whether everything that was added has been retracted.
    pub fn is_zero(&self) -> bool {
        todo!()
    }
}

impl AggregateFunction {
    pub fn name(&self) -> &'static str {
        self.0.declaration.name
    }

    pub fn maintenance(&self) -> Maintenance {
        todo!()
    }

    /// Whether it is called with `WITHIN GROUP`.
    pub fn is_ordered_set(&self) -> bool {
        todo!()
    }

    /// For [`Maintenance::Accumulate`]: adds `diff` copies of one row's arguments.
    pub fn accumulate(&self, _state: &mut Accumulator, _arguments: &[Datum<'_>], _diff: Diff) {
        todo!()
    }

    /// For [`Maintenance::Accumulate`]: the result.
    pub fn finish<'a>(&self, _state: &Accumulator, _arena: &'a Arena) -> Result<Datum<'a>> {
        todo!()
    }

    /// For [`Maintenance::Select`]: the winner. NULL loses; equal values tie by spelling.
    pub fn select<'a>(&self, _left: Datum<'a>, _right: Datum<'a>) -> Datum<'a> {
        todo!()
    }
}

impl Aggregate {
    pub fn new(function: AggregateFunction, inputs: Vec<Scalar>) -> Aggregate {
        Aggregate { function, inputs, order_by: Vec::new(), distinct: false, filter: None }
    }

    fn builtin(name: &str, types: Vec<Type>, returns: Type, inputs: Vec<Scalar>) -> Aggregate {
        Aggregate::new(AggregateFunction(Instance::builtin(name, types, returns, vec![])), inputs)
    }

    /// `count(*)`.
    pub fn count_rows() -> Aggregate {
        Aggregate::builtin("count", Vec::new(), Type::Int8, Vec::new())
    }

    pub fn bool_or(value: Scalar) -> Aggregate {
        Aggregate::builtin("bool_or", vec![Type::Bool], Type::Bool, vec![value])
    }

    /// The least value that is not NULL, of whatever type.
    pub fn any_value(value: Scalar) -> Aggregate {
        Aggregate::builtin("any_value", vec![Type::Unknown], Type::Unknown, vec![value])
    }

    /// The inputs and the filter.
    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.inputs.iter().chain(&self.filter)
    }

    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        self.inputs.iter_mut().chain(&mut self.filter)
    }

    /// SQL-like text, with `name` giving the name of each column.
    pub fn display(&self, name: &dyn Fn(usize) -> String) -> String {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.display(name)).collect();
        let arguments = inputs[..self.function.0.arguments.len()].join(", ");
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let arguments = if arguments.is_empty() { "*" } else { &arguments };
        let mut text = format!("{}({distinct}{arguments}", self.function.name());
        for (index, by) in self.order_by.iter().enumerate() {
            text += if index == 0 { " ORDER BY " } else { ", " };
            text += &by.display(&|column| inputs[column].clone());
        }
        match &self.filter {
            Some(filter) => format!("{text}) FILTER (WHERE {})", filter.display(name)),
            None => text + ")",
        }
    }

    /// The result over a whole group, for any aggregate. `rows` holds the evaluated `inputs` of the
    /// rows that passed `filter`, in any order, with positive counts. Applies `distinct` and
    /// `order_by`, and breaks ties by [`crate::compare_rows`].
    pub fn eval_group<'a>(
        &self,
        _rows: &[(RowRef<'a>, Diff)],
        _arena: &'a Arena,
        _context: &dyn Context,
    ) -> Result<Datum<'a>> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {}

pub(crate) fn declare(_list: &mut Vec<Declaration>) {}
