//! Aggregate functions.

mod accumulator;
mod collect;
mod float;
mod json;
mod logic;
mod ordered_set;
mod shared_order;
mod sum;
#[cfg(test)]
mod tests;
mod user;

use std::cmp::Ordering;

use freshet_repr::{Arena, Datum, Diff, Error, Result, Row, RowRef, Type};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use self::accumulator::Accumulator;
pub use self::ordered_set::Ranked;
use crate::declaration::{self, Body, Declaration, Parameter, Pattern, Total};
use crate::function::Call;
use crate::scalar::copy_into;
use crate::{ColumnOrder, Context, Function, Scalar, order};

/// A declared aggregate at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AggregateFunction(pub(crate) Function);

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

/// Rows of arguments with their counts, in the order that the aggregate should see.
type Group<'a> = [(RowRef<'a>, Diff)];
type Add = fn(&mut Accumulator, &[Datum<'_>], Diff);
type Finish = for<'a> fn(&Accumulator, &'a Arena) -> Result<Datum<'a>>;
type Collect = for<'a> fn(&Call<'a, '_>, &Group<'a>) -> Result<Datum<'a>>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    /// `add` never sees NULL, and `empty` is the result when it has seen nothing.
    Accumulate {
        add: Add,
        finish: Finish,
        empty: Datum<'static>,
    },
    /// How the winner compares with the loser.
    Select(Ordering),
    /// This and the next see no empty group, unless a user has defined them.
    Collect(Collect),
    OrderedSet(ordered_set::Pick),
}

