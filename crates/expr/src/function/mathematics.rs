//! Rounding, number theory, and the functions of floats.

use std::f64::consts::PI;

use dashu_int::IBig;
use dashu_int::ops::Gcd;
use freshet_repr::numeric::{overflow, power_of_ten};
use freshet_repr::{Error, Result, bail, error};

use super::Call;
use super::arithmetic::{check_float, out_of_range};
use super::transcendental::{check_logarithm, check_power, negative_root};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

const RADIANS_PER_DEGREE: f64 = PI / 180.0;
/// The greatest number whose factorial a numeric holds.
const MAX_FACTORIAL: i64 = 32_177;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_rounding(list);
    declare_powers(list);
    declare_angles(list);
    functions! { list, call;
        "gcd" for T in [Int4, Int8] (left: T, right: T) -> Result<T> {
            gcd(left.into(), right.into()).try_into().map_err(|_| out_of_range(call))
        }
        "lcm" for T in [Int4, Int8] (left: T, right: T) -> Result<T> {
            lcm(left.into(), right.into()).try_into().map_err(|_| out_of_range(call))
        }
        "gcd" (left: Numeric, right: Numeric) -> Result<Numeric> { on_coefficients(left, right, gcd) }
        "lcm" (left: Numeric, right: Numeric) -> Result<Numeric> { on_coefficients(left, right, lcm) }
        "factorial" (value: Int8) -> Result<Numeric> {
            match value {
                ..0 => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"),
                0..=MAX_FACTORIAL => Decimal::new((2..=value).map(IBig::from).product::<IBig>(), 0),
                _ => Err(overflow()),
            }
        }
        "width_bucket" (operand: Float8, low: Float8, high: Float8, count: Int4) -> Result<Int4> {
            let has_nan = operand.is_nan() || low.is_nan() || high.is_nan();
            check_buckets(count, has_nan, low.is_finite() && high.is_finite(), low == high)?;
            bucket(call, (&operand, &low, &high), count, || {
                let share = f64::from(count) * ((operand / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0));
                Ok(share as i64)
            })
        }
        "width_bucket" (operand: Numeric, low: Numeric, high: Numeric, count: Int4) -> Result<Int4> {
            let has_nan = operand.is_nan() || low.is_nan() || high.is_nan();
            check_buckets(count, has_nan, low.is_finite() && high.is_finite(), low == high)?;
            bucket(call, (&operand, &low, &high), count, || {
                let scaled = operand.sub(&low)?.mul(&i64::from(count).into())?;
                Ok(scaled.div_trunc(&high.sub(&low)?)?.to_i64().unwrap_or(0))
            })
        }
        "width_bucket" (operand: AnyCompatible, thresholds: AnyCompatibleArray) -> Result<Int4> {
            if thresholds.dimensions().len() > 1 {
                bail!(ARRAY_SUBSCRIPT_ERROR, "thresholds must be one-dimensional array");
            }
            if thresholds.elements().any(|threshold| threshold.is_null()) {
                bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
            }
            crate::syntax::check_comparable(&call.argument_types()[0], true)?;
            // PostgreSQL's own bisection, so that unsorted thresholds give its answer too.
            let thresholds: Vec<_> = thresholds.elements().collect();
            let (mut low, mut high) = (0, thresholds.len());
            while low < high {
                let middle = low.midpoint(high);
                if operand < thresholds[middle] { high = middle } else { low = middle + 1 }
            }
            Ok(low as i32)
        }
    }
}

fn declare_rounding(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "ceil" | "ceiling" (value: Float8) -> Float8 { value.ceil() }
        "floor" (value: Float8) -> Float8 { value.floor() }
        "round" (value: Float8) -> Float8 { value.round_ties_even() }
        "trunc" (value: Float8) -> Float8 { value.trunc() }
        "sign" (value: Float8) -> Float8 { f64::from(i8::from(value > 0.0) - i8::from(value < 0.0)) }
        "ceil" | "ceiling" (value: Numeric) -> Result<Numeric> { value.ceil() }
        "floor" (value: Numeric) -> Result<Numeric> { value.floor() }
        "round" (value: Numeric) -> Result<Numeric> { value.round(0) }
        "round" (value: Numeric, scale: Int4) -> Result<Numeric> { value.round(scale) }
        "trunc" (value: Numeric) -> Result<Numeric> { value.trunc(0) }
        "trunc" (value: Numeric, scale: Int4) -> Result<Numeric> { value.trunc(scale) }
        "sign" (value: Numeric) -> Numeric {
            if value.is_nan() { value } else { i64::from(value.signum()).into() }
        }
        "scale" (value: Numeric) -> Option<Int4> { value.is_finite().then(|| value.scale() as i32) }
        "min_scale" (value: Numeric) -> Option<Int4> {
            value.is_finite().then(|| value.trim_scale().scale() as i32)
        }
        "trim_scale" (value: Numeric) -> Numeric { value.trim_scale() }
    }
}

