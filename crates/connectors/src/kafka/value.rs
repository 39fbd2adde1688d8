//! A decoded value, on its way from any format into a column.
//!
//! Avro's `[19723]`, an array of dates, is `Array([Scalar(2024-01-01, date)])` here. That becomes
//! `["2024-01-01"]` in a column of `jsonb`, and `{2024-01-01}` in one of `date[]`.

use freshet_repr::{
    Arena, Column, Datum, Error, Jsonb, Result, Row, TimeZone, Type, codec, json, jsonb,
};

use freshet_repr::jsonb::input::{array_element, is_integer, text_of, without_zero_fraction};

pub enum Value<'a> {
    Null,
    Scalar(Datum<'a>, Type),
    Array(Vec<Value<'a>>),
    Object(Vec<(&'a str, Value<'a>)>),
}

impl<'a> Value<'a> {
    pub fn text(bytes: &'a [u8]) -> Result<Value<'a>> {
        Ok(Value::Scalar(Datum::Text(codec::utf8(bytes)?), Type::Text))
    }

    pub fn bytes(bytes: &'a [u8]) -> Value<'a> {
        Value::Scalar(Datum::Bytes(bytes), Type::Bytea)
    }

    /// Each type reads it as it does any JSON.
    pub fn json(json: Jsonb<'a>) -> Value<'a> {
        Value::Scalar(Datum::Jsonb(json), Type::Jsonb)
    }

    pub fn to_json(&self, arena: &'a Arena) -> Result<Jsonb<'a>> {
        Ok(match self {
            Value::Null => Jsonb::null(arena),
            Value::Scalar(Datum::Jsonb(json), _) => *json,
            Value::Scalar(Datum::Text(text), Type::Text) => Jsonb::string(arena, text),
            Value::Scalar(datum, ty) => {
                let mut text = String::new();
                json::write(*datum, ty, &TimeZone::default(), &mut text);
                jsonb::parse(&text, arena)?
            }
            Value::Array(items) => {
                let items = items.iter().map(|item| item.to_json(arena));
                Jsonb::array(arena, items.collect::<Result<Vec<_>>>()?)
            }
            Value::Object(members) => {
                let members = members.iter().map(|(name, it)| Ok((*name, it.to_json(arena)?)));
                Jsonb::object(arena, members.collect::<Result<Vec<_>>>()?)
            }
        })
    }

    /// The text from which `ty` reads it.
    fn spelling(&self, ty: &Type, arena: &'a Arena) -> Result<String> {
        let is_json = |ty: &Type| matches!(ty, Type::Json | Type::Jsonb);
        match (self, ty) {
            (Value::Scalar(Datum::Jsonb(json), _), _) => Ok(text_of(*json, ty)),
            (Value::Scalar(datum, own), _) if *own == Type::Json || !is_json(ty) => {
                let mut text = String::new();
                codec::write_text(*datum, own, &TimeZone::default(), &mut text)?;
                let whole = without_zero_fraction(&text).filter(|_| is_integer(ty));
                text.truncate(whole.unwrap_or(&text).len());
                Ok(text)
            }
            (Value::Array(items), Type::Array(element)) => {
                let item = |item: &Value<'a>| match item {
                    Value::Null => Ok("NULL".to_owned()),
                    Value::Array(_) if !is_json(element) => item.spelling(ty, arena),
                    Value::Scalar(..) | Value::Array(_) | Value::Object(_) => {
                        item.spelling(element, arena).map(|text| array_element(&text))
                    }
                };
                let items = items.iter().map(item).collect::<Result<Vec<_>>>()?;
                Ok(format!("{{{}}}", items.join(",")))
            }
            _ => Ok(self.to_json(arena)?.to_string()),
        }
    }

    /// Appends it to `row`, as a value of `column`.
    pub fn push(&self, row: &mut Row, column: &Column, arena: &'a Arena) -> Result<()> {
        let datum = match self {
            Value::Null => Ok(Datum::Null),
            Value::Scalar(datum, ty) if *ty == column.ty && *ty != Type::Json => {
                codec::apply_typmod(*datum, ty, column.typmod, false, arena)
            }
            _ if column.ty == Type::Jsonb => self.to_json(arena).map(Datum::Jsonb),
            Value::Scalar(..) | Value::Array(_) | Value::Object(_) => {
                return push_text(row, &self.spelling(&column.ty, arena)?, column, arena);
            }
        };
        datum.map(|datum| row.push(datum)).map_err(|cause| in_column(&column.name, cause))
    }
}

pub fn push_text(row: &mut Row, text: &str, column: &Column, arena: &Arena) -> Result<()> {
    let Column { name, ty, typmod, .. } = column;
    let datum = codec::parse_modified(text, ty, *typmod, false, &TimeZone::default(), arena);
    datum.map(|datum| row.push(datum)).map_err(|cause| in_column(name, cause))
}

pub fn in_column(name: &str, cause: Error) -> Error {
    Error::new(cause.state, format!("column \"{name}\": {cause}"))
}
