//! What is on its way to another thread. That cannot refuse it, so room is kept free for its copies.

use std::sync::atomic::{AtomicU64, Ordering};

const LEAST_BYTES: usize = 4 << 10;

static TOTAL: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Transit(u64);

impl Transit {
    #[inline]
    pub fn of(bytes: usize) -> Transit {
        if bytes < LEAST_BYTES {
            return Transit(0);
        }
        TOTAL.fetch_add(bytes as u64, Ordering::Relaxed);
        Transit(bytes as u64)
    }
}

impl Clone for Transit {
    fn clone(&self) -> Transit {
        Transit::of(self.0 as usize)
    }
}

impl Drop for Transit {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            TOTAL.fetch_sub(self.0, Ordering::Relaxed);
        }
    }
}

/// The bytes of all in the process.
pub fn in_transit() -> u64 {
    TOTAL.load(Ordering::Relaxed)
}
