//! Insertions that nothing has looked for yet. They are cheaper to sort than to file one by one.

use std::hash::BuildHasher;

use foldhash::HashSet;
use freshet_repr::Row;

use crate::overlay::Overlay;

#[derive(Default)]
pub struct Unfiled {
    rows: Vec<(Vec<u8>, Row)>,
    /// As an overlay counts them.
    pub bytes: usize,
    is_shuffled: bool,
    /// Of the first `hashed` keys. Ascending ones need none.
    hashes: HashSet<u64>,
    hashed: usize,
}

impl Unfiled {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn would_ascend(&self, key: &[u8]) -> bool {
        !self.is_shuffled && self.rows.last().is_none_or(|(last, _)| **last < *key)
    }

    pub fn push(&mut self, key: Vec<u8>, row: Row) {
        self.is_shuffled = !self.would_ascend(&key);
        self.bytes += Overlay::entry_size(&key, [&row]);
        self.rows.push((key, row));
    }

    pub fn may_contain(&mut self, key: &[u8]) -> bool {
        if self.would_ascend(key) {
            return false;
        }
        let hash = |key: &[u8]| foldhash::fast::FixedState::default().hash_one(key);
        self.hashes.extend(self.rows[self.hashed..].iter().map(|(key, _)| hash(key)));
        self.hashed = self.rows.len();
        self.hashes.contains(&hash(key))
    }

    pub fn into_sorted(self) -> Vec<(Vec<u8>, Row)> {
        let mut rows = self.rows;
        if let (true, [(first, _), ..]) = (self.is_shuffled, &rows[..]) {
            let shared = |key: &[u8]| first.iter().zip(key).take_while(|(a, b)| a == b).count();
            let start = rows.iter().map(|(key, _)| shared(key)).min().unwrap_or(0);
            // A word of each key does most of the sorting, and misses no cache.
            rows.sort_by_cached_key(|(key, _)| {
                u64::from_be_bytes(std::array::from_fn(|at| *key.get(start + at).unwrap_or(&0)))
            });
            rows.sort_by(|a, b| a.0.cmp(&b.0));
        }
        rows
    }
}
