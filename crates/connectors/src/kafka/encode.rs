//! Rows as the keys and values of a sink's messages.

use apache_avro::Schema;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use freshet_catalog::Access;
use freshet_catalog::load::CopyOptions;
use freshet_catalog::source::Format;
use freshet_repr::{Column, Datum, Result, Row, TimeZone, Type, codec, json};
use serde_json::json;

use super::avro::invalid;
use super::registry::Registry;
use freshet_files::CopyEncoder;
use freshet_repr::datetime::{EPOCH_DAYS, EPOCH_MICROS};

pub struct Encoder {
    format: Format,
    columns: Vec<Column>,
    /// With its id in the registry.
    avro: Option<(Schema, u32)>,
    zone: TimeZone,
}

/// Avro has fewer names than SQL.
fn avro_name(name: &str) -> String {
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if name.starts_with(|it: char| it.is_ascii_digit()) { format!("_{name}") } else { name }
}

fn avro_schema(name: &str, columns: &[Column], is_change: bool) -> String {
    let logical = |base, logical| json!({ "type": base, "logicalType": logical });
    let field = |column: &Column| {
        let ty = match column.ty {
            Type::Bool => json!("boolean"),
            Type::Int2 | Type::Int4 => json!("int"),
            Type::Int8 => json!("long"),
            Type::Float4 => json!("float"),
            Type::Float8 => json!("double"),
            Type::Bytea => json!("bytes"),
            Type::Date => logical("int", "date"),
            Type::Timestamp => logical("long", "local-timestamp-micros"),
            Type::TimestampTz => logical("long", "timestamp-micros"),
            _ => json!("string"),
        };
        json!({ "name": avro_name(&column.name), "type": ["null", ty], "default": null })
    };
    let row = json!({ "type": "record", "name": name, "fields": Vec::from_iter(columns.iter().map(field)) });
    let fields = json!([
        { "name": "before", "type": ["null", row] },
        { "name": "after", "type": ["null", name] },
        { "name": "op", "type": "string" },
    ]);
    if is_change { json!({ "type": "record", "name": "envelope", "fields": fields }) } else { row }
        .to_string()
}

impl Encoder {
    /// An Avro schema is registered under `subject`.
    pub fn new(
        format: &Format,
        columns: Vec<Column>,
        is_change: bool,
        (registry, subject): (&Access, &str),
    ) -> Result<Encoder> {
        let mut avro = None;
        if let Format::Avro { .. } = format {
            let text = avro_schema(
                if subject.ends_with("-key") { "key" } else { "row" },
                &columns,
                is_change,
            );
            avro = Some((
                Schema::parse_str(&text).map_err(invalid)?,
                Registry::new(registry)?.register(subject, &text)?,
            ));
        }
        Ok(Encoder { format: format.clone(), columns, avro, zone: TimeZone::default() })
    }

    pub fn row(&self, row: &Row) -> Result<Vec<u8>> {
        match (&self.format, row.iter().next()) {
            (Format::Avro { .. }, _) => self.framed(&self.record(row)?),
            (Format::Json { .. }, _) => Ok(self.object(Some(row)).into_bytes()),
            (Format::Csv { delimiter }, _) => self.csv(row, *delimiter),
            (Format::Bytes, Some(Datum::Bytes(bytes))) => Ok(bytes.to_vec()),
            (_, None | Some(Datum::Null)) => Ok(Vec::new()),
            (_, Some(value)) => self.text(value, &self.columns[0].ty).map(String::into_bytes),
        }
    }

    pub fn change(&self, before: Option<&Row>, after: Option<&Row>) -> Result<Vec<u8>> {
        let op = before.map_or("c", |_| after.map_or("d", |_| "u"));
        if self.avro.is_none() {
            let (before, after) = (self.object(before), self.object(after));
            return Ok(format!(r#"{{"before":{before},"after":{after},"op":"{op}"}}"#).into_bytes());
        }
        let side = |row: Option<&Row>| row.map(|row| self.record(row)).transpose().map(optional);
        let fields = [("before", side(before)?), ("after", side(after)?), ("op", op.into())];
        self.framed(&Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into()))
    }

    fn text(&self, value: Datum<'_>, ty: &Type) -> Result<String> {
        let mut text = String::new();
        codec::write_text(value, ty, &self.zone, &mut text).map(|()| text)
    }

    fn object(&self, row: Option<&Row>) -> String {
        let mut text = String::new();
        let value = row.map_or(Datum::Null, |row| Datum::Record(row.as_ref()));
        json::write(value, &Type::Record(self.columns.as_slice().into()), &self.zone, &mut text);
        text
    }

    fn csv(&self, row: &Row, delimiter: u8) -> Result<Vec<u8>> {
        let options = CopyOptions::csv(delimiter);
        let mut encoder = CopyEncoder::new(&self.columns, &options, &self.zone);
        // Without the line break.
        encoder.row(row).map(|line| line[..line.len() - 1].to_vec())
    }

    fn record(&self, row: &Row) -> Result<Value> {
        let field = |(value, Column { name, ty, .. }): (Datum<'_>, &Column)| {
            let value = match (value, ty) {
                (Datum::Null, _) => None,
                (Datum::Bool(value), Type::Bool) => Some(Value::Boolean(value)),
                (Datum::Int(value), Type::Int2 | Type::Int4) => Some(Value::Int(value as i32)),
                (Datum::Int(value), Type::Int8) => Some(Value::Long(value)),
                (Datum::Float(value), Type::Float4) => Some(Value::Float(value as f32)),
                (Datum::Float(value), Type::Float8) => Some(Value::Double(value)),
                (Datum::Bytes(bytes), Type::Bytea) => Some(Value::Bytes(bytes.to_vec())),
                (Datum::Date(days), Type::Date) => {
                    Some(Value::Date(days.saturating_add(EPOCH_DAYS as i32)))
                }
                (Datum::Timestamp(at), Type::Timestamp) => {
                    Some(Value::LocalTimestampMicros(at.saturating_add(EPOCH_MICROS)))
                }
                (Datum::Timestamp(at), Type::TimestampTz) => {
                    Some(Value::TimestampMicros(at.saturating_add(EPOCH_MICROS)))
                }
                _ => Some(Value::String(self.text(value, ty)?)),
            };
            Ok((avro_name(name), optional(value)))
        };
        row.iter().zip(&self.columns).map(field).collect::<Result<_>>().map(Value::Record)
    }

    fn framed(&self, value: &Value) -> Result<Vec<u8>> {
        let (schema, id) = self.avro.as_ref().ok_or_else(|| invalid("it has no schema"))?;
        let mut bytes = [&[0][..], &id.to_be_bytes()].concat();
        let writer = GenericDatumWriter::builder(schema).build();
        writer.and_then(|writer| writer.write_value_ref(&mut bytes, value)).map_err(invalid)?;
        Ok(bytes)
    }
}

fn optional(value: Option<Value>) -> Value {
    Value::Union(value.is_some().into(), Box::new(value.unwrap_or(Value::Null)))
}
