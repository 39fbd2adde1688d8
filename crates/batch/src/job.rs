//! What the threads of one statement share: its settings, its memory and its cancellation.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use freshet_expr::Context;
use freshet_repr::codec::Styles;
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Error, Interrupt, Result, TimeZone, error, stack};
use parking_lot::Mutex;

/// The cores that statements may use besides their own threads.
static SPARE_CORES: LazyLock<AtomicUsize> = LazyLock::new(|| {
    (std::thread::available_parallelism().map_or(1, NonZeroUsize::get) - 1).into()
});

/// A thread is worth starting for so many items of work.
const ITEMS_PER_THREAD: usize = 2;

pub struct Job {
    time_zone: TimeZone,
    styles: Styles,
    interrupt: Interrupt,
    memory_limit: usize,
    memory_used: AtomicUsize,
}

impl Context for Job {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn styles(&self) -> Styles {
        self.styles
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }
}

struct SpareCore;

impl SpareCore {
    fn take() -> Option<SpareCore> {
        let taken =
            SPARE_CORES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1));
        taken.ok().map(|_| SpareCore)
    }
}

impl Drop for SpareCore {
    fn drop(&mut self) {
        SPARE_CORES.fetch_add(1, Ordering::Relaxed);
    }
}

impl Job {
    /// Its expressions can read no more of `context` than a dataflow could, and the styles of text.
    pub fn new(context: &dyn Context, interrupt: Interrupt, memory_limit: usize) -> Arc<Job> {
        let (time_zone, styles) = (context.time_zone().clone(), context.styles());
        Arc::new(Job { time_zone, styles, interrupt, memory_limit, memory_used: 0.into() })
    }

    /// Has each of some threads `add` some of the `items` to a state of its own. Returns those.
    pub(crate) fn fold<T: Send, S: Send>(
        &self,
        items: Vec<T>,
        new: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        self.fold_by(ITEMS_PER_THREAD, items, new, add)
    }

    /// As `fold`, with a thread for each `share` of the items.
    pub(crate) fn fold_by<T: Send, S: Send>(
        &self,
        share: usize,
        items: Vec<T>,
        new: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let (threads, queue) = (items.len() / share, Mutex::new(items.into_iter()));
        let work = || {
            let (mut state, next) = (new(), || queue.lock().next());
            let added = std::iter::from_fn(next).try_for_each(|item| add(&mut state, item));
            added.map(|()| state).inspect_err(|_| *queue.lock() = Default::default())
        };
        std::thread::scope(|scope| {
            let helper = |core: SpareCore| {
                let work = move || {
                    let _core = core;
                    work()
                };
                stack::thread("batch").spawn_scoped(scope, work).ok()
            };
            let helpers = Vec::from_iter((1..threads).map_while(|_| helper(SpareCore::take()?)));
            let mut all = vec![work()];
            let panicked = |_| Err(Error::internal("a thread of a query has panicked"));
            all.extend(helpers.into_iter().map(|helper| helper.join().unwrap_or_else(panicked)));
            all.into_iter().collect()
        })
    }
}

/// A share of a job's memory, which is given back on drop.
pub struct Reservation {
    job: Arc<Job>,
    bytes: usize,
}

impl Reservation {
    pub fn new(job: &Arc<Job>) -> Reservation {
        Reservation { job: Arc::clone(job), bytes: 0 }
    }

    /// Arrays double, and then are copied once more, so it asks for that much room in the process.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        let used = self.job.memory_used.fetch_add(more, Ordering::Relaxed) + more;
        let is_noticeable = used / memory::SMALL != (used - more) / memory::SMALL;
        let wanted = 3 * used + 4 * memory::SMALL;
        if used > self.job.memory_limit
            || (is_noticeable && !memory::has_room(Claimant::Statement, wanted as u64))
        {
            return Err(error!(OUT_OF_MEMORY, "the batches of a query do not fit in memory"));
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.job.memory_used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
