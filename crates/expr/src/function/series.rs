//! Series of numbers.

use std::iter::successors;

use freshet_repr::{Arena, Datum, Error, Result, Row, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "generate_series" for T in [Int4, Int8] (start: T, stop: T) -> ["": T] {
            integers(start, stop, 1)
        }
        "generate_series" for T in [Int4, Int8] (start: T, stop: T, step: T) -> ["": T] {
            integers(start, stop, step)
        }
        "generate_series" (start: Numeric, stop: Numeric) -> ["": Numeric] {
            numerics(start, stop, Decimal::ONE)
        }
        "generate_series" (start: Numeric, stop: Numeric, step: Numeric) -> ["": Numeric] {
            numerics(start, stop, step)
        }
    }
}

pub(super) fn zero_step() -> Error {
    error!(INVALID_PARAMETER_VALUE, "step size cannot equal zero")
}

fn integers<T: Into<i64>>(start: T, stop: T, step: T) -> Result<Rows> {
    let (start, stop, step): (i64, i64, i64) = (start.into(), stop.into(), step.into());
    if step == 0 {
        return Err(zero_step());
    }
    let values = successors(Some(start), move |value| value.checked_add(step))
        .take_while(move |value| value.cmp(&stop) != step.cmp(&0));
    Ok(Box::new(values.map(|value| Ok(Row::pack([Datum::Int(value)])))))
}

fn numerics(start: Decimal, stop: Decimal, step: Decimal) -> Result<Rows> {
    for (what, value) in [("start value", &start), ("stop value", &stop), ("step size", &step)] {
        if !value.is_finite() {
            let special = if value.is_nan() { "NaN" } else { "infinity" };
            bail!(INVALID_PARAMETER_VALUE, "{what} cannot be {special}");
        }
    }
    if step.is_zero() {
        return Err(zero_step());
    }
    let beyond = step.cmp(&Decimal::ZERO);
    // A sum that overflows is past any stop.
    let values = successors(Some(start), move |value| value.add(&step).ok())
        .take_while(move |value| value.cmp(&stop) != beyond);
    let mut arena = Arena::new();
    Ok(Box::new(values.map(move |value| {
        arena.reset();
        Ok(Row::pack([Datum::Numeric(value.pack(&arena))]))
    })))
}
