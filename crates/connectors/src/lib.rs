//! PostgreSQL replication, Kafka, files and load generators.

pub mod files;
mod generator;
mod host;
mod ingestion;
mod intake;
mod json;
mod kafka;
pub mod ledger;
mod postgres;
mod rows;
mod tls;
mod upstreams;

pub use host::{Health, Host, Task, pause};
pub use ingestion::{Ingestion, SourceTable, ingest};
pub use kafka::{Delivery, Progress, Rejection, deliver};
pub use postgres::drop_slot;
pub use upstreams::Inquirer;

/// Values nest, and are read recursively. Only the pages that are touched take memory.
pub const STACK_SIZE: usize = 256 << 20;
pub use tls::provider as tls_provider;
