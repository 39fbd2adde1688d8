//! The order of rows.

use std::cmp::Ordering;

use freshet_repr::{Arena, Datum, RowRef, key};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnOrder {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl ColumnOrder {
    /// Compares unpacked rows by `order` alone; peers are equal.
    pub fn compare(order: &[ColumnOrder], left: &[Datum<'_>], right: &[Datum<'_>]) -> Ordering {
        order
            .iter()
            .map(|by| by.compare_datums(left[by.column], right[by.column]))
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    /// As in `ORDER BY`, with `name` giving the name of each column.
    pub fn display(&self, name: &dyn Fn(usize) -> String) -> String {
        let suffix = match (self.descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        name(self.column) + suffix
    }

    /// Appends bytes that sort as the datum does in this order, and are equal for peers.
    #[inline]
    pub fn push_key(&self, bytes: &mut Vec<u8>, datum: Datum<'_>) {
        if datum.is_null() {
            return bytes.push(if self.nulls_first { 0 } else { u8::MAX });
        }
        let start = bytes.len();
        key::push(bytes, datum);
        if self.descending {
            // No key is a prefix of another, so inverting their bytes reverses their order.
            bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    #[inline]
    pub fn compare_datums(&self, left: Datum<'_>, right: Datum<'_>) -> Ordering {
        let reverse =
            if left.is_null() || right.is_null() { self.nulls_first } else { self.descending };
        if reverse { right.cmp(&left) } else { left.cmp(&right) }
    }
}

/// The one total order that breaks ties: by value, column after column, and then by spelling.
pub fn compare_rows(left: RowRef<'_>, right: RowRef<'_>) -> Ordering {
    left.iter().cmp(right.iter()).then_with(|| left.cmp(&right))
}

/// A row beside its datums, so that sorting decodes it once.
pub(crate) type Unpacked<'a> = (RowRef<'a>, &'a [Datum<'a>]);

pub(crate) fn unpack<'a>(row: RowRef<'a>, arena: &'a Arena) -> &'a [Datum<'a>] {
    arena.alloc_slice_copy(&row.iter().collect::<SmallVec<[_; 16]>>())
}

/// Compares by `order`, and breaks ties as [`compare_rows`] does.
pub(crate) fn compare_unpacked(order: &[ColumnOrder], left: Unpacked, right: Unpacked) -> Ordering {
    ColumnOrder::compare(order, left.1, right.1)
        .then_with(|| left.1.cmp(right.1))
        .then_with(|| left.0.cmp(&right.0))
}
