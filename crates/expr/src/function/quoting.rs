//! Quoting for SQL text, and `format`.

use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Array, Datum, Error, Result, Type, bail, codec, error};

use super::text::{cast_to_text, length};
use super::{Call, check_size};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "quote_ident" (name: Text) -> Result<Text> { call.bounded_text(quote_identifier(name)) }
        defaults("true") "parse_ident" (str: Text, strict: Bool) -> Result<ArrayOf<Text>> {
            let parts = parse_identifier(str, strict)?;
            Ok(Array::list(call.arena, parts.iter().map(|part| Datum::Text(part))))
        }
        "quote_literal" (text: Text) -> Result<Text> { call.bounded_text(quote_literal(Some(text))) }
        casts_to_text "quote_literal" (value: AnyElement) -> Result<Text> { quote_value(call, Some(value)) }
        "quote_nullable" (text: Option<Text>) -> Result<Text> { call.bounded_text(quote_literal(text)) }
        casts_to_text "quote_nullable" (value: Option<AnyElement>) -> Result<Text> { quote_value(call, value) }
        writes_text "format" (template: Text) -> Result<Text> { format(call, template, &[]) }
        writes_text "format" (template: Text, values: Variadic<Any>) -> Result<Text> { format(call, template, values) }
    }
}

/// The parts of a qualified name. Unless it is `strict`, anything may follow.
fn parse_identifier(text: &str, strict: bool) -> Result<Vec<String>> {
    check_size(text.len() * size_of::<String>() / 2)?;
    let invalid =
        || error!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{text}\"");
    let is_space = |c: char| c.is_ascii_whitespace();
    let is_start = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let (mut parts, mut rest) = (Vec::new(), text.trim_start_matches(is_space));
    loop {
        let mut part = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let unclosed = || invalid().with_detail("String has unclosed double quotes.");
                let (inside, after) = quoted.split_once('"').ok_or_else(unclosed)?;
                part.push_str(inside);
                part.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
            if part.is_empty() {
                return Err(invalid().with_detail("Quoted identifier must not be empty."));
            }
        } else if rest.starts_with(is_start) {
            let after = rest.trim_start_matches(|c| is_start(c) || matches!(c, '0'..='9' | '$'));
            (part, rest) = (rest[..rest.len() - after.len()].to_ascii_lowercase(), after);
        } else if rest.starts_with('.') {
            return Err(invalid().with_detail("No valid identifier before \".\"."));
        } else if parts.is_empty() {
            return Err(invalid());
        } else {
            return Err(invalid().with_detail("No valid identifier after \".\"."));
        }
        parts.push(part);
        rest = rest.trim_start_matches(is_space);
        match rest.strip_prefix('.') {
            Some(more) => rest = more.trim_start_matches(is_space),
            None if strict && !rest.is_empty() => return Err(invalid()),
            None => return Ok(parts),
        }
    }
}

fn quote_literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}{}", quote_string(text).replace('\\', "\\\\"))
}

fn quote_value<'a>(call: &Call<'a, '_>, value: Option<Datum<'a>>) -> Result<&'a str> {
    let text =
        value.map(|value| cast_to_text(call, value, &call.argument_types()[0])).transpose()?;
    call.bounded_text(quote_literal(text))
}

/// What follows a `%`: `[position$][-][width]conversion`.
struct Specifier {
    position: Option<usize>,
    aligns_left: bool,
    width: Width,
    conversion: char,
}

enum Width {
    Fixed(usize),
    /// Taken from the argument at this position, or from the next one.
    Argument(Option<usize>),
}

fn format_error(message: impl Into<String>) -> Error {
    Error::new(freshet_repr::SqlState::INVALID_PARAMETER_VALUE, message)
        .with_hint("For a single \"%\" use \"%%\".")
}

fn eat(rest: &mut &str, wanted: char) -> bool {
    rest.strip_prefix(wanted).map(|after| *rest = after).is_some()
}

fn number(rest: &mut &str) -> Result<Option<usize>> {
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = std::mem::replace(rest, after);
    match &digits[..digits.len() - after.len()] {
        "" => Ok(None),
        digits => digits.parse::<i32>().map(|n| Some(n as usize)).map_err(|_| number_too_large()),
    }
}

fn number_too_large() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range")
}

impl Specifier {
    fn parse(rest: &mut &str) -> Result<Specifier> {
        let mut specifier = Specifier {
            position: None,
            aligns_left: false,
            width: Width::Fixed(0),
            conversion: 's',
        };
        match number(rest)? {
            Some(width) if !eat(rest, '$') => specifier.width = Width::Fixed(width),
            position => {
                specifier.position = position;
                while eat(rest, '-') {
                    specifier.aligns_left = true;
                }
                let is_argument = eat(rest, '*');
                specifier.width = match number(rest)? {
                    Some(_) if is_argument && !eat(rest, '$') => {
                        bail!(
                            INVALID_PARAMETER_VALUE,
                            "width argument position must be ended by \"$\""
                        )
                    }
                    position if is_argument => Width::Argument(position),
                    width => Width::Fixed(width.unwrap_or(0)),
                };
            }
        }
        specifier.conversion = match rest.chars().next() {
            Some(conversion @ ('s' | 'I' | 'L')) => conversion,
            Some(other) => {
                return Err(format_error(format!(
                    "unrecognized format() type specifier \"{other}\""
                )));
            }
            None => return Err(format_error("unterminated format() type specifier")),
        };
        *rest = &rest[1..];
        Ok(specifier)
    }
}

fn format<'a>(call: &Call<'a, '_>, mut rest: &str, values: &[Datum<'a>]) -> Result<&'a str> {
    let mut last = 0;
    let mut take = |position: Option<usize>| {
        last = position.unwrap_or(last + 1);
        match last.checked_sub(1).map(|index| values.get(index)) {
            None => bail!(
                INVALID_PARAMETER_VALUE,
                "format specifies argument 0, but arguments are numbered from 1"
            ),
            Some(None) => bail!(INVALID_PARAMETER_VALUE, "too few arguments for format()"),
            Some(Some(Datum::Null)) => Ok(None),
            Some(Some(value)) => Ok(Some(call.output(*value, &call.argument_types()[last])?)),
        }
    };
    let mut out = String::new();
    while let Some((literal, after)) = rest.split_once('%') {
        out += literal;
        rest = after;
        if eat(&mut rest, '%') {
            out.push('%');
            continue;
        }
        let specifier = Specifier::parse(&mut rest)?;
        let width = match specifier.width {
            Width::Fixed(width) => width as i32,
            Width::Argument(position) => {
                let text = take(position)?.unwrap_or("0");
                let width = codec::parse_text(text, &Type::Int4, call.zone(), call.arena)?;
                Int4::from_datum(width).unwrap_or(0)
            }
        };
        let text = match (specifier.conversion, take(specifier.position)?) {
            ('I', None) => {
                bail!(
                    NULL_VALUE_NOT_ALLOWED,
                    "null values cannot be formatted as an SQL identifier"
                )
            }
            ('I', Some(name)) => quote_identifier(name),
            ('L', text) => quote_literal(text).into(),
            (_, text) => text.unwrap_or("").into(),
        };
        let padding = (width.checked_abs().ok_or_else(number_too_large)? - length(&text)).max(0);
        check_size(out.len() + text.len() + padding as usize)?;
        let padding = " ".repeat(padding as usize);
        let aligns_left = specifier.aligns_left || width < 0;
        out.extend(if aligns_left { [&*text, &padding] } else { [&padding, &*text] });
    }
    Ok(call.text(out + rest))
}
