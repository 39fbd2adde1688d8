//! Counts, and the sums, averages and variances of integers, numerics and intervals.

use dashu_int::IBig;
use freshet_repr::numeric::{Numeric, power_of_ten};
use freshet_repr::{Arena, Datum, Diff, Interval, Result, Type, error};

use super::accumulator::{Accumulator, Bucket, Series, Unit};
use super::{Add, Finish, Method, aggregate, float};
use crate::declaration::{Declaration, Pattern, Total};
use crate::function::numeric_sqrt;

/// The variance of a population and of a sample, and then their roots.
pub(super) const VARIANCES: [&[&str]; 4] =
    [&["var_pop"], &["var_samp", "variance"], &["stddev_pop"], &["stddev_samp", "stddev"]];

pub(super) fn declare(list: &mut Vec<Declaration>) {
    use Type::*;
    let count = Method::Accumulate { add: add_row, finish: count, empty: Datum::Int(0) };
    for parameters in [&[][..], &[("value", Pattern::Any)]] {
        let count = aggregate("count", parameters, Pattern::Exact(Int8), count);
        list.push(Declaration {
            can_fail: false,
            can_return_null: false,
            total: Some(Total::Count),
            ..count
        });
    }
    let mut declare = |name, argument: &Type, returns: &Type, add, finish: Finish| {
        let parameters = [("value", Pattern::Exact(argument.clone()))];
        let method = Method::Accumulate { add, finish, empty: Datum::Null };
        let declaration = aggregate(name, &parameters, Pattern::Exact(returns.clone()), method);
        // Integers cannot add up to more than a numeric holds.
        let can_fail = !matches!((argument, returns), (Int2 | Int4 | Int8, Numeric));
        let total = match name {
            "sum" if *argument != Interval => Some(Total::Sum),
            "avg" if *argument != Interval => Some(Total::Average),
            _ => None,
        };
        list.push(Declaration { can_fail, total, ..declaration });
    };
    let add: Add = add_value;
    declare("sum", &Int2, &Int8, add, integer_sum);
    declare("sum", &Int4, &Int8, add, integer_sum);
    for ty in [Int8, Numeric] {
        declare("sum", &ty, &Numeric, add, |state, arena| numeric(numeric_sum(state)?, arena));
    }
    declare("sum", &Interval, &Interval, add, |state, _| interval_sum(state).map(Datum::Interval));
    declare("avg", &Interval, &Interval, add, interval_average);
    let variances: [Finish; 4] = [
        numeric_variance::<false, false>,
        numeric_variance::<true, false>,
        numeric_variance::<false, true>,
        numeric_variance::<true, true>,
    ];
    for ty in [Int2, Int4, Int8, Numeric] {
        declare("avg", &ty, &Numeric, add, numeric_average);
        for (names, finish) in VARIANCES.into_iter().zip(variances) {
            names.iter().for_each(|name| declare(name, &ty, &Numeric, add_with_square, finish));
        }
    }
}

fn add_row(state: &mut Accumulator, _: &[Datum<'_>], diff: Diff) {
    state.add(Bucket::values(0), 0, diff);
}

/// The unit is the scale for an integer or numeric, and the field for an interval.
fn add_value(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    match *arguments {
        [Datum::Int(value)] => state.add(Bucket::values(0), value.into(), diff),
        [Datum::Numeric(value)] => {
            let value = value.unpack();
            let bucket = Bucket::values(value.scale() as i16);
            match value.small_coefficient() {
                Some(coefficient) => state.add(bucket, coefficient, diff),
                None if value.is_finite() => state.add_big(bucket, value.coefficient(), diff),
                None => state.add(Bucket(Series::Values, float::split(value.to_f64()).0), 0, diff),
            }
        }
        [Datum::Interval(value)] if let Some(infinity) = value.infinity() => {
            state.add(Bucket(Series::Values, float::split(infinity).0), 0, diff)
        }
        [Datum::Interval(Interval { months, days, micros })] => {
            for (unit, field) in (0..).zip([months.into(), days.into(), micros]) {
                state.add(Bucket::values(unit), field.into(), diff);
            }
        }
        _ => {}
    }
}

fn add_with_square(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    let mut alone = Accumulator::default();
    add_value(&mut alone, arguments, 1);
    add_value(state, arguments, diff);
    for (scale, value) in alone.finite_terms(Series::Values) {
        let bucket = Bucket(Series::Squares, Unit::Finite(2 * scale as i16));
        state.add_big(bucket, &value * &value, diff);
    }
}

/// The sum of a series' finite terms, at the greatest scale among them, and that scale.
fn exact_sum(state: &Accumulator, series: Series) -> (IBig, u32) {
    let scale = state.finite_terms(series).map(|(scale, _)| scale).max().unwrap_or(0);
    let aligned = |(own, sum): (i32, IBig)| sum * power_of_ten((scale - own) as u32);
    (state.finite_terms(series).map(aligned).sum(), scale as u32)
}

fn numeric<'a>(value: Numeric, arena: &'a Arena) -> Result<Datum<'a>> {
    Ok(Datum::Numeric(value.pack(arena)))
}

fn count<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    Ok(Datum::Int(state.count()))
}

fn integer_sum<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    let sum = i64::try_from(state.term(Bucket::values(0)).1);
    sum.map(Datum::Int).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"))
}

fn numeric_sum(state: &Accumulator) -> Result<Numeric> {
    if let Some(sum) = state.non_finite_sum(Series::Values) {
        return Ok(Numeric::from_f64(sum));
    }
    let (sum, scale) = exact_sum(state, Series::Values);
    Numeric::new(sum, scale)
}

fn numeric_average<'a>(state: &Accumulator, arena: &'a Arena) -> Result<Datum<'a>> {
    numeric(numeric_sum(state)?.div(&state.count().into())?, arena)
}

/// What the sum of squared deviations is divided by, if there are rows enough.
pub(super) fn degrees_of_freedom(state: &Accumulator, sample: bool) -> Option<Diff> {
    Some(state.count() - Diff::from(sample)).filter(|degrees| *degrees > 0)
}

fn numeric_variance<'a, const SAMPLE: bool, const ROOT: bool>(
    state: &Accumulator,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let Some(degrees) = degrees_of_freedom(state, SAMPLE) else { return Ok(Datum::Null) };
    if state.non_finite_sum(Series::Values).is_some() {
        return numeric(Numeric::NAN, arena);
    }
    let ((sum, _), (squares, scale)) =
        (exact_sum(state, Series::Values), exact_sum(state, Series::Squares));
    let spread = Numeric::new(squares * state.count() - &sum * &sum, scale)?;
    if spread <= Numeric::ZERO {
        return numeric(Numeric::ZERO, arena);
    }
    let variance = spread.div(&(i128::from(state.count()) * i128::from(degrees)).into())?;
    numeric(if ROOT { numeric_sqrt(&variance, variance.scale())? } else { variance }, arena)
}

fn interval_sum(state: &Accumulator) -> Result<Interval> {
    if let Some(sum) = state.non_finite_sum(Series::Values) {
        return Interval::from_infinity(sum);
    }
    let field = |unit| state.term(Bucket::values(unit)).1;
    match (field(0).try_into(), field(1).try_into(), field(2).try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(error!(DATETIME_FIELD_OVERFLOW, "interval out of range")),
    }
}

fn interval_average<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    let (count, _) = state.term(Bucket::values(0));
    interval_sum(state)?.div(count.max(1) as f64).map(Datum::Interval)
}
