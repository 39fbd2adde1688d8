//! JSON as Kafka Connect writes it.
//!
//! `{"schema": {"fields": [{"field": "d", "name": "io.debezium.time.Date", …}], …}, "payload": {"d": 19723}}`
//! is the row `{"d": 19723}`, and its schema says that a column `d date` gets 2024-01-01. A column of
//! another kind, such as `d int`, gets the member as it is written.

use base64::Engine;
use freshet_repr::jsonb::Value as Json;
use freshet_repr::{Arena, Column, Datum, Jsonb, Result, Type, bail, error, numeric_modifier};

use super::logical::{Logical, Unit};
use super::toast::is_json_placeholder;
use super::value::{Value, in_column};
use freshet_repr::jsonb::input::{is_integer, text_of};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// What is known of how a value is encoded.
#[derive(Clone, Copy)]
pub enum Dialect<'a> {
    /// As PostgreSQL's `to_json` would.
    Plain,
    Schema(Jsonb<'a>),
    /// In a change without a schema. One that Debezium itself has made has a `source`.
    Change {
        has_source: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub json: Jsonb<'a>,
    pub dialect: Dialect<'a>,
}

fn string<'a>(json: Jsonb<'a>, name: &str) -> Option<&'a str> {
    if let Json::String(text) = json.get(name)?.value() { Some(text) } else { None }
}

fn integer(json: Jsonb<'_>) -> Result<i64> {
    let text = text_of(json, &Type::Int8);
    text.parse().map_err(|_| error!(INVALID_TEXT_REPRESENTATION, "{text} is not a whole number"))
}

fn base64<'a>(text: &str, arena: &'a Arena) -> Result<&'a [u8]> {
    match base64::prelude::BASE64_STANDARD.decode(text) {
        Ok(bytes) => Ok(arena.alloc_slice_copy(&bytes)),
        Err(_) => bail!(INVALID_TEXT_REPRESENTATION, "the bytes are not in Base64"),
    }
}

/// The schema and the payload, if it is `JsonConverter`'s wrapper.
pub fn unwrap(json: Jsonb<'_>) -> Option<(Jsonb<'_>, Jsonb<'_>)> {
    let Json::Object(members) = json.value() else { return None };
    let (schema, payload) = (json.get("schema")?, json.get("payload")?);
    let is_schema = matches!(schema.value(), Json::Null) || string(schema, "type").is_some();
    (is_schema && members.count() == 2).then_some((schema, payload))
}

impl<'a> Document<'a> {
    pub fn plain(json: Jsonb<'a>) -> Document<'a> {
        Document { json, dialect: Dialect::Plain }
    }

    /// Without its wrapper, if it has one.
    pub fn unwrapped(json: Jsonb<'a>) -> Document<'a> {
        match unwrap(json) {
            Some((schema, json)) if schema.get("type").is_some() => {
                Document { json, dialect: Dialect::Schema(schema) }
            }
            Some((_, json)) => Document::plain(json),
            None => Document::plain(json),
        }
    }

    /// The row after a change; JSON's null for a deletion.
    pub fn after(json: Jsonb<'a>) -> Result<Document<'a>> {
        let mut change = Document::unwrapped(json);
        if change.is_null() && unwrap(json).is_some() {
            return Ok(change);
        }
        if let Dialect::Plain = change.dialect {
            change.json = change.json.get("payload").unwrap_or(change.json);
            change.dialect = Dialect::Change { has_source: change.json.get("source").is_some() };
        }
        change
            .member("after")
            .ok_or_else(|| error!(DATA_EXCEPTION, "the change has no member \"after\""))
    }

    pub fn is_null(self) -> bool {
        matches!(self.json.value(), Json::Null)
    }

    fn member(self, name: &str) -> Option<Document<'a>> {
        let field = |schema: Jsonb<'a>| match schema.get("fields")?.value() {
            Json::Array(mut fields) => fields.find(|field| string(*field, "field") == Some(name)),
            _ => None,
        };
        Some(self.part(self.json.get(name)?, field))
    }

    fn part(self, json: Jsonb<'a>, schema_of: impl Fn(Jsonb<'a>) -> Option<Jsonb<'a>>) -> Self {
        let dialect = match self.dialect {
            Dialect::Schema(schema) => schema_of(schema).map_or(Dialect::Plain, Dialect::Schema),
            Dialect::Plain | Dialect::Change { .. } => self.dialect,
        };
        Document { json, dialect }
    }

