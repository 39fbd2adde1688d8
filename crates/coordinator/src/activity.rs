//! The sessions: who they are, and what they are doing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use freshet_files::LoadProgress;
use freshet_repr::{Interrupt, ObjectId};
use freshet_table::index::StoredIndex;
use parking_lot::{Mutex, MutexGuard};

use crate::Coordinator;

/// By process id.
pub type Backends = Mutex<BTreeMap<i32, Entry>>;

pub struct Entry {
    activity: Arc<Mutex<Activity>>,
    interrupt: Interrupt,
    terminate: Box<dyn Fn() + Send>,
}

#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The version and the cipher.
    pub tls: Option<(String, String)>,
}

/// Its times are `timestamptz`.
#[derive(Clone)]
pub struct Activity {
    pub database: ObjectId,
    /// The one that has logged in.
    pub role: ObjectId,
    pub peer: Peer,
    pub application: String,
    pub started_at: i64,
    /// As `pg_stat_activity` spells it.
    pub state: &'static str,
    pub changed_at: i64,
    pub transaction_start: Option<i64>,
    pub query_start: Option<i64>,
    pub query: String,
    pub load: Option<LoadProgress>,
    pub index_build: Option<IndexBuild>,
    /// Set on a replication connection.
    pub sending: Option<Sending>,
}

#[derive(Clone, Default)]
pub struct Sending {
    /// As `pg_stat_replication` spells it.
    pub state: &'static str,
    pub publications: Vec<String>,
    pub sent: Option<u64>,
    /// How far the other side has written, flushed and applied.
    pub confirmed: [Option<u64>; 3],
    /// For each of those, the microseconds from the last commit to its confirmation.
    pub lags: [Option<u64>; 3],
    pub replied_at: Option<i64>,
    /// Why nothing is sent.
    pub pause: Option<String>,
}

impl Sending {
    pub fn starting() -> Sending {
        Sending { state: "startup", ..Sending::default() }
    }
}

#[derive(Clone)]
pub struct IndexBuild {
    pub relation: ObjectId,
    pub index: ObjectId,
    pub stored: Arc<StoredIndex>,
}

impl Activity {
    pub fn new(database: ObjectId, role: ObjectId, peer: Peer, now: i64) -> Activity {
        Activity {
            database,
            role,
            peer,
            application: String::new(),
            started_at: now,
            state: "idle",
            changed_at: now,
            transaction_start: None,
            query_start: None,
            query: String::new(),
            load: None,
            index_build: None,
            sending: None,
        }
    }
}

/// The session counts as connected while this lives.
pub struct ActivitySlot<'a> {
    backends: &'a Backends,
    process_id: i32,
    activity: Arc<Mutex<Activity>>,
}

impl Coordinator {
    pub fn register_backend(
        &self,
        process_id: i32,
        activity: Activity,
        interrupt: &Interrupt,
        terminate: Box<dyn Fn() + Send>,
    ) -> ActivitySlot<'_> {
        let activity = Arc::new(Mutex::new(activity));
        let entry =
            Entry { activity: Arc::clone(&activity), interrupt: interrupt.clone(), terminate };
        self.backends.lock().insert(process_id, entry);
        ActivitySlot { backends: &self.backends, process_id, activity }
    }

    pub fn edit_activity(&self, process_id: i32, edit: impl FnOnce(&mut Activity)) {
        self.backends.lock().entry(process_id).and_modify(|it| edit(&mut it.activity.lock()));
    }

    /// What `pick` takes from each session, with its process id.
    pub fn backends<T>(&self, pick: impl Fn(&Activity) -> Option<T>) -> Vec<(i32, T)> {
        let backends = self.backends.lock();
        backends.iter().filter_map(|(id, it)| Some((*id, pick(&it.activity.lock())?))).collect()
    }

    pub fn role_of_session(&self, process_id: i32) -> Option<ObjectId> {
        self.backends.lock().get(&process_id).map(|it| it.activity.lock().role)
    }

    /// Cancels a session's statement, or `ends` the session. False if there is no such session.
    pub fn signal_session(&self, process_id: i32, ends: bool) -> bool {
        let signal = |it: &Entry| if ends { (it.terminate)() } else { it.interrupt.cancel() };
        self.backends.lock().get(&process_id).map(signal).is_some()
    }
}

impl ActivitySlot<'_> {
    pub fn edit(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock()
    }
}

impl Drop for ActivitySlot<'_> {
    fn drop(&mut self) {
        self.backends.lock().remove(&self.process_id);
    }
}
