//! Each value becomes the text from which its column's type reads it.

use dashu_int::IBig;
use freshet_repr::datetime::{check_date, check_timestamp};
use freshet_repr::{Arena, Datum, Interval, Result, TimeZone, Type, bail, codec, error, jsonb};
use half::f16;

use super::assembly::Value;
use super::input_type::{InputType, Kind, Meaning};
use freshet_repr::datetime::{EPOCH_DAYS, EPOCH_MICROS};
use freshet_repr::jsonb::input::{array_element, is_integer, text_of, without_zero_fraction};

const MAX_DECIMAL_BYTES: usize = 1000;

fn spelled(value: Datum<'_>, ty: &Type) -> Result<String> {
    let mut text = String::new();
    codec::write_text(value, ty, &TimeZone::default(), &mut text).map(|()| text)
}

fn micros(count: i64, unit: i64) -> i128 {
    (i128::from(count) * i128::from(unit) + 500).div_euclid(1000)
}

fn decimal(coefficient: IBig, scale: i32, ty: &Type) -> Result<String> {
    let (arena, text) = (Arena::new(), format!("{coefficient}e{}", -i64::from(scale)));
    let value = codec::parse_text(&text, &Type::Numeric, &TimeZone::default(), &arena)?;
    let text = spelled(value, &Type::Numeric)?;
    Ok(without_zero_fraction(&text).filter(|_| is_integer(ty)).unwrap_or(&text).to_owned())
}

fn float(value: f64, own: &Type, ty: &Type) -> Result<String> {
    if is_integer(ty) && value.fract() == 0.0 {
        return Ok(format!("{value:.0}"));
    }
    spelled(Datum::Float(value), own)
}

fn integer(count: i64, meaning: Meaning, ty: &Type) -> Result<String> {
    let wants_number = is_integer(ty) || matches!(ty, Type::Float4 | Type::Float8 | Type::Numeric);
    match meaning {
        Meaning::Timestamp { unit, is_local } => spelled(
            Datum::Timestamp(check_timestamp(micros(count, unit) - i128::from(EPOCH_MICROS))?),
            if is_local { &Type::Timestamp } else { &Type::TimestampTz },
        ),
        Meaning::Time { unit } => match micros(count, unit) {
            micros @ 0..=86_400_000_000 => spelled(Datum::Time(micros as i64), &Type::Time),
            _ => bail!(DATETIME_FIELD_OVERFLOW, "time out of range"),
        },
        Meaning::Duration { unit } if !wants_number => match micros(count, unit).try_into() {
            Ok(micros) => {
                spelled(Datum::Interval(Interval { months: 0, days: 0, micros }), &Type::Interval)
            }
            Err(_) => bail!(DATETIME_FIELD_OVERFLOW, "interval out of range"),
        },
        Meaning::Date => spelled(Datum::Date(check_date(count - EPOCH_DAYS)?), &Type::Date),
        Meaning::Decimal { scale } => decimal(count.into(), scale, ty),
        Meaning::Unsigned { bits } => Ok((count as u64 & (u64::MAX >> (64 - bits))).to_string()),
        Meaning::Plain if *ty == Type::Interval => {
            Err(error!(INVALID_DATETIME_FORMAT, "the file does not tell the unit of {count}")
                .with_hint("Give it one, as in SELECT $1::bigint * interval '1 millisecond'."))
        }
        Meaning::Plain
        | Meaning::Duration { .. }
        | Meaning::Float16
        | Meaning::String
        | Meaning::Json
        | Meaning::Uuid
        | Meaning::Interval => Ok(count.to_string()),
    }
}

fn binary(bytes: &[u8], meaning: Meaning, ty: &Type) -> Result<String> {
    if let (Meaning::Uuid, Ok(bytes)) = (meaning, bytes.try_into()) {
        spelled(Datum::Uuid(bytes), &Type::Uuid)
    } else if let (Meaning::Float16, Ok(bytes)) = (meaning, bytes.try_into()) {
        float(f16::from_le_bytes(bytes).into(), &Type::Float4, ty)
    } else if let (Meaning::Interval, (&[months, days, millis], [])) = (meaning, bytes.as_chunks())
    {
        let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
        Ok(format!("{months} mons {days} days {millis} milliseconds"))
    } else if let Meaning::Decimal { scale } = meaning {
        if bytes.len() > MAX_DECIMAL_BYTES {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "a decimal has too many digits");
        }
        decimal(IBig::from_be_bytes(bytes), scale, ty)
    } else if meaning == Meaning::Plain && *ty == Type::Bytea {
        spelled(Datum::Bytes(bytes), ty)
    } else {
        codec::utf8(bytes).map(str::to_owned)
    }
}

