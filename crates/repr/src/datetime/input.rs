//! Input of dates, times and timestamps.

use super::DateOrder;
use super::tokens::{
    self, Fault, Field, Label, Outcome, Shape, Unit, Word, fraction, fraction_of_second, require,
    small_integer,
};
use super::zone::abbreviation_offset;
use super::{
    Civil, Clock, DAY, JULIAN_EPOCH, SECOND, TimeZone, check_date, check_timestamp,
    timestamp_to_date,
};
use crate::{Error, Result};

const MAX_LENGTH: usize = 153;

/// A set of the parts that input may give. None may be given twice.
type Parts = u16;
const YEAR: Parts = 1;
const MONTH: Parts = 1 << 1;
const DAY_OF_MONTH: Parts = 1 << 2;
const HOUR: Parts = 1 << 3;
const MINUTE: Parts = 1 << 4;
const SECONDS: Parts = 1 << 5;
const ZONE: Parts = 1 << 6;
const DAY_OF_YEAR: Parts = 1 << 7;
const WEEKDAY: Parts = 1 << 8;
const MERIDIEM: Parts = 1 << 9;
const ERA: Parts = 1 << 10;
const CONSTANT: Parts = 1 << 11;
const SUMMER: Parts = 1 << 12;
const DATE: Parts = YEAR | MONTH | DAY_OF_MONTH;
const TIME: Parts = HOUR | MINUTE | SECONDS;

pub fn parse_date(text: &str, zone: &TimeZone) -> Result<i32> {
    let input = Input::read(text, zone, "date")?;
    match input.constant {
        Some(timestamp) => Ok(timestamp_to_date(timestamp)),
        None => check_date(input.day.days()).map_err(|error| quoting(error, text)),
    }
}

pub fn parse_time(text: &str, zone: &TimeZone) -> Result<i64> {
    Ok(Input::read(text, zone, "time")?.clock.micros().unwrap_or_default())
}

/// A region has the offset of the day in the text, or else that of today.
pub fn parse_zoned_time(text: &str, zone: &TimeZone) -> Result<super::ZonedTime> {
    let input = Input::read(text, zone, "time with time zone")?;
    let (time, own) =
        (input.clock.micros().unwrap_or_default(), input.zone.as_ref().unwrap_or(zone));
    let offset = match input.offset {
        Some(offset) => offset,
        None if own.is_fixed() => own.offset(0),
        None if input.seen & DATE == DATE => own.offset(own.resolve(input.local())?),
        None => own.offset(own.to_utc(parse_timestamp("today", zone)? + time)?),
    };
    Ok(super::ZonedTime { time, offset })
}

/// A zone in the text is ignored.
pub fn parse_timestamp(text: &str, zone: &TimeZone) -> Result<i64> {
    let input = Input::read(text, zone, "timestamp")?;
    input.constant.map_or_else(|| check_timestamp(input.local()), Ok).map_err(|e| quoting(e, text))
}

pub fn parse_timestamptz(text: &str, zone: &TimeZone) -> Result<i64> {
    let input = Input::read(text, zone, "timestamp with time zone")?;
    match (input.constant, input.offset) {
        (Some(timestamp), _) => Ok(timestamp),
        (None, Some(offset)) => check_timestamp(input.local() - i128::from(offset * SECOND)),
        (None, None) => input.zone.as_ref().unwrap_or(zone).resolve(input.local()),
    }
    .map_err(|error| quoting(error, text))
}

fn quoting(mut error: Error, text: &str) -> Error {
    error.message = format!("{}: \"{text}\"", error.message);
    error
}

/// What the fields so far have said.
#[derive(Default)]
struct Input {
    time_only: bool,
    order: DateOrder,
    seen: Parts,
    day: Civil,
    day_of_year: i64,
    clock: Clock,
    /// Seconds east of Greenwich.
    offset: Option<i64>,
    zone: Option<TimeZone>,
    constant: Option<i64>,
    label: Option<Label>,
    meridiem: Option<i64>,
    month_is_named: bool,
    short_year: bool,
    /// The year needs no era or century.
    exact_year: bool,
    bc: bool,
}

impl Input {
    fn read(text: &str, zone: &TimeZone, type_name: &str) -> Result<Input> {
        let mut input = Input {
            time_only: matches!(type_name, "time" | "time with time zone"),

            order: zone.input_rules().order,
            ..Input::default()
        };
        if input.time_only || input.read_iso(text.as_bytes()).is_none() {
            input.read_fields(text, zone).map_err(|fault| fault.explain(text, type_name))?;
        }
        Ok(input)
    }

