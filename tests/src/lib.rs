//! End-to-end tests and benchmarks against the real binary.

pub mod bank;
pub mod bench;
pub mod churn;
mod client;
pub mod corpus;
pub mod crash;
pub mod debian;
pub mod functions;
mod peer;
mod process;
pub mod random_queries;
mod server;
pub mod settings;
pub mod slt;
pub mod tpch;
mod wire;

pub use client::{Answer, Endpoint, Sql, SqlError, TextRow, answer};
pub use peer::Postgres;
pub use server::Server;
pub use wire::Wire;
