//! Batches: a few thousand rows, held as one vector of values for each column.
//!
//! The `numeric` values 1.50, NULL and 2.25 are the words 150, 0 and 225 in the lane `Numeric(2)`, with
//! a flag on the second. Beside a 1.5 they share no lane, and are packed as in a row. Whoever makes
//! a vector chooses its form, so whoever reads one must take any.

mod builder;
mod morsel;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::builder::{BatchBuilder, VectorBuilder};
pub use self::morsel::{ColumnRange, Morsel, Request};
use crate::{Arena, Datum, DatumKind, Numeric, Row, RowRef};

/// Enough to pay for the dispatch of an operator, and few enough to stay in a core's cache.
pub const BATCH_ROWS: usize = 8192;

/// What the 64-bit words of a vector mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    Bool,
    Int,
    /// The bits of an `f64`.
    Float,
    Date,
    Time,
    Timestamp,
    /// Coefficients at this scale.
    Numeric(u8),
}

#[derive(Clone, Debug)]
pub struct Words {
    pub lane: Lane,
    /// 0 where the value is NULL.
    pub words: Vec<i64>,
    /// Empty if none is.
    pub nulls: Vec<bool>,
}

/// Values of any kind, each as a row of one column.
#[derive(Clone, Debug, Default)]
pub struct Packed {
    pub ends: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// A copy shares the values.
#[derive(Clone, Debug)]
pub enum Vector {
    Constant(Row),
    Words(Arc<Words>),
    Packed(Arc<Packed>),
    /// Each row has the entry at its code. Some entries may be of no row.
    Dictionary(Arc<Packed>, Positions),
}

pub type Positions = Arc<Vec<u32>>;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub len: usize,
    pub columns: Vec<Vector>,
}

impl Lane {
    /// `None` for `numeric` too, whose lane goes by the value.
    pub const fn of(kind: DatumKind) -> Option<Lane> {
        use DatumKind::*;
        match kind {
            Bool => Some(Lane::Bool),
            Int => Some(Lane::Int),
            Float => Some(Lane::Float),
            Date => Some(Lane::Date),
            Time => Some(Lane::Time),
            Timestamp => Some(Lane::Timestamp),
            Numeric | Text | Bpchar | Bytes | Interval | Uuid | Jsonb | Array | Record | Enum
            | Citext | Parts => None,
        }
    }

    #[inline(always)]
    pub fn split(datum: Datum<'_>) -> Option<(Lane, i64)> {
        Some(match datum {
            Datum::Bool(value) => (Lane::Bool, value.into()),
            Datum::Int(value) => (Lane::Int, value),
            Datum::Float(value) => (Lane::Float, value.to_bits() as i64),
            Datum::Date(days) => (Lane::Date, days.into()),
            Datum::Time(micros) => (Lane::Time, micros),
            Datum::Timestamp(micros) => (Lane::Timestamp, micros),
            Datum::Numeric(value) => {
                value.as_scaled().map(|(word, scale)| (Lane::Numeric(scale), word))?
            }
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn datum(self, word: i64, arena: &Arena) -> Datum<'_> {
        match self {
            Lane::Bool => Datum::Bool(word != 0),
            Lane::Int => Datum::Int(word),
            Lane::Float => Datum::Float(f64::from_bits(word as u64)),
            Lane::Date => Datum::Date(word as i32),
            Lane::Time => Datum::Time(word),
            Lane::Timestamp => Datum::Timestamp(word),
            Lane::Numeric(scale) => Datum::Numeric(Numeric::scaled(word, scale).pack(arena)),
        }
    }
}

impl Words {
    pub fn new(lane: Lane, words: Vec<i64>) -> Words {
        Words { lane, words, nulls: Vec::new() }
    }

    #[inline]
    pub fn is_null(&self, at: usize) -> bool {
        self.nulls.get(at).is_some_and(|is_null| *is_null)
    }

    #[inline]
    pub fn datum<'a>(&self, at: usize, arena: &'a Arena) -> Datum<'a> {
        if self.is_null(at) { Datum::Null } else { self.lane.datum(self.words[at], arena) }
    }

