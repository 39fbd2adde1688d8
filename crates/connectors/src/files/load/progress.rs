//! Telling the client, and `freshet_catalog.loads`, how far a load has come.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use freshet_connectors::files::{DueFile, Store};
use freshet_coordinator::{Coordinator, LoadProgress};
use freshet_repr::{Interrupt, Result, error};

use crate::client::{Client, Response, Severity};
use crate::retry::{Attempt, flush_notices};
use crate::session::Session;
use crate::transaction::Transaction;

const FIRST_NOTICE: Duration = Duration::from_secs(1);
const NEXT_NOTICE: Duration = Duration::from_secs(5);

pub struct Progress<'a> {
    coordinator: &'a Coordinator,
    process_id: i32,
    client: &'a mut dyn Client,
    attempt: &'a mut Option<Attempt>,
    interrupt: &'a Interrupt,
    store: &'a Store,
    state: LoadProgress,
    /// The rows and errors of the files that have ended.
    earlier: (u64, u64),
    /// `None` if the client wants none.
    next_notice: Option<Instant>,
}

impl<'a> Progress<'a> {
    /// It borrows the session, but for the transaction.
    pub fn of<'s: 'a>(
        session: &'s mut Session<'_>,
        table: &str,
        store: &'a Store,
        files: &[DueFile<'_>],
    ) -> Result<(Progress<'a>, &'s mut Transaction)> {
        store.bytes_read.store(0, Ordering::Relaxed);
        let (bytes, files) =
            ((0, files.iter().map(|due| due.file.size).sum()), (0, files.len() as u64));
        let wants_notices = session.settings.current().least_severity <= Severity::Notice;
        let progress = Progress {
            coordinator: session.coordinator,
            process_id: session.process_id,
            client: session.client,
            attempt: &mut session.attempt,
            interrupt: &session.interrupt,
            store,
            state: LoadProgress {
                table: table.to_owned(),
                files,
                bytes,
                ..LoadProgress::default()
            },
            earlier: (0, 0),
            next_notice: wants_notices.then(|| Instant::now() + FIRST_NOTICE),
        };
        Ok((progress, session.block.open()?))
    }

    pub fn begin_file(&mut self, path: &str) {
        path.clone_into(&mut self.state.file);
    }

    /// Those of the present file.
    pub fn set_counts(&mut self, rows: u64, errors: u64) {
        (self.state.rows, self.state.errors) = (self.earlier.0 + rows, self.earlier.1 + errors);
    }

    pub fn end_file(&mut self, rows: u64, errors: u64) {
        self.set_counts(rows, errors);
        (self.earlier, self.state.files.0) =
            ((self.state.rows, self.state.errors), self.state.files.0 + 1);
    }

    /// Fails if the load is to stop.
    pub fn tell(&mut self) -> Result<()> {
        self.state.bytes.0 = self.store.bytes_read.load(Ordering::Relaxed);
        self.coordinator.set_load(self.process_id, Some(self.state.clone()));
        if let Some(due) = self.next_notice.as_mut().filter(|due| Instant::now() >= **due) {
            *due = Instant::now() + NEXT_NOTICE;
            let LoadProgress { files: (done, all), bytes, rows, .. } = self.state;
            let notice = error!(
                SUCCESSFUL_COMPLETION,
                "loaded {rows} rows and {done} of {all} files; read {} of {} MB",
                bytes.0 / 1_000_000,
                bytes.1 / 1_000_000
            );
            self.client.send(Response::Report(Severity::Notice, &notice));
            flush_notices(self.attempt, self.client)
                .inspect_err(|_| self.interrupt.disconnect())?;
        }
        self.interrupt.check()
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.coordinator.set_load(self.process_id, None);
    }
}
