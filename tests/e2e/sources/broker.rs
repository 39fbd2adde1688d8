//! librdkafka's own broker, which speaks Kafka's protocol on loopback, and a small schema registry.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer as _};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

/// Each with its subject. A schema's id is its place.
type Schemas = Mutex<Vec<(String, String)>>;

pub struct Broker {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    schemas: Arc<Schemas>,
    registry: SocketAddr,
}

pub struct Producer(BaseProducer);

impl Producer {
    pub fn send(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let mut record =
            BaseRecord::<[u8], [u8]>::to(topic).partition(partition).timestamp(86_400_000);
        (record.key, record.payload) = (key, value);
        self.0.send(record).map_err(|(error, _)| error).unwrap();
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(1));
        }
    }
}

impl Broker {
    /// With these topics, each with its number of partitions.
    pub fn start(topics: &[(&str, i32)]) -> Broker {
        let cluster = MockCluster::new(1).unwrap();
        topics.iter().for_each(|(name, count)| cluster.create_topic(name, *count, 1).unwrap());
        let (listener, schemas) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Schemas>::default());
        let (registry, shared) = (listener.local_addr().unwrap(), Arc::clone(&schemas));
        std::thread::spawn(move || {
            listener.incoming().for_each(|it| _ = answer(it.unwrap(), &shared))
        });
        Broker { cluster, schemas, registry }
    }

    /// Creates the connections `kafka` and `registry`.
    pub fn connections(&self) -> String {
        format!(
            "CREATE CONNECTION kafka TO KAFKA (BROKER '{}'); CREATE CONNECTION registry TO SCHEMA REGISTRY (URL 'http://{}')",
            self.cluster.bootstrap_servers(),
            self.registry
        )
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers());
        config
    }

    pub fn producer(&self) -> Producer {
        Producer(self.config().set("linger.ms", "0").create().unwrap())
    }

    pub fn register(&self, subject: &str, schema: &Value) -> u32 {
        register(&self.schemas, subject, &schema.to_string())
    }

    pub fn schema(&self, id: u32) -> String {
        self.schemas.lock().unwrap()[id as usize].1.clone()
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

fn register(schemas: &Schemas, subject: &str, schema: &str) -> u32 {
    let mut schemas = schemas.lock().unwrap();
    schemas.push((subject.to_owned(), schema.to_owned()));
    schemas.len() as u32 - 1
}

fn answer(mut socket: TcpStream, schemas: &Schemas) -> anyhow::Result<()> {
    let mut reader = BufReader::new(&socket);
    let head = Vec::from_iter(
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let shown = |entry: &(String, String)| json!({ "schema": entry.1 });
    let found = match Vec::from_iter(
        head.first().into_iter().flat_map(|line| line.split([' ', '/'])),
    )[..]
    {
        ["GET", "", "schemas", "ids", id, ..] => {
            schemas.lock().unwrap().get(id.parse::<usize>()?).map(shown)
        }
        ["GET", "", "subjects", subject, "versions", "latest", ..] => {
            schemas.lock().unwrap().iter().rfind(|it| it.0 == subject).map(shown)
        }
        ["POST", "", "subjects", subject, "versions", ..] => {
            let body: Value = serde_json::from_slice(&body)?;
            body["schema"]
                .as_str()
                .map(|schema| json!({ "id": register(schemas, subject, schema) }))
        }
        _ => None,
    };
    let (status, body) =
        found.map_or(("404 Not Found", String::new()), |it| ("200 OK", it.to_string()));
    Ok(write!(
        socket,
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?)
}
