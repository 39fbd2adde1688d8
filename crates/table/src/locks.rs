//! Who waits for whom: the locks on rows, on objects, and of applications.
//!
//! Say that sessions 1 and 2 both run `UPDATE t SET n = n + 1 WHERE k = 7`.
//!
//! 1. The [`Locker`] of each takes `ROW EXCLUSIVE` on `t`, which they can share.
//! 2. Session 1 gets the row. Its [`Target`] is the shard and a hash of the key.
//! 3. Session 2 joins that target's queue, finds that nobody waits for it in turn, and sleeps.
//! 4. Session 1 commits. Its release hands the row to session 2 and wakes it.
//!
//! A transaction with many rows keeps them in a `bulk` of its own, and not in the shared map.

mod bulk;
mod locker;
mod offer;
mod precedence;
mod queue;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use freshet_expr::LockKey;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::{Interrupt, LockMode, LockStrength, ObjectId, Result, ShardId, bail, error};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::locker::{CoveredRead, Grant, Isolation, LockMark, Locker};
pub use self::offer::Offers;
pub use self::precedence::{CATALOG, Precedence};
use self::queue::State;

/// A session's process id. The server's own transactions have negative ones.
pub type Owner = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Object(ObjectId),
    /// The hash of a name that an object is about to get.
    Name(u64),
    /// With the hash of its stored key. Two keys with one hash would only make somebody wait.
    Row(ShardId, u64),
    /// With its database.
    Advisory(ObjectId, LockKey),
}

/// Two conflict if their numbers add up to that of the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowMode {
    /// Relies on the key being taken. Unlike `KeyShare`, it does not mind `FOR UPDATE`.
    Presence,
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
    /// Takes the key or gives it up.
    KeyWrite,
}

impl RowMode {
    const ALL: [RowMode; 6] = {
        use RowMode::*;
        [Presence, KeyShare, Share, NoKeyUpdate, Update, KeyWrite]
    };

    fn conflicts_with(self, other: RowMode) -> bool {
        self as u8 + other as u8 >= RowMode::KeyWrite as u8
    }
}

impl From<LockStrength> for RowMode {
    fn from(strength: LockStrength) -> RowMode {
        match strength {
            LockStrength::KeyShare => RowMode::KeyShare,
            LockStrength::Share => RowMode::Share,
            LockStrength::NoKeyUpdate => RowMode::NoKeyUpdate,
            LockStrength::Update => RowMode::Update,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Object(LockMode),
    Row(RowMode),
}

impl Mode {
    fn conflicts_with(self, other: Mode) -> bool {
        match (self, other) {
            (Mode::Object(own), Mode::Object(other)) => own.conflicts_with(other),
            (Mode::Row(own), Mode::Row(other)) => own.conflicts_with(other),
            (Mode::Object(_), Mode::Row(_)) | (Mode::Row(_), Mode::Object(_)) => false,
        }
    }

    /// The one that PostgreSQL shows for it.
    pub fn shown(self) -> LockMode {
        match self {
            Mode::Object(mode) => mode,
            Mode::Row(RowMode::Presence | RowMode::KeyShare) => LockMode::AccessShare,
            Mode::Row(RowMode::Share) => LockMode::RowShare,
            Mode::Row(RowMode::NoKeyUpdate) => LockMode::Exclusive,
            Mode::Row(RowMode::Update | RowMode::KeyWrite) => LockMode::AccessExclusive,
        }
    }
}

/// A row of `pg_locks`.
pub struct LockStatus {
    pub target: Target,
    pub owner: Owner,
    pub mode: Mode,
    /// As a `timestamptz`. `None` if it is granted.
    pub waiting_since: Option<i64>,
}

/// How long a wait may last.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    pub timeout: Option<Duration>,
    pub interrupt: &'a Interrupt,
}

impl Patience<'_> {
    /// How long to sleep next, of a wait that began at `start`.
    fn next_pause(&self, start: Instant) -> Result<Duration> {
        let waited = start.elapsed();
        match waited >= Interrupt::POLL {
            true => self.interrupt.check_waiting()?,
            false => self.interrupt.check()?,
        }
        match self.timeout.map(|timeout| timeout.saturating_sub(waited)) {
            Some(Duration::ZERO) => {
                bail!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout")
            }
            left => Ok(left.map_or(Interrupt::POLL, |left| left.min(Interrupt::POLL))),
        }
    }
}

pub struct Locks {
    state: Mutex<State>,
    /// Rung while somebody has precedence, when that ends or a transaction does.
    released: Condvar,
    hasher: RandomState,
    scratch: Arc<dyn ScratchSpace>,
}

impl Locks {
    pub fn new(scratch: Arc<dyn ScratchSpace>) -> Arc<Locks> {
        let (state, released, hasher) = Default::default();
        Arc::new(Locks { state, released, hasher, scratch })
    }

    fn hash(&self, value: impl std::hash::Hash) -> u64 {
        self.hasher.hash_one(value)
    }

    /// For a lock that `owner` does not hold. Without `patience`, it is false if the lock is not free.
    pub fn take(
        &self,
        owner: Owner,
        lock: (Target, Mode),
        patience: Option<Patience<'_>>,
    ) -> Result<bool> {
        let mut state = self.state.lock();
        if state.try_take(owner, lock) {
            return Ok(true);
        }
        patience.map_or(Ok(false), |it| Locks::wait(&mut state, owner, lock, it).map(|()| true))
    }

    fn wait(
        state: &mut MutexGuard<'_, State>,
        owner: Owner,
        lock: (Target, Mode),
        patience: Patience<'_>,
    ) -> Result<()> {
        state.enqueue(owner, lock, false);
        Locks::stand_in_queue(state, owner, patience)
    }

    fn stand_in_queue(
        state: &mut MutexGuard<'_, State>,
        owner: Owner,
        patience: Patience<'_>,
    ) -> Result<()> {
        let start = Instant::now();
        while state.is_waiting(owner) {
            let pause = match state.find_deadlock(owner) {
                Some(cycle) => Err(deadlock(&cycle)),
                None if !state.is_waiting(owner) => break,
                None => patience.next_pause(start),
            };
            let pause = pause.inspect_err(|_| state.dequeue(owner))?;
            MutexGuard::unlocked(state, || thread::park_timeout(pause));
        }
        Ok(())
    }

    pub fn release(&self, owner: Owner, locks: impl IntoIterator<Item = (Target, Mode)>) {
        let mut state = self.state.lock();
        locks.into_iter().for_each(|lock| state.release(owner, lock));
    }

    /// Those that hold what `owner` waits for, or are ahead of it in the queue.
    pub fn blockers(&self, owner: Owner) -> Vec<Owner> {
        self.state.lock().all_blockers(owner)
    }

    pub fn awaited_by(&self, owner: Owner) -> Option<Target> {
        self.state.lock().awaited_by(owner)
    }

    /// Of rows, only those for which somebody waits.
    pub fn list(&self) -> Vec<LockStatus> {
        self.state.lock().list()
    }
}

fn deadlock(cycle: &[Owner]) -> freshet_repr::Error {
    let pairs = cycle.iter().zip(cycle.iter().cycle().skip(1));
    let lines = pairs.map(|(own, next)| format!("Process {own} is blocked by process {next}."));
    error!(DEADLOCK_DETECTED, "deadlock detected")
        .with_detail(Vec::from_iter(lines).join("\n"))
        .with_hint("Take locks in the same order everywhere.")
}
