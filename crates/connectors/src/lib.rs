//! PostgreSQL replication, Kafka and load generators.

pub mod bookmarks;
mod generator;
mod host;
mod ingestion;
mod kafka;
pub mod ledger;
mod postgres;
mod progress;
mod rows;
mod upstreams;

pub use host::{Health, Host, Revision, Task, pause};
pub use ingestion::{Ingestion, SourceTable, ingest};
pub use kafka::{Delivery, OutdatedKeys, Progress, Rejection, deliver};
pub use postgres::{disown_slots, drop_slot, seal_slot_notes};
pub use progress::{Copied, Lag, Mending, Refresh, SourceProgress};
pub use upstreams::Inquirer;
