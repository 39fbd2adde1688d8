//! The advisory locks of one session.
//!
//! A lock is given back only when its statement can no longer run again, so a retry finds all that
//! the first try had, and an unlock takes effect after the commit of its implicit transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_coordinator::{Coordinator, LockOwner};
use freshet_expr::AdvisoryLock;
use freshet_repr::{Interrupt, Result};

/// How often the session has taken each lock for itself. A retry goes back to an earlier copy.
pub type LockCounts = imbl::OrdMap<AdvisoryLock, u64>;

/// The locks that end with the transaction. A savepoint keeps a copy.
pub type TransactionLocks = imbl::OrdSet<AdvisoryLock>;

pub struct AdvisoryLocks {
    coordinator: Arc<Coordinator>,
    owner: LockOwner,
    /// As the other sessions see it.
    granted: BTreeSet<AdvisoryLock>,
    counts: LockCounts,
    in_transaction: TransactionLocks,
    /// Whether `granted` may have locks that are no longer wanted.
    has_surplus: bool,
}

impl AdvisoryLocks {
    pub fn new(coordinator: &Arc<Coordinator>, owner: LockOwner) -> AdvisoryLocks {
        let (granted, counts, in_transaction) = Default::default();
        let coordinator = Arc::clone(coordinator);
        AdvisoryLocks { coordinator, owner, granted, counts, in_transaction, has_surplus: false }
    }

    /// False if the lock is not free and there is no `wait`, which has the timeout.
    pub fn lock(
        &mut self,
        lock: AdvisoryLock,
        ends_with_transaction: bool,
        wait: Option<(Option<Duration>, &Interrupt)>,
    ) -> Result<bool> {
        let locks = self.coordinator.locks();
        if !self.granted.contains(&lock) && !locks.try_take(self.owner, lock)? {
            let Some((timeout, interrupt)) = wait else { return Ok(false) };
            locks.take(self.owner, lock, timeout.map(|it| Instant::now() + it), interrupt)?;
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
            self.coordinator.locks().release(self.owner, self.granted.extract_if(.., is_surplus));
        }
    }
}

impl Drop for AdvisoryLocks {
    fn drop(&mut self) {
        self.coordinator.locks().release(self.owner, std::mem::take(&mut self.granted));
    }
}
