//! The text forms of values.

use std::fmt::Write;

use super::{TextContext, array, catalog, float, invalid_syntax, is_space, record, trim};
use crate::datetime::{self, Style};
use crate::{Arena, Datum, EnumType, Interval, Numeric, Result, Type, bail, error, json, jsonb};

const MAX_NAME_BYTES: usize = 63;

pub fn parse_text<'a>(
    text: &'a str,
    ty: &Type,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    Ok(match ty {
        Type::Text | Type::Varchar | Type::Unknown => Datum::Text(text),
        Type::Bpchar => Datum::Bpchar(text),
        Type::Name => Datum::Text(truncate_name(text)),
        Type::Void => Datum::Text(""),
        Type::Bool => Datum::Bool(parse_bool(trim(text)).ok_or_else(|| invalid_syntax(ty, text))?),
        Type::Int2 => Datum::Int(parse_int(text, ty, i16::MIN.into(), i16::MAX.into())?),
        Type::Int4 => Datum::Int(parse_int(text, ty, i32::MIN.into(), i32::MAX.into())?),
        Type::Int8 => Datum::Int(parse_int(text, ty, i64::MIN, i64::MAX)?),
        Type::Oid | Type::Xid => {
            Datum::Int((parse_int(text, ty, i32::MIN.into(), u32::MAX.into())? as u32).into())
        }
        Type::Float4 => Datum::Float(float::parse_float4(text)?.into()),
        Type::Float8 => Datum::Float(float::parse_float8(text)?),
        Type::Numeric => Datum::Numeric(Numeric::parse(text)?.pack(arena)),
        Type::Bytea => Datum::Bytes(arena.alloc_slice_copy(&parse_bytea(text)?)),
        Type::Date => Datum::Date(datetime::parse_date(text, context.time_zone())?),
        Type::Time => Datum::Time(datetime::parse_time(text, context.time_zone())?),
        Type::Timestamp => Datum::Timestamp(datetime::parse_timestamp(text, context.time_zone())?),
        Type::TimestampTz => {
            Datum::Timestamp(datetime::parse_timestamptz(text, context.time_zone())?)
        }
        Type::Interval => Datum::Interval(Interval::parse(text, -1)?),
        Type::Uuid => Datum::Uuid(parse_uuid(text).ok_or_else(|| invalid_syntax(ty, text))?),
        Type::Json => json::validate(text).map(|()| Datum::Text(text))?,
        Type::Jsonb => Datum::Jsonb(jsonb::parse(text, arena)?),
        Type::Array(element) => Datum::Array(array::parse(text, arena, |text| {
            parse_text(text, element, context, arena)
        })?),
        Type::Record(fields) => Datum::Record(record::parse(text, fields, context, arena)?),
        Type::Enum(labels) => parse_enum(text, labels)?,
        Type::Char => Datum::Text(catalog::char_of_byte(catalog::byte_of_char(text), arena)),
        Type::Reg(registry) => catalog::parse_reference(text, *registry, context, arena)?,
        Type::Int2Vector | Type::OidVector => Datum::Array(catalog::parse_vector(text, ty, arena)?),
        Type::AclItem => Datum::Text(catalog::parse_acl_item(text)?),
        Type::NodeTree => return catalog::refuse_node_tree(),
    })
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

pub(crate) fn write_scalar(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) {
    match datum {
        Datum::Null | Datum::Array(_) | Datum::Record(_) => {}
        Datum::Bool(value) => out.push(if value { 't' } else { 'f' }),
        Datum::Int(oid) if let Type::Reg(registry) = ty => {
            out.push_str(&catalog::reference_text(oid as u32, *registry, context));
        }
        Datum::Int(value) => out.push_str(itoa::Buffer::new().format(value)),
        Datum::Float(value) if *ty == Type::Float4 => float::write_float4(value as f32, out),
        Datum::Float(value) => float::write_float(value, out),
        Datum::Numeric(value) => _ = write!(out, "{}", value.unpack()),
        Datum::Text(text) | Datum::Bpchar(text) | Datum::Enum(_, text) => out.push_str(text),
        Datum::Bytes(bytes) => {
            out.push_str("\\x");
            out.push_str(&hex::encode(bytes));
        }
        Datum::Date(date) => datetime::write_date(date, out),
        Datum::Time(time) => datetime::write_time(time, out),
        Datum::Timestamp(timestamp) => {
            let zone = (*ty == Type::TimestampTz).then(|| context.time_zone());
            datetime::write_timestamp(timestamp, zone, Style::Sql, out);
        }
        Datum::Interval(interval) => interval.write_in(context.interval_style(), out),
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

fn parse_int(text: &str, ty: &Type, min: i64, max: i64) -> Result<i64> {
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

pub(super) fn parse_enum<'a>(text: &'a str, ty: &EnumType) -> Result<Datum<'a>> {
    match ty.labels.iter().position(|label| label == text) {
        Some(place) => Ok(Datum::Enum(place as u32, text)),
        None => bail!(
            INVALID_TEXT_REPRESENTATION,
            "invalid input value for enum {}: \"{text}\"",
            ty.name
        ),
    }
}
