//! Knowing, without a look at the disk, that a transaction has not staged a key.

use std::hash::BuildHasher;
use std::sync::Arc;

use freshet_repr::memory;
use freshet_storage::RowChange;

/// The last of them takes all further keys, and is wrong more and more often.
const MAX_FILTERS: usize = 12;
const MAX_FILTER_BYTES: usize = 16 << 20;
const KEYS_PER_WORD: usize = 2;

#[derive(Clone, Default)]
pub struct StagedKeys {
    greatest: Option<Vec<u8>>,
    /// Bloom filters in which all bits of a key lie in one word. Each is as large as those before it.
    filters: Vec<Arc<[u64]>>,
    /// The keys that the last has room for.
    room: usize,
}

/// A number that picks the word, and the bits within it.
fn signature(key: &[u8]) -> (usize, u64) {
    let hash = foldhash::quality::FixedState::default().hash_one(key);
    ((hash >> 36) as usize, (0..6).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63)))
}

impl StagedKeys {
    pub fn add(&mut self, changes: &[RowChange]) {
        let keys = changes.iter().map(|change| &change.key);
        self.greatest = keys.clone().max().cloned().max(self.greatest.take());
        if self.room < changes.len() && self.filters.len() < MAX_FILTERS {
            let so_far = self.filters.iter().map(|filter| filter.len()).sum::<usize>();
            let most = memory::buffer_size(MAX_FILTER_BYTES) / size_of::<u64>();
            let length = so_far.min(most).max(changes.len() / KEYS_PER_WORD + 1);
            self.filters.push(std::iter::repeat_n(0, length).collect());
            self.room = length * KEYS_PER_WORD;
        }
        self.room = self.room.saturating_sub(changes.len());
        let Some(filter) = self.filters.last_mut().map(Arc::make_mut) else { return };
        keys.map(|key| signature(key)).for_each(|(word, bits)| filter[word % filter.len()] |= bits);
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.greatest.as_ref().is_some_and(|greatest| *key <= **greatest) && {
            let (word, bits) = signature(key);
            self.filters.iter().any(|it| it[word % it.len()] & bits == bits)
        }
    }
}
