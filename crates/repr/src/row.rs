//! Packed rows: datums laid end to end, each behind a tag byte. This is a stored format.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Arena, Datum};

/// An owned row. Equality, order and hash are those of its bytes, so spellings differ.
///
/// Concatenating the bytes of two rows concatenates their columns. Among rows of one arity, none
/// is a prefix of another. Serde writes hex to readable formats and plain bytes to others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Row(SmallVec<[u8; 24]>);

/// A borrowed row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowRef<'a>(&'a [u8]);

/// The datums of a row, in order.
#[derive(Clone, Debug)]
pub struct Datums<'a>(&'a [u8]);

impl Row {
    pub fn pack<'a>(datums: impl IntoIterator<Item = Datum<'a>>) -> Row {
        let mut row = Row::default();
        datums.into_iter().for_each(|datum| row.push(datum));
        row
    }

    pub fn push(&mut self, _datum: Datum<'_>) {
        todo!()
    }

    /// Appends all columns of `other`.
    pub fn append(&mut self, other: RowRef<'_>) {
        self.0.extend_from_slice(other.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn as_ref(&self) -> RowRef<'_> {
        RowRef(&self.0)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn iter(&self) -> Datums<'_> {
        self.as_ref().iter()
    }
}

impl<'a> RowRef<'a> {
    /// Views bytes that came from [`Row::bytes`].
    pub fn from_bytes(bytes: &'a [u8]) -> RowRef<'a> {
        RowRef(bytes)
    }

    /// Packs a row that lives in `arena`.
    pub fn pack_in<'b>(arena: &'a Arena, datums: impl IntoIterator<Item = Datum<'b>>) -> Self {
        RowRef(arena.alloc_slice_copy(Row::pack(datums).bytes()))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> Datums<'a> {
        Datums(self.0)
    }

    pub fn to_row(self) -> Row {
        Row(SmallVec::from_slice(self.0))
    }
}

impl<'a> Iterator for Datums<'a> {
    type Item = Datum<'a>;

    fn next(&mut self) -> Option<Datum<'a>> {
        todo!()
    }
}