fn declare_powers(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "|/" | "sqrt" (value: Float8) -> Result<Float8> {
            if value < 0.0 { Err(negative_root()) } else { Ok(value.sqrt()) }
        }
        "||/" | "cbrt" (value: Float8) -> Float8 { value.cbrt() }
        "exp" (value: Float8) -> Result<Float8> {
            check_float(value.exp(), value.is_infinite(), value.is_infinite())
        }
        "ln" (value: Float8) -> Result<Float8> {
            check_logarithm(value == 0.0, value < 0.0).map(|()| value.ln())
        }
        "log" | "log10" (value: Float8) -> Result<Float8> {
            check_logarithm(value == 0.0, value < 0.0).map(|()| value.log10())
        }
        "^" | "power" | "pow" (base: Float8, exponent: Float8) -> Result<Float8> {
            let is_fraction = !exponent.is_nan() && exponent.floor() != exponent;
            check_power(base == 0.0 && exponent < 0.0, base < 0.0 && is_fraction)?;
            let is_extreme = base.is_infinite() || exponent.is_infinite();
            check_float(base.powf(exponent), is_extreme, is_extreme || base == 0.0)
        }
        "sinh" (value: Float8) -> Float8 { value.sinh() }
        "cosh" (value: Float8) -> Float8 { value.cosh() }
        "tanh" (value: Float8) -> Float8 { value.tanh() }
        "asinh" (value: Float8) -> Float8 { libm::asinh(value) }
        "acosh" (value: Float8) -> Result<Float8> {
            if value < 1.0 { Err(outside_domain()) } else { Ok(libm::acosh(value)) }
        }
        "atanh" (value: Float8) -> Result<Float8> { unit(value).map(libm::atanh) }
    }
}

fn declare_angles(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "pi" () -> Float8 { PI }
        "degrees" (radians: Float8) -> Result<Float8> {
            check_float(radians / RADIANS_PER_DEGREE, radians.is_infinite(), radians == 0.0)
        }
        "radians" (degrees: Float8) -> Result<Float8> {
            check_float(degrees * RADIANS_PER_DEGREE, degrees.is_infinite(), degrees == 0.0)
        }
        "sin" (radians: Float8) -> Result<Float8> { finite(radians).map(f64::sin) }
        "cos" (radians: Float8) -> Result<Float8> { finite(radians).map(f64::cos) }
        "tan" (radians: Float8) -> Result<Float8> { finite(radians).map(f64::tan) }
        "cot" (radians: Float8) -> Result<Float8> { Ok(finite(radians)?.tan().recip()) }
        "asin" (value: Float8) -> Result<Float8> { unit(value).map(f64::asin) }
        "acos" (value: Float8) -> Result<Float8> { unit(value).map(f64::acos) }
        "atan" (value: Float8) -> Float8 { value.atan() }
        "atan2" (y: Float8, x: Float8) -> Float8 { y.atan2(x) }
        "sind" (degrees: Float8) -> Result<Float8> { Ok(sine_and_cosine(finite(degrees)?).0) }
        "cosd" (degrees: Float8) -> Result<Float8> { Ok(sine_and_cosine(finite(degrees)?).1) }
        "tand" (degrees: Float8) -> Result<Float8> {
            let (sine, cosine) = sine_and_cosine(finite(degrees)?);
            let (sine_45, cosine_45) = sine_and_cosine(45.0);
            Ok(sine / cosine / (sine_45 / cosine_45) + 0.0)
        }
        "cotd" (degrees: Float8) -> Result<Float8> {
            let (sine, cosine) = sine_and_cosine(finite(degrees)?);
            let (sine_45, cosine_45) = sine_and_cosine(45.0);
            Ok(cosine / sine / (cosine_45 / sine_45) + 0.0)
        }
        "asind" (value: Float8) -> Result<Float8> {
            Ok(arcs_in_degrees(unit(value)?.abs()).0.copysign(value))
        }
        "acosd" (value: Float8) -> Result<Float8> {
            let (arcsine, arccosine) = arcs_in_degrees(unit(value)?.abs());
            Ok(if value >= 0.0 { arccosine } else { 90.0 + arcsine })
        }
        "atand" (value: Float8) -> Float8 { value.atan() / 1f64.atan() * 45.0 }
        "atan2d" (y: Float8, x: Float8) -> Float8 { y.atan2(x) / 1f64.atan() * 45.0 }
    }
}

