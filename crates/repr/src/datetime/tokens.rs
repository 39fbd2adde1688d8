//! The fields and words of date, time and interval input.

use super::{Clock, MONTH_NAMES, SECOND, WEEKDAY_NAMES};
use crate::codec::is_space;
use crate::{Error, error};

const MAX_FIELDS: usize = 25;

/// Why input is refused. The caller knows the text and type that the message needs.
pub(super) enum Fault {
    Syntax,
    Overflow,
    MonthOrDay,
    Offset,
    Other(Error),
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    pub fn explain(self, text: &str, type_name: &str) -> Error {
        match self {
            Fault::Syntax => error!(
                INVALID_DATETIME_FORMAT,
                "invalid input syntax for type {type_name}: \"{text}\""
            ),
            Fault::Overflow if type_name == "interval" => {
                error!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\"")
            }
            Fault::Overflow => {
                error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"")
            }
            Fault::MonthOrDay => (Fault::Overflow.explain(text, type_name))
                .with_hint("Perhaps you need a different \"datestyle\" setting."),
            Fault::Offset => error!(
                INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                "time zone displacement out of range: \"{text}\""
            ),
            Fault::Other(error) => error,
        }
    }
}

pub(super) fn require(condition: bool, fault: Fault) -> Outcome {
    if condition { Ok(()) } else { Err(fault) }
}

/// What a field looks like; what it means depends on the fields around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// Digits, perhaps with a point.
    Number,
    /// Digits and colons.
    Time,
    /// Parts joined by punctuation: a date, or the name of a zone.
    Date,
    /// A sign and digits: an offset, or a signed quantity.
    Signed,
    Word,
}

pub(super) type Field = (Shape, String);

struct Scanner<'a> {
    rest: &'a str,
    field: String,
}

impl Scanner<'_> {
    fn peek(&self) -> char {
        self.rest.chars().next().unwrap_or('\0')
    }

    fn take_bytes(&mut self, length: usize) {
        let (taken, rest) = self.rest.split_at(length);
        self.field.extend(taken.chars().map(|c| c.to_ascii_lowercase()));
        self.rest = rest;
    }

    /// Takes characters of a class, and those in `also`.
    fn take(&mut self, class: fn(&char) -> bool, also: &[char]) {
        let end = self.rest.find(|c| !class(&c) && !also.contains(&c));
        self.take_bytes(end.unwrap_or(self.rest.len()));
    }

    fn after_digit(&mut self) -> Shape {
        self.take(char::is_ascii_digit, &[]);
        match self.peek() {
            ':' => {
                self.take(char::is_ascii_digit, &[':', '.']);
                Shape::Time
            }
            separator @ ('-' | '/' | '.') => {
                self.take_bytes(1);
                if !self.peek().is_ascii_digit() {
                    self.take(char::is_ascii_alphanumeric, &[separator]);
                    return Shape::Date;
                }
                self.take(char::is_ascii_digit, &[]);
                if separator == '.' && self.peek() != '.' {
                    return Shape::Number;
                }
                self.take(char::is_ascii_digit, &[separator]);
                Shape::Date
            }
            _ => Shape::Number,
        }
    }

    fn after_letter(&mut self) -> Shape {
        self.take(char::is_ascii_alphabetic, &[]);
        match self.peek() {
            '-' | '/' | '.' => {}
            '+' | '0'..='9' if Word::parse(&self.field).is_none() => {}
            _ => return Shape::Word,
        }
        self.take(char::is_ascii_alphanumeric, &['+', '-', '/', '_', '.', ':']);
        Shape::Date
    }

    fn after_sign(&mut self) -> Outcome<Shape> {
        self.take_bytes(1);
        self.rest = self.rest.trim_start_matches(is_space);
        if self.peek().is_ascii_digit() {
            self.take(char::is_ascii_digit, &[':', '.', '-']);
            return Ok(Shape::Signed);
        }
        require(self.peek().is_ascii_alphabetic(), Fault::Syntax)?;
        self.take(char::is_ascii_alphabetic, &[]);
        Ok(Shape::Word)
    }
}

