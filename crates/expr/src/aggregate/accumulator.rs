//! Exact sums that take retractions.

use dashu_int::IBig;
use freshet_repr::Diff;
use serde::{Deserialize, Serialize};

/// What a term adds up. Values that share no unit, such as numerics of two scales, stay apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Bucket(pub Series, pub Unit);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Series {
    Values,
    Squares,
    /// The second argument.
    Others,
    OtherSquares,
    Products,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Unit {
    /// Each aggregate gives the number its own meaning.
    Finite(i16),
    NegativeZero,
    NegativeInfinity,
    Infinity,
    NaN,
}

impl Bucket {
    pub const fn values(unit: i16) -> Bucket {
        Bucket(Series::Values, Unit::Finite(unit))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Term {
    pub bucket: Bucket,
    pub count: Diff,
    pub sum: IBig,
}

/// The exact running state of a [`crate::Maintenance::Accumulate`] aggregate. The default is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Accumulator(State);

/// No term is zero, and each value has one form.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum State {
    #[default]
    Zero,
    /// Counts and most sums never leave this form, which owns no memory.
    Small(Bucket, Diff, i128),
    /// Sorted by bucket.
    Terms(Vec<Term>),
}

impl Accumulator {
    /// For an aggregate with a [`crate::Total`]: so many values, whose coefficients have this sum.
    pub fn of_total(count: Diff, sum: i128, scale: u8) -> Accumulator {
        let mut state = Accumulator::default();
        state.add_small(Bucket::values(scale.into()), count, sum);
        state
    }

    #[inline]
    pub fn merge(&mut self, other: &Accumulator) {
        match other.0 {
            State::Zero => {}
            State::Small(bucket, count, sum) => self.add_small(bucket, count, sum),
            State::Terms(ref terms) => self.add_terms(terms.iter().cloned()),
        }
    }

    /// Whether everything that was added has been retracted.
    #[inline]
    pub fn is_zero(&self) -> bool {
        matches!(self.0, State::Zero)
    }

    /// Adds `diff` copies of `value`.
    #[inline]
    pub(super) fn add(&mut self, bucket: Bucket, value: i128, diff: Diff) {
        match (diff, value) {
            (1, _) => self.add_small(bucket, 1, value),
            _ if let Some(sum) = value.checked_mul(diff.into()) => {
                self.add_small(bucket, diff, sum)
            }
            _ => self.add_big(bucket, value.into(), diff),
        }
    }

    pub(super) fn add_big(&mut self, bucket: Bucket, value: IBig, diff: Diff) {
        self.add_terms([Term { bucket, count: diff, sum: value * diff }]);
    }

    #[inline]
    fn add_small(&mut self, bucket: Bucket, count: Diff, sum: i128) {
        let total = match self.0 {
            State::Zero => Some((count, sum)),
            State::Small(own, own_count, own_sum) if own == bucket => {
                own_sum.checked_add(sum).map(|sum| (own_count.wrapping_add(count), sum))
            }
            _ => None,
        };
        match total {
            Some((0, 0)) => self.0 = State::Zero,
            Some((count, sum)) => self.0 = State::Small(bucket, count, sum),
            None => self.add_terms([Term { bucket, count, sum: sum.into() }]),
        }
    }

    fn add_terms(&mut self, added: impl IntoIterator<Item = Term>) {
        let mut terms = match std::mem::take(&mut self.0) {
            State::Terms(terms) => terms,
            state => Accumulator(state).terms().collect(),
        };
        for term in added {
            match terms.binary_search_by_key(&term.bucket, |own| own.bucket) {
                Ok(at) => {
                    terms[at].count = terms[at].count.wrapping_add(term.count);
                    terms[at].sum += term.sum;
                }
                Err(at) => terms.insert(at, term),
            }
        }
        terms.retain(|term| term.count != 0 || !term.sum.is_zero());
        self.0 = match &terms[..] {
            [] => State::Zero,
            [only] if let Ok(sum) = i128::try_from(&only.sum) => {
                State::Small(only.bucket, only.count, sum)
            }
            _ => State::Terms(terms),
        };
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = Term> {
        let (small, terms) = match self.0 {
            State::Zero => (None, &[][..]),
            State::Small(bucket, count, sum) => {
                (Some(Term { bucket, count, sum: sum.into() }), &[][..])
            }
            State::Terms(ref terms) => (None, &terms[..]),
        };
        small.into_iter().chain(terms.iter().cloned())
    }

    /// How many values the bucket holds, and their sum.
    pub(super) fn term(&self, bucket: Bucket) -> (Diff, IBig) {
        let term = self.terms().find(|term| term.bucket == bucket);
        term.map_or((0, IBig::ZERO), |term| (term.count, term.sum))
    }

    /// The unit and the sum of each finite term of a series.
    pub(super) fn finite_terms(&self, series: Series) -> impl Iterator<Item = (i32, IBig)> {
        self.terms().filter_map(move |term| match term.bucket {
            Bucket(own, Unit::Finite(unit)) if own == series => Some((unit.into(), term.sum)),
            _ => None,
        })
    }

    /// How many rows it holds, where each went into one bucket of `Series::Values`.
    pub(super) fn count(&self) -> Diff {
        if let State::Small(_, count, _) = self.0 {
            return count;
        }
        let values = self.terms().filter(|term| term.bucket.0 == Series::Values);
        values.fold(0, |count, term| count.wrapping_add(term.count))
    }

    /// The sum of a series, if NaN or an infinity settles it.
    pub(super) fn non_finite_sum(&self, series: Series) -> Option<f64> {
        let special = |term: Term| match term.bucket.1 {
            _ if term.bucket.0 != series => None,
            Unit::NegativeInfinity => Some(f64::NEG_INFINITY),
            Unit::Infinity => Some(f64::INFINITY),
            Unit::NaN => Some(f64::NAN),
            Unit::Finite(_) | Unit::NegativeZero => None,
        };
        self.terms().filter_map(special).reduce(|left, right| left + right)
    }
}
