//! End-to-end tests and benchmarks against the real binary.

mod client;
mod peer;
mod process;
mod server;
pub mod settings;
pub mod slt;

pub use client::{Answer, Endpoint, Sql, SqlError, TextRow, answer};
pub use peer::Postgres;
pub use server::Server;
