//! Keeping a dataflow within its memory, on the worker and while it grows.
//!
//! An operator works in an [`Activation`], which the allocator's count is credited to. When the
//! dataflow is refused, its operators stop and keep their capabilities, so no worker takes the time
//! at hand for complete. The worker drops the dataflow at the end of the step.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crossbeam_channel::Sender;
use freshet_repr::memory::{self, Claimant};

use crate::pages;
use crate::protocol::{DataflowId, MemoryLimit, Response};
use crate::turn::{Priority, Turn};

/// An operator that can yield does so once it has made this much, for the next ones to consume.
pub const TURN_BYTES: usize = 2 << 20;
/// A dataflow is measured after a step once it has allocated or freed this much.
const MEASURE_BYTES: usize = 32 << 10;
/// Within a step it may hold some copies of its state, and what is between its operators.
const COPIES: usize = 3;
const TRANSIT_BYTES: usize = 64 << 20;

/// What each dataflow holds on all the workers of this process.
#[derive(Clone, Default)]
pub struct Sizes(Arc<Mutex<BTreeMap<DataflowId, Weak<AtomicI64>>>>);

impl Sizes {
    fn of(&self, dataflow: DataflowId) -> Arc<AtomicI64> {
        let mut sizes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let size = sizes.get(&dataflow).and_then(Weak::upgrade).unwrap_or_default();
        sizes.insert(dataflow, Arc::downgrade(&size));
        size
    }

    fn forget(&self, dataflow: DataflowId) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&dataflow);
    }
}

/// What the accounts of one worker share.
pub struct Accounts {
    sizes: Sizes,
    pub responses: Sender<Response>,
    /// For one dataflow, in bytes.
    pub budget: Cell<u64>,
    /// The dataflows to measure after this step, or to drop.
    pub due: RefCell<Vec<DataflowId>>,
    pub priority: Rc<Priority>,
}

impl Accounts {
    pub fn new(sizes: Sizes, responses: Sender<Response>) -> Accounts {
        let budget = Cell::new(u64::MAX);
        Accounts { sizes, responses, budget, due: RefCell::default(), priority: Rc::default() }
    }

    pub fn respond(&self, response: Response) {
        // The controller hangs up only when the cluster stops.
        let _ = self.responses.send(response);
    }
}

/// The memory of one dataflow on one worker.
pub struct MemoryAccount {
    dataflow: DataflowId,
    accounts: Rc<Accounts>,
    size: Arc<AtomicI64>,
    /// This worker's part of `size`.
    measured: Cell<i64>,
    /// What it has allocated since, less what it has freed.
    growth: Cell<isize>,
    is_due: Cell<bool>,
    is_spent: Cell<bool>,
    pub turn: Rc<Turn>,
}

impl MemoryAccount {
    pub fn new(dataflow: DataflowId, accounts: &Rc<Accounts>) -> Rc<MemoryAccount> {
        Rc::new(MemoryAccount {
            dataflow,
            accounts: Rc::clone(accounts),
            size: accounts.sizes.of(dataflow),
            measured: Cell::new(0),
            growth: Cell::new(0),
            is_due: Cell::new(false),
            is_spent: Cell::new(false),
            turn: Rc::new(Turn::new(&accounts.priority)),
        })
    }

    /// The bytes that the dataflow may hold.
    pub fn limit(&self) -> usize {
        usize::try_from(self.accounts.budget.get()).unwrap_or(usize::MAX)
    }

    /// Activations do not nest.
    #[inline]
    pub fn activation(&self) -> Activation<'_> {
        // What it had before this step can go to disk.
        let limit = self.limit().saturating_mul(COPIES).saturating_add(TRANSIT_BYTES);
        memory::begin_work(Claimant::Dataflow, self.growth.get().max(0) as usize, limit);
        self.turn.begin();
        Activation { account: self, start: memory::balance() }
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent.get()
    }

    /// Between steps, with what its operators hold.
    pub fn settle(&self, bytes: u64) {
        self.is_due.set(false);
        self.growth.set(0);
        let change = bytes as i64 - self.measured.replace(bytes as i64);
        let size = (self.size.fetch_add(change, Ordering::Relaxed) + change) as u64;
        let fits = || size <= self.accounts.budget.get() && memory::has_room(Claimant::Dataflow, 0);
        if change > 0 && size > memory::SMALL as u64 && pages::is_disk_full() {
            self.accounts.respond(Response::DiskFull);
        }
        if change > 0 && !fits() {
            self.exhaust(size);
        }
    }

    /// The controller hears of it at once, before any progress of what reads the dataflow.
    #[cold]
    pub fn exhaust(&self, size: u64) {
        if !self.is_spent.replace(true) {
            let budget = self.accounts.budget.get();
            let limit =
                if size > budget { MemoryLimit::Budget(budget) } else { MemoryLimit::Process };
            let limit = freshet_repr::memory::take_cause().map_or(limit, MemoryLimit::Other);
            self.accounts.respond(Response::Exhausted(self.dataflow, limit));
            self.accounts.due.borrow_mut().push(self.dataflow);
        }
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.accounts.sizes.forget(self.dataflow);
    }
}

pub struct Activation<'a> {
    account: &'a MemoryAccount,
    start: isize,
}

impl Activation<'_> {
    /// If so, what the operator has made may be wrong or incomplete.
    #[inline]
    pub fn is_spent(&self) -> bool {
        if memory::check().is_err() {
            self.account.exhaust(memory::held() as u64);
        }
        self.account.is_spent()
    }

    /// Whether the operator should yield.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_spent() || memory::balance() - self.start > TURN_BYTES as isize
    }

    /// Takes items until the activation or its turn is over, and leaves the rest.
    #[inline]
    pub fn drain<T>(&self, items: &mut Vec<T>, mut each: impl FnMut(T)) {
        let mut rest = items.drain(..);
        for item in rest.by_ref() {
            each(item);
            if self.is_over() || self.account.turn.is_over_after(1) {
                break;
            }
        }
        let rest = Vec::from_iter(rest);
        if !rest.is_empty() {
            *items = rest;
        }
    }
}

impl Drop for Activation<'_> {
    #[inline]
    fn drop(&mut self) {
        self.is_spent();
        memory::end_work();
        let MemoryAccount { dataflow, accounts, growth, is_due, .. } = self.account;
        growth.set(growth.get() + memory::balance() - self.start);
        if growth.get().unsigned_abs() > MEASURE_BYTES && !is_due.replace(true) {
            accounts.due.borrow_mut().push(*dataflow);
        }
    }
}
