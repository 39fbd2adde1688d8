//! The share of rows that pass some predicates.

use std::cmp::Ordering;

use freshet_expr::{Comparison, Scalar};
use freshet_repr::Datum;

use super::ColumnStatistics;
use crate::index::{Known, Test, as_row_comparison, as_test, fixed_start};
use crate::predicate::unguarded;

/// For an array whose length is not known yet.
pub const UNKNOWN_ELEMENTS: usize = 10;
const ONE_BOUND: f64 = 0.4;
const TWO_BOUNDS: f64 = 0.01;

pub struct Estimator<'a> {
    /// Those of a column, and the rows of the relation that it is from.
    pub statistics: &'a dyn Fn(usize) -> Option<(&'a ColumnStatistics, f64)>,
    /// Without it, only literals have values, and no column is an outer row's.
    pub known: Option<Known<'a>>,
    /// The share that equals a value, where there are no statistics.
    pub equality: f64,
}

/// The shares of an expression's values that its bounds cut off, from below and from above. `None`
/// within is a bound of which that is not known.
type Cuts = [Option<Option<f64>>; 2];

impl<'a> Estimator<'a> {
    pub fn all(&self, predicates: impl IntoIterator<Item = &'a Scalar>) -> f64 {
        let (mut share, mut bounded) = (1.0, Vec::<(&Scalar, Cuts)>::new());
        for predicate in predicates {
            let Some((subject, side, cut)) = self.as_bound(predicate) else {
                share *= self.one(predicate);
                continue;
            };
            let place = bounded.iter().rposition(|(known, _)| *known == subject);
            let cuts = match place {
                Some(place) => &mut bounded[place].1,
                None => &mut bounded.push_mut((subject, Cuts::default())).1,
            };
            cuts[side] = Some(cuts[side].flatten().into_iter().chain(cut).reduce(f64::max));
        }
        bounded.iter().fold(share, |share, (subject, cuts)| share * self.between(subject, cuts))
    }

    fn of(&self, subject: &Scalar) -> Option<(&'a ColumnStatistics, f64)> {
        (self.statistics)(subject.as_column()?)
    }

    fn value(&self, operand: &'a Scalar) -> Option<Datum<'a>> {
        self.known.map_or_else(|| operand.as_literal(), |known| known.value(operand))
    }

    fn test(&self, predicate: &'a Scalar) -> Option<(&'a Scalar, Test<'a>)> {
        as_test(predicate, self.known.map_or(usize::MAX, |known| known.first))
    }

    fn as_bound(&self, predicate: &'a Scalar) -> Option<(&'a Scalar, usize, Option<f64>)> {
        use Comparison::{Gt, GtEq, Lt, LtEq};
        let (subject, Test::Compare(how @ (Gt | GtEq | Lt | LtEq), operand)) =
            self.test(predicate)?
        else {
            return None;
        };
        let is_upper = matches!(how, Lt | LtEq);
        let cut = self.of(subject).zip(self.value(operand)).map(|((column, _), value)| {
            let below = column.share_below(value, matches!(how, Gt | LtEq));
            if is_upper { 1.0 - column.null_fraction - below } else { below }
        });
        Some((subject, usize::from(is_upper), cut))
    }

    fn between(&self, subject: &Scalar, cuts: &Cuts) -> f64 {
        let (cut, unknown) = (cuts.iter().flatten().flatten().sum::<f64>(), Some(None));
        let left = self.of(subject).map_or(1.0, |(column, rows)| {
            (1.0 - column.null_fraction - cut).max(column.share_of_other(rows))
        });
        left * [1.0, ONE_BOUND, TWO_BOUNDS][cuts.iter().filter(|it| **it == unknown).count()]
    }

    fn one(&self, predicate: &'a Scalar) -> f64 {
        match (unguarded(predicate), self.test(predicate)) {
            (Scalar::And(terms), _) => self.all(terms),
            (Scalar::Or(arms), _) => {
                1.0 - arms.iter().map(|it| 1.0 - self.all([it])).product::<f64>()
            }
            (_, Some((subject, test))) => self.of_test(subject, test).min(1.0),
            (Scalar::Not(operand), _) => (1.0 - self.all([&**operand])).max(self.equality),
            (Scalar::Compare(Comparison::Eq | Comparison::NotDistinct, ..), _) => self.equality,
            (Scalar::Compare(Comparison::NotEq, ..), _) => 1.0 - self.equality,
            (Scalar::Compare(..), _) => ONE_BOUND,
            (Scalar::Call(..), _) => 0.1,
            (Scalar::Case { .. }, _) if let Some((pairs, last)) = as_row_comparison(predicate) => {
                pairs.first().map_or_else(
                    || self.one(last),
                    |(tie, term)| self.one(term).max(self.one(tie) / 2.0),
                )
            }
            _ => 0.5,
        }
    }

    fn of_test(&self, subject: &Scalar, test: Test<'a>) -> f64 {
        let column = self.of(subject);
        let nulls = column.map_or(self.equality, |(column, _)| column.null_fraction);
        let equal = |value: Option<Datum<'_>>| match (column, value) {
            (None, _) => self.equality,
            (Some((column, rows)), None) => (1.0 - nulls) / column.distinct_among(rows),
            (Some((column, rows)), Some(value)) => column.share_of(value, rows),
        };
        match test {
            Test::IsNull => nulls,
            Test::IsNotNull => 1.0 - nulls,
            Test::Is(_) if column.is_none() => 0.5,
            Test::Is(value) => equal(Some(Datum::Bool(value))),
            Test::Compare(Comparison::NotEq, operand) => {
                (1.0 - equal(self.value(operand)) - column.map_or(0.0, |_| nulls)).max(0.0)
            }
            Test::Compare(_, operand) => equal(self.value(operand)),
            Test::Among(values) if column.is_none() => (equal(None) * values.len() as f64).min(0.5),
            Test::Among(values) if values.len() > super::DETAIL => {
                equal(None) * values.len() as f64
            }
            Test::Among(values) => values.iter().map(|it| equal(it.iter().next())).sum(),
            Test::EqualsAny(operand) => match self.value(operand) {
                Some(Datum::Array(array)) => equal(None) * array.len() as f64,
                _ => equal(None) * UNKNOWN_ELEMENTS as f64,
            },
            Test::Like(operand) | Test::StartsWith(operand) => {
                let start = match (self.value(operand), test) {
                    (Some(Datum::Text(pattern)), Test::Like(_)) => fixed_start(pattern),
                    (Some(Datum::Text(start)), _) => start.to_owned(),
                    _ => return TWO_BOUNDS,
                };
                let Some((column, rows)) = column.filter(|_| !start.is_empty()) else {
                    return if start.is_empty() { 0.1 } else { TWO_BOUNDS };
                };
                let below = |text: &str| column.share_below(Datum::Text(text), false);
                let within = below(&format!("{start}{}", char::MAX)) - below(&start);
                within.max(column.share_of_other(rows))
            }
        }
    }
}

