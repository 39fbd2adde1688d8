//! Packed rows: datums laid end to end, each behind a tag byte. This is a stored format.

mod order;
mod packing;
mod validity;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

pub use self::packing::END_OF_ROW;
pub(crate) use self::packing::read_signed;
use crate::{Arena, Datum};

/// An owned row. Equality, order and hash are those of its bytes, so spellings differ.
///
/// Concatenating the bytes of two rows concatenates their columns. Among rows of one arity, none
/// is a prefix of another. Serde writes hex to readable formats and plain bytes to others.
#[derive(Default)]
pub struct Row(SmallVec<[u8; 24]>);

/// A borrowed row.
#[derive(Clone, Copy, Default)]
pub struct RowRef<'a>(&'a [u8]);

/// The datums of a row, in order.
#[derive(Clone, Debug, Default)]
pub struct Datums<'a>(&'a [u8]);

impl Row {
    #[inline]
    pub fn with_capacity(bytes: usize) -> Row {
        Row(SmallVec::with_capacity(bytes))
    }

    #[inline]
    pub fn pack<'a>(datums: impl IntoIterator<Item = Datum<'a>>) -> Row {
        let mut row = Row::default();
        row.extend(datums);
        row
    }

    #[inline]
    pub fn push(&mut self, datum: Datum<'_>) {
        packing::write(&mut self.0, datum);
    }

    /// Appends all columns of `other`.
    #[inline]
    pub fn append(&mut self, other: RowRef<'_>) {
        self.0.extend_from_slice(other.0);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn as_ref(&self) -> RowRef<'_> {
        RowRef(&self.0)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn iter(&self) -> Datums<'_> {
        self.as_ref().iter()
    }
}

impl<'a> RowRef<'a> {
    /// Views bytes that came from [`Row::bytes`]. Decoding trusts them, so pass no others.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> RowRef<'a> {
        RowRef(bytes)
    }

    /// Packs a row that lives in `arena`.
    #[inline]
    pub fn pack_in<'b>(arena: &'a Arena, datums: impl IntoIterator<Item = Datum<'b>>) -> Self {
        Row::pack(datums).as_ref().copy_in(arena)
    }

    #[inline]
    pub fn copy_in(self, arena: &Arena) -> RowRef<'_> {
        RowRef(arena.alloc_slice_copy(self.0))
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn iter(self) -> Datums<'a> {
        Datums(self.0)
    }

    /// The first column, or NULL if there is none.
    #[inline]
    pub fn first(self) -> Datum<'a> {
        self.iter().next().unwrap_or(Datum::Null)
    }

    #[inline]
    pub fn starts_with_null(self) -> bool {
        self.0.first() == Some(&packing::NULL)
    }

    #[inline]
    pub fn to_row(self) -> Row {
        Row(SmallVec::from_slice(self.0))
    }

    /// The first `columns` columns and the rest, without decoding either.
    #[inline]
    pub fn split_at(self, columns: usize) -> (RowRef<'a>, RowRef<'a>) {
        let mut datums = self.iter();
        datums.advance(columns);
        (RowRef(&self.0[..self.0.len() - datums.0.len()]), datums.rest())
    }
}

impl<'a> Datums<'a> {
    /// The next datum as a row of one column. Appending that is cheaper than decoding and pushing.
    #[inline]
    pub fn next_packed(&mut self) -> Option<RowRef<'a>> {
        let (first, rest) = self.0.split_at(packing::size(self.0)?);
        self.0 = rest;
        Some(RowRef(first))
    }

    /// Skips up to `count` datums without decoding them.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        for _ in 0..count {
            let Some(size) = packing::size(self.0) else { return };
            self.0 = &self.0[size..];
        }
    }

    /// The columns that have not been read yet.
    #[inline]
    pub fn rest(&self) -> RowRef<'a> {
        RowRef(self.0)
    }
}

impl<'a> Iterator for Datums<'a> {
    type Item = Datum<'a>;

    #[inline]
    fn next(&mut self) -> Option<Datum<'a>> {
        packing::read(&mut self.0)
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<Datum<'a>> {
        self.advance(n);
        self.next()
    }

    fn count(mut self) -> usize {
        std::iter::from_fn(|| self.next_packed()).count()
    }
}

impl Clone for Row {
    #[inline]
    fn clone(&self) -> Row {
        self.as_ref().to_row()
    }

    #[inline]
    fn clone_from(&mut self, source: &Row) {
        self.clear();
        self.append(source.as_ref());
    }
}

impl<'a> Extend<Datum<'a>> for Row {
    #[inline]
    fn extend<I: IntoIterator<Item = Datum<'a>>>(&mut self, datums: I) {
        datums.into_iter().for_each(|datum| self.push(datum));
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

impl fmt::Debug for RowRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&hex::encode(self.bytes()))
        } else {
            serializer.serialize_bytes(self.bytes())
        }
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Row, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_str(RowVisitor)
        } else {
            deserializer.deserialize_bytes(RowVisitor)
        }
    }
}

struct RowVisitor;

impl de::Visitor<'_> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a packed row")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Row, E> {
        self.visit_bytes(&hex::decode(text).map_err(E::custom)?)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Row, E> {
        RowRef::checked(bytes).map(RowRef::to_row).ok_or_else(|| E::custom("a row is malformed"))
    }
}
