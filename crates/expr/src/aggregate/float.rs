//! Sums and statistics of floats. Each float is a whole multiple of some power of two, so these
//! add up exactly, and only the results are rounded.

use dashu_int::IBig;
use dashu_int::ops::{BitTest, DivRem, UnsignedAbs};
use freshet_repr::{Datum, Diff, Result, Type};

use super::accumulator::{Accumulator, Bucket, Series, Unit};
use super::sum::{VARIANCES, degrees_of_freedom};
use super::{Add, Finish, Method, aggregate};
use crate::declaration::{Declaration, Pattern};
use crate::function::{check_float, narrow_float};

/// Each unit is this many bits coarser than the one before.
const UNIT_BITS: i32 = 48;
/// The power of two of unit 0, which serves magnitudes from 2^-16 to 2^32.
const BASE_EXPONENT: i32 = -68;

/// A series of floats, and the series of their squares.
type Variable = (Series, Series);

const Y: Variable = (Series::Values, Series::Squares);
const X: Variable = (Series::Others, Series::OtherSquares);

/// Makes a [`Finish`] of a body whose result is an `Option<f64>`.
macro_rules! finish {
    (|$state:ident| $body:expr) => {
        |$state, _| Ok($body.map_or(Datum::Null, Datum::Float))
    };
}

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let mut declare = |name, parameters: &[_], returns, add: Add, finish: Finish| {
        let empty = if returns == Type::Int8 { Datum::Int(0) } else { Datum::Null };
        let method = Method::Accumulate { add, finish, empty };
        list.push(aggregate(name, parameters, Pattern::Exact(returns), method));
    };
    let variances: [Finish; 4] = [
        finish!(|state| variance(state, false)?),
        finish!(|state| variance(state, true)?),
        finish!(|state| variance(state, false)?.map(f64::sqrt)),
        finish!(|state| variance(state, true)?.map(f64::sqrt)),
    ];
    let sums: [(Type, Finish); 2] = [
        (Type::Float4, finish!(|state| Some(narrow_float(sum(state, Y)?)?.into()))),
        (Type::Float8, finish!(|state| Some(sum(state, Y)?))),
    ];
    for (ty, total) in sums {
        let value = [("value", Pattern::Exact(ty.clone()))];
        declare("sum", &value, ty, add_value, total);
        declare("avg", &value, Type::Float8, add_value, finish!(|state| Some(mean(state, Y)?)));
        for (names, finish) in VARIANCES.into_iter().zip(variances) {
            names.iter().for_each(|name| declare(name, &value, Type::Float8, add_moments, finish));
        }
    }
    let pair = ["y", "x"].map(|name| (name, Pattern::Exact(Type::Float8)));
    declare("regr_count", &pair, Type::Int8, add_moments, |state, _| Ok(Datum::Int(state.count())));
    let regressions: [(_, Finish); 11] = [
        ("regr_avgx", finish!(|state| Some(mean(state, X)?))),
        ("regr_avgy", finish!(|state| Some(mean(state, Y)?))),
        ("regr_sxx", finish!(|state| Some(spread(state, X, X)?))),
        ("regr_syy", finish!(|state| Some(spread(state, Y, Y)?))),
        ("regr_sxy", finish!(|state| Some(spread(state, X, Y)?))),
        ("covar_pop", finish!(|state| covariance(state, X, false)?)),
        ("covar_samp", finish!(|state| covariance(state, X, true)?)),
        (
            "corr",
            finish!(|state| fit(state, |xx, yy, xy| (yy != 0.0).then(|| xy / (xx * yy).sqrt()))?),
        ),
        (
            "regr_r2",
            finish!(|state| {
                fit(state, |xx, yy, xy| Some(if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }))?
            }),
        ),
        ("regr_slope", finish!(|state| fit(state, |xx, _, xy| Some(xy / xx))?)),
        (
            "regr_intercept",
            finish!(|state| {
                let (x, y) = (sum(state, X)?, sum(state, Y)?);
                fit(state, |xx, _, xy| Some((y - x * xy / xx) / state.count() as f64))?
            }),
        ),
    ];
    for (name, finish) in regressions {
        declare(name, &pair, Type::Float8, add_moments, finish);
    }
}

