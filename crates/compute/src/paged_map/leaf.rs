//! Some adjacent entries of a map, in one page.

use std::sync::OnceLock;

use super::Summary;
use crate::pages::{Content, put_array, take_array};

/// So many entries have a summary of their own.
pub const BLOCK_ENTRIES: usize = 12;

/// Where an entry's key starts, where its value does, and where that ends.
type Span = [u32; 3];

#[derive(Clone)]
pub struct Leaf<S> {
    /// Entries are appended, so some of this may be left over from those that have gone.
    bytes: Vec<u8>,
    /// In the order of the keys.
    spans: Vec<Span>,
    blocks: OnceLock<Vec<S>>,
}

impl<S: Summary> Default for Leaf<S> {
    fn default() -> Self {
        Leaf { bytes: Vec::new(), spans: Vec::new(), blocks: OnceLock::new() }
    }
}

impl<S: Summary> Leaf<S> {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn key(&self, at: usize) -> &[u8] {
        let [key, value, _] = self.spans[at];
        &self.bytes[key as usize..value as usize]
    }

    #[inline]
    pub fn value(&self, at: usize) -> &[u8] {
        let [_, value, end] = self.spans[at];
        &self.bytes[value as usize..end as usize]
    }

    /// The first entry for whose key `is_before` is false.
    #[inline]
    pub fn partition_point(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let is_before =
            |[key, value, _]: &Span| is_before(&self.bytes[*key as usize..*value as usize]);
        // Builds append.
        if self.spans.last().is_none_or(is_before) {
            self.len()
        } else {
            self.spans.partition_point(is_before)
        }
    }

    /// The position of the key, or that at which it would be.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Result<usize, usize> {
        let at = self.partition_point(|other| super::compare(other, key).is_lt());
        if at < self.len() && self.key(at) == key { Ok(at) } else { Err(at) }
    }

    /// An empty value removes the entry.
    pub fn set(&mut self, found: Result<usize, usize>, key: &[u8], value: &[u8]) {
        self.blocks.take();
        match found {
            Ok(at) if value.is_empty() => _ = self.spans.remove(at),
            Ok(at) if value.len() == self.value(at).len() => {
                self.bytes[self.spans[at][1] as usize..][..value.len()].copy_from_slice(value);
            }
            Ok(at) => self.spans[at] = self.append(key, value),
            Err(_) if value.is_empty() => {}
            Err(at) => {
                let span = self.append(key, value);
                self.spans.insert(at, span);
            }
        }
    }

    fn append(&mut self, key: &[u8], value: &[u8]) -> Span {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        [start, start + key.len(), self.bytes.len()]
            .map(|at| u32::try_from(at).expect("a row has at most a gigabyte"))
    }

    fn copy(&self, entries: std::ops::Range<usize>) -> Leaf<S> {
        let bytes =
            self.spans[entries.clone()].iter().map(|[key, _, end]| (end - key) as usize).sum();
        let mut copy = Leaf { bytes: Vec::with_capacity(bytes), ..Leaf::default() };
        copy.spans = entries.map(|at| copy.append(self.key(at), self.value(at))).collect();
        copy
    }

    /// Gives up its later entries if it has grown past `limit` with the one `at`.
    pub fn split_if_full(&mut self, at: usize, limit: usize) -> Option<Leaf<S>> {
        if self.bytes.len() + size_of_val(&self.spans[..]) <= limit {
            return None;
        }
        let live = self.spans.iter().map(|[key, _, end]| (end - key) as usize).sum::<usize>();
        if self.len() < 2 || 2 * live < self.bytes.len() {
            if live < self.bytes.len() {
                *self = self.copy(0..self.len());
            }
            return None;
        }
        // Ascending keys leave full leaves.
        let middle = if at + 1 == self.len() { at } else { self.len() / 2 };
        let later = self.copy(middle..self.len());
        *self = self.copy(0..middle);
        Some(later)
    }

    pub fn blocks(&self) -> &[S] {
        self.blocks.get_or_init(|| {
            let block = |start: usize| self.summarize(start..self.len().min(start + BLOCK_ENTRIES));
            (0..self.len()).step_by(BLOCK_ENTRIES).map(block).collect()
        })
    }

    pub fn summarize(&self, entries: std::ops::Range<usize>) -> S {
        let mut summary = S::default();
        entries.for_each(|at| summary.add_value(self.value(at)));
        summary
    }
}

impl<S: Summary> Content for Leaf<S> {
    fn size(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        put_array(bytes, &self.bytes);
        put_array(bytes, &self.spans);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Leaf<S>> {
        Some(Leaf { bytes: take_array(bytes)?, spans: take_array(bytes)?, blocks: OnceLock::new() })
    }
}
