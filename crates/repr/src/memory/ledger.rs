//! Counting what the allocator hands out. Each thread counts for itself, and adds to the process's
//! total in large steps.

use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

const STEP: usize = 32 << 10;

static TOTAL: AtomicIsize = AtomicIsize::new(0);

struct Ledger {
    balance: Cell<isize>,
    /// The part of the balance that the total has.
    posted: Cell<isize>,
    /// 0 before the thread's first allocation and after its [`Closing`].
    step: Cell<usize>,
}

/// Posts the rest when the thread ends. The ledger has no destructor, so it is cheap to reach.
struct Closing;

thread_local! {
    static LEDGER: Ledger =
        const { Ledger { balance: Cell::new(0), posted: Cell::new(0), step: Cell::new(0) } };
    static CLOSING: Closing = const { Closing };
}

impl Drop for Closing {
    fn drop(&mut self) {
        LEDGER.with(|ledger| ledger.step.set(0));
        count(0);
    }
}

impl Ledger {
    #[cold]
    fn post(&self) {
        let balance = self.balance.get();
        TOTAL.fetch_add(balance.wrapping_sub(self.posted.replace(balance)), Ordering::Relaxed);
        if self.step.get() == 0 && CLOSING.try_with(|_| ()).is_ok() {
            self.step.set(STEP);
        }
    }
}

/// For the allocator: bytes that it has handed out or, if negative, taken back.
#[inline]
pub fn count(bytes: isize) {
    LEDGER.with(|ledger| {
        let balance = ledger.balance.get().wrapping_add(bytes);
        ledger.balance.set(balance);
        if balance.wrapping_sub(ledger.posted.get()).unsigned_abs() >= ledger.step.get() {
            ledger.post();
        }
    });
}

/// What this thread has allocated, less what it has freed. Only differences mean anything.
#[inline]
pub fn balance() -> isize {
    LEDGER.with(|ledger| ledger.balance.get())
}

/// The bytes that all threads hold, whether or not they have been touched.
pub fn allocated() -> u64 {
    TOTAL.load(Ordering::Relaxed).max(0) as u64
}
