//! One SQL value, borrowed from a row or an arena.

use std::cmp::Ordering;

use crate::{Arena, Array, Interval, Jsonb, PackedNumeric, RowRef};

/// A value. It knows enough of its type to be compared and packed, but not to be printed.
///
/// `==` and `cmp` are SQL's equality and order, with NULL equal to itself and last.
#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// `int2`, `int4`, `int8` and `oid`.
    Int(i64),
    /// `float4` and `float8`.
    Float(f64),
    Numeric(PackedNumeric<'a>),
    /// `text`, `varchar`, `name`, `json`, `unknown` and `void`.
    Text(&'a str),
    /// Trailing spaces are kept, but do not count in comparisons.
    Bpchar(&'a str),
    Bytes(&'a [u8]),
    /// Days since 2000-01-01; the least and greatest values are the infinities.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 2000-01-01, in UTC for `timestamptz`; infinities as for `Date`.
    Timestamp(i64),
    Interval(Interval),
    Uuid([u8; 16]),
    Jsonb(Jsonb<'a>),
    Array(Array<'a>),
    Record(RowRef<'a>),
    /// The label's place in the sort order, and the label.
    Enum(u32, &'a str),
}

impl<'a> Datum<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    /// Whether an equal value could have other packed bytes, as `1.0` and `1.00` do.
    pub fn has_spellings(&self) -> bool {
        match self {
            Datum::Float(_) | Datum::Numeric(_) | Datum::Bpchar(_) => true,
            Datum::Interval(_) | Datum::Jsonb(_) => true,
            Datum::Array(array) => array.elements().any(|element| element.has_spellings()),
            Datum::Record(fields) => fields.iter().any(|field| field.has_spellings()),
            _ => false,
        }
    }

    /// The one spelling shared by all values that equal this one.
    pub fn canonical(self, _arena: &'a Arena) -> Datum<'a> {
        todo!()
    }
}

impl Ord for Datum<'_> {
    fn cmp(&self, _other: &Self) -> Ordering {
        todo!()
    }
}

impl PartialOrd for Datum<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}
