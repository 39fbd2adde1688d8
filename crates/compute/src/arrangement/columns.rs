//! The columns of a batch.

use differential_dataflow::trace::implementations::BatchContainer;
use freshet_repr::{Row, RowRef};

use crate::protocol::key_hash;
use crate::stamp::Stamp;

/// Numbers that never fall. They take no space for as long as they rise evenly from 0.
#[derive(Default)]
pub struct Offsets {
    step: usize,
    even: usize,
    /// The low halves of the numbers after the even ones.
    low: Vec<u32>,
    /// The positions in `low` at which the high half grows by one.
    carries: Vec<usize>,
    /// Reserved only once the numbers turn uneven.
    expected: usize,
}

impl Offsets {
    pub fn size(&self) -> usize {
        size_of_val(&self.low[..])
    }
}

impl BatchContainer for Offsets {
    type Owned = usize;
    type ReadItem<'a> = usize;

    #[inline]
    fn into_owned(item: usize) -> usize {
        item
    }

    #[inline]
    fn push_ref(&mut self, offset: usize) {
        if self.low.is_empty() {
            if self.even == 1 {
                self.step = offset;
            }
            if offset == self.even * self.step {
                self.even += 1;
                return;
            }
            self.low.reserve((self.expected + 1).saturating_sub(self.even));
        }
        while (offset as u64 >> 32) as usize > self.carries.len() {
            self.carries.push(self.low.len());
        }
        self.low.push(offset as u32);
    }

    #[inline]
    fn push_own(&mut self, offset: &usize) {
        self.push_ref(*offset);
    }

    fn clear(&mut self) {
        *self = Offsets::default();
    }

    fn with_capacity(expected: usize) -> Offsets {
        Offsets { expected, ..Offsets::default() }
    }

    fn merge_capacity(a: &Offsets, b: &Offsets) -> Offsets {
        Offsets::with_capacity(a.len() + b.len())
    }

    #[inline]
    fn reborrow<'b, 'a: 'b>(item: Self::ReadItem<'a>) -> Self::ReadItem<'b> {
        item
    }

    #[inline]
    fn index(&self, index: usize) -> usize {
        let Some(index) = index.checked_sub(self.even) else { return index * self.step };
        let low = self.low[index] as usize;
        if self.carries.is_empty() {
            return low;
        }
        low + ((self.carries.partition_point(|at| *at <= index) as u64) << 32) as usize
    }

    #[inline]
    fn len(&self) -> usize {
        self.even + self.low.len()
    }
}

/// Rows laid end to end.
pub struct RowColumn {
    pub(super) bytes: Vec<u8>,
    /// Starts with 0.
    ends: Offsets,
}

impl RowColumn {
    fn sized(rows: usize, bytes: usize) -> RowColumn {
        let mut ends = Offsets::with_capacity(rows);
        ends.push_ref(0);
        RowColumn { bytes: Vec::with_capacity(bytes), ends }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.ends.size()
    }
}

impl BatchContainer for RowColumn {
    type Owned = Row;
    type ReadItem<'a> = RowRef<'a>;

    #[inline]
    fn into_owned(row: RowRef<'_>) -> Row {
        row.to_row()
    }

    #[inline]
    fn push_ref(&mut self, row: RowRef<'_>) {
        self.bytes.extend_from_slice(row.bytes());
        self.ends.push_ref(self.bytes.len());
    }

    #[inline]
    fn push_own(&mut self, row: &Row) {
        self.push_ref(row.as_ref());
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
    fn reborrow<'b, 'a: 'b>(row: RowRef<'a>) -> RowRef<'b> {
        row
    }

    #[inline]
    fn index(&self, index: usize) -> RowRef<'_> {
        RowRef::from_bytes(&self.bytes[self.ends.index(index)..self.ends.index(index + 1)])
    }

    #[inline]
    fn len(&self) -> usize {
        self.ends.len() - 1
    }
}

/// A key, behind the number that it is sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hashed<'a> {
    pub hash: u32,
    pub row: RowRef<'a>,
}

impl<'a> Hashed<'a> {
    pub fn new(row: RowRef<'a>) -> Hashed<'a> {
        Hashed::with_hash(row, key_hash(row.bytes()))
    }

    /// The high half, since the low bits have chosen the worker.
    #[inline]
    pub fn with_hash(row: RowRef<'a>, hash: u64) -> Hashed<'a> {
        Hashed { hash: (hash >> 32) as u32, row }
    }
}

pub struct KeyColumn {
    pub(super) hashes: Vec<u32>,
    pub(super) rows: RowColumn,
}

impl KeyColumn {
    pub(super) fn size(&self) -> usize {
        size_of_val(&self.hashes[..]) + self.rows.size()
    }
}

impl BatchContainer for KeyColumn {
    type Owned = (u32, Row);
    type ReadItem<'a> = Hashed<'a>;

    #[inline]
    fn into_owned(key: Hashed<'_>) -> (u32, Row) {
        (key.hash, key.row.to_row())
    }

    #[inline]
    fn push_ref(&mut self, key: Hashed<'_>) {
        self.hashes.push(key.hash);
        self.rows.push_ref(key.row);
    }

    #[inline]
    fn push_own(&mut self, (hash, row): &(u32, Row)) {
        self.push_ref(Hashed { hash: *hash, row: row.as_ref() });
    }

    fn clear(&mut self) {
        *self = KeyColumn::with_capacity(0);
    }

    fn with_capacity(keys: usize) -> KeyColumn {
        KeyColumn { hashes: Vec::with_capacity(keys), rows: RowColumn::with_capacity(keys) }
    }

    fn merge_capacity(a: &KeyColumn, b: &KeyColumn) -> KeyColumn {
        let hashes = Vec::with_capacity(a.len() + b.len());
        KeyColumn { hashes, rows: RowColumn::merge_capacity(&a.rows, &b.rows) }
    }

    #[inline]
    fn reborrow<'b, 'a: 'b>(key: Hashed<'a>) -> Hashed<'b> {
        key
    }

    #[inline]
    fn index(&self, index: usize) -> Hashed<'_> {
        Hashed { hash: self.hashes[index], row: self.rows.index(index) }
    }

    #[inline]
    fn len(&self) -> usize {
        self.hashes.len()
    }
}

/// Stamps as positions in a short list, since a batch has few different ones.
pub struct StampColumn {
    positions: Vec<u32>,
    pub(super) distinct: Vec<Stamp>,
    /// Guesses the position of a stamp from its hash. A miss only repeats the stamp in the list.
    guesses: [u32; 32],
}

impl StampColumn {
    pub fn size(&self) -> usize {
        size_of_val(&self.positions[..]) + size_of_val(&self.distinct[..])
    }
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
        let guess = &mut self.guesses[hash as usize % 32];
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
        StampColumn { positions: Vec::with_capacity(size), distinct: Vec::new(), guesses: [0; 32] }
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