fn aggregate(
    name: &'static str,
    parameters: &[(&'static str, Pattern)],
    returns: Pattern,
    method: Method,
) -> Declaration {
    Declaration::new(name, Parameter::list(parameters), returns, Body::Aggregate(method))
}

pub(crate) fn declare(list: &mut Vec<Declaration>) {
    use Type::*;
    collect::declare(list);
    float::declare(list);
    json::declare(list);
    logic::declare(list);
    ordered_set::declare(list);
    sum::declare(list);
    user::declare(list);
    let select = |name, pattern: &Pattern, winner| {
        let (value, returns) = ([("value", pattern.clone())], pattern.clone());
        Declaration { can_fail: false, ..aggregate(name, &value, returns, Method::Select(winner)) }
    };
    list.push(select("least_value", &Pattern::Any, Ordering::Less).internal());
    list.push(select("greatest_value", &Pattern::Any, Ordering::Greater).internal());
    let ordered = [
        Int2,
        Int4,
        Int8,
        Oid,
        Float4,
        Float8,
        Numeric,
        Text,
        Bpchar,
        Citext,
        Date,
        Time,
        TimeTz,
        Tid,
        Lsn,
        Inet,
        Timestamp,
        TimestampTz,
        Interval,
    ];
    for pattern in ordered.map(Pattern::Exact).iter().chain(&[Pattern::AnyArray, Pattern::AnyEnum])
    {
        list.push(select("min", pattern, Ordering::Less));
        list.push(select("max", pattern, Ordering::Greater));
    }
}

/// How many bytes the value takes in a row.
pub(crate) fn packed_size(datum: Datum<'_>) -> usize {
    Row::pack([datum]).bytes().len()
}

impl AggregateFunction {
    fn builtin(signature: &str, arguments: Vec<Type>, returns: Type) -> AggregateFunction {
        let declaration = declaration::by_signature(signature).expect("it is declared");
        AggregateFunction(Function::new(declaration, arguments, returns))
    }

    /// `min` over values of whatever type.
    pub fn least() -> AggregateFunction {
        AggregateFunction::builtin("least_value(any) any", vec![Type::Unknown], Type::Unknown)
    }

    /// `max` over values of whatever type.
    pub fn greatest() -> AggregateFunction {
        AggregateFunction::builtin("greatest_value(any) any", vec![Type::Unknown], Type::Unknown)
    }

    #[inline]
    fn method(&self) -> Option<&Method> {
        match &self.declaration().body {
            Body::Aggregate(method) => Some(method),
            _ => None,
        }
    }

    pub fn maintenance(&self) -> Maintenance {
        match self.method() {
            Some(Method::Accumulate { .. }) => Maintenance::Accumulate,
            Some(Method::Select(_)) => Maintenance::Select,
            Some(Method::Collect(_) | Method::OrderedSet(_)) | None => Maintenance::Collect,
        }
    }

    pub fn total(&self) -> Option<Total> {
        self.declaration().total
    }

    /// Whether it is called with `WITHIN GROUP`.
    pub fn is_ordered_set(&self) -> bool {
        matches!(self.method(), Some(Method::OrderedSet(_)))
    }

    /// For [`Maintenance::Accumulate`]: adds `diff` copies of one row's arguments.
    #[inline]
    pub fn accumulate(&self, state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
        let arguments = &arguments[..self.argument_types().len()];
        if let Some(Method::Accumulate { add, .. }) = self.method()
            && !arguments.iter().any(Datum::is_null)
        {
            add(state, arguments, diff);
        }
    }

    pub(crate) fn accumulate_row(&self, state: &mut Accumulator, inputs: RowRef<'_>, diff: Diff) {
        let arguments: SmallVec<[_; 2]> = inputs.iter().take(self.argument_types().len()).collect();
        self.accumulate(state, &arguments, diff);
    }

    /// For [`Maintenance::Accumulate`]: the result.
    pub fn finish<'a>(&self, state: &Accumulator, arena: &'a Arena) -> Result<Datum<'a>> {
        match self.method() {
            Some(Method::Accumulate { empty, .. }) if state.is_zero() => Ok(*empty),
            Some(Method::Accumulate { finish, .. }) => finish(state, arena),
            _ => Err(Error::internal(format_args!("{} has no accumulator", self.name()))),
        }
    }

    /// For [`Maintenance::Select`]: the winner.
    #[inline]
    pub fn select<'a>(&self, left: Datum<'a>, right: Datum<'a>) -> Datum<'a> {
        if self.beats(right, left) { right } else { left }
    }

    /// NULL loses; equal values tie by spelling.
    #[inline]
    pub fn beats<'a>(&self, right: Datum<'a>, left: Datum<'a>) -> bool {
        match (left, right) {
            (_, Datum::Null) => false,
            (Datum::Null, _) => true,
            _ => match right.cmp(&left) {
                Ordering::Equal => left.has_spellings() && Row::pack([right]) < Row::pack([left]),
                order => matches!(self.method(), Some(Method::Select(winner)) if *winner == order),
            },
        }
    }

    /// For an ordered-set aggregate: the result over a group that is not empty. `direct` is its first argument.
    pub fn pick<'a>(
        &self,
        direct: Datum<'_>,
        values: &dyn Ranked,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        let Some(Method::OrderedSet(body)) = self.method() else {
            return Err(Error::internal(format_args!("{} takes no ordered set", self.name())));
        };
        let call = Call { arena: &Arena::new(), context, function: self };
        Ok(copy_into(arena, body(&call, direct, values)?))
    }

    /// The result over rows that are already distinct and in order, as far as they need to be.
    pub(crate) fn collect<'a>(
        &self,
        group: &Group<'a>,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        match self.method() {
            Some(Method::Collect(_) | Method::OrderedSet(_))
                if group.is_empty() && self.user_routine().is_none() =>
            {
                Ok(Datum::Null)
            }
            Some(Method::OrderedSet(_)) => {
                let values = ordered_set::Sorted::new(group, self.argument_types().len() - 1);
                self.pick(group[0].0.first(), &values, arena, context)
            }
            Some(Method::Collect(body)) => {
                let call = Call { arena: &Arena::new(), context, function: self };
                Ok(copy_into(arena, body(&call, group)?))
            }
            Some(Method::Select(_)) => {
                let values = group.iter().filter_map(|(row, _)| row.iter().next());
                Ok(values.fold(Datum::Null, |left, right| self.select(left, right)))
            }
            Some(Method::Accumulate { .. }) | None => {
                let mut state = Accumulator::default();
                for &(row, copies) in group {
                    self.accumulate_row(&mut state, row, copies);
                }
                self.finish(&state, arena)
            }
        }
    }
}

