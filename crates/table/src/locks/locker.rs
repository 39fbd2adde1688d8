//! The locks of one transaction at a time, in the order in which it took them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use freshet_catalog::Name;
use freshet_repr::{Error, Interrupt, LockMode, LockWait, ObjectId, Result, Row, ShardId, Time};

use super::bulk::Bulk;
use super::queue::State;
use super::{Locks, Mode, Owner, Patience, RowMode, Target};
use crate::conflict;

/// After so many row locks since its last savepoint, a transaction keeps further ones in a bulk.
const SINGLE_ROWS: usize = 1024;
/// After so many covered reads, a further one stands for all of its shard.
const MAX_COVERED: usize = 1 << 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    #[default]
    Serializable,
}

/// How a row lock was had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// It cannot be given back alone.
    Lasting,
    AtOnce,
    AfterWaiting,
}

/// A read that needs no check for as long as a lock keeps it true.
#[derive(Clone, PartialEq, Eq)]
pub enum CoveredRead {
    Row(ShardId, Vec<u8>),
    Presence(ShardId, Vec<u8>),
    Everything(ShardId),
}

/// What a savepoint goes back to.
#[derive(Clone, Copy, Default)]
pub struct LockMark {
    locks: usize,
    covered: usize,
}

pub struct Locker {
    locks: Arc<Locks>,
    pub owner: Owner,
    interrupt: Interrupt,
    pub isolation: Cell<Isolation>,
    pub timeout: Cell<Option<Duration>>,
    /// Set with an error that would not come up under a later snapshot.
    wants_restart: Cell<bool>,
    held: RefCell<Held>,
    /// The tables of which it has taken offers, with the times of commits that its snapshot may lack.
    pub inherited: RefCell<Vec<(ShardId, Time)>>,
}

#[derive(Default)]
struct Held {
    /// `None` is a bulk.
    all: Vec<Option<(Target, Mode)>>,
    /// Those of `all` that are not on rows.
    objects: HashSet<(Target, LockMode)>,
    /// Since the last savepoint.
    single_rows: usize,
    has_open_bulk: bool,
    /// `None` until there is a savepoint, since no lock could end before the transaction does.
    covered: Option<Vec<CoveredRead>>,
}

impl Locker {
    pub fn new(locks: &Arc<Locks>, owner: Owner, interrupt: &Interrupt) -> Locker {
        let (isolation, timeout, wants_restart, held, inherited) = Default::default();
        let (locks, interrupt) = (Arc::clone(locks), interrupt.clone());
        Locker { locks, owner, interrupt, isolation, timeout, wants_restart, held, inherited }
    }

    pub fn of_the_server(locks: &Arc<Locks>) -> Locker {
        Locker::new(locks, Locker::server_owner(), &Interrupt::default())
    }

    /// One that no session has.
    pub fn server_owner() -> Owner {
        static COUNT: AtomicI32 = AtomicI32::new(0);
        COUNT.fetch_add(1, Ordering::Relaxed) | Owner::MIN
    }

