//! What all operators of one statement share: the data, the session and the memory limit.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use freshet_batch::Job;
use freshet_expr::Context;
use freshet_repr::sorter::Sorter;
use freshet_repr::{Error, Result, error, memory};

use crate::Source;

const TICKS_PER_POLL: u32 = 128;
const MAX_SORTING_BYTES: usize = 32 << 20;

pub struct Runtime {
    pub source: Rc<dyn Source>,
    context: Rc<dyn Context>,
    ticks: Cell<u32>,
    memory_limit: usize,
    memory_used: Cell<usize>,
    /// Whether the process had little room when the statement last grew by much.
    is_short: Cell<bool>,
    job: OnceCell<Arc<Job>>,
    have_batches_failed: Cell<bool>,
}

impl Runtime {
    pub fn new(source: Rc<dyn Source>, context: Rc<dyn Context>, memory_limit: usize) -> Runtime {
        let (ticks, memory_used, is_short, job, have_batches_failed) = Default::default();
        Runtime {
            source,
            context,
            ticks,
            memory_limit,
            memory_used,
            is_short,
            job,
            have_batches_failed,
        }
    }

    /// For a part of the plan that reads another source.
    pub fn over(&self, source: Rc<dyn Source>) -> Runtime {
        Runtime::new(source, Rc::clone(&self.context), self.memory_limit)
    }

    pub fn context(&self) -> &dyn Context {
        &*self.context
    }

    /// `None` once batches have failed. They get half of the memory, as they cannot go to disk.
    pub fn job(&self) -> Option<Arc<Job>> {
        let new = || Job::new(self.context(), self.source.interrupt(), self.memory_limit / 2);
        (!self.have_batches_failed.get()).then(|| Arc::clone(self.job.get_or_init(new)))
    }

    pub fn end_batches(&self) {
        self.have_batches_failed.set(true);
    }

    /// Counts a unit of work. Every loop that does not pull from another operator calls it.
    pub fn tick(&self) -> Result<()> {
        memory::check()?;
        let ticks = self.ticks.get().wrapping_add(1);
        self.ticks.set(ticks);
        if ticks.is_multiple_of(TICKS_PER_POLL) { self.context.check_interrupt() } else { Ok(()) }
    }

    /// Whether an operator that holds `own` bytes should put further rows on disk. Its arrays may
    /// double, and it has yet to build on them.
    #[inline]
    pub fn should_spill(&self, own: usize) -> bool {
        own > memory::SMALL.min(self.memory_limit / 16)
            && (self.is_short.get() || self.memory_used.get() + 2 * own > self.memory_limit / 4 * 3)
    }

    pub fn sorter(&self) -> Sorter {
        Sorter::new(self.source.scratch_space(), MAX_SORTING_BYTES.min(self.memory_limit / 8))
    }

    /// For each of the threads of one sort.
    pub fn sorters(&self) -> impl Fn() -> Sorter + Sync + use<> {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        let (space, bytes) = (self.source.scratch_space(), self.memory_limit / 4 / cores);
        move || Sorter::new(Arc::clone(&space), bytes)
    }

    pub fn out_of_memory(&self) -> Error {
        error!(OUT_OF_MEMORY, "out of memory")
            .with_detail(format!("The query needs more than {} bytes.", self.memory_limit))
    }
}

/// A share of the statement's memory, which is given back on drop.
pub struct Reservation {
    runtime: Rc<Runtime>,
    bytes: usize,
}

impl Reservation {
    pub fn new(runtime: &Rc<Runtime>) -> Reservation {
        Reservation { runtime: Rc::clone(runtime), bytes: 0 }
    }

    pub fn runtime(&self) -> &Rc<Runtime> {
        &self.runtime
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let used = self.runtime.memory_used.get().checked_add(bytes);
        let used = used.filter(|used| *used <= self.runtime.memory_limit);
        let used = used.ok_or_else(|| self.runtime.out_of_memory())?;
        if used / memory::SMALL != (used - bytes) / memory::SMALL {
            let wanted = 3 * (used + 2 * memory::SMALL) as u64;
            let is_short = !memory::has_room(memory::Claimant::Statement, wanted);
            self.runtime.is_short.set(is_short);
            memory::check_growth(used)?;
        }
        self.runtime.memory_used.set(used);
        self.bytes += bytes;
        Ok(())
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.runtime.memory_used.set(self.runtime.memory_used.get() - bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}
