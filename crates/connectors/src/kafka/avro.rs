//! Avro records as rows. Each is resolved to the schema that its table was created with.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordField, ResolvedSchema};
use apache_avro::types::Value;
use freshet_catalog::Access;
use freshet_repr::datetime::{check_date, check_timestamp};
use freshet_repr::{
    Arena, Column, Datum, Error, Interval, Jsonb, Result, Row, TimeZone, Type, codec, error,
};

use super::registry::Registry;

/// From 1970 to 2000.
pub const EPOCH_DAYS: i64 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;
/// More schemas than this, known or not, are forgotten and asked for again.
const MAX_WRITERS: usize = 1024;

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "invalid Avro: {cause}")
}

/// The schema that records are read as.
struct Shape {
    schema: Schema,
    named: HashMap<Name, Schema>,
    /// Whether a record is a Debezium change, whose row is its field `after`.
    is_change: bool,
}

pub struct AvroReader {
    shape: Shape,
    registry: Registry,
    /// By id; why it is of no use, for one that is not.
    writers: HashMap<u32, Result<Schema>>,
}

pub fn latest_schema(
    registry: &Access,
    subject: &str,
    is_change: bool,
) -> Result<(String, Vec<Column>)> {
    let missing = || error!(UNDEFINED_OBJECT, "the schema registry has no subject \"{subject}\"");
    let text = Registry::new(registry)?.latest(subject)?.ok_or_else(missing)?;
    let shape = Shape::parse(&text, is_change)?;
    let columns = match shape.fields(shape.row_schema()?) {
        Some(fields) => fields
            .iter()
            .map(|field| Column::new(&field.name, shape.type_of(&field.schema)))
            .collect(),
        None => vec![Column::new(
            if subject.ends_with("-key") { "key" } else { "value" },
            shape.type_of(&shape.schema),
        )],
    };
    Ok((text, columns))
}

impl AvroReader {
    pub fn new(schema: &str, registry: &Access, is_change: bool) -> Result<AvroReader> {
        Ok(AvroReader {
            shape: Shape::parse(schema, is_change)?,
            registry: Registry::new(registry)?,
            writers: HashMap::new(),
        })
    }

    /// The outer error is the registry's, and the inner the record's. A deletion has no row.
    pub fn read(&mut self, bytes: &[u8], columns: &[Column]) -> Result<Result<Option<Row>>> {
        let [0, a, b, c, d, body @ ..] = bytes else {
            return Ok(Err(invalid("it does not start with a schema's id")));
        };
        let id = u32::from_be_bytes([*a, *b, *c, *d]);
        if !self.writers.contains_key(&id) {
            if self.writers.len() >= MAX_WRITERS {
                self.writers.clear();
            }
            let text = self
                .registry
                .schema(id)?
                .ok_or_else(|| invalid(format_args!("the registry has no schema {id}")));
            self.writers
                .insert(id, text.and_then(|text| Schema::parse_str(&text).map_err(invalid)));
        }
        Ok(self.writers[&id]
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|writer| self.shape.read(writer, body, columns)))
    }
}

impl Shape {
    fn parse(text: &str, is_change: bool) -> Result<Shape> {
        let schema = Schema::parse_str(text).map_err(invalid)?;
        let resolved = ResolvedSchema::try_from(&schema).map_err(invalid)?;
        let named = resolved
            .get_names()
            .iter()
            .map(|(name, schema)| (name.clone(), (*schema).clone()))
            .collect();
        Ok(Shape { schema, named, is_change })
    }

