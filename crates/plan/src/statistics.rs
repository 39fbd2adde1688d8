//! What a sample says of a relation's values. It chooses among plans, and never decides a result.

mod selectivity;

use std::sync::Arc;

use freshet_repr::{Datum, Row, RowRef};
use serde::{Deserialize, Serialize};

pub use self::selectivity::{Estimator, UNKNOWN_ELEMENTS};

/// How many common values, and how many steps of a histogram, a column has at most.
const DETAIL: usize = 100;
/// A wider value counts as unlike all others, and is not kept.
const MAX_VALUE_BYTES: usize = 256;
/// A sample has about this many values, and its rows are within these bounds.
const SAMPLE_VALUES: usize = 200_000;
const SAMPLE_ROWS: std::ops::RangeInclusive<usize> = 300..=15_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Statistics {
    /// When the sample was taken.
    pub rows: u64,
    pub columns: Vec<Arc<ColumnStatistics>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub null_fraction: f64,
    /// The average bytes of a value.
    pub width: f64,
    /// The number of different values. If negative, it is that fraction of the rows.
    pub distinct: f64,
    /// Each with its fraction of the rows, the most frequent first.
    pub common: Vec<(Row, f64)>,
    /// They divide the other values into groups of equal size.
    pub bounds: Vec<Row>,
}

/// Takes all rows of a relation, and keeps about as many as statistics need.
pub struct Sample {
    /// The chance of a row to be kept.
    rate: f64,
    random: u64,
    seen: u64,
    kept: usize,
    columns: Vec<SampledColumn>,
}

#[derive(Clone, Default)]
struct SampledColumn {
    /// Packed, one after another.
    values: Row,
    nulls: usize,
    wide: usize,
    bytes: usize,
}

impl Sample {
    pub fn new(arity: usize, expected_rows: u64) -> Sample {
        let wanted = (SAMPLE_VALUES / arity.max(1)).clamp(*SAMPLE_ROWS.start(), *SAMPLE_ROWS.end());
        let rate = (wanted as f64 / expected_rows.max(1) as f64).min(1.0);
        Sample { rate, random: 1, seen: 0, kept: 0, columns: vec![Default::default(); arity] }
    }

    /// The same rows always give the same sample, and so the same plans.
    #[inline]
    pub fn offer(&mut self, row: RowRef<'_>, copies: u64) {
        self.seen = self.seen.saturating_add(copies);
        // Knuth's linear congruential generator.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let chance = (self.random >> 11) as f64 / (1u64 << 53) as f64;
        let room = (4 * SAMPLE_ROWS.end()).saturating_sub(self.kept);
        for _ in 0..((copies as f64 * self.rate + chance) as usize).min(room) {
            self.keep(row);
        }
    }

    fn keep(&mut self, row: RowRef<'_>) {
        self.kept += 1;
        let mut datums = row.iter();
        for column in &mut self.columns {
            let Some(value) = datums.next_packed().filter(|it| !it.first().is_null()) else {
                column.nulls += 1;
                continue;
            };
            column.bytes += value.bytes().len();
            match value.bytes().len() > MAX_VALUE_BYTES {
                true => column.wide += 1,
                false => column.values.append(value),
            }
        }
    }

    pub fn finish(self) -> Statistics {
        let (kept, rows) = (self.kept.max(1) as f64, self.seen as f64);
        let columns = self.columns.iter().map(|column| Arc::new(column.finish(kept, rows)));
        Statistics { rows: self.seen, columns: columns.collect() }
    }
}

impl SampledColumn {
    fn finish(&self, kept: f64, rows: f64) -> ColumnStatistics {
        let mut values = Vec::from_iter(self.values.iter());
        values.sort_unstable();
        let groups = Vec::from_iter(values.chunk_by(|a, b| a == b));
        let (null_fraction, present) =
            (self.nulls as f64 / kept, (values.len() + self.wide) as f64);
        let found = (groups.len() + self.wide) as f64;
        let once = (groups.iter().filter(|group| group.len() == 1).count() + self.wide) as f64;
        // The estimator of Haas and Stokes, which PostgreSQL uses too.
        let population = (rows * (1.0 - null_fraction)).max(present).max(1.0);
        let distinct = present * found / (present - once + once * present / population).max(1e-9);
        let distinct = distinct.round().clamp(found, population);

        // Unless the sample has each value, one is common only if chance cannot explain its count.
        let average = present / distinct.max(1.0);
        let has_all = once == 0.0 && groups.len() <= DETAIL;
        let least = if has_all { 2.0 } else { (average + 3.0 * average.sqrt()).max(2.0) };
        let mut order =
            Vec::from_iter((0..groups.len()).filter(|at| groups[*at].len() as f64 >= least));
        order.sort_by_key(|at| std::cmp::Reverse(groups[*at].len()));
        order.truncate(DETAIL);
        let pack = |value: Datum<'_>| Row::pack([value]);
        let common = order.iter().map(|at| (pack(groups[*at][0]), groups[*at].len() as f64 / kept));
        let others = groups.iter().enumerate().filter(|(at, _)| !order.contains(at));
        let others = Vec::from_iter(others.flat_map(|(_, group)| *group));
        let steps = DETAIL.min((groups.len() - order.len()).saturating_sub(1));
        let bound = |step: usize| pack(*others[step * (others.len() - 1) / steps]);
        ColumnStatistics {
            null_fraction,
            width: self.bytes as f64 / present.max(1.0),
            distinct: if distinct > rows / 10.0 {
                -distinct / rows.max(distinct)
            } else {
                distinct
            },
            common: common.collect(),
            bounds: (0..=steps).filter(|_| steps > 0).map(bound).collect(),
        }
    }
}

impl ColumnStatistics {
    pub(crate) fn of_one_value() -> Arc<ColumnStatistics> {
        let (common, bounds) = Default::default();
        Arc::new(ColumnStatistics { null_fraction: 0.0, width: 0.0, distinct: 1.0, common, bounds })
    }

    /// Now that the relation has this many `rows`.
    pub fn distinct_among(&self, rows: f64) -> f64 {
        (if self.distinct < 0.0 { -self.distinct * rows } else { self.distinct }).max(1.0)
    }
}