impl Aggregate {
    pub fn new(function: AggregateFunction, inputs: Vec<Scalar>) -> Aggregate {
        Aggregate { function, inputs, order_by: Vec::new(), distinct: false, filter: None }
    }

    /// `count(*)`.
    pub fn count_rows() -> Aggregate {
        let function = AggregateFunction::builtin("count() int8", Vec::new(), Type::Int8);
        Aggregate::new(function, Vec::new())
    }

    /// The least value that is not NULL, of whatever type.
    pub fn any_value(value: Scalar) -> Aggregate {
        Aggregate::new(AggregateFunction::least(), vec![value])
    }

    /// For a call `WITHIN GROUP`: its value, and the order of those.
    pub fn ordered_set(&self) -> Option<(&Scalar, ColumnOrder)> {
        let by = self.order_by.first().filter(|_| self.function.is_ordered_set())?;
        Some((&self.inputs[self.function.argument_types().len() - 1], *by))
    }

    /// Whether all are called `WITHIN GROUP` over the same values in the same order.
    pub fn share_ordered_set(aggregates: &[Aggregate]) -> bool {
        let set = |at: usize| {
            let (value, by) = aggregates[at].ordered_set()?;
            Some((value, by.descending, &aggregates[at].filter))
        };
        (0..aggregates.len()).all(|at| set(at).is_some() && set(at) == set(0))
    }

    /// The inputs and the filter.
    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.inputs.iter().chain(&self.filter)
    }

    /// Hands `push` the inputs of a row, unless the filter rejects it. Returns whether it did.
    #[inline]
    pub fn eval_inputs<'a>(
        &'a self,
        columns: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
        mut push: impl FnMut(Datum<'a>),
    ) -> Result<bool> {
        if let Some(filter) = &self.filter
            && !matches!(filter.eval(columns, arena, context)?, Datum::Bool(true))
        {
            return Ok(false);
        }
        for input in &self.inputs {
            push(input.eval(columns, arena, context)?);
        }
        Ok(true)
    }

    /// SQL-like text, with `name` giving the name of each column.
    pub fn display(&self, name: &dyn Fn(usize) -> String) -> String {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.display(name)).collect();
        let arguments = inputs[..self.function.argument_types().len()].join(", ");
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let arguments = if arguments.is_empty() { "*" } else { &arguments };
        let mut text = format!("{}({distinct}{arguments}", self.function.shown_name());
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
        rows: &[(RowRef<'a>, Diff)],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        if !self.distinct && self.function.maintenance() != Maintenance::Collect {
            return self.function.collect(rows, arena, context);
        }
        let scratch = Arena::new();
        let unpack =
            |&(row, copies): &(RowRef<'a>, Diff)| (row, order::unpack(row, &scratch), copies);
        let mut sorted: Vec<_> = rows.iter().map(unpack).collect();
        let sort = |rows: &mut [(RowRef, &[Datum], Diff)], by: &[ColumnOrder]| {
            rows.sort_unstable_by(|a, b| order::compare_unpacked(by, (a.0, a.1), (b.0, b.1)));
        };
        if self.distinct {
            let arguments = self.function.argument_types().len();
            sort(&mut sorted, &[]);
            sorted.dedup_by(|right, left| left.1[..arguments] == right.1[..arguments]);
        }
        sort(&mut sorted, &self.order_by);
        let copies = |copies| if self.distinct { 1 } else { copies };
        let group: Vec<_> =
            sorted.into_iter().map(|(row, _, count)| (row, copies(count))).collect();
        self.function.collect(&group, arena, context)
    }
}
