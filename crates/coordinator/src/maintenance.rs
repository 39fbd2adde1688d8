//! The threads that save views, compact shards and give back room on the disk.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use freshet_repr::datetime::wall_time;
use freshet_repr::{Error, Result, vital};
use freshet_storage::{Compaction, Storage};
use parking_lot::Mutex;

use crate::snapshot::Registry;

/// Longer pauses let more updates of a view cancel in memory, but reads must pass over them.
const PAUSE: Duration = Duration::from_millis(100);
const VACUUM_PAUSE: Duration = Duration::from_millis(500);

pub struct Maintenance {
    /// Closing the channel stops both threads.
    running: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
    /// That of the last pass.
    failure: Arc<Mutex<Option<Error>>>,
}

pub fn compact(storage: &Storage, registry: &Mutex<Registry>) -> Compaction {
    let (snapshots, published) = registry.lock().reads();
    storage.compact(&snapshots, published, wall_time())
}

impl Maintenance {
    pub fn start(storage: Storage, registry: Arc<Mutex<Registry>>) -> Result<Maintenance> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let goes_on = move |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
        let vacuum = {
            let (storage, goes_on) = (storage.clone(), goes_on.clone());
            move || {
                while goes_on(VACUUM_PAUSE) {
                    storage.vacuum();
                    freshet_compute::leave_free_on_disk(storage.room_for_commits());
                }
            }
        };
        let failure = Arc::<Mutex<Option<Error>>>::default();
        let last_failure = Arc::clone(&failure);
        let maintain = move || {
            let mut pause = PAUSE;
            while goes_on(pause) {
                let Compaction { is_unfinished, failure } = compact(&storage, &registry);
                pause = if is_unfinished { Duration::ZERO } else { PAUSE };
                if let (None, Some(error)) = (&*last_failure.lock(), &failure) {
                    tracing::error!(%error, "a shard cannot be compacted; it is tried again");
                }
                *last_failure.lock() = failure;
            }
        };
        let thread = |name: &str| std::thread::Builder::new().name(name.to_owned());
        thread("vacuum").spawn(vital(vacuum)).map_err(Error::internal)?;
        let thread = thread("maintenance").spawn(vital(maintain)).map_err(Error::internal)?;
        Ok(Maintenance { running: Mutex::new(Some((stop, thread))), failure })
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// It does not wait for a vacuum, which RocksDB can drop at any moment.
    pub fn stop(&self) {
        if let Some((stop, thread)) = self.running.lock().take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
