//! Array functions and operators.

use std::iter::{once, repeat_n};

use freshet_repr::codec::write_text;
use freshet_repr::{Array, Datum, Dimension, Dimensions, Result, Row, Type, bail, error};

use super::{Call, check_size};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::syntax::check_comparable;
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "@>" (left: AnyArray, right: AnyArray) -> Result<Bool> {
            Ok(found_in(call, right, left)?.all(|found| found))
        }
        "<@" (left: AnyArray, right: AnyArray) -> Result<Bool> {
            Ok(found_in(call, left, right)?.all(|found| found))
        }
        "&&" (left: AnyArray, right: AnyArray) -> Result<Bool> {
            Ok(found_in(call, left, right)?.any(|found| found))
        }
        "array_cat" | "||" (left: Option<AnyCompatibleArray>, right: Option<AnyCompatibleArray>)
            -> Result<Option<AnyCompatibleArray>> {
            match (left, right) {
                (Some(left), Some(right)) => concatenate(call, left, right).map(Some),
                _ => Ok(left.or(right)),
            }
        }
        "array_append" | "||" (array: Option<AnyCompatibleArray>, element: Option<AnyCompatible>)
            -> Result<AnyCompatibleArray> {
            let elements = array.map(Array::elements).unwrap_or_default();
            grow(call, array, 0, elements.chain(once(or_null(element))))
        }
        "array_prepend" | "||" (element: Option<AnyCompatible>, array: Option<AnyCompatibleArray>)
            -> Result<AnyCompatibleArray> {
            let elements = array.map(Array::elements).unwrap_or_default();
            grow(call, array, -1, once(or_null(element)).chain(elements))
        }
        "cardinality" (array: AnyArray) -> Int4 { array.len() as i32 }
        "array_ndims" (array: AnyArray) -> Option<Int4> {
            Some(array.dimensions().len() as i32).filter(|rank| *rank > 0)
        }
        "array_dims" (array: AnyArray) -> Option<Text> {
            let dimensions = array.dimensions();
            let bounds = dimensions.iter().map(|d| format!("[{}:{}]", d.lower, d.upper()));
            (!array.is_empty()).then(|| call.text(bounds.collect::<String>()))
        }
        "array_length" (array: AnyArray, dimension: Int4) -> Option<Int4> {
            nth_dimension(array, dimension).map(|dimension| dimension.length)
        }
        "array_lower" (array: AnyArray, dimension: Int4) -> Option<Int4> {
            nth_dimension(array, dimension).map(|dimension| dimension.lower)
        }
        "array_upper" (array: AnyArray, dimension: Int4) -> Option<Int4> {
            nth_dimension(array, dimension).map(Dimension::upper)
        }
        "array_fill" (
            value: Option<AnyElement>, lengths: Option<ArrayOf<Int4>>
        ) -> Result<AnyArray> {
            let lengths = dimension_lengths(lengths)?;
            fill(call, or_null(value), &lengths, &vec![1; lengths.len()])
        }
        "array_fill" (
            value: Option<AnyElement>, lengths: Option<ArrayOf<Int4>>,
            lower_bounds: Option<ArrayOf<Int4>>
        ) -> Result<AnyArray> {
            let lengths = dimension_lengths(lower_bounds.and(lengths))?;
            fill(call, or_null(value), &lengths, &bounds(lower_bounds)?)
        }
        "array_position" (array: Option<AnyCompatibleArray>, element: Option<AnyCompatible>)
            -> Result<Option<Int4>> {
            let Some(array) = array else { return Ok(None) };
            Ok(positions(call, array, or_null(element))?.next())
        }
        "array_position" (
            array: Option<AnyCompatibleArray>, element: Option<AnyCompatible>, start: Option<Int4>
        ) -> Result<Option<Int4>> {
            let Some(array) = array.filter(|array| !array.is_empty()) else { return Ok(None) };
            let mut positions = positions(call, array, or_null(element))?.peekable();
            match start {
                Some(start) => Ok(positions.find(|position| *position >= start)),
                None if element.is_none() && positions.peek().is_none() => Ok(None),
                None => bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null"),
            }
        }
        "array_positions" (array: Option<AnyCompatibleArray>, element: Option<AnyCompatible>)
            -> Result<Option<ArrayOf<Int4>>> {
            let Some(array) = array else { return Ok(None) };
            let positions = positions(call, array, or_null(element))?;
            Ok(Some(Array::list(call.arena, positions.map(|position| Datum::Int(position.into())))))
        }
        "array_remove" (array: Option<AnyCompatibleArray>, element: Option<AnyCompatible>)
            -> Result<Option<AnyCompatibleArray>> {
            let Some(array) = array else { return Ok(None) };
            let lower = searchable(call, array, "removing elements from")?;
            let kept: Vec<_> = array.elements().filter(|each| *each != or_null(element)).collect();
            let dimension = Dimension { lower, length: kept.len() as i32 };
            Array::new(call.arena, &[dimension], kept).map(Some)
        }
        "array_replace" (
            array: Option<AnyCompatibleArray>, from: Option<AnyCompatible>, to: Option<AnyCompatible>
        ) -> Result<Option<AnyCompatibleArray>> {
            let Some(array) = array else { return Ok(None) };
            check_elements(call)?;
            let (from, to) = (or_null(from), or_null(to));
            let count = array.elements().filter(|each| *each == from).count();
            check_size(count * Row::pack([to]).bytes().len())?;
            array.try_map(call.arena, |each| Ok(if each == from { to } else { each })).map(Some)
        }
        "trim_array" (array: AnyArray, count: Int4) -> Result<AnyArray> { trim(call, array, count) }
        writes_text "array_to_string" (array: AnyArray, delimiter: Text) -> Result<Text> {
            join(call, array, delimiter, None)
        }
        writes_text "array_to_string" (
            array: Option<AnyArray>, delimiter: Option<Text>, null_string: Option<Text>
        ) -> Result<Option<Text>> {
            let both = array.zip(delimiter);
            both.map(|(array, delimiter)| join(call, array, delimiter, null_string)).transpose()
        }
        "unnest" (array: AnyArray) -> ["": AnyElement] {
            let (elements, mut offset) = (array.elements().rest().to_row(), 0);
            Ok(Box::new(std::iter::from_fn(move || {
                let rest = freshet_repr::RowRef::from_bytes(&elements.bytes()[offset..]);
                let element = rest.iter().next_packed()?;
                offset += element.bytes().len();
                Some(Ok(element.to_row()))
            })))
        }
        "generate_subscripts" (array: AnyArray, dim: Int4) -> ["": Int4] {
            Ok(subscripts(array, dim, false))
        }
        "generate_subscripts" (array: AnyArray, dim: Int4, reverse: Bool) -> ["": Int4] {
            Ok(subscripts(array, dim, reverse))
        }
    }
}

