//! Time passing without commits, for the dataflows that filter on `now()`.

use std::sync::Arc;
use std::time::Duration;

use freshet_repr::{Error, Result, vital};

use crate::Coordinator;

/// How late a subscriber hears that a row's time has come.
const PERIOD: Duration = Duration::from_millis(25);
/// How far a snapshot may lag behind the system clock; and how far, while a commit is being written.
const READ_LAG: Duration = Duration::from_millis(1);
const BUSY_READ_LAG: Duration = Duration::from_millis(10);

impl Coordinator {
    /// The thread ends with the coordinator.
    pub(crate) fn start_ticking(self: &Arc<Self>) -> Result<()> {
        let coordinator = Arc::downgrade(self);
        let run = move || {
            while let Some(coordinator) = coordinator.upgrade() {
                coordinator.keep_up(PERIOD / 2);
                drop(coordinator);
                std::thread::sleep(PERIOD);
            }
        };
        let thread = std::thread::Builder::new().name("ticker".to_owned()).spawn(vital(run));
        thread.map(drop).map_err(Error::internal)
    }

    pub fn keep_up_for_reading(&self) {
        self.keep_up(if self.lease.is_locked() { BUSY_READ_LAG } else { READ_LAG });
    }

    fn keep_up(&self, tolerance: Duration) {
        if self.clusters.follow_clock() {
            // A tick fails only after storage has, which is logged. Reads then stay at the last time.
            let _ = self.tick(tolerance);
        }
    }
}
