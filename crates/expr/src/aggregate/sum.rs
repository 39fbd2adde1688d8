//! Counts, sums, averages and variances. All are exact until the result is rounded, so they
//! depend neither on the order of rows nor on rows that have gone.

use dashu_int::IBig;
use dashu_int::ops::{BitTest, DivRem, UnsignedAbs};
use freshet_repr::numeric::{Numeric, power_of_ten};
use freshet_repr::{Arena, Datum, Diff, Interval, Result, Type, error};

use super::accumulator::{Accumulator, Bucket};
use super::{Add, Finish, Method, aggregate};
use crate::declaration::{Declaration, Pattern};
use crate::function::{check_float, narrow_float, numeric_sqrt};

/// Floats whose last bit lies within this many places of each other share a bucket.
const FLOAT_BUCKET_BITS: i32 = 48;
/// The place of the last bit in bucket 0, which holds magnitudes from 2^-16 to 2^32.
const FLOAT_BASE: i32 = -68;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    use Type::*;
    let count = Method::Accumulate { add: add_row, finish: count, empty: Datum::Int(0) };
    for parameters in [&[][..], &[("value", Pattern::Any)]] {
        let count = aggregate("count", parameters, Pattern::Exact(Int8), count);
        list.push(Declaration { can_fail: false, can_return_null: false, ..count });
    }
    let mut declare = |name, argument: &Type, returns: &Type, add, finish: Finish| {
        let parameters = [("value", Pattern::Exact(argument.clone()))];
        let method = Method::Accumulate { add, finish, empty: Datum::Null };
        let declaration = aggregate(name, &parameters, Pattern::Exact(returns.clone()), method);
        // Integers cannot add up to more than a numeric holds.
        let can_fail = !matches!((argument, returns), (Int2 | Int4 | Int8, Numeric));
        list.push(Declaration { can_fail, ..declaration });
    };
    let add: Add = add_value;
    declare("sum", &Int2, &Int8, add, integer_sum);
    declare("sum", &Int4, &Int8, add, integer_sum);
    for ty in [Int8, Numeric] {
        declare("sum", &ty, &Numeric, add, |state, arena| numeric(numeric_sum(state)?, arena));
    }
    declare("sum", &Float4, &Float4, add, |state, _| {
        Ok(Datum::Float(narrow_float(float_sum(state)?)?.into()))
    });
    declare("sum", &Float8, &Float8, add, |state, _| float_sum(state).map(Datum::Float));
    declare("sum", &Interval, &Interval, add, |state, _| interval_sum(state).map(Datum::Interval));
    declare("avg", &Interval, &Interval, add, interval_average);
    let variances: [(&[&str], Finish, Finish); 4] = [
        (&["var_pop"], numeric_variance::<false, false>, float_variance::<false, false>),
        (&["var_samp", "variance"], numeric_variance::<true, false>, float_variance::<true, false>),
        (&["stddev_pop"], numeric_variance::<false, true>, float_variance::<false, true>),
        (&["stddev_samp", "stddev"], numeric_variance::<true, true>, float_variance::<true, true>),
    ];
    for ty in [Int2, Int4, Int8, Numeric, Float4, Float8] {
        let is_float = matches!(ty, Float4 | Float8);
        let returns = if is_float { Float8 } else { Numeric };
        declare("avg", &ty, &returns, add, if is_float { float_average } else { numeric_average });
        for (names, exact, float) in variances {
            for name in names {
                declare(name, &ty, &returns, add_with_square, if is_float { float } else { exact });
            }
        }
    }
}

fn add_row(state: &mut Accumulator, _: Datum<'_>, diff: Diff) {
    state.add(Bucket::Values(0), 0, diff);
}

