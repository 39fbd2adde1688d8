//! The answers to recent look-ups, so that a key that is read again needs no iterator.
//!
//! An answer holds from the time that it was read at until its rows change. Changes reach it under
//! the lock that moves the shard's `upper`, and so before anybody can read at their time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use freshet_repr::{Diff, Row, RowRef, Time, Update};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use smallvec::SmallVec;

use crate::shard::{Shard, State};

/// More changes than this at once make a shard forget all of its answers.
pub const MAX_CHANGES: usize = 1024;
/// About what the cache takes for an entry, besides its key and rows.
const ENTRY_BYTES: usize = 160;

/// A shard's edition, then a table's key or the leading columns of a view's rows.
type Key = SmallVec<[u8; 24]>;
/// As they are stored.
pub type Found = Arc<[(Row, Diff)]>;

pub type Answers = Cache<Key, (Time, Found), Size>;

#[derive(Clone)]
pub struct Size;

impl Weighter<Key, (Time, Found)> for Size {
    fn weight(&self, key: &Key, (_, rows): &(Time, Found)) -> u64 {
        let bytes = rows.iter().map(|(row, _)| row.bytes().len()).sum::<usize>();
        (ENTRY_BYTES + key.len() + size_of_val(&**rows) + bytes) as u64
    }
}

pub fn with_capacity(bytes: usize) -> Answers {
    Cache::with_weighter(bytes / ENTRY_BYTES, bytes as u64, Size)
}

/// A shard's part in the cache.
pub struct Edition {
    /// No other shard has it. Taking a new one leaves all answers behind.
    number: u64,
    /// Bit `n` is set once a view has an answer for `n` columns, and bit 0 once a table has any.
    widths: AtomicU8,
}

/// The state in which a look-up found no answer.
pub struct Miss {
    key: Key,
    time: Time,
    edition: u64,
    upper: Time,
}

impl Default for Edition {
    fn default() -> Edition {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Edition { number: NEXT.fetch_add(1, Ordering::Relaxed), widths: AtomicU8::new(0) }
    }
}

impl Edition {
    fn key(&self, bytes: &[u8]) -> Key {
        let mut key = Key::from_slice(&self.number.to_le_bytes());
        key.extend_from_slice(bytes);
        key
    }
}

impl Shard {
    pub(crate) fn recall(&self, key: &[u8], time: Time) -> Result<Found, Miss> {
        let state = self.state.read();
        let key = state.edition.key(key);
        match self.engine.answers.get(&key) {
            Some((from, rows)) if from <= time => Ok(rows),
            _ => Err(Miss { key, time, edition: state.edition.number, upper: state.upper }),
        }
    }

    /// Keeps what was read after a miss, unless a later change may have been missed.
    pub(crate) fn remember(&self, miss: Miss, width: usize, rows: impl FnOnce() -> Found) {
        let state = self.state.read();
        let is_newest = miss.time >= miss.upper.saturating_sub(1);
        let is_unchanged = (miss.edition, miss.upper) == (state.edition.number, state.upper);
        if is_newest && is_unchanged && width < u8::BITS as usize {
            state.edition.widths.fetch_or(1 << width, Ordering::Relaxed);
            self.engine.answers.insert(miss.key, (miss.time, rows()));
        }
    }

    /// For a table, whose `key` has `row` from `time` on.
    pub(crate) fn correct(&self, state: &mut State, key: &[u8], time: Time, row: Option<&Row>) {
        if *state.edition.widths.get_mut() == 0 {
            return;
        }
        let (key, answers) = (state.edition.key(key), &self.engine.answers);
        let rows = row.into_iter().map(|row| (row.clone(), 1)).collect();
        // A key that nobody has asked for stays out.
        let _ = answers.replace(key, (time, rows), true);
    }

    /// For a view.
    pub(crate) fn forget_changed(&self, state: &mut State, updates: &[Update]) {
        let widths = *state.edition.widths.get_mut();
        if widths != 0 && updates.len() > MAX_CHANGES {
            return state.edition = Edition::default();
        }
        for width in (0..u8::BITS as usize).filter(|width| widths >> width & 1 == 1) {
            for update in updates {
                let (prefix, _) = RowRef::split_at(update.row.as_ref(), width);
                self.engine.answers.remove(&state.edition.key(prefix.bytes()));
            }
        }
    }
}
