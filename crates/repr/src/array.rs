//! Arrays of any number of dimensions.

use crate::{Arena, Datum, Datums};

/// An array as rows hold it.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub lower: i32,
    pub length: i32,
}

impl<'a> Array<'a> {
    /// A one-dimensional array that starts at 1, or the empty array.
    pub fn list<'b>(_arena: &'a Arena, _elements: impl IntoIterator<Item = Datum<'b>>) -> Self {
        todo!()
    }

    /// All elements, in row-major order.
    pub fn elements(self) -> Datums<'a> {
        todo!()
    }
}
