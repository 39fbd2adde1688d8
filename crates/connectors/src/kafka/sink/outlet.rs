//! A sink's producer: from the updates of one key at one time to messages.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use freshet_catalog::source::{Envelope, Sink};
use freshet_repr::jsonb::Value as Json;
use freshet_repr::{
    Datum, Diff, Error, Interrupt, Result, Row, Time, TimeZone, Type, codec, error,
};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};

use super::Delivery;
use crate::kafka::encode::Encoder;
use crate::kafka::{config, failed};
use crate::rows::pick;
use freshet_repr::jsonb::input::text_of;

/// Kafka's default limit for a batch of messages is just above this.
pub const BATCH_BYTES: usize = 1_000_000;
/// The next message waits while so many bytes are not acknowledged.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// An error shows so many characters of a key.
const SHOWN_KEY: usize = 200;

/// What an outlet's error means for the next attempt.
#[derive(Clone, Copy)]
pub enum Setback {
    Passing,
    /// The topic's limit is for whole batches, so smaller ones may pass.
    BatchTooLarge,
    Final,
}

/// Goes along with a message, and comes back with its receipt.
#[derive(Clone)]
struct Label {
    key: Option<Row>,
    bytes: usize,
}

#[derive(Default)]
struct Receipts {
    first_failure: OnceLock<(KafkaError, Label)>,
    queued_bytes: AtomicUsize,
}

impl ClientContext for Receipts {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Label>;

    fn delivery(&self, receipt: &DeliveryResult<'_>, label: Box<Label>) {
        self.queued_bytes.fetch_sub(label.bytes, Ordering::Relaxed);
        if let Err((cause, _)) = receipt {
            self.first_failure.get_or_init(|| (cause.clone(), *label));
        }
    }
}

pub struct Outlet<'a> {
    sink: &'a Sink,
    producer: BaseProducer<Receipts>,
    key: Option<Encoder>,
    value: Encoder,
    batch_bytes: usize,
    interrupt: &'a Interrupt,
    pub setback: Cell<Setback>,
}

