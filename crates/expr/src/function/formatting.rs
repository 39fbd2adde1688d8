//! `to_char` and its inverses, which follow templates. Names and symbols are those of locale `C`.

mod date_template;
mod number_template;
pub(super) mod read_date;
mod read_number;
mod write_date;
mod write_number;

use freshet_repr::Result;
use freshet_repr::datetime::{check_date, is_finite};

use self::write_date::Fields;
use self::write_number::Number;
use super::Call;
use super::datetime::Moment;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        pinnable "to_char" for T in [Timestamp, TimestampTz] (
            value: T, format: Text
        ) -> Result<Option<Text>> {
            if format.is_empty() || !is_finite(value) {
                return Ok(None);
            }
            let fields = Fields::of_timestamp(value, T::ZONED.then(|| call.zone()));
            Ok(Some(call.text(fields.write(format)?)))
        }
        volatile "timeofday" () -> Result<Text> {
            let fields = Fields::of_timestamp(freshet_repr::datetime::wall_clock(), Some(call.zone()));
            Ok(call.text(fields.write("Dy Mon DD HH24:MI:SS.US YYYY TZ")?))
        }
        pinnable "to_char" (value: Interval, format: Text) -> Result<Option<Text>> {
            if value.infinity().is_some() {
                return Ok(None);
            }
            let text = Fields::of_interval(value).write(format)?;
            Ok((!format.is_empty()).then(|| call.text(text)))
        }
        pinnable "to_char" (value: Int4, format: Text) -> Result<Text> {
            number(call, Number::Integer(i64::from(value).into(), "integer"), format)
        }
        pinnable "to_char" (value: Int8, format: Text) -> Result<Text> {
            number(call, Number::Integer(value.into(), "bigint"), format)
        }
        pinnable "to_char" (value: Numeric, format: Text) -> Result<Text> {
            number(call, Number::Exact(value), format)
        }
        pinnable "to_char" (value: Float4, format: Text) -> Result<Text> {
            number(call, Number::Float(value.into(), f32::DIGITS as usize), format)
        }
        pinnable "to_char" (value: Float8, format: Text) -> Result<Text> {
            number(call, Number::Float(value, f64::DIGITS as usize), format)
        }
        pinnable "to_date" (text: Text, format: Text) -> Result<Date> {
            check_date(read_date::read(text, format)?.day.days())
        }
        pinnable "to_timestamp" (text: Text, format: Text) -> Result<TimestampTz> {
            read_date::read(text, format)?.timestamp(call.zone())
        }
        pinnable "to_number" (text: Text, format: Text) -> Result<Option<Numeric>> {
            (!format.is_empty()).then(|| read_number::read(text, format)).transpose()
        }
    }
}

fn number<'a>(call: &Call<'a, '_>, value: Number, format: &str) -> Result<&'a str> {
    Ok(call.text(write_number::write(value, format)?))
}

/// A piece of a template.
#[derive(Clone, Copy, PartialEq)]
enum Piece<P> {
    Pattern(P),
    Plain(char),
    /// A character between double quotes.
    Quoted(char),
}

/// Splits a template. `pattern` takes a pattern off the front of the text, if one is there.
fn pieces<'t, P>(mut text: &'t str, pattern: impl Fn(&mut &'t str) -> Option<P>) -> Vec<Piece<P>> {
    let (mut pieces, mut quoted) = (Vec::new(), false);
    loop {
        if !quoted && let Some(found) = pattern(&mut text) {
            pieces.push(Piece::Pattern(found));
            continue;
        }
        let mut chars = text.chars();
        match chars.next() {
            None => return pieces,
            Some('"') => quoted = !quoted,
            Some('\\') if quoted => pieces.push(Piece::Quoted(chars.next().unwrap_or('\\'))),
            Some('\\') if text[1..].starts_with('"') => {
                pieces.extend(chars.next().map(Piece::Plain))
            }
            Some(c) => pieces.push(if quoted { Piece::Quoted(c) } else { Piece::Plain(c) }),
        }
        text = chars.as_str();
    }
}

/// Takes `word`, in upper or in lower case, off the front of `text`, and gives its spelling there.
fn take_word<'t>(text: &mut &'t str, word: &str) -> Option<&'t str> {
    let (found, rest) = text.split_at_checked(word.len())?;
    let is_lower = || found.bytes().eq(word.bytes().map(|byte| byte.to_ascii_lowercase()));
    (found == word || is_lower()).then(|| {
        *text = rest;
        found
    })
}

/// `st`, `nd`, `rd` or `th`, for a number that ends in `digits`.
fn ordinal_suffix(digits: &str, upper: bool) -> String {
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    };
    if upper { suffix.to_ascii_uppercase() } else { suffix.to_owned() }
}

/// `value` is from 1 to 3999.
fn roman(mut value: i64) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let symbols = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"];
    let mut text = String::new();
    for (worth, symbol) in values.into_iter().zip(symbols) {
        text += &symbol.repeat((value / worth) as usize);
        value %= worth;
    }
    text
}
