//! A statement that waits for a lock.

use std::thread::{self, JoinHandle};

use postgres::Client;

use crate::{Server, Sql, SqlError, eventually};

pub struct Waiting {
    pub process_id: String,
    thread: JoinHandle<Result<Vec<String>, SqlError>>,
}

impl Waiting {
    /// Runs `sql` in a session of its own, and returns once that waits for another.
    #[track_caller]
    pub fn start(server: &Server, sql: &str) -> Waiting {
        Waiting::start_on(server, server.connect(), sql)
    }

    #[track_caller]
    pub fn start_on(server: &Server, mut client: Client, sql: &str) -> Waiting {
        let (process_id, text) = (client.row("SELECT pg_backend_pid()"), sql.to_owned());
        let (thread, watcher) =
            (thread::spawn(move || client.try_rows(&text)), &mut server.connect());
        let blockers = format!("SELECT pg_blocking_pids({process_id})");
        eventually(|| (thread.is_finished() || watcher.row(&blockers) != "{}").then_some(()));
        assert!(!thread.is_finished(), "{sql} did not wait: {:?}", thread.join().unwrap());
        Waiting { process_id, thread }
    }

    /// The rows of its last statement.
    pub fn finish(self) -> Result<Vec<String>, SqlError> {
        self.thread.join().expect("the client does not panic")
    }
}
