//! Aggregates that join the rows of a group, in order, into one value.

use freshet_repr::range::Spans;
use freshet_repr::{Array, Datum, Dimension, Result, Row, Type, bail};

use super::{Group, Method, aggregate, packed_size};
use crate::declaration::marker::{AnyArray, SqlType};
use crate::declaration::{Declaration, Pattern};
use crate::function::{Call, check_size};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    for pattern in [Type::Text, Type::Bytea].map(Pattern::Exact) {
        let parameters = [("value", pattern.clone()), ("delimiter", pattern.clone())];
        list.push(aggregate("string_agg", &parameters, pattern, Method::Collect(string_agg)));
    }
    for pattern in [Pattern::AnyRange, Pattern::AnyMultirange] {
        let value = [("value", pattern.clone())];
        list.push(aggregate(
            "range_agg",
            &value,
            Pattern::AnyMultirange,
            Method::Collect(union_of_ranges),
        ));
        list.push(aggregate(
            "range_intersect_agg",
            &value,
            pattern,
            Method::Collect(intersection_of_ranges),
        ));
    }
    for (pattern, body) in [
        (Pattern::AnyNonArray, Method::Collect(array_of_values)),
        (Pattern::AnyArray, Method::Collect(array_of_arrays)),
    ] {
        list.push(aggregate("array_agg", &[("value", pattern)], Pattern::AnyArray, body));
    }
}

fn ranges<'a>(group: &Group<'a>) -> impl Iterator<Item = Spans<'a>> {
    group.iter().filter_map(|(row, _)| Spans::unpack(row.first()))
}

fn union_of_ranges<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let union = || Spans::from_iter(ranges(group).flat_map(|it| it.to_vec())).pack(call.arena);
    Ok(ranges(group).next().map_or(Datum::Null, |_| union()))
}

fn intersection_of_ranges<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    Ok(ranges(group)
        .reduce(|all, next| all.intersection(&next))
        .map_or(Datum::Null, |it| it.pack(call.arena)))
}

/// The first two arguments of each row, as often as the row occurs.
pub(super) fn pairs<'a>(group: &Group<'a>) -> Result<impl Iterator<Item = (Datum<'a>, Datum<'a>)>> {
    let mut bytes: usize = 0;
    for (row, copies) in group {
        let size: usize = row.iter().take(2).map(packed_size).sum();
        bytes = bytes.saturating_add(size.saturating_mul(*copies as usize));
    }
    check_size(bytes)?;
    Ok(group.iter().flat_map(|(row, copies)| {
        let mut datums = row.iter();
        let mut next = || datums.next().unwrap_or(Datum::Null);
        std::iter::repeat_n((next(), next()), *copies as usize)
    }))
}

fn string_agg<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let values = pairs(group)?.filter(|(value, _)| !value.is_null());
    // A row's delimiter comes before its value, so the first row's is dropped.
    let mut parts = values.flat_map(|(value, delimiter)| [delimiter, value]);
    if parts.next().is_none() {
        return Ok(Datum::Null);
    }
    let (mut text, mut bytes) = (String::new(), Vec::new());
    parts.for_each(|part| match part {
        Datum::Text(part) => text.push_str(part),
        Datum::Bytes(part) => bytes.extend_from_slice(part),
        _ => {}
    });
    Ok(match call.returns() {
        Type::Bytea => Datum::Bytes(call.bytes(bytes)),
        _ => Datum::Text(call.text(text)),
    })
}

fn array_of_values<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    Ok(Datum::Array(Array::list(call.arena, pairs(group)?.map(|(value, _)| value))))
}

fn array_of_arrays<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let (mut shape, mut length, mut elements) = (None, 0, Row::default());
    for (value, _) in pairs(group)? {
        let Some(array) = AnyArray::from_datum(value) else {
            bail!(NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays");
        };
        if shape.is_none() && array.is_empty() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate empty arrays");
        }
        if *shape.get_or_insert_with(|| array.dimensions()) != array.dimensions() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate arrays of different dimensionality");
        }
        elements.extend(array.elements());
        length += 1;
    }
    let mut dimensions = shape.unwrap_or_default();
    dimensions.insert(0, Dimension { lower: 1, length });
    Array::from_packed(call.arena, &dimensions, elements.as_ref()).map(Datum::Array)
}
