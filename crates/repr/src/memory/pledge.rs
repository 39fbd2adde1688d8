//! Room that is kept free for a copy which cannot be refused when its time comes.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use super::SMALL;

/// The sum of each thread's largest pledge, since a thread makes one copy at a time.
static PLEDGED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OF_THREAD: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// It stays on its thread.
#[derive(Default)]
pub struct Pledge {
    bytes: u64,
    thread: PhantomData<*const ()>,
}

impl Pledge {
    #[inline]
    pub fn set(&mut self, bytes: u64) {
        let bytes = if bytes < SMALL as u64 { 0 } else { bytes };
        if bytes != self.bytes {
            replace(std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }
}

impl Drop for Pledge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cold]
fn replace(old: u64, new: u64) {
    OF_THREAD.with_borrow_mut(|pledges| {
        let largest = |pledges: &[u64]| pledges.iter().copied().max().unwrap_or(0);
        let before = largest(pledges);
        if let Some(position) = pledges.iter().position(|bytes| *bytes == old) {
            pledges.swap_remove(position);
        }
        pledges.extend((new > 0).then_some(new));
        PLEDGED.fetch_add(largest(pledges).wrapping_sub(before), Ordering::Relaxed);
    });
}

pub fn pledged() -> u64 {
    PLEDGED.load(Ordering::Relaxed)
}
