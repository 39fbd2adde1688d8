//! Lists of options, such as `(FORMAT csv, HEADER)` and `(SNAPSHOT = false)`.

use std::time::Duration;

use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, bail, codec, error};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::marks::locate;
use super::reader::Reader;

#[derive(Debug)]
pub struct NamedOption {
    pub name: Ident,
    pub value: OptionValue,
}

#[derive(Debug)]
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

/// Adds an option to a list that must not have it yet.
pub(super) fn add_option(options: &mut Vec<NamedOption>, option: NamedOption) -> Result<()> {
    /// More than any statement knows.
    const MAX_OPTIONS: usize = 32;
    if options.len() == MAX_OPTIONS || options.iter().any(|it| it.name.value == option.name.value) {
        let error = error!(SYNTAX_ERROR, "conflicting or redundant options");
        return Err(locate(error, option.name.span));
    }
    options.push(option);
    Ok(())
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

impl Reader<'_, '_> {
    pub(super) fn options(&mut self) -> Result<Vec<NamedOption>> {
        let mut options = Vec::new();
        self.parenthesized_list(|reader| add_option(&mut options, reader.option()?))?;
        Ok(options)
    }

    pub(super) fn option(&mut self) -> Result<NamedOption> {
        let name = self.label()?;
        let has_equals = self.eat_token(&Token::Eq);
        let value = match self.peek() {
            Token::Comma | Token::RParen if !has_equals => OptionValue::Absent,
            Token::LParen => OptionValue::Names(self.parenthesized_list(Self::name_or_string)?),
            Token::Mul => {
                self.advance();
                OptionValue::Star
            }
            _ => OptionValue::Text(self.constant()?),
        };
        Ok(NamedOption { name, value })
    }

    fn name_or_string(&mut self) -> Result<Ident> {
        let span = self.span();
        if self.at_string() { Ok(Ident::with_span(span, self.string()?)) } else { self.label() }
    }

    /// A word, string or signed number, as text.
    pub(super) fn constant(&mut self) -> Result<String> {
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        let is_signed = !sign.is_empty() || self.eat_token(&Token::Plus);
        match self.peek() {
            Token::Number(digits, _) => {
                let number = format!("{sign}{digits}");
                self.advance();
                Ok(number)
            }
            _ if is_signed => Err(self.unexpected()),
            _ => Ok(self.name_or_string()?.value),
        }
    }
}