    /// Reads `yyyy-mm-dd[ hh:mm:ss[.ffffff]]`, which loads are full of, without allocating.
    fn read_iso(&mut self, text: &[u8]) -> Option<()> {
        let number = |range: std::ops::Range<usize>| {
            let mut digits = text[range].iter().map(|byte| char::from(*byte).to_digit(10));
            digits.try_fold(0, |value, digit| Some(value * 10 + i64::from(digit?)))
        };
        let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = text else { return None };
        let day = Civil { year: number(0..4)?, month: number(5..7)?, day: number(8..10)? };
        let clock = match time {
            [] => Clock::default(),
            [b' ' | b'T', _, _, b':', _, _, b':', _, _, fraction @ ..] => Clock {
                hour: number(11..13)?,
                minute: number(14..16)?,
                second: number(17..19)?,
                micro: match fraction {
                    [] => 0,
                    [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                        number(20..text.len())? * 10_i64.pow(6 - digits.len() as u32)
                    }
                    _ => return None,
                },
            },
            _ => return None,
        };
        (day.year > 0 && day.is_valid() && clock.time_of_day().is_some())
            .then(|| (self.day, self.clock) = (day, clock))
    }

    fn local(&self) -> i128 {
        self.day.at(self.clock.micros().unwrap_or_default())
    }

    fn has(&self, parts: Parts) -> bool {
        self.seen & parts == parts
    }

    fn add(&mut self, parts: Parts) -> Outcome {
        require(self.seen & parts == 0, Fault::Syntax)?;
        self.seen |= parts;
        Ok(())
    }

    fn read_fields(&mut self, text: &str, zone: &TimeZone) -> Outcome {
        let fields = tokens::split(text, MAX_LENGTH)?;
        for (index, (shape, field)) in fields.iter().enumerate() {
            let parts = match shape {
                Shape::Date => self.joined(field, self.may_be_date(&fields, index))?,
                Shape::Number => match self.label.take() {
                    Some(label) => self.labelled(field, label)?,
                    None => self.unlabelled(field, self.may_be_date(&fields, index))?,
                },
                Shape::Time => {
                    self.take_time_label()?;
                    self.clock = tokens::clock(field, false)?;
                    require(self.time_only || self.clock.time_of_day().is_some(), Fault::Overflow)?;
                    TIME
                }
                Shape::Signed => self.read_offset(field)?,
                Shape::Word => self.word(field, zone, fields.get(index + 1))?,
            };
            self.add(parts)?;
        }
        self.finish()
    }

    fn may_be_date(&self, fields: &[Field], index: usize) -> bool {
        match fields {
            _ if !self.time_only => self.label.is_none() && !self.has(MONTH | DAY_OF_MONTH),
            [_, (Shape::Time, _), ..] | [_, .., (Shape::Date, _)] => index == 0,
            _ => false,
        }
    }

    fn take_time_label(&mut self) -> Outcome {
        require(self.label.take().is_none_or(|label| label == Label::Time), Fault::Syntax)
    }

    /// A date, a zone's name, or digits that run into a negative offset.
    fn joined(&mut self, field: &str, may_be_date: bool) -> Outcome<Parts> {
        if may_be_date {
            return self.date(field);
        }
        if self.label.take_if(|label| *label == Label::Julian).is_some() {
            let (day, offset) = small_integer(field)?;
            self.set_julian(day);
            return Ok(DATE | TIME | self.read_offset(offset)?);
        }
        if self.label.is_none() && !field.starts_with(|c: char| c.is_ascii_digit()) {
            self.zone = Some(TimeZone::lookup(field).map_err(Fault::Other)?);
            return Ok(ZONE);
        }
        self.take_time_label()?;
        require(!self.has(TIME), Fault::Syntax)?;
        let (time, offset) = field.split_at(field.find('-').ok_or(Fault::Syntax)?);
        Ok(self.read_offset(offset)? | self.run_together(time, self.time_only)?)
    }

    fn date(&mut self, field: &str) -> Outcome<Parts> {
        let mut pieces = Vec::new();
        let mut rest = field;
        while !rest.is_empty() {
            rest = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
            let digits = rest.bytes().next().ok_or(Fault::Syntax)?.is_ascii_digit();
            let class = if digits { u8::is_ascii_digit } else { u8::is_ascii_alphabetic };
            let length = rest.bytes().take_while(class).count();
            pieces.push((digits, &rest[..length]));
            rest = rest.get(length + 1..).unwrap_or_default();
        }
        let mut named = false;
        for (_, name) in pieces.iter().filter(|(digits, _)| !digits) {
            let Some(Word::Month(month)) = Word::parse(name) else { return Err(Fault::Syntax) };
            (self.day.month, named) = (month, true);
            self.add(MONTH)?;
        }
        for (_, number) in pieces.iter().filter(|(digits, _)| *digits) {
            let parts = self.number(number, named)?;
            self.add(parts)?;
        }
        require(self.seen & !(DAY_OF_YEAR | ZONE) == DATE, Fault::Syntax)?;
        Ok(0)
    }

