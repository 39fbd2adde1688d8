//! A sink's producer: from the updates of one key at one time to messages.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use freshet_catalog::source::{Envelope, Sink};
use freshet_repr::{Diff, Interrupt, Result, Row, Time, error};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};

use super::Delivery;
use crate::kafka::encode::Encoder;
use crate::kafka::{config, failed};
use crate::rows::pick;

/// Keeps the first failure to deliver.
#[derive(Default)]
struct Receipts(OnceLock<KafkaError>);

impl ClientContext for Receipts {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, receipt: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, _)) = receipt {
            self.0.get_or_init(|| cause.clone());
        }
    }
}

pub struct Outlet<'a> {
    sink: &'a Sink,
    producer: BaseProducer<Receipts>,
    key: Option<Encoder>,
    value: Encoder,
    interrupt: &'a Interrupt,
}

impl<'a> Outlet<'a> {
    pub fn open(
        Delivery { sink, kafka, registry, .. }: &'a Delivery,
        interrupt: &'a Interrupt,
    ) -> Result<Outlet<'a>> {
        let mut config = config(kafka);
        config.set("enable.idempotence", "true").set("message.timeout.ms", "30000");
        // The partitioner is that of Kafka's own clients.
        config.set("partitioner", "murmur2_random").set("queue.buffering.max.kbytes", "32768");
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
        Ok(Outlet { sink, producer, key, value, interrupt })
    }

    /// Rows that have the same are sent together.
    pub fn grouping_key(&self, row: &Row) -> Row {
        if self.key.is_none() { row.clone() } else { pick(row.as_ref(), &self.sink.key) }
    }

    pub fn send(&self, rows: &BTreeMap<Row, Diff>, time: Time) -> Result<()> {
        let copies = |sign: Diff| {
            rows.iter().flat_map(move |(row, diff)| {
                std::iter::repeat_n(row, (diff * sign).max(0) as usize)
            })
        };
        let (mut before, mut after) = (copies(-1), copies(1));
        let Some(key) = &self.key else {
            before.try_for_each(|row| {
                self.produce(None, Some(self.value.change(Some(row), None)?), time)
            })?;
            return after.try_for_each(|row| {
                self.produce(None, Some(self.value.change(None, Some(row))?), time)
            });
        };
        let (old, new) = (before.next(), after.next());
        let Some(row) = new.or(old) else { return Ok(()) };
        if before.next().or(after.next()).is_some() {
            return Err(error!(
                UNIQUE_VIOLATION,
                "several rows have the same values in the sink's key"
            )
            .with_hint("Create the sink anew, with a KEY that is unique."));
        }
        let value = match self.sink.envelope {
            Envelope::Debezium => Some(self.value.change(old, new)?),
            _ => new.map(|row| self.value.row(row)).transpose()?,
        };
        self.produce(Some(key.row(&self.grouping_key(row))?), value, time)
    }

    fn produce(&self, key: Option<Vec<u8>>, value: Option<Vec<u8>>, time: Time) -> Result<()> {
        let headers =
            OwnedHeaders::new().insert(Header { key: "_time", value: Some(&time.to_string()) });
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.sink.topic).headers(headers);
        (record.key, record.payload) = (key.as_deref(), value.as_deref());
        loop {
            self.check()?;
            record = match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record)) => record,
                Err((cause, _)) => return Err(failed(cause)),
            };
            self.producer.poll(Duration::from_millis(2));
        }
    }

    fn check(&self) -> Result<()> {
        self.producer
            .context()
            .0
            .get()
            .cloned()
            .map_or_else(|| self.interrupt.check(), |cause| Err(failed(cause)))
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
