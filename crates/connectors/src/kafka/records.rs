//! What a record does to a table, under the table's envelope.
//!
//! Under `UPSERT`, the key `{"id": 1}` with the value `{"n": 5}` is first decoded to a [`Change`],
//! which touches nothing and may be tried again. Applying that takes the key's row out and puts the new one in.

use std::sync::Arc;

use freshet_catalog::source::{Envelope, Export, Field, TopicLayout};
use freshet_repr::{Arena, Datum, Error, Jsonb, Result, Row, Type, bail, codec, error, jsonb};
use freshet_table::Intake;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::decode::{Decoded, Decoder, Part};
use super::logical::{Logical, Unit};
use super::outdated::OutdatedKeys;
use super::rejection::reject;
use super::retention::{Retention, second_of};
use super::value::Value;
use super::{connect, native, toast};
use crate::ledger::{self, Note};
use crate::rows::{Group, append};
use crate::{Host, Ingestion, SourceTable};

pub struct Recipient {
    table: Arc<SourceTable>,
    layout: TopicLayout,
    key: Option<Decoder>,
    value: Decoder,
    pub retention: Option<Retention>,
    /// See [`Recipient::identity`].
    key_schema: Option<String>,
    outdated: OutdatedKeys,
    host: Arc<dyn Host>,
}

pub struct Change {
    key: Option<Row>,
    /// The table's row, with the numbers of its unchanged columns. A deletion has none.
    new: Result<Option<Decoded>>,
}

/// Why a record, or its value, cannot be read.
pub fn fault_of(change: &Result<Change>) -> Option<&Error> {
    change.as_ref().map_or_else(Some, |change| change.new.as_ref().err())
}

impl Recipient {
    pub fn new(
        table: &Arc<SourceTable>,
        spec: &Ingestion,
        host: &Arc<dyn Host>,
    ) -> Result<Recipient> {
        let Export::Topic(layout) = &table.export else {
            return Err(Error::internal("a table of a Kafka source has no format"));
        };
        let decoder = |encoding, part| Decoder::new(encoding, part, layout, &spec.accesses);
        let outdated = OutdatedKeys::load(host.ledger(), table.owner())?;
        outdated.announce(&**host);
        Ok(Recipient {
            table: Arc::clone(table),
            layout: TopicLayout::clone(layout),
            key: layout.key.as_ref().map(|key| decoder(key, Part::Key)).transpose()?,
            value: decoder(&layout.value, Part::Value(layout.envelope))?,
            retention: layout.retain_rows.map(|micros| Retention::new(table, micros)),
            key_schema: ledger::note(host.ledger(), table.owner(), Note::KeySchema)?,
            outdated,
            host: Arc::clone(host),
        })
    }

    /// Whether its row would be removed at once.
    pub fn is_too_old(&self, record: &BorrowedMessage<'_>) -> bool {
        self.retention
            .as_ref()
            .is_some_and(|it| it.is_due(second_of(record.timestamp().to_millis())))
    }

    /// The outer error is the registry's, and the inner the record's.
    pub fn decode(&mut self, record: &BorrowedMessage<'_>) -> Result<Result<Change>> {
        let key = match self.key.as_mut().zip(record.key()) {
            Some((decoder, bytes)) => decoder.decode(bytes)?,
            None => Ok(None),
        };
        let value = record.payload().map_or(Ok(Ok(None)), |bytes| self.value.decode(bytes))?;
        let key = key.map_err(|cause| Error::new(cause.state, format!("its key: {cause}")));
        Ok(key.and_then(|key| self.change(record, key.map(|key| key.row), value)))
    }

    fn change(
        &self,
        record: &BorrowedMessage<'_>,
        key: Option<Row>,
        value: Result<Option<Decoded>>,
    ) -> Result<Change> {
        match (self.layout.envelope, &key) {
            (Envelope::None, _) if matches!(value, Ok(None)) => {
                bail!(DATA_EXCEPTION, "it has no value")
            }
            (Envelope::None, _) => {}
            (Envelope::Upsert | Envelope::Debezium, None) => bail!(DATA_EXCEPTION, "it has no key"),
            (Envelope::Upsert | Envelope::Debezium, Some(key)) => {
                if !self.table.key.is_empty() && key.iter().any(|part| part.is_null()) {
                    bail!(DATA_EXCEPTION, "a part of its key is null")
                }
            }
        }
        let new = value.and_then(|it| it.map(|it| self.row(record, key.as_ref(), &it)).transpose());
        Ok(Change { key, new })
    }

    fn row(
        &self,
        record: &BorrowedMessage<'_>,
        key: Option<&Row>,
        value: &Decoded,
    ) -> Result<Decoded> {
        let (values, arena) = (Vec::from_iter(value.row.iter()), &Arena::new());
        let mut new = Decoded::default();
        for (place, field) in self.layout.fields.iter().enumerate() {
            let datum = match field {
                Field::Key(at) => key.and_then(|key| key.iter().nth(*at)),
                Field::Value(at) => {
                    new.unchanged.extend(value.unchanged.contains(at).then_some(place));
                    values.get(*at).copied()
                }
                Field::Partition => Some(Datum::Int(record.partition().into())),
                Field::Offset => Some(Datum::Int(record.offset())),
                Field::Timestamp => record.timestamp().to_millis().and_then(|millis| {
                    match Logical::Instant(Unit::Millis).read(Datum::Int(millis), arena) {
                        Ok(Value::Scalar(instant, _)) => Some(instant),
                        _ => None,
                    }
                }),
                Field::Headers => Some(Datum::Jsonb(all_headers(record, arena)?)),
                Field::Header { name, is_bytes } => header(record, name, *is_bytes)?,
            };
            new.row.push(datum.unwrap_or(Datum::Null));
        }
        Ok(new)
    }

