//! A consumer of one topic. It joins no group, and is told where to read.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_catalog::Access;
use freshet_repr::{Error, Result, SqlState, bail, error};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::{config, failed, native};

/// How long one request to a broker may take.
const PATIENCE: Duration = Duration::from_secs(3);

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
}

pub struct Description {
    pub partitions: Vec<i32>,
    pub id: Option<[i64; 2]>,
}

pub enum Event<'a> {
    Record(BorrowedMessage<'a>),
    /// This partition has no more for now.
    End(i32),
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
        Ok(Topic { name, consumer: config.create_with_context(Quiet).map_err(failed)? })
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
        let found = self.consumer.offsets_for_times(asked, PATIENCE).map_err(failed)?;
        found.elements().iter().try_for_each(|it| it.error()).map_err(failed)?;
        Ok(offsets_of(&found))
    }

    pub fn read_from(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<()> {
        self.consumer.incremental_assign(&self.list(offsets)?).map_err(failed)
    }

    /// The offsets after what has been polled, the markers of transactions included. Those are never delivered.
    pub fn positions(&self) -> Result<Offsets> {
        self.consumer.position().map(|list| offsets_of(&list)).map_err(failed)
    }

    pub fn poll(&self, wait: Duration) -> Result<Option<Event<'_>>> {
        use RDKafkaErrorCode::{AutoOffsetReset, GroupAuthorizationFailed, OffsetOutOfRange};
        match self.consumer.poll(wait).transpose() {
            Ok(record) => Ok(record.map(Event::Record)),
            Err(KafkaError::PartitionEOF(partition)) => Ok(Some(Event::End(partition))),
            // librdkafka looks for the group's coordinator, which nothing here needs.
            Err(KafkaError::MessageConsumption(GroupAuthorizationFailed)) => Ok(None),
            Err(KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange)) => {
                Err(loss(format!("topic \"{}\" no longer has the offset to read next", self.name)))
            }
            Err(cause) => Err(failed(cause)),
        }
    }
}

fn offsets_of(list: &TopicPartitionList) -> Offsets {
    let known = |partition, offset| {
        if let Offset::Offset(it) = offset { Some((partition, it)) } else { None }
    };
    list.elements().iter().filter_map(|it| known(it.partition(), it.offset())).collect()
}