    /// The member for a column.
    pub fn column(self, column: &Column, arena: &'a Arena) -> Result<Value<'a>> {
        let Some(member) = self.member(&column.name) else { return Ok(Value::Null) };
        member.read(&column.ty, column.typmod, arena).map_err(|it| in_column(&column.name, it))
    }

    fn read(self, ty: &Type, typmod: i32, arena: &'a Arena) -> Result<Value<'a>> {
        let decoded = match (self.json.value(), ty, self.dialect) {
            (Json::Null, ..) => Some(Value::Null),
            (_, _, Dialect::Plain) => None,
            _ if is_json_placeholder(self.json) => None,
            (Json::Array(items), Type::Array(element), _) => {
                let item = |json: Jsonb<'a>| {
                    let is_nested = matches!(json.value(), Json::Array(_))
                        && !matches!(**element, Type::Json | Type::Jsonb);
                    let item = self.part(json, |schema| schema.get("items"));
                    item.read(if is_nested { ty } else { element }, typmod, arena)
                };
                Some(Value::Array(items.map(item).collect::<Result<_>>()?))
            }
            (Json::Object(_), ..) if is_number(ty) => self.variable_decimal(arena)?,
            (_, _, Dialect::Schema(schema)) => self.by_schema(schema, ty, arena)?,
            (_, _, Dialect::Change { has_source }) => {
                self.by_type(ty, typmod, has_source, arena)?
            }
        };
        Ok(decoded.unwrap_or(Value::json(self.json)))
    }

    fn variable_decimal(self, arena: &'a Arena) -> Result<Option<Value<'a>>> {
        let Some((scale, unscaled)) = self.json.get("scale").zip(string(self.json, "value")) else {
            return Ok(None);
        };
        let decimal = Logical::Decimal { scale: integer(scale)? };
        decimal.read(Datum::Bytes(base64(unscaled, arena)?), arena).map(Some)
    }

    /// `None` if `ty` reads the JSON itself.
    fn by_schema(
        self,
        schema: Jsonb<'_>,
        ty: &Type,
        arena: &'a Arena,
    ) -> Result<Option<Value<'a>>> {
        let (name, is_bytes) = (string(schema, "name"), string(schema, "type") == Some("bytes"));
        let value = match (self.json.value(), name.and_then(Logical::of_connect_name)) {
            (Json::Number(_), Some(logical)) if is_temporal(ty) => {
                logical.read(Datum::Int(integer(self.json)?), arena)?
            }
            (Json::Number(_), None) if is_temporal(ty) => {
                bail!(DATATYPE_MISMATCH, "its schema does not say which {ty} a number stands for")
            }
            (Json::String(text), Some(Logical::Json)) if matches!(ty, Type::Json | Type::Jsonb) => {
                Logical::Json.read(Datum::Text(text), arena)?
            }
            (Json::String(text), _) if is_number(ty) && name == Some(DECIMAL) => {
                let scale = schema.get("parameters").and_then(|it| it.get("scale"));
                let scale =
                    scale.ok_or_else(|| error!(DATA_EXCEPTION, "its schema has no scale"))?;
                let decimal = Logical::Decimal { scale: integer(scale)? };
                decimal.read(Datum::Bytes(base64(text, arena)?), arena)?
            }
            (Json::String(text), _) if is_bytes && *ty == Type::Bytea => {
                Value::bytes(base64(text, arena)?)
            }
            (Json::String(_), _) if is_bytes && (is_number(ty) || is_temporal(ty)) => {
                bail!(DATATYPE_MISMATCH, "its schema says that it has bytes")
            }
            // `binary.handling.mode` has several that are strings, and the schema names none.
            (Json::String(text), _) if *ty == Type::Bytea && !text.starts_with("\\x") => {
                bail!(DATATYPE_MISMATCH, "its schema does not say that it has bytes")
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    /// By Debezium's defaults, wherever the type alone settles the encoding.
    fn by_type(
        self,
        ty: &Type,
        typmod: i32,
        has_source: bool,
        arena: &'a Arena,
    ) -> Result<Option<Value<'a>>> {
        let number = |logical: Logical| logical.read(Datum::Int(integer(self.json)?), arena);
        // With `decimal.handling.mode = string`, such a number would have a point.
        let has_fraction = *ty == Type::Numeric && typmod >= 0 && numeric_modifier(typmod).1 > 0;
        let value = match (self.json.value(), ty) {
            (Json::Number(_), Type::Date) => number(Logical::Date)?,
            (Json::Number(_), Type::Interval) => number(Logical::Duration(Unit::Micros))?,
            (Json::Number(_), _) if is_temporal(ty) => {
                bail!(DATA_EXCEPTION, "the record has no schema that gives the number's unit")
            }
            (Json::String(text), _)
                if has_fraction && base64(text, arena).is_ok() && text != "Infinity" =>
            {
                bail!(DATA_EXCEPTION, "the record has no schema that gives the number's scale")
            }
            (Json::String(text), Type::Bytea) if !text.starts_with("\\x") => {
                Value::bytes(base64(text, arena)?)
            }
            (Json::String(text), Type::Json | Type::Jsonb) if has_source => {
                Logical::Json.read(Datum::Text(text), arena)?
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }
}

fn is_number(ty: &Type) -> bool {
    is_integer(ty) || matches!(ty, Type::Numeric | Type::Float4 | Type::Float8)
}

fn is_temporal(ty: &Type) -> bool {
    matches!(ty, Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz | Type::Interval)
}