    /// Without a reference, or a union with null, around it.
    fn plain<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.named.get(name).unwrap_or(schema),
            Schema::Union(union) => match union.variants() {
                [Schema::Null, only] | [only, Schema::Null] | [only] => self.plain(only),
                _ => schema,
            },
            _ => schema,
        }
    }

    fn fields<'a>(&'a self, schema: &'a Schema) -> Option<&'a [RecordField]> {
        if let Schema::Record(record) = self.plain(schema) { Some(&record.fields) } else { None }
    }

    fn row_schema(&self) -> Result<&Schema> {
        if !self.is_change {
            return Ok(&self.schema);
        }
        let after = self
            .fields(&self.schema)
            .and_then(|fields| fields.iter().find(|field| field.name == "after"));
        let after = after.map(|field| &field.schema).filter(|after| self.fields(after).is_some());
        after.ok_or_else(|| {
            error!(
                INVALID_OBJECT_DEFINITION,
                "the schema has no record \"after\", as Debezium's has"
            )
        })
    }

    fn type_of(&self, schema: &Schema) -> Type {
        match self.plain(schema) {
            Schema::Boolean => Type::Bool,
            Schema::Int => Type::Int4,
            Schema::Long => Type::Int8,
            Schema::Float => Type::Float4,
            Schema::Double => Type::Float8,
            Schema::Bytes | Schema::Fixed(_) => Type::Bytea,
            Schema::String | Schema::Enum(_) => Type::Text,
            Schema::Decimal(_) | Schema::BigDecimal => Type::Numeric,
            Schema::Uuid(_) => Type::Uuid,
            Schema::Date => Type::Date,
            Schema::TimeMillis | Schema::TimeMicros => Type::Time,
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => {
                Type::TimestampTz
            }
            Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Type::Timestamp,
            Schema::Duration(_) => Type::Interval,
            _ => Type::Jsonb,
        }
    }

    fn read(&self, writer: &Schema, mut body: &[u8], columns: &[Column]) -> Result<Option<Row>> {
        let reader = GenericDatumReader::builder(writer).reader_schema(&self.schema).build();
        let record = reader.and_then(|reader| reader.read_value(&mut body)).map_err(invalid)?;
        if !body.is_empty() {
            return Err(invalid("bytes follow the record"));
        }
        let (mut value, schema, arena) = (unwrapped(&record), self.row_schema()?, Arena::new());
        if let (true, Value::Record(members)) = (self.is_change, value) {
            value = members
                .iter()
                .find(|(name, _)| name == "after")
                .map_or(&Value::Null, |(_, it)| unwrapped(it));
        }
        let values: Vec<_> = match (value, self.fields(schema)) {
            (Value::Null, Some(_)) => return Ok(None),
            (Value::Record(members), Some(fields)) => {
                members.iter().zip(fields).map(|(it, field)| (&it.1, &field.schema)).collect()
            }
            _ => vec![(value, schema)],
        };
        let datum = |((value, schema), column): ((&'_ Value, &'_ Schema), &Column)| match unwrapped(
            value,
        ) {
            Value::Null => Ok(Row::pack([Datum::Null])),
            _ if column.ty == Type::Jsonb => {
                Ok(Row::pack([Datum::Jsonb(self.json(value, schema, &arena)?)]))
            }
            plain => Ok(Row::pack([self.scalar(plain, schema, &arena)?])),
        };
        let mut row = Row::default();
        values
            .into_iter()
            .zip(columns)
            .map(datum)
            .try_for_each(|it: Result<Row>| it.map(|it| row.append(it.as_ref())))?;
        Ok(Some(row))
    }

    fn scalar<'a>(&self, value: &'a Value, schema: &Schema, arena: &'a Arena) -> Result<Datum<'a>> {
        let instant =
            |micros: i128| check_timestamp(micros - i128::from(EPOCH_MICROS)).map(Datum::Timestamp);
        let time = |micros| match micros {
            0..=86_400_000_000 => Ok(Datum::Time(micros)),
            _ => Err(invalid("a time of day is out of range")),
        };
        let number = |text: String| {
            codec::parse_text(arena.alloc_str(&text), &Type::Numeric, &TimeZone::default(), arena)
        };
        Ok(match value {
            Value::Boolean(value) => Datum::Bool(*value),
            Value::Int(value) => Datum::Int((*value).into()),
            Value::Long(value) => Datum::Int(*value),
            Value::Float(value) => Datum::Float((*value).into()),
            Value::Double(value) => Datum::Float(*value),
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => Datum::Bytes(bytes),
            Value::String(text) | Value::Enum(_, text) => {
                Datum::Text(codec::utf8(text.as_bytes())?)
            }
            Value::Date(days) => Datum::Date(check_date(i64::from(*days) - EPOCH_DAYS)?),
            Value::TimeMillis(millis) => time(i64::from(*millis) * 1000)?,
            Value::TimeMicros(micros) => time(*micros)?,
            Value::TimestampMillis(it) | Value::LocalTimestampMillis(it) => {
                instant(i128::from(*it) * 1000)?
            }
            Value::TimestampMicros(it) | Value::LocalTimestampMicros(it) => instant((*it).into())?,
            Value::TimestampNanos(it) | Value::LocalTimestampNanos(it) => {
                instant(it.div_euclid(1000).into())?
            }
            Value::Uuid(id) => Datum::Uuid(id.into_bytes()),
            Value::BigDecimal(value) => number(value.to_string())?,
            Value::Decimal(value) if let Schema::Decimal(decimal) = self.plain(schema) => {
                let bytes = Vec::try_from(value).ok().filter(|bytes: &Vec<u8>| bytes.len() <= 1024);
                let bytes = bytes.ok_or_else(|| invalid("a decimal is too long"))?;
                number(format!("{}e-{}", dashu_int::IBig::from_be_bytes(&bytes), decimal.scale))?
            }
            Value::Duration(it) => {
                let part =
                    |part: u32| i32::try_from(part).map_err(|_| invalid("a duration is too long"));
                let micros = i64::from(u32::from(it.millis())) * 1000;
                Datum::Interval(Interval {
                    months: part(it.months().into())?,
                    days: part(it.days().into())?,
                    micros,
                })
            }
            _ => return Err(invalid("a value does not fit its column")),
        })
    }

    fn json<'a>(&self, value: &Value, schema: &Schema, arena: &'a Arena) -> Result<Jsonb<'a>> {
        let schema = if let Schema::Ref { .. } = schema { self.plain(schema) } else { schema };
        let member = |name: &String, value, schema| {
            Ok((codec::utf8(name.as_bytes())?.to_owned(), self.json(value, schema, arena)?))
        };
        let members: Result<Vec<_>> = match (value, schema) {
            (Value::Null, _) => return Ok(Jsonb::null(arena)),
            (Value::Union(at, value), Schema::Union(union)) => {
                return self.json(
                    value,
                    union.variants().get(*at as usize).unwrap_or(schema),
                    arena,
                );
            }
            (Value::Array(items), Schema::Array(array)) => {
                let items = items.iter().map(|item| self.json(item, &array.items, arena));
                return Ok(Jsonb::array(arena, items.collect::<Result<Vec<_>>>()?));
            }
            (Value::Map(members), Schema::Map(map)) => {
                members.iter().map(|(name, it)| member(name, it, &map.types)).collect()
            }
            (Value::Record(members), Schema::Record(record)) => members
                .iter()
                .zip(&record.fields)
                .map(|((name, it), field)| member(name, it, &field.schema))
                .collect(),
            _ => {
                let (own, mut text) = (Arena::new(), String::new());
                freshet_repr::json::write(
                    self.scalar(value, schema, &own)?,
                    &self.type_of(schema),
                    &TimeZone::default(),
                    &mut text,
                );
                return freshet_repr::jsonb::parse(&text, arena);
            }
        };
        Ok(Jsonb::object(arena, members?.iter().map(|(name, value)| (&**name, *value))))
    }
}

fn unwrapped(value: &Value) -> &Value {
    if let Value::Union(_, value) = value { value } else { value }
}
