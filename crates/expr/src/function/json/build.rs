//! Making JSON from SQL values.

use freshet_repr::json::{self, Reader, Token};
use freshet_repr::jsonb::{self, Value};
use freshet_repr::{Array, Datum, Jsonb as Packed, Result, Type, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::{Call, check_size};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        writes_text "to_json" (value: AnyElement) -> Result<Json> { convert(call, value, false) }
        writes_text "to_jsonb" (value: AnyElement) -> Result<Jsonb> {
            Packed::from_datum(value, &call.argument_types()[0], &call.context, call.arena)
        }
        writes_text "array_to_json" (array: AnyArray) -> Result<Json> {
            convert(call, Datum::Array(array), false)
        }
        writes_text "array_to_json" (array: AnyArray, pretty: Bool) -> Result<Json> {
            convert(call, Datum::Array(array), pretty)
        }
        writes_text "row_to_json" (row: Record) -> Result<Json> { convert(call, Datum::Record(row), false) }
        writes_text "row_to_json" (row: Record, pretty: Bool) -> Result<Json> {
            convert(call, Datum::Record(row), pretty)
        }

        writes_text "json_build_array" | "json_build_object" () -> Result<Json> { build(call, &[]) }
        writes_text "json_build_array" | "json_build_object" (values: Variadic<Any>) -> Result<Json> {
            build(call, values)
        }
        writes_text "jsonb_build_array" | "jsonb_build_object" () -> Result<Jsonb> {
            jsonb::parse(build(call, &[])?, call.arena)
        }
        writes_text "jsonb_build_array" | "jsonb_build_object" (values: Variadic<Any>) -> Result<Jsonb> {
            jsonb::parse(build(call, values)?, call.arena)
        }
        "json_object" (pairs: ArrayOf<Text>) -> Result<Json> { from_pairs(call, pairs) }
        "json_object" (keys: ArrayOf<Text>, values: ArrayOf<Text>) -> Result<Json> {
            from_lists(call, keys, values)
        }
        "jsonb_object" (pairs: ArrayOf<Text>) -> Result<Jsonb> {
            jsonb::parse(from_pairs(call, pairs)?, call.arena)
        }
        "jsonb_object" (keys: ArrayOf<Text>, values: ArrayOf<Text>) -> Result<Jsonb> {
            jsonb::parse(from_lists(call, keys, values)?, call.arena)
        }

        "json_strip_nulls" (document: Json) -> Result<Json> {
            let mut text = String::new();
            strip_text(&mut Reader::new(document), &mut text)?;
            Ok(call.text(text))
        }
        "jsonb_strip_nulls" (document: Jsonb) -> Jsonb { document.strip_nulls(call.arena) }
        "jsonb_pretty" (document: Jsonb) -> Result<Text> {
            check_size(indentation(document, 1))?;
            let mut text = String::new();
            document.write_pretty(&mut text);
            Ok(call.text(text))
        }
    }
}

fn convert<'a>(call: &Call<'a, '_>, value: Datum<'a>, pretty: bool) -> Result<&'a str> {
    let (mut text, separator) = (String::new(), if pretty { ",\n " } else { "," });
    json::write_separated(value, &call.argument_types()[0], &call.context, separator, &mut text);
    call.bounded_text(text)
}

/// The text of an array or, if the function's name says so, of an object.
fn build<'a>(call: &Call<'a, '_>, values: &[Datum<'a>]) -> Result<&'a str> {
    let is_object = call.name().contains("object");
    if is_object && values.len() % 2 == 1 {
        let hint = format!(
            "The arguments of {}() must consist of alternating keys and values.",
            call.name()
        );
        return Err(error!(
            INVALID_PARAMETER_VALUE,
            "argument list must have even number of elements"
        )
        .with_hint(hint));
    }
    // The elements of an array that was passed for many arguments share its one type.
    let types = call.argument_types().iter().cycle();
    let mut text = String::from(if is_object { "{" } else { "[" });
    for (index, (value, ty)) in values.iter().zip(types).enumerate() {
        let is_key = is_object && index % 2 == 0;
        text.push_str(if index == 0 {
            ""
        } else if is_object && !is_key {
            " : "
        } else {
            ", "
        });
        match is_key {
            true if value.is_null() && *call.returns() == Type::Jsonb => {
                bail!(INVALID_PARAMETER_VALUE, "argument {}: key must not be null", index + 1)
            }
            true if value.is_null() => {
                bail!(INVALID_PARAMETER_VALUE, "argument {} cannot be null", index + 1)
            }
            true => json::write_key(*value, ty, &call.context, &mut text)?,
            false => json::write(*value, ty, &call.context, &mut text),
        }
        check_size(text.len())?;
    }
    text.push(if is_object { '}' } else { ']' });
    Ok(call.text(text))
}

fn from_pairs<'a>(call: &Call<'a, '_>, pairs: Array<'a>) -> Result<&'a str> {
    match pairs.dimensions()[..] {
        [list] if list.length % 2 == 1 => {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array must have even number of elements")
        }
        [_, columns] if columns.length != 2 => {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns")
        }
        [_, _, _, ..] => bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"),
        _ => object_of_texts(
            call,
            pairs.elements().step_by(2).zip(pairs.elements().skip(1).step_by(2)),
        ),
    }
}

fn from_lists<'a>(call: &Call<'a, '_>, keys: Array<'a>, values: Array<'a>) -> Result<&'a str> {
    let rank = keys.dimensions().len();
    if rank > 1 || rank != values.dimensions().len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    if keys.len() != values.len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "mismatched array dimensions");
    }
    object_of_texts(call, keys.elements().zip(values.elements()))
}

fn object_of_texts<'a>(
    call: &Call<'a, '_>,
    members: impl Iterator<Item = (Datum<'a>, Datum<'a>)>,
) -> Result<&'a str> {
    let mut text = String::from("{");
    for (index, (key, value)) in members.enumerate() {
        let Datum::Text(key) = key else {
            bail!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key");
        };
        text.push_str(if index > 0 { ", " } else { "" });
        json::write_string(key, &mut text);
        text.push_str(" : ");
        json::write(value, &Type::Text, &call.context, &mut text);
    }
    Ok(call.text(text + "}"))
}

/// Copies one value without white space, leaving out the members that are null.
fn strip_text(reader: &mut Reader<'_>, out: &mut String) -> Result<()> {
    let start = out.len() + 1;
    let separate = |out: &mut String| out.push_str(if out.len() > start { "," } else { "" });
    match reader.value()? {
        Token::Literal(text) => out.push_str(text),
        Token::String(raw) => json::write_string(&Reader::unescape(raw)?, out),
        Token::Array => {
            out.push('[');
            reader.elements(|reader| {
                separate(out);
                strip_text(reader, out)
            })?;
            out.push(']');
        }
        Token::Object => {
            out.push('{');
            reader.members(|reader, key| {
                let before = out.len();
                separate(out);
                json::write_string(&Reader::unescape(key)?, out);
                out.push(':');
                strip_text(reader, out)?;
                out.truncate(if out.ends_with(":null") { before } else { out.len() });
                Ok(())
            })?;
            out.push('}');
        }
    }
    Ok(())
}

/// About how many spaces pretty printing adds, which deep nesting makes far more than the input.
fn indentation(document: Packed<'_>, depth: usize) -> usize {
    let inner = |value| indentation(value, depth + 1);
    4 * depth
        + match document.value() {
            Value::Array(elements) => elements.map(inner).sum(),
            Value::Object(members) => members.map(|(_, value)| inner(value)).sum(),
            _ => 0,
        }
}
