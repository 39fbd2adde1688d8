//! Arrangements of packed rows, stored flat: no allocation and no full stamp for each row.
//!
//! Keys are ordered by their hash, so that sorting and seeking compare integers, and a key's place
//! can be guessed. The values of a key are ordered by their bytes.

mod batcher;
mod buffer;
mod builder;
mod columns;
mod cursor;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use differential_dataflow::difference::Semigroup;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::Span;
use differential_dataflow::trace::implementations::BatchContainer;
use differential_dataflow::trace::implementations::ord_neu::OrdValBatch;
use differential_dataflow::trace::implementations::spine_fueled::Spine;
use freshet_repr::{Diff, RowRef};

pub use self::batcher::Batcher;
pub use self::buffer::{RoutedBuffer, Router};
pub use self::builder::Builder;
pub use self::columns::{Hashed, KeyColumn};
use self::columns::{Offsets, RowColumn, StampColumn};
pub use self::cursor::{Place, TraceCursor};
use crate::protocol::Footprint;
use crate::stamp::{Moment, Stamp};

type Layout<R> = (KeyColumn, RowColumn, StampColumn, Vec<R>, Offsets);
pub type Batch<R = Diff> = Rc<OrdValBatch<Layout<R>>>;
pub type Trace<R = Diff> = Spine<Batch<R>>;
pub type Agent<R = Diff> = TraceAgent<Trace<R>>;
pub type Arrangement<'scope, R = Diff> = Arranged<'scope, Agent<R>>;
pub type Batches<'scope, R = Diff> =
    timely::dataflow::Stream<'scope, Stamp, Vec<Span<Stamp, Batch<R>>>>;

/// What the types of differences in arrangements have in common.
pub trait Weight: differential_dataflow::ExchangeData + Semigroup + Default {
    /// The memory that it owns.
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Weight for Diff {}

pub fn footprint<R: Weight>(batch: &Batch<R>) -> Footprint {
    let (storage, diffs) = (&batch.storage, &batch.storage.upds.diffs);
    let bytes = storage.keys.size()
        + storage.vals.offs.size()
        + storage.vals.vals.size()
        + storage.upds.offs.size()
        + storage.upds.times.size()
        + diffs.len() * (size_of::<R>() + diffs.first().map_or(0, R::heap_bytes));
    Footprint { rows: batch.updates as u64, bytes: bytes as u64 }
}

/// The least and the greatest time of its updates.
pub fn times(batch: &Batch) -> std::ops::RangeInclusive<Moment> {
    let times = || batch.storage.upds.times.distinct.iter().map(|stamp| stamp.time);
    times().min().unwrap_or_default()..=times().max().unwrap_or_default()
}

#[inline]
pub fn values_of<R: Weight>(batch: &Batch<R>, key: usize) -> std::ops::Range<usize> {
    let (start, end) = batch.storage.vals.bounds(key);
    start..end
}

#[inline]
pub fn value<R: Weight>(batch: &Batch<R>, value: usize) -> RowRef<'_> {
    batch.storage.vals.vals.index(value)
}

#[inline]
pub fn updates<R: Weight>(batch: &Batch<R>, value: usize) -> impl Iterator<Item = (&Stamp, &R)> {
    let (start, end) = batch.storage.upds.bounds(value);
    (start..end).map(|update| batch.storage.upds.get_abs(update))
}
