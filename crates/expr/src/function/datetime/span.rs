//! Stretches of time: ages, bins, overlaps and series.

use freshet_repr::datetime::{
    DAY, check_timestamp, days_in_month, is_finite, out_of_range, timestamp_to_date,
};
use freshet_repr::{Datum, Interval as Span, Result, Row, TimeZone, bail};

use super::{Moment, add_to_time, if_finite, midnight, shown};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;
use crate::function::series::zero_step;
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        zoned marked_immutable "age" for T in [Timestamp, TimestampTz] (end: T, start: T) -> Result<Interval> {
            age(end, start, T::zone(call))
        }
        stable "age" for T in [Timestamp, TimestampTz] (start: T) -> Result<Interval> {
            let now = call.context.transaction_timestamp()?;
            let today = timestamp_to_date(shown(now, call.zone()));
            age(midnight(today, T::zone(call))?, start, T::zone(call))
        }
        "date_bin" for T in [Timestamp, TimestampTz] (
            stride: Interval, source: T, origin: T
        ) -> Result<T> {
            if_finite(source, || bin(stride, source, origin))
        }
        "justify_hours" (interval: Interval) -> Result<Interval> {
            let micros = i128::from(interval.days) * i128::from(DAY) + i128::from(interval.micros);
            let day = i128::from(DAY);
            interval.if_finite(|| Span::checked(interval.months.into(), (micros / day) as i64, micros % day))
        }
        "justify_days" (interval: Interval) -> Result<Interval> {
            let days = i64::from(interval.months) * 30 + i64::from(interval.days);
            interval.if_finite(|| Span::checked(days / 30, days % 30, interval.micros.into()))
        }
        "justify_interval" (interval: Interval) -> Result<Interval> {
            let days = (interval.span() / i128::from(DAY)) as i64;
            interval.if_finite(|| Span::checked(days / 30, days % 30, interval.span() % i128::from(DAY)))
        }
        "overlaps" for T in [Time, Timestamp, TimestampTz] (
            start1: Option<T>, end1: Option<T>, start2: Option<T>, end2: Option<T>
        ) -> Option<Bool> {
            overlaps([start1, end1], [start2, end2])
        }
        zoned "overlaps" for T in [Time, Timestamp, TimestampTz] (
            start1: Option<T>, length1: Option<Interval>, start2: Option<T>, end2: Option<T>
        ) -> Result<Option<Bool>> {
            Ok(overlaps(T::period(call, start1, length1)?, [start2, end2]))
        }
        zoned "overlaps" for T in [Time, Timestamp, TimestampTz] (
            start1: Option<T>, end1: Option<T>, start2: Option<T>, length2: Option<Interval>
        ) -> Result<Option<Bool>> {
            Ok(overlaps([start1, end1], T::period(call, start2, length2)?))
        }
        zoned "overlaps" for T in [Time, Timestamp, TimestampTz] (
            start1: Option<T>, length1: Option<Interval>,
            start2: Option<T>, length2: Option<Interval>
        ) -> Result<Option<Bool>> {
            Ok(overlaps(T::period(call, start1, length1)?, T::period(call, start2, length2)?))
        }
        zoned "generate_series" for T in [Timestamp, TimestampTz] (
            start: T, stop: T, step: Interval
        ) -> ["": T] {
            series(start, stop, step, T::zone(call).clone())
        }
    }
}

/// Two ends in either order, of which each may be NULL.
type Period = [Option<i64>; 2];

trait Endpoint {
    fn add(call: &Call<'_, '_>, start: i64, length: Span) -> Result<i64>;

    fn period(call: &Call<'_, '_>, start: Option<i64>, length: Option<Span>) -> Result<Period> {
        let end = start.zip(length).map(|(start, length)| Self::add(call, start, length));
        Ok([start, end.transpose()?])
    }
}

impl Endpoint for Time {
    fn add(_: &Call<'_, '_>, start: i64, length: Span) -> Result<i64> {
        add_to_time(start, length)
    }
}

impl<T: Moment> Endpoint for T {
    fn add(call: &Call<'_, '_>, start: i64, length: Span) -> Result<i64> {
        T::zone(call).add(start, length)
    }
}

fn overlaps(first: Period, second: Period) -> Option<bool> {
    let order = |period: Period| match period {
        [Some(a), Some(b)] => Some((a.min(b), Some(a.max(b)))),
        [a, b] => Some((a.or(b)?, None)),
    };
    let (first, second) = (order(first)?, order(second)?);
    let (earlier, later) = (first.min(second), first.max(second));
    if earlier.0 < later.0 && later.0 < earlier.1? {
        return Some(true);
    }
    earlier.1.and(later.1).map(|_| earlier.0 == later.0)
}

/// Subtracts field by field, borrowing the days of the earlier one's month.
fn age(end: i64, start: i64, zone: &TimeZone) -> Result<Span> {
    if !is_finite(end) || !is_finite(start) {
        return Err(out_of_range("timestamp"));
    }
    if end < start {
        return age(start, end, zone)?.neg();
    }
    let ((end, end_time), (start, start_time)) = (zone.civil(end), zone.civil(start));
    let days = end.day - start.day - i64::from(end_time < start_time);
    let month_length = days_in_month(start.year, start.month);
    let borrowed = i64::from(days < 0);
    Span::checked(
        (end.year - start.year) * 12 + end.month - start.month - borrowed,
        days + borrowed * month_length,
        (end_time - start_time).rem_euclid(DAY).into(),
    )
}

fn bin(stride: Span, source: i64, origin: i64) -> Result<i64> {
    if !is_finite(origin) {
        return Err(out_of_range("origin"));
    }
    if stride.infinity().is_some() {
        return Err(out_of_range("interval"));
    }
    if stride.months != 0 {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "timestamps cannot be binned into intervals containing months or years"
        );
    }
    let stride = i64::try_from(stride.span()).map_err(|_| out_of_range("interval"))?;
    if stride <= 0 {
        bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero");
    }
    let distance = source.checked_sub(origin).ok_or_else(|| out_of_range("interval"))?;
    check_timestamp(i128::from(source) - i128::from(distance.rem_euclid(stride)))
}

fn series(start: i64, stop: i64, step: Span, zone: TimeZone) -> Result<Rows> {
    if step.infinity().is_some() {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot be infinite");
    }
    let beyond = step.span().cmp(&0);
    if beyond.is_eq() {
        return Err(zero_step());
    }
    let next = move |previous: &Result<i64>| {
        let previous = *previous.as_ref().ok()?;
        Some(match zone.add(previous, step) {
            Ok(next) if next == previous => Err(zero_step()),
            next => next,
        })
    };
    let values = std::iter::successors(Some(Ok(start)), next)
        .take_while(move |value| !value.as_ref().is_ok_and(|value| value.cmp(&stop) == beyond));
    Ok(Box::new(values.map(|value| Ok(Row::pack([Datum::Timestamp(value?)])))))
}
