//! Transaction blocks and savepoints, with PostgreSQL's states, warnings and errors.

use freshet_repr::{Error, Result, bail, error};
use freshet_syntax::tree::{SessionCommand, TransactionModes};

use crate::client::{Severity, Status};
use crate::locks::TransactionLocks;
use crate::retry::Attempt;
use crate::session::Session;
use crate::settings::{Scope, SettingsStack};
use crate::transaction::{Savepoints, Transaction};

/// The current transaction, explicit or not.
#[derive(Default)]
pub struct Block {
    pub status: Status,
    /// As a `timestamptz`.
    pub started_at: Option<i64>,
    /// Absent until a statement needs a snapshot.
    pub transaction: Option<Transaction>,
    /// Whether any statement has been about the rows of a relation.
    pub has_read: bool,
    marks: Vec<Mark>,
    /// One for each mark, once there is a transaction.
    savepoints: Savepoints,
    /// What `AND CHAIN` began it with. Unlike the modes of a `BEGIN`, these outlast an error.
    inherited: Option<TransactionModes>,
}

struct Mark {
    name: String,
    settings: SettingsStack,
    portals_opened: u64,
    locks: TransactionLocks,
}

impl Block {
    pub fn has_snapshot(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn has_written(&self) -> bool {
        self.transaction.as_ref().is_some_and(Transaction::has_written)
    }

    pub fn has_savepoints(&self) -> bool {
        !self.marks.is_empty()
    }

    pub fn forget_savepoints(&mut self) {
        self.keep_marks(0);
    }

    fn keep_marks(&mut self, count: usize) {
        self.marks.truncate(count);
        self.savepoints.truncate(count);
    }

    fn save_state(&mut self) {
        if let Some(transaction) = &self.transaction {
            self.savepoints.push(transaction.savepoint());
        }
    }

    /// Moves the snapshot to the present, if all that has happened so far would be the same there.
    pub fn renew_snapshot(&mut self) {
        if let Some(transaction) = self.transaction.as_mut().filter(|_| !self.has_read)
            && transaction.renew_snapshot()
        {
            self.restart_marks();
        }
    }

    fn restart_marks(&mut self) {
        self.savepoints.truncate(0);
        (0..self.marks.len()).for_each(|_| self.save_state());
    }

    /// The transaction of a statement that has taken its snapshot.
    pub fn open(&mut self) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(|| Error::internal("a statement has no snapshot"))
    }