    pub fn apply(
        &mut self,
        record: &BorrowedMessage<'_>,
        change: Result<Change>,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        match change {
            Ok(Change { key: Some(key), new }) if self.layout.envelope != Envelope::None => {
                self.replace(record, key, new, intake)
            }
            Err(reason) | Ok(Change { new: Err(reason), .. }) => {
                reject(self.table.owner(), record, &reason, intake)
            }
            Ok(Change { new: Ok(None), .. }) => Ok(()),
            Ok(Change { new: Ok(Some(new)), .. }) => {
                let id = append(intake, &self.table, new.row)?;
                let Some(retention) = &mut self.retention else { return Ok(()) };
                retention.add(second_of(record.timestamp().to_millis()), id, intake)
            }
        }
    }

    fn replace(
        &mut self,
        record: &BorrowedMessage<'_>,
        mut key: Row,
        mut new: Result<Option<Decoded>>,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        if let Some(identity) = self.identity(&key, intake)? {
            for new in new.iter_mut().flatten().filter(|_| !self.table.key.is_empty()) {
                new.row = Row::pack(identity.iter().chain(new.row.iter().skip(1)));
            }
            key = identity;
        }
        let group = Group { table: &self.table, number: None };
        let old = group.take(intake, key.as_ref())?;
        let row = new.and_then(|new| new.map(|new| self.completed(new, old.as_ref())).transpose());
        self.outdated.set(key.as_ref(), row.is_err(), &*self.host, intake)?;
        let row = match row {
            Ok(row) => row,
            Err(reason) => {
                reject(self.table.owner(), record, &reason, intake)?;
                // Without its row id.
                old.map(|old| Row::pack(old.iter().take(self.layout.fields.len())))
            }
        };
        row.map_or(Ok(()), |row| group.insert(intake, key.as_ref(), row, false).map(drop))
    }

    /// A table that does not know Connect has its rows under keys that are still wrapped. Each key gets
    /// the schema of the first one, so that a new schema does not make it another.
    fn identity(&mut self, key: &Row, intake: &mut Intake<'_>) -> Result<Option<Row>> {
        let wrapped = match Vec::from_iter(key.iter().take(2))[..] {
            [Datum::Jsonb(json)] if !self.layout.knows_connect => connect::unwrap(json),
            _ => None,
        };
        let Some((schema, payload)) = wrapped else { return Ok(None) };
        let Some(first) = &self.key_schema else {
            let first = self.key_schema.insert(schema.to_string());
            return ledger::put_note(intake, self.table.owner(), Note::KeySchema, first)
                .map(|()| None);
        };
        let arena = &Arena::new();
        let members = [("schema", jsonb::parse(first, arena)?), ("payload", payload)];
        Ok(Some(Row::pack([Datum::Jsonb(Jsonb::object(arena, members))])))
    }

    /// With the old row's values in the unchanged columns.
    fn completed(&self, Decoded { row, unchanged }: Decoded, old: Option<&Row>) -> Result<Row> {
        if unchanged.is_empty() {
            return Ok(row);
        }
        let (arena, mut values) = (&Arena::new(), Vec::from_iter(row.iter()));
        for place in unchanged {
            let old = old.and_then(|old| old.iter().nth(place));
            let Some(value) = old.and_then(|old| toast::restored(values[place], old, arena)) else {
                let name = &self.table.columns[place].name;
                bail!(
                    DATA_EXCEPTION,
                    "it leaves out column \"{name}\", and no earlier row has the value"
                )
            };
            values[place] = value;
        }
        Ok(Row::pack(values))
    }
}

/// Of several with one name, the last counts.
fn header<'a>(
    record: &'a BorrowedMessage<'_>,
    name: &str,
    is_bytes: bool,
) -> Result<Option<Datum<'a>>> {
    let found = native::headers(record).into_iter().rfind(|(own, _)| *own == name.as_bytes());
    let datum = |bytes| match is_bytes {
        true => Ok(Datum::Bytes(bytes)),
        false => codec::utf8(bytes)
            .map(Datum::Text)
            .map_err(|cause| error!(DATA_EXCEPTION, "header \"{name}\": {cause}")),
    };
    found.and_then(|(_, value)| value).map(datum).transpose()
}

/// What is not text is spelled as a `bytea`.
fn all_headers<'a>(record: &'a BorrowedMessage<'_>, arena: &'a Arena) -> Result<Jsonb<'a>> {
    let spelled = |bytes| -> &'a str {
        codec::utf8(bytes)
            .unwrap_or_else(|_| arena.alloc_str(&format!("\\x{}", hex::encode(bytes))))
    };
    let text = |bytes| Value::Scalar(Datum::Text(spelled(bytes)), Type::Text);
    let members = native::headers(record).into_iter();
    Value::Object(members.map(|(name, it)| (spelled(name), it.map_or(Value::Null, text))).collect())
        .to_json(arena)
}
