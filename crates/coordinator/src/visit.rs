//! Which sessions are connected to which database.

use std::collections::BTreeMap;

use freshet_repr::ObjectId;
use parking_lot::Mutex;

use crate::Coordinator;

/// By process id.
pub type Visitors = Mutex<BTreeMap<i32, Visitor>>;

pub struct Visitor {
    database: ObjectId,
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
        terminate: Box<dyn Fn() + Send>,
    ) -> Visit<'_> {
        self.visitors.lock().insert(process_id, Visitor { database, terminate });
        Visit { visitors: &self.visitors, process_id }
    }

    pub fn sessions_in(&self, database: ObjectId) -> usize {
        self.visitors.lock().values().filter(|it| it.database == database).count()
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