fn or_null(element: Option<Datum<'_>>) -> Datum<'_> {
    element.unwrap_or(Datum::Null)
}

/// The type of the first argument's elements.
fn element_type<'a>(call: &Call<'a, '_>) -> &'a Type {
    call.argument_types()[0].element().unwrap_or(&Type::Unknown)
}

fn check_elements(call: &Call<'_, '_>) -> Result<()> {
    check_comparable(element_type(call), false)
}

fn nth_dimension(array: Array<'_>, place: i32) -> Option<Dimension> {
    array.dimensions().get(usize::try_from(place).ok()?.checked_sub(1)?).copied()
}

/// For each element of `needles`, whether `haystack` has it. NULL matches nothing.
fn found_in<'a>(
    call: &Call<'a, '_>,
    needles: Array<'a>,
    haystack: Array<'a>,
) -> Result<impl Iterator<Item = bool>> {
    check_elements(call)?;
    let mut sorted: smallvec::SmallVec<[Datum; 16]> = haystack.elements().collect();
    sorted.sort_unstable();
    Ok(needles.elements().map(move |each| !each.is_null() && sorted.binary_search(&each).is_ok()))
}

/// Gives `array` one more element. PostgreSQL needs room for it `shift` places from the start too.
fn grow<'a>(
    call: &Call<'a, '_>,
    array: Option<Array<'a>>,
    shift: i32,
    elements: impl Iterator<Item = Datum<'a>>,
) -> Result<Array<'a>> {
    let Dimension { lower, length } = match array.map(Array::dimensions).unwrap_or_default()[..] {
        [] => Dimension { lower: 1, length: 0 },
        [dimension] => dimension,
        _ => bail!(DATA_EXCEPTION, "argument must be empty or one-dimensional array"),
    };
    if lower.checked_add(shift).is_none() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range");
    }
    Array::new(call.arena, &[Dimension { lower, length: length + 1 }], elements)
}