impl<'a> Outlet<'a> {
    pub fn open(
        Delivery { sink, kafka, registry, .. }: &'a Delivery,
        batch_bytes: usize,
        interrupt: &'a Interrupt,
    ) -> Result<Outlet<'a>> {
        let mut config = config(kafka);
        config.set("enable.idempotence", "true").set("message.timeout.ms", "30000");
        // The partitioner is that of Kafka's own clients.
        config.set("partitioner", "murmur2_random").set("batch.size", batch_bytes.to_string());
        // librdkafka's highest, so that the topic's own limit is the one that counts.
        config.set("message.max.bytes", "1000000000").set("queue.buffering.max.kbytes", "2097151");
        let producer: BaseProducer<_> =
            config.create_with_context(Receipts::default()).map_err(failed)?;
        producer
            .client()
            .fetch_metadata(Some(&sink.topic), Duration::from_secs(3))
            .map_err(failed)?;
        let (format, columns) = (&sink.value.format, &sink.value.columns);
        let encoder = |columns, is_change, part| {
            Encoder::new(format, columns, is_change, (registry, &format!("{}-{part}", sink.topic)))
        };
        let key_columns = Vec::from_iter(sink.key.iter().map(|column| columns[*column].clone()));
        let key = (!sink.key.is_empty()).then(|| encoder(key_columns, false, "key")).transpose()?;
        let value = encoder(columns.clone(), sink.envelope == Envelope::Debezium, "value")?;
        let setback = Cell::new(Setback::Passing);
        Ok(Outlet { sink, producer, key, value, batch_bytes, interrupt, setback })
    }

    /// Rows that have the same are sent together.
    pub fn grouping_key(&self, row: &Row) -> Row {
        self.key_of(row).unwrap_or_else(|| row.clone())
    }

    fn key_of(&self, row: &Row) -> Option<Row> {
        self.key.is_some().then(|| pick(row.as_ref(), &self.sink.key))
    }

    fn give_up(&self, cause: Error) -> Error {
        self.setback.set(Setback::Final);
        cause
    }

    pub fn send(&self, rows: &BTreeMap<Row, Diff>, time: Time) -> Result<()> {
        let copies = |sign: Diff| {
            rows.iter().flat_map(move |(row, diff)| {
                std::iter::repeat_n(row, (diff * sign).max(0) as usize)
            })
        };
        let (mut before, mut after) = (copies(-1), copies(1));
        let produce = |row: &Row, value: Result<_>| self.produce(row, Some(value?), time);
        if self.sink.envelope == Envelope::None {
            if !self.sink.ignores_deletes && before.next().is_some() {
                let cause =
                    error!(CHECK_VIOLATION, "a row was deleted or updated under ENVELOPE NONE");
                let hint =
                    "Create the sink anew, with another envelope or WITH (IGNORE DELETES = true).";
                return Err(self.give_up(cause.with_hint(hint)));
            }
            return after.try_for_each(|row| produce(row, self.value.row(row)));
        } else if self.key.is_none() {
            before.try_for_each(|row| produce(row, self.value.change(Some(row), None)))?;
            return after.try_for_each(|row| produce(row, self.value.change(None, Some(row))));
        }
        let (old, new) = (before.next(), after.next());
        let Some(row) = new.or(old) else { return Ok(()) };
        if before.next().or(after.next()).is_some() {
            let cause =
                error!(UNIQUE_VIOLATION, "several rows have the same values in the sink's key");
            return Err(
                self.give_up(cause.with_hint("Create the sink anew, with a KEY that is unique."))
            );
        }
        match (self.sink.envelope, new) {
            (Envelope::Debezium, _) => produce(row, self.value.change(old, new)),
            (Envelope::Upsert | Envelope::None, Some(new)) => produce(new, self.value.row(new)),
            (Envelope::Upsert | Envelope::None, None) => self.produce(row, None, time),
        }
    }

    fn headers(&self, row: &Row, time: Time) -> Result<OwnedHeaders> {
        let mut headers = OwnedHeaders::new();
        if let Some(Datum::Jsonb(json)) = self.sink.headers.and_then(|at| row.iter().nth(at)) {
            let Json::Object(members) = json.value() else {
                let cause = error!(DATATYPE_MISMATCH, "the HEADERS of a row are not a JSON object");
                return Err(self.give_up(cause));
            };
            for (key, value) in members {
                let value =
                    (!matches!(value.value(), Json::Null)).then(|| text_of(value, &Type::Text));
                headers = headers.insert(Header { key, value: value.as_ref() });
            }
        }
        Ok(headers.insert(Header { key: "_time", value: Some(&time.to_string()) }))
    }

    /// `row` gives the key and the headers.
    fn produce(&self, row: &Row, value: Option<Vec<u8>>, time: Time) -> Result<()> {
        let (receipts, key) = (self.producer.context(), self.key_of(row));
        let encoded =
            self.key.as_ref().zip(key.as_ref()).map(|(it, key)| it.row(key)).transpose()?;
        let bytes = encoded.iter().chain(&value).map(Vec::len).sum();
        let label = Box::new(Label { key, bytes });
        let mut record = BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.sink.topic, label)
            .headers(self.headers(row, time)?);
        (record.key, record.payload) = (encoded.as_deref(), value.as_deref());
        loop {
            self.check()?;
            if receipts.queued_bytes.load(Ordering::Relaxed) < MAX_QUEUED_BYTES {
                record = match self.producer.send(record) {
                    Ok(()) => break,
                    Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record)) => {
                        record
                    }
                    Err((cause, record)) => {
                        return Err(self.refusal(cause, &record.delivery_opaque));
                    }
                };
            }
            self.producer.poll(Duration::from_millis(2));
        }
        // Receipts come only while this thread polls.
        receipts.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn refusal(&self, cause: KafkaError, Label { key, bytes }: &Label) -> Error {
        use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
        if !matches!(cause.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge)) {
            return failed(cause);
        } else if (*bytes).max(1) < self.batch_bytes {
            self.setback.set(Setback::BatchTooLarge);
            return failed(cause);
        }
        let (topic, key) = (&self.sink.topic, key.as_ref().map(|key| self.shown(key)));
        let key = key.map(|key| format!(" for the key {key}")).unwrap_or_default();
        let cause = error!(
            PROGRAM_LIMIT_EXCEEDED,
            "topic \"{topic}\" refuses a message of {bytes} bytes{key}"
        );
        self.give_up(
            cause.with_hint("Raise the topic's max.message.bytes, and create the sink anew."),
        )
    }

    fn shown(&self, key: &Row) -> String {
        let columns = self.sink.key.iter().map(|at| self.sink.value.columns[*at].clone());
        let (ty, mut text) = (Type::Record(columns.collect()), String::new());
        let _ =
            codec::write_text(Datum::Record(key.as_ref()), &ty, &TimeZone::default(), &mut text);
        text.chars().take(SHOWN_KEY).collect()
    }

    fn check(&self) -> Result<()> {
        match self.producer.context().first_failure.get() {
            Some((cause, label)) => Err(self.refusal(cause.clone(), label)),
            None => self.interrupt.check(),
        }
    }

    /// Takes the receipts that have come.
    pub fn poll(&self) -> Result<()> {
        self.producer.poll(Duration::ZERO);
        self.check()
    }

    /// Waits until all that has been sent is acknowledged.
    pub fn flush(&self) -> Result<()> {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(Duration::from_millis(2));
            self.check()?;
        }
        self.check()
    }
}
