//! `to_date` and `to_timestamp`.

use freshet_repr::codec::is_space;
use freshet_repr::datetime::{
    Civil, Clock, JULIAN_EPOCH, MINUTE, MONTH_NAMES, WEEKDAY_NAMES, check_timestamp, days_in_month,
    round_micros,
};
use freshet_repr::{Error, Result, TimeZone, bail, error};

use super::date_template::{self, Key, Pattern};
use super::{Piece, roman};
use crate::function::text::offset;

pub(crate) struct Reading {
    pub day: Civil,
    pub time: i64,
    /// Minutes east of Greenwich.
    pub offset: Option<i64>,
    /// Of a second.
    digits: usize,
}

impl Reading {
    pub fn timestamp(&self, zone: &TimeZone) -> Result<i64> {
        let local = self.day.at(self.time);
        let timestamp = match self.offset {
            Some(minutes) => check_timestamp(local - i128::from(minutes * MINUTE))?,
            None => zone.resolve(local)?,
        };
        Ok(round_micros(timestamp, self.digits as i32).unwrap_or(timestamp))
    }
}

/// What the text says. As in PostgreSQL, zero stands for a field that it does not give.
#[derive(Default)]
struct Given {
    century: i64,
    year: i64,
    year_digits: usize,
    bc: i64,
    month: i64,
    week: i64,
    week_of_month: i64,
    day_of_year: i64,
    day: i64,
    /// Sunday is 1.
    weekday: i64,
    julian: i64,
    is_iso: Option<bool>,
    hour: i64,
    twelve_hours: bool,
    pm: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    milli: i64,
    micro: i64,
    fraction_digits: Option<usize>,
    zone_sign: i64,
    zone_hour: i64,
    zone_minute: i64,
}

fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || is_space(c)
}

fn is_numeric(key: Key) -> bool {
    !matches!(
        key,
        Key::Era { .. }
            | Key::Meridiem { .. }
            | Key::MonthName { .. }
            | Key::DayName { .. }
            | Key::RomanMonth
            | Key::Zone
            | Key::ZoneHour
            | Key::Offset
            | Key::Exact
    )
}

pub(crate) fn read(text: &str, template: &str) -> Result<Reading> {
    let pieces = date_template::parse(template);
    let (mut given, mut rest, mut exact) = (Given::default(), text, false);
    // How many more characters have been skipped than the template has had between its patterns.
    let mut surplus = 0;
    let skip_spaces = |rest: &mut &str| {
        let before = rest.len();
        *rest = rest.trim_start_matches(is_space);
        (before - rest.len()) as i64
    };
    for (index, piece) in pieces.iter().enumerate() {
        if rest.is_empty() {
            break;
        }
        exact |= matches!(piece, Piece::Pattern(Pattern { key: Key::Exact, .. }));
        if !exact && (index == 0 || matches!(piece, Piece::Pattern(_))) {
            surplus += skip_spaces(&mut rest);
        }
        match *piece {
            Piece::Pattern(pattern) => {
                let is_delimited = match pieces.get(index + 1) {
                    Some(Piece::Pattern(next)) => !is_numeric(next.key),
                    Some(Piece::Plain(c) | Piece::Quoted(c)) => !c.is_ascii_digit(),
                    None => true,
                };
                let is_greedy = is_delimited || pattern.compact || pattern.ordinal.is_some();
                let after_minus = surplus > 0 && text[..text.len() - rest.len()].ends_with('-');
                given.read(&mut Input { rest: &mut rest, pattern, is_greedy }, after_minus)?;
                if !exact {
                    surplus = skip_spaces(&mut rest);
                }
            }
            _ if exact => skip_chars(&mut rest, 1),
            Piece::Plain(c) if is_separator(c) => match rest.strip_prefix(is_separator) {
                Some(after) => rest = after,
                None => surplus -= 1,
            },
            _ if surplus > 0 => surplus -= 1,
            _ => skip_chars(&mut rest, 1),
        }
    }
    given.finish(text)
}

fn skip_chars(rest: &mut &str, count: usize) {
    *rest = &rest[offset(rest, count)..];
}

/// The text that is left, as one pattern reads it.
struct Input<'r, 't> {
    rest: &'r mut &'t str,
    pattern: Pattern<'r>,
    /// Whether a number takes all the digits that are there, rather than the pattern's width.
    is_greedy: bool,
}

