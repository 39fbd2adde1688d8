//! The current transaction, explicit or not, with its savepoints.

use freshet_repr::{Error, Interrupt, Result, bail, error};
use freshet_syntax::tree::{SessionCommand, TransactionModes};
use freshet_table::locks::{Isolation, LockMark, Precedence};

use crate::client::Status;
use crate::locks::TransactionLocks;
use crate::settings::SettingsStack;
use crate::transaction::{Savepoints, Transaction};

#[derive(Default)]
pub struct TransactionBlock {
    pub status: Status,
    /// Whether a query of several statements is running. They form a block of a kind.
    pub in_batch: bool,
    /// As a `timestamptz`.
    pub started_at: Option<i64>,
    /// Absent until a statement needs a snapshot.
    pub transaction: Option<Transaction>,
    /// Whether an earlier statement has taken the snapshot.
    pub is_snapshot_shared: bool,
    /// Whether any statement has been about the rows of a relation.
    pub has_read: bool,
    /// Whether any statement but `LOCK` has used the snapshot.
    pub has_queried: bool,
    /// Whether it has written or locked rows, or was about to.
    pub has_locked: bool,
    /// Of an implicit transaction that keeps losing.
    pub precedence: Option<Precedence>,
    /// Whether its snapshot has been moved for `wait_for_upstream`.
    pub has_awaited_upstream: bool,
    /// What `AND CHAIN` began it with. Unlike the modes of a `BEGIN`, these outlast an error.
    pub inherited: Option<TransactionModes>,
    subtransactions: Vec<Subtransaction>,
    /// One for each subtransaction, once there is a transaction.
    savepoints: Savepoints,
}

/// What a savepoint brings back, besides the transaction's rows and catalog.
pub struct Subtransaction {
    pub name: String,
    pub settings: SettingsStack,
    pub portals_opened: u64,
    pub advisory_locks: TransactionLocks,
    pub locks: LockMark,
}

impl TransactionBlock {
    pub fn understudy(&self, transaction: Option<Transaction>) -> TransactionBlock {
        let (subtransactions, savepoints) = Default::default();
        TransactionBlock {
            transaction,
            in_batch: true,
            precedence: None,
            inherited: None,
            has_awaited_upstream: true,
            subtransactions,
            savepoints,
            ..*self
        }
    }

    pub fn has_snapshot(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn has_written(&self) -> bool {
        self.transaction.as_ref().is_some_and(Transaction::has_written)
    }

    /// Whether anything that it has done depends on where its snapshot is.
    pub fn is_snapshot_fixed(&self) -> bool {
        self.has_read || self.has_written()
    }

    /// The transaction of a statement that has taken its snapshot.
    pub fn open(&mut self) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(|| Error::internal("a statement has no snapshot"))
    }

    pub fn start(&mut self, transaction: Transaction) {
        self.transaction = Some(transaction);
        self.restart_savepoints();
    }

    /// Moves the snapshot to the present, if all that has happened so far would be the same there.
    pub fn renew_snapshot(&mut self, interrupt: &Interrupt) -> Result<()> {
        let is_free =
            |it: &&mut Transaction| !self.has_read || it.isolation() != Isolation::RepeatableRead;
        self.transaction
            .as_mut()
            .filter(is_free)
            .map_or(Ok(()), |it| it.try_advance(interrupt).map(drop))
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

    pub fn in_block(&self) -> bool {
        self.status != Status::Idle || self.in_batch
    }

    pub fn require_block(&self, statement: &str) -> Result<()> {
        if self.in_batch { Ok(()) } else { self.require_begin(statement) }
    }

    /// A batch is not enough.
    pub fn require_begin(&self, statement: &str) -> Result<()> {
        if self.status == Status::Idle {
            bail!(NO_ACTIVE_SQL_TRANSACTION, "{statement} can only be used in transaction blocks");
        }
        Ok(())
    }

    pub fn refuse_block(&self, statement: &str) -> Result<()> {
        if self.in_block() {
            bail!(ACTIVE_SQL_TRANSACTION, "{statement} cannot run inside a transaction block");
        }
        Ok(())
    }

    pub fn subtransactions(&self) -> &[Subtransaction] {
        &self.subtransactions
    }

    pub fn find_savepoint(&self, name: &str) -> Result<usize> {
        self.subtransactions.iter().rposition(|it| it.name == name).ok_or_else(|| {
            error!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist")
        })
    }

    pub fn push_savepoint(&mut self, subtransaction: Subtransaction) {
        self.subtransactions.push(subtransaction);
        self.save_transaction();
    }

    pub fn keep_savepoints(&mut self, count: usize) {
        self.subtransactions.truncate(count);
        self.savepoints.truncate(count);
    }

    /// Undoes the transaction's changes since this savepoint, which stays.
    pub fn return_to(&mut self, index: usize) -> &Subtransaction {
        self.keep_savepoints(index + 1);
        if let Some((transaction, savepoint)) =
            self.transaction.as_mut().zip(self.savepoints.last())
        {
            transaction.rollback_to(savepoint);
        }
        &self.subtransactions[index]
    }

    fn save_transaction(&mut self) {
        if let Some(transaction) = &self.transaction {
            self.savepoints.push(transaction.savepoint());
        }
    }

    fn restart_savepoints(&mut self) {
        self.savepoints.truncate(0);
        (0..self.subtransactions.len()).for_each(|_| self.save_transaction());
    }
}
