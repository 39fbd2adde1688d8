//! The state of one client. Nothing here, or in what it calls, knows of the protocol.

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
    /// How many of the calls of `pg_reload_conf` its settings reflect.
    reloads: u64,
}

/// Those that the client is yet to get.
#[derive(Default)]
pub struct Notices(Vec<(Severity, Error)>);

impl Notices {
    pub fn push(&mut self, severity: Severity, notice: Error, settings: &Settings) {
        if severity >= settings.least_severity {
            self.0.push((severity, notice));
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    pub fn take(&mut self) -> Vec<(Severity, Error)> {
        std::mem::take(&mut self.0)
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
            reloads: 0,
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
        let Some(Pending { settings, warnings, has_locked }) = self.effects.take_pending() else {
            return Ok(());
        };
        warnings.into_iter().for_each(|warning| self.warn(warning));
        for (name, (for_session, last)) in settings {
            if let Some(value) = for_session {
                self.set(&name, Some(&value), Scope::Session)?;
            }
            self.set(&name, Some(&last), Scope::Local)?;
        }
        // The snapshot is from before the lock, and would hide what the last holder committed.
        if has_locked {
            self.block.renew_snapshot(&self.interrupt)?;
        }
        Ok(())
    }

    /// Rolls back, and drops the temporary objects.
    pub fn close(mut self) {
        self.roll_back();
        self.temporary.drop_at_exit(&self.coordinator);
    }
}
