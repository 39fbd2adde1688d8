//! The columns of a chunk.

use std::ops::Range;

use differential_dataflow::trace::implementations::BatchContainer;
use freshet_repr::{Row, RowRef};

use crate::pages::{put_array, take_array};
use crate::protocol::key_hash;
use crate::stamp::Stamp;

/// Where each of some adjacent ranges ends. That takes no space for as long as the ends rise evenly.
#[derive(Clone, Default)]
pub struct Ends {
    first: usize,
    step: usize,
    even: usize,
    later: Vec<u32>,
}

impl Ends {
    #[inline]
    pub fn push(&mut self, end: usize) {
        if self.later.is_empty() {
            match self.even {
                0 => self.first = end,
                1 => self.step = end - self.first,
                _ => {}
            }
            if end == self.first + self.even * self.step {
                self.even += 1;
                return;
            }
        }
        self.later.push(u32::try_from(end).expect("a row has at most a gigabyte"));
    }

    #[inline]
    fn end(&self, index: usize) -> usize {
        match index.checked_sub(self.even) {
            Some(later) => self.later[later] as usize,
            None => self.first + index * self.step,
        }
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.end(before))..self.end(index)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.even + self.later.len()
    }

    pub fn clear(&mut self) {
        self.even = 0;
        self.later.clear();
    }

    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&self.later[..])
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        put_array(bytes, &[self.first, self.step, self.even]);
        put_array(bytes, &self.later);
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Ends> {
        let [first, step, even] = take_array(bytes)?.try_into().ok()?;
        Some(Ends { first, step, even, later: take_array(bytes)? })
    }
}

/// Rows laid end to end.
#[derive(Clone, Default)]
pub struct RowColumn {
    bytes: Vec<u8>,
    ends: Ends,
}

impl RowColumn {
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.ends.size()
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        put_array(bytes, &self.bytes);
        self.ends.encode(bytes);
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<RowColumn> {
        Some(RowColumn { bytes: take_array(bytes)?, ends: Ends::decode(bytes)? })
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
        self.ends.push(self.bytes.len());
    }

    #[inline]
    fn push_own(&mut self, row: &Row) {
        self.push_ref(row.as_ref());
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    fn with_capacity(_: usize) -> RowColumn {
        RowColumn::default()
    }

    fn merge_capacity(_: &RowColumn, _: &RowColumn) -> RowColumn {
        RowColumn::default()
    }

    #[inline]
    fn reborrow<'b, 'a: 'b>(row: RowRef<'a>) -> RowRef<'b> {
        row
    }

    #[inline]
    fn index(&self, index: usize) -> RowRef<'_> {
        RowRef::from_bytes(&self.bytes[self.ends.range(index)])
    }

    #[inline]
    fn len(&self) -> usize {
        self.ends.len()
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

    /// Appends bytes that sort as it does. Those of no other key of its arity start with them.
    pub fn push_to(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.hash.to_be_bytes());
        bytes.extend_from_slice(self.row.bytes());
    }
}

#[derive(Clone, Default)]
pub struct KeyColumn {
    pub(super) hashes: Vec<u32>,
    pub(super) rows: RowColumn,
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
        self.hashes.clear();
        self.rows.clear();
    }

    fn with_capacity(_: usize) -> KeyColumn {
        KeyColumn::default()
    }

    fn merge_capacity(_: &KeyColumn, _: &KeyColumn) -> KeyColumn {
        KeyColumn::default()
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

/// Stamps as positions in a short list, since a chunk has few different ones.
#[derive(Clone, Default)]
pub struct StampColumn {
    pub(super) positions: Vec<u32>,
    pub(super) distinct: Vec<Stamp>,
}

/// Guesses the position of a stamp from its hash. A miss only repeats the stamp in the list.
pub type Guesses = [u32; 32];

impl StampColumn {
    #[inline]
    pub fn push(&mut self, stamp: &Stamp, guesses: &mut Guesses) {
        let hash =
            (stamp.time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58).wrapping_add(stamp.round(0));
        let guess = &mut guesses[hash as usize % 32];
        if self.distinct.get(*guess as usize) != Some(stamp) {
            *guess = self.distinct.len() as u32;
            self.distinct.push(stamp.clone());
        }
        self.positions.push(*guess);
    }

    #[inline]
    pub fn get(&self, index: usize) -> &Stamp {
        &self.distinct[self.positions[index] as usize]
    }

    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&self.positions[..]) + size_of_val(&self.distinct[..])
    }
}
