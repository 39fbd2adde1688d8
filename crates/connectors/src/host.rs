//! What a source or sink needs of the server, and how it is kept going.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::SealingKey;
use freshet_catalog::source::{Offer, Revising};
use freshet_repr::{Error, Interrupt, Result, Time};
use freshet_table::Committer;
use parking_lot::Mutex;

use crate::ledger::{self, Note};
use crate::{Ingestion, SourceProgress, SourceTable};

/// The wait after a failure doubles from the first to the last.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub trait Host: Committer + Send + Sync {
    fn sealing_key(&self) -> &SealingKey;
    /// `owner` is the shard of a source or of one of its tables, or the id of a sink.
    fn set_failure(&self, owner: u64, cause: Error);
    fn clear_failure(&self, owner: u64);
    fn failure(&self, owner: u64) -> Option<Error>;
    fn is_paused(&self, owner: u64) -> bool;
    /// Says that a source or sink has stalled at this time, or is no longer stalled. The time is
    /// 0 if it has not run since it was started.
    fn set_stalled(&self, owner: u64, since: Option<Time>);
    /// What the newest catalog asks of a source.
    fn ingestion(&self, owner: u64) -> Result<Option<Ingestion>>;
    /// Gets the table's next version ready, as upstream offers it now.
    fn revise(&self, table: &SourceTable, offer: &Offer, revising: Revising) -> Result<Revision>;
}

/// A change of the catalog that is not committed yet. Dropping it gives it up.
pub struct Revision {
    pub table: Arc<SourceTable>,
    pub notices: Vec<Error>,
    /// Its first commit makes the change too.
    pub committer: Box<dyn Committer>,
}

impl Revision {
    /// Commits it, unless rows have taken it along already.
    pub(crate) fn finish(&self) -> Result<()> {
        self.committer.commit(Vec::new(), Vec::new())
    }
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
    /// A cancel ends the present attempt, and a shutdown ends the task.
    pub interrupt: Interrupt,
    /// A sink leaves it as it is.
    pub progress: SourceProgress,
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
        let (health, interrupt, progress) = Default::default();
        Task { host, owner, spec: Mutex::new(Arc::new(spec)), health, interrupt, progress }
    }

    pub fn spec(&self) -> Arc<S> {
        Arc::clone(&self.spec.lock())
    }

    pub(crate) fn set_running(&self) {
        self.recover(Health::Running);
    }

    fn recover(&self, next: Health) {
        let mut health = self.health.lock();
        if let Health::Stalled(_) = std::mem::replace(&mut *health, next) {
            self.host.set_stalled(self.owner, None);
        }
    }

    pub(crate) fn stall(&self, cause: Error) {
        let mut health = self.health.lock();
        if !matches!(&*health, Health::Stalled(known) if *known == cause) {
            tracing::warn!(id = self.owner, %cause, "a source or sink has stalled");
        }
        match std::mem::replace(&mut *health, Health::Stalled(cause)) {
            Health::Running => self.host.set_stalled(self.owner, Some(self.host.new_stamp())),
            Health::Starting => self.host.set_stalled(self.owner, Some(0)),
            Health::Stalled(_) => {}
        }
    }

    /// Gives up on `owner` for good.
    pub(crate) fn fail(&self, owner: u64, cause: Error) -> Result<()> {
        if self.host.failure(owner).is_some() {
            return Ok(());
        }
        // What was interrupted says nothing about the other system.
        self.interrupt.check()?;
        tracing::error!(id = owner, %cause, "a source, one of its tables or a sink has failed");
        self.host.set_failure(owner, cause.clone());
        ledger::set_note(&*self.host, owner, Note::Failure, &cause)
    }

    /// Runs `attempt` until the task is stopped or has failed. `Ok` asks for a start at once.
    /// Between attempts, and during a pause, `hopeless` tells why the task can never go on.
    pub(crate) fn keep_trying(
        &self,
        hopeless: impl Fn() -> Option<Error>,
        mut attempt: impl FnMut() -> Result<()>,
    ) {
        let mut wait = FIRST_RETRY;
        while !self.interrupt.is_fatal() && self.host.failure(self.owner).is_none() {
            self.interrupt.clear_cancel();
            if hopeless().is_some_and(|cause| self.fail(self.owner, cause).is_ok()) {
                return;
            }
            if self.host.is_paused(self.owner) {
                self.recover(Health::Starting);
                std::thread::sleep(Interrupt::POLL);
                wait = FIRST_RETRY;
                continue;
            }
            let started = Instant::now();
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut attempt));
            let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("a connector panicked")));
            if let (Err(cause), Ok(())) = (outcome, self.interrupt.check())
                && !self.host.is_paused(self.owner)
            {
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
