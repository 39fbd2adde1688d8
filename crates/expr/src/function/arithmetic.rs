//! The arithmetic and bitwise operators.

use freshet_repr::numeric::division_by_zero;
use freshet_repr::{Error, Result, error};

use super::Call;
use super::conversion::narrow_float;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, Scaled, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_integers(list);
    declare_floats(list);
    functions! { list, call;
        scaled(Scaled::Add) "+" (left: Numeric, right: Numeric) -> Result<Numeric> { left.add(&right) }
        scaled(Scaled::Subtract) "-" (left: Numeric, right: Numeric) -> Result<Numeric> { left.sub(&right) }
        scaled(Scaled::Multiply) "*" (left: Numeric, right: Numeric) -> Result<Numeric> { left.mul(&right) }
        "/" (left: Numeric, right: Numeric) -> Result<Numeric> { left.div(&right) }
        "%" | "mod" (left: Numeric, right: Numeric) -> Result<Numeric> { left.rem(&right) }
        "div" (left: Numeric, right: Numeric) -> Result<Numeric> { left.div_trunc(&right) }
        "-" (value: Numeric) -> Numeric { value.neg() }
        "+" for T in [Int2, Int4, Int8, Float4, Float8, Numeric] (value: T) -> T { value }
        "@" | "abs" for T in [Float4, Float8, Numeric] (value: T) -> T { value.abs() }
    }
}

fn declare_integers(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "+" for T in [Int2, Int4, Int8] (left: T, right: T) -> Result<T> {
            left.checked_add(right).ok_or_else(|| out_of_range(call))
        }
        "-" for T in [Int2, Int4, Int8] (left: T, right: T) -> Result<T> {
            left.checked_sub(right).ok_or_else(|| out_of_range(call))
        }
        "*" for T in [Int2, Int4, Int8] (left: T, right: T) -> Result<T> {
            left.checked_mul(right).ok_or_else(|| out_of_range(call))
        }
        "/" for T in [Int2, Int4, Int8] (left: T, right: T) -> Result<T> {
            left.checked_div(right)
                .ok_or_else(|| if right == 0 { division_by_zero() } else { out_of_range(call) })
        }
        "%" | "mod" for T in [Int2, Int4, Int8] (left: T, right: T) -> Result<T> {
            if right == 0 { Err(division_by_zero()) } else { Ok(left.wrapping_rem(right)) }
        }
        "-" for T in [Int2, Int4, Int8] (value: T) -> Result<T> {
            value.checked_neg().ok_or_else(|| out_of_range(call))
        }
        "@" | "abs" for T in [Int2, Int4, Int8] (value: T) -> Result<T> {
            value.checked_abs().ok_or_else(|| out_of_range(call))
        }
        "&" for T in [Int2, Int4, Int8] (left: T, right: T) -> T { left & right }
        "|" for T in [Int2, Int4, Int8] (left: T, right: T) -> T { left | right }
        "#" for T in [Int2, Int4, Int8] (left: T, right: T) -> T { left ^ right }
        "~" for T in [Int2, Int4, Int8] (value: T) -> T { !value }
        "<<" for T in [Int4, Int8] (value: T, bits: Int4) -> T { value.wrapping_shl(bits as u32) }
        ">>" for T in [Int4, Int8] (value: T, bits: Int4) -> T { value.wrapping_shr(bits as u32) }
        // PostgreSQL shifts a `smallint` in 32 bits.
        "<<" (value: Int2, bits: Int4) -> Int2 { i32::from(value).wrapping_shl(bits as u32) as i16 }
        ">>" (value: Int2, bits: Int4) -> Int2 { i32::from(value).wrapping_shr(bits as u32) as i16 }
    }
}

fn declare_floats(list: &mut Vec<Declaration>) {
    // Doubles are wide enough that rounding their result to `real` gives the `real` result.
    macro_rules! operators {
        ($($name:literal $body:ident),*) => {$(functions! { list, call;
            $name (left: Float4, right: Float4) -> Result<Float4> {
                narrow_float($body(left.into(), right.into())?)
            }
            $name (left: Float4, right: Float8) -> Result<Float8> { $body(left.into(), right) }
            $name (left: Float8, right: Float4) -> Result<Float8> { $body(left, right.into()) }
            $name (left: Float8, right: Float8) -> Result<Float8> { $body(left, right) }
        })*};
    }
    operators!("+" add, "-" subtract, "*" multiply, "/" divide);
    functions! { list, call;
        "-" for T in [Float4, Float8] (value: T) -> T { -value }
    }
}

fn add(left: f64, right: f64) -> Result<f64> {
    check_float(left + right, left.is_infinite() || right.is_infinite(), true)
}

fn subtract(left: f64, right: f64) -> Result<f64> {
    add(left, -right)
}

fn multiply(left: f64, right: f64) -> Result<f64> {
    check_float(
        left * right,
        left.is_infinite() || right.is_infinite(),
        left == 0.0 || right == 0.0,
    )
}

fn divide(left: f64, right: f64) -> Result<f64> {
    if right == 0.0 && !left.is_nan() {
        return Err(division_by_zero());
    }
    check_float(left / right, left.is_infinite(), left == 0.0 || right.is_infinite())
}

/// Refuses an infinity or a zero that only rounding has produced.
pub(crate) fn check_float(result: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<f64> {
    if result.is_infinite() && !may_be_infinite {
        Err(float_overflow())
    } else if result == 0.0 && !may_be_zero {
        Err(float_underflow())
    } else {
        Ok(result)
    }
}

pub(super) fn float_overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
}

pub(super) fn float_underflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow")
}

/// The error for a result that its integer type cannot hold.
pub(super) fn out_of_range(call: &Call) -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", call.returns())
}