fn joined(parts: impl Iterator<Item = Result<String>>, [open, close]: [char; 2]) -> Result<String> {
    Ok(format!("{open}{}{close}", parts.collect::<Result<Vec<_>>>()?.join(",")))
}

pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl InputType {
    /// Whether its values are text as somebody wrote it.
    pub fn is_string(&self, value: &Value) -> bool {
        matches!(
            (&self.kind, value),
            (Kind::Leaf(Meaning::String | Meaning::Plain), Value::Bytes(_))
        )
    }

    pub fn text(&self, value: &Value, ty: &Type) -> Result<String> {
        match (&self.kind, value, ty) {
            (
                Kind::List { element, is_map: false, .. },
                Value::Parts(elements),
                Type::Array(of),
            ) => {
                let item = |item: &Value| match (item, &element.kind) {
                    (Value::Null, _) => Ok("NULL".to_owned()),
                    _ if matches!(**of, Type::Json | Type::Jsonb) => {
                        element.json(item).map(|it| array_element(&it))
                    }
                    (_, Kind::List { is_map: false, .. }) => element.text(item, ty),
                    _ => element.text(item, of).map(|it| array_element(&it)),
                };
                joined(elements.iter().map(item), ['{', '}'])
            }
            (Kind::Leaf(_), Value::Bool(value), _) => Ok(value.to_string()),
            (Kind::Leaf(meaning), Value::Int(count), _) => integer(*count, *meaning, ty),
            (Kind::Leaf(_), Value::Float(value), _) => float((*value).into(), &Type::Float4, ty),
            (Kind::Leaf(_), Value::Double(value), _) => float(*value, &Type::Float8, ty),
            (Kind::Leaf(meaning), Value::Bytes(bytes), _) => binary(bytes.data(), *meaning, ty),
            (Kind::Leaf(_), Value::Null | Value::Parts(_), _)
            | (Kind::Struct(_) | Kind::List { .. }, ..) => {
                Ok(text_of(jsonb::parse(&self.json(value)?, &Arena::new())?, ty))
            }
        }
    }

    pub fn json(&self, value: &Value) -> Result<String> {
        match (&self.kind, value) {
            (Kind::Struct(members), Value::Parts(values)) => {
                let members = members.iter().zip(values);
                let member = |((name, it), value): (&(String, InputType), _)| {
                    Ok(format!("{}:{}", json_string(name), it.json(value)?))
                };
                joined(members.map(member), ['{', '}'])
            }
            (Kind::List { element, is_map: true, .. }, Value::Parts(entries)) => {
                joined(entries.iter().map(|entry| element.json_member(entry)), ['{', '}'])
            }
            (Kind::List { element, .. }, Value::Parts(elements)) => {
                joined(elements.iter().map(|it| element.json(it)), ['[', ']'])
            }
            (Kind::Leaf(_), Value::Null | Value::Parts(_))
            | (Kind::Struct(_) | Kind::List { .. }, _) => Ok("null".to_owned()),
            (Kind::Leaf(meaning), _) => {
                let text = self.text(value, &Type::Bytea)?;
                let is_bare = match (meaning, value) {
                    (Meaning::Json, _) => jsonb::parse(&text, &Arena::new()).map(|_| true)?,
                    (_, Value::Bool(_)) => true,
                    _ => !self.is_string(value) && text.parse().is_ok_and(f64::is_finite),
                };
                Ok(if is_bare { text } else { json_string(&text) })
            }
        }
    }

    /// For an entry of a map.
    fn json_member(&self, entry: &Value) -> Result<String> {
        let (Kind::Struct(types), Value::Parts(parts)) = (&self.kind, entry) else {
            bail!(BAD_COPY_FILE_FORMAT, "an entry of a map has no key");
        };
        let key = types[0].1.text(&parts[0], &Type::Text)?;
        Ok(format!("{}:{}", json_string(&key), types[1].1.json(&parts[1])?))
    }
}
