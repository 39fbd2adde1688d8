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
        let visitor = Visitor { database, interrupt: interrupt.clone(), terminate };
        self.visitors.lock().insert(process_id, visitor);
        Visit { visitors: &self.visitors, process_id }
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
