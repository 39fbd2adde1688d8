//! Unsorted updates in flat memory: how they travel between workers, and wait to be arranged.

use freshet_repr::memory::Transit;
use freshet_repr::{Diff, RowRef};
use serde::{Deserialize, Serialize};

use super::{Hashed, Weight};
use crate::protocol::key_hash;
use crate::stamp::Stamp;

const LEAST_FOR_RADIX: usize = 256;
/// Rows that agree in more bytes are compared whole.
const MAX_WORD_DEPTH: usize = 128;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Received<R>")]
pub struct UpdateBuffer<R> {
    bytes: Vec<u8>,
    entries: Vec<Entry<R>>,
    /// May repeat.
    stamps: Vec<Stamp>,
}

/// The fields of a buffer from another process, before they are checked.
#[derive(Deserialize)]
struct Received<R>(Vec<u8>, Vec<Entry<R>>, Vec<Stamp>);

impl<R> TryFrom<Received<R>> for UpdateBuffer<R> {
    type Error = &'static str;

    fn try_from(
        Received(bytes, entries, stamps): Received<R>,
    ) -> Result<UpdateBuffer<R>, Self::Error> {
        let is_row = |range| bytes.get(range).and_then(RowRef::checked).is_some();
        let ends = entries.iter().skip(1).map(|next| next.key).chain([bytes.len()]);
        let is_sound = entries.iter().zip(ends).all(|(it, end)| {
            is_row(it.key..it.value) && is_row(it.value..end) && (it.stamp as usize) < stamps.len()
        });
        if is_sound {
            Ok(UpdateBuffer { bytes, entries, stamps })
        } else {
            Err("a buffer is malformed")
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry<R> {
    hash: u32,
    stamp: u32,
    /// Where its key and its value start in `bytes`. The value ends at the next entry's key.
    key: usize,
    value: usize,
    diff: R,
}

/// A buffer for one worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct RoutedBuffer<R = Diff> {
    pub worker: usize,
    pub(super) buffer: UpdateBuffer<R>,
    #[serde(skip)]
    _transit: Transit,
}

impl<R: Weight> RoutedBuffer<R> {
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    pub fn drain(self, each: impl FnMut(Hashed<'_>, RowRef<'_>, &Stamp, R)) {
        self.buffer.drain(each);
    }
}

/// The first bytes as a number that sorts as they do.
#[inline]
fn leading(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => {
            bytes.iter().zip(1..).fold(0, |all, (byte, n)| all | u64::from(*byte) << (64 - 8 * n))
        }
    }
}

impl<R: Weight> UpdateBuffer<R> {
    /// An empty one with room for the rows of this one.
    pub fn with_same_room(&self) -> UpdateBuffer<R> {
        UpdateBuffer { bytes: Vec::with_capacity(self.bytes.len()), ..UpdateBuffer::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn size(&self) -> usize {
        let owned = self.entries.first().map_or(0, |entry| entry.diff.heap_bytes());
        self.bytes.len()
            + self.len() * (size_of::<Entry<R>>() + owned)
            + size_of_val(&self.stamps[..])
    }

    pub fn stamps(&self) -> &[Stamp] {
        &self.stamps
    }

    #[inline]
    pub fn push(&mut self, key: Hashed<'_>, value: RowRef<'_>, stamp: &Stamp, diff: R) {
        if self.stamps.last() != Some(stamp) {
            self.stamps.push(stamp.clone());
        }
        let (start, stamp) = (self.bytes.len(), (self.stamps.len() - 1) as u32);
        self.bytes.extend_from_slice(key.row.bytes());
        self.entries.push(Entry {
            hash: key.hash,
            stamp,
            key: start,
            value: self.bytes.len(),
            diff,
        });
        self.bytes.extend_from_slice(value.bytes());
    }

    #[inline]
    fn get(&self, index: usize) -> (Hashed<'_>, RowRef<'_>, &Stamp) {
        let entry = &self.entries[index];
        let end = self.entries.get(index + 1).map_or(self.bytes.len(), |next| next.key);
        let row = RowRef::from_bytes(&self.bytes[entry.key..entry.value]);
        let value = RowRef::from_bytes(&self.bytes[entry.value..end]);
        (Hashed { hash: entry.hash, row }, value, &self.stamps[entry.stamp as usize])
    }

    #[inline]
    pub fn drain(mut self, mut each: impl FnMut(Hashed<'_>, RowRef<'_>, &Stamp, R)) {
        for index in 0..self.len() {
            let diff = std::mem::take(&mut self.entries[index].diff);
            let (key, value, stamp) = self.get(index);
            each(key, value, stamp, diff);
        }
    }

    /// Shows `each` the updates by key, value and stamp. Equal ones are added up, and left out if
    /// they cancel.
    #[inline]
    pub fn drain_sorted(mut self, mut each: impl FnMut(Hashed<'_>, RowRef<'_>, &Stamp, R)) {
        assert!(u32::try_from(self.len()).is_ok(), "a buffer fits in memory");
        let mut run = Vec::new();
        for same_hash in self.by_hash().chunk_by(|a, b| a >> 32 == b >> 32) {
            run.clear();
            run.extend(same_hash.iter().map(|it| (0, *it as u32 as usize)));
            let key = self.get(run[0].1).0;
            let has_one_key = run[1..].iter().all(|(_, index)| self.get(*index).0 == key);
            self.sort_run(&mut run, has_one_key, 0);
            let mut run = run.iter().map(|(_, index)| *index).peekable();
            while let Some(first) = run.next() {
                let mut sum = std::mem::take(&mut self.entries[first].diff);
                let (key, value, stamp) = self.get(first);
                let is_same = |next: &usize| {
                    let next = self.get(*next);
                    (next.1, next.2) == (value, stamp) && (has_one_key || next.0 == key)
                };
                while let Some(next) = run.next_if(is_same) {
                    sum.plus_equals(&self.entries[next].diff);
                }
                if !sum.is_zero() {
                    each(key, value, stamp, sum);
                }
            }
        }
    }

    /// Each entry's hash and then its position, in order. This is a radix sort, lowest digit first.
    fn by_hash(&self) -> Vec<u64> {
        let hashes = self.entries.iter().zip(0..).map(|(it, at)| u64::from(it.hash) << 32 | at);
        let mut order = Vec::from_iter(hashes);
        if order.len() < LEAST_FOR_RADIX {
            order.sort_unstable();
            return order;
        }
        let (mut spare, mut counts) = (vec![0; order.len()], [[0_u32; 256]; 4]);
        for entry in &self.entries {
            counts
                .iter_mut()
                .zip(entry.hash.to_le_bytes())
                .for_each(|(it, at)| it[at as usize] += 1);
        }
        for (digit, counts) in (4..).zip(&mut counts) {
            // The entries of a bin agree in their first digit.
            if counts.contains(&(order.len() as u32)) {
                continue;
            }
            counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            for item in &order {
                let next = &mut counts[(item >> (8 * digit)) as u8 as usize];
                spare[*next as usize] = *item;
                *next += 1;
            }
            std::mem::swap(&mut order, &mut spare);
        }
        order
    }

    /// Orders entries of one hash by their keys, or by their values if they have one key. They agree in
    /// the first `depth` bytes of those. Long text goes a word at a time, which misses no cache.
    fn sort_run(&self, run: &mut [(u64, usize)], has_one_key: bool, depth: usize) {
        if run.len() < 2 {
            return;
        }
        let bytes = |index: usize| {
            let (key, value, _) = self.get(index);
            if has_one_key { value } else { key.row }.bytes().get(depth..).unwrap_or_default()
        };
        if depth > MAX_WORD_DEPTH || run.len() == 2 || run.iter().all(|it| bytes(it.1).is_empty()) {
            return run.sort_unstable_by(|a, b| {
                let (a, b) = (self.get(a.1), self.get(b.1));
                if has_one_key { (a.1, a.2).cmp(&(b.1, b.2)) } else { a.cmp(&b) }
            });
        }
        run.iter_mut().for_each(|(word, index)| *word = leading(bytes(*index)));
        run.sort_unstable_by_key(|(word, _)| *word);
        for alike in run.chunk_by_mut(|a, b| a.0 == b.0) {
            self.sort_run(alike, has_one_key, depth + size_of::<u64>());
        }
    }
}

/// Sorts updates into a buffer for each worker.
pub struct Router<R = Diff> {
    buffers: Vec<UpdateBuffer<R>>,
    /// About how many updates are to come.
    expected: usize,
}

impl<R: Weight> Router<R> {
    pub fn new(workers: usize) -> Router<R> {
        Router { buffers: vec![UpdateBuffer::default(); workers], expected: 0 }
    }

    pub fn expect(&mut self, updates: usize) {
        self.expected = updates;
    }

    #[inline]
    pub fn push(&mut self, key: RowRef<'_>, value: RowRef<'_>, stamp: &Stamp, diff: R) {
        let hash = key_hash(key.bytes());
        self.buffer(hash, key, value).push(Hashed::with_hash(key, hash), value, stamp, diff);
    }

    /// For batches whose keys must be in the order of their bytes. Those cannot be searched.
    #[inline]
    pub fn push_ordered(&mut self, key: RowRef<'_>, value: RowRef<'_>, stamp: &Stamp, diff: R) {
        let ordered = Hashed::with_hash(key, leading(key.bytes()));
        self.buffer(key_hash(key.bytes()), key, value).push(ordered, value, stamp, diff);
    }

    #[inline]
    fn buffer(&mut self, hash: u64, key: RowRef<'_>, value: RowRef<'_>) -> &mut UpdateBuffer<R> {
        let workers = self.buffers.len();
        let buffer = &mut self.buffers[(hash % workers as u64) as usize];
        if buffer.entries.is_empty() {
            let share = self.expected * 9 / 8 / workers + 1;
            buffer.entries.reserve(share);
            buffer.bytes.reserve(share * (key.bytes().len() + value.bytes().len()).min(256));
        }
        buffer
    }

    pub fn take(&mut self) -> impl Iterator<Item = RoutedBuffer<R>> {
        let filled = self.buffers.iter_mut().enumerate().filter(|(_, buffer)| buffer.len() > 0);
        filled.map(|(worker, buffer)| RoutedBuffer {
            worker,
            _transit: Transit::of(buffer.size()),
            buffer: std::mem::take(buffer),
        })
    }
}
