//! Intervals and their arithmetic.

use super::{DAY, HOUR, MINUTE, SECOND, out_of_range, round_micros};
use crate::Result;
use crate::numeric::division_by_zero;
use crate::types::IntervalModifier;

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// As PostgreSQL 17 stores them.
    const INFINITY: Interval = Interval { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    const NEGATIVE_INFINITY: Interval =
        Interval { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    /// `f64::INFINITY` or its negation, unless it is finite.
    pub fn infinity(self) -> Option<f64> {
        match (self.months, self.days, self.micros) {
            (i32::MAX, i32::MAX, i64::MAX) => Some(f64::INFINITY),
            (i32::MIN, i32::MIN, i64::MIN) => Some(f64::NEG_INFINITY),
            _ => None,
        }
    }

    /// Infinities follow the arithmetic of floats, and no interval stands for its NaN.
    pub fn from_infinity(value: f64) -> Result<Interval> {
        match value {
            f64::INFINITY => Ok(Interval::INFINITY),
            f64::NEG_INFINITY => Ok(Interval::NEGATIVE_INFINITY),
            _ => Err(out_of_range("interval")),
        }
    }

    /// For what leaves an infinite interval as it is.
    pub fn if_finite(self, compute: impl FnOnce() -> Result<Interval>) -> Result<Interval> {
        if self.infinity().is_some() { Ok(self) } else { compute() }
    }

    pub fn from_micros(micros: i64) -> Interval {
        Interval { months: 0, days: 0, micros }
    }

    /// An interval from fields that may be out of range.
    pub fn checked(months: i64, days: i64, micros: i128) -> Result<Interval> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
            _ => Err(out_of_range("interval")),
        }
    }

    /// The length in microseconds by which intervals compare: a month counts as 30 days.
    pub fn span(self) -> i128 {
        let days = i128::from(self.months) * 30 + i128::from(self.days);
        days * i128::from(DAY) + i128::from(self.micros)
    }

    pub(crate) fn canonical(self) -> Interval {
        let mut rest = self.span();
        let mut take = |unit: i64| {
            let count = (rest / i128::from(unit)).clamp(i32::MIN.into(), i32::MAX.into());
            rest -= count * i128::from(unit);
            count as i32
        };
        Interval { months: take(30 * DAY), days: take(DAY), micros: rest as i64 }
    }

    /// The cast to `time`.
    pub fn time_of_day(self) -> Result<i64> {
        self.infinity().map_or(Ok(self.micros.rem_euclid(DAY)), |_| Err(out_of_range("time")))
    }

    fn add_multiple(&self, other: Interval, factor: i64) -> Result<Interval> {
        if let infinities @ ([Some(_), _] | [_, Some(_)]) = [self.infinity(), other.infinity()] {
            let [own, other] = infinities.map(Option::unwrap_or_default);
            return Interval::from_infinity(own + factor as f64 * other);
        }
        Interval::checked(
            i64::from(self.months) + factor * i64::from(other.months),
            i64::from(self.days) + factor * i64::from(other.days),
            i128::from(self.micros) + i128::from(factor) * i128::from(other.micros),
        )
    }

    pub fn add(&self, other: Interval) -> Result<Interval> {
        self.add_multiple(other, 1)
    }

    pub fn sub(&self, other: Interval) -> Result<Interval> {
        self.add_multiple(other, -1)
    }

    pub fn neg(&self) -> Result<Interval> {
        Interval::default().sub(*self)
    }

    pub fn mul(&self, factor: f64) -> Result<Interval> {
        self.scale(|field| field * factor)
    }

    pub fn div(&self, divisor: f64) -> Result<Interval> {
        if divisor == 0.0 {
            return Err(division_by_zero());
        }
        self.scale(|field| field / divisor)
    }

    /// Fractions of months spill into days, and fractions of days into the time.
    fn scale(&self, scale: impl Fn(f64) -> f64) -> Result<Interval> {
        if let Some(infinity) = self.infinity() {
            return Interval::from_infinity(scale(infinity));
        }
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let round = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let month_days = round(months.fract() * 30.0);
        let mut seconds = round((days.fract() + month_days - month_days.trunc()) * 86_400.0);
        let whole_days = (seconds / 86_400.0).trunc();
        seconds -= whole_days * 86_400.0;
        let micros = (scale(self.micros as f64) + seconds * SECOND as f64).round_ties_even();
        let fits = |value| (f64::from(i32::MIN)..-f64::from(i32::MIN)).contains(&value);
        if !fits(months) || !fits(days) || micros.is_nan() {
            return Err(out_of_range("interval"));
        }
        let days = days as i64 + whole_days as i64 + month_days as i64;
        Interval::checked(months as i64, days, micros as i128)
    }

    /// Drops the fields, and rounds away the digits, that a type modifier excludes.
    pub(crate) fn fit(self, typmod: i32) -> Result<Interval> {
        if self.infinity().is_some() {
            return Ok(self);
        }
        let modifier = IntervalModifier::decode(typmod);
        let Interval { months, days, micros } = self;
        let (months, days, micros) = match modifier.last_field() {
            "year" => (months / 12 * 12, 0, 0),
            "month" => (months, 0, 0),
            "day" => (months, days, 0),
            "hour" => (months, days, micros / HOUR * HOUR),
            "minute" => (months, days, micros / MINUTE * MINUTE),
            _ => (months, days, micros),
        };
        let micros = round_micros(micros, modifier.precision.unwrap_or(6));
        Ok(Interval { months, days, micros: micros.ok_or_else(|| out_of_range("interval"))? })
    }
}
