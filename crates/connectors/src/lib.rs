//! PostgreSQL replication, Kafka, files and load generators.

pub mod bookmarks;
pub mod files;
mod generator;
mod host;
mod ingestion;
mod json;
mod kafka;
pub mod ledger;
mod postgres;
mod progress;
mod rows;
mod tls;
mod upstreams;

pub use host::{Health, Host, Revision, Task, pause};
pub use ingestion::{Ingestion, SourceTable, ingest};
pub use kafka::{Delivery, Progress, Rejection, deliver};
pub use postgres::{disown_slots, drop_slot, seal_slot_notes};
pub use progress::{Copied, Lag, Mending, Refresh, SourceProgress};
pub use upstreams::Inquirer;

/// For reading files, whose schemas nest as deep as they like.
const STACK_SIZE: usize = freshet_repr::stack::FULL_SIZE;
pub use tls::provider as tls_provider;
