//! A consumer of one topic. It joins no group, and is told where to read.
//!
//! Asked for offset 70, a broker may begin with 100. Compaction may have removed those between, or the
//! broker may have skipped the rest of a batch, as `tansu` does. So reading begins a little earlier,
//! and further back until the first record is one that shows that nothing was left out.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_catalog::Access;
use freshet_repr::{Error, Result, SqlState, bail, error};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::{config, failed, native};

/// How long one request to a broker may take.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each attempt to find an overlap goes back so many times as far as the last.
const BACKOFF: i64 = 16;

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

/// Errors come back through calls, and are logged once.
struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

pub struct Topic<'a> {
    name: &'a str,
    consumer: BaseConsumer<Quiet>,
    /// The first offsets that are to be delivered.
    wanted: Offsets,
    /// The partitions that have yet to get there.
    approaches: BTreeMap<i32, Approach>,
}

struct Approach {
    from: i64,
    /// It never goes further back: the partition begins there, or has shown an overlap.
    floor: i64,
}

pub struct Description {
    pub partitions: Vec<i32>,
    pub id: Option<[i64; 2]>,
}

pub enum Event<'a> {
    Record(BorrowedMessage<'a>),
    /// This partition has no more for now.
    End(i32),
    /// Nothing new, but more may be waiting.
    Overlap,
}

/// Whether records are gone that were still to be read.
pub fn is_loss(cause: &Error) -> bool {
    cause.state == SqlState::UNDEFINED_FILE
}

pub fn loss(message: String) -> Error {
    Error::new(SqlState::UNDEFINED_FILE, message)
}

impl<'a> Topic<'a> {
    pub fn open(name: &'a str, access: &Access) -> Result<Topic<'a>> {
        let mut config = config(access);
        // librdkafka assigns no partitions without the name of a group.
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
        let consumer = config.create_with_context(Quiet).map_err(failed)?;
        Ok(Topic { name, consumer, wanted: Offsets::new(), approaches: BTreeMap::new() })
    }

    pub fn describe(&self) -> Result<Description> {
        let metadata = self.consumer.fetch_metadata(Some(self.name), PATIENCE).map_err(failed)?;
        let topic = metadata.topics().first().filter(|topic| topic.error().is_none());
        let Some(topic) = topic else {
            bail!(UNDEFINED_OBJECT, "topic \"{}\" does not exist, or may not be read", self.name)
        };
        // One that has to be up in any case.
        let leader = topic.partitions().iter().map(|it| it.leader()).find(|leader| *leader >= 0);
        let leader = leader
            .ok_or_else(|| error!(CONNECTION_FAILURE, "topic \"{}\" has no leader", self.name))?;
        Ok(Description {
            partitions: topic.partitions().iter().map(|partition| partition.id()).collect(),
            id: native::topic_id(self.consumer.client(), self.name, leader, PATIENCE)
                .map_err(failed)?,
        })
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(self.name, partition, offset).map_err(failed)?;
        }
        Ok(list)
    }

    /// Asks each leader once, for the `Beginning`, the `End`, or the first record from a time on, in
    /// milliseconds. A partition without such a record is left out.
    pub fn look_up(
        &self,
        partitions: impl IntoIterator<Item = i32>,
        what: Offset,
    ) -> Result<Offsets> {
        let asked = self.list(partitions.into_iter().map(|partition| (partition, what)))?;
        if asked.count() == 0 {
            return Ok(Offsets::new());
        }
        let found = self.consumer.offsets_for_times(asked, PATIENCE).map_err(failed)?;
        found.elements().iter().try_for_each(|it| it.error()).map_err(failed)?;
        Ok(offsets_of(&found))
    }

    /// Adds partitions to those that are read.
    pub fn read_from(&mut self, mut offsets: Offsets) -> Result<()> {
        self.wanted.extend(&offsets);
        for (partition, first) in self.look_up(offsets.keys().copied(), Offset::Beginning)? {
            if let Some(from) = offsets.get_mut(&partition).filter(|from| **from > first) {
                *from -= 1;
                self.approaches.insert(partition, Approach { from: *from, floor: first });
            }
        }
        let list = self.list(offsets.into_iter().map(|(it, from)| (it, Offset::Offset(from))))?;
        self.consumer.incremental_assign(&list).map_err(failed)
    }

    /// The offsets after what has been polled, the markers of transactions included. Those are never delivered.
    pub fn positions(&self) -> Result<Offsets> {
        let mut positions = offsets_of(&self.consumer.position().map_err(failed)?);
        positions.retain(|it, next| !self.approaches.contains_key(it) && *next > self.wanted[it]);
        Ok(positions)
    }

    pub fn poll(&mut self, wait: Duration) -> Result<Option<Event<'_>>> {
        use RDKafkaErrorCode::{AutoOffsetReset, GroupAuthorizationFailed, OffsetOutOfRange};
        let (partition, offset, event) = match self.consumer.poll(wait).transpose() {
            Ok(Some(record)) => (record.partition(), record.offset(), Event::Record(record)),
            Err(KafkaError::PartitionEOF(partition)) => {
                (partition, i64::MAX, Event::End(partition))
            }
            // librdkafka looks for the group's coordinator, which nothing here needs.
            Ok(None) | Err(KafkaError::MessageConsumption(GroupAuthorizationFailed)) => {
                return Ok(None);
            }
            Err(KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange)) => {
                return Err(self.out_of_range()?);
            }
            Err(cause) => return Err(failed(cause)),
        };
        let wanted = self.wanted[&partition];
        let Some(Approach { from, floor }) = self.approaches.remove(&partition) else {
            return Ok(Some(event));
        };
        let next = match event {
            Event::Record(_) if offset + 1 == wanted => None,
            Event::Record(_) if offset < wanted => {
                self.approaches.insert(partition, Approach { from, floor: from });
                None
            }
            _ if offset > wanted && from > floor => {
                let from = floor.max(wanted - (wanted - from).saturating_mul(BACKOFF));
                self.approaches.insert(partition, Approach { from, floor });
                Some(from)
            }
            // Only the broker can tell whether the log reaches that far.
            Event::End(_) => Some(wanted),
            Event::Record(_) | Event::Overlap => return Ok(Some(event)),
        };
        if let Some(next) = next.map(Offset::Offset) {
            self.consumer.seek(self.name, partition, next, PATIENCE).map_err(failed)?;
        }
        Ok(Some(Event::Overlap))
    }

    /// It is no loss if only the overlap has expired.
    fn out_of_range(&self) -> Result<Error> {
        let message = format!("topic \"{}\" no longer has the offset to read next", self.name);
        let firsts = self.look_up(self.approaches.keys().copied(), Offset::Beginning)?;
        let is_overlap = |(it, first): (&i32, &i64)| self.approaches[it].from < *first;
        Ok(match firsts.iter().any(is_overlap) {
            true => Error::new(SqlState::CONNECTION_FAILURE, message),
            false => loss(message),
        })
    }
}

fn offsets_of(list: &TopicPartitionList) -> Offsets {
    let known = |partition, offset| {
        if let Offset::Offset(it) = offset { Some((partition, it)) } else { None }
    };
    list.elements().iter().filter_map(|it| known(it.partition(), it.offset())).collect()
}
