//! Lists of options, such as `(FORMAT csv, HEADER)` and `(SNAPSHOT = false)`.

use freshet_repr::{Error, Result, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{Ident, NamedOption, OptionValue, Span, locate};

/// Gives a value to an option that must not have one yet.
pub(super) fn set_once<T>(option: &mut Option<T>, value: T, span: Span) -> Result<()> {
    option.replace(value).map_or(Ok(()), |_| Err(redundant(span)))
}

pub(super) fn redundant(span: Span) -> Error {
    locate(error!(SYNTAX_ERROR, "conflicting or redundant options"), span)
}

/// Adds an option to a list that must not have it yet.
pub(super) fn add_option(options: &mut Vec<NamedOption>, option: NamedOption) -> Result<()> {
    /// More than any statement knows.
    const MAX_OPTIONS: usize = 32;
    if options.len() == MAX_OPTIONS || options.iter().any(|it| it.name == option.name) {
        return Err(redundant(option.name.span));
    }
    options.push(option);
    Ok(())
}

impl Reader {
    pub(super) fn options(&mut self) -> Result<Vec<NamedOption>> {
        let mut options = Vec::new();
        self.parenthesized_list(|reader| add_option(&mut options, reader.option()?))?;
        Ok(options)
    }

    pub(super) fn option(&mut self) -> Result<NamedOption> {
        let name = self.label()?;
        let has_equals = self.eat_token(&Token::Eq);
        self.option_value(name, has_equals)
    }

    pub(super) fn option_value(&mut self, name: Ident, has_equals: bool) -> Result<NamedOption> {
        let value = match self.peek() {
            Token::Comma | Token::RParen if !has_equals => OptionValue::Absent,
            Token::LParen => OptionValue::Names(self.parenthesized_list(Self::name_or_string)?),
            Token::Mul => self.expect_token(&Token::Mul).map(|()| OptionValue::Star)?,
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
