//! Aggregate functions.

use freshet_repr::{Arena, Datum, Diff, Result, RowRef};
use serde::{Deserialize, Serialize};

use crate::{ColumnOrder, Context, Scalar};

/// A declared aggregate at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AggregateFunction(());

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
        todo!()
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