/// The unit is the scale for an integer or numeric, a power of two for a float, and the field for
/// an interval.
fn add_value(state: &mut Accumulator, value: Datum<'_>, diff: Diff) {
    match value {
        Datum::Int(value) => state.add(Bucket::Values(0), value.into(), diff),
        Datum::Numeric(value) => {
            let value = value.unpack();
            let bucket = Bucket::Values(value.scale() as i16);
            match value.small_coefficient() {
                Some(coefficient) => state.add(bucket, coefficient, diff),
                None if value.is_finite() => state.add_big(bucket, value.coefficient(), diff),
                None => state.add(split_float(value.to_f64()).0, 0, diff),
            }
        }
        Datum::Float(value) => {
            let (bucket, multiple) = split_float(value);
            state.add(bucket, multiple, diff);
        }
        Datum::Interval(Interval { months, days, micros }) => {
            for (unit, field) in (0..).zip([months.into(), days.into(), micros]) {
                state.add(Bucket::Values(unit), field.into(), diff);
            }
        }
        _ => {}
    }
}

fn add_with_square(state: &mut Accumulator, value: Datum<'_>, diff: Diff) {
    let mut alone = Accumulator::default();
    add_value(&mut alone, value, 1);
    add_value(state, value, diff);
    for term in alone.terms() {
        if let Bucket::Values(unit) = term.bucket {
            state.add_big(Bucket::Squares(unit), &term.sum * &term.sum, diff);
        }
    }
}

/// A float as a whole multiple of its bucket's unit.
fn split_float(value: f64) -> (Bucket, i128) {
    let bucket = match value {
        f64::INFINITY => Bucket::Infinity,
        f64::NEG_INFINITY => Bucket::NegativeInfinity,
        _ if value.is_nan() => Bucket::NaN,
        0.0 if value.is_sign_negative() => Bucket::NegativeZero,
        0.0 => Bucket::Values(0),
        _ => {
            let biased = (value.to_bits() >> 52 & 0x7ff) as i32;
            let mantissa = value.to_bits() & ((1 << 52) - 1) | u64::from(biased > 0) << 52;
            let place = biased.max(1) - 1075 - FLOAT_BASE;
            let multiple = i128::from(mantissa) << place.rem_euclid(FLOAT_BUCKET_BITS);
            let bucket = Bucket::Values(place.div_euclid(FLOAT_BUCKET_BITS) as i16);
            return (bucket, if value < 0.0 { -multiple } else { multiple });
        }
    };
    (bucket, 0)
}

/// The sum of the finite values and of their squares, in the finest unit among them.
struct Moments {
    unit: i16,
    values: IBig,
    squares: IBig,
}

impl Moments {
    /// `ratio(n)` is how many times finer a unit is than one `n` steps from it.
    fn new(state: &Accumulator, finer: fn(i16, i16) -> i16, ratio: fn(u32) -> IBig) -> Moments {
        let units = state.terms().filter_map(|term| match term.bucket {
            Bucket::Values(unit) => Some(unit),
            _ => None,
        });
        let unit = units.reduce(finer).unwrap_or(0);
        let (mut values, mut squares) = (IBig::ZERO, IBig::ZERO);
        for term in state.terms() {
            match term.bucket {
                Bucket::Values(own) => values += term.sum * ratio(own.abs_diff(unit).into()),
                Bucket::Squares(own) => {
                    squares += term.sum * ratio(2 * u32::from(own.abs_diff(unit)))
                }
                _ => {}
            }
        }
        Moments { unit, values, squares }
    }

    fn decimal(state: &Accumulator) -> Moments {
        Moments::new(state, i16::max, power_of_ten)
    }

    fn binary(state: &Accumulator) -> Moments {
        Moments::new(state, i16::min, |steps| {
            IBig::ONE << (steps * FLOAT_BUCKET_BITS as u32) as usize
        })
    }

    fn binary_exponent(&self) -> i32 {
        FLOAT_BASE + i32::from(self.unit) * FLOAT_BUCKET_BITS
    }

    /// `count` times the sum of squared deviations, in squared units.
    fn spread(&self, count: Diff) -> IBig {
        &self.squares * count - &self.values * &self.values
    }
}

fn numeric<'a>(value: Numeric, arena: &'a Arena) -> Result<Datum<'a>> {
    Ok(Datum::Numeric(value.pack(arena)))
}

fn count<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    Ok(Datum::Int(state.count()))
}

fn integer_sum<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    let sum = i64::try_from(state.term(Bucket::Values(0)).1);
    sum.map(Datum::Int).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"))
}

