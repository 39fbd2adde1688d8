//! Dates, times, intervals and time zones.

mod calendar;
mod input;
mod interval;
mod interval_input;
mod output;
mod styles;
mod tokens;
mod zone;
mod zone_bounds;
mod zoned_time;

pub use self::calendar::{Civil, Clock, MONTH_NAMES, WEEKDAY_NAMES, days_in_month, weekday};
pub use self::input::{
    parse_date, parse_time, parse_timestamp, parse_timestamptz, parse_zoned_time,
};
pub use self::interval::Interval;
pub use self::output::{Style, write_date, write_time, write_timestamp};
pub use self::styles::{DateOrder, DateStyle, InputRules, IntervalStyle};
pub use self::tokens::Unit;
pub use self::zone::TimeZone;
pub use self::zoned_time::ZonedTime;
use crate::{Error, Result, Time, bail, error};

/// Lengths of time, in microseconds.
pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The Julian day number of 2000-01-01.
pub const JULIAN_EPOCH: i64 = 2_451_545;
/// The timestamp of 1970-01-01.
pub const UNIX_EPOCH: i64 = -EPOCH_MICROS;
/// From 1970 to 2000.
pub const EPOCH_DAYS: i64 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * DAY;

/// From 4714-11-24 BC to the end of 5874897.
const DATES: std::ops::Range<i64> = -JULIAN_EPOCH..2_145_031_949;
/// From 4714-11-24 BC to the end of 294276.
const TIMESTAMPS: std::ops::Range<i64> = -JULIAN_EPOCH * DAY..106_751_983 * DAY;

/// The `timestamptz` of a time on the server's clock.
pub fn timestamp_of(time: Time) -> i64 {
    time as i64 + UNIX_EPOCH
}

/// The present by the operating system's clock.
pub fn wall_time() -> Time {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as Time)
}

/// Likewise, as a `timestamptz`.
pub fn wall_clock() -> i64 {
    timestamp_of(wall_time())
}

/// The time on the server's clock of a `timestamptz`; earlier than 1970 counts as 1970.
pub fn time_of(timestamp: i64) -> Time {
    timestamp.saturating_sub(UNIX_EPOCH).max(0) as Time
}

pub fn is_finite_date(date: i32) -> bool {
    date != i32::MIN && date != i32::MAX
}

pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

/// The error for a result beyond the range of the type `name`.
pub fn out_of_range(name: &str) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "{name} out of range")
}

/// A finite date, or an error.
pub fn check_date(days: i64) -> Result<i32> {
    if DATES.contains(&days) { Ok(days as i32) } else { Err(out_of_range("date")) }
}

/// A finite timestamp, or an error.
pub fn check_timestamp(micros: i128) -> Result<i64> {
    (i64::try_from(micros).ok())
        .filter(|micros| TIMESTAMPS.contains(micros))
        .ok_or_else(|| out_of_range("timestamp"))
}

pub fn date_to_timestamp(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ if i64::from(date) < TIMESTAMPS.end / DAY => Ok(i64::from(date) * DAY),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "date out of range for timestamp"),
    }
}

pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// An infinity has no time of day.
pub fn timestamp_to_time(timestamp: i64) -> Option<i64> {
    is_finite(timestamp).then(|| timestamp.rem_euclid(DAY))
}

/// `timestamp + interval`.
pub fn timestamp_add(timestamp: i64, interval: Interval) -> Result<i64> {
    TimeZone::UTC.add(timestamp, interval)
}

/// Rounds half away from zero to `digits` digits of a second.
pub fn round_micros(micros: i64, digits: i32) -> Option<i64> {
    let unit = 10i64.pow(6 - digits.clamp(0, 6) as u32);
    Some(micros.checked_add(micros.signum() * (unit / 2))? / unit * unit)
}