impl ColumnStatistics {
    /// Of the rows whose value is not common.
    fn share_of_others(&self) -> f64 {
        (1.0 - self.null_fraction - self.common.iter().map(|it| it.1).sum::<f64>()).max(0.0)
    }

    /// Of one such value.
    fn share_of_other(&self, rows: f64) -> f64 {
        self.share_of_others() / (self.distinct_among(rows) - self.common.len() as f64).max(1.0)
    }

    fn share_of(&self, value: Datum<'_>, rows: f64) -> f64 {
        let common = self.common.iter().find(|(common, _)| common.as_ref().first() == value);
        common.map_or_else(|| self.share_of_other(rows), |(_, share)| *share)
    }

    fn share_below(&self, value: Datum<'_>, or_equal: bool) -> f64 {
        let is_below = |other: &freshet_repr::Row| match other.as_ref().first().cmp(&value) {
            Ordering::Equal => or_equal,
            order => order.is_lt(),
        };
        let common = self.common.iter().filter(|it| is_below(&it.0)).map(|it| it.1).sum::<f64>();
        let others = match (self.bounds.partition_point(is_below), self.bounds.len()) {
            (_, 0) => 0.5,
            (0, _) => 0.0,
            (step, bounds) if step == bounds => 1.0,
            (step, bounds) => {
                let [low, high] = [step - 1, step].map(|at| self.bounds[at].as_ref().first());
                ((step - 1) as f64 + position(low, value, high).unwrap_or(0.5))
                    / (bounds - 1) as f64
            }
        };
        common + others * self.share_of_others()
    }
}

/// From 0 at `low` to 1 at `high`.
fn position(low: Datum<'_>, value: Datum<'_>, high: Datum<'_>) -> Option<f64> {
    let shared = match (low, high) {
        (Datum::Text(low), Datum::Text(high)) => {
            low.bytes().zip(high.bytes()).take_while(|(a, b)| a == b).count()
        }
        _ => 0,
    };
    let fraction = |bytes: &[u8]| {
        bytes.iter().take(6).rev().fold(0.0, |rest, it| (rest + f64::from(*it)) / 256.0)
    };
    let number = |datum: Datum<'_>| match datum {
        Datum::Int(it) | Datum::Time(it) | Datum::Timestamp(it) => Some(it as f64),
        Datum::Date(days) => Some(days.into()),
        Datum::Float(it) => Some(it),
        Datum::Numeric(it) => it.unpack().to_string().parse().ok(),
        Datum::Text(text) => text.as_bytes().get(shared..).map(fraction),
        Datum::Uuid(bytes) => Some(fraction(&bytes[..])),
        _ => None,
    };
    let low = number(low)?;
    Some((number(value)? - low) / (number(high)? - low)).filter(|it| (0.0..=1.0).contains(it))
}
