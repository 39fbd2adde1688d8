//! One SQL value, borrowed from a row or an arena.

use std::cmp::Ordering;

use crate::{Arena, Array, Ctype, EnumValue, Interval, Jsonb, PackedNumeric, Result, RowRef, bail};

/// The most bytes that an operation puts in one value.
const MAX_VALUE_BYTES: usize = 256 << 20;

/// Refuses a value of `bytes`. Whatever can grow far beyond its input calls this as it goes.
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large");
    }
    // It is copied into a row, and then into a message.
    crate::memory::check_room(3 * bytes)
}

/// A value. It knows enough of its type to be compared and packed, but not to be printed.
///
/// `==` and `cmp` are SQL's equality and order, with NULL equal to itself and last.
#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// `int2`, `int4`, `int8`, `xid`, and `oid` with its kin.
    Int(i64),
    /// `float4` and `float8`.
    Float(f64),
    Numeric(PackedNumeric<'a>),
    /// `text`, `varchar`, `name`, `json`, `unknown`, `void`, `"char"`, `aclitem` and `pg_node_tree`.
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
    Enum(EnumValue<'a>),
    /// The case of letters is kept, but does not count in comparisons.
    Citext(&'a str),
    /// A value that is made of others and compares as they do, such as a range or a `tsvector`.
    Parts(RowRef<'a>),
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    pub fn parts<'b>(arena: &'a Arena, parts: impl IntoIterator<Item = Datum<'b>>) -> Self {
        Datum::Parts(RowRef::pack_in(arena, parts))
    }

    pub fn as_parts(self) -> Option<crate::Datums<'a>> {
        if let Datum::Parts(parts) = self { Some(parts.iter()) } else { None }
    }

    /// Whether an equal value could have other packed bytes, as `1.0` and `1.00` do.
    #[inline]
    pub fn has_spellings(&self) -> bool {
        match self {
            Datum::Array(array) => array.elements().any(|element| element.has_spellings()),
            Datum::Record(fields) | Datum::Parts(fields) => {
                fields.iter().any(|field| field.has_spellings())
            }
            _ => self.kind().is_some_and(DatumKind::has_spellings),
        }
    }

    /// The one spelling shared by all values that equal this one.
    pub fn canonical(self, arena: &'a Arena) -> Datum<'a> {
        match self {
            Datum::Float(value) => Datum::Float(canonical_float(value)),
            Datum::Numeric(value) => Datum::Numeric(value.unpack().trim_scale().pack(arena)),
            Datum::Bpchar(text) => Datum::Bpchar(text.trim_end_matches(' ')),
            Datum::Citext(text) => Datum::Citext(arena.alloc_str(&Ctype::Unicode.lowered(text))),
            Datum::Interval(interval) => Datum::Interval(interval.canonical()),
            Datum::Jsonb(jsonb) => Datum::Jsonb(jsonb.canonical(arena)),
            Datum::Array(array) if self.has_spellings() => {
                let elements = array.elements().map(|element| element.canonical(arena));
                Datum::Array(array.with_elements(arena, elements))
            }
            Datum::Parts(parts) if self.has_spellings() => {
                Datum::parts(arena, parts.iter().map(|it| it.canonical(arena)))
            }
            Datum::Record(fields) if self.has_spellings() => {
                Datum::Record(RowRef::pack_in(arena, fields.iter().map(|f| f.canonical(arena))))
            }
            _ => self,
        }
    }

    /// Orders datums of different kinds. Keys store it.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Datum::Bool(_) => 0x01,
            Datum::Int(_) => 0x20,
            Datum::Float(_) => 0x30,
            Datum::Numeric(_) => 0x31,
            Datum::Text(_) => 0x32,
            Datum::Bpchar(_) => 0x33,
            Datum::Bytes(_) => 0x34,
            Datum::Date(_) => 0x35,
            Datum::Time(_) => 0x36,
            Datum::Timestamp(_) => 0x37,
            Datum::Interval(_) => 0x38,
            Datum::Uuid(_) => 0x39,
            Datum::Jsonb(_) => 0x3a,
            Datum::Array(_) => 0x3b,
            Datum::Record(_) => 0x3c,
            Datum::Enum(_) => 0x3e,
            Datum::Citext(_) => 0x3f,
            Datum::Parts(_) => 0x40,
            Datum::Null => 0xfe,
        }
    }

    fn cmp_any(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Datum::Bool(a), Datum::Bool(b)) => a.cmp(b),
            (Datum::Int(a), Datum::Int(b))
            | (Datum::Time(a), Datum::Time(b))
            | (Datum::Timestamp(a), Datum::Timestamp(b)) => a.cmp(b),
            (Datum::Float(a), Datum::Float(b)) => {
                canonical_float(*a).total_cmp(&canonical_float(*b))
            }
            (Datum::Numeric(a), Datum::Numeric(b)) => a.unpack().cmp(&b.unpack()),
            (Datum::Text(a), Datum::Text(b)) => a.cmp(b),
            (Datum::Bpchar(a), Datum::Bpchar(b)) => {
                a.trim_end_matches(' ').cmp(b.trim_end_matches(' '))
            }
            (Datum::Citext(a), Datum::Citext(b)) => {
                let fold = |c| Ctype::Unicode.lower(c);
                a.chars().map(fold).cmp(b.chars().map(fold))
            }
            (Datum::Bytes(a), Datum::Bytes(b)) => a.cmp(b),
            (Datum::Date(a), Datum::Date(b)) => a.cmp(b),
            (Datum::Interval(a), Datum::Interval(b)) => a.span().cmp(&b.span()),
            (Datum::Uuid(a), Datum::Uuid(b)) => a.cmp(b),
            (Datum::Jsonb(a), Datum::Jsonb(b)) => a.compare(*b),
            (Datum::Array(a), Datum::Array(b)) => a.compare(*b),
            (Datum::Record(a), Datum::Record(b)) | (Datum::Parts(a), Datum::Parts(b)) => {
                a.iter().cmp(b.iter())
            }
            (Datum::Enum(a), Datum::Enum(b)) => a.order().cmp(&b.order()),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

/// Has one zero, and one NaN, which `total_cmp` puts last.
pub(crate) fn canonical_float(value: f64) -> f64 {
    if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value + 0.0 }
}

