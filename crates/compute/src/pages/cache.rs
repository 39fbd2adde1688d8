//! Which pages stay in memory. Whoever brings one in first sends out others, of any dataflow. They go in
//! the order in which they came, and one that has been used since gets another round.

use std::collections::VecDeque;
use std::io;
use std::sync::Weak;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use freshet_repr::memory;
use parking_lot::Mutex;

use super::filter;

/// After a write has failed, no other is tried for this long.
const RESPITE: Duration = Duration::from_millis(200);
/// Pages fill the memory up to here, which leaves statements some before they would have to evict them.
const FULL_PERCENT: u64 = 65;
/// However small the budget is, filters may take this much.
const LEAST_FILTER_BYTES: usize = 64 << 10;

pub enum Eviction {
    Done { has_new_filter: bool },
    Kept,
    Failed(io::Error),
}

pub trait Cached: Send + Sync {
    fn evict(&self, may_write: bool) -> Eviction;

    fn drop_filter(&self);
}

struct Queue {
    pages: VecDeque<Weak<dyn Cached>>,
    /// Its length when it last had no dead pages.
    tidy: usize,
}

static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static RESIDENT: AtomicIsize = AtomicIsize::new(0);
static PAGES: Mutex<Queue> = Mutex::new(Queue { pages: VecDeque::new(), tidy: 0 });
static FILTERS: Mutex<Queue> = Mutex::new(Queue { pages: VecDeque::new(), tidy: 0 });
static FAILED_AT: Mutex<Option<Instant>> = Mutex::new(None);

impl Queue {
    fn push(&mut self, page: Weak<dyn Cached>) {
        self.pages.push_back(page);
        if self.pages.len() > 2 * self.tidy + 1024 {
            self.pages.retain(|page| page.strong_count() > 0);
            self.tidy = self.pages.len();
        }
    }
}

/// The bytes of state that this process keeps in memory; by default two fifths of what it has. Call it
/// before any workers start.
pub fn set_state_memory(bytes: Option<u64>) {
    let bytes = bytes.or_else(|| Some(memory::available()? / 5 * 2));
    BUDGET.store(bytes.map_or(usize::MAX, |bytes| bytes as usize), Ordering::Relaxed);
    memory::set_relief(|bytes| {
        shrink_to(resident().saturating_sub(bytes as usize).max(budget() / 8))
    });
}

pub fn budget() -> usize {
    BUDGET.load(Ordering::Relaxed)
}

fn resident() -> usize {
    RESIDENT.load(Ordering::Relaxed).max(0) as usize
}

pub fn count(bytes: isize) {
    RESIDENT.fetch_add(bytes, Ordering::Relaxed);
}

/// Whether pages have just had to stay in memory, since they could not be written.
pub fn is_disk_full() -> bool {
    FAILED_AT.lock().is_some_and(|at| at.elapsed() < RESPITE)
}

/// For a page that is counted.
pub fn admit(page: Weak<dyn Cached>) {
    PAGES.lock().push(page);
    shrink_to(allowance());
}

/// The budget, or less while all else in the process takes much.
pub fn allowance() -> usize {
    let room =
        |all: u64| (all / 100 * FULL_PERCENT + resident() as u64).saturating_sub(memory::used(all));
    memory::available().map_or(usize::MAX, |all| room(all) as usize).clamp(budget() / 8, budget())
}

fn shrink_to(bytes: usize) {
    if resident() <= bytes || is_disk_full() {
        return;
    }
    let (mut may_write, turns) = (true, 2 * PAGES.lock().pages.len());
    for _ in (0..turns).take_while(|_| resident() > bytes) {
        let Some(listed) = PAGES.lock().pages.pop_front() else { break };
        let Some(page) = listed.upgrade() else { continue };
        match page.evict(may_write) {
            Eviction::Done { has_new_filter: true } => FILTERS.lock().push(listed),
            Eviction::Done { has_new_filter: false } => {}
            Eviction::Kept => PAGES.lock().pages.push_back(listed),
            Eviction::Failed(error) => {
                if FAILED_AT
                    .lock()
                    .replace(Instant::now())
                    .is_none_or(|at| at.elapsed() > 50 * RESPITE)
                {
                    tracing::warn!(%error, "the state of a dataflow cannot go to disk");
                }
                may_write = false;
                PAGES.lock().pages.push_back(listed);
            }
        }
    }
    while filter::bytes() > (budget() / 4).max(LEAST_FILTER_BYTES) {
        let Some(listed) = FILTERS.lock().pages.pop_front() else { break };
        listed.upgrade().inspect(|page| page.drop_filter());
    }
}
