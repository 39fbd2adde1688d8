//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use freshet_repr::datetime::{Civil, Clock, JULIAN_EPOCH, MONTH_NAMES, WEEKDAY_NAMES, weekday};
use freshet_repr::{Interval, Result, TimeZone, error};

use super::date_template::{self, Key, Pattern};
use super::{Piece, ordinal_suffix, roman};

pub(super) struct Fields {
    /// For an interval, its years, months and days.
    day: Civil,
    clock: Clock,
    is_interval: bool,
    /// Seconds east of Greenwich.
    offset: i64,
    zone: String,
}

impl Fields {
    pub fn of_timestamp(timestamp: i64, zone: Option<&TimeZone>) -> Fields {
        let (day, time) = zone.unwrap_or(&TimeZone::UTC).civil(timestamp);
        Fields {
            day,
            clock: Clock::from_micros(time),
            is_interval: false,
            offset: zone.map_or(0, |zone| zone.offset(timestamp)),
            zone: zone.map(|zone| zone.abbreviation(timestamp)).unwrap_or_default(),
        }
    }

    pub fn of_interval(interval: Interval) -> Fields {
        let months = i64::from(interval.months);
        Fields {
            day: Civil { year: months / 12, month: months % 12, day: interval.days.into() },
            clock: Clock::from_micros(interval.micros),
            is_interval: true,
            offset: 0,
            zone: String::new(),
        }
    }

    pub fn write(&self, template: &str) -> Result<String> {
        let mut out = String::new();
        for piece in date_template::parse(template) {
            match piece {
                Piece::Plain(c) | Piece::Quoted(c) => out.push(c),
                Piece::Pattern(pattern) if self.is_interval && needs_calendar(pattern.key) => {
                    return Err(error!(
                        INVALID_DATETIME_FORMAT,
                        "invalid format specification for an interval value"
                    )
                    .with_hint("Intervals are not tied to specific calendar dates."));
                }
                Piece::Pattern(pattern) => match self.number(pattern.key) {
                    Some((value, width)) => {
                        let start = out.len();
                        self.write_number(pattern, value, width, &mut out);
                        if let Some(upper) = pattern.ordinal {
                            out += &ordinal_suffix(&out[start..], upper);
                        }
                    }
                    None => self.write_word(pattern, &mut out),
                },
            }
        }
        Ok(out)
    }

    fn write_number(&self, pattern: Pattern<'_>, value: i64, width: usize, out: &mut String) {
        let width = match pattern.key {
            Key::YearWithComma => {
                return out.push_str(&format!("{},{:03}", value / 1000, value % 1000));
            }
            Key::Millisecond | Key::Microsecond | Key::Fraction(_) => width,
            _ if pattern.compact => 0,
            _ => width,
        };
        _ = write!(out, "{value:0width$}");
    }

