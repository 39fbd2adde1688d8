//! Stopping a running statement from another thread.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::{Error, Result, SqlState};

const NONE: u8 = 0;
const CANCELED: u8 = 1;
const DISCONNECTED: u8 = 2;
const SHUTDOWN: u8 = 3;

/// A flag that every long loop and every wait polls. Clones share the flag and the timeout.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<State>);

#[derive(Debug, Default)]
struct State {
    reason: AtomicU8,
    /// A reading of [`clock`], or 0 for none.
    deadline: AtomicU64,
    waits: AtomicU64,
}

/// Microseconds since the first call.
fn clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

impl Interrupt {
    /// How long a blocked thread may go without calling [`Interrupt::check`].
    pub const POLL: Duration = Duration::from_millis(50);

    /// Restarts the timeout, also for the clones that open cursors hold.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        let deadline = timeout.map_or(0, |timeout| clock() + timeout.as_micros() as u64);
        self.0.deadline.store(deadline, Ordering::Relaxed);
    }

    /// Stops the current statement.
    pub fn cancel(&self) {
        self.0.reason.fetch_max(CANCELED, Ordering::Relaxed);
    }

    /// Stops this and every later statement, because the client has gone.
    pub fn disconnect(&self) {
        self.0.reason.fetch_max(DISCONNECTED, Ordering::Relaxed);
    }

    /// Stops this and every later statement, because the server is stopping.
    pub fn shut_down(&self) {
        self.0.reason.fetch_max(SHUTDOWN, Ordering::Relaxed);
    }

    /// Forgets a cancel request, so that it does not hit the next statement.
    pub fn clear_cancel(&self) {
        let _ =
            self.0.reason.compare_exchange(CANCELED, NONE, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Whether the connection must end.
    pub fn is_fatal(&self) -> bool {
        self.0.reason.load(Ordering::Relaxed) > CANCELED
    }

    /// Says that the statement waits for somebody else, so that nobody goes on waiting for it.
    pub fn note_wait(&self) {
        self.0.waits.fetch_add(1, Ordering::Relaxed);
    }

    pub fn waits(&self) -> u64 {
        self.0.waits.load(Ordering::Relaxed)
    }

    /// For a wait that has lasted another [`Interrupt::POLL`].
    pub fn check_waiting(&self) -> Result<()> {
        self.note_wait();
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        let deadline = self.0.deadline.load(Ordering::Relaxed);
        let (state, message) = match self.0.reason.load(Ordering::Relaxed) {
            NONE if deadline == 0 || clock() < deadline => return Ok(()),
            NONE => (SqlState::QUERY_CANCELED, "canceling statement due to statement timeout"),
            CANCELED => (SqlState::QUERY_CANCELED, "canceling statement due to user request"),
            DISCONNECTED => (SqlState::CONNECTION_FAILURE, "connection to client lost"),
            _ => (SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command"),
        };
        Err(Error::new(state, message))
    }
}