impl Input<'_, '_> {
    fn invalid(&self, value: &str, detail: impl Into<String>) -> Error {
        error!(INVALID_DATETIME_FORMAT, "invalid value \"{value}\" for \"{}\"", self.pattern.name)
            .with_detail(detail)
    }

    fn set(&self, field: &mut i64, value: i64) -> Result<()> {
        if *field != 0 && *field != value {
            let name = self.pattern.name;
            return Err(error!(
                INVALID_DATETIME_FORMAT,
                "conflicting values for \"{name}\" field in formatting string"
            )
            .with_detail("This value contradicts a previous setting for the same field type."));
        }
        *field = value;
        Ok(())
    }

    /// Reads a number into `field`, and counts the characters that it took.
    fn number(&mut self, field: &mut i64, width: usize) -> Result<usize> {
        let (name, text) = (self.pattern.name, self.rest.trim_start_matches(is_space));
        let shown = &text[..text.ceil_char_boundary(width)];
        let source = if self.is_greedy { text } else { shown };
        let unsigned = source.strip_prefix(['+', '-']).unwrap_or(source);
        let digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
        let length = source.len() - unsigned.len() + digits;
        if !self.is_greedy && shown.len() < width {
            return Err(error!(
                INVALID_DATETIME_FORMAT,
                "source string too short for \"{name}\" formatting field"
            )
            .with_detail(format!(
                "Field requires {width} characters, but only {} remain.",
                shown.len()
            )));
        } else if digits == 0 {
            return Err(self.invalid(shown, "Value must be an integer."));
        } else if !self.is_greedy && length < width {
            return Err(self.invalid(
                shown,
                format!("Field requires {width} characters, but only {length} could be parsed."),
            ));
        }
        let Ok(value) = text[..length].parse::<i32>() else {
            bail!(DATETIME_FIELD_OVERFLOW, "value for \"{name}\" in source string is out of range");
        };
        self.set(field, value.into())?;
        let taken = self.rest.len() - text.len() + length;
        *self.rest = &text[length..];
        self.skip_ordinal();
        Ok(taken)
    }

    fn skip_ordinal(&mut self) {
        skip_chars(self.rest, if self.pattern.ordinal.is_some() { 2 } else { 0 });
    }

    /// Reads the longest of `words` that is there, and gives its place among them.
    fn word(&mut self, words: &[impl AsRef<str>]) -> Result<i64> {
        let starts =
            |word: &str| self.rest.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
        let found = (0..).zip(words.iter().map(AsRef::as_ref)).filter(|(_, word)| starts(word));
        let Some((place, word)) = found.max_by_key(|(_, word)| word.len()) else {
            let value = self.rest.split(is_space).next().unwrap_or_default();
            return Err(self.invalid(
                value,
                "The given value did not match any of the allowed values for this field.",
            ));
        };
        *self.rest = &self.rest[word.len()..];
        Ok(place)
    }

    /// Reads a name into `field`, counting from `first`.
    fn choice(&mut self, field: &mut i64, words: &[impl AsRef<str>], first: i64) -> Result<()> {
        let place = self.word(words)?;
        self.set(field, first + place)
    }
}

fn or(given: i64, default: i64) -> i64 {
    if given == 0 { default } else { given }
}

fn names<const N: usize>(names: [&str; N], short: bool) -> [&str; N] {
    names.map(|name| if short { &name[..3] } else { name })
}