fn concatenate<'a>(call: &Call<'a, '_>, left: Array<'a>, right: Array<'a>) -> Result<Array<'a>> {
    if left.is_empty() || right.is_empty() {
        return Ok(if left.is_empty() { right } else { left });
    }
    let (mut outer, mut inner) = (left.dimensions(), right.dimensions());
    let ranks = (outer.len(), inner.len());
    if ranks.0 < ranks.1 {
        std::mem::swap(&mut outer, &mut inner);
    }
    let (added, item) =
        if ranks.0 == ranks.1 { (inner[0].length, &inner[1..]) } else { (1, &inner[..]) };
    if outer[1..] != *item {
        let detail = match ranks.0.abs_diff(ranks.1) {
            0 => "with differing element dimensions".to_owned(),
            1 => "with differing dimensions".to_owned(),
            _ => format!("of {} and {} dimensions", ranks.0, ranks.1),
        };
        return Err(error!(ARRAY_SUBSCRIPT_ERROR, "cannot concatenate incompatible arrays")
            .with_detail(format!("Arrays {detail} are not compatible for concatenation.")));
    }
    outer[0].length += added;
    let (left, right) = (left.elements().rest(), right.elements().rest());
    check_size(left.bytes().len() + right.bytes().len())?;
    let mut elements = left.to_row();
    elements.append(right);
    Array::from_packed(call.arena, &outer, elements.as_ref())
}

fn bounds(array: Option<Array<'_>>) -> Result<Vec<i32>> {
    let Some(array) = array else {
        bail!(NULL_VALUE_NOT_ALLOWED, "dimension array or low bound array cannot be null");
    };
    if array.dimensions().len() > 1 {
        return Err(error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts")
            .with_detail("Dimension array must be one dimensional."));
    }
    let null = || error!(NULL_VALUE_NOT_ALLOWED, "dimension values cannot be null");
    array.elements().map(|bound| Int4::from_datum(bound).ok_or_else(null)).collect()
}

fn dimension_lengths(array: Option<Array<'_>>) -> Result<Vec<i32>> {
    let lengths = bounds(array)?;
    Array::check_rank(lengths.len()).map(|()| lengths)
}

fn fill<'a>(
    call: &Call<'a, '_>,
    value: Datum<'a>,
    lengths: &[i32],
    lowers: &[i32],
) -> Result<Array<'a>> {
    if lengths.len() != lowers.len() {
        return Err(error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts")
            .with_detail("Low bound array has different size than dimensions array."));
    }
    let dimensions: Dimensions =
        lengths.iter().zip(lowers).map(|(&length, &lower)| Dimension { lower, length }).collect();
    let count = Array::check(&dimensions)?;
    check_size(count * Row::pack([value]).bytes().len())?;
    Array::new(call.arena, &dimensions, repeat_n(value, count))
}

/// Checks that `array` is a list of comparable elements, and gives its first subscript.
fn searchable(call: &Call<'_, '_>, array: Array<'_>, action: &str) -> Result<i32> {
    match array.dimensions()[..] {
        [] => Ok(1),
        [dimension] => check_elements(call).map(|()| dimension.lower),
        _ => bail!(FEATURE_NOT_SUPPORTED, "{action} multidimensional arrays is not supported"),
    }
}

fn positions<'a>(
    call: &Call<'a, '_>,
    array: Array<'a>,
    element: Datum<'a>,
) -> Result<impl Iterator<Item = i32>> {
    let lower = searchable(call, array, "searching for elements in")?;
    let matches = array.elements().zip(lower..).filter(move |(each, _)| *each == element);
    Ok(matches.map(|(_, position)| position))
}

fn trim<'a>(call: &Call<'a, '_>, array: Array<'a>, count: i32) -> Result<Array<'a>> {
    let mut dimensions = array.dimensions();
    let length = dimensions.first().map_or(0, |dimension| dimension.length);
    if !(0..=length).contains(&count) {
        bail!(ARRAY_SUBSCRIPT_ERROR, "number of elements to trim must be between 0 and {length}");
    }
    dimensions.iter_mut().for_each(|dimension| dimension.lower = 1);
    dimensions.iter_mut().take(1).for_each(|dimension| dimension.length -= count);
    let (kept, _) = array.elements().rest().split_at(Array::check(&dimensions)?);
    Array::from_packed(call.arena, &dimensions, kept)
}

fn join<'a>(
    call: &Call<'a, '_>,
    array: Array<'a>,
    delimiter: &str,
    null: Option<&str>,
) -> Result<&'a str> {
    let mut text = String::new();
    let elements = array.elements().filter(|element| null.is_some() || !element.is_null());
    for (index, element) in elements.enumerate() {
        text.push_str(if index > 0 { delimiter } else { "" });
        text.push_str(null.filter(|_| element.is_null()).unwrap_or_default());
        write_text(element, element_type(call), &call.context, &mut text)?;
        check_size(text.len())?;
    }
    Ok(call.text(text))
}

fn subscripts(array: Array<'_>, place: i32, reverse: bool) -> Rows {
    let all = nth_dimension(array, place).into_iter().flat_map(|d| d.lower..=d.upper());
    let rows = all.map(|subscript| Ok(Row::pack([Datum::Int(subscript.into())])));
    if reverse { Box::new(rows.rev()) } else { Box::new(rows) }
}
