//! The forms that `DateStyle` and `IntervalStyle` choose, besides the default ones.

use std::fmt::Write;

use super::output::{write_date, write_fraction, write_time, write_timestamp};
use super::{
    Civil, DAY, HOUR, Interval, MINUTE, MONTH_NAMES, SECOND, Style, TimeZone, WEEKDAY_NAMES,
    is_finite, is_finite_date, weekday,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DateStyle {
    #[default]
    Iso,
    Sql,
    Postgres,
    German,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IntervalStyle {
    #[default]
    Postgres,
    Verbose,
    Standard,
    Iso8601,
}

/// How ambiguous input is read. Unlike the style of output, a definition keeps it for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputRules {
    pub order: DateOrder,
    /// An interval's only sign applies to all its fields, as in the SQL standard.
    pub spreads_sign: bool,
}

impl InputRules {
    /// What follows the name of a zone. This is a stored format.
    pub(super) fn suffix(self) -> String {
        let order = ["", "|DMY", "|YMD"][self.order as usize];
        [order, if self.spreads_sign { "|sql_standard" } else { "" }].concat()
    }

    pub(super) fn split(name: &str) -> (&str, InputRules) {
        let (name, spreads_sign) =
            name.strip_suffix("|sql_standard").map_or((name, false), |it| (it, true));
        let ordered = |suffix, order| name.strip_suffix(suffix).map(|name| (name, order));
        let found = ordered("|DMY", DateOrder::Dmy).or(ordered("|YMD", DateOrder::Ymd));
        let (name, order) = found.unwrap_or((name, DateOrder::Mdy));
        (name, InputRules { order, spreads_sign })
    }
}

impl DateStyle {
    fn write_day(self, civil: Civil, order: DateOrder, out: &mut String) {
        let is_day_first = self == DateStyle::German || order == DateOrder::Dmy;
        let (first, second) =
            if is_day_first { (civil.day, civil.month) } else { (civil.month, civil.day) };
        let mark = ['-', '/', '-', '.'][self as usize];
        _ = write!(out, "{first:02}{mark}{second:02}{mark}{:04}", civil.year_of_era());
    }

    #[inline]
    pub fn write_date(self, date: i32, zone: &TimeZone, out: &mut String) {
        if self == DateStyle::Iso || !is_finite_date(date) {
            return write_date(date, out);
        }
        let civil = Civil::from_days(date.into());
        self.write_day(civil, zone.input_rules().order, out);
        out.push_str(if civil.year <= 0 { " BC" } else { "" });
    }

    #[inline]
    pub fn write_timestamp(
        self,
        timestamp: i64,
        zone: &TimeZone,
        is_zoned: bool,
        out: &mut String,
    ) {
        if self == DateStyle::Iso || !is_finite(timestamp) {
            return write_timestamp(timestamp, is_zoned.then_some(zone), Style::Sql, out);
        }
        let local = timestamp + if is_zoned { zone.offset(timestamp) * SECOND } else { 0 };
        let (days, order) = (local.div_euclid(DAY), zone.input_rules().order);
        let civil = Civil::from_days(days);
        if self == DateStyle::Postgres {
            let (name, month) =
                (WEEKDAY_NAMES[weekday(days) as usize], MONTH_NAMES[civil.month as usize - 1]);
            _ = match order {
                DateOrder::Dmy => write!(out, "{name:.3} {:02} {month:.3} ", civil.day),
                _ => write!(out, "{name:.3} {month:.3} {:02} ", civil.day),
            };
            write_time(local.rem_euclid(DAY), out);
            _ = write!(out, " {:04}", civil.year_of_era());
        } else {
            self.write_day(civil, order, out);
            out.push(' ');
            write_time(local.rem_euclid(DAY), out);
        }
        if is_zoned {
            _ = write!(out, " {}", zone.abbreviation(timestamp));
        }
        out.push_str(if civil.year <= 0 { " BC" } else { "" });
    }
}

impl Interval {
    /// The first field decides whether all of it is `ago`.
    pub(super) fn write_verbose(self, out: &mut String) {
        let (months, micros) = (i64::from(self.months), self.micros);
        let fields = [
            (months / 12, "year"),
            (months % 12, "mon"),
            (self.days.into(), "day"),
            (micros / HOUR, "hour"),
            (micros % HOUR / MINUTE, "min"),
            (micros % MINUTE, "sec"),
        ];
        let Some(sign) = fields.iter().map(|(value, _)| value.signum()).find(|sign| *sign != 0)
        else {
            return out.push_str("@ 0");
        };
        out.push('@');
        for (value, unit) in fields.into_iter().filter(|(value, _)| *value != 0) {
            let value = value * sign;
            let is_one = if unit == "sec" {
                _ = write!(out, " {}{}", if value < 0 { "-" } else { "" }, value.abs() / SECOND);
                write_fraction(value % SECOND, out);
                value.abs() == SECOND
            } else {
                _ = write!(out, " {value}");
                value == 1
            };
            _ = write!(out, " {unit}{}", if is_one { "" } else { "s" });
        }
        out.push_str(if sign < 0 { " ago" } else { "" });
    }

    /// One that the standard cannot express has all three parts, each with its sign.
    pub(super) fn write_standard(self, out: &mut String) {
        let parts = [self.months.into(), self.days.into(), self.micros];
        let (is_negative, is_positive) =
            (parts.iter().any(|it| *it < 0), parts.iter().any(|it| *it > 0));
        let (months, days) = (self.months.unsigned_abs(), self.days.unsigned_abs());
        let (years, mut time) = (format!("{}-{}", months / 12, months % 12), String::new());
        write_time(self.micros, &mut time);
        let time = time.strip_prefix('0').unwrap_or(&time);
        let (sign, own) =
            (if is_negative { "-" } else { "" }, parts.map(|it| if it < 0 { '-' } else { '+' }));
        _ = match parts {
            [0, 0, 0] => write!(out, "0"),
            [_, 0, 0] => write!(out, "{sign}{years}"),
            [0, 0, _] => write!(out, "{sign}{time}"),
            [0, _, _] if !(is_negative && is_positive) => write!(out, "{sign}{days} {time}"),
            _ => write!(out, "{}{years} {}{days} {}{time}", own[0], own[1], own[2]),
        };
    }
}
