//! Row counts, estimated. They choose among plans and never decide a result.

use crate::logical::JoinKind;

/// Stands in for an unknown size, and for that of an empty table, which is likely to grow.
const DEFAULT_ROWS: f64 = 1000.0;
/// Keeps the products of wide joins finite.
const MAX_ROWS: f64 = 1e30;
/// The share of rows that equal a value, where nothing more is known.
pub const EQUALITY: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rows: f64,
    /// The size of the largest source before any filter: a bound on the values of a column.
    pub source_rows: f64,
}

impl Estimate {
    pub fn of(rows: Option<u64>) -> Estimate {
        let rows = rows.filter(|&rows| rows > 0).map_or(DEFAULT_ROWS, |rows| rows as f64);
        Estimate { rows, source_rows: rows }
    }

    /// The pairs of rows, of which one in `divisor` remains.
    pub fn pairs(self, other: Estimate, divisor: f64) -> Estimate {
        Estimate {
            rows: (self.rows * other.rows / divisor.max(1.0)).min(MAX_ROWS),
            source_rows: self.source_rows.max(other.source_rows),
        }
    }

    /// `values` has the number of different values of each key. Several keys are taken to be one
    /// foreign key, and not independent of each other.
    pub fn equated(self, other: Estimate, values: impl Iterator<Item = f64>) -> Estimate {
        let smaller = self.source_rows.min(other.source_rows);
        let (product, most) =
            values.fold((1.0, 1.0), |(product, most), values| (product * values, values.max(most)));
        self.pairs(other, most.max(smaller.min(product)))
    }

    /// A key whose values are not known is taken to be a foreign key into the smaller source.
    pub(super) fn join(
        self,
        right: Estimate,
        kind: JoinKind,
        values: impl Iterator<Item = Option<f64>>,
    ) -> Estimate {
        let smaller = self.source_rows.min(right.source_rows);
        let mut joined = self.equated(right, values.map(|values| values.unwrap_or(smaller)));
        if kind != JoinKind::Inner {
            joined.rows = joined.rows.max(self.rows);
        }
        joined
    }

    pub(super) fn plus(self, other: Estimate) -> Estimate {
        Estimate { rows: self.rows + other.rows, source_rows: self.source_rows + other.source_rows }
    }

    pub(super) fn grouped(self, values: Option<f64>) -> Estimate {
        let source_rows = values.unwrap_or(self.source_rows / 4.0).min(self.source_rows).max(1.0);
        Estimate { rows: self.rows.min(source_rows), source_rows }
    }

    pub(super) fn expanded(self) -> Estimate {
        let rows = (self.rows * 100.0).min(MAX_ROWS);
        Estimate { rows, source_rows: self.source_rows.max(rows) }
    }
}
