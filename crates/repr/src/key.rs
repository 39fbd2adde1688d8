//! Keys whose bytes sort as their datums do. This is a stored format.
//!
//! A datum's first byte is never 0x00 or 0xff, so either may be appended to bound a range.

mod upgrade;

pub use self::upgrade::upgraded;
use crate::datum::canonical_float;
use crate::jsonb::Value;
use crate::stack::descend;
use crate::{Datum, Datums, Jsonb, Numeric};

/// Ends a sequence; it sorts before any further item.
const END: u8 = 0;

/// Appends `datum`. Equal datums give equal bytes, and no encoding is a prefix of another.
pub fn push(key: &mut Vec<u8>, datum: Datum<'_>) {
    // An integer's first byte gives its kind as well as its length.
    if !matches!(datum, Datum::Int(_)) {
        key.push(datum.rank());
    }
    match datum {
        Datum::Null => {}
        Datum::Bool(value) => key.push(value.into()),
        Datum::Int(value) | Datum::Time(value) | Datum::Timestamp(value) => push_int(key, value),
        Datum::Date(days) => push_int(key, days.into()),
        Datum::Enum(value) => {
            let (place, fraction) = value.order();
            push_int(key, place.into());
            push_bytes(key, fraction);
        }
        Datum::Float(value) => {
            let bits = canonical_float(value).to_bits() as i64;
            key.extend((bits ^ (bits >> 63 | i64::MIN)).to_be_bytes());
        }
        Datum::Numeric(value) => push_numeric(key, &value.unpack()),
        Datum::Text(text) => push_bytes(key, text.as_bytes()),
        Datum::Bpchar(text) => push_bytes(key, text.trim_end_matches(' ').as_bytes()),
        Datum::Citext(text) => push_bytes(key, crate::Ctype::Unicode.lowered(text).as_bytes()),
        Datum::Bytes(bytes) => push_bytes(key, bytes),
        Datum::Interval(interval) => key.extend((interval.span() ^ i128::MIN).to_be_bytes()),
        Datum::Uuid(bytes) => key.extend(bytes),
        Datum::Jsonb(jsonb) if jsonb.is_empty_array() => key.push(END),
        Datum::Jsonb(jsonb) => push_jsonb(key, jsonb),
        Datum::Array(array) => {
            push_all(key, array.elements());
            array.shape().for_each(|number| push_int(key, number.into()));
        }
        Datum::Record(fields) | Datum::Parts(fields) => push_all(key, fields.iter()),
    }
}

fn push_all(key: &mut Vec<u8>, datums: Datums<'_>) {
    datums.for_each(|datum| push(key, datum));
    key.push(END);
}

/// The significant bytes, behind a byte that grows away from the middle with their number.
fn push_int(key: &mut Vec<u8>, value: i64) {
    let middle = Datum::Int(0).rank();
    let length = 8 - ((value ^ (value >> 63)).leading_zeros() / 8) as u8;
    key.push(if value < 0 { middle - 1 - length } else { middle + length });
    key.extend_from_slice(&value.to_be_bytes()[usize::from(8 - length)..]);
}

/// Escapes the bytes 0 and 1, so that `END` is free.
fn push_bytes(key: &mut Vec<u8>, mut bytes: &[u8]) {
    while let Some(at) = memchr::memchr2(0, 1, bytes) {
        key.extend_from_slice(&bytes[..at]);
        key.extend([1, bytes[at] + 1]);
        bytes = &bytes[at + 1..];
    }
    key.extend_from_slice(bytes);
    key.push(END);
}

/// The class, then the decimal exponent and pairs of digits, inverted for a negative number.
fn push_numeric(key: &mut Vec<u8>, value: &Numeric) {
    key.push((value.class() + 3) as u8);
    if !value.is_finite() || value.is_zero() {
        return;
    }
    let start = key.len();
    value.with_digits(|digits| {
        push_int(key, digits.len() as i64 - i64::from(value.scale()));
        let pair = |pair: &[u8]| (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |d| d - b'0') + 1;
        key.extend(digits.trim_end_matches('0').as_bytes().chunks(2).map(pair));
    });
    key.push(END);
    if value.is_negative() {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn push_jsonb(key: &mut Vec<u8>, jsonb: Jsonb<'_>) {
    let value = jsonb.value();
    key.push(value.rank());
    match value {
        Value::Null => {}
        Value::Bool(value) => key.push(value.into()),
        Value::Number(number) => push_numeric(key, &number.unpack()),
        Value::String(text) => push_bytes(key, text.as_bytes()),
        Value::Array(elements) => {
            push_int(key, elements.clone().count() as i64);
            descend(|| elements.for_each(|element| push_jsonb(key, element)));
        }
        Value::Object(members) => {
            push_int(key, members.clone().count() as i64);
            for (name, value) in members {
                push_bytes(key, name.as_bytes());
                descend(|| push_jsonb(key, value));
            }
        }
    }
}