    fn patience(&self) -> Patience<'_> {
        Patience { timeout: self.timeout.get(), interrupt: &self.interrupt }
    }

    /// The error for a statement that has met something newer than its snapshot.
    pub fn restart(&self, cause: &str) -> Error {
        self.restart_for(conflict(cause))
    }

    pub fn restart_for(&self, conflict: Error) -> Error {
        self.wants_restart.set(true);
        conflict
    }

    pub fn take_wish_to_restart(&self) -> bool {
        self.wants_restart.take()
    }

    pub fn holds(&self, object: ObjectId, mode: LockMode) -> bool {
        self.held.borrow().objects.contains(&(Target::Object(object), mode))
    }

    /// The objects that it holds in any mode.
    pub fn objects(&self) -> Vec<ObjectId> {
        let id = |(target, _): &(Target, _)| {
            if let Target::Object(id) = target { Some(*id) } else { None }
        };
        self.held.borrow().objects.iter().filter_map(id).collect()
    }

    /// Returns whether it had to wait. `None` if it would have had to, and was not to.
    pub fn lock_object(
        &self,
        id: ObjectId,
        mode: LockMode,
        wait: LockWait,
    ) -> Result<Option<bool>> {
        self.lock((Target::Object(id), mode), wait)
    }

    pub fn lock_name(&self, name: &Name) -> Result<Option<bool>> {
        self.lock((Target::Name(self.locks.hash(name)), LockMode::Exclusive), LockWait::Block)
    }

    fn lock(&self, (target, mode): (Target, LockMode), wait: LockWait) -> Result<Option<bool>> {
        let (mut held, lock) = (self.held.borrow_mut(), (target, Mode::Object(mode)));
        if held.objects.contains(&(target, mode)) {
            return Ok(Some(false));
        }
        let (mut state, mut has_waited) = (self.locks.state.lock(), false);
        if let (Target::Object(id), LockMode::RowShare | LockMode::RowExclusive, LockWait::Block) =
            (target, mode, wait)
        {
            has_waited = self.locks.give_way(&mut state, (self.owner, id), self.patience())?;
        }
        if !state.try_take(self.owner, lock) {
            if wait != LockWait::Block {
                return Ok(None);
            }
            Locks::wait(&mut state, self.owner, lock, self.patience())?;
            has_waited = true;
        }
        drop(state);
        held.objects.insert((target, mode));
        held.all.push(Some(lock));
        Ok(Some(has_waited))
    }

    /// `None` if it would have had to wait, and was not to.
    pub fn lock_row(
        &self,
        shard: ShardId,
        key: &[u8],
        mode: RowMode,
        wait: LockWait,
    ) -> Result<Option<Grant>> {
        self.lock_row_with((shard, key), mode, wait, None)
    }

    /// For an update in place. Returns the row, if it has come with an offer.
    pub fn lock_row_or_take_offer(&self, shard: ShardId, key: &[u8]) -> Result<Option<Row>> {
        let mut offered = None;
        self.lock_row_with(
            (shard, key),
            RowMode::NoKeyUpdate,
            LockWait::Block,
            Some(&mut offered),
        )?;
        Ok(offered)
    }

    fn lock_row_with(
        &self,
        (shard, key): (ShardId, &[u8]),
        mode: RowMode,
        wait: LockWait,
        offered: Option<&mut Option<Row>>,
    ) -> Result<Option<Grant>> {
        let (mut held, row) = (self.held.borrow_mut(), (shard, key, self.locks.hash((shard, key))));
        let (lock, mut state) =
            ((Target::Row(shard, row.2), Mode::Row(mode)), self.locks.state.lock());
        self.share_from_bulks(&mut state, row, mode)?;
        let is_enough = |it: &(Owner, Mode)| {
            it.0 == self.owner && matches!(it.1, Mode::Row(own) if own >= mode)
        };
        match state.queues.get(&lock.0) {
            Some(queue) if queue.holders.iter().any(is_enough) => return Ok(Some(Grant::Lasting)),
            None if held.single_rows >= SINGLE_ROWS => {
                let bulks = state.bulks.entry(self.owner).or_default();
                if !std::mem::replace(&mut held.has_open_bulk, true) {
                    bulks.push(Bulk::default());
                    held.all.push(None);
                }
                let added = bulks.last_mut().map(|bulk| bulk.add(row, mode, &*self.locks.scratch));
                return added.transpose().map(|_| Some(Grant::Lasting));
            }
            Some(_) | None => {}
        }
        let grant = match (state.try_take(self.owner, lock), wait) {
            (true, _) => Grant::AtOnce,
            (false, LockWait::SkipLocked | LockWait::NoWait) => return Ok(None),
            (false, LockWait::Block) => {
                state.enqueue(self.owner, lock, offered.is_some());
                Locks::stand_in_queue(&mut state, self.owner, self.patience())?;
                let queue = state.queues.get_mut(&lock.0);
                let offer =
                    queue.and_then(|it| it.offer.take_if(|it| it.taker == Some(self.owner)));
                if let Some((offered, offer)) = offered.zip(offer) {
                    self.inherited.borrow_mut().push((shard, offer.time));
                    *offered = Some(offer.row);
                }
                Grant::AfterWaiting
            }
        };
        drop(state);
        held.single_rows += 1;
        held.all.push(Some(lock));
        Ok(Some(grant))
    }

    /// Waits until it could have the lock, and returns whether it had to.
    pub fn await_row(&self, shard: ShardId, key: &[u8], mode: RowMode) -> Result<bool> {
        let row = (shard, key, self.locks.hash((shard, key)));
        let (lock, mut state) =
            ((Target::Row(shard, row.2), Mode::Row(mode)), self.locks.state.lock());
        self.share_from_bulks(&mut state, row, mode)?;
        if state.queues.get(&lock.0).is_none_or(|queue| queue.is_free(self.owner, lock.1)) {
            return Ok(false);
        }
        Locks::wait(&mut state, self.owner, lock, self.patience())?;
        state.release(self.owner, lock);
        Ok(true)
    }

    /// Puts the locks that others have on the row in bulks where they can be waited for.
    fn share_from_bulks(
        &self,
        state: &mut State,
        row: (ShardId, &[u8], u64),
        wanted: RowMode,
    ) -> Result<()> {
        for (owner, bulks) in state.bulks.iter_mut().filter(|(owner, _)| **owner != self.owner) {
            for bulk in bulks {
                if let Some(mode) = bulk.held_against(row, wanted)?.map(Mode::Row)
                    && bulk.shared.insert((Target::Row(row.0, row.2), mode))
                {
                    state
                        .queues
                        .entry(Target::Row(row.0, row.2))
                        .or_default()
                        .holders
                        .push((*owner, mode));
                }
            }
        }
        Ok(())
    }

    /// Of the row lock that it has taken last.
    pub fn give_back(&self, grant: Grant) {
        if grant != Grant::Lasting {
            let mut held = self.held.borrow_mut();
            held.single_rows -= 1;
            self.locks.release(self.owner, held.all.pop().flatten());
        }
    }

    /// `read` is made only if it could ever be needed.
    pub fn cover(&self, shard: ShardId, read: impl FnOnce() -> CoveredRead) {
        let is_checked = self.isolation.get() == Isolation::Serializable;
        let Some(covered) = &mut self.held.borrow_mut().covered else { return };
        let read =
            if covered.len() < MAX_COVERED { read() } else { CoveredRead::Everything(shard) };
        if is_checked && !covered.get(MAX_COVERED..).is_some_and(|wide| wide.contains(&read)) {
            covered.push(read);
        }
    }

    /// For a statement that shows nothing of the rows that it locks, but that they exist.
    pub fn blindly<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let known = self.held.borrow().covered.as_ref().map(Vec::len);
        let written = write()?;
        for read in
            self.held.borrow_mut().covered.iter_mut().flat_map(|it| &mut it[known.unwrap_or(0)..])
        {
            if let CoveredRead::Row(shard, key) = read {
                *read = CoveredRead::Presence(*shard, std::mem::take(key));
            }
        }
        Ok(written)
    }

    pub fn mark(&self) -> LockMark {
        let mut held = self.held.borrow_mut();
        (held.single_rows, held.has_open_bulk) = (0, false);
        LockMark { locks: held.all.len(), covered: held.covered.get_or_insert_default().len() }
    }

    /// Returns the reads that have lost their cover.
    pub fn release_to(&self, mark: LockMark) -> Vec<CoveredRead> {
        let held = &mut *self.held.borrow_mut();
        (held.single_rows, held.has_open_bulk) = (0, false);
        if held.all.len() > mark.locks {
            let (mut state, mut ended) = (self.locks.state.lock(), Vec::new());
            for lock in held.all.drain(mark.locks..).rev() {
                match lock {
                    Some(lock) => {
                        if let (target, Mode::Object(mode)) = lock {
                            held.objects.remove(&(target, mode));
                        }
                        state.release(self.owner, lock);
                    }
                    None => ended.extend(self.release_last_bulk(&mut state)),
                }
            }
            if !state.claims.is_empty() {
                self.locks.released.notify_all();
            }
            // Freeing the bulks takes a while.
            drop(state);
        }
        let covered = held.covered.as_mut().filter(|it| it.len() > mark.covered);
        covered.map(|it| it.split_off(mark.covered)).unwrap_or_default()
    }

    fn release_last_bulk(&self, state: &mut State) -> Option<Bulk> {
        let bulks = state.bulks.get_mut(&self.owner)?;
        let bulk = bulks.pop()?;
        if bulks.is_empty() {
            state.bulks.remove(&self.owner);
        }
        bulk.shared.iter().for_each(|lock| state.release(self.owner, *lock));
        Some(bulk)
    }

    pub fn end_transaction(&self) {
        self.release_to(LockMark::default());
        let held = &mut *self.held.borrow_mut();
        held.all.shrink_to(2 * SINGLE_ROWS);
        held.covered = None;
        self.inherited.borrow_mut().clear();
        self.wants_restart.set(false);
    }
}

impl Drop for Locker {
    fn drop(&mut self) {
        self.end_transaction();
    }
}
