//! Insertions that nothing has looked for yet. They are cheaper to sort than to file one by one.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use foldhash::HashSet;
use freshet_repr::Row;
use freshet_storage::RowChange;

use crate::overlay::Overlay;

#[derive(Default)]
pub struct Unfiled {
    rows: Vec<RowChange>,
    /// As an overlay counts them.
    pub bytes: usize,
    is_shuffled: bool,
    /// Of the first `hashed` keys. Ascending ones need none.
    hashes: HashSet<u64>,
    hashed: usize,
}

/// At least the keys of some rows.
pub enum UnfiledKeys {
    Within(RangeInclusive<Vec<u8>>),
    Hashed(HashSet<u64>),
}

fn hash(key: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(key)
}

impl UnfiledKeys {
    pub fn may_contain(&self, key: &[u8]) -> bool {
        match self {
            UnfiledKeys::Within(range) => *key <= **range.end() && **range.start() <= *key,
            UnfiledKeys::Hashed(hashes) => hashes.contains(&hash(key)),
        }
    }
}

impl Unfiled {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn would_ascend(&self, key: &[u8]) -> bool {
        !self.is_shuffled && self.rows.last().is_none_or(|last| *last.key < *key)
    }

    pub fn push(&mut self, key: Vec<u8>, row: Row) {
        self.is_shuffled = !self.would_ascend(&key);
        self.bytes += Overlay::entry_size(&key, [&row]);
        self.rows.push(RowChange { key, old: None, new: Some(row) });
    }

    fn hash_all(&mut self) -> &mut HashSet<u64> {
        self.hashes.extend(self.rows[self.hashed..].iter().map(|row| hash(&row.key)));
        self.hashed = self.rows.len();
        &mut self.hashes
    }

    pub fn may_contain(&mut self, key: &[u8]) -> bool {
        !self.would_ascend(key) && self.hash_all().contains(&hash(key))
    }

    pub fn into_sorted(mut self) -> Vec<RowChange> {
        if self.is_shuffled {
            sort(&mut self.rows);
        }
        self.rows
    }

    /// Leaves room for as many again.
    pub fn take_unsorted(&mut self) -> (Vec<RowChange>, UnfiledKeys) {
        let keys = match (self.is_shuffled, self.rows.first().zip(self.rows.last())) {
            (false, Some((first, last))) => {
                UnfiledKeys::Within(first.key.clone()..=last.key.clone())
            }
            _ => UnfiledKeys::Hashed(std::mem::take(self.hash_all())),
        };
        let next = Unfiled { rows: Vec::with_capacity(self.rows.len()), ..Unfiled::default() };
        (std::mem::replace(self, next).rows, keys)
    }
}

pub fn sort(rows: &mut [RowChange]) {
    if rows.is_sorted_by_key(|row| &row.key) {
        return;
    }
    let shared = |key: &[u8]| rows[0].key.iter().zip(key).take_while(|(a, b)| a == b).count();
    let start = rows.iter().map(|row| shared(&row.key)).min().unwrap_or(0);
    // A word of each key does most of the sorting, and misses no cache.
    rows.sort_by_cached_key(|RowChange { key, .. }| {
        u64::from_be_bytes(std::array::from_fn(|at| *key.get(start + at).unwrap_or(&0)))
    });
    rows.sort_by(|a, b| a.key.cmp(&b.key));
}
