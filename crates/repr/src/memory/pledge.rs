//! Room that is kept free for a copy which cannot be refused when its time comes.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use super::SMALL;

const LEAST_TRANSIT_BYTES: usize = 4 << 10;

/// The sum of each thread's largest pledge, since a thread makes one copy at a time, and of all transits.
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

/// For what is on its way to another thread. That cannot refuse it, and copies it twice while the
/// original stays with the allocator of the sender.
#[derive(Default)]
pub struct Transit(u64);

impl Transit {
    #[inline]
    pub fn of(bytes: usize) -> Transit {
        if bytes < LEAST_TRANSIT_BYTES {
            return Transit(0);
        }
        PLEDGED.fetch_add(2 * bytes as u64, Ordering::Relaxed);
        Transit(2 * bytes as u64)
    }
}

impl Clone for Transit {
    fn clone(&self) -> Transit {
        Transit::of(self.0 as usize / 2)
    }
}

impl Drop for Transit {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            PLEDGED.fetch_sub(self.0, Ordering::Relaxed);
        }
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