fn numeric_sum(state: &Accumulator) -> Result<Numeric> {
    if let Some(sum) = state.non_finite_sum() {
        return Ok(Numeric::from_f64(sum));
    }
    let moments = Moments::decimal(state);
    Numeric::new(moments.values, moments.unit as u32)
}

fn numeric_average<'a>(state: &Accumulator, arena: &'a Arena) -> Result<Datum<'a>> {
    numeric(numeric_sum(state)?.div(&state.count().into())?, arena)
}

/// What the sum of squared deviations is divided by, if there are rows enough.
fn degrees_of_freedom(state: &Accumulator, sample: bool) -> Option<Diff> {
    Some(state.count() - Diff::from(sample)).filter(|degrees| *degrees > 0)
}

fn numeric_variance<'a, const SAMPLE: bool, const ROOT: bool>(
    state: &Accumulator,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let Some(degrees) = degrees_of_freedom(state, SAMPLE) else { return Ok(Datum::Null) };
    if state.non_finite_sum().is_some() {
        return numeric(Numeric::NAN, arena);
    }
    let moments = Moments::decimal(state);
    let spread = Numeric::new(moments.spread(state.count()), 2 * moments.unit as u32)?;
    if spread <= Numeric::ZERO {
        return numeric(Numeric::ZERO, arena);
    }
    let variance = spread.div(&(i128::from(state.count()) * i128::from(degrees)).into())?;
    numeric(if ROOT { numeric_sqrt(&variance, variance.scale())? } else { variance }, arena)
}

fn float_sum(state: &Accumulator) -> Result<f64> {
    if let Some(sum) = state.non_finite_sum() {
        return Ok(sum);
    }
    if state.terms().all(|term| term.bucket == Bucket::NegativeZero) {
        return Ok(-0.0);
    }
    let moments = Moments::binary(state);
    nearest_float(&moments.values, 1, moments.binary_exponent())
}

fn float_average<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    // Adding zero drops the sign of a negative zero, as PostgreSQL's running sum from zero does.
    Ok(Datum::Float((float_sum(state)? + 0.0) / state.count() as f64))
}

fn float_variance<'a, const SAMPLE: bool, const ROOT: bool>(
    state: &Accumulator,
    _: &'a Arena,
) -> Result<Datum<'a>> {
    let Some(degrees) = degrees_of_freedom(state, SAMPLE) else { return Ok(Datum::Null) };
    if state.non_finite_sum().is_some() {
        return Ok(Datum::Float(f64::NAN));
    }
    let (moments, count) = (Moments::binary(state), state.count());
    let deviations = nearest_float(&moments.spread(count), count, 2 * moments.binary_exponent())?;
    let variance = deviations / degrees as f64;
    Ok(Datum::Float(if ROOT { variance.sqrt() } else { variance }))
}

/// The float nearest to `dividend / divisor * 2^exponent`, for a positive divisor.
fn nearest_float(dividend: &IBig, divisor: Diff, exponent: i32) -> Result<f64> {
    if dividend.is_zero() {
        return Ok(0.0);
    }
    const SPARE_BITS: usize = 128;
    let (quotient, rest) = (dividend.unsigned_abs() << SPARE_BITS).div_rem(divisor.unsigned_abs());
    let dropped = quotient.bit_len() - 64;
    // A set last bit stands for all that is cut off, so that ties round correctly.
    let is_inexact = rest != 0 || quotient.trailing_zeros() < Some(dropped);
    let leading = u64::try_from(quotient >> dropped).unwrap_or(u64::MAX) | u64::from(is_inexact);
    let exponent = exponent + dropped as i32 - SPARE_BITS as i32;
    let magnitude = libm::ldexp(leading as f64, exponent);
    check_float(if *dividend < IBig::ZERO { -magnitude } else { magnitude }, false, true)
}

fn interval_sum(state: &Accumulator) -> Result<Interval> {
    let field = |unit| state.term(Bucket::Values(unit)).1;
    match (field(0).try_into(), field(1).try_into(), field(2).try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(error!(DATETIME_FIELD_OVERFLOW, "interval out of range")),
    }
}

fn interval_average<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    let (count, _) = state.term(Bucket::Values(0));
    interval_sum(state)?.div(count as f64).map(Datum::Interval)
}