    /// The value of a numeric pattern, and its width with any sign.
    fn number(&self, key: Key) -> Option<(i64, usize)> {
        let (Civil { year, month, day }, clock) = (self.day, self.clock);
        let date = Civil { day: 1, ..self.day }.add_months(0).days() + day - 1;
        let iso_week = || Civil::from_days(date).iso_week();
        let day_of_year = match self.is_interval {
            true => (year * 12 + month) * 30 + day,
            false => self.day.day_of_year(),
        };
        let shown_year = |year: i64| if self.is_interval || year > 0 { year } else { 1 - year };
        let signed = |value: i64, digits: usize| (value, digits + usize::from(value < 0));
        let last_digits = |value: i64, digits: usize| match digits {
            1 => (shown_year(value) % 10, 1),
            4 => (shown_year(value), signed(shown_year(year), 4).1),
            _ => (shown_year(value) % 10i64.pow(digits as u32), signed(shown_year(year), digits).1),
        };
        Some(match key {
            Key::Century if self.is_interval => signed(year / 100, 2),
            Key::Century => signed((year - 1).div_euclid(100) + i64::from(year > 0), 2),
            Key::Year(digits) => last_digits(year, digits),
            Key::IsoYear(digits) => last_digits(iso_week().0, digits),
            Key::YearWithComma => (shown_year(year), 0),
            Key::Quarter if month != 0 => ((month - 1) / 3 + 1, 0),
            Key::Month => signed(month, 2),
            Key::Week => ((day_of_year - 1) / 7 + 1, 2),
            Key::IsoWeek => (iso_week().1, 2),
            Key::WeekOfMonth => ((day - 1) / 7 + 1, 0),
            Key::DayOfYear => (day_of_year, 3),
            Key::IsoDayOfYear => (date - Civil::iso_year_start(iso_week().0) + 1, 3),
            Key::Day => (day, 2),
            Key::Weekday => (weekday(date) + 1, 0),
            Key::IsoWeekday => (weekday(date - 1) + 1, 0),
            Key::Julian => (date + JULIAN_EPOCH, 0),
            Key::Hour12 if clock.hour % 12 == 0 => (12, signed(clock.hour, 2).1),
            Key::Hour12 => signed(clock.hour % 12, 2),
            Key::Hour24 => signed(clock.hour, 2),
            Key::Minute => signed(clock.minute, 2),
            Key::Second => signed(clock.second, 2),
            Key::SecondOfDay => ((clock.hour * 60 + clock.minute) * 60 + clock.second, 0),
            Key::Millisecond => (clock.micro / 1000, 3),
            Key::Microsecond => (clock.micro, 6),
            Key::Fraction(digits) => (clock.micro / 10i64.pow(6 - digits as u32), digits),
            _ => return None,
        })
    }

    fn write_word(&self, pattern: Pattern<'_>, out: &mut String) {
        let name = |name: &str, short| match short {
            true => name[..3].to_owned(),
            false if pattern.compact || pattern.translated => name.to_owned(),
            false => format!("{name:9}"),
        };
        let sign = if self.offset < 0 { '-' } else { '+' };
        let (hours, minutes) = (self.offset.abs() / 3600, self.offset.abs() / 60 % 60);
        let Civil { year, month, .. } = self.day;
        let mut word = match pattern.key {
            Key::Era { .. } => pattern.key.words()[usize::from(year <= 0)].to_owned(),
            Key::Meridiem { .. } => {
                pattern.key.words()[usize::from(self.clock.hour % 24 >= 12)].to_owned()
            }
            Key::MonthName { short } => name(MONTH_NAMES[month as usize - 1], short),
            Key::DayName { short } => name(WEEKDAY_NAMES[weekday(self.day.days()) as usize], short),
            // The months of a negative interval count back from December.
            Key::RomanMonth if (year, month) != (0, 0) => {
                let month = match month {
                    0 if year < 0 => 1,
                    0 => 12,
                    _ => month.rem_euclid(13),
                };
                format!("{:1$}", roman(month), if pattern.compact { 0 } else { 4 })
            }
            Key::Zone if pattern.name == "TZ" => return out.push_str(&self.zone),
            Key::Zone => self.zone.clone(),
            Key::ZoneHour => format!("{sign}{hours:02}"),
            Key::ZoneMinute => format!("{minutes:02}"),
            Key::Offset => {
                let hours = format!("{sign}{hours:00$}", if pattern.compact { 0 } else { 2 });
                if self.offset % 3600 == 0 { hours } else { format!("{hours}:{minutes:02}") }
            }
            _ => return,
        };
        if !pattern.name.contains(|c: char| c.is_ascii_lowercase()) {
            word.make_ascii_uppercase();
        } else if pattern.name.starts_with(|c: char| c.is_ascii_lowercase()) {
            word.make_ascii_lowercase();
        }
        out.push_str(&word);
    }
}

fn needs_calendar(key: Key) -> bool {
    matches!(
        key,
        Key::Era { .. }
            | Key::MonthName { .. }
            | Key::DayName { .. }
            | Key::Weekday
            | Key::IsoWeekday
            | Key::Zone
            | Key::ZoneHour
            | Key::ZoneMinute
            | Key::Offset
    )
}
