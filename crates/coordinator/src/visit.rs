//! Which sessions are connected to which database.

use std::collections::BTreeMap;

use freshet_repr::{Interrupt, ObjectId};
use parking_lot::Mutex;

use crate::Coordinator;

/// By process id.
pub type Visitors = Mutex<BTreeMap<i32, Visitor>>;

pub struct Visitor {
    database: ObjectId,
    interrupt: Interrupt,
    terminate: Box<dyn Fn() + Send>,
    load: Option<LoadProgress>,
}

/// How far a `COPY INTO` has come. Each pair is what is done, and all.
#[derive(Clone, Default)]
pub struct LoadProgress {
    pub table: String,
    pub file: String,
    pub files: (u64, u64),
    pub bytes: (u64, u64),
    pub rows: u64,
    pub errors: u64,
}

/// The session counts as connected while this lives.
pub struct Visit<'a> {
    visitors: &'a Visitors,
    process_id: i32,
}

impl Coordinator {
    pub fn visit(
        &self,
        process_id: i32,
        database: ObjectId,
        interrupt: &Interrupt,
        terminate: Box<dyn Fn() + Send>,
    ) -> Visit<'_> {
        let visitor = Visitor { database, interrupt: interrupt.clone(), terminate, load: None };
        self.visitors.lock().insert(process_id, visitor);
        Visit { visitors: &self.visitors, process_id }
    }

    pub fn set_load(&self, process_id: i32, load: Option<LoadProgress>) {
        self.visitors.lock().entry(process_id).and_modify(|it| it.load = load);
    }

    /// Each with its session's process id.
    pub fn loads_in(&self, database: ObjectId) -> Vec<(i32, LoadProgress)> {
        let visitors = self.visitors.lock();
        let here = visitors.iter().filter(|(_, it)| it.database == database);
        here.filter_map(|(id, it)| Some((*id, it.load.clone()?))).collect()
    }

    pub fn sessions_in(&self, database: ObjectId) -> usize {
        self.visitors.lock().values().filter(|it| it.database == database).count()
    }

    /// Cancels a session's statement, or `ends` the session. False if there is no such session.
    pub fn signal_session(&self, process_id: i32, ends: bool) -> bool {
        let signal = |it: &Visitor| if ends { (it.terminate)() } else { it.interrupt.cancel() };
        self.visitors.lock().get(&process_id).map(signal).is_some()
    }

    /// Does not wait for them.
    pub fn end_sessions_in(&self, database: ObjectId) {
        let visitors = self.visitors.lock();
        visitors.values().filter(|it| it.database == database).for_each(|it| (it.terminate)());
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.visitors.lock().remove(&self.process_id);
    }
}
