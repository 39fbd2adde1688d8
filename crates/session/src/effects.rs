//! What the functions of a statement do to its session, which they cannot reach while it runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_coordinator::{Coordinator, LockOwner};
use freshet_expr::LockRequest;
use freshet_repr::{Error, Interrupt, Result, bail, error};

use crate::locks::{AdvisoryLocks, Patience};
use crate::settings::{Scope, Settings};

/// One statement changes this many settings at most, and its further warnings are dropped.
const MAX_PENDING: usize = 10_000;

pub struct Effects {
    coordinator: Arc<Coordinator>,
    /// The settings that `RESET` brings back.
    on_reset: Rc<Settings>,
    pub locks: RefCell<AdvisoryLocks>,
    transaction_id: Cell<Option<i64>>,
    pending: RefCell<Option<Pending>>,
}

#[derive(Default)]
pub struct Pending {
    /// The last value for the session, and the last of all, by the setting's name.
    pub settings: BTreeMap<String, (Option<String>, String)>,
    pub warnings: Vec<Error>,
    pub has_locked: bool,
}

impl Pending {
    fn warn(&mut self, warning: Error) {
        if self.warnings.len() < MAX_PENDING {
            self.warnings.push(warning);
        }
    }
}

impl Effects {
    pub fn new(coordinator: &Arc<Coordinator>, owner: LockOwner, login: &Rc<Settings>) -> Effects {
        Effects {
            coordinator: Arc::clone(coordinator),
            on_reset: Rc::clone(login),
            locks: RefCell::new(AdvisoryLocks::new(coordinator, owner)),
            transaction_id: Cell::new(None),
            pending: RefCell::new(None),
        }
    }

    /// Changes the statement's own `settings` at once, and the session's when it has ended.
    pub fn set(
        &self,
        settings: &mut Rc<Settings>,
        (name, value, scope): (&str, Option<&str>, Scope),
        catalog: &Catalog,
    ) -> Result<String> {
        let value = value.or(self.on_reset.get(name)).unwrap_or_default();
        let value = Rc::make_mut(settings).change(name, value, catalog)?;
        let mut pending = self.pending.borrow_mut();
        let changes = &mut pending.get_or_insert_default().settings;
        if changes.len() == MAX_PENDING {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a statement may change at most {MAX_PENDING} settings");
        }
        let (for_session, last) = changes.entry(name.to_lowercase()).or_default();
        last.clone_from(&value);
        if scope == Scope::Session {
            *for_session = Some(value.clone());
        }
        Ok(value)
    }

    pub fn advisory_lock(
        &self,
        request: LockRequest,
        settings: &Settings,
        interrupt: &Interrupt,
    ) -> Result<bool> {
        let (mut locks, mut pending) = (self.locks.borrow_mut(), self.pending.borrow_mut());
        let pending = pending.get_or_insert_default();
        match request {
            LockRequest::Lock { lock, waits, ends_with_transaction } => {
                let patience = match waits {
                    false => Patience::None,
                    true => Patience::Wait(settings.lock_timeout, interrupt),
                };
                let is_taken = locks.lock(lock, ends_with_transaction, patience)?;
                pending.has_locked |= is_taken;
                Ok(is_taken)
            }
            LockRequest::Unlock(lock) => {
                let was_held = locks.unlock(lock);
                if !was_held {
                    let mode = if lock.is_shared { "ShareLock" } else { "ExclusiveLock" };
                    pending.warn(error!(WARNING, "you don't own a lock of type {mode}"));
                }
                Ok(was_held)
            }
            LockRequest::UnlockAll => {
                locks.unlock_all();
                Ok(true)
            }
        }
    }

    pub fn signal_session(&self, process_id: i32, ends: bool) -> bool {
        let exists = self.coordinator.signal_session(process_id, ends);
        if !exists {
            let warning = error!(WARNING, "PID {process_id} is not a PostgreSQL backend process");
            self.pending.borrow_mut().get_or_insert_default().warn(warning);
        }
        exists
    }

    /// Greater for a transaction that asks later.
    pub fn transaction_id(&self) -> i64 {
        let id = self.transaction_id.get().unwrap_or_else(|| self.coordinator.new_stamp() as i64);
        self.transaction_id.set(Some(id));
        id
    }

    pub fn take_pending(&self) -> Option<Pending> {
        self.pending.take()
    }

    pub fn end_transaction(&self) {
        self.transaction_id.set(None);
        self.locks.borrow_mut().end_transaction();
    }
}
