//! Sources and sinks, against a real PostgreSQL and librdkafka's broker.

pub mod broker;
mod kafka;
mod migration;
mod partitions;
mod pauses;
mod postgres;
mod postgres_faults;
pub mod postgres_login;
mod postgres_random;
mod postgres_schema;
mod postgres_silence;
mod postgres_waits;
mod secrets;
mod sinks;
