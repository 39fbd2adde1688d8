//! Row counts, guessed without statistics. They choose among plans and never decide a result.

use freshet_expr::{Comparison, Scalar};

use crate::logical::JoinKind;

/// Stands in for an unknown size, and for that of an empty table, which is likely to grow.
const DEFAULT_ROWS: f64 = 1000.0;
/// Keeps the products of wide joins finite.
const MAX_ROWS: f64 = 1e30;
const EQUALITY: f64 = 0.05;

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

    /// Takes an equi-join to follow a foreign key into the smaller source.
    pub(super) fn join(self, right: Estimate, kind: JoinKind, has_keys: bool) -> Estimate {
        let divisor = if has_keys { self.source_rows.min(right.source_rows) } else { 1.0 };
        let mut joined = self.pairs(right, divisor);
        if kind != JoinKind::Inner {
            joined.rows = joined.rows.max(self.rows);
        }
        joined
    }

    pub(super) fn plus(self, other: Estimate) -> Estimate {
        Estimate { rows: self.rows + other.rows, source_rows: self.source_rows + other.source_rows }
    }

    pub(super) fn grouped(self) -> Estimate {
        let source_rows = (self.source_rows / 4.0).max(1.0);
        Estimate { rows: self.rows.min(source_rows), source_rows }
    }

    pub(super) fn expanded(self) -> Estimate {
        let rows = (self.rows * 100.0).min(MAX_ROWS);
        Estimate { rows, source_rows: self.source_rows.max(rows) }
    }
}

/// The share of rows that pass.
pub fn selectivity(predicate: &Scalar) -> f64 {
    match predicate {
        Scalar::Compare(Comparison::Eq | Comparison::NotDistinct, ..) | Scalar::IsNull(_) => {
            EQUALITY
        }
        Scalar::Compare(Comparison::NotEq, ..) => 1.0 - EQUALITY,
        Scalar::Compare(..) => 0.4,
        Scalar::InSet(_, _, values) => (EQUALITY * values.len() as f64).min(0.5),
        Scalar::Not(operand) => (1.0 - selectivity(operand)).max(EQUALITY),
        Scalar::Guard(operand) => selectivity(operand),
        Scalar::And(terms) => terms.iter().map(selectivity).product(),
        Scalar::Or(terms) => terms.iter().map(selectivity).sum::<f64>().min(0.9),
        Scalar::Call(..) => 0.1,
        _ => 0.5,
    }
}
