//! Reading a topic. Its offsets are kept here, with the rows, and never in Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::{Datum, Interrupt, Result, Row, bail, error};
use freshet_table::{Intake, newest_rows};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::records::Recipient;
use super::{config, failed};
use crate::{Ingestion, SourceTable, Task};

/// How long one request to a broker may take.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often new partitions are looked for.
const DISCOVERY: Duration = Duration::from_secs(2);
/// Records gather for this long at most before they are committed.
const GATHERING: Duration = Duration::from_millis(50);

/// The next offset of each partition.
type Offsets = BTreeMap<i32, i64>;

/// Errors come back through calls, and are logged once.
struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

struct Topic<'a> {
    name: &'a str,
    consumer: BaseConsumer<Quiet>,
}

impl<'a> Topic<'a> {
    fn open(name: &'a str, spec: &Ingestion) -> Result<Topic<'a>> {
        let mut config = config(&spec.access());
        config
            .set("group.id", "freshet")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "error").set("isolation.level", "read_committed");
        config
            .set("enable.partition.eof", "true")
            .set("check.crcs", "true")
            .set("fetch.wait.max.ms", "20");
        config.set("queued.max.messages.kbytes", "16384").set("fetch.queue.backoff.ms", "10");
        Ok(Topic { name, consumer: config.create_with_context(Quiet).map_err(failed)? })
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        let metadata = self.consumer.fetch_metadata(Some(self.name), PATIENCE).map_err(failed)?;
        let topic = metadata.topics().first().filter(|topic| topic.error().is_none());
        let Some(topic) = topic else {
            bail!(UNDEFINED_OBJECT, "topic \"{}\" does not exist, or may not be read", self.name)
        };
        Ok(topic.partitions().iter().map(|partition| partition.id()).collect())
    }

    /// The first offset and the next.
    fn bounds(&self, partition: i32) -> Result<(i64, i64)> {
        self.consumer.fetch_watermarks(self.name, partition, PATIENCE).map_err(failed)
    }

    fn read_from(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(self.name, partition, offset).map_err(failed)?;
        }
        self.consumer.incremental_assign(&list).map_err(failed)
    }
}

fn position_rows(offsets: &Offsets) -> Vec<Row> {
    offsets
        .iter()
        .map(|(partition, offset)| {
            Row::pack([Datum::Int((*partition).into()), Datum::Int(*offset)])
        })
        .collect()
}

fn stored_offsets(spec: &Ingestion) -> Result<Offsets> {
    let pair = |row: &Row| match Vec::from_iter(row.iter())[..] {
        [Datum::Int(partition), Datum::Int(offset)] => Some((partition as i32, offset)),
        _ => None,
    };
    Ok(newest_rows(&spec.progress)?.iter().filter_map(pair).collect())
}

fn recipients(tables: &[Arc<SourceTable>], spec: &Ingestion) -> Result<Vec<Recipient>> {
    tables.iter().map(|table| Recipient::new(table, spec)).collect()
}

/// Returns once the source has failed, or has other tables or connections.
pub fn consume(task: &Task<Ingestion>, name: &str) -> Result<()> {
    let (spec, intake) = (task.spec(), &mut Intake::new(&*task.host));
    let (topic, mut offsets) = (Topic::open(name, &spec)?, stored_offsets(&spec)?);
    let (loaded, new) = task.tables(&spec);
    if loaded.is_empty() {
        for partition in topic.partitions()? {
            offsets.insert(partition, topic.bounds(partition)?.1);
        }
    }
    if !new.is_empty() {
        load(
            &Topic::open(name, &spec)?,
            &offsets,
            recipients(&new, &spec)?,
            intake,
            &task.interrupt,
        )?;
    }
    intake.seal_at(&spec.progress, position_rows(&offsets))?;
    intake.commit_loaded(new.iter().map(|table| Arc::clone(&table.shard)))?;

    let mut recipients = recipients(&[loaded, new].concat(), &spec)?;
    topic.read_from(
        offsets.iter().map(|(partition, offset)| (*partition, Offset::Offset(*offset))),
    )?;
    let mut next_discovery = Instant::now();
    while spec.is_like(&task.spec()) {
        task.interrupt.check()?;
        if Instant::now() >= next_discovery {
            for partition in topic.partitions()? {
                if let std::collections::btree_map::Entry::Vacant(entry) = offsets.entry(partition)
                {
                    topic.read_from([(
                        partition,
                        Offset::Offset(*entry.insert(topic.bounds(partition)?.0)),
                    )])?;
                }
            }
            next_discovery = Instant::now() + DISCOVERY;
            task.set_running();
        }
        let (before, mut deadline) = (offsets.clone(), None);
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match topic.consumer.poll(if deadline.is_some() {
                Duration::ZERO
            } else {
                Interrupt::POLL
            }) {
                Some(Ok(record)) => {
                    deadline.get_or_insert_with(|| Instant::now() + GATHERING);
                    recipients
                        .iter_mut()
                        .try_for_each(|recipient| recipient.take(&record, intake))?;
                    offsets.insert(record.partition(), record.offset() + 1);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {}
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange,
                ))) => {
                    let cause = error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "topic \"{name}\" no longer has the offset to read next"
                    );
                    return task.fail(task.owner, cause.with_hint("Records have expired unread, or the topic is a new one. Create the source anew."));
                }
                Some(Err(cause)) => return Err(failed(cause)),
                None => break,
            }
        }
        if offsets != before {
            intake.seal_at(&spec.progress, position_rows(&offsets))?;
            intake.commit()?;
        }
    }
    Ok(())
}

/// Gives new tables all records before `ends`.
fn load(
    topic: &Topic<'_>,
    ends: &Offsets,
    mut recipients: Vec<Recipient>,
    intake: &mut Intake<'_>,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut unfinished: Offsets =
        ends.iter().filter(|(_, end)| **end > 0).map(|(it, end)| (*it, *end)).collect();
    topic.read_from(unfinished.keys().map(|partition| (*partition, Offset::Beginning)))?;
    while !unfinished.is_empty() {
        interrupt.check()?;
        match topic.consumer.poll(Interrupt::POLL) {
            Some(Ok(record)) => {
                let Some(end) = unfinished.get(&record.partition()).copied() else { continue };
                if record.offset() < end {
                    recipients
                        .iter_mut()
                        .try_for_each(|recipient| recipient.take(&record, intake))?;
                }
                unfinished.retain(|partition, _| {
                    *partition != record.partition() || record.offset() + 1 < end
                });
            }
            // The last offsets may be those of markers, or of records that have been compacted away.
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = unfinished.remove(&partition),
            Some(Err(cause)) => return Err(failed(cause)),
            None => {}
        }
    }
    Ok(())
}
