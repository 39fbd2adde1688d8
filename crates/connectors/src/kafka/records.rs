//! What a record does to a table, under the table's envelope.

use std::sync::Arc;

use freshet_catalog::source::{Envelope, Export, Field, TopicLayout};
use freshet_repr::datetime::check_timestamp;
use freshet_repr::{Datum, Error, Result, Row, RowRef, Time, error};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::avro::EPOCH_MICROS;
use super::decode::Decoder;
use crate::ledger::{self, Entry, REJECTIONS, section_prefix};
use crate::rows::{Group, append};
use crate::{Ingestion, SourceTable};

pub struct Recipient {
    table: Arc<SourceTable>,
    layout: TopicLayout,
    key: Option<Decoder>,
    value: Decoder,
}

/// A record that a table could not take.
pub struct Rejection {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl Rejection {
    /// Those of a table, at a time that the caller holds. `each` may fail to stop it.
    pub fn visit(
        ledger: &Arc<Shard>,
        table: u64,
        time: Time,
        mut each: impl FnMut(Rejection) -> Result<()>,
    ) -> Result<()> {
        let mut scan =
            ledger.scan_prefix(ReadAt::committed(time), section_prefix(ledger, table, REJECTIONS));
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for update in chunk {
                let entry = Entry::read(update.row.as_ref())?;
                let mut parts = RowRef::from_bytes(entry.value).iter();
                let mut next = || {
                    if let Some(Datum::Bytes(bytes)) = parts.next() {
                        Some(bytes.to_vec())
                    } else {
                        None
                    }
                };
                let reason = String::from_utf8_lossy(&next().unwrap_or_default()).replace('\0', "");
                let partition = entry.key.try_into().map_or(-1, i32::from_be_bytes);
                each(Rejection {
                    partition,
                    offset: entry.serial,
                    reason,
                    key: next(),
                    value: next(),
                })?;
            }
        }
        Ok(())
    }
}

impl Recipient {
    pub fn new(table: &Arc<SourceTable>, spec: &Ingestion) -> Result<Recipient> {
        let Export::Topic(layout) = &table.export else {
            return Err(Error::internal("a table of a Kafka source has no format"));
        };
        let key =
            layout.key.as_ref().map(|key| Decoder::new(key, false, &spec.accesses)).transpose()?;
        let value =
            Decoder::new(&layout.value, layout.envelope == Envelope::Debezium, &spec.accesses)?;
        Ok(Recipient { table: Arc::clone(table), layout: TopicLayout::clone(layout), key, value })
    }

    pub fn take(&mut self, record: &BorrowedMessage<'_>, intake: &mut Intake<'_>) -> Result<()> {
        let key = self
            .key
            .as_mut()
            .zip(record.key())
            .map(|(decoder, bytes)| decoder.decode(bytes))
            .transpose()?;
        let value = record.payload().map(|bytes| self.value.decode(bytes)).transpose()?;
        let (key, value) = match self.check(key.unwrap_or(Ok(None)), value.unwrap_or(Ok(None))) {
            Ok(parts) => parts,
            Err(reason) => return self.reject(record, &reason, intake),
        };
        let row = value.map(|value| self.row(record, key.as_ref(), &value));
        let Some(key) = key.filter(|_| self.layout.envelope != Envelope::None) else {
            return row.map_or(Ok(()), |row| append(intake, &self.table, row).map(drop));
        };
        let group = Group { table: &self.table, number: None };
        group.take(intake, key.as_ref())?;
        row.map_or(Ok(()), |row| group.insert(intake, key.as_ref(), row, false).map(drop))
    }

    fn check(
        &self,
        key: Result<Option<Row>>,
        value: Result<Option<Row>>,
    ) -> Result<(Option<Row>, Option<Row>)> {
        let (key, value) =
            (key.map_err(|cause| error!(DATA_EXCEPTION, "its key: {cause}"))?, value?);
        let has_null = key.as_ref().is_some_and(|key| key.iter().any(|part| part.is_null()));
        match self.layout.envelope {
            Envelope::None if value.is_none() => Err(error!(DATA_EXCEPTION, "it has no value")),
            Envelope::None => Ok((key, value)),
            _ if key.is_none() => Err(error!(DATA_EXCEPTION, "it has no key")),
            _ if has_null && !self.table.key.is_empty() => {
                Err(error!(DATA_EXCEPTION, "a part of its key is null"))
            }
            _ => Ok((key, value)),
        }
    }

    fn row(&self, record: &BorrowedMessage<'_>, key: Option<&Row>, value: &Row) -> Row {
        let values = Vec::from_iter(value.iter());
        let datum = |field: &Field| match field {
            Field::Key(at) => key.and_then(|key| key.iter().nth(*at)),
            Field::Value(at) => values.get(*at).copied(),
            Field::Partition => Some(Datum::Int(record.partition().into())),
            Field::Offset => Some(Datum::Int(record.offset())),
            Field::Timestamp => {
                let micros =
                    i128::from(record.timestamp().to_millis()?) * 1000 - i128::from(EPOCH_MICROS);
                check_timestamp(micros).ok().map(Datum::Timestamp)
            }
        };
        Row::pack(self.layout.fields.iter().map(|field| datum(field).unwrap_or(Datum::Null)))
    }

    fn reject(
        &self,
        record: &BorrowedMessage<'_>,
        reason: &Error,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        let reason = reason
            .detail
            .as_ref()
            .map_or(reason.to_string(), |detail| format!("{reason}: {detail}"));
        let parts = [Some(reason.as_bytes()), record.key(), record.payload()];
        let value = Row::pack(parts.map(|part| part.map_or(Datum::Null, Datum::Bytes)));
        let (owner, key) = (self.table.owner(), &record.partition().to_be_bytes());
        ledger::put_entry(
            intake,
            &Entry {
                owner,
                section: REJECTIONS,
                key,
                serial: record.offset(),
                value: value.bytes(),
            },
        )
    }
}
