//! A shard's newest updates, so that readers that keep up never touch the log.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use freshet_repr::{Time, Update, memory};

const MOST_BYTES: usize = 4 << 20;
/// What a shard keeps while all together have more than their part of the memory.
const LEAST_BYTES: usize = 4 << 10;
const PARTS_OF_MEMORY: u64 = 32;

static BYTES_OF_ALL: AtomicUsize = AtomicUsize::new(0);

/// All updates from some time on.
#[derive(Default)]
pub struct Recent {
    pub from: Time,
    updates: VecDeque<Update>,
    bytes: usize,
}

impl Recent {
    pub fn new(from: Time) -> Recent {
        Recent { from, updates: VecDeque::new(), bytes: 0 }
    }

    pub fn extend(&mut self, updates: impl IntoIterator<Item = Update>) {
        let before = self.bytes;
        self.updates.extend(updates.into_iter().inspect(|update| self.bytes += update.size()));
        BYTES_OF_ALL.fetch_add(self.bytes - before, Ordering::Relaxed);
    }

    pub fn forget_before(&mut self, time: Time) {
        let before = self.bytes;
        self.from = self.from.max(time);
        while let Some(update) = self.updates.pop_front_if(|update| update.time < time) {
            self.bytes -= update.size();
        }
        BYTES_OF_ALL.fetch_sub(before - self.bytes, Ordering::Relaxed);
        if self.updates.len() < self.updates.capacity() / 8 {
            self.updates.shrink_to(16.max(2 * self.updates.len()));
        }
    }

    pub fn is_overfull(&self) -> bool {
        let is_crowded = |all| BYTES_OF_ALL.load(Ordering::Relaxed) as u64 > all / PARTS_OF_MEMORY;
        self.bytes > MOST_BYTES
            || (self.bytes > LEAST_BYTES && memory::available().is_some_and(is_crowded))
    }

    /// Forgets the oldest times until it is within its bound. Those before `logged` are in the log.
    pub fn shrink(&mut self, logged: Time) {
        while let Some(oldest) = self.updates.front().filter(|it| it.time < logged)
            && self.is_overfull()
        {
            self.forget_before(oldest.time + 1);
        }
    }

    pub fn starting_at(&self, time: Time) -> impl Iterator<Item = &Update> {
        self.updates.range(self.updates.partition_point(|update| update.time < time)..)
    }
}

impl Drop for Recent {
    fn drop(&mut self) {
        BYTES_OF_ALL.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
