//! The answers to recent look-ups, so that a key that is read again needs no iterator.
//!
//! An answer holds from the time that it was read at until its rows change. Changes reach it under
//! the lock that moves the shard's `upper`, and so before anybody can read at their time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use freshet_repr::{Diff, Row, RowRef, Time, Update};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use smallvec::SmallVec;

use crate::gaps::Gaps;
use crate::shard::{Shard, State};

/// More changes than this at once make a shard forget all of its answers.
pub const MAX_CHANGES: usize = 1024;
/// About what the cache takes for an entry, besides its key and rows.
const ENTRY_BYTES: usize = 160;
/// A table is read ahead once it has missed so often, and once for each so many of its rows.
const MISSES_BEFORE_READING_AHEAD: u64 = 256;
/// If more has happened during a look-up, its answer is not kept.
const MAX_CONCURRENT_UPDATES: usize = 64;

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
    misses: AtomicU64,
    pub gaps: Mutex<Gaps>,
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
        let (widths, misses, gaps) = Default::default();
        Edition { number: NEXT.fetch_add(1, Ordering::Relaxed), widths, misses, gaps }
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

    pub(crate) fn has_answer(&self, key: &[u8]) -> bool {
        self.engine.answers.contains_key(&self.state.read().edition.key(key))
    }

    /// After a miss that has found `row`: whether the whole table is worth its room in the cache.
    pub(crate) fn wants_neighbours(&self, row: &Row) -> bool {
        let state = self.state.read();
        let (misses, rows) = (state.edition.misses.fetch_add(1, Ordering::Relaxed), state.rows);
        let bytes =
            rows as u64 * (ENTRY_BYTES + size_of::<(Row, Diff)>() + row.bytes().len()) as u64;
        misses >= MISSES_BEFORE_READING_AHEAD.max(rows as u64 / MISSES_BEFORE_READING_AHEAD)
            && bytes <= self.engine.answers.capacity() / 2
    }

    /// Keeps the rows of a table that were read after a miss, but for those that have changed since.
    pub(crate) fn remember_rows(&self, miss: &Miss, found: Vec<(Vec<u8>, Option<Row>)>) {
        let (state, later) = (self.state.read(), miss.upper.min(miss.time.saturating_add(1)));
        let mut changed = Vec::new();
        if later < state.upper {
            let is_known = state.recent.from <= later && !self.has_versions.load(Ordering::Acquire);
            let updates = state.recent.starting_at(later).take(MAX_CONCURRENT_UPDATES);
            changed.extend(updates.map(|update| self.key_of(update.row.as_ref(), false)));
            if !is_known || changed.len() == MAX_CONCURRENT_UPDATES {
                return;
            }
        }
        if miss.edition != state.edition.number {
            return;
        }
        state.edition.widths.fetch_or(1, Ordering::Relaxed);
        for (key, row) in found.into_iter().filter(|(key, _)| !changed.contains(key)) {
            let rows = row.into_iter().map(|row| (row, 1)).collect();
            self.engine.answers.insert(state.edition.key(&key), (miss.time, rows));
        }
    }

    /// Keeps what was read of a view after a miss, unless a later change may have been missed.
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
        if row.is_some() {
            state.edition.gaps.get_mut().note_insertion(key, time);
        }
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
