//! The aggregates that are called `WITHIN GROUP`.

use freshet_repr::{Datum, Diff, Error, Result, Type, bail};

use super::{Group, Method, aggregate};
use crate::declaration::{Declaration, Pattern};
use crate::function::Call;

/// The values of a group that are not NULL, in the aggregate's order.
pub trait Ranked {
    fn count(&self) -> Diff;

    /// Counts from 0. NULL if there are none.
    fn nth(&self, row: Diff) -> Datum<'_>;

    /// The first of them.
    fn most_frequent(&self) -> Datum<'_>;
}

/// It gets the first argument.
pub(super) type Pick = for<'a> fn(&Call<'a, '_>, Datum<'a>, &'a dyn Ranked) -> Result<Datum<'a>>;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let mut declare = |name, fraction: Type, value, returns, body: Pick| {
        let parameters = [("fraction", Pattern::Exact(fraction)), ("value", value)];
        list.push(aggregate(name, &parameters, returns, Method::OrderedSet(body)));
    };
    let fractions = || Type::array_of(Type::Float8);
    let discrete: Pick = |call, fraction, values| percentiles(call, fraction, values, discrete);
    declare("percentile_disc", Type::Float8, Pattern::AnyElement, Pattern::AnyElement, discrete);
    declare("percentile_disc", fractions(), Pattern::AnyElement, Pattern::AnyArray, discrete);
    for ty in [Type::Float8, Type::Interval] {
        let continuous: Pick =
            |call, fraction, values| percentiles(call, fraction, values, continuous);
        let (one, many) = (Pattern::Exact(ty.clone()), Pattern::Exact(Type::array_of(ty)));
        declare("percentile_cont", Type::Float8, one.clone(), one.clone(), continuous);
        declare("percentile_cont", fractions(), one, many, continuous);
    }
    let value = [("value", Pattern::AnyElement)];
    let mode: Pick = |_, _, values| Ok(values.most_frequent());
    list.push(aggregate("mode", &value, Pattern::AnyElement, Method::OrderedSet(mode)));
}

/// Each value has the number of rows up to and including it.
pub(super) struct Sorted<'a>(Vec<(Datum<'a>, Diff)>);

impl<'a> Sorted<'a> {
    pub fn new(group: &Group<'a>, column: usize) -> Sorted<'a> {
        let mut rows: Diff = 0;
        let values = group.iter().filter_map(|(row, copies)| {
            let value = row.iter().nth(column).filter(|value| !value.is_null())?;
            rows = rows.saturating_add(*copies);
            Some((value, rows))
        });
        Sorted(values.collect())
    }
}

impl Ranked for Sorted<'_> {
    fn count(&self) -> Diff {
        self.0.last().map_or(0, |(_, rows)| *rows)
    }

    fn nth(&self, row: Diff) -> Datum<'_> {
        let at = self.0.partition_point(|(_, rows)| *rows <= row);
        self.0.get(at).or(self.0.last()).map_or(Datum::Null, |(value, _)| *value)
    }

    fn most_frequent(&self) -> Datum<'_> {
        let (mut best, mut most, mut before) = (Datum::Null, 0, 0);
        for run in self.0.chunk_by(|left, right| left.0 == right.0) {
            let through = run[run.len() - 1].1;
            if through - before > most {
                (best, most) = (run[0].0, through - before);
            }
            before = through;
        }
        best
    }
}

fn percentiles<'a>(
    call: &Call<'a, '_>,
    fractions: Datum<'a>,
    sorted: &'a dyn Ranked,
    pick: fn(&'a dyn Ranked, f64) -> Result<Datum<'a>>,
) -> Result<Datum<'a>> {
    let percentile = |fraction| match fraction {
        Datum::Float(fraction @ 0.0..=1.0) => pick(sorted, fraction),
        Datum::Float(_) => {
            let fraction = call.output(fraction, &Type::Float8)?;
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1")
        }
        _ => Ok(Datum::Null),
    };
    match fractions {
        Datum::Array(_) if sorted.count() == 0 => Ok(Datum::Null),
        Datum::Array(fractions) => fractions.try_map(call.arena, percentile).map(Datum::Array),
        fraction => percentile(fraction),
    }
}

fn discrete(sorted: &dyn Ranked, fraction: f64) -> Result<Datum<'_>> {
    Ok(sorted.nth((fraction * sorted.count() as f64).ceil() as Diff - 1))
}

fn continuous(sorted: &dyn Ranked, fraction: f64) -> Result<Datum<'_>> {
    let place = fraction * (sorted.count() - 1) as f64;
    let share = place - place.floor();
    match (sorted.nth(place.floor() as Diff), sorted.nth(place.ceil() as Diff)) {
        (low, _) if share == 0.0 || low.is_null() => Ok(low),
        (Datum::Float(low), Datum::Float(high)) => Ok(Datum::Float(low + share * (high - low))),
        (Datum::Interval(low), Datum::Interval(high)) => {
            high.sub(low)?.mul(share)?.add(low).map(Datum::Interval)
        }
        _ => Err(Error::internal("percentile_cont got values of another type")),
    }
}
