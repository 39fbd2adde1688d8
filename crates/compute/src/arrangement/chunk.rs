//! Some adjacent updates of a batch, stored flat: no allocation and no full stamp for each row.

use std::ops::Range;

use differential_dataflow::trace::implementations::BatchContainer;
use freshet_repr::RowRef;

use super::Weight;
use super::columns::{Ends, Guesses, Hashed, KeyColumn, RowColumn, StampColumn};
use crate::pages::{Content, put_array, take_array};
use crate::stamp::Stamp;

/// A key may go on in the next chunk, and a value does not.
#[derive(Clone, Default)]
pub struct Chunk<R> {
    keys: KeyColumn,
    value_ends: Ends,
    values: RowColumn,
    /// A value without updates has the one before, as most of a first build do.
    update_ends: Ends,
    stamps: StampColumn,
    diffs: Vec<R>,
}

impl<R: Weight> Chunk<R> {
    #[inline]
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn key(&self, key: usize) -> Hashed<'_> {
        self.keys.index(key)
    }

    #[inline]
    pub fn values_of(&self, key: usize) -> Range<usize> {
        self.value_ends.range(key)
    }

    #[inline]
    pub fn value(&self, value: usize) -> RowRef<'_> {
        self.values.index(value)
    }

    #[inline]
    pub fn updates(&self, value: usize) -> impl Iterator<Item = (&Stamp, &R)> {
        let Range { start, end } = self.update_ends.range(value);
        (start.min(end - 1)..end).map(|at| (self.stamps.get(at), &self.diffs[at]))
    }

    /// Its last key and value.
    pub fn last(&self) -> (Hashed<'_>, RowRef<'_>) {
        (self.key(self.keys.len() - 1), self.value(self.values.len() - 1))
    }

    /// They may repeat.
    pub fn stamps(&self) -> &[Stamp] {
        &self.stamps.distinct
    }

    /// The first of the values for which `is_before` is false.
    pub fn partition_point(
        &self,
        mut values: Range<usize>,
        is_before: impl Fn(RowRef<'_>) -> bool,
    ) -> usize {
        while !values.is_empty() {
            let middle = values.start.midpoint(values.end);
            if is_before(self.value(middle)) {
                values.start = middle + 1
            } else {
                values.end = middle
            }
        }
        values.start
    }
}

impl<R: Weight> Content for Chunk<R> {
    #[inline]
    fn size(&self) -> usize {
        size_of_val(self.hashes())
            + self.keys.rows.size()
            + self.value_ends.size()
            + self.values.size()
            + self.update_ends.size()
            + self.stamps.size()
            + self.diffs.len() * (size_of::<R>() + self.diffs.first().map_or(0, R::heap_bytes))
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        put_array(bytes, self.hashes());
        self.keys.rows.encode(bytes);
        self.value_ends.encode(bytes);
        self.values.encode(bytes);
        self.update_ends.encode(bytes);
        put_array(bytes, &self.stamps.positions);
        bincode::serialize_into(bytes, &(&self.stamps.distinct, &self.diffs))
            .expect("they are numbers");
    }

    fn decode(bytes: &mut &[u8]) -> Option<Chunk<R>> {
        let keys = KeyColumn { hashes: take_array(bytes)?, rows: RowColumn::decode(bytes)? };
        let (value_ends, values) = (Ends::decode(bytes)?, RowColumn::decode(bytes)?);
        let (update_ends, positions) = (Ends::decode(bytes)?, take_array(bytes)?);
        let (distinct, diffs) = bincode::deserialize(bytes).ok()?;
        let stamps = StampColumn { positions, distinct };
        Some(Chunk { keys, value_ends, values, update_ends, stamps, diffs })
    }

    #[inline]
    fn hashes(&self) -> &[u32] {
        &self.keys.hashes
    }
}

/// Takes sorted, consolidated updates.
#[derive(Default)]
pub struct ChunkBuilder<R> {
    /// It lacks the ends of its last key and value.
    chunk: Chunk<R>,
    pub updates: usize,
    /// Whether the last value's one update is not stored, because it equals the update before.
    is_repeat: bool,
    guesses: Guesses,
}

impl<R: Weight> ChunkBuilder<R> {
    #[inline]
    pub fn size(&self) -> usize {
        self.chunk.size()
    }

    /// Whether these are its last key, and its last value too.
    #[inline]
    pub fn ends_with(&self, key: Hashed<'_>, value: RowRef<'_>) -> (bool, bool) {
        let Chunk { keys, values, .. } = &self.chunk;
        let is_same_key =
            keys.hashes[..].last() == Some(&key.hash) && keys.rows.last() == Some(key.row);
        (is_same_key, is_same_key && values.last() == Some(value))
    }

    /// `ends_with` is what the method of that name says.
    #[inline]
    pub fn add(
        &mut self,
        (is_same_key, is_same_value): (bool, bool),
        (key, value): (Hashed<'_>, RowRef<'_>),
        stamp: &Stamp,
        diff: R,
    ) {
        let Chunk { keys, value_ends, values, update_ends, stamps, diffs } = &mut self.chunk;
        let is_first = self.updates == 0;
        self.updates += 1;
        if !is_same_key {
            if !is_first {
                value_ends.push(values.len());
            }
            keys.push_ref(key);
        }
        if !is_same_value {
            if !is_first {
                update_ends.push(diffs.len());
            }
            values.push_ref(value);
            self.is_repeat =
                diffs[..].last() == Some(&diff) && stamps.get(diffs.len() - 1) == stamp;
            if self.is_repeat {
                return;
            }
        } else if std::mem::take(&mut self.is_repeat) {
            let last = diffs.len() - 1;
            stamps.positions.push(stamps.positions[last]);
            diffs.push(diffs[last].clone());
        }
        stamps.push(stamp, &mut self.guesses);
        diffs.push(diff);
    }

    /// For one that has updates. A large chunk is copied, so that it takes no spare room, and this keeps that.
    pub fn take(&mut self) -> Chunk<R> {
        let chunk = &mut self.chunk;
        chunk.value_ends.push(chunk.values.len());
        chunk.update_ends.push(chunk.diffs.len());
        if std::mem::take(&mut self.updates) < 16 {
            return std::mem::take(chunk);
        }
        let mut diffs = std::mem::take(&mut chunk.diffs);
        let taken = Chunk { diffs: diffs.split_off(0), ..chunk.clone() };
        chunk.diffs = diffs;
        chunk.keys.clear();
        chunk.values.clear();
        chunk.value_ends.clear();
        chunk.update_ends.clear();
        chunk.stamps.positions.clear();
        chunk.stamps.distinct.clear();
        taken
    }
}
