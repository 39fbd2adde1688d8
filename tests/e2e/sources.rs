//! Sources and sinks, against a real PostgreSQL and librdkafka's broker.

pub mod broker;
mod kafka;
mod migration;
mod partitions;
mod pauses;
mod postgres;
mod postgres_faults;
pub mod postgres_login;
mod secrets;
mod sinks;
