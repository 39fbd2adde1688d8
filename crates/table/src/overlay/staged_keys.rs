//! Knowing, without a look at the disk, that a transaction has not staged a key.

use std::hash::BuildHasher;
use std::sync::Arc;

use freshet_storage::RowChange;

/// With more stages, some filter would take too many keys for its own.
const MAX_FILTERS: usize = 64;
const KEYS_PER_WORD: usize = 2;

#[derive(Clone, Default)]
pub struct StagedKeys {
    greatest: Option<Vec<u8>>,
    /// A Bloom filter for each stage, in which all bits of a key lie in one word.
    filters: Vec<Arc<[u64]>>,
    has_unfiltered: bool,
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
        self.has_unfiltered |= self.filters.len() == MAX_FILTERS;
        if self.has_unfiltered {
            return self.filters.clear();
        }
        let length = changes.len() / KEYS_PER_WORD + 1;
        let mut filter = vec![0; length];
        keys.map(|key| signature(key)).for_each(|(word, bits)| filter[word % length] |= bits);
        self.filters.push(filter.into());
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.greatest.as_ref().is_some_and(|greatest| *key <= **greatest) && {
            let (word, bits) = signature(key);
            self.has_unfiltered || self.filters.iter().any(|it| it[word % it.len()] & bits == bits)
        }
    }
}
