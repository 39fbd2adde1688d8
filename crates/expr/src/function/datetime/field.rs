//! Taking a field out of a date, time or interval, and truncating to one.

use freshet_repr::datetime::{
    Civil, Clock, DAY, JULIAN_EPOCH, MINUTE, SECOND, UNIX_EPOCH, Unit, check_timestamp,
    date_to_timestamp, is_finite, is_finite_date, weekday,
};
use freshet_repr::{Error, Interval as Span, Result, TimeZone, Type, error};

use super::{Moment, if_finite, shown};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        zoned "extract" for T in [Timestamp, TimestampTz] (
            field: Text, source: T
        ) -> Result<Option<Numeric>> {
            extract(call, field, |field| of_timestamp::<T>(call, field, source))?.exact()
        }
        "extract" (field: Text, source: Date) -> Result<Option<Numeric>> {
            extract(call, field, |field| of_date(field, source))?.exact()
        }
        "extract" (field: Text, source: Time) -> Result<Option<Numeric>> {
            extract(call, field, |field| of_time(field, source))?.exact()
        }
        "extract" (field: Text, source: TimeTz) -> Result<Option<Numeric>> {
            extract(call, field, |field| of_zoned_time(field, source))?.exact()
        }
        "date_part" (field: Text, source: TimeTz) -> Result<Option<Float8>> {
            Ok(extract(call, field, |field| of_zoned_time(field, source))?.float())
        }
        "extract" (field: Text, source: Interval) -> Result<Option<Numeric>> {
            extract(call, field, |field| of_interval(field, source))?.exact()
        }
        zoned "date_part" for T in [Timestamp, TimestampTz] (
            field: Text, source: T
        ) -> Result<Option<Float8>> {
            Ok(extract(call, field, |field| of_timestamp::<T>(call, field, source))?.float())
        }
        "date_part" (field: Text, source: Date) -> Result<Option<Float8>> {
            let source = date_to_timestamp(source)?;
            let take = |field| of_timestamp::<Timestamp>(call, field, source);
            Ok(extract(call, field, take)?.float())
        }
        "date_part" (field: Text, source: Time) -> Result<Option<Float8>> {
            Ok(extract(call, field, |field| of_time(field, source))?.float())
        }
        "date_part" (field: Text, source: Interval) -> Result<Option<Float8>> {
            Ok(extract(call, field, |field| of_interval(field, source))?.float())
        }
        internal "epoch_milliseconds" (source: TimestampTz) -> Int8 {
            source.saturating_sub(UNIX_EPOCH).div_euclid(1000)
        }
        zoned "date_trunc" for T in [Timestamp, TimestampTz] (field: Text, source: T) -> Result<T> {
            if_finite(source, || truncate(unit(call, field)?, source, T::zone(call)))
        }
        zoned "date_trunc" (field: Text, source: TimestampTz, zone: Text) -> Result<TimestampTz> {
            if_finite(source, || {
                let zone = TimeZone::lookup(zone)?.into_region();
                truncate(unit(call, field)?, source, &zone)
            })
        }
        "date_trunc" (field: Text, source: Interval) -> Result<Interval> {
            let unit = unit(call, field)?;
            let months = unit.months().unwrap_or(1) as i32;
            Ok(match unit.micros() {
                _ if unit == Unit::Week => return Err(unsupported(call, field)),
                _ if source.infinity().is_some() => source,
                Some(DAY) => Span { micros: 0, ..source },
                Some(micros) => Span { micros: source.micros / micros * micros, ..source },
                None => Span { months: source.months / months * months, days: 0, micros: 0 },
            })
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {
    Unit(Unit),
    Epoch,
    Julian,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Zone,
    ZoneHour,
    ZoneMinute,
}

impl Field {
    pub(crate) fn parse(name: &str) -> Option<Field> {
        let mut buffer = [0; 10];
        let length = name.floor_char_boundary(buffer.len());
        buffer[..length].copy_from_slice(&name.as_bytes()[..length]);
        buffer.make_ascii_lowercase();
        Some(match str::from_utf8(&buffer[..length]).ok()? {
            "epoch" => Field::Epoch,
            "j" | "jd" | "julian" => Field::Julian,
            "dow" => Field::DayOfWeek,
            "isodow" => Field::IsoDayOfWeek,
            "doy" => Field::DayOfYear,
            "isoyear" => Field::IsoYear,
            "timezone" => Field::Zone,
            "timezone_h" => Field::ZoneHour,
            "timezone_m" => Field::ZoneMinute,
            name => Field::Unit(Unit::parse(name)?),
        })
    }
}

fn source_type<'a>(call: &Call<'a, '_>) -> &'a Type {
    &call.argument_types()[1]
}

fn unrecognized(call: &Call<'_, '_>, name: &str) -> Error {
    let (name, ty) = (name.to_ascii_lowercase(), source_type(call));
    error!(INVALID_PARAMETER_VALUE, "unit \"{name}\" not recognized for type {ty}")
}

fn unsupported(call: &Call<'_, '_>, name: &str) -> Error {
    let (name, ty) = (name.to_ascii_lowercase(), source_type(call));
    error!(FEATURE_NOT_SUPPORTED, "unit \"{name}\" not supported for type {ty}")
}

fn unit(call: &Call<'_, '_>, name: &str) -> Result<Unit> {
    match Field::parse(name) {
        Some(Field::Unit(unit)) => Ok(unit),
        Some(Field::Zone | Field::ZoneHour | Field::ZoneMinute) => Err(unsupported(call, name)),
        _ => Err(unrecognized(call, name)),
    }
}

/// `take` gives `None` for a field that its type lacks.
fn extract(
    call: &Call<'_, '_>,
    name: &str,
    take: impl FnOnce(Field) -> Option<Part>,
) -> Result<Part> {
    let field = Field::parse(name).ok_or_else(|| unrecognized(call, name))?;
    take(field).ok_or_else(|| unsupported(call, name))
}

/// The value of a field.
enum Part {
    Whole(i64),
    /// A coefficient and its scale, and the float that PostgreSQL computes for them.
    Fraction(i128, u8, f64),
    /// A Julian day, and microseconds into it.
    Julian(i64, i64),
    Infinite {
        negative: bool,
    },
    Null,
}

impl Part {
    fn exact(self) -> Result<Option<Decimal>> {
        Ok(Some(match self {
            Part::Whole(value) => value.into(),
            Part::Fraction(value, scale, _) => Decimal::from_scaled(value, scale),
            Part::Julian(day, time) => Decimal::from(time).div(&DAY.into())?.add(&day.into())?,
            Part::Infinite { negative: true } => Decimal::NEGATIVE_INFINITY,
            Part::Infinite { negative: false } => Decimal::INFINITY,
            Part::Null => return Ok(None),
        }))
    }

    fn float(self) -> Option<f64> {
        Some(match self {
            Part::Whole(value) => value as f64,
            Part::Fraction(_, _, value) => value,
            Part::Julian(day, time) => day as f64 + in_units(time, 1.0) / 86_400.0,
            Part::Infinite { negative: true } => f64::NEG_INFINITY,
            Part::Infinite { negative: false } => f64::INFINITY,
            Part::Null => return None,
        })
    }

    fn seconds(micros: i128) -> Part {
        Part::Fraction(micros, 6, micros as f64 / 1e6)
    }

    /// Only fields that grow without bound have a value at an infinity.
    fn at_infinity(field: Field, negative: bool) -> Part {
        match field {
            Field::Unit(unit) if unit >= Unit::Year => Part::Infinite { negative },
            Field::Epoch | Field::Julian | Field::IsoYear => Part::Infinite { negative },
            _ => Part::Null,
        }
    }
}

/// Converts whole seconds and their fraction separately, to round as PostgreSQL does.
fn in_units(micros: i64, per_second: f64) -> f64 {
    (micros / SECOND) as f64 * per_second + (micros % SECOND) as f64 / (1e6 / per_second)
}

fn of_zone(field: Field, offset: i64) -> Option<Part> {
    match field {
        Field::Zone => Some(Part::Whole(offset)),
        Field::ZoneHour => Some(Part::Whole(offset / 3600)),
        Field::ZoneMinute => Some(Part::Whole(offset / 60 % 60)),
        _ => None,
    }
}

fn of_zoned_time(field: Field, source: freshet_repr::datetime::ZonedTime) -> Option<Part> {
    match field {
        Field::Epoch => Some(Part::seconds(source.in_utc().into())),
        _ => of_zone(field, source.offset).or_else(|| of_time(field, source.time)),
    }
}

fn of_time(field: Field, micros: i64) -> Option<Part> {
    let (clock, in_minute) = (Clock::from_micros(micros), micros % MINUTE);
    Some(match field {
        Field::Unit(Unit::Microsecond) => Part::Whole(in_minute),
        Field::Unit(Unit::Millisecond) => {
            Part::Fraction(in_minute.into(), 3, in_units(in_minute, 1e3))
        }
        Field::Unit(Unit::Second) => Part::Fraction(in_minute.into(), 6, in_units(in_minute, 1.0)),
        Field::Unit(Unit::Minute) => Part::Whole(clock.minute),
        Field::Unit(Unit::Hour) => Part::Whole(clock.hour),
        Field::Epoch => Part::seconds(micros.into()),
        _ => return None,
    })
}

fn of_day(field: Field, days: i64) -> Option<Part> {
    let day = Civil::from_days(days);
    // There is no year, century or millennium 0.
    let ordinal = |year: i64, length: i64| (year - 1).div_euclid(length) + i64::from(year > 0);
    Some(Part::Whole(match field {
        Field::Unit(Unit::Day) => day.day,
        Field::Unit(Unit::Week) => day.iso_week().1,
        Field::Unit(Unit::Month) => day.month,
        Field::Unit(Unit::Quarter) => (day.month + 2) / 3,
        Field::Unit(Unit::Year) => ordinal(day.year, 1),
        Field::Unit(Unit::Decade) => day.year.div_euclid(10),
        Field::Unit(Unit::Century) => ordinal(day.year, 100),
        Field::Unit(Unit::Millennium) => ordinal(day.year, 1000),
        Field::IsoYear => ordinal(day.iso_week().0, 1),
        Field::DayOfWeek => weekday(days),
        Field::IsoDayOfWeek => weekday(days - 1) + 1,
        Field::DayOfYear => day.day_of_year(),
        Field::Julian => days + JULIAN_EPOCH,
        Field::Epoch => days * 86_400 - UNIX_EPOCH / SECOND,
        _ => return None,
    }))
}

fn of_date(field: Field, date: i32) -> Option<Part> {
    let part = of_day(field, date.into())?;
    Some(if is_finite_date(date) { part } else { Part::at_infinity(field, date < 0) })
}

fn of_timestamp<T: Moment>(call: &Call<'_, '_>, field: Field, timestamp: i64) -> Option<Part> {
    if !is_finite(timestamp) {
        return Some(Part::at_infinity(field, timestamp < 0));
    }
    let local = shown(timestamp, T::zone(call));
    let (days, time) = (local.div_euclid(DAY), local.rem_euclid(DAY));
    let offset = T::ZONED.then_some((local - timestamp) / SECOND);
    Some(match field {
        Field::Epoch => Part::seconds(i128::from(timestamp) - i128::from(UNIX_EPOCH)),
        Field::Julian => Part::Julian(days + JULIAN_EPOCH, time),
        Field::Zone | Field::ZoneHour | Field::ZoneMinute => of_zone(field, offset?)?,
        _ => of_time(field, time).or_else(|| of_day(field, days))?,
    })
}

fn of_interval(field: Field, interval: Span) -> Option<Part> {
    let (months, days) = (i64::from(interval.months), i64::from(interval.days));
    let part = match field {
        Field::Unit(Unit::Day) => Part::Whole(days),
        Field::Unit(Unit::Month) => Part::Whole(months % 12),
        Field::Unit(Unit::Quarter) => Part::Whole(months % 12 / 3 + 1),
        Field::Unit(unit) if unit >= Unit::Year => Part::Whole(months / unit.months()?),
        Field::Epoch => {
            // A year counts as 365.25 days.
            let seconds = [months / 12 * 31_557_600, months % 12 * 30 * 86_400, days * 86_400];
            let exact = i128::from(seconds.iter().sum::<i64>()) * i128::from(SECOND);
            let float = seconds.iter().fold(interval.micros as f64 / 1e6, |sum, s| sum + *s as f64);
            Part::Fraction(exact + i128::from(interval.micros), 6, float)
        }
        _ => of_time(field, interval.micros)?,
    };
    Some(match (interval.infinity(), field) {
        (None, _) => part,
        (Some(it), Field::Unit(Unit::Hour | Unit::Day)) => Part::Infinite { negative: it < 0.0 },
        (Some(it), _) => Part::at_infinity(field, it < 0.0),
    })
}

fn truncate(unit: Unit, timestamp: i64, zone: &TimeZone) -> Result<i64> {
    let (day, time) = zone.civil(timestamp);
    let first_year =
        |length: i64| Civil::start_of_year(day.year - (day.year - 1).rem_euclid(length));
    let start = match unit {
        Unit::Day => day,
        Unit::Week => Civil::from_days(day.days() - weekday(day.days() - 1)),
        Unit::Month => Civil { day: 1, ..day },
        Unit::Quarter => Civil { month: day.month - (day.month - 1) % 3, day: 1, ..day },
        Unit::Year => first_year(1),
        Unit::Decade => Civil::start_of_year(day.year - day.year.rem_euclid(10)),
        Unit::Century => first_year(100),
        Unit::Millennium => first_year(1000),
        // Within a day the offset stays, so that a repeated hour truncates to its own start.
        _ => return check_timestamp((timestamp - time % unit.micros().unwrap_or(1)).into()),
    };
    zone.resolve(start.at(0))
}
