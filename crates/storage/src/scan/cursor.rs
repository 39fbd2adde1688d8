//! RocksDB's iterator over versions, merged with those that it does not have yet.

use std::ops::Bound;

use bytes::Bytes;
use freshet_repr::Result;
use rocksdb::DBRawIterator;

use crate::engine::storage_error;
use crate::shard::Shard;
use crate::unsaved::UnsavedVersions;

/// It goes either forward from a `seek`, or backward from `seek_to_last`.
pub struct Cursor<'a> {
    stored: DBRawIterator<'a>,
    unsaved: UnsavedVersions,
    /// The stored keys that it is over, from the one up to the other.
    bounds: (Vec<u8>, Vec<u8>),
    /// The unsaved version that comes next.
    head: Option<(Bytes, Bytes)>,
    is_at_head: bool,
}

impl<'a> Cursor<'a> {
    /// `open` makes an iterator with the same `bounds`.
    pub fn new(
        shard: &Shard,
        bounds: (Vec<u8>, Vec<u8>),
        open: impl FnOnce(&(Vec<u8>, Vec<u8>)) -> DBRawIterator<'a>,
    ) -> Cursor<'a> {
        // In this order, a version that is being saved is in both, and never in neither.
        let unsaved = shard.unsaved_rows.lock().versions.clone();
        Cursor { stored: open(&bounds), unsaved, bounds, head: None, is_at_head: false }
    }

    /// The stored key and the value.
    #[inline]
    pub fn item(&self) -> Result<Option<(&[u8], &[u8])>> {
        match (&self.head, self.is_at_head) {
            (Some((key, value)), true) => Ok(Some((key, value))),
            _ => match self.stored.item() {
                None => self.stored.status().map(|()| None).map_err(storage_error),
                item => Ok(item),
            },
        }
    }

    pub fn seek(&mut self, key: &[u8]) {
        self.stored.seek(key);
        self.head = self.within(self.unsaved.get_next(key));
        self.choose(|head, stored| head <= stored);
    }

    #[inline]
    pub fn next(&mut self) {
        match self.pass_head(DBRawIterator::next) {
            Some(key) => {
                let later = (Bound::Excluded(&key[..]), Bound::Unbounded);
                self.head = self.within(self.unsaved.range::<_, [u8]>(later).next());
            }
            None if self.head.is_none() => return,
            None => {}
        }
        self.choose(|head, stored| head <= stored);
    }

    pub fn seek_to_last(&mut self) {
        self.stored.seek_to_last();
        self.head = self.last_before(&self.bounds.1);
        self.choose(|head, stored| head >= stored);
    }

    pub fn prev(&mut self) {
        if let Some(key) = self.pass_head(DBRawIterator::prev) {
            self.head = self.last_before(&key);
        }
        self.choose(|head, stored| head >= stored);
    }

    /// Returns the key of the head if it was at that. Else it only moves RocksDB's iterator.
    #[inline]
    fn pass_head(&mut self, step: impl FnOnce(&mut DBRawIterator<'a>)) -> Option<Bytes> {
        let head = self.head.take_if(|_| std::mem::take(&mut self.is_at_head)).map(|it| it.0);
        if head.as_deref().is_none_or(|key| self.stored.key() == Some(key)) {
            step(&mut self.stored);
        }
        head
    }

    fn last_before(&self, key: &[u8]) -> Option<(Bytes, Bytes)> {
        let earlier = (Bound::Unbounded, Bound::Excluded(key));
        self.within(self.unsaved.range::<_, [u8]>(earlier).next_back())
    }

    fn within(&self, entry: Option<(&Bytes, &Bytes)>) -> Option<(Bytes, Bytes)> {
        let (start, end) = &self.bounds;
        let entry = entry.filter(|(key, _)| **key >= *start && **key < *end);
        entry.map(|(key, value)| (key.clone(), value.clone()))
    }

    /// An iterator that has failed comes first.
    fn choose(&mut self, is_first: impl Fn(&[u8], &[u8]) -> bool) {
        self.is_at_head = self.head.as_ref().is_some_and(|(head, _)| match self.stored.key() {
            Some(stored) => is_first(head, stored),
            None => self.stored.status().is_ok(),
        });
    }
}