impl Given {
    fn read(&mut self, input: &mut Input<'_, '_>, after_minus: bool) -> Result<()> {
        let Pattern { key, name, .. } = input.pattern;
        self.check_convention(key)?;
        let (field, width) = match key {
            Key::Exact => return Ok(()),
            Key::Era { .. } => return input.choice(&mut self.bc, &key.words(), 0),
            Key::Meridiem { .. } => {
                self.twelve_hours = true;
                return input.choice(&mut self.pm, &key.words(), 0);
            }
            Key::MonthName { short } => {
                return input.choice(&mut self.month, &names(MONTH_NAMES, short), 1);
            }
            Key::DayName { short } => {
                return input
                    .choice(&mut self.weekday, &names(WEEKDAY_NAMES, short), 0)
                    .map(|()| self.weekday += 1);
            }
            Key::RomanMonth => {
                return input.choice(&mut self.month, &Vec::from_iter((1..=12).map(roman)), 1);
            }
            Key::Zone | Key::Offset => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "formatting field \"{name}\" is only supported in to_char"
                )
            }
            Key::YearWithComma => return self.read_year_with_comma(input),
            Key::Year(digits) | Key::IsoYear(digits) => {
                // A short year is the one nearest to 2020.
                if input.number(&mut self.year, digits)? < 4 && digits < 4 {
                    self.year += match self.year {
                        ..70 | 100..520 => 2000,
                        70..100 => 1900,
                        _ => 1000,
                    };
                }
                self.year_digits = digits;
                return Ok(());
            }
            Key::Millisecond => return read_fraction(input, &mut self.milli, 3, 3),
            Key::Microsecond => return read_fraction(input, &mut self.micro, 6, 6),
            Key::Fraction(digits) => {
                self.fraction_digits = Some(digits);
                return read_fraction(input, &mut self.micro, digits, 6);
            }
            Key::IsoWeekday => {
                input.number(&mut self.weekday, 1)?;
                self.weekday = if self.weekday >= 7 { 1 } else { self.weekday + 1 };
                return Ok(());
            }
            Key::ZoneHour => {
                let unsigned = input.rest.strip_prefix(['+', '-', ' ']);
                let negative =
                    if unsigned.is_some() { input.rest.starts_with('-') } else { after_minus };
                self.zone_sign = if negative { -1 } else { 1 };
                *input.rest = unsigned.unwrap_or(input.rest);
                (&mut self.zone_hour, 2)
            }
            Key::ZoneMinute => {
                self.zone_sign |= 1;
                (&mut self.zone_minute, 2)
            }
            Key::Hour12 | Key::Hour24 => {
                self.twelve_hours |= key == Key::Hour12;
                (&mut self.hour, 2)
            }
            Key::Century => (&mut self.century, 2),
            Key::Quarter => (&mut 0, 1),
            Key::Month => (&mut self.month, 2),
            Key::Week | Key::IsoWeek => (&mut self.week, 2),
            Key::WeekOfMonth => (&mut self.week_of_month, 1),
            Key::DayOfYear | Key::IsoDayOfYear => (&mut self.day_of_year, 3),
            Key::Day => (&mut self.day, 2),
            Key::Weekday => (&mut self.weekday, 1),
            Key::Julian => (&mut self.julian, 1),
            Key::Minute => (&mut self.minute, 2),
            Key::Second => (&mut self.second, 2),
            Key::SecondOfDay => (&mut self.second_of_day, name.len()),
        };
        input.number(field, width).map(drop)
    }

    fn check_convention(&mut self, key: Key) -> Result<()> {
        let is_iso = match key {
            Key::IsoYear(_) | Key::IsoWeek | Key::IsoDayOfYear | Key::IsoWeekday => true,
            Key::Year(_)
            | Key::YearWithComma
            | Key::Month
            | Key::MonthName { .. }
            | Key::RomanMonth => false,
            Key::Week | Key::WeekOfMonth | Key::DayOfYear | Key::Day | Key::Weekday => false,
            _ => return Ok(()),
        };
        if *self.is_iso.get_or_insert(is_iso) != is_iso {
            return Err(error!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions")
                .with_hint(
                    "Do not mix Gregorian and ISO week date conventions in a formatting template.",
                ));
        }
        Ok(())
    }

    fn read_year_with_comma(&mut self, input: &mut Input<'_, '_>) -> Result<()> {
        let year = input.rest.split_once(',').and_then(|(thousands, rest)| {
            let (units, rest) =
                rest.split_at(rest.bytes().take(3).take_while(u8::is_ascii_digit).count());
            let thousands = i64::from(thousands.parse::<i32>().ok()?);
            Some((thousands * 1000 + units.parse::<i64>().ok()?, rest))
        });
        let Some((year, rest)) = year else {
            bail!(INVALID_DATETIME_FORMAT, "invalid input string for \"Y,YYY\"");
        };
        (*input.rest, self.year_digits) = (rest, 4);
        input.skip_ordinal();
        input.set(&mut self.year, year)
    }

    /// The year 0 is 1 BC.
    fn full_year(&self) -> Option<i64> {
        let sign = 1 - 2 * self.bc;
        let (century, year) = (sign * self.century, sign * self.year);
        Some(match self.year % 100 {
            _ if century == 0 && year == 0 => return None,
            _ if year == 0 => (century - i64::from(century > 0)) * 100 + 1,
            _ if century == 0 || self.year_digits > 2 => year + i64::from(year < 0),
            0 => century * 100 + i64::from(century < 0),
            year if century > 0 => (century - 1) * 100 + year,
            year => (century + 1) * 100 - year + 1,
        })
    }

    fn date(&self) -> Result<Option<Civil>> {
        let is_iso = self.is_iso == Some(true);
        let mut date = match self.julian {
            0 => Civil::start_of_year(self.full_year().unwrap_or(0)),
            julian => Civil::from_days(julian - JULIAN_EPOCH),
        };
        let mut day_of_year = self.day_of_year;
        if self.week != 0 && is_iso {
            let monday = Civil::iso_year_start(date.year) + (self.week - 1) * 7;
            let weekday = or(self.weekday, 2);
            date = Civil::from_days(monday + if weekday > 1 { weekday - 2 } else { 6 });
        } else if self.week != 0 {
            day_of_year = (self.week - 1) * 7 + 1;
        }
        let day = if self.week_of_month == 0 { self.day } else { (self.week_of_month - 1) * 7 + 1 };
        (date.month, date.day) = (or(self.month, date.month), or(day, date.day));
        if day_of_year != 0 && (date.month <= 1 || date.day <= 1) {
            if date.year == 0 && self.bc == 0 {
                bail!(
                    INVALID_DATETIME_FORMAT,
                    "cannot calculate day of year without year information"
                );
            }
            if is_iso {
                return Ok(Some(Civil::from_days(
                    Civil::iso_year_start(date.year) + day_of_year - 1,
                )));
            }
            let (mut month, mut day) = (1, day_of_year);
            while month <= 12 && day > days_in_month(date.year, month) {
                (month, day) = (month + 1, day - days_in_month(date.year, month));
            }
            date.month = if date.month <= 1 { month } else { date.month };
            date.day = if date.day <= 1 { day } else { date.day };
        }
        // Without a year, PostgreSQL lets a day run over into the next month.
        let is_lenient = self.full_year().is_none() && self.julian == 0;
        let in_range = (1..=12).contains(&date.month) && (1..=31).contains(&date.day);
        Ok(Some(date).filter(|date| date.is_valid() || (is_lenient && in_range)))
    }

    fn finish(&self, text: &str) -> Result<Reading> {
        let mut clock = Clock {
            hour: or(self.hour, self.second_of_day / 3600),
            minute: or(self.minute, self.second_of_day / 60 % 60),
            second: or(self.second, self.second_of_day % 60),
            micro: self.milli * 1000 + self.micro,
        };
        if self.twelve_hours {
            if !(1..=12).contains(&clock.hour) {
                return Err(error!(
                    INVALID_DATETIME_FORMAT,
                    "hour \"{}\" is invalid for the 12-hour clock", clock.hour
                )
                .with_hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            clock.hour = clock.hour % 12 + 12 * self.pm;
        }
        let is_strict = clock.hour < 24 && clock.second < 60 && clock.micro < 1_000_000;
        let (Some(day), Some(time)) = (self.date()?, clock.time_of_day().filter(|_| is_strict))
        else {
            bail!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
        };
        if !(0..16).contains(&self.zone_hour) || !(0..60).contains(&self.zone_minute) {
            bail!(
                INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                "time zone displacement out of range: \"{text}\""
            );
        }
        let offset = (self.zone_sign != 0)
            .then(|| self.zone_sign * (self.zone_hour * 60 + self.zone_minute));
        Ok(Reading { day, time, offset, digits: self.fraction_digits.unwrap_or(6) })
    }
}

/// Reads digits after a decimal point, as a number of `10^-scale`.
fn read_fraction(
    input: &mut Input<'_, '_>,
    field: &mut i64,
    width: usize,
    scale: usize,
) -> Result<()> {
    let length = input.number(field, width)?;
    *field *= 10i64.pow(scale.saturating_sub(length) as u32);
    Ok(())
}
