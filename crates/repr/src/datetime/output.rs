//! Output of dates and times in PostgreSQL's style `ISO`, and of intervals.

use super::IntervalStyle;
use super::{
    Civil, Clock, DAY, HOUR, Interval, MINUTE, SECOND, TimeZone, is_finite, is_finite_date,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Sql,
    /// With a `T` before the time, and minutes in every offset.
    Json,
}

fn write_padded(number: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

fn write_field(separator: char, number: i64, out: &mut String) {
    out.push(separator);
    write_padded(number.unsigned_abs(), 2, out);
}

/// Writes the day, then what `rest` adds, then the era.
fn write_day(days: i64, out: &mut String, rest: impl FnOnce(&mut String)) {
    let civil = Civil::from_days(days);
    write_padded(civil.year_of_era() as u64, 4, out);
    write_field('-', civil.month, out);
    write_field('-', civil.day, out);
    rest(out);
    if civil.year <= 0 {
        out.push_str(" BC");
    }
}

fn write_infinity(negative: bool, out: &mut String) {
    out.push_str(if negative { "-infinity" } else { "infinity" });
}

pub fn write_date(date: i32, out: &mut String) {
    if is_finite_date(date) {
        write_day(date.into(), out, |_| ());
    } else {
        write_infinity(date < 0, out);
    }
}

/// Writes no sign.
pub fn write_time(micros: i64, out: &mut String) {
    let clock = Clock::from_micros(micros);
    write_padded(clock.hour.unsigned_abs(), 2, out);
    write_field(':', clock.minute, out);
    write_field(':', clock.second, out);
    write_fraction(clock.micro, out);
}

pub(super) fn write_fraction(micros: i64, out: &mut String) {
    if micros != 0 {
        out.push('.');
        write_padded(micros.unsigned_abs(), 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

/// Writes a `timestamptz` if there is a `zone`, and a `timestamp` otherwise.
pub fn write_timestamp(timestamp: i64, zone: Option<&TimeZone>, style: Style, out: &mut String) {
    if !is_finite(timestamp) {
        return write_infinity(timestamp < 0, out);
    }
    let offset = zone.map(|zone| zone.offset(timestamp));
    let local = timestamp.saturating_add(offset.unwrap_or(0) * SECOND);
    write_day(local.div_euclid(DAY), out, |out| {
        out.push(if style == Style::Json { 'T' } else { ' ' });
        write_time(local.rem_euclid(DAY), out);
        offset.inspect(|offset| write_offset(*offset, style, out));
    });
}

pub(super) fn write_offset(offset: i64, style: Style, out: &mut String) {
    write_field(if offset < 0 { '-' } else { '+' }, offset / 3600, out);
    if offset % 3600 != 0 || style == Style::Json {
        write_field(':', offset / 60 % 60, out);
    }
    if offset % 60 != 0 {
        write_field(':', offset % 60, out);
    }
}

impl Interval {
    pub fn write_in(self, style: IntervalStyle, out: &mut String) {
        match style {
            _ if self.infinity().is_some() => self.write(out),
            IntervalStyle::Postgres => self.write(out),
            IntervalStyle::Verbose => self.write_verbose(out),
            IntervalStyle::Standard => self.write_standard(out),
            IntervalStyle::Iso8601 => self.write_iso_8601(out),
        }
    }

    /// Each field has a sign of its own.
    fn write_iso_8601(self, out: &mut String) {
        let field = |value: i64, unit: char, out: &mut String| {
            if value != 0 {
                out.push_str(itoa::Buffer::new().format(value));
                out.push(unit);
            }
        };
        out.push('P');
        field((self.months / 12).into(), 'Y', out);
        field((self.months % 12).into(), 'M', out);
        field(self.days.into(), 'D', out);
        if self.micros == 0 {
            return out.push_str(if self.months == 0 && self.days == 0 { "T0S" } else { "" });
        }
        out.push('T');
        field(self.micros / HOUR, 'H', out);
        field(self.micros % HOUR / MINUTE, 'M', out);
        let micros = self.micros % MINUTE;
        if micros != 0 {
            out.push_str(if micros < 0 { "-" } else { "" });
            write_padded((micros / SECOND).unsigned_abs(), 1, out);
            write_fraction(micros % SECOND, out);
            out.push('S');
        }
    }

    /// In the style `postgres`.
    pub fn write(self, out: &mut String) {
        if let Some(infinity) = self.infinity() {
            return out.push_str(if infinity < 0.0 { "-infinity" } else { "infinity" });
        }
        let mut previous = None;
        // A positive field shows its sign only after a negative one.
        let mut begin = |value: i64, out: &mut String| {
            out.push_str(if previous.is_some() { " " } else { "" });
            match previous.replace(value) {
                _ if value < 0 => out.push('-'),
                Some(..0) => out.push('+'),
                _ => {}
            }
        };
        let fields = [(self.months / 12, " year"), (self.months % 12, " mon"), (self.days, " day")];
        for (value, unit) in fields.into_iter().filter(|(value, _)| *value != 0) {
            begin(value.into(), out);
            write_padded(value.unsigned_abs().into(), 1, out);
            out.push_str(unit);
            out.push_str(if value == 1 { "" } else { "s" });
        }
        if self.micros != 0 || (self.months == 0 && self.days == 0) {
            begin(self.micros, out);
            write_time(self.micros, out);
        }
    }
}
