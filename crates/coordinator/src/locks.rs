//! Advisory locks: the only thing for which one session waits for another.

use std::time::Instant;

use foldhash::{HashMap, HashSet};
use freshet_expr::{AdvisoryLock, LockKey};
use freshet_repr::{Interrupt, ObjectId, Result, bail, error};
use parking_lot::{Condvar, Mutex};

/// The locks that all sessions together may hold.
const MAX_LOCKS: usize = 1 << 20;

/// A session, by its process id, and the database within which its keys count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LockOwner {
    pub process_id: i32,
    pub database: ObjectId,
}

#[derive(Default)]
pub struct Locks {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    /// Each holder with whether it shares the lock. One owner may be there in both ways.
    holders: HashMap<(ObjectId, LockKey), Vec<(LockOwner, bool)>>,
    held: usize,
    waiting: HashMap<LockOwner, AdvisoryLock>,
}

impl State {
    fn blockers(&self, owner: LockOwner, lock: AdvisoryLock) -> impl Iterator<Item = LockOwner> {
        let holders = self.holders.get(&(owner.database, lock.key)).into_iter().flatten();
        holders
            .filter(move |(holder, shares)| *holder != owner && !(*shares && lock.is_shared))
            .map(|(holder, _)| *holder)
    }

    fn try_take(&mut self, owner: LockOwner, lock: AdvisoryLock) -> Result<bool> {
        if self.blockers(owner, lock).next().is_some() {
            return Ok(false);
        }
        if self.held == MAX_LOCKS {
            bail!(OUT_OF_MEMORY, "out of memory: {MAX_LOCKS} advisory locks are held");
        }
        self.held += 1;
        self.holders.entry((owner.database, lock.key)).or_default().push((owner, lock.is_shared));
        Ok(true)
    }

    /// Whether `owner`, by waiting for `lock`, would wait for itself.
    fn closes_cycle(&self, owner: LockOwner, lock: AdvisoryLock) -> bool {
        let (mut stack, mut seen): (Vec<_>, HashSet<_>) =
            (self.blockers(owner, lock).collect(), HashSet::default());
        while let Some(blocker) = stack.pop() {
            if blocker == owner {
                return true;
            }
            if let Some(awaited) = self.waiting.get(&blocker).filter(|_| seen.insert(blocker)) {
                stack.extend(self.blockers(blocker, *awaited));
            }
        }
        false
    }
}

impl Locks {
    /// Takes a lock that `owner` does not hold yet, if it is free.
    pub fn try_take(&self, owner: LockOwner, lock: AdvisoryLock) -> Result<bool> {
        self.state.lock().try_take(owner, lock)
    }

    /// Waits for a lock that `owner` does not hold yet.
    pub fn take(
        &self,
        owner: LockOwner,
        lock: AdvisoryLock,
        deadline: Option<Instant>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut state = self.state.lock();
        while !state.try_take(owner, lock)? {
            interrupt.check_waiting()?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                bail!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout");
            }
            if state.closes_cycle(owner, lock) {
                return Err(error!(DEADLOCK_DETECTED, "deadlock detected")
                    .with_hint("Take advisory locks in the same order everywhere."));
            }
            state.waiting.insert(owner, lock);
            self.released.wait_for(&mut state, Interrupt::POLL);
            state.waiting.remove(&owner);
        }
        Ok(())
    }

    pub fn release(&self, owner: LockOwner, locks: impl IntoIterator<Item = AdvisoryLock>) {
        let mut state = self.state.lock();
        let before = state.held;
        for lock in locks {
            let key = (owner.database, lock.key);
            let Some(holders) = state.holders.get_mut(&key) else { continue };
            holders.retain(|holder| *holder != (owner, lock.is_shared));
            if holders.is_empty() {
                state.holders.remove(&key);
            }
            state.held -= 1;
        }
        if state.held < before {
            self.released.notify_all();
        }
    }
}