/// Splits input into lower-case fields of at most `limit` bytes in all.
pub(super) fn split(text: &str, limit: usize) -> Outcome<Vec<Field>> {
    let mut scanner = Scanner { rest: text, field: String::new() };
    let (mut fields, mut size) = (Vec::new(), 0);
    while !scanner.rest.is_empty() {
        let shape = match scanner.peek() {
            '0'..='9' => scanner.after_digit(),
            'a'..='z' | 'A'..='Z' => scanner.after_letter(),
            '+' | '-' => scanner.after_sign()?,
            '.' => {
                scanner.take_bytes(1);
                scanner.take(char::is_ascii_digit, &[]);
                Shape::Number
            }
            other => {
                require(is_space(other) || other.is_ascii_punctuation(), Fault::Syntax)?;
                scanner.rest = &scanner.rest[1..];
                continue;
            }
        };
        size += scanner.field.len() + 1;
        require(fields.len() < MAX_FIELDS && size <= limit, Fault::Syntax)?;
        fields.push((shape, std::mem::take(&mut scanner.field)));
    }
    Ok(fields)
}

/// Reads a leading integer, which is 0 if there are no digits, and gives the rest.
pub(super) fn integer<T: std::str::FromStr + Default>(text: &str) -> Outcome<(T, &str)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() == unsigned.len() {
        return Ok((T::default(), text));
    }
    Ok((text[..text.len() - rest.len()].parse().map_err(|_| Fault::Overflow)?, rest))
}

/// As [`integer`], within 32 bits.
pub(super) fn small_integer(text: &str) -> Outcome<(i64, &str)> {
    integer::<i32>(text).map(|(value, rest)| (value.into(), rest))
}

/// Reads nothing, or a point and digits.
pub(super) fn fraction(text: &str) -> Outcome<f64> {
    match text {
        "" | "." => Ok(0.0),
        _ if text.starts_with('.') => text.parse().map_err(|_| Fault::Syntax),
        _ => Err(Fault::Syntax),
    }
}

pub(super) fn fraction_of_second(text: &str) -> Outcome<i64> {
    Ok((fraction(text)? * SECOND as f64).round_ties_even() as i64)
}

/// Reads `h:m`, `h:m:s.f` or `m:s.f`. With `prefer_seconds`, two parts are always `m:s`.
pub(super) fn clock(text: &str, prefer_seconds: bool) -> Outcome<Clock> {
    let (first, rest) = integer::<i64>(text)?;
    let (second, rest) = small_integer(rest.strip_prefix(':').ok_or(Fault::Syntax)?)?;
    let clock = match rest.strip_prefix(':') {
        Some(rest) => {
            let (third, rest) = small_integer(rest)?;
            Clock { hour: first, minute: second, second: third, micro: fraction_of_second(rest)? }
        }
        None if rest.is_empty() && !prefer_seconds => {
            Clock { hour: first, minute: second, second: 0, micro: 0 }
        }
        None => Clock { hour: 0, minute: first, second, micro: fraction_of_second(rest)? },
    };
    require((0..60).contains(&clock.minute) && (0..=60).contains(&clock.second), Fault::Overflow)?;
    Ok(clock)
}

/// Reads `±h`, `±hhmm` or `±h:m[:s]` into seconds.
pub(super) fn offset(field: &str) -> Outcome<i64> {
    let number = |text| small_integer(text).map_err(|_| Fault::Offset);
    let (mut hours, mut rest) = number(field.strip_prefix(['+', '-']).ok_or(Fault::Syntax)?)?;
    let (mut minutes, mut seconds) = (0, 0);
    if rest.is_empty() && field.len() > 3 {
        (hours, minutes) = (hours / 100, hours % 100);
    }
    for part in [&mut minutes, &mut seconds] {
        if let Some(next) = rest.strip_prefix(':') {
            (*part, rest) = number(next)?;
        }
    }
    let valid = (0..16).contains(&hours) && [minutes, seconds].iter().all(|n| (0..60).contains(n));
    require(valid, Fault::Offset)?;
    require(rest.is_empty(), Fault::Syntax)?;
    let offset = (hours * 60 + minutes) * 60 + seconds;
    Ok(if field.starts_with('-') { -offset } else { offset })
}

