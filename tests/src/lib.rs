//! End-to-end tests and benchmarks against the real binary.

pub mod bank;
pub mod bench;
pub mod churn;
mod client;
pub mod constraints;
pub mod corpus;
pub mod crash;
pub mod debian;
pub mod functions;
pub mod histories;
pub mod migrations;
mod peer;
mod process;
pub mod random_queries;
mod server;
pub mod settings;
pub mod slt;
pub mod steady;
pub mod tpch;
mod wire;

pub use client::{Answer, Endpoint, Sql, SqlError, TextRow, answer};
pub use peer::Postgres;
pub use server::Server;
pub use wire::Wire;

/// Asks until there is an answer. The end of the server's lifetime ends a wait in vain.
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
