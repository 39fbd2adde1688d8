//! Values that a change leaves out.
//!
//! PostgreSQL does not log a large value that an update leaves as it is, so Debezium sends
//! `{"id": 1, "body": "__debezium_unavailable_value"}`. The row then keeps the body that it has.

use freshet_repr::datetime::SECOND;
use freshet_repr::jsonb::Value as Json;
use freshet_repr::{Arena, Datum, Jsonb, Type};

use super::value::Value;
use freshet_repr::datetime::{EPOCH_DAYS, EPOCH_MICROS};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The same as JSON has bytes, and as the text of an `hstore`.
const BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
const HSTORE: &str = r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;
/// The one element of a `uuid[]`: the UUID of version 3 for the placeholder.
const UUID: u128 = 0xb68a35a7_17ad_35b3_af2a_ae46edb4545a;
const UUID_TEXT: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// An array has it as its one element, or has an element for each of its bytes.
pub fn is_placeholder(value: &Value<'_>) -> bool {
    match value {
        Value::Null => false,
        Value::Scalar(Datum::Text(text), _) => [PLACEHOLDER, HSTORE, UUID_TEXT].contains(text),
        Value::Scalar(Datum::Bytes(bytes), _) => *bytes == PLACEHOLDER.as_bytes(),
        Value::Scalar(Datum::Uuid(bytes), _) => *bytes == UUID.to_be_bytes(),
        Value::Scalar(Datum::Jsonb(json), _) => is_json_placeholder(*json),
        Value::Scalar(..) => false,
        Value::Array(items) => match &items[..] {
            [only] => is_placeholder(only),
            _ => items.iter().map(as_byte).eq(PLACEHOLDER.bytes().map(Some)),
        },
        Value::Object(members) => matches!(members[..], [(PLACEHOLDER, _)]),
    }
}

pub fn is_json_placeholder(json: Jsonb<'_>) -> bool {
    match json.value() {
        Json::String(text) => [PLACEHOLDER, BASE64, HSTORE, UUID_TEXT].contains(&text),
        Json::Array(items) => is_placeholder(&Value::Array(
            items.take(PLACEHOLDER.len() + 1).map(Value::json).collect(),
        )),
        Json::Object(mut members) => members.next().is_some_and(|(name, _)| name == PLACEHOLDER),
        Json::Null | Json::Bool(_) | Json::Number(_) => false,
    }
}

/// The number that an element was written as.
fn as_byte(element: &Value<'_>) -> Option<u8> {
    let Value::Scalar(datum, _) = element else { return None };
    // Milliseconds, or else microseconds.
    let of_micros = |it: i64| if it % (SECOND / 1000) == 0 { it / (SECOND / 1000) } else { it };
    let number = match *datum {
        Datum::Int(number) => number,
        Datum::Float(number) if number.fract() == 0.0 => number as i64,
        Datum::Numeric(number) => {
            let text = number.unpack().to_string();
            freshet_repr::jsonb::input::without_zero_fraction(&text)
                .unwrap_or(&text)
                .parse()
                .ok()?
        }
        Datum::Date(days) => i64::from(days) + EPOCH_DAYS,
        Datum::Time(micros) => of_micros(micros),
        Datum::Timestamp(micros) => of_micros(micros.checked_add(EPOCH_MICROS)?),
        Datum::Interval(interval) => interval.micros,
        Datum::Jsonb(json) if let Json::Number(number) = json.value() => {
            return as_byte(&Value::Scalar(Datum::Numeric(number), Type::Numeric));
        }
        _ => return None,
    };
    number.try_into().ok()
}

/// What takes the place of `new`, which is NULL for a value that was left out, or else a whole row
/// as JSON with placeholders among its members. `None` if `old` lacks such a member.
pub fn restored<'a>(new: Datum<'a>, old: Datum<'a>, arena: &'a Arena) -> Option<Datum<'a>> {
    let (Datum::Jsonb(new), Datum::Jsonb(before)) = (new, old) else { return Some(old) };
    let Json::Object(members) = new.value() else { return Some(old) };
    let member =
        |(name, it)| Some((name, if is_json_placeholder(it) { before.get(name)? } else { it }));
    Some(Datum::Jsonb(Jsonb::object(arena, members.map(member).collect::<Option<Vec<_>>>()?)))
}
