//! Arrangements of packed rows, stored flat: no allocation and no full stamp for each row.

use std::rc::Rc;

use differential_dataflow::batcher::merge::MergeBatcher;
use differential_dataflow::batcher::merge::chunker::ContainerChunker;
use differential_dataflow::batcher::merge::vec::VecMerger;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, OrdValBuilder};
use differential_dataflow::trace::implementations::spine_fueled::Spine;
use differential_dataflow::trace::implementations::{BatchContainer, OffsetList};
use freshet_repr::{Diff, Row, RowRef};
use timely::container::PushInto;

use crate::protocol::Footprint;
use crate::stamp::Stamp;

/// An update of a key and a value.
pub type Keyed<R = Diff> = ((Row, Row), Stamp, R);

type Layout<R> = (RowColumn, RowColumn, StampColumn, Vec<R>, OffsetList);
pub type Batch<R = Diff> = Rc<OrdValBatch<Layout<R>>>;
pub type Builder<R = Diff> = OrdValBuilder<Layout<R>, Vec<Keyed<R>>>;
pub type Batcher<R = Diff> =
    MergeBatcher<ContainerChunker<Vec<Keyed<R>>>, VecMerger<(Row, Row), Stamp, R>, Builder<R>>;
pub type Trace<R = Diff> = Spine<Batch<R>>;
pub type Agent<R = Diff> = TraceAgent<Trace<R>>;
pub type Arrangement<'scope, R = Diff> = Arranged<'scope, Agent<R>>;

/// What the types of differences in arrangements have in common.
pub trait Weight:
    differential_dataflow::ExchangeData + differential_dataflow::difference::Semigroup
{
}
impl<R: differential_dataflow::ExchangeData + differential_dataflow::difference::Semigroup> Weight
    for R
{
}

pub fn footprint<R: Weight>(batch: &Batch<R>) -> Footprint {
    let storage = &batch.storage;
    let offsets = 2 * storage.keys.len() + 2 * storage.vals.vals.len();
    let updates = storage.upds.diffs.len() * (size_of::<R>() + size_of::<u32>());
    let bytes = storage.keys.bytes.len()
        + storage.vals.vals.bytes.len()
        + offsets * size_of::<u32>()
        + storage.upds.times.distinct.len() * size_of::<Stamp>()
        + updates;
    Footprint { rows: batch.updates as u64, bytes: bytes as u64 }
}

/// A row inside an arrangement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Packed<'a>(pub RowRef<'a>);

impl PartialEq<&Row> for Packed<'_> {
    #[inline]
    fn eq(&self, other: &&Row) -> bool {
        self.0.bytes() == other.bytes()
    }
}

/// Rows laid end to end.
pub struct RowColumn {
    bytes: Vec<u8>,
    /// Starts with 0.
    ends: OffsetList,
}

impl RowColumn {
    fn sized(rows: usize, bytes: usize) -> RowColumn {
        let mut ends = OffsetList::with_capacity(rows);
        ends.push(0);
        RowColumn { bytes: Vec::with_capacity(bytes), ends }
    }
}

impl PushInto<Row> for RowColumn {
    #[inline]
    fn push_into(&mut self, row: Row) {
        self.push_own(&row);
    }
}

impl BatchContainer for RowColumn {
    type Owned = Row;
    type ReadItem<'a> = Packed<'a>;

    #[inline]
    fn into_owned(item: Packed<'_>) -> Row {
        item.0.to_row()
    }

    #[inline]
    fn push_ref(&mut self, item: Packed<'_>) {
        self.bytes.extend_from_slice(item.0.bytes());
        self.ends.push(self.bytes.len());
    }

    #[inline]
    fn push_own(&mut self, row: &Row) {
        self.push_ref(Packed(row.as_ref()));
    }

    fn clear(&mut self) {
        *self = RowColumn::sized(0, 0);
    }

    fn with_capacity(rows: usize) -> RowColumn {
        RowColumn::sized(rows, 0)
    }

    fn merge_capacity(a: &RowColumn, b: &RowColumn) -> RowColumn {
        RowColumn::sized(a.len() + b.len(), a.bytes.len() + b.bytes.len())
    }

    #[inline]
    fn reborrow<'b, 'a: 'b>(item: Packed<'a>) -> Packed<'b> {
        item
    }

    #[inline]
    fn index(&self, index: usize) -> Packed<'_> {
        Packed(RowRef::from_bytes(&self.bytes[self.ends.index(index)..self.ends.index(index + 1)]))
    }

    #[inline]
    fn len(&self) -> usize {
        self.ends.len() - 1
    }
}

/// Stamps as positions in a short list, since a batch has few different ones.
pub struct StampColumn {
    positions: Vec<u32>,
    distinct: Vec<Stamp>,
    /// Guesses the position of a stamp from its hash. A miss only repeats the stamp in the list.
    guesses: [u32; 64],
}

impl BatchContainer for StampColumn {
    type Owned = Stamp;
    type ReadItem<'a> = &'a Stamp;

    #[inline]
    fn into_owned(stamp: &Stamp) -> Stamp {
        stamp.clone()
    }

    #[inline]
    fn push_ref(&mut self, stamp: &Stamp) {
        let hash =
            (stamp.time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58).wrapping_add(stamp.round(0));
        let guess = &mut self.guesses[hash as usize % 64];
        if self.distinct.get(*guess as usize) != Some(stamp) {
            *guess = u32::try_from(self.distinct.len()).expect("a batch fits in memory");
            self.distinct.push(stamp.clone());
        }
        self.positions.push(*guess);
    }

    #[inline]
    fn push_own(&mut self, stamp: &Stamp) {
        self.push_ref(stamp);
    }

    #[inline]
    fn clear(&mut self) {
        self.positions.clear();
        self.distinct.clear();
    }

    fn with_capacity(size: usize) -> StampColumn {
        StampColumn { positions: Vec::with_capacity(size), distinct: Vec::new(), guesses: [0; 64] }
    }

    fn merge_capacity(a: &StampColumn, b: &StampColumn) -> StampColumn {
        StampColumn::with_capacity(a.len() + b.len())
    }

    #[inline]
    fn reborrow<'b, 'a: 'b>(stamp: &'a Stamp) -> &'b Stamp {
        stamp
    }

    #[inline]
    fn index(&self, index: usize) -> &Stamp {
        &self.distinct[self.positions[index] as usize]
    }

    #[inline]
    fn len(&self) -> usize {
        self.positions.len()
    }
}
