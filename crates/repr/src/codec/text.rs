//! The text forms of values.

use std::fmt::Write;

use super::{TextContext, array, catalog, float, invalid_syntax, is_space, record, trim};
use crate::{Arena, Datum, Result, Type, bail, datetime, error};

const MAX_NAME_BYTES: usize = 63;

#[inline]
pub fn parse_text<'a>(
    text: &'a str,
    ty: &Type,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    (ty.declaration().input)(text, ty, context, arena)
}

/// Fails only if the text is too long, as quotes that double at each level of nesting can make it.
pub fn write_text(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) -> Result<()> {
    match datum {
        Datum::Array(value) if matches!(ty, Type::Int2Vector | Type::OidVector) => {
            catalog::write_vector(value, out)
        }
        Datum::Array(value) => array::write(value, super::element_type(ty), context, out),
        Datum::Record(fields) => record::write(fields, ty, context, out),
        _ => {
            write_scalar(datum, ty, context, out);
            Ok(())
        }
    }
}

#[inline]
pub(crate) fn write_scalar(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) {
    (ty.declaration().output)(datum, ty, context, out)
}

/// The text of a datum, for the types that have no other.
pub(crate) fn write_datum(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) {
    match datum {
        Datum::Null | Datum::Array(_) | Datum::Record(_) | Datum::Parts(_) => {}
        Datum::Bool(value) => out.push(if value { 't' } else { 'f' }),
        Datum::Int(value) => out.push_str(itoa::Buffer::new().format(value)),
        Datum::Float(value) if *ty == Type::Float4 => float::write_float4(value as f32, out),
        Datum::Float(value) => float::write_float(value, out),
        Datum::Numeric(value) => _ = write!(out, "{}", value.unpack()),
        Datum::Text(text) | Datum::Bpchar(text) | Datum::Citext(text) => out.push_str(text),
        Datum::Enum(value) => out.push_str(value.first_text()),

        Datum::Bytes(bytes) if context.styles().escapes_bytes => {
            bytes.iter().for_each(|byte| match byte {
                b'\\' => out.push_str("\\\\"),
                b' '..=b'~' => out.push(char::from(*byte)),
                _ => _ = write!(out, "\\{byte:03o}"),
            });
        }
        Datum::Bytes(bytes) => {
            out.push_str("\\x");
            out.push_str(&hex::encode(bytes));
        }
        Datum::Date(date) => context.styles().date.write_date(date, context.time_zone(), out),
        Datum::Time(time) => datetime::write_time(time, out),
        Datum::Timestamp(timestamp) => {
            let is_zoned = *ty == Type::TimestampTz;
            context.styles().date.write_timestamp(timestamp, context.time_zone(), is_zoned, out);
        }
        Datum::Interval(interval) => interval.write_in(context.styles().interval, out),
        Datum::Uuid(bytes) => {
            let digits = hex::encode(bytes);
            out.push_str(
                &[0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-"),
            );
        }
        Datum::Jsonb(jsonb) => jsonb.write(out),
    }
}

/// Cuts text to the length of a `name`.
pub fn truncate_name(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

/// A word for true or false, or a start of one that no other has. Settings are read so too.
pub fn parse_bool(text: &str) -> Option<bool> {
    let spellings = [
        ("true", 1),
        ("yes", 1),
        ("on", 2),
        ("1", 1),
        ("false", 1),
        ("no", 1),
        ("off", 2),
        ("0", 1),
    ];
    let index = spellings.iter().position(|(word, shortest)| {
        text.len() >= *shortest
            && word.get(..text.len()).is_some_and(|w| w.eq_ignore_ascii_case(text))
    })?;
    Some(index < spellings.len() / 2)
}

pub(crate) fn bool_input(text: &str, ty: &Type) -> Result<bool> {
    parse_bool(trim(text)).ok_or_else(|| invalid_syntax(ty, text))
}

pub(crate) fn parse_int(text: &str, ty: &Type, min: i64, max: i64) -> Result<i64> {
    if let Ok(value) = text.parse::<i64>()
        && (min..=max).contains(&value)
    {
        return Ok(value);
    }
    let trimmed = trim(text);
    let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = &trimmed[..trimmed.len() - rest.len()];
    // PostgreSQL looks for stray characters before it refuses the least value without its sign.
    let limit = i128::from(max) + i128::from(!rest.is_empty());
    match number.parse().ok().filter(|value| (min.into()..=limit).contains(value)) {
        Some(value) if rest.is_empty() => Ok(value as i64),
        None if rest.len() < unsigned.len() => {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {ty}")
        }
        _ => Err(invalid_syntax(ty, text)),
    }
}

/// Reads the hex form, which starts with `\x`, or the escape form.
pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(hex) = text.strip_prefix("\\x") {
        let digit = |c: char| {
            let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{c}\"");
            c.to_digit(16).ok_or_else(invalid)
        };
        let mut chars = hex.chars();
        while let Some(high) = chars.find(|c| !is_space(*c)).map(digit).transpose()? {
            let Some(low) = chars.next() else {
                bail!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits");
            };
            bytes.push((high << 4 | digit(low)?) as u8);
        }
        return Ok(bytes);
    }
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', ..] => {
                bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// A hyphen may follow any group of four digits but the last, and braces may enclose it all.
fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let mut rest = text.strip_prefix('{').map_or(Some(text), |inner| inner.strip_suffix('}'))?;
    let mut bytes = [0; 16];
    for (index, pair) in bytes.chunks_mut(2).enumerate() {
        let (digits, after) = rest.split_at_checked(4)?;
        hex::decode_to_slice(digits, pair).ok()?;
        rest = after.strip_prefix('-').filter(|_| index < 7).unwrap_or(after);
    }
    rest.is_empty().then_some(bytes)
}

pub(crate) fn uuid_input(text: &str, ty: &Type) -> Result<[u8; 16]> {
    parse_uuid(text).ok_or_else(|| invalid_syntax(ty, text))
}