    /// Refuses all that a failed block does not accept. `None` is any other kind of statement.
    pub fn admit(&self, command: Option<&SessionCommand>) -> Result<()> {
        use SessionCommand::{Commit, Rollback, RollbackTo};
        let leaves = matches!(command, Some(Commit { .. } | Rollback { .. } | RollbackTo(_)));
        if self.status == Status::Failed && !leaves {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    fn require(&self, statement: &str) -> Result<()> {
        if self.status == Status::Idle { Err(outside_block(statement)) } else { Ok(()) }
    }

    fn find(&self, name: &str) -> Result<usize> {
        let found = self.marks.iter().rposition(|mark| mark.name == name);
        found.ok_or_else(|| {
            error!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist")
        })
    }
}

pub fn outside_block(statement: &str) -> Error {
    error!(NO_ACTIVE_SQL_TRANSACTION, "{statement} can only be used in transaction blocks")
}

impl Session<'_> {
    pub fn in_block(&self) -> bool {
        self.block.status != Status::Idle || self.in_batch
    }

    pub fn refuse_in_block(&self, statement: &str) -> Result<()> {
        if self.in_block() {
            bail!(ACTIVE_SQL_TRANSACTION, "{statement} cannot run inside a transaction block");
        }
        Ok(())
    }

    pub fn take_snapshot(&mut self) -> Result<()> {
        if self.block.has_snapshot() {
            return Ok(());
        }
        let transaction = match self.attempt.as_ref().and_then(Attempt::priority) {
            Some(over) => {
                Transaction::begin_with_priority(self.coordinator, over, &self.interrupt)?
            }
            None => Transaction::begin(self.coordinator),
        };
        self.check_database(transaction.catalog())?;
        self.block.transaction = Some(transaction);
        self.block.restart_marks();
        Ok(())
    }

    pub fn begin(&mut self, modes: &TransactionModes) -> Result<()> {
        if self.block.status == Status::InBlock {
            let warning =
                error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress");
            self.notify(Severity::Warning, &warning);
        }
        self.set_modes(modes, "")?;
        self.block.status = Status::InBlock;
        self.attempt = None;
        Ok(())
    }

    /// Sets the settings `transaction_*`, with `prefix` before their names.
    pub fn set_modes(&mut self, modes: &TransactionModes, prefix: &str) -> Result<()> {
        let spell = |flag: Option<bool>| flag.map(|flag| if flag { "on" } else { "off" });
        for (mode, value) in [
            ("isolation", modes.isolation),
            ("read_only", spell(modes.read_only)),
            ("deferrable", spell(modes.deferrable)),
        ] {
            if value.is_some() {
                self.set(&format!("{prefix}transaction_{mode}"), value, Scope::Session)?;
            }
        }
        Ok(())
    }

    /// `COMMIT` or `ROLLBACK`. Returns which of them happened.
    pub fn end(&mut self, commit: bool, chain: bool) -> Result<&'static str> {
        if chain {
            self.block.require(if commit { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" })?;
        } else if self.block.status == Status::Idle {
            let warning = error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
            self.notify(Severity::Warning, &warning);
        }
        let is_aborted = self.block.status == Status::Failed && !self.block.has_savepoints();
        let inherited = self.block.inherited.take().filter(|_| is_aborted);
        let modes = chain.then(|| inherited.unwrap_or_else(|| self.settings.current().modes()));
        let commits = commit && self.block.status != Status::Failed;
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
    fn commit(&mut self) -> Result<()> {
        let prepared = self
            .portals
            .prepare_commit(self.block.has_written(), &self.interrupt)
            .and_then(|()| self.prepare_commit())
            .and_then(|()| self.apply_effects());
        let transaction = std::mem::take(&mut self.block).transaction;
        prepared?;
        if let Some(transaction) = transaction {
            let purges = transaction.purges();
            self.attempt.iter_mut().for_each(|attempt| attempt.note_footprint(&transaction));
            transaction.commit(&self.interrupt)?;
            purges.iter().for_each(|purge| self.purge(purge));
        }
        self.portals.commit();
        self.effects.end_transaction();
        self.settings.commit();
        self.attempt = None;
        Ok(())
    }

    pub fn roll_back(&mut self) {
        self.portals.roll_back();
        self.effects.end_transaction();
        self.block = Block::default();
        self.settings.roll_back();
        self.attempt = None;
    }

    /// After an error, gives up at once all that no `ROLLBACK TO` could bring back.
    pub fn abort(&mut self) {
        let (status, inherited) = (self.block.status, self.block.inherited.take());
        match self.block.marks.len().checked_sub(1) {
            Some(last) => self.return_to(last),
            None => self.roll_back(),
        }
        if status != Status::Idle {
            self.block.status = Status::Failed;
            self.block.inherited = inherited;
        }
    }

    pub fn savepoint(&mut self, name: &str) -> Result<()> {
        self.block.require("SAVEPOINT")?;
        self.block.marks.push(Mark {
            name: name.to_owned(),
            settings: self.settings.clone(),
            portals_opened: self.portals.opened(),
            locks: self.effects.locks.borrow().in_transaction(),
        });
        self.block.save_state();
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.block.require("RELEASE SAVEPOINT")?;
        let index = self.block.find(name)?;
        self.settings.restore_read_only(&self.block.marks[index].settings);
        self.block.keep_marks(index);
        Ok(())
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        self.block.require("ROLLBACK TO SAVEPOINT")?;
        self.return_to(self.block.find(name)?);
        self.block.status = Status::InBlock;
        Ok(())
    }

    fn return_to(&mut self, index: usize) {
        self.block.keep_marks(index + 1);
        let mark = &self.block.marks[index];
        self.portals.close_after(mark.portals_opened);
        self.settings = mark.settings.clone();
        self.effects.locks.borrow_mut().restore_in_transaction(mark.locks.clone());
        if let Some((transaction, savepoint)) =
            self.block.transaction.as_mut().zip(self.block.savepoints.last())
        {
            transaction.rollback_to(savepoint);
        }
    }
}
