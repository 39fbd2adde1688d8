//! The sessions: who they are, and what they are doing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use freshet_connectors::files::LoadProgress;
use freshet_repr::{Interrupt, ObjectId};
use parking_lot::{Mutex, MutexGuard};

use crate::Coordinator;

/// By process id.
pub type Visitors = Mutex<BTreeMap<i32, Entry>>;

pub struct Entry {
    visitor: Arc<Mutex<Visitor>>,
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
pub struct Visitor {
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
}

impl Visitor {
    pub fn new(database: ObjectId, role: ObjectId, peer: Peer, now: i64) -> Visitor {
        let (application, transaction_start, query_start, query, load) = Default::default();
        let (started_at, changed_at, state) = (now, now, "idle");
        Visitor {
            database,
            role,
            peer,
            application,
            started_at,
            state,
            changed_at,
            transaction_start,
            query_start,
            query,
            load,
        }
    }
}

/// The session counts as connected while this lives.
pub struct Visit<'a> {
    visitors: &'a Visitors,
    process_id: i32,
    visitor: Arc<Mutex<Visitor>>,
}

impl Coordinator {
    pub fn visit(
        &self,
        process_id: i32,
        visitor: Visitor,
        interrupt: &Interrupt,
        terminate: Box<dyn Fn() + Send>,
    ) -> Visit<'_> {
        let visitor = Arc::new(Mutex::new(visitor));
        let entry =
            Entry { visitor: Arc::clone(&visitor), interrupt: interrupt.clone(), terminate };
        self.visitors.lock().insert(process_id, entry);
        Visit { visitors: &self.visitors, process_id, visitor }
    }

    pub fn set_load(&self, process_id: i32, load: Option<LoadProgress>) {
        self.visitors.lock().entry(process_id).and_modify(|it| it.visitor.lock().load = load);
    }

    /// What `pick` takes from each session, with its process id.
    pub fn visitors<T>(&self, pick: impl Fn(&Visitor) -> Option<T>) -> Vec<(i32, T)> {
        let visitors = self.visitors.lock();
        visitors.iter().filter_map(|(id, it)| Some((*id, pick(&it.visitor.lock())?))).collect()
    }

    pub fn role_of_session(&self, process_id: i32) -> Option<ObjectId> {
        self.visitors.lock().get(&process_id).map(|it| it.visitor.lock().role)
    }

    /// Cancels a session's statement, or `ends` the session. False if there is no such session.
    pub fn signal_session(&self, process_id: i32, ends: bool) -> bool {
        let signal = |it: &Entry| if ends { (it.terminate)() } else { it.interrupt.cancel() };
        self.visitors.lock().get(&process_id).map(signal).is_some()
    }
}

impl Visit<'_> {
    pub fn edit(&self) -> MutexGuard<'_, Visitor> {
        self.visitor.lock()
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.visitors.lock().remove(&self.process_id);
    }
}
