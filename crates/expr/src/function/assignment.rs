//! Values with one part replaced, and those that are made from JSON.

use freshet_repr::json::Node;
use freshet_repr::{Array, Datum, Dimension, Error, Result, RowRef, Type, bail, codec, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        internal "checked" (value: Option<Any>) -> Result<Option<Any>> {
            call.lambda(0, &[value.unwrap_or(Datum::Null)]).map(Some)
        }
        internal "with_field" (record: Option<Record>, index: Int4, value: Option<Any>) -> Record {
            let old = record.unwrap_or_default().iter().chain(std::iter::repeat(Datum::Null));
            let fields = old.take(call.returns().fields().len()).zip(0..);
            RowRef::pack_in(call.arena, fields.map(|(old, at)| if at == index { value.unwrap_or(Datum::Null) } else { old }))
        }
        internal "with_element" (array: Option<AnyArray>, value: Option<Any>, subscripts: Variadic<Int4>) -> Result<AnyArray> {
            let ranges = Vec::from_iter(integers(subscripts)?.into_iter().map(|it| (it, it)));
            replace(call, array, &ranges, &[value.unwrap_or(Datum::Null)])
        }
        internal "with_slice" (array: Option<AnyArray>, values: Option<AnyArray>, bounds: Variadic<Int4>) -> Result<Option<AnyArray>> {
            let bounds = integers(bounds)?;
            let Some(values) = values else { return Ok(array) };
            let ranges = slice_ranges(array, &bounds)?;
            replace(call, array, &ranges, &Vec::from_iter(values.elements())).map(Some)
        }
        casts_from_text "json_populate_record" (base: Option<AnyElement>, from_json: Option<Json>) -> Result<Option<AnyElement>> {
            record(call, base, from_json)
        }
        casts_from_text "jsonb_populate_record" (base: Option<AnyElement>, from_json: Option<Jsonb>) -> Result<Option<AnyElement>> {
            record(call, base, text_of(call, from_json))
        }
        casts_from_text "json_populate_recordset" (base: Option<AnyElement>, from_json: Option<Json>) -> ["": AnyElement] {
            records(call, base, from_json)
        }
        casts_from_text "jsonb_populate_recordset" (base: Option<AnyElement>, from_json: Option<Jsonb>) -> ["": AnyElement] {
            records(call, base, text_of(call, from_json))
        }
    }
}

fn integers(subscripts: &[Datum<'_>]) -> Result<Vec<i64>> {
    let missing =
        || error!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null");
    subscripts.iter().map(|it| Int8::from_datum(*it).ok_or_else(missing)).collect()
}

/// An omitted bound is the least or the greatest integer, and stands for the array's own.
fn slice_ranges(array: Option<Array<'_>>, bounds: &[i64]) -> Result<Vec<(i64, i64)>> {
    let own = array.map(Array::dimensions).unwrap_or_default();
    let mut ranges = Vec::new();
    for (at, pair) in bounds.chunks_exact(2).enumerate() {
        let bound = |given: i64, omitted: i32, own: Option<i32>| match own {
            _ if given != i64::from(omitted) => Ok(given),
            Some(own) => Ok(own.into()),
            None => Err(error!(
                ARRAY_SUBSCRIPT_ERROR,
                "array slice subscript must provide both boundaries"
            )),
        };
        let lower = bound(pair[0], i32::MIN, own.get(at).map(|it| it.lower))?;
        let upper = bound(pair[1], i32::MAX, own.get(at).map(|it| it.upper()))?;
        if lower > upper {
            bail!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound");
        }
        ranges.push((lower, upper));
    }
    ranges.extend(own.iter().skip(ranges.len()).map(|it| (it.lower.into(), it.upper().into())));
    Ok(ranges)
}

/// Puts `values` within `ranges`, both of whose ends count. Only an array of one dimension grows.
fn replace<'a>(
    call: &Call<'a, '_>,
    array: Option<Array<'a>>,
    ranges: &[(i64, i64)],
    values: &[Datum<'a>],
) -> Result<Array<'a>> {
    let dimension = |&(lower, upper): &(i64, i64)| {
        let length = i32::try_from(upper - lower + 1).map_err(|_| Array::too_large())?;
        Ok(Dimension { lower: lower as i32, length })
    };
    let replaced = ranges.iter().map(dimension).collect::<Result<Vec<_>>>()?;
    let Some(values) = values.get(..Array::check(&replaced)?) else {
        bail!(ARRAY_SUBSCRIPT_ERROR, "source array too small");
    };
    let Some(array) = array.filter(|it| !it.is_empty()) else {
        return Array::new(call.arena, &replaced, values.iter().copied());
    };
    let own = array.dimensions();
    if own.len() != ranges.len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    if let ([own], &[(lower, upper)]) = (&own[..], ranges) {
        let (first, last) = (i64::from(own.lower), i64::from(own.upper()));
        let grown = dimension(&(lower.min(first), upper.max(last)))?;
        freshet_repr::check_size(Array::check(&[grown])?)?;
        let count = |elements: i64| elements.clamp(0, i64::MAX) as usize;
        let (before, rest) = array.elements().rest().split_at(count(lower - first));
        let after = rest.split_at(count(upper + 1 - lower.max(first))).1;
        let mut elements = before.to_row();
        elements.extend(std::iter::repeat_n(Datum::Null, count(lower - last - 1)));
        elements.extend(values.iter().copied());
        elements.extend(std::iter::repeat_n(Datum::Null, count(first - upper - 1)));
        elements.append(after);
        return Array::from_packed(call.arena, &[grown], elements.as_ref());
    }
    if own
        .iter()
        .zip(ranges)
        .any(|(own, range)| range.0 < own.lower.into() || range.1 > own.upper().into())
    {
        bail!(ARRAY_SUBSCRIPT_ERROR, "array subscript out of range");
    }
    let is_replaced = |mut offset: i64| {
        own.iter().zip(ranges).rev().all(|(own, (lower, upper))| {
            let subscript = i64::from(own.lower) + offset % i64::from(own.length);
            offset /= i64::from(own.length);
            (*lower..=*upper).contains(&subscript)
        })
    };
    let mut values = values.iter().copied();
    let elements = array.elements().zip(0..);
    let elements = elements
        .map(|(old, offset)| if is_replaced(offset) { values.next().unwrap_or(old) } else { old });
    Ok(array.with_elements(call.arena, elements))
}