fn outside_domain() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range")
}

fn finite(value: f64) -> Result<f64> {
    if value.is_infinite() { Err(outside_domain()) } else { Ok(value) }
}

fn unit(value: f64) -> Result<f64> {
    if value.abs() > 1.0 { Err(outside_domain()) } else { Ok(value) }
}

/// Scaled so that both are exact at the multiples of 30 degrees where they are rational.
fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine = |x: f64| (x * RADIANS_PER_DEGREE).sin() / (30.0 * RADIANS_PER_DEGREE).sin() / 2.0;
    let versine = |x: f64| 1.0 - (x * RADIANS_PER_DEGREE).cos();
    let cosine = |x: f64| 1.0 - versine(x) / versine(60.0) / 2.0;
    let turn = degrees % 360.0;
    let half = if turn.abs() > 180.0 { 360.0 - turn.abs() } else { turn.abs() };
    let x = if half > 90.0 { 180.0 - half } else { half };
    let sine_of_x = if x <= 30.0 { sine(x) } else { cosine(90.0 - x) };
    let cosine_of_x = if x <= 60.0 { cosine(x) } else { sine(90.0 - x) };
    (
        if turn.is_sign_negative() != (turn.abs() > 180.0) { -sine_of_x } else { sine_of_x },
        if half > 90.0 { -cosine_of_x } else { cosine_of_x },
    )
}

/// The arcsine and arccosine of a value from 0 to 1, exact at 0, one half and 1.
fn arcs_in_degrees(value: f64) -> (f64, f64) {
    if value <= 0.5 {
        let arcsine = value.asin() / 0.5f64.asin() * 30.0;
        (arcsine, 90.0 - arcsine)
    } else {
        let arccosine = value.acos() / 0.5f64.acos() * 60.0;
        (90.0 - arccosine, arccosine)
    }
}

fn gcd(left: IBig, right: IBig) -> IBig {
    if left.is_zero() && right.is_zero() { IBig::ZERO } else { left.gcd(right).into() }
}

fn lcm(left: IBig, right: IBig) -> IBig {
    let product = &left * &right;
    if product.is_zero() { product } else { product.signum() * product / gcd(left, right) }
}

fn on_coefficients(left: Decimal, right: Decimal, f: fn(IBig, IBig) -> IBig) -> Result<Decimal> {
    if !left.is_finite() || !right.is_finite() {
        return Ok(Decimal::NAN);
    }
    let scale = left.scale().max(right.scale());
    let align = |value: Decimal| value.coefficient() * power_of_ten(scale - value.scale());
    Decimal::new(f(align(left), align(right)), scale)
}

fn check_buckets(count: i32, has_nan: bool, is_bounded: bool, is_empty: bool) -> Result<()> {
    let problem = match () {
        _ if count <= 0 => "count must be greater than zero",
        _ if has_nan => "operand, lower bound, and upper bound cannot be NaN",
        _ if !is_bounded => "lower and upper bounds must be finite",
        _ if is_empty => "lower bound cannot equal upper bound",
        _ => return Ok(()),
    };
    bail!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, "{problem}")
}

/// `buckets_below` counts the whole buckets between `low` and an operand inside the range.
fn bucket<T: PartialOrd>(
    call: &Call,
    (operand, low, high): (&T, &T, &T),
    count: i32,
    buckets_below: impl FnOnce() -> Result<i64>,
) -> Result<i32> {
    let (is_before, is_after) = if low < high {
        (operand < low, operand >= high)
    } else {
        (operand > low, operand <= high)
    };
    match (is_before, is_after) {
        (true, _) => Ok(0),
        (_, true) => count.checked_add(1).ok_or_else(|| out_of_range(call)),
        _ => Ok(buckets_below()?.min(i64::from(count) - 1) as i32 + 1),
    }
}
