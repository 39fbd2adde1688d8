//! How much memory the process has and uses, so that work fails alone where the process would be
//! killed.
//!
//! The allocator counts for each thread, and so for the statement or dataflow that it works on.
//! Loops call [`check`], and whatever takes much at once asks [`check_room`] first. Work must leave
//! room in proportion to what it holds, so the largest is refused first.

mod ledger;
mod system;
mod transit;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::ledger::{allocated, balance, count};
pub use self::system::{available, resident, set_address_space, set_available};
pub use self::transit::{Transit, in_transit};
use crate::{Error, Result, error};

/// Less than this is granted without a look.
pub const SMALL: usize = 1 << 20;
/// Work is reviewed whenever its thread has allocated this much more.
const REVIEW_BYTES: usize = 256 << 10;
const STALE: Duration = Duration::from_millis(2);
/// How long memory that has been granted may take to be allocated.
const SETTLING: Duration = Duration::from_millis(500);

/// Who asks for memory. Each is refused when the process would pass its part of all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claimant {
    Statement,
    /// It outranks statements, since its readers depend on it.
    Dataflow,
    /// Its operators take memory before they have a row, and must leave some to statements.
    StartingDataflow,
    /// A statement that defines a dataflow, which is refused before that would be.
    Definition,
    /// So that a server that is short can still be asked why, and be told to drop something.
    SmallStatement,
}

impl Claimant {
    fn ceiling(self, all: u64) -> u64 {
        let percent = match self {
            Claimant::Definition => 68,
            Claimant::StartingDataflow => 70,
            Claimant::Statement => 75,
            Claimant::Dataflow => 85,
            Claimant::SmallStatement => 90,
        };
        all / 100 * percent
    }
}

/// What a thread works on.
struct Work {
    claimant: Cell<Option<Claimant>>,
    /// The thread's balance if the work held nothing.
    origin: Cell<isize>,
    limit: Cell<usize>,
    /// The thread's balance at the last review.
    reviewed: Cell<isize>,
    is_refused: Cell<bool>,
}

thread_local! {
    static CAUSE: Cell<Option<Error>> = const { Cell::new(None) };
    static WORK: Work = const {
        Work {
            claimant: Cell::new(None),
            origin: Cell::new(0),
            limit: Cell::new(0),
            reviewed: Cell::new(0),
            is_refused: Cell::new(false),
        }
    };
}

static RECLAIM: OnceLock<fn(bool)> = OnceLock::new();
static RELIEF: OnceLock<fn(u64)> = OnceLock::new();
static RESIDENT: Mutex<Option<Reading>> = Mutex::new(None);
/// The excess of the last reading, for those who take no lock.
static EXCESS: AtomicU64 = AtomicU64::new(0);
/// The last large request of each thread that runs statements.
static GRANTS: Mutex<Vec<(ThreadId, Instant, u64)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    /// What was resident, less what was allocated.
    excess: i64,
    follows_reclaim: bool,
}

impl Reading {
    fn take(follows_reclaim: bool) -> Reading {
        let excess = resident().unwrap_or(0) as i64 - allocated() as i64;
        EXCESS.store(excess.max(0) as u64, Ordering::Relaxed);
        Reading { at: Instant::now(), excess, follows_reclaim }
    }
}

/// Installs what gives freed memory back to the system: with `true` all of it, at once.
pub fn set_reclaim(reclaim: fn(bool)) {
    RECLAIM.get_or_init(|| reclaim);
}

/// Installs what frees about so many bytes, if it can, before work is refused.
pub fn set_relief(relieve: fn(u64)) {
    RELIEF.get_or_init(|| relieve);
}

/// For an idle thread, to give back the memory that the allocator keeps for it.
pub fn reclaim() {
    RECLAIM.get().inspect(|reclaim| reclaim(false));
}

/// Credits this thread's allocations from here on to work that holds `held` bytes so far, and may
/// not pass `limit`.
#[inline]
pub fn begin_work(claimant: Claimant, held: usize, limit: usize) {
    WORK.with(|work| {
        work.claimant.set(Some(claimant));
        work.origin.set(balance() - held as isize);
        work.limit.set(limit);
        work.is_refused.set(false);
    });
}

#[inline]
pub fn end_work() {
    WORK.with(|work| {
        work.claimant.set(None);
        work.is_refused.set(false);
    });
}

/// What the thread's work holds.
pub fn held() -> usize {
    WORK.with(|work| work.claimant.get().map_or(0, |_| balance() - work.origin.get())).max(0)
        as usize
}

/// Fails if the thread's work has outgrown its room, or was refused before. Any loop can afford it.
#[inline]
pub fn check() -> Result<()> {
    let is_due = |work: &Work| {
        work.is_refused.get() || balance().abs_diff(work.reviewed.get()) > REVIEW_BYTES
    };
    if WORK.with(is_due) { WORK.with(Work::review) } else { Ok(()) }
}

