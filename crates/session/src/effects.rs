//! What the functions of a statement do to its session, which they cannot reach while it runs.
//!
//! `SELECT set_config('a.b', 'c', false)` changes the statement's own copy of the settings at once.
//! The session takes the change from here when the statement has succeeded.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;

use freshet_coordinator::Listener;
use freshet_repr::{Error, ObjectId};
use freshet_syntax::tree::Notification;

use crate::locks::AdvisoryLocks;
use crate::routine::Routines;
use crate::sequence::Sequences;

/// One statement changes this many settings at most, and its further warnings are dropped.
pub const MAX_PENDING: usize = 10_000;

pub struct Effects {
    pub locks: RefCell<AdvisoryLocks>,
    pub sequences: Sequences,
    pub transaction_id: Cell<Option<i64>>,
    pub routines: Routines,
    /// Those of the statements under way that go by row.
    pub written_tables: RefCell<Vec<ObjectId>>,
    /// Present while the session has channels.
    pub listener: RefCell<Option<Listener>>,
    /// Those that the transaction has exported.
    pub snapshots: RefCell<Vec<std::sync::Arc<freshet_coordinator::Snapshot>>>,
    pending: RefCell<Option<Pending>>,
}

#[derive(Default)]
pub struct Pending {
    /// The last value for the session, and the last of all, by the setting's name.
    pub settings: BTreeMap<String, (Option<String>, String)>,
    pub warnings: Vec<Error>,
    pub has_locked: bool,
    pub notifications: Vec<Notification>,
}

impl Effects {
    pub fn new(locks: AdvisoryLocks) -> Effects {
        let (sequences, transaction_id, routines, written_tables, listener, snapshots, pending) =
            Default::default();
        Effects {
            locks: RefCell::new(locks),
            sequences,
            transaction_id,
            routines,
            written_tables,
            listener,
            snapshots,
            pending,
        }
    }

    pub fn pending(&self) -> RefMut<'_, Pending> {
        RefMut::map(self.pending.borrow_mut(), Option::get_or_insert_default)
    }

    pub fn warn(&self, warning: Error) {
        let warnings = &mut self.pending().warnings;
        warnings.extend((warnings.len() < MAX_PENDING).then_some(warning));
    }

    pub fn take_pending(&self) -> Option<Pending> {
        self.pending.take()
    }

    /// A copy, for an understudy.
    pub fn pending_settings(&self) -> Option<Pending> {
        self.pending
            .borrow()
            .as_ref()
            .map(|it| Pending { settings: it.settings.clone(), ..Pending::default() })
    }

    pub fn end_transaction(&self) {
        self.transaction_id.set(None);
        self.snapshots.take();
        self.locks.borrow_mut().end_transaction();
    }
}