/// A word of date and time input, other than a zone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Word {
    Month(i64),
    Weekday,
    /// The hours to add: 0 for AM and 12 for PM.
    Meridiem(i64),
    Era {
        bc: bool,
    },
    /// Says what the next number is.
    Label(Label),
    Now,
    /// Midnight, this many days from today.
    Day(i64),
    Midnight,
    /// A whole timestamp.
    Constant(i64),
    Summer,
    Noise,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Label {
    Julian,
    Time,
    Unit(Unit),
}

impl Word {
    pub fn parse(word: &str) -> Option<Word> {
        let names = |name: &&str| [name, &name[..3]].iter().any(|n| n.eq_ignore_ascii_case(word));
        Some(match word {
            "t" => Word::Label(Label::Time),
            "j" | "jd" | "julian" => Word::Label(Label::Julian),
            "y" => Word::Label(Label::Unit(Unit::Year)),
            "m" => Word::Label(Label::Unit(Unit::Month)),
            "d" => Word::Label(Label::Unit(Unit::Day)),
            "h" => Word::Label(Label::Unit(Unit::Hour)),
            "mm" => Word::Label(Label::Unit(Unit::Minute)),
            "s" => Word::Label(Label::Unit(Unit::Second)),
            "am" => Word::Meridiem(0),
            "pm" => Word::Meridiem(12),
            "ad" | "bc" => Word::Era { bc: word == "bc" },
            "now" => Word::Now,
            "yesterday" => Word::Day(-1),
            "today" => Word::Day(0),
            "tomorrow" => Word::Day(1),
            "allballs" => Word::Midnight,
            "epoch" => Word::Constant(super::UNIX_EPOCH),
            "infinity" => Word::Constant(i64::MAX),
            "-infinity" => Word::Constant(i64::MIN),
            "dst" => Word::Summer,
            "at" | "on" => Word::Noise,
            "sept" => Word::Month(9),
            "tues" | "weds" | "thur" | "thurs" => Word::Weekday,
            _ if WEEKDAY_NAMES.iter().any(names) => Word::Weekday,
            _ => Word::Month(MONTH_NAMES.iter().position(names)? as i64 + 1),
        })
    }
}

/// A unit of time, as intervals, `extract` and `date_trunc` name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    /// `name` is in lower case. As in PostgreSQL, only its first ten letters count.
    pub fn parse(name: &str) -> Option<Unit> {
        Some(match name.get(..10).unwrap_or(name) {
            "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecon" => Unit::Microsecond,
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecon" => Unit::Millisecond,
            "s" | "sec" | "secs" | "second" | "seconds" => Unit::Second,
            "m" | "min" | "mins" | "minute" | "minutes" => Unit::Minute,
            "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Hour,
            "d" | "day" | "days" => Unit::Day,
            "w" | "week" | "weeks" => Unit::Week,
            "mon" | "mons" | "month" | "months" => Unit::Month,
            "qtr" | "quarter" => Unit::Quarter,
            "y" | "yr" | "yrs" | "year" | "years" => Unit::Year,
            "dec" | "decs" | "decade" | "decades" => Unit::Decade,
            "c" | "cent" | "century" | "centuries" => Unit::Century,
            "mil" | "mils" | "millennia" | "millennium" => Unit::Millennium,
            _ => return None,
        })
    }

    /// The length of a unit up to a week.
    pub fn micros(self) -> Option<i64> {
        let lengths = [1, 1000, SECOND, super::MINUTE, super::HOUR, super::DAY, 7 * super::DAY];
        lengths.get(self as usize).copied()
    }

    /// The length of a unit from a month up.
    pub fn months(self) -> Option<i64> {
        [1, 3, 12, 120, 1200, 12_000]
            .get((self as usize).checked_sub(Unit::Month as usize)?)
            .copied()
    }
}
