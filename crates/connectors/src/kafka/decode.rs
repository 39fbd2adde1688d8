//! The key or the value of a record as a row.

use std::collections::BTreeMap;

use csv_core::{ReadFieldResult, ReaderBuilder};
use freshet_catalog::Access;
use freshet_catalog::source::{Encoding, Format};
use freshet_repr::jsonb::{self, Value};
use freshet_repr::{
    Arena, Column, Datum, Error, ObjectId, Result, Row, TimeZone, bail, codec, error,
};

use super::avro::AvroReader;
use crate::json::text_of;

pub struct Decoder {
    encoding: Encoding,
    /// Whether a record is a Debezium change.
    is_change: bool,
    avro: Option<AvroReader>,
    csv: csv_core::Reader,
}

impl Decoder {
    pub fn new(
        encoding: &Encoding,
        is_change: bool,
        accesses: &BTreeMap<ObjectId, Access>,
    ) -> Result<Decoder> {
        let (mut avro, mut csv) = (None, ReaderBuilder::new());
        match &encoding.format {
            Format::Avro { registry, schema } => {
                let access = accesses
                    .get(registry)
                    .ok_or_else(|| Error::internal("a registry is unknown"))?;
                avro = Some(AvroReader::new(schema, access, is_change)?);
            }
            Format::Csv { delimiter } => _ = csv.delimiter(*delimiter),
            _ => {}
        }
        Ok(Decoder { encoding: encoding.clone(), is_change, avro, csv: csv.build() })
    }

    /// The inner error is the record's own. A change that deletes has no row.
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Result<Option<Row>>> {
        Ok(match (&mut self.avro, &self.encoding.format) {
            (Some(avro), _) => return avro.read(bytes, &self.encoding.columns),
            (_, Format::Json { by_member }) => self.json(bytes, *by_member),
            (_, Format::Csv { .. }) => self.csv(bytes).map(Some),
            (_, Format::Bytes) => Ok(Some(Row::pack([Datum::Bytes(bytes)]))),
            _ => codec::utf8(bytes).map(|text| Some(Row::pack([Datum::Text(text)]))),
        })
    }

    fn json(&self, bytes: &[u8], by_member: bool) -> Result<Option<Row>> {
        let arena = Arena::new();
        let mut value = jsonb::parse(codec::utf8(bytes)?, &arena)?;
        if self.is_change {
            let after = value.get("payload").unwrap_or(value).get("after");
            value = after
                .ok_or_else(|| error!(DATA_EXCEPTION, "the change has no member \"after\""))?;
            if matches!(value.value(), Value::Null) {
                return Ok(None);
            }
        }
        if !by_member {
            return Ok(Some(Row::pack([Datum::Jsonb(value)])));
        }
        if !matches!(value.value(), Value::Object(_)) {
            bail!(DATA_EXCEPTION, "the JSON is not an object");
        }
        let mut row = Row::default();
        for column in &self.encoding.columns {
            match value.get(&column.name).filter(|member| !matches!(member.value(), Value::Null)) {
                Some(member) => push(&mut row, &text_of(member, &column.ty), column)?,
                None => row.push(Datum::Null),
            }
        }
        Ok(Some(row))
    }

    /// As in PostgreSQL, an empty field is NULL unless it is quoted.
    fn csv(&mut self, mut bytes: &[u8]) -> Result<Row> {
        let (columns, mut row) = (&self.encoding.columns, Row::default());
        if memchr::memchr_iter(b'"', bytes).count() % 2 == 1 {
            bail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field");
        }
        self.csv.reset();
        let (mut field, mut length, mut is_quoted, mut count) =
            (vec![0; bytes.len() + 1], 0, false, 0);
        loop {
            let (result, read, written) = self.csv.read_field(bytes, &mut field[length..]);
            is_quoted |= bytes[..read].contains(&b'"');
            (bytes, length) = (&bytes[read..], length + written);
            let is_last = match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => continue,
                ReadFieldResult::Field { record_end } => record_end,
                ReadFieldResult::End => true,
            };
            match columns.get(count) {
                Some(column) if is_quoted || length > 0 => {
                    push(&mut row, codec::utf8(&field[..length])?, column)?
                }
                _ => row.push(Datum::Null),
            }
            (length, is_quoted, count) = (0, false, count + 1);
            if is_last {
                break;
            }
        }
        if !bytes.trim_ascii().is_empty() {
            bail!(BAD_COPY_FILE_FORMAT, "the record has more than one line of CSV");
        } else if count != columns.len() {
            bail!(BAD_COPY_FILE_FORMAT, "the CSV has {count} fields in place of {}", columns.len());
        }
        Ok(row)
    }
}

fn push(row: &mut Row, text: &str, Column { name, ty, typmod, .. }: &Column) -> Result<()> {
    let arena = Arena::new();
    let value = codec::parse_modified(text, ty, *typmod, false, &TimeZone::default(), &arena);
    value
        .map(|value| row.push(value))
        .map_err(|cause| Error::new(cause.state, format!("column \"{name}\": {cause}")))
}
