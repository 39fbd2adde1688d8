//! The state of one client. Nothing here, or in what it calls, knows of the protocol.

use crate::routine::Nesting;
use freshet_catalog::{Item, Name, Namespace, Object, Privileges};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_catalog::Catalog;
use freshet_coordinator::Coordinator;
use freshet_repr::{Error, Interrupt, ObjectId, Result};
use freshet_table::locks::Locker;

use crate::attempt::Attempt;
use crate::block::TransactionBlock;
use crate::client::Severity;
use crate::effects::{Effects, Pending};
use crate::locks::AdvisoryLocks;
use crate::portal::Portals;
use crate::prepared::PreparedStatements;
use crate::reuse::Reusable;
use crate::settings::{Scope, Settings, SettingsStack};
use crate::temporary::TemporarySchema;

pub struct Session {
    pub coordinator: Arc<Coordinator>,
    pub interrupt: Interrupt,
    pub process_id: i32,
    pub database: ObjectId,
    pub settings: SettingsStack,
    pub block: TransactionBlock,
    /// The locks of its transaction on rows and objects.
    pub locker: Rc<Locker>,
    pub prepared: PreparedStatements,
    pub reusable: Reusable,
    pub portals: Portals,
    pub temporary: TemporarySchema,
    pub effects: Rc<Effects>,
    pub notices: Notices,
    /// Present while the implicit transaction can still run again.
    pub attempt: Option<Attempt>,
    /// When the current request arrived, as a `timestamptz`.
    pub request_timestamp: i64,
    pub nesting: Nesting,
    /// How many of the calls of `pg_reload_conf` its settings reflect.
    reloads: u64,
}

/// Those that the client is yet to get.
#[derive(Clone, Default)]
pub struct Notices(Rc<RefCell<Vec<(Severity, Error)>>>);

impl Notices {
    pub fn push(&mut self, severity: Severity, notice: Error, settings: &Settings) {
        if severity >= settings.least_severity || severity == Severity::Info {
            self.0.borrow_mut().push((severity, notice));
        }
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.borrow_mut().truncate(count);
    }

    pub fn take(&mut self) -> Vec<(Severity, Error)> {
        self.0.take()
    }
}

impl Session {
    pub fn new(
        coordinator: &Arc<Coordinator>,
        process_id: i32,
        database: ObjectId,
        settings: SettingsStack,
        interrupt: &Interrupt,
    ) -> Session {
        let locks = AdvisoryLocks::new(coordinator.locks(), process_id, database);
        Session {
            coordinator: Arc::clone(coordinator),
            interrupt: interrupt.clone(),
            process_id,
            database,
            effects: Rc::new(Effects::new(locks)),
            settings,
            block: TransactionBlock::default(),
            locker: Rc::new(Locker::new(coordinator.locks(), process_id, interrupt)),
            prepared: PreparedStatements::default(),
            reusable: Reusable::default(),
            portals: Portals::default(),
            temporary: TemporarySchema::new(database, process_id),
            notices: Notices::default(),
            attempt: None,
            request_timestamp: 0,
            nesting: Nesting::default(),
            reloads: 0,
        }
    }

    /// Without its statements and portals.
    pub fn copy_with(&self, block: TransactionBlock, nesting: Nesting) -> Session {
        let (prepared, reusable, portals, attempt) = Default::default();
        Session {
            coordinator: Arc::clone(&self.coordinator),
            interrupt: self.interrupt.clone(),
            settings: self.settings.clone(),
            locker: Rc::clone(&self.locker),
            effects: Rc::clone(&self.effects),
            notices: self.notices.clone(),
            block,
            nesting,
            prepared,
            reusable,
            portals,
            attempt,
            ..*self
        }
    }

    /// The transaction's catalog, or the newest one while it has no snapshot.
    pub fn catalog(&self) -> Catalog {
        match &self.block.transaction {
            Some(transaction) => transaction.catalog().clone(),
            None => self.coordinator.catalog(),
        }
    }

    /// Between transactions.
    pub fn follow_configuration(&mut self) {
        let reloads = self.coordinator.reloads.load(Ordering::Acquire);
        if std::mem::replace(&mut self.reloads, reloads) != reloads
            && let Err(error) = self.settings.reload(&self.catalog())
        {
            tracing::warn!(%error, "a session keeps its settings");
        }
    }

    pub fn warn(&mut self, warning: Error) {
        self.notices.push(Severity::Warning, warning, self.settings.current());
    }

    /// Without a value, it resets.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        self.settings.set(name, value, scope, &self.catalog(), &self.block)
    }

    /// Takes over what the functions of a statement have done, once that has succeeded.
    pub fn apply_effects(&mut self) -> Result<()> {
        let pending = if self.nesting.is_understudy {
            self.effects.pending_settings()
        } else {
            self.effects.take_pending()
        };
        let Some(Pending { settings, warnings, has_locked, notifications }) = pending else {
            return Ok(());
        };
        if !notifications.is_empty() && !self.block.has_snapshot() {
            self.take_snapshot()?;
        }
        for notification in notifications {
            self.block.open()?.agenda_mut().add(notification)?;
        }
        warnings.into_iter().for_each(|warning| self.warn(warning));
        for (name, (for_session, last)) in settings {
            if let Some(value) = for_session {
                self.set(&name, Some(&value), Scope::Session)?;
            }
            self.set(&name, Some(&last), Scope::Local)?;
        }
        // The snapshot is from before the lock, and would hide what the last holder committed.
        if has_locked && !self.nesting.is_stable {
            self.block.renew_snapshot(&self.interrupt)?;
        }
        Ok(())
    }

    /// Those of a statement that has failed.
    pub fn drop_effects(&self) {
        if !self.nesting.is_understudy {
            self.effects.take_pending();
        }
    }

    /// The detail of a violated constraint has values of the row, which the role may not be allowed to read.
    pub fn without_secrets(&self, mut error: Error) -> Error {
        if !["23", "44"].contains(&&error.state.code()[..2]) {
            return error;
        }
        let catalog = &self.catalog();
        let authority = catalog.authority(self.settings.current().identity.user, self.database);
        let table = error.schema.as_ref().zip(error.table.clone()).and_then(|(schema, table)| {
            let schema = catalog.find_schema(self.database, schema)?;
            catalog.find(&Name(Namespace::Relation(schema.id), table))
        });
        let is_readable = |table: &Arc<Object>| {
            let lineage = || catalog.lineage(table.id);
            !matches!(table.item, Item::Table(_))
                || (lineage().any(|it| authority.may(Privileges::SELECT, it))
                    && !lineage().any(|it| authority.is_restricted(it)))
        };
        if !table.is_none_or(is_readable) {
            error.detail = None;
        }
        // Its table has served only to decide that.
        if error.state == freshet_repr::SqlState::WITH_CHECK_OPTION_VIOLATION {
            (error.schema, error.table) = (None, None);
        }
        error
    }

    /// Rolls back, and drops the temporary objects.
    pub fn close(mut self) {
        self.roll_back();
        self.effects.routines.forget();
        self.effects.listener.take();
        self.coordinator.slots().end_session(self.process_id);
        self.temporary.drop_at_exit(&self.coordinator);
    }
}
