//! Building arrays and records, and reaching into them.

use freshet_repr::{Array, Datum, Dimension, Error, Result, RowRef, Type, bail, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::scalar::copy_into;
use crate::{Function, Scalar};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        internal "row" (fields: Variadic<Any>) -> Record {
            RowRef::pack_in(call.arena, fields.iter().copied())
        }
        internal "field" (record: Record, index: Int4) -> Option<Any> {
            record.iter().nth(index as usize)
        }
        internal "array" (elements: Variadic<AnyElement>) -> AnyArray {
            Array::list(call.arena, elements.iter().copied())
        }
        internal "array_of_arrays" (arrays: Variadic<AnyArray>) -> Result<AnyArray> {
            stack(call, arrays)
        }
        internal "subscript" (array: AnyArray, subscripts: Variadic<Int4>) -> Option<AnyElement> {
            element(array, subscripts)
        }
        internal "slice" (array: AnyArray, bounds: Variadic<Int4>) -> Result<Option<AnyArray>> {
            let bounds: Option<Vec<_>> = bounds.iter().copied().map(Int8::from_datum).collect();
            bounds.map(|bounds| slice(call, array, &bounds)).transpose()
        }
        internal "variadic" (arguments: Variadic<Any>) -> Result<Any> { spread(call, arguments) }
        internal "spelling" (values: Variadic<Any>) -> Bytea {
            RowRef::pack_in(call.arena, values.iter().copied()).bytes()
        }
        internal "any" (value: Option<Any>, array: AnyArray) -> Result<Option<Bool>> {
            quantify(call, value, array, true)
        }
        internal "all" (value: Option<Any>, array: AnyArray) -> Result<Option<Bool>> {
            quantify(call, value, array, false)
        }
    }
}

/// Makes the arrays the slices of one with a further dimension.
fn stack<'a>(call: &Call<'a, '_>, arrays: &[Datum<'a>]) -> Result<Array<'a>> {
    let shape = |array: &Datum| -> Vec<Dimension> {
        AnyArray::from_datum(*array).into_iter().flat_map(Array::dimensions).collect()
    };
    let mut dimensions = arrays.first().map(shape).unwrap_or_default();
    if arrays.iter().any(|array| shape(array) != dimensions) {
        bail!(
            ARRAY_SUBSCRIPT_ERROR,
            "multidimensional arrays must have array expressions with matching dimensions"
        );
    }
    if dimensions.is_empty() {
        return Ok(Array::list(call.arena, []));
    }
    let length = i32::try_from(arrays.len())
        .map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed"))?;
    dimensions.insert(0, Dimension { lower: 1, length });
    let elements = arrays.iter().copied().filter_map(AnyArray::from_datum);
    Array::new(call.arena, &dimensions, elements.flat_map(Array::elements))
}

fn element<'a>(array: Array<'a>, subscripts: &[Datum<'_>]) -> Option<Datum<'a>> {
    if array.dimensions().len() != subscripts.len() {
        return None;
    }
    let mut offset = 0;
    for (dimension, subscript) in array.dimensions().into_iter().zip(subscripts) {
        let place = Int8::from_datum(*subscript)? - i64::from(dimension.lower);
        if !(0..i64::from(dimension.length)).contains(&place) {
            return None;
        }
        offset = offset * i64::from(dimension.length) + place;
    }
    array.elements().nth(offset as usize)
}

/// `bounds` holds a lower and an upper bound for each leading dimension.
fn slice<'a>(call: &Call<'a, '_>, array: Array<'a>, bounds: &[i64]) -> Result<Array<'a>> {
    let mut bounds = bounds.chunks_exact(2);
    let kept: Vec<_> = (array.dimensions().into_iter())
        .map(|Dimension { lower, length }| {
            let (lower, length) = (i64::from(lower), i64::from(length));
            let (from, to) = bounds.next().map_or((lower, lower + length), |at| (at[0], at[1] + 1));
            ((from - lower).max(0)..(to - lower).min(length), length)
        })
        .collect();
    if bounds.next().is_some() || kept.iter().any(|(range, _)| range.is_empty()) {
        return Ok(Array::list(call.arena, []));
    }
    let is_kept = |mut offset: i64| {
        kept.iter().rev().all(|(range, length)| {
            let place = offset % length;
            offset /= length;
            range.contains(&place)
        })
    };
    let dimensions: Vec<_> = (kept.iter())
        .map(|(range, _)| Dimension { lower: 1, length: (range.end - range.start) as i32 })
        .collect();
    let elements = array.elements().zip(0..).filter(|(_, offset)| is_kept(*offset));
    Array::new(call.arena, &dimensions, elements.map(|(element, _)| element))
}

/// Calls a variadic function with the elements of the last argument as its trailing arguments.
fn spread<'a>(call: &Call<'a, '_>, arguments: &[Datum<'a>]) -> Result<Datum<'a>> {
    let [Scalar::Call(function, _)] = call.function.lambdas() else {
        return Err(Error::internal("a VARIADIC call lacks its function"));
    };
    let (leading, array) = match arguments {
        [leading @ .., Datum::Array(array)] => (leading, *array),
        // `format` alone takes NULL for no arguments.
        [leading @ .., _] if function.name() == "format" => (leading, Array::list(call.arena, [])),
        _ => return Ok(Datum::Null),
    };
    let arguments: Vec<_> = leading.iter().copied().chain(array.elements()).collect();
    let mut types = call.argument_types().to_vec();
    let element = types.pop().and_then(|array| array.element().cloned());
    types.resize(arguments.len(), element.unwrap_or(Type::Text));
    let spread = Function::new(function.declaration(), types, call.returns().clone());
    Ok(copy_into(call.arena, spread.eval(&arguments, call.arena, call.context)?))
}

/// The three-valued OR or AND of a test of each element; `decisive` is the outcome that settles it.
fn quantify<'a>(
    call: &Call<'a, '_>,
    value: Option<Datum<'a>>,
    array: Array<'a>,
    decisive: bool,
) -> Result<Option<bool>> {
    let mut outcome = Some(!decisive);
    for element in array.elements() {
        match call.lambda(0, &[value.unwrap_or(Datum::Null), element])? {
            Datum::Bool(result) if result == decisive => return Ok(Some(decisive)),
            Datum::Bool(_) => {}
            _ => outcome = None,
        }
    }
    Ok(outcome)
}
