//! The advisory locks of one session.
//!
//! A lock is given back only when its statement can no longer run again, so a retry finds all that
//! the first try had, and an unlock takes effect after the commit of its implicit transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use freshet_expr::AdvisoryLock;
use freshet_repr::{LockMode, ObjectId, Result, bail};
use freshet_table::locks::{Locks, Mode, Owner, Patience, Target};

/// The locks that all sessions together may hold.
const MAX_LOCKS: usize = 1 << 20;
static HELD: AtomicUsize = AtomicUsize::new(0);

/// How often the session has taken each lock for itself. A retry goes back to an earlier copy.
pub type LockCounts = imbl::OrdMap<AdvisoryLock, u64>;

/// The locks that end with the transaction. A savepoint keeps a copy.
pub type TransactionLocks = imbl::OrdSet<AdvisoryLock>;

pub struct AdvisoryLocks {
    locks: Arc<Locks>,
    owner: Owner,
    /// Within which its keys count.
    database: ObjectId,
    /// As the other sessions see it.
    granted: BTreeSet<AdvisoryLock>,
    counts: LockCounts,
    in_transaction: TransactionLocks,
    /// Whether `granted` may have locks that are no longer wanted.
    has_surplus: bool,
}

impl AdvisoryLocks {
    pub fn new(locks: &Arc<Locks>, owner: Owner, database: ObjectId) -> AdvisoryLocks {
        let (granted, counts, in_transaction, has_surplus) = Default::default();
        AdvisoryLocks {
            locks: Arc::clone(locks),
            owner,
            database,
            granted,
            counts,
            in_transaction,
            has_surplus,
        }
    }

    fn shared_form(&self, lock: AdvisoryLock) -> (Target, Mode) {
        let mode = if lock.is_shared { LockMode::Share } else { LockMode::Exclusive };
        (Target::Advisory(self.database, lock.key), Mode::Object(mode))
    }

    /// False if the lock is not free and there is no `patience`.
    pub fn lock(
        &mut self,
        lock: AdvisoryLock,
        ends_with_transaction: bool,
        patience: Option<Patience<'_>>,
    ) -> Result<bool> {
        if !self.granted.contains(&lock) {
            if HELD.load(Ordering::Relaxed) >= MAX_LOCKS {
                bail!(OUT_OF_MEMORY, "out of memory: {MAX_LOCKS} advisory locks are held");
            }
            if !self.locks.take(self.owner, self.shared_form(lock), patience)? {
                return Ok(false);
            }
            HELD.fetch_add(1, Ordering::Relaxed);
        }
        self.granted.insert(lock);
        if ends_with_transaction {
            self.in_transaction.insert(lock);
        } else {
            *self.counts.entry(lock).or_default() += 1;
        }
        Ok(true)
    }

    /// False if the session has not taken the lock for itself.
    pub fn unlock(&mut self, lock: AdvisoryLock) -> bool {
        match self.counts.get_mut(&lock) {
            None => return false,
            Some(1) => self.has_surplus |= self.counts.remove(&lock).is_some(),
            Some(count) => *count -= 1,
        }
        true
    }

    /// All that the session has taken for itself.
    pub fn unlock_all(&mut self) {
        self.restore_counts(LockCounts::new());
    }

    pub fn counts(&self) -> LockCounts {
        self.counts.clone()
    }

    pub fn restore_counts(&mut self, counts: LockCounts) {
        self.has_surplus |= !self.counts.is_empty();
        self.counts = counts;
    }

    pub fn in_transaction(&self) -> TransactionLocks {
        self.in_transaction.clone()
    }

    pub fn restore_in_transaction(&mut self, locks: TransactionLocks) {
        self.has_surplus |= !self.in_transaction.is_empty();
        self.in_transaction = locks;
    }

    pub fn end_transaction(&mut self) {
        if !self.in_transaction.is_empty() {
            self.restore_in_transaction(TransactionLocks::new());
        }
    }

    /// Lets other sessions have the locks that this one no longer wants.
    pub fn release_surplus(&mut self) {
        if std::mem::take(&mut self.has_surplus) {
            let is_surplus = |lock: &AdvisoryLock| {
                !self.counts.contains_key(lock) && !self.in_transaction.contains(lock)
            };
            let surplus = Vec::from_iter(self.granted.extract_if(.., is_surplus));
            self.release(&surplus);
        }
    }

    fn release(&self, locks: &[AdvisoryLock]) {
        HELD.fetch_sub(locks.len(), Ordering::Relaxed);
        self.locks.release(self.owner, locks.iter().map(|lock| self.shared_form(*lock)));
    }
}

impl Drop for AdvisoryLocks {
    fn drop(&mut self) {
        self.release(&Vec::from_iter(self.granted.iter().copied()));
    }
}
