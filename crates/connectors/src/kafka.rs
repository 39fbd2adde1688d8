//! Kafka topics as sources and sinks.
//!
//! A record passes from [`topic`] through [`source`] and [`recipients`] to each table's [`records`].
//! There [`decode`] has its format's module make [`value`]s of its bytes, and those a row.

mod avro;
mod connect;
mod decode;
mod encode;
mod lag;
mod logical;
mod native;
mod outdated;
mod protobuf;
mod recipients;
mod records;
mod registry;
mod rejection;
mod retention;
mod sink;
mod source;
mod toast;
mod topic;
mod value;

use freshet_catalog::Access;
use freshet_repr::{Error, error};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

pub use self::decode::latest_encoding;
pub use self::outdated::OutdatedKeys;
pub use self::rejection::Rejection;
pub use self::sink::{Delivery, Progress, deliver};
pub use self::source::consume;

fn config(access: &Access) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("client.id", "freshet").set_log_level(RDKafkaLogLevel::Emerg);
    // Starting over from the first brokers would go on without a pause while they are down.
    config.set("metadata.recovery.strategy", "none");
    for (option, property) in [
        ("broker", "bootstrap.servers"),
        ("security protocol", "security.protocol"),
        ("sasl mechanisms", "sasl.mechanisms"),
        ("sasl username", "sasl.username"),
        ("sasl password", "sasl.password"),
        ("ssl certificate authority", "ssl.ca.pem"),
        ("ssl certificate", "ssl.certificate.pem"),
        ("ssl key", "ssl.key.pem"),
    ] {
        access.get(option).map(|value| config.set(property, value));
    }
    config
}

fn failed(cause: KafkaError) -> Error {
    match cause {
        // The value may be a secret.
        KafkaError::ClientConfig(_, _, property, _) => {
            error!(INVALID_PARAMETER_VALUE, "Kafka refuses the value for {property}")
        }
        cause => error!(CONNECTION_FAILURE, "Kafka: {cause}"),
    }
}