    fn unlabelled(&mut self, field: &str, may_be_date: bool) -> Outcome<Parts> {
        let no_date = self.seen & DATE == 0;
        match field.find('.') {
            Some(_) if may_be_date && no_date => self.date(field),
            Some(3..) => self.run_together(field, self.time_only),
            Some(_) if self.time_only => Err(Fault::Syntax),
            None if self.time_only => self.run_together(field, true),
            _ if field.len() >= 6 && (no_date || self.seen & TIME == 0) => {
                self.run_together(field, false)
            }
            _ => self.number(field, self.month_is_named),
        }
    }

    /// A number whose meaning follows from the parts that are still missing.
    fn number(&mut self, field: &str, month_is_named: bool) -> Outcome<Parts> {
        let (value, rest) = small_integer(field)?;
        require(rest.len() < field.len(), Fault::Syntax)?;
        if !rest.is_empty() {
            self.clock.micro = fraction_of_second(rest)?;
        }
        let long = field.len() >= 3;
        let part = match self.seen & DATE {
            YEAR if field.len() == 3 && (1..=366).contains(&value) => {
                self.day_of_year = value;
                return Ok(DAY_OF_YEAR | MONTH | DAY_OF_MONTH);
            }
            DATE => return self.run_together(field, true),

            0 if long || self.order == DateOrder::Ymd => YEAR,
            0 if self.order == DateOrder::Dmy => DAY_OF_MONTH,
            0 | YEAR | DAY_OF_MONTH => MONTH,

            MONTH if month_is_named && (long || self.order == DateOrder::Ymd) => YEAR,
            MONTH => DAY_OF_MONTH,

            // The short number that was taken for the year turns out to be the day.
            seen if seen == YEAR | MONTH && month_is_named && long && self.short_year => {
                (self.day.day, self.day.year, self.short_year) = (self.day.year, value, false);
                return Ok(DAY_OF_MONTH);
            }
            seen if seen == YEAR | MONTH => DAY_OF_MONTH,
            seen if seen == MONTH | DAY_OF_MONTH => YEAR,
            _ => return Err(Fault::Syntax),
        };
        self.short_year |= part == YEAR && !long;
        Ok(self.set(part, value))
    }

    fn set(&mut self, part: Parts, value: i64) -> Parts {
        *match part {
            YEAR => &mut self.day.year,
            MONTH => &mut self.day.month,
            DAY_OF_MONTH => &mut self.day.day,
            HOUR => &mut self.clock.hour,
            MINUTE => &mut self.clock.minute,
            _ => &mut self.clock.second,
        } = value;
        part
    }

    /// `yyyymmdd`, `hhmmss` or `hhmm`.
    fn run_together(&mut self, field: &str, is_time: bool) -> Outcome<Parts> {
        let (digits, rest) = field.split_at(field.find('.').unwrap_or(field.len()));
        let number = |digits| small_integer(digits).map(|(value, _)| value);
        if !rest.is_empty() {
            self.clock.micro = fraction_of_second(rest)?;
        } else if !is_time && !self.has(DATE) && digits.len() >= 6 {
            let (year, rest) = digits.split_at(digits.len() - 4);
            self.day =
                Civil { year: number(year)?, month: number(&rest[..2])?, day: number(&rest[2..])? };
            self.short_year = year.len() == 2;
            return Ok(DATE);
        }
        require(!self.has(TIME) && matches!(digits.len(), 4 | 6), Fault::Syntax)?;
        Ok(self.set(HOUR, number(&digits[..2])?)
            | self.set(MINUTE, number(&digits[2..4])?)
            | self.set(SECONDS, number(&digits[4..])?))
    }

    fn labelled(&mut self, field: &str, label: Label) -> Outcome<Parts> {
        let (value, rest) = small_integer(field)?;
        self.constant = None;
        let part = match label {
            Label::Time => return self.run_together(field, true),
            Label::Julian => {
                self.set_julian(value);
                if rest.is_empty() {
                    return Ok(DATE);
                }
                self.clock = Clock::from_micros((fraction(rest)? * DAY as f64) as i64);
                return Ok(DATE | TIME);
            }
            Label::Unit(Unit::Second) => {
                require(!self.time_only || !rest.is_empty(), Fault::Syntax)?;
                self.clock.micro = fraction_of_second(rest)?;
                SECONDS
            }
            Label::Unit(_) if !rest.is_empty() => return Err(Fault::Syntax),
            Label::Unit(Unit::Year) => YEAR,
            Label::Unit(Unit::Month) if !self.has(MONTH | HOUR) => MONTH,
            Label::Unit(Unit::Day) => DAY_OF_MONTH,
            Label::Unit(Unit::Hour) => HOUR,
            Label::Unit(_) => MINUTE,
        };
        Ok(self.set(part, value))
    }

