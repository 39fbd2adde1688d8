//! Dates, times and intervals from numbers.

use freshet_repr::datetime::{
    Civil, Clock, HOUR, MINUTE, SECOND, UNIX_EPOCH, check_date, check_timestamp, out_of_range,
};
use freshet_repr::{Interval as Span, Result, TimeZone, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "make_date" (year: Int4, month: Int4, day: Int4) -> Result<Date> {
            check_date(civil(year, month, day)?.days())
        }
        "make_time" (hour: Int4, min: Int4, sec: Float8) -> Result<Time> { time(hour, min, sec) }
        "make_timestamp" (year: Int4, month: Int4, mday: Int4, hour: Int4, min: Int4, sec: Float8)
            -> Result<Timestamp> {
            check_timestamp(civil(year, month, mday)?.at(time(hour, min, sec)?))
        }
        zoned "make_timestamptz" (year: Int4, month: Int4, mday: Int4, hour: Int4, min: Int4, sec: Float8)
            -> Result<TimestampTz> {
            call.zone().resolve(civil(year, month, mday)?.at(time(hour, min, sec)?))
        }
        zoned "make_timestamptz" (
            year: Int4, month: Int4, mday: Int4, hour: Int4, min: Int4, sec: Float8, timezone: Text
        ) -> Result<TimestampTz> {
            in_zone(civil(year, month, mday)?.at(time(hour, min, sec)?), timezone)
        }
        "to_timestamp" (seconds: Float8) -> Result<TimestampTz> { from_epoch(seconds) }
        defaults("0, 0, 0, 0, 0, 0, 0") "make_interval" (
            years: Int4, months: Int4, weeks: Int4, days: Int4, hours: Int4, mins: Int4,
            secs: Float8
        ) -> Result<Interval> {
            interval([years, months, weeks, days, hours, mins].map(i64::from), secs)
        }
    }
}

/// A negative year is BC.
fn civil(year: i32, month: i32, day: i32) -> Result<Civil> {
    let civil =
        Civil { year: i64::from(year) + i64::from(year < 0), month: month.into(), day: day.into() };
    if year == 0 || !civil.is_valid() {
        bail!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}");
    }
    Ok(civil)
}

fn time(hour: i32, minute: i32, seconds: f64) -> Result<i64> {
    let micros = (seconds * 1e6).round_ties_even();
    let (second, micro) = (micros as i64 / SECOND, micros as i64 % SECOND);
    let clock = Clock { hour: hour.into(), minute: minute.into(), second, micro };
    clock.time_of_day().filter(|_| (0.0..=60e6).contains(&micros)).ok_or_else(|| {
        error!(
            DATETIME_FIELD_OVERFLOW,
            "time field value out of range: {hour}:{minute:02}:{seconds:02}"
        )
    })
}

/// Here a signed number counts eastward, as it does in a timestamp's text.
fn in_zone(local: i128, zone: &str) -> Result<i64> {
    if zone.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(error!(
            INVALID_PARAMETER_VALUE,
            "invalid input syntax for type numeric time zone: \"{zone}\""
        )
        .with_hint("Numeric time zones must have \"-\" or \"+\" as first character."));
    }
    match TimeZone::parse_offset(zone) {
        Some(offset) => check_timestamp(local - i128::from(offset? * SECOND)),
        None => TimeZone::lookup(zone)?.resolve(local),
    }
}

fn from_epoch(seconds: f64) -> Result<i64> {
    if seconds.is_nan() {
        bail!(DATETIME_FIELD_OVERFLOW, "timestamp cannot be NaN");
    }
    let micros = ((seconds + (UNIX_EPOCH / SECOND) as f64) * 1e6).round_ties_even();
    if seconds.is_infinite() { Ok(micros as i64) } else { check_timestamp(micros as i128) }
}

fn interval([years, months, weeks, days, hours, minutes]: [i64; 6], seconds: f64) -> Result<Span> {
    if !seconds.is_finite() {
        return Err(out_of_range("interval"));
    }
    let micros = i128::from(hours) * i128::from(HOUR) + i128::from(minutes * MINUTE);
    let micros = micros.saturating_add((seconds * 1e6).round_ties_even() as i128);
    Span::checked(years * 12 + months, weeks * 7 + days, micros)
}