impl Work {
    #[cold]
    fn review(&self) -> Result<()> {
        let has_grown = balance() > self.reviewed.replace(balance());
        // It may free what other threads have allocated.
        self.origin.set(self.origin.get().min(balance()));
        let Some(claimant) = self.claimant.get() else { return Ok(()) };
        let held = held();
        let fits = if claimant == Claimant::Statement && held < SMALL {
            !has_grown || held < REVIEW_BYTES || has_room(Claimant::SmallStatement, 0)
        } else {
            !has_grown || (held <= self.limit.get() && has_room(claimant, held as u64 / 4))
        };
        if fits && !self.is_refused.get() { Ok(()) } else { Err(self.refuse()) }
    }

    /// The refusal lasts, since an expression's error may be caught or be taken for its value.
    fn refuse(&self) -> Error {
        self.is_refused.set(self.claimant.get().is_some());
        shortage()
    }
}

/// Refuses the thread's work from here on, for a cause that is no lack of memory. A dataflow is suspended for it.
pub fn give_up(cause: &Error) {
    if WORK
        .with(|work| work.claimant.get())
        .is_some_and(|it| matches!(it, Claimant::Dataflow | Claimant::StartingDataflow))
    {
        WORK.with(Work::refuse);
        CAUSE.set(Some(cause.clone()));
    }
}

/// What [`give_up`] was last told on this thread.
pub fn take_cause() -> Option<Error> {
    CAUSE.take()
}

fn shortage() -> Error {
    error!(OUT_OF_MEMORY, "out of memory").with_detail("The server is short of memory.")
}

/// Fails unless the thread can take this much more at once.
#[inline]
pub fn check_room(bytes: usize) -> Result<()> {
    if bytes < SMALL { Ok(()) } else { grant(bytes as u64) }
}

/// For what holds `held` bytes and grows little by little. Its array may double at any time.
#[inline]
pub fn check_growth(held: usize) -> Result<()> {
    check_room(held / 2)
}

#[cold]
fn grant(bytes: u64) -> Result<()> {
    // An array that doubles takes twice what `check_growth` asks for.
    if system::free_addresses().is_some_and(|free| free / 3 < bytes) {
        return Err(WORK.with(Work::refuse));
    }
    if WORK.with(|work| work.claimant.get()) == Some(Claimant::Dataflow) {
        return if has_room(Claimant::Dataflow, bytes) {
            Ok(())
        } else {
            Err(WORK.with(Work::refuse))
        };
    }
    let (mut grants, now, thread) = (GRANTS.lock(), Instant::now(), std::thread::current().id());
    grants.retain(|(holder, at, _)| *holder != thread && now - *at < SETTLING);
    if !has_room(Claimant::Statement, grants.iter().fold(bytes, |sum, it| sum.saturating_add(it.2)))
    {
        return Err(WORK.with(Work::refuse));
    }
    grants.push((thread, now, bytes));
    Ok(())
}

/// The allocator's count, with a guess at what it does not see: RocksDB, stacks and code.
fn counted(all: u64) -> u64 {
    allocated() + all / 8
}

/// About what the process takes of `all`, without a look at the system.
pub fn used(all: u64) -> u64 {
    counted(all).max(allocated() + EXCESS.load(Ordering::Relaxed))
}

/// Whether the process can take `bytes` more, by the count and by what is resident.
pub fn has_room(claimant: Claimant, bytes: u64) -> bool {
    let Some(all) = available() else { return true };
    // It is copied twice while the original stays with the allocator of the sender.
    let coming = if claimant == Claimant::SmallStatement { 0 } else { 2 * in_transit() };
    let wanted = bytes.saturating_add(coming);
    let Some(most) = claimant.ceiling(all).checked_sub(wanted) else { return false };
    let used = used(all);
    if let Some(relieve) = RELIEF.get().filter(|_| used > most) {
        relieve(used - most + SMALL as u64);
    }
    if counted(all) > most {
        return false;
    }
    let fits = |reading: Reading| allocated().saturating_add_signed(reading.excess) <= most;
    let mut last = RESIDENT.lock();
    // A reading is slow to take, and hardly matters far from the ceiling.
    let is_far = |reading: &Reading| allocated().saturating_add_signed(reading.excess) <= most / 2;
    last.take_if(|reading| reading.at.elapsed() > if is_far(reading) { 10 * STALE } else { STALE });
    let reading = *last.get_or_insert_with(|| Reading::take(false));
    if fits(reading) || reading.follows_reclaim {
        return fits(reading);
    }
    RECLAIM.get().inspect(|reclaim| reclaim(true));
    fits(*last.insert(Reading::take(true)))
}

/// The size for a buffer that can go to disk or wait when it is full: `most`, or less as the
/// process fills up, so that many of them fit.
#[inline]
pub fn buffer_size(most: usize) -> usize {
    let Some(all) = available() else { return most };
    let free = Claimant::Statement.ceiling(all).saturating_sub(used(all));
    (free / 64).clamp(most.min(SMALL / 2) as u64, most as u64) as usize
}
