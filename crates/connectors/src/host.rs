//! What a source or sink needs of the server, and how it is kept going.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::{Error, Interrupt, Result, Time};
use freshet_storage::{Shard, TableWrite};
use parking_lot::Mutex;

use crate::intake::Intake;
use crate::ledger::Note;

/// The wait after a failure doubles from the first to the last.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub trait Host: Send + Sync {
    /// Makes each step a commit with a time of its own, all in one durable write. The `loaded`
    /// tables can be read from the last step on.
    fn commit(&self, steps: Vec<Vec<TableWrite>>, loaded: Vec<Arc<Shard>>) -> Result<()>;
    fn new_stamp(&self) -> Time;
    fn new_row_id(&self) -> Result<i64>;
    fn ledger(&self) -> &Arc<Shard>;
    fn scratch_folder(&self) -> &Path;
    /// `owner` is the shard of a source or of one of its tables, or the id of a sink.
    fn set_failure(&self, owner: u64, cause: Error);
    fn failure(&self, owner: u64) -> Option<Error>;
}

#[derive(Clone, Default)]
pub enum Health {
    #[default]
    Starting,
    Running,
    /// It goes on trying.
    Stalled(Error),
}

/// One source or sink at work. The server may give it another `spec` at any time.
pub struct Task<S> {
    pub host: Arc<dyn Host>,
    /// What it keeps its notes under.
    pub owner: u64,
    pub spec: Mutex<Arc<S>>,
    pub health: Mutex<Health>,
    pub interrupt: Interrupt,
}

pub fn pause(time: Duration, interrupt: &Interrupt) -> Result<()> {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        interrupt.check()?;
        std::thread::sleep(left.min(Interrupt::POLL));
    }
    interrupt.check()
}

impl<S> Task<S> {
    pub fn new(host: Arc<dyn Host>, owner: u64, spec: S) -> Task<S> {
        let (health, interrupt) = Default::default();
        Task { host, owner, spec: Mutex::new(Arc::new(spec)), health, interrupt }
    }

    pub fn spec(&self) -> Arc<S> {
        Arc::clone(&self.spec.lock())
    }

    pub(crate) fn set_running(&self) {
        *self.health.lock() = Health::Running;
    }

    pub(crate) fn stall(&self, cause: Error) {
        let mut health = self.health.lock();
        if !matches!(&*health, Health::Stalled(known) if *known == cause) {
            tracing::warn!(id = self.owner, %cause, "a source or sink has stalled");
        }
        *health = Health::Stalled(cause);
    }

    /// Gives up on `owner` for good.
    pub(crate) fn fail(&self, owner: u64, cause: Error) -> Result<()> {
        if self.host.failure(owner).is_some() {
            return Ok(());
        }
        tracing::error!(id = owner, %cause, "a source, one of its tables or a sink has failed");
        self.host.set_failure(owner, cause.clone());
        let mut intake = Intake::new(&*self.host);
        intake.set_note(owner, Note::Failure, &cause)?;
        intake.commit()
    }

    /// Runs `attempt` until the task is stopped or has failed. `Ok` asks for a start at once.
    pub(crate) fn keep_trying(&self, mut attempt: impl FnMut() -> Result<()>) {
        let mut wait = FIRST_RETRY;
        while self.interrupt.check().is_ok() && self.host.failure(self.owner).is_none() {
            let started = Instant::now();
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut attempt));
            let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("a connector panicked")));
            if let (Err(cause), Ok(())) = (outcome, self.interrupt.check()) {
                self.stall(cause);
                wait = if started.elapsed() > 2 * LAST_RETRY {
                    FIRST_RETRY
                } else {
                    LAST_RETRY.min(2 * wait)
                };
                let _ = pause(wait, &self.interrupt);
            }
        }
    }
}
