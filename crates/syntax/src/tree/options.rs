//! The items of lists such as `(FORMAT csv, HEADER)`.

use std::time::Duration;

use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, bail, codec, error};

use super::{Ident, locate};

#[derive(Clone, Debug)]
pub struct NamedOption {
    pub name: Ident,
    pub value: OptionValue,
}

#[derive(Clone, Debug)]
pub enum OptionValue {
    Absent,
    /// A word, string or number.
    Text(String),
    Star,
    Names(Vec<Ident>),
}

impl NamedOption {
    pub fn text(&self) -> Result<&str> {
        match &self.value {
            OptionValue::Text(text) => Ok(text),
            _ => bail!(SYNTAX_ERROR, "{} requires a parameter", self.name.value),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        let text = match &self.value {
            OptionValue::Absent => return Ok(true),
            _ => self.text().unwrap_or_default(),
        };
        match &*text.to_ascii_lowercase() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => bail!(SYNTAX_ERROR, "{} requires a Boolean value", self.name.value),
        }
    }

    pub fn unrecognized(&self) -> Error {
        let error = error!(SYNTAX_ERROR, "option \"{}\" not recognized", self.name.value);
        locate(error, self.name.span)
    }
}

/// The length of an interval, with months of 30 days.
pub fn duration(text: &str) -> Result<Duration> {
    const DAY: i128 = 86_400_000_000;
    let arena = Arena::new();
    let Datum::Interval(interval) =
        codec::parse_text(text, &Type::Interval, &TimeZone::default(), &arena)?
    else {
        return Err(Error::internal("an interval was read as another type"));
    };
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    match i64::try_from(days * DAY + i128::from(interval.micros)) {
        Ok(micros @ 0..) => Ok(Duration::from_micros(micros.unsigned_abs())),
        _ => bail!(INVALID_PARAMETER_VALUE, "duration \"{text}\" is negative or too long"),
    }
}
