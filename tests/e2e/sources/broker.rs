//! librdkafka's own broker, which speaks Kafka's protocol on loopback, and a small schema registry.

mod registry;
pub mod relay;

use std::ffi::CString;
use std::net::SocketAddr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer as _};
use rdkafka::types::{RDKafkaMockCluster, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use self::registry::Registry;

pub struct Broker {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    pub registry: Registry,
    /// It owns the cluster, and has the handle for the calls that `rdkafka` lacks.
    host: Box<BaseProducer>,
}

pub struct Producer(pub BaseProducer);

impl Producer {
    pub fn send(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let mut record =
            BaseRecord::<[u8], [u8]>::to(topic).partition(partition).timestamp(86_400_000);
        (record.key, record.payload) = (key, value);
        self.deliver(record);
    }

    /// To the first partition of the topic `t`.
    pub fn send_at(&self, millis: i64, value: &str, headers: &[(&str, Option<&[u8]>)]) {
        let add =
            |all: OwnedHeaders, (key, value): &(&str, _)| all.insert(Header { key, value: *value });
        let record = BaseRecord::to("t").partition(0).timestamp(millis).payload(value.as_bytes());
        self.deliver(record.headers(headers.iter().fold(OwnedHeaders::new(), add)));
    }

    /// To the topic `t`, after a schema's id.
    pub fn send_framed(&self, key: Option<&str>, id: u32, body: &[u8]) {
        self.send(
            "t",
            0,
            key.map(str::as_bytes),
            Some(&[&[0], &id.to_be_bytes()[..], body].concat()),
        );
    }

    fn deliver(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.0.send(record).map_err(|(error, _)| error).unwrap();
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(1));
        }
    }
}

#[expect(unsafe_code, reason = "these calls have only a C interface")]
impl Broker {
    /// With these topics, each with its number of partitions.
    pub fn start(topics: &[(&str, i32)]) -> Broker {
        let host = ClientConfig::new().set("test.mock.num.brokers", "1").create();
        let host: Box<BaseProducer> = Box::new(host.unwrap());
        // SAFETY: the box is dropped after the cluster.
        let cluster = unsafe { &*std::ptr::from_ref(&*host) }.client().mock_cluster().unwrap();
        topics.iter().for_each(|(name, count)| cluster.create_topic(name, *count, 1).unwrap());
        Broker { cluster, registry: Registry::start(), host }
    }

    fn handle(&self) -> *mut RDKafkaMockCluster {
        // SAFETY: the client is alive.
        unsafe { c::rd_kafka_handle_mock_cluster(self.host.client().native_ptr()) }
    }

    /// Deletes it, and creates it with one partition.
    pub fn recreate(&self, topic: &str) {
        let name = CString::new(topic).unwrap();
        // SAFETY: the name is copied.
        let code = unsafe { c::rd_kafka_mock_topic_delete(self.handle(), name.as_ptr()) };
        assert_eq!(code, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
        self.cluster.create_topic(topic, 1, 1).unwrap();
    }

    /// As retention does.
    pub fn expire(&self, topic: &str, partition: i32, before: i64) {
        let (handle, name) = (self.handle(), CString::new(topic).unwrap());
        // SAFETY: the name is copied.
        let code = unsafe {
            c::rd_kafka_mock_partition_delete_records(handle, name.as_ptr(), partition, before)
        };
        assert_eq!(code, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    }

    /// Has it send its clients to this port of `localhost`.
    pub fn advertise(&self, port: u16) {
        // SAFETY: the name is copied.
        unsafe {
            c::rd_kafka_mock_broker_set_host_port(
                self.handle(),
                1,
                c"localhost".as_ptr(),
                port.into(),
            )
        }
    }
}

impl Broker {
    pub fn address(&self) -> SocketAddr {
        self.cluster.bootstrap_servers().parse().unwrap()
    }

    /// Creates the connections `kafka` and `registry`.
    pub fn connections(&self) -> String {
        format!(
            "CREATE CONNECTION kafka TO KAFKA (BROKER '{}'); CREATE CONNECTION registry TO SCHEMA REGISTRY (URL 'http://{}')",
            self.address(),
            self.registry.address
        )
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers());
        config
    }

    pub fn producer(&self) -> Producer {
        Producer(self.config().set("linger.ms", "0").create().unwrap())
    }

    /// All that a topic of one partition has now.
    pub fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = self.config().set("group.id", "test").create().unwrap();
        let (_, end) = consumer.fetch_watermarks(topic, 0, Duration::from_secs(60)).unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(topic, 0, Offset::Offset(0)).unwrap();
        consumer.assign(&partitions).unwrap();
        consumer.iter().take(end as usize).map(|record| record.unwrap().detach()).collect()
    }
}

/// The `_time` of a sink's message.
pub fn time_of(record: &OwnedMessage) -> u64 {
    let header = record.headers().unwrap().iter().find(|header| header.key == "_time").unwrap();
    str::from_utf8(header.value.unwrap()).unwrap().parse().unwrap()
}