fn text_of<'a>(call: &Call<'a, '_>, json: Option<freshet_repr::Jsonb<'_>>) -> Option<&'a str> {
    let mut text = String::new();
    json?.write(&mut text);
    Some(call.text(text))
}

fn record<'a>(
    call: &Call<'a, '_>,
    base: Option<Datum<'a>>,
    json: Option<&'a str>,
) -> Result<Option<Datum<'a>>> {
    let (name, ty) = (call.name(), call.returns());
    if !ty.is_record() {
        bail!(DATATYPE_MISMATCH, "first argument of {name} must be a row type");
    } else if ty.is_any_record() {
        return Err(Error::unsupported(format_args!(
            "{name} of a record whose fields are not known"
        )));
    }
    json.map_or(Ok(base), |json| fields(call, ty, base, json).map(Some))
}

fn records<'a>(
    call: &Call<'a, '_>,
    base: Option<Datum<'a>>,
    json: Option<&'a str>,
) -> Result<crate::table::Rows> {
    record(call, base, None)?;
    let is_object = |json: &&str| json.trim_start().starts_with('{');
    let objects = match Node::parse(json.unwrap_or("[]"))? {
        Node::Array(objects) if objects.iter().all(is_object) => objects,
        _ => {
            let is_declared = base.is_none() && matches!(call.returns(), Type::Record(_));
            let name = call.name().replace("populate", if is_declared { "to" } else { "populate" });
            bail!(INVALID_PARAMETER_VALUE, "argument of {name} must be an array of objects")
        }
    };
    rows_of(objects.into_iter().map(|it| Ok(record(call, base, Some(it))?.unwrap_or(Datum::Null))))
}

/// A field that the object lacks keeps what `base` has.
fn fields<'a>(
    call: &Call<'a, '_>,
    ty: &Type,
    base: Option<Datum<'a>>,
    json: &'a str,
) -> Result<Datum<'a>> {
    let Node::Object(members) = Node::parse(json)? else {
        bail!(INVALID_PARAMETER_VALUE, "cannot call {} on what is not an object", call.name());
    };
    let mut old = base.and_then(Record::from_datum).unwrap_or_default().iter();
    let mut row = freshet_repr::Row::default();
    for field in ty.fields() {
        let old = old.next();
        row.push(match members.iter().rfind(|(key, _)| *key == field.name) {
            Some((_, json)) => value(call, (&field.ty, field.typmod), old, json)?,
            None => old.unwrap_or(Datum::Null),
        });
    }
    Ok(Datum::Record(row.as_ref().copy_in(call.arena)))
}

fn value<'a>(
    call: &Call<'a, '_>,
    (ty, typmod): (&Type, i32),
    base: Option<Datum<'a>>,
    json: &'a str,
) -> Result<Datum<'a>> {
    let text = match (Node::parse(json)?, ty.element()) {
        (Node::Null, _) => return Ok(Datum::Null),
        _ if matches!(ty, Type::Json | Type::Jsonb) => json,
        (Node::String(text), _) => call.text(text),
        _ if ty.is_record() => return fields(call, ty, base, json),
        (_, Some(element)) => {
            let (mut dimensions, mut texts) = (Vec::new(), vec![json]);
            while let Some(Node::Array(first)) =
                texts.first().map(|it| Node::parse(it)).transpose()?
            {
                dimensions.push(Dimension { lower: 1, length: first.len() as i32 });
                Array::check(&dimensions)?;
                for text in std::mem::take(&mut texts) {
                    match Node::parse(text)? {
                        Node::Array(items) if items.len() == first.len() => texts.extend(items),
                        _ => bail!(INVALID_TEXT_REPRESENTATION, "malformed JSON array"),
                    }
                }
            }
            if dimensions.is_empty() {
                bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array");
            }
            let elements = texts.into_iter().map(|it| value(call, (element, typmod), None, it));
            return Array::new(call.arena, &dimensions, elements.collect::<Result<Vec<_>>>()?)
                .map(Datum::Array);
        }
        (_, None) => json,
    };
    codec::parse_modified(text, ty, typmod, false, &call.context, call.arena)
}
