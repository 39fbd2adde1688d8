//! JSON text: reading it, and writing SQL values as it.

mod reader;

use std::convert::Infallible;
use std::fmt::Write;

pub use self::reader::{Node, Reader, Token, check_depth, validate};
use crate::codec::{TextContext, element_type, field_type, write_scalar};
use crate::datetime::{Style, write_timestamp};
use crate::{Datum, Result, Type, bail};

/// `to_json`.
pub fn write(datum: Datum<'_>, ty: &Type, context: &dyn TextContext, out: &mut String) {
    write_separated(datum, ty, context, ",", out);
}

/// As [`write`], with `separator` between the members of the outermost array or record.
pub fn write_separated(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    separator: &str,
    out: &mut String,
) {
    match datum {
        Datum::Null => out.push_str("null"),
        Datum::Bool(value) => _ = write!(out, "{value}"),
        Datum::Int(_) if matches!(ty, Type::Int2 | Type::Int4 | Type::Int8 | Type::Unknown) => {
            write_scalar(datum, ty, context, out)
        }
        Datum::Float(value) if value.is_finite() => write_scalar(datum, ty, context, out),
        Datum::Numeric(value) if value.unpack().is_finite() => {
            write_scalar(datum, ty, context, out)
        }
        Datum::Text(text) if *ty == Type::Json => out.push_str(text),
        Datum::Text(text) => write_string(text, out),
        Datum::Jsonb(jsonb) => jsonb.write(out),
        Datum::Parts(_)
            if *ty == Type::Hstore
                && let Some(hstore) = crate::hstore::Hstore::unpack(datum) =>
        {
            hstore.write_json(out)
        }
        Datum::Array(array) => array
            .write_nested(['[', ']'], separator, out, |element, out| {
                write(element, element_type(ty), context, out);
                Ok::<_, Infallible>(())
            })
            .unwrap_or_else(|never| match never {}),
        Datum::Record(fields) => {
            out.push('{');
            for (index, field) in fields.iter().enumerate() {
                out.push_str(if index > 0 { separator } else { "" });
                match ty.fields().get(index) {
                    Some(column) => write_string(&column.name, out),
                    None => _ = write!(out, "\"f{}\"", index + 1),
                }
                out.push(':');
                write(field, field_type(ty, index), context, out);
            }
            out.push('}');
        }
        _ => write_string(&scalar_text(datum, ty, context), out),
    }
}

fn scalar_text(datum: Datum<'_>, ty: &Type, context: &dyn TextContext) -> String {
    let mut text = String::new();
    match datum {
        Datum::Bool(value) => text = value.to_string(),

        Datum::Date(date) => crate::datetime::write_date(date, &mut text),
        Datum::Timestamp(timestamp) => {
            let zone = (*ty == Type::TimestampTz).then(|| context.time_zone());
            write_timestamp(timestamp, zone, Style::Json, &mut text);
        }
        _ => write_scalar(datum, ty, context, &mut text),
    }
    text
}

/// The text of a value, other than NULL, that is used as the key of an object.
pub fn key(datum: Datum<'_>, ty: &Type, context: &dyn TextContext) -> Result<String> {
    if ty.element().is_some() || ty.is_record() || matches!(ty, Type::Json | Type::Jsonb) {
        bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json");
    }
    Ok(scalar_text(datum, ty, context))
}

/// Writes [`key`] as a string.
pub fn write_key(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) -> Result<()> {
    key(datum, ty, context).map(|key| write_string(&key, out))
}

pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            ..' ' => _ = write!(out, "\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}
