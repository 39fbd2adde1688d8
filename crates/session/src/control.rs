//! Transaction control, with PostgreSQL's states, warnings and errors. A transaction or savepoint
//! spans the block, the settings, the portals and the locks, and here they begin and end together.

use crate::routine::Nesting;
use freshet_catalog::OnCommit;
use freshet_coordinator::Ticket;
use freshet_repr::{Result, bail, error};
use freshet_syntax::tree::TransactionModes;
use freshet_table::locks::Isolation;
use std::sync::Arc;

use crate::attempt::Attempt;
use crate::block::{Subtransaction, TransactionBlock};
use crate::client::Status;
use crate::session::Session;
use crate::temporary::empty_and_drop;
use crate::transaction::Transaction;

impl Session {
    pub fn take_snapshot(&mut self) -> Result<()> {
        if self.nesting.is_stable && self.block.has_snapshot() {
            return Ok(());
        }
        self.block.is_snapshot_shared = self.block.has_snapshot();
        self.locker.timeout.set(self.settings.current().lock_timeout);
        if let Some(transaction) = &mut self.block.transaction {
            // One that writes has to be ordered at its commit, so a later snapshot can only help it.
            let moves = match transaction.isolation() {
                _ if !self.block.has_queried => true,
                Isolation::ReadCommitted => true,
                Isolation::RepeatableRead => false,
                Isolation::Serializable => self.block.has_locked,
            };
            return if moves { transaction.try_advance(&self.interrupt).map(drop) } else { Ok(()) };
        }
        if let Some(footprint) = self.attempt.as_ref().and_then(Attempt::precedence) {
            self.block.precedence = Some(self.coordinator.take_precedence(
                self.process_id,
                footprint,
                &self.interrupt,
            )?);
        }
        self.locker.isolation.set(self.settings.current().isolation());
        let transaction = Transaction::begin_with(&self.coordinator, &self.locker);
        // The session may have come in while its database was being dropped.
        if transaction.catalog().get(self.database).is_none() {
            self.interrupt.shut_down();
            bail!(ADMIN_SHUTDOWN, "terminating connection because its database has been dropped");
        }
        self.block.start(transaction);
        Ok(())
    }

