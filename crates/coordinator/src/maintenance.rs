//! The thread that saves views and compacts shards.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use freshet_repr::{Error, Result};
use freshet_storage::Storage;
use parking_lot::Mutex;

use crate::clock::wall_time;
use crate::snapshot::Registry;

/// Longer pauses let more updates of a view cancel in memory, but reads must pass over them.
const PAUSE: Duration = Duration::from_millis(100);

/// Closing the channel stops the thread.
pub struct Maintenance(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl Maintenance {
    pub fn start(storage: Storage, registry: Arc<Mutex<Registry>>) -> Result<Maintenance> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let run = move || {
            let mut pause = PAUSE;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let oldest_read = registry.lock().oldest_read();
                match storage.compact(oldest_read, wall_time()) {
                    Ok(has_more) => pause = if has_more { Duration::ZERO } else { PAUSE },
                    Err(error) => return tracing::error!(%error, "compaction has stopped"),
                }
            }
        };
        let thread = std::thread::Builder::new().name("maintenance".to_owned()).spawn(run);
        Ok(Maintenance(Mutex::new(Some((stop, thread.map_err(Error::internal)?)))))
    }

    pub fn stop(&self) {
        if let Some((stop, thread)) = self.0.lock().take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
