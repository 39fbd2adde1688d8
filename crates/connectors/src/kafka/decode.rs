//! The key or the value of a record as a row.

use std::collections::BTreeMap;

use csv_core::{ReadFieldResult, ReaderBuilder};
use freshet_catalog::Access;
use freshet_catalog::source::{Encoding, Envelope, Format, TopicLayout};
use freshet_repr::jsonb::{self, Value as Json};
use freshet_repr::{Arena, Column, Datum, Error, ObjectId, Result, Row, bail, codec, error};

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
    Csv(Box<csv_core::Reader>),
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
            Format::Csv { delimiter } => {
                Reader::Csv(Box::new(ReaderBuilder::new().delimiter(*delimiter).build()))
            }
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
            Reader::Csv(reader) => {
                let row = csv(reader, bytes, &shape.columns, arena);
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

/// As in PostgreSQL, an empty field is NULL unless it is quoted.
fn csv(
    reader: &mut csv_core::Reader,
    mut bytes: &[u8],
    columns: &[Column],
    arena: &Arena,
) -> Result<Row> {
    if memchr::memchr_iter(b'"', bytes).count() % 2 == 1 {
        bail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field");
    }
    reader.reset();
    let (mut row, mut field) = (Row::default(), vec![0; bytes.len() + 1]);
    let (mut length, mut is_quoted, mut count) = (0, false, 0);
    loop {
        let (result, read, written) = reader.read_field(bytes, &mut field[length..]);
        is_quoted |= bytes[..read].contains(&b'"');
        (bytes, length) = (&bytes[read..], length + written);
        let is_last = match result {
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => continue,
            ReadFieldResult::Field { record_end } => record_end,
            ReadFieldResult::End => true,
        };
        match columns.get(count) {
            Some(column) if is_quoted || length > 0 => {
                push_text(&mut row, codec::utf8(&field[..length])?, column, arena)?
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