/// An integer that sorts as the value does.
#[inline]
pub fn float_order(value: f64) -> i64 {
    let bits = canonical_float(value).to_bits() as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Ord for Datum<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Datum::Int(a), Datum::Int(b)) => a.cmp(b),
            _ => self.cmp_any(other),
        }
    }
}

impl PartialOrd for Datum<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}

/// Which variant of [`Datum`] a value is, unless it is NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatumKind {
    Bool,
    Int,
    Float,
    Numeric,
    Text,
    Bpchar,
    Bytes,
    Date,
    Time,
    Timestamp,
    Interval,
    Uuid,
    Jsonb,
    Array,
    Record,
    Enum,
    Citext,
    Parts,
}

impl DatumKind {
    /// Whether equal values can differ in their bytes, apart from those of elements and fields.
    #[inline]
    pub(crate) fn has_spellings(self) -> bool {
        use DatumKind::*;
        match self {
            Float | Numeric | Bpchar | Citext | Interval | Jsonb => true,
            Bool | Int | Text | Bytes | Date | Time | Timestamp | Uuid | Array | Record | Enum
            | Parts => false,
        }
    }
}

impl Datum<'_> {
    #[inline]
    pub fn kind(&self) -> Option<DatumKind> {
        Some(match self {
            Datum::Null => return None,
            Datum::Bool(_) => DatumKind::Bool,
            Datum::Int(_) => DatumKind::Int,
            Datum::Float(_) => DatumKind::Float,
            Datum::Numeric(_) => DatumKind::Numeric,
            Datum::Text(_) => DatumKind::Text,
            Datum::Bpchar(_) => DatumKind::Bpchar,
            Datum::Bytes(_) => DatumKind::Bytes,
            Datum::Date(_) => DatumKind::Date,
            Datum::Time(_) => DatumKind::Time,
            Datum::Timestamp(_) => DatumKind::Timestamp,
            Datum::Interval(_) => DatumKind::Interval,
            Datum::Uuid(_) => DatumKind::Uuid,
            Datum::Jsonb(_) => DatumKind::Jsonb,
            Datum::Array(_) => DatumKind::Array,
            Datum::Record(_) => DatumKind::Record,
            Datum::Enum(_) => DatumKind::Enum,
            Datum::Citext(_) => DatumKind::Citext,
            Datum::Parts(_) => DatumKind::Parts,
        })
    }
}
