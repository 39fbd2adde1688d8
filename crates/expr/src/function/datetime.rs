//! Dates, times and intervals: casts, operators and time zones.

mod construct;
mod field;
mod span;
mod zoned_time;

use freshet_repr::datetime::{
    self, DAY, SECOND, check_date, date_to_timestamp, is_finite, is_finite_date, timestamp_add,
    timestamp_to_date, timestamp_to_time,
};
use freshet_repr::{Interval as Span, Result, TimeZone, bail};

pub(crate) use self::field::Field;
use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// `timestamp` or `timestamptz`. The first behaves as the second does in UTC.
pub(super) trait Moment {
    const ZONED: bool;

    fn zone<'c>(call: &'c Call<'_, '_>) -> &'c TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        if Self::ZONED { call.zone() } else { &UTC }
    }
}

impl Moment for Timestamp {
    const ZONED: bool = false;
}

impl Moment for TimestampTz {
    const ZONED: bool = true;
}

pub(super) fn declare(list: &mut Vec<Declaration>) {
    construct::declare(list);
    field::declare(list);
    span::declare(list);
    zoned_time::declare(list);
    functions! { list, call;
        implicit zoned "::" for T in [Timestamp, TimestampTz] (value: Date) -> Result<T> {
            midnight(value, T::zone(call))
        }
        implicit zoned "::" (value: Timestamp) -> Result<TimestampTz> { call.zone().to_utc(value) }
        assignment zoned "::" (value: TimestampTz) -> Result<Timestamp> { call.zone().to_local(value) }
        assignment zoned "::" for T in [Timestamp, TimestampTz] (value: T) -> Date {
            timestamp_to_date(shown(value, T::zone(call)))
        }
        assignment zoned "::" for T in [Timestamp, TimestampTz] (value: T) -> Option<Time> {
            timestamp_to_time(shown(value, T::zone(call)))
        }
        implicit "::" (value: Time) -> Interval { Span::from_micros(value) }
        assignment "::" (value: Interval) -> Result<Time> { value.time_of_day() }

        "+" (date: Date, days: Int4) -> Result<Date> { add_days(date, days.into()) }
        "+" (days: Int4, date: Date) -> Result<Date> { add_days(date, days.into()) }
        "-" (date: Date, days: Int4) -> Result<Date> { add_days(date, -i64::from(days)) }
        "-" (left: Date, right: Date) -> Result<Int4> {
            if !is_finite_date(left) || !is_finite_date(right) {
                bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates");
            }
            Ok(left - right)
        }
        "+" (date: Date, interval: Interval) -> Result<Timestamp> { add_to_date(date, interval) }
        "+" (interval: Interval, date: Date) -> Result<Timestamp> { add_to_date(date, interval) }
        "-" (date: Date, interval: Interval) -> Result<Timestamp> {
            add_to_date(date, interval.neg()?)
        }
        "+" (date: Date, time: Time) -> Result<Timestamp> {
            add_to_date(date, Span::from_micros(time))
        }
        "+" (time: Time, date: Date) -> Result<Timestamp> {
            add_to_date(date, Span::from_micros(time))
        }
        "+" (time: Time, interval: Interval) -> Result<Time> { add_to_time(time, interval) }
        "+" (interval: Interval, time: Time) -> Result<Time> { add_to_time(time, interval) }
        "-" (time: Time, interval: Interval) -> Result<Time> {
            Ok((time - interval.time_of_day()?).rem_euclid(DAY))
        }
        "-" (left: Time, right: Time) -> Interval { Span::from_micros(left - right) }
        zoned "+" for T in [Timestamp, TimestampTz] (timestamp: T, interval: Interval) -> Result<T> {
            T::zone(call).add(timestamp, interval)
        }
        zoned "+" for T in [Timestamp, TimestampTz] (interval: Interval, timestamp: T) -> Result<T> {
            T::zone(call).add(timestamp, interval)
        }
        zoned "-" for T in [Timestamp, TimestampTz] (timestamp: T, interval: Interval) -> Result<T> {
            T::zone(call).add(timestamp, interval.neg()?)
        }
        "-" for T in [Timestamp, TimestampTz] (left: T, right: T) -> Result<Interval> {
            if !is_finite(left) || !is_finite(right) {
                bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite timestamps");
            }
            let micros = left.checked_sub(right).ok_or_else(|| datetime::out_of_range("interval"))?;
            Span::checked(0, micros / DAY, (micros % DAY).into())
        }
        "+" (left: Interval, right: Interval) -> Result<Interval> { left.add(right) }
        "-" (left: Interval, right: Interval) -> Result<Interval> { left.sub(right) }
        "-" (interval: Interval) -> Result<Interval> { interval.neg() }
        "*" (interval: Interval, factor: Float8) -> Result<Interval> { interval.mul(factor) }
        "*" (factor: Float8, interval: Interval) -> Result<Interval> { interval.mul(factor) }
        "/" (interval: Interval, divisor: Float8) -> Result<Interval> { interval.div(divisor) }

        "isfinite" (value: Date) -> Bool { is_finite_date(value) }
        "isfinite" for T in [Timestamp, TimestampTz] (value: T) -> Bool { is_finite(value) }
        "isfinite" (value: Interval) -> Bool { value.infinity().is_none() }

        "timezone" (zone: Text, timestamp: TimestampTz) -> Result<Timestamp> {
            if_finite(timestamp, || TimeZone::lookup(zone)?.to_local(timestamp))
        }
        "timezone" (zone: Text, timestamp: Timestamp) -> Result<TimestampTz> {
            if_finite(timestamp, || TimeZone::lookup(zone)?.to_utc(timestamp))
        }
        "timezone" (offset: Interval, timestamp: TimestampTz) -> Result<Timestamp> {
            if_finite(timestamp, || timestamp_add(timestamp, zone_offset(offset)?))
        }
        "timezone" (offset: Interval, timestamp: Timestamp) -> Result<TimestampTz> {
            if_finite(timestamp, || timestamp_add(timestamp, zone_offset(offset)?.neg()?))
        }
    }
}

/// Infinities pass through most functions unchanged.
fn if_finite(timestamp: i64, compute: impl FnOnce() -> Result<i64>) -> Result<i64> {
    if is_finite(timestamp) { compute() } else { Ok(timestamp) }
}

/// What the zone's clocks show, which may lie just outside the range of timestamps.
fn shown(timestamp: i64, zone: &TimeZone) -> i64 {
    if is_finite(timestamp) { timestamp + zone.offset(timestamp) * SECOND } else { timestamp }
}

fn midnight(date: i32, zone: &TimeZone) -> Result<i64> {
    zone.to_utc(date_to_timestamp(date)?)
}

fn add_days(date: i32, days: i64) -> Result<i32> {
    if is_finite_date(date) { check_date(i64::from(date) + days) } else { Ok(date) }
}

fn add_to_date(date: i32, interval: Span) -> Result<i64> {
    timestamp_add(date_to_timestamp(date)?, interval)
}

fn add_to_time(time: i64, interval: Span) -> Result<i64> {
    Ok((time + interval.time_of_day()?) % DAY)
}

fn zone_offset(offset: Span) -> Result<Span> {
    if offset.months != 0 || offset.days != 0 {
        let mut text = String::new();
        offset.write(&mut text);
        bail!(
            INVALID_PARAMETER_VALUE,
            "interval time zone \"{text}\" must not include months or days"
        );
    }
    Ok(Span::from_micros(offset.micros / SECOND * SECOND))
}
