//! Stopping a running statement from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, Result, SqlState};

const NONE: u8 = 0;
const CANCELED: u8 = 1;
const DISCONNECTED: u8 = 2;
const SHUTDOWN: u8 = 3;

/// A flag that every long loop and every wait polls. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    reason: Arc<AtomicU8>,
    deadline: Option<Instant>,
}

impl Interrupt {
    /// How long a blocked thread may go without calling [`Interrupt::check`].
    pub const POLL: Duration = Duration::from_millis(50);

    /// The same flag, which also fires once `timeout` has passed.
    pub fn with_timeout(&self, timeout: Option<Duration>) -> Interrupt {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Interrupt { reason: Arc::clone(&self.reason), deadline }
    }

    /// Stops the current statement.
    pub fn cancel(&self) {
        self.reason.fetch_max(CANCELED, Ordering::Relaxed);
    }

    /// Stops this and every later statement, because the client has gone.
    pub fn disconnect(&self) {
        self.reason.fetch_max(DISCONNECTED, Ordering::Relaxed);
    }

    /// Stops this and every later statement, because the server is stopping.
    pub fn shut_down(&self) {
        self.reason.fetch_max(SHUTDOWN, Ordering::Relaxed);
    }

    /// Forgets a cancel request, so that it does not hit the next statement.
    pub fn clear_cancel(&self) {
        let _ = self.reason.compare_exchange(CANCELED, NONE, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Whether the connection must end.
    pub fn is_fatal(&self) -> bool {
        self.reason.load(Ordering::Relaxed) > CANCELED
    }

    pub fn check(&self) -> Result<()> {
        let (state, message) = match self.reason.load(Ordering::Relaxed) {
            NONE if self.deadline.is_none_or(|deadline| Instant::now() < deadline) => return Ok(()),
            NONE => (SqlState::QUERY_CANCELED, "canceling statement due to statement timeout"),
            CANCELED => (SqlState::QUERY_CANCELED, "canceling statement due to user request"),
            DISCONNECTED => (SqlState::CONNECTION_FAILURE, "connection to client lost"),
            _ => (SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command"),
        };
        Err(Error::new(state, message))
    }
}
