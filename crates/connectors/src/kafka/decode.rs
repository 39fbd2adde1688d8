//! The key or the value of a record as a row.

use std::collections::BTreeMap;

use freshet_catalog::Access;
use freshet_catalog::source::{Encoding, Envelope, Format, TopicLayout};
use freshet_repr::jsonb::{self, Value as Json};
use freshet_repr::{Arena, Column, Datum, Error, ObjectId, Result, Row, codec, error};

use super::avro::{self, AvroReader};
use super::connect::{Document, unwrap};
use super::protobuf::{self, FileDescriptor, ProtobufReader};
use super::registry::{Registry, Writers};
use super::toast::{is_json_placeholder, is_placeholder};
use super::value::{Value, push_text};

/// Which part of a record is decoded.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Key,
    Value(Envelope),
}

pub struct Decoder {
    reader: Reader,
    shape: Shape,
}

enum Reader {
    Text,
    Bytes,
    Json { by_member: bool },
    Csv { delimiter: u8 },
    Avro(AvroReader, Writers<avro::Schema>),
    Protobuf(ProtobufReader, Writers<FileDescriptor>),
}

/// What is made of the decoded bytes.
struct Shape {
    columns: Vec<Column>,
    part: Part,
    knows_connect: bool,
}

#[derive(Default)]
pub struct Decoded {
    pub row: Row,
    /// The columns for which the row that this one replaces has the values.
    pub unchanged: Vec<usize>,
}

impl Decoded {
    fn of(datum: Datum<'_>) -> Decoded {
        Decoded { row: Row::pack([datum]), unchanged: Vec::new() }
    }
}

/// `format` with the newest schema of `subject`, and the columns of its rows.
pub fn latest_encoding(
    registry: &Access,
    subject: &str,
    mut format: Format,
    is_change: bool,
) -> Result<Encoding> {
    let latest = |kind| Registry::new(registry)?.latest(subject, kind);
    let columns = match &mut format {
        Format::Avro { schema, .. } => {
            *schema = latest("AVRO")?;
            let name = if subject.ends_with("-key") { "key" } else { "value" };
            AvroReader::new(schema, is_change, true)?.columns(name)
        }
        Format::Protobuf { schema, message, .. } => {
            *schema = latest("PROTOBUF")?;
            let reader = ProtobufReader::new(schema, message)?;
            *message = reader.name().to_owned();
            reader.columns()
        }
        Format::Text | Format::Bytes | Format::Json { .. } | Format::Csv { .. } => {
            return Err(Error::internal("the format has no schema"));
        }
    };
    Ok(Encoding { format, columns })
}

impl Decoder {
    pub fn new(
        Encoding { format, columns }: &Encoding,
        part: Part,
        TopicLayout { knows_connect, .. }: &TopicLayout,
        accesses: &BTreeMap<ObjectId, Access>,
    ) -> Result<Decoder> {
        let open =
            |id| Registry::new(accesses.get(id).ok_or_else(|| Error::internal("no registry"))?);
        let reader = match format {
            Format::Text => Reader::Text,
            Format::Bytes => Reader::Bytes,
            Format::Json { by_member } => Reader::Json { by_member: *by_member },
            Format::Csv { delimiter } => Reader::Csv { delimiter: *delimiter },
            Format::Avro { registry, schema } => Reader::Avro(
                AvroReader::new(schema, part == Part::Value(Envelope::Debezium), *knows_connect)?,
                Writers::new(open(registry)?, avro::Schema::parse),
            ),
            Format::Protobuf { registry, schema, message } => Reader::Protobuf(
                ProtobufReader::new(schema, message)?,
                Writers::new(open(registry)?, protobuf::compile),
            ),
        };
        let shape = Shape { columns: columns.clone(), part, knows_connect: *knows_connect };
        Ok(Decoder { reader, shape })
    }

    /// The outer error is the registry's, and the inner the record's. A deletion has no row.
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Result<Option<Decoded>>> {
        let (shape, arena) = (&self.shape, &Arena::new());
        Ok(match &mut self.reader {
            Reader::Text => codec::utf8(bytes).map(|text| Some(Decoded::of(Datum::Text(text)))),
            Reader::Bytes => Ok(Some(Decoded::of(Datum::Bytes(bytes)))),
            Reader::Json { by_member } => shape.json(bytes, *by_member, arena),
            Reader::Csv { delimiter } => {
                let row = csv(bytes, *delimiter, &shape.columns, arena);
                row.map(|row| Some(Decoded { row, unchanged: Vec::new() }))
            }
            Reader::Avro(reader, writers) => writers.of(bytes)?.and_then(|(writer, body)| {
                reader
                    .read(writer, body, arena)?
                    .map(|values| shape.row(&values, arena))
                    .transpose()
            }),
            Reader::Protobuf(reader, writers) => writers.of(bytes)?.and_then(|(writer, body)| {
                shape.row(&reader.read(writer, body, arena)?, arena).map(Some)
            }),
        })
    }
}

impl Shape {
    fn row<'a>(&self, values: &[Value<'a>], arena: &'a Arena) -> Result<Decoded> {
        let replaces = matches!(self.part, Part::Value(Envelope::Upsert | Envelope::Debezium));
        let mut decoded = Decoded::default();
        for (at, (value, column)) in values.iter().zip(&self.columns).enumerate() {
            if replaces && is_placeholder(value) {
                decoded.unchanged.push(at);
                decoded.row.push(Datum::Null);
            } else {
                value.push(&mut decoded.row, column, arena)?;
            }
        }
        Ok(decoded)
    }

    fn json(&self, bytes: &[u8], by_member: bool, arena: &Arena) -> Result<Option<Decoded>> {
        let json = jsonb::parse(codec::utf8(bytes)?, arena)?;
        let is_change = self.part == Part::Value(Envelope::Debezium);
        let wants_payload = match self.part {
            Part::Key => self.knows_connect,
            // A table with no other columns than these holds the wrapper itself.
            Part::Value(_) => {
                by_member
                    && self.columns.iter().any(|it| !["schema", "payload"].contains(&&*it.name))
            }
        };
        let is_wrapped = wants_payload && unwrap(json).is_some();
        let document = match (is_change, is_wrapped) {
            (true, _) => Document::after(json)?,
            (false, true) => Document::unwrapped(json),
            (false, false) => Document::plain(json),
        };
        match document.json.value() {
            Json::Null if is_change || is_wrapped => Ok(None),
            Json::Object(_) if by_member => {
                let values = self.columns.iter().map(|column| document.column(column, arena));
                self.row(&values.collect::<Result<Vec<_>>>()?, arena).map(Some)
            }
            _ if by_member => Err(error!(DATA_EXCEPTION, "the JSON is not an object")),
            Json::Object(members)
                if is_change && members.clone().any(|it| is_json_placeholder(it.1)) =>
            {
                Ok(Some(Decoded { unchanged: vec![0], ..Decoded::of(Datum::Jsonb(document.json)) }))
            }
            _ => Ok(Some(Decoded::of(Datum::Jsonb(document.json)))),
        }
    }
}

fn csv(bytes: &[u8], delimiter: u8, columns: &[Column], arena: &Arena) -> Result<Row> {
    let mut row = Row::default();
    for (field, column) in
        freshet_files::csv::read_message(bytes, delimiter, columns.len())?.iter().zip(columns)
    {
        match field {
            Some(text) => push_text(&mut row, text, column, arena)?,
            None => row.push(Datum::Null),
        }
    }
    Ok(row)
}