/// A float as a whole multiple of a unit.
pub(super) fn split(value: f64) -> (Unit, i128) {
    let unit = match value {
        f64::INFINITY => Unit::Infinity,
        f64::NEG_INFINITY => Unit::NegativeInfinity,
        _ if value.is_nan() => Unit::NaN,
        0.0 if value.is_sign_negative() => Unit::NegativeZero,
        0.0 => Unit::Finite(0),
        _ => {
            let biased = (value.to_bits() >> 52 & 0x7ff) as i32;
            let mantissa = value.to_bits() & ((1 << 52) - 1) | u64::from(biased > 0) << 52;
            let place = biased.max(1) - 1075 - BASE_EXPONENT;
            let multiple = i128::from(mantissa) << place.rem_euclid(UNIT_BITS);
            let unit = Unit::Finite(place.div_euclid(UNIT_BITS) as i16);
            return (unit, if value < 0.0 { -multiple } else { multiple });
        }
    };
    (unit, 0)
}

fn add_value(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    for (argument, series) in arguments.iter().zip([Y.0, X.0]) {
        if let Datum::Float(value) = *argument {
            let (unit, multiple) = split(value);
            state.add(Bucket(series, unit), multiple, diff);
        }
    }
}

fn add_moments(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    add_value(state, arguments, diff);
    for (series, left, right) in [(Y.1, 0, 0), (X.1, 1, 1), (Series::Products, 0, 1)] {
        if let (Some(Datum::Float(left)), Some(Datum::Float(right))) =
            (arguments.get(left), arguments.get(right))
            && let ((Unit::Finite(a), left), (Unit::Finite(b), right)) =
                (split(*left), split(*right))
        {
            state.add_big(Bucket(series, Unit::Finite(a + b)), IBig::from(left) * right, diff);
        }
    }
}

/// The sum of a series' finite terms, as a multiple of the finest unit among them, and that unit.
fn exact_sum(state: &Accumulator, series: Series) -> (IBig, i32) {
    let finest = state.finite_terms(series).map(|(unit, _)| unit).min().unwrap_or(0);
    (state.finite_terms(series).map(|(unit, sum)| refine(sum, unit, finest)).sum(), finest)
}

fn refine(multiple: IBig, from: i32, to: i32) -> IBig {
    multiple << ((from - to) * UNIT_BITS) as usize
}

fn sum(state: &Accumulator, (series, _): Variable) -> Result<f64> {
    if let Some(sum) = state.non_finite_sum(series) {
        return Ok(sum);
    }
    if state.terms().all(|term| term.bucket.1 == Unit::NegativeZero) {
        return Ok(-0.0);
    }
    let (sum, unit) = exact_sum(state, series);
    nearest_float(&sum, 1, BASE_EXPONENT + unit * UNIT_BITS)
}

fn mean(state: &Accumulator, variable: Variable) -> Result<f64> {
    // Adding zero drops the sign of a negative zero, as PostgreSQL's running sum from zero does.
    Ok((sum(state, variable)? + 0.0) / state.count() as f64)
}

/// The sum of the products of two variables' deviations from their means.
fn spread(state: &Accumulator, left: Variable, right: Variable) -> Result<f64> {
    if state.non_finite_sum(left.0).or(state.non_finite_sum(right.0)).is_some() {
        return Ok(f64::NAN);
    }
    let (products, unit) = exact_sum(state, if left == right { left.1 } else { Series::Products });
    let ((left, left_unit), (right, right_unit)) =
        (exact_sum(state, left.0), exact_sum(state, right.0));
    let finest = unit.min(left_unit + right_unit);
    let scaled = refine(products * state.count(), unit, finest)
        - refine(left * right, left_unit + right_unit, finest);
    nearest_float(&scaled, state.count(), 2 * BASE_EXPONENT + finest * UNIT_BITS)
}

fn variance(state: &Accumulator, sample: bool) -> Result<Option<f64>> {
    covariance(state, Y, sample)
}

fn covariance(state: &Accumulator, other: Variable, sample: bool) -> Result<Option<f64>> {
    let degrees = degrees_of_freedom(state, sample);
    degrees.map(|degrees| Ok(spread(state, other, Y)? / degrees as f64)).transpose()
}

/// A measure of the line through the points, which does not exist if all have the same `x`.
fn fit(state: &Accumulator, measure: impl Fn(f64, f64, f64) -> Option<f64>) -> Result<Option<f64>> {
    let (xx, yy, xy) = (spread(state, X, X)?, spread(state, Y, Y)?, spread(state, X, Y)?);
    Ok(measure(xx, yy, xy).filter(|_| xx != 0.0))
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