    fn set_julian(&mut self, day: i64) {
        (self.day, self.exact_year) = (Civil::from_days(day - JULIAN_EPOCH), true);
    }

    fn read_offset(&mut self, field: &str) -> Outcome<Parts> {
        self.offset = Some(tokens::offset(field)?);
        Ok(ZONE)
    }

    fn word(&mut self, field: &str, zone: &TimeZone, next: Option<&Field>) -> Outcome<Parts> {
        let Some(word) = Word::parse(field) else {
            self.offset = abbreviation_offset(field);
            if self.offset.is_none() {
                self.zone = Some(TimeZone::lookup(field).map_err(|_| Fault::Syntax)?);
            }
            return Ok(ZONE);
        };
        let now = || {
            let refusal =
                || Error::unsupported(format_args!("the date/time value \"{field}\" here"));
            zone.now()
                .ok_or_else(|| Fault::Other(refusal().with_hint("Use now() or current_date.")))
        };
        Ok(match word {
            Word::Month(_) | Word::Weekday | Word::Day(_) | Word::Constant(_) if self.time_only => {
                return Err(Fault::Syntax);
            }
            Word::Month(month) => {
                // A number that was taken for the month turns out to be the day.
                let was_day = self.seen & (MONTH | DAY_OF_MONTH) == MONTH
                    && !self.month_is_named
                    && (1..=31).contains(&self.day.month);
                let part = if was_day { self.set(DAY_OF_MONTH, self.day.month) } else { MONTH };
                (self.day.month, self.month_is_named) = (month, true);
                part
            }
            Word::Weekday => WEEKDAY,
            Word::Meridiem(hours) => {
                self.meridiem = Some(hours);
                MERIDIEM
            }
            Word::Era { bc } => {
                self.bc = bc;
                ERA
            }
            Word::Label(label) => {
                let before_time =
                    matches!(next, Some((Shape::Number | Shape::Time | Shape::Date, _)))
                        && (self.time_only || self.has(DATE));
                require(label != Label::Time || before_time, Fault::Syntax)?;
                self.label = Some(label);
                0
            }
            Word::Now => {
                let (day, time) = zone.civil(now()?);
                (self.day, self.clock) = (day, Clock::from_micros(time));
                self.offset = Some(zone.offset(now()?));
                DATE | TIME | ZONE
            }
            Word::Day(days) => {
                self.day = Civil::from_days(zone.civil(now()?).0.days() + days);
                DATE
            }
            Word::Midnight => {
                self.offset = Some(0);
                TIME | ZONE
            }
            Word::Constant(timestamp) => {
                self.constant = Some(timestamp);
                CONSTANT
            }
            Word::Summer => {
                self.offset = Some(self.offset.ok_or(Fault::Syntax)? + 3600);
                SUMMER
            }
            Word::Noise => 0,
        })
    }

    fn finish(&mut self) -> Outcome {
        if self.has(YEAR) && !self.exact_year {
            let year = self.day.year;
            require(year > 0 || (self.short_year && !self.bc), Fault::Overflow)?;
            if self.bc {
                self.day.year = 1 - year;
            } else if self.short_year {
                self.day.year += if year < 70 { 2000 } else { 1900 };
            }
        }
        if self.has(DAY_OF_YEAR) {
            let start = Civil::start_of_year(self.day.year).days();
            self.day = Civil::from_days(start + self.day_of_year - 1);
        }
        require(!self.has(MONTH) || (1..=12).contains(&self.day.month), Fault::MonthOrDay)?;
        require(!self.has(DAY_OF_MONTH) || (1..=31).contains(&self.day.day), Fault::MonthOrDay)?;
        require(!self.has(DATE) || self.day.is_valid(), Fault::Overflow)?;
        if let Some(hours) = self.meridiem {
            require(self.clock.hour <= 12, Fault::Overflow)?;
            self.clock.hour = self.clock.hour % 12 + hours;
        }
        if !self.time_only {
            return require(self.constant.is_some() || self.has(DATE), Fault::Syntax);
        }
        require(self.clock.time_of_day().is_some(), Fault::Overflow)?;
        let needs_date = match &self.zone {
            Some(zone) => !zone.is_fixed(),
            None => self.offset.is_none() && self.seen & DATE != 0,
        };
        require(self.has(TIME) && (self.has(DATE) || !needs_date), Fault::Syntax)
    }
}