    /// For a `statement` that gives the transaction a snapshot from elsewhere.
    pub fn check_may_import(&self, statement: &str) -> Result<()> {
        if self.block.has_queried
            || self.block.has_written()
            || !self.block.subtransactions().is_empty()
        {
            bail!(ACTIVE_SQL_TRANSACTION, "{statement} must be called before any query");
        } else if self.settings.current().isolation() == Isolation::ReadCommitted {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a snapshot-importing transaction must have isolation level SERIALIZABLE or REPEATABLE READ"
            );
        }
        self.block.require_block(statement)
    }

    pub fn adopt_snapshot(&mut self, snapshot: Arc<freshet_coordinator::Snapshot>) {
        self.locker.isolation.set(self.settings.current().isolation());
        self.block.start(Transaction::begin_at(&self.coordinator, &self.locker, snapshot));
        (self.block.has_queried, self.block.has_read) = (true, true);
    }

    /// Before a statement is prepared or described, which takes no snapshot.
    pub fn follow_catalog(&mut self) -> Result<()> {
        let is_behind = |it: &&mut Transaction| {
            it.isolation() == Isolation::ReadCommitted
                && !it.snapshot().catalog().is_same(&self.coordinator.catalog())
        };
        self.block
            .transaction
            .as_mut()
            .filter(is_behind)
            .map_or(Ok(()), |it| it.advance(&self.interrupt))
    }

    pub fn begin(&mut self, modes: &TransactionModes) -> Result<()> {
        if self.block.status == Status::InBlock {
            self.warn(error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"));
        }
        self.settings.set_modes(modes, "", &self.catalog(), &self.block)?;
        self.block.status = Status::InBlock;
        self.attempt = None;
        Ok(())
    }

    /// `COMMIT` or `ROLLBACK`. Returns which of them happened.
    pub fn end(&mut self, commit: bool, chain: bool) -> Result<&'static str> {
        if chain {
            let statement = if commit { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" };
            self.block.require_begin(statement)?;
        } else if self.block.status == Status::Idle {
            self.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        let has_failed = self.block.status == Status::Failed;
        let is_aborted = has_failed && self.block.subtransactions().is_empty();
        let inherited = self.block.inherited.take().filter(|_| is_aborted);
        let modes = chain.then(|| inherited.unwrap_or_else(|| self.settings.current().modes()));
        let commits = commit && !has_failed;
        if commits {
            self.commit()?;
        } else {
            self.roll_back();
        }
        if let Some(modes) = modes {
            self.begin(&modes)?;
            self.block.inherited = Some(modes);
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    pub fn commit_implicit(&mut self) -> Result<()> {
        if self.block.status == Status::Idle { self.commit() } else { Ok(()) }
    }

    /// Leaves the block even when it fails.
    pub fn commit(&mut self) -> Result<()> {
        let prepared = self.prepare_commit();
        let (_precedence, transaction) =
            (self.block.precedence.take(), std::mem::take(&mut self.block).transaction);
        prepared?;
        if let Some(transaction) = transaction {
            let coordinator = Arc::clone(&self.coordinator);
            let purges = transaction.purges();
            self.attempt.iter_mut().for_each(|attempt| attempt.note_footprint(&transaction));
            let agenda = transaction.agenda().cloned();
            let ticket = agenda
                .as_ref()
                .map(|it| {
                    coordinator.notifications.reserve(self.database, it.messages(self.process_id))
                })
                .transpose()?;
            transaction.commit(&self.interrupt)?;
            agenda.inspect(|it| self.follow_channels(it));
            ticket.into_iter().for_each(Ticket::publish);
            for purge in &purges {
                purge.run(&self.interrupt).into_iter().for_each(|warning| self.warn(warning));
            }
        }
        self.locker.end_transaction();
        self.portals.commit();
        self.effects.end_transaction();
        self.settings.commit();
        self.attempt = None;
        Ok(())
    }

    /// The last work of a transaction: its held cursors, its deferred checks, and `ON COMMIT`.
    fn prepare_commit(&mut self) -> Result<()> {
        self.apply_effects()?;
        while self
            .block
            .transaction
            .as_ref()
            .and_then(Transaction::agenda)
            .is_some_and(|it| !it.firings.is_empty())
        {
            let session_context = &self.session_context();
            self.block.open()?.advance_past_inherited_commits(&self.interrupt)?;
            self.workspace(session_context)?.set_constraints(None, false)?;
            self.fire_undeferred()?;
        }
        self.portals.prepare_commit(self.block.has_written(), &self.interrupt)?;
        if let Some(transaction) = &self.block.transaction {
            let actions = [OnCommit::DeleteRows, OnCommit::Drop];
            let tables = actions.map(|action| self.temporary.tables_to(action, transaction));
            if transaction.has_deferred_checks() || tables.iter().any(|it| !it.is_empty()) {
                self.block.open()?.advance_past_inherited_commits(&self.interrupt)?;
                let session_context = &self.session_context();
                self.workspace(session_context)?.set_constraints(None, false)?;
                empty_and_drop(tables, self.block.open()?, session_context)?;
            }
        }
        self.apply_effects()
    }

    pub fn roll_back(&mut self) {
        self.portals.roll_back();
        self.effects.end_transaction();
        self.block = TransactionBlock::default();
        self.locker.end_transaction();
        self.settings.roll_back();
        self.attempt = None;
    }

    /// After an error, gives up at once all that no `ROLLBACK TO` could bring back.
    pub fn abort(&mut self) {
        self.nesting = Nesting::default();
        let (status, inherited) = (self.block.status, self.block.inherited.take());
        match self.block.subtransactions().len().checked_sub(1) {
            Some(last) => self.return_to(last),
            None => self.roll_back(),
        }
        if status != Status::Idle {
            self.block.status = Status::Failed;
            self.block.inherited = inherited;
        }
    }

    pub fn savepoint(&mut self, name: &str) {
        self.block.push_savepoint(Subtransaction {
            name: name.to_owned(),
            settings: self.settings.clone(),
            portals_opened: self.portals.opened(),
            advisory_locks: self.effects.locks.borrow().in_transaction(),
            locks: self.locker.mark(),
        });
    }

    pub fn release(&mut self, savepoint: usize) {
        self.settings.restore_read_only(&self.block.subtransactions()[savepoint].settings);
        self.block.keep_savepoints(savepoint);
    }

    pub fn return_to(&mut self, savepoint: usize) {
        let Subtransaction { name: _, settings, portals_opened, advisory_locks, locks } =
            self.block.return_to(savepoint);
        self.portals.close_after(*portals_opened);
        self.settings = settings.clone();
        self.effects.locks.borrow_mut().restore_in_transaction(advisory_locks.clone());
        let uncovered = self.locker.release_to(*locks);
        self.block.transaction.as_ref().inspect(|transaction| transaction.uncover(uncovered));
    }
}
