//! Looking up ascending keys in the batches of a trace.

use std::cell::Cell;
use std::ops::Range;

use differential_dataflow::trace::implementations::BatchContainer;
use freshet_repr::{Diff, RowRef};

use super::{Batch, Hashed, Weight};
use crate::stamp::Stamp;

pub struct TraceCursor<R: Weight = Diff> {
    /// Each with the position before which all keys are done with.
    batches: Vec<(Batch<R>, Cell<usize>)>,
}

/// A value in one of the batches.
#[derive(Clone, Copy)]
pub struct Place {
    batch: usize,
    value: usize,
}

/// The first position from `start` on whose hash is not below `hash`. Hashes are spread evenly, so
/// their distance says about where that is.
#[inline]
fn first_from(hashes: &[u32], start: usize, hash: u32) -> usize {
    let Some(from) = hashes.get(start).filter(|from| **from < hash) else { return start };
    let ahead = (u64::from(hash - from) * hashes.len() as u64) >> 32;
    let guess = (start + ahead as usize).min(hashes.len() - 1);
    // The answer lies after `low`, and not after `high`.
    let (mut low, mut high, mut step) = (guess, guess, 1);
    while hashes[low] >= hash {
        (low, high, step) = (low.saturating_sub(step).max(start), low, 2 * step);
    }
    while hashes.get(high).is_some_and(|found| *found < hash) {
        (low, high, step) = (high, (high + step).min(hashes.len()), 2 * step);
    }
    low + 1 + hashes[low + 1..high].partition_point(|found| *found < hash)
}

impl<R: Weight> TraceCursor<R> {
    pub fn new(batches: Vec<Batch<R>>) -> TraceCursor<R> {
        TraceCursor { batches: batches.into_iter().map(|batch| (batch, Cell::new(0))).collect() }
    }

    /// The positions of the key's values in each batch.
    #[inline]
    pub fn runs(&self, key: Hashed<'_>) -> impl Iterator<Item = (&Batch<R>, Range<usize>)> {
        self.batches.iter().map(move |(batch, position)| {
            let keys = &batch.storage.keys;
            position.set(first_from(&keys.hashes, position.get(), key.hash));
            let mut alike =
                (position.get()..).take_while(|at| keys.hashes.get(*at) == Some(&key.hash));
            let found = alike.find(|at| keys.index(*at).row == key.row);
            (batch, found.map_or(0..0, |found| super::values_of(batch, found)))
        })
    }

    /// Replaces `places` by the key's values in order. Several batches may have the same one.
    #[inline]
    pub fn find(&self, key: Hashed<'_>, places: &mut Vec<Place>) {
        places.clear();
        let mut holders = 0;
        for (batch, (_, values)) in self.runs(key).enumerate() {
            holders += usize::from(!values.is_empty());
            places.extend(values.map(|value| Place { batch, value }));
        }
        if holders > 1 {
            // This sort merges the runs that it finds.
            places.sort_by_key(|place| self.value(*place));
        }
    }

    /// The places that [`TraceCursor::find`] gave, for one value at a time.
    #[inline]
    pub fn by_value<'a>(&'a self, places: &'a [Place]) -> impl Iterator<Item = &'a [Place]> {
        places.chunk_by(|a, b| a.batch != b.batch && self.value(*a) == self.value(*b))
    }

    #[inline]
    pub fn value(&self, place: Place) -> RowRef<'_> {
        super::value(&self.batches[place.batch].0, place.value)
    }

    #[inline]
    pub fn updates<'a>(&'a self, places: &[Place]) -> impl Iterator<Item = (&'a Stamp, &'a R)> {
        places.iter().flat_map(|place| super::updates(&self.batches[place.batch].0, place.value))
    }
}
