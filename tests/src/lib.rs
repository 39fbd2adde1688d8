//! End-to-end tests and benchmarks against the real binary.

pub mod bank;
pub mod bench;
pub mod churn;
mod client;
pub mod constraints;
pub mod corpus;
pub mod crash;
pub mod debian;
pub mod fault;
mod follower;
pub mod functions;
pub mod fuzz;
pub mod histories;
pub mod indexes;
pub mod migrations;
mod minio;
mod peer;
mod process;
pub mod random_queries;
mod replication;
mod server;
pub mod settings;
mod shape;
pub mod slt;
mod stage;
pub mod steady;
pub mod tpch;
mod waiting;
mod wire;
mod worker;

pub use client::{Answer, Endpoint, Sql, SqlError, TextRow, answer};
pub use follower::Follower;
pub use minio::Minio;
pub use peer::Postgres;
pub use process::Process;
pub use replication::{Replication, link_to, source_sql};
pub use server::Server;
pub use shape::{Http, Reply, Shape};
pub use stage::Staged;
pub use waiting::Waiting;
pub use wire::Wire;
pub use worker::Worker;

/// Asks until there is an answer. The end of the server's lifetime ends a wait in vain.
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = std::time::Instant::now() + 2 * settings::test_timeout();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(std::time::Instant::now() < deadline, "it has not happened");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Waits until `sql` has these rows, in any order.
#[track_caller]
pub fn await_rows(client: &mut postgres::Client, sql: &str, expected: &[impl AsRef<str>]) {
    let mut expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
    expected.sort_unstable();
    let deadline = std::time::Instant::now() + settings::test_timeout() / 2;
    loop {
        let rows = client.sorted_rows(sql);
        if rows == expected {
            return;
        }
        assert!(
            std::time::Instant::now() < deadline,
            "{sql}\nhas {:.3000}\nnot {:.3000}",
            rows.join(", "),
            expected.join(", ")
        );
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Calls `repeat` again and again on a thread of its own, for as long as `main` runs.
pub fn meanwhile<T>(mut repeat: impl FnMut() + Send, main: impl FnOnce() -> T) -> T {
    let (running, ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                repeat();
            }
        });
        let _running = running;
        main()
    })
}