    pub fn pick(&self, rows: &[u32]) -> Words {
        let nulls = if self.nulls.is_empty() { Vec::new() } else { gather(&self.nulls, rows) };
        Words { lane: self.lane, words: gather(&self.words, rows), nulls }
    }
}

/// The least and the greatest. They are the wrong way round if there is none.
pub fn extent(words: &[i64]) -> (i64, i64) {
    words.iter().fold((i64::MAX, i64::MIN), |(least, most), it| (least.min(*it), most.max(*it)))
}

pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|row| values[*row as usize]).collect()
}

impl Packed {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, at: usize) -> RowRef<'_> {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        RowRef::from_bytes(&self.bytes[start..self.ends[at]])
    }

    #[inline]
    pub fn push(&mut self, value: RowRef<'_>) {
        self.bytes.extend_from_slice(value.bytes());
        self.ends.push(self.bytes.len());
    }

    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }
}

impl From<Words> for Vector {
    fn from(words: Words) -> Vector {
        Vector::Words(Arc::new(words))
    }
}

impl Vector {
    pub fn constant(datum: Datum<'_>) -> Vector {
        Vector::Constant(Row::pack([datum]))
    }

    pub fn null() -> Vector {
        Vector::constant(Datum::Null)
    }

    /// The value as it is packed, if it is.
    #[inline]
    pub fn packed(&self, at: usize) -> Result<RowRef<'_>, &Words> {
        match self {
            Vector::Constant(value) => Ok(value.as_ref()),
            Vector::Words(words) => Err(words),
            Vector::Packed(values) => Ok(values.get(at)),
            Vector::Dictionary(entries, codes) => Ok(entries.get(codes[at] as usize)),
        }
    }

    #[inline]
    pub fn datum<'a>(&'a self, at: usize, arena: &'a Arena) -> Datum<'a> {
        self.packed(at).map_or_else(|words| words.datum(at, arena), RowRef::first)
    }

    #[inline]
    pub fn is_null(&self, at: usize) -> bool {
        self.packed(at).map_or_else(|words| words.is_null(at), RowRef::starts_with_null)
    }

    #[inline]
    pub fn append_to(&self, row: &mut Row, at: usize, arena: &Arena) {
        match self.packed(at) {
            Ok(value) => row.append(value),
            Err(words) => row.push(words.datum(at, arena)),
        }
    }

    /// The values of these rows. Packed ones are not copied.
    pub fn pick(&self, rows: &Positions) -> Vector {
        match self {
            Vector::Constant(_) => self.clone(),
            Vector::Words(words) => words.pick(rows).into(),
            Vector::Packed(values) => Vector::Dictionary(Arc::clone(values), Arc::clone(rows)),
            Vector::Dictionary(entries, codes) => {
                Vector::Dictionary(Arc::clone(entries), Arc::new(gather(codes, rows)))
            }
        }
    }
}

impl Batch {
    pub fn pick(&self, rows: &Positions) -> Batch {
        self.pick_only(rows, |_| true)
    }

    /// The other columns become NULL.
    pub fn pick_only(&self, rows: &Positions, is_wanted: impl Fn(usize) -> bool) -> Batch {
        let pick =
            |(at, it): (_, &Vector)| if is_wanted(at) { it.pick(rows) } else { Vector::null() };
        Batch { len: rows.len(), columns: self.columns.iter().enumerate().map(pick).collect() }
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> + use<> {
        self.clone().into_rows()
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        // The columns that nobody reads are constants, and neighbours among them are copied at once.
        let mut parts = Vec::<Vector>::new();
        for column in self.columns {
            match (parts.last_mut(), column) {
                (Some(Vector::Constant(run)), Vector::Constant(next)) => run.append(next.as_ref()),
                (_, column) => parts.push(column),
            }
        }
        let (mut arena, mut row) = (Arena::new(), Row::default());
        (0..self.len).map(move |at| {
            arena.reset();
            row.clear();
            parts.iter().for_each(|part| part.append_to(&mut row, at, &arena));
            row.clone()
        })
    }
}
