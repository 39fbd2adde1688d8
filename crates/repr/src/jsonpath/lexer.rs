//! The tokens of a `jsonpath`.

use crate::{Error, Numeric, Result, bail, error};

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    Symbol(&'static str),
    Word(String),
    String(String),
    Variable(String),
    /// With whether it has nothing but digits.
    Number(Numeric, bool),
    End,
}

/// The longer ones come first.
#[rustfmt::skip]
const SYMBOLS: [&str; 27] = [
    "&&", "||", "**", "<=", ">=", "==", "!=", "<>", "!", "<", ">", "?", "%", "$", ".", "[", "]", "{", "}",
    "(", ")", "@", ",", "*", "-", "+", "/",
];

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r' | '\x0c')
}

fn is_in_word(c: char) -> bool {
    !is_blank(c) && !"?%$.[]{}()|&!=<>@#,*:-+/\\\"".contains(c)
}

pub(super) fn syntax_error(rest: &str) -> Error {
    match rest.chars().next() {
        Some(near) => error!(SYNTAX_ERROR, "syntax error at or near \"{near}\" of jsonpath input"),
        None => error!(SYNTAX_ERROR, "syntax error at end of jsonpath input"),
    }
}

/// The number after `\u` or `\x`.
fn read_code(rest: &mut &str, length: usize) -> Result<u32> {
    let braced = rest.strip_prefix('{').filter(|_| length == 4).and_then(|it| it.split_once('}'));
    let digits = braced
        .or(rest.split_at_checked(length))
        .filter(|it| it.0.len() <= 6 && !it.0.starts_with('+'));
    let (code, after) = digits
        .and_then(|it| Some((u32::from_str_radix(it.0, 16).ok()?, it.1)))
        .ok_or_else(|| syntax_error(rest))?;
    *rest = after;
    Ok(code)
}

fn read_escape(rest: &mut &str) -> Result<char> {
    let letter = rest.chars().next().ok_or_else(|| syntax_error(rest))?;
    *rest = &rest[letter.len_utf8()..];
    let mut code = match letter {
        'u' | 'x' => read_code(rest, if letter == 'u' { 4 } else { 2 })?,
        _ => {
            return Ok("bfnrtv"
                .find(letter)
                .map_or(letter, |at| ['\x08', '\x0c', '\n', '\r', '\t', '\x0b'][at]));
        }
    };
    if let (0xd800..0xdc00, Some(after)) = (code, rest.strip_prefix("\\u")) {
        *rest = after;
        if let low @ 0xdc00..0xe000 = read_code(rest, 4)? {
            code = 0x10000 + ((code - 0xd800) << 10) + low - 0xdc00;
        }
    }
    match char::from_u32(code) {
        Some('\0') => bail!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence"),
        Some(c) => Ok(c),
        None => bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath"),
    }
}

fn read_text(rest: &mut &str) -> Result<String> {
    let (is_quoted, mut text) = (rest.starts_with('"'), String::new());
    *rest = &rest[is_quoted.into()..];
    while let Some(c) = rest.chars().next().filter(|c| is_quoted || *c == '\\' || is_in_word(*c)) {
        *rest = &rest[c.len_utf8()..];
        match c {
            '"' => return Ok(text),
            '\\' => text.push(read_escape(rest)?),
            c => text.push(c),
        }
    }
    if is_quoted { Err(syntax_error(rest)) } else { Ok(text) }
}

fn after_digits(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit())
}

fn read_number(rest: &mut &str) -> Result<Token> {
    let after_whole = rest.strip_prefix('0').unwrap_or(after_digits(rest));
    let mut after = after_whole.strip_prefix('.').map_or(after_whole, after_digits);
    if let Some(exponent) =
        after.strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it))
        && after_digits(exponent).len() < exponent.len()
    {
        after = after_digits(exponent);
    }
    if after.starts_with(is_in_word) {
        bail!(SYNTAX_ERROR, "trailing junk after numeric literal of jsonpath input");
    }
    let number = Numeric::parse(&rest[..rest.len() - after.len()])?;
    *rest = after;
    Ok(Token::Number(number, after.len() == after_whole.len()))
}

pub(super) fn next(rest: &mut &str) -> Result<Token> {
    *rest = rest.trim_start_matches(is_blank);
    while let Some(comment) = rest.strip_prefix("/*") {
        *rest = comment
            .split_once("*/")
            .ok_or_else(|| syntax_error(""))?
            .1
            .trim_start_matches(is_blank);
    }
    let mut chars = rest.chars();
    match (chars.next(), chars.next()) {
        (None, _) => Ok(Token::End),
        (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => read_number(rest),
        (Some('"'), _) => read_text(rest).map(Token::String),
        (Some('$'), Some(c)) if c == '"' || is_in_word(c) => {
            *rest = &rest[1..];
            read_text(rest).map(Token::Variable)
        }
        (Some(c), _) if c == '\\' || is_in_word(c) => read_text(rest).map(Token::Word),
        _ => {
            let symbol = SYMBOLS
                .into_iter()
                .find(|it| rest.starts_with(it))
                .ok_or_else(|| syntax_error(rest))?;
            *rest = &rest[symbol.len()..];
            Ok(Token::Symbol(if symbol == "<>" { "!=" } else { symbol }))
        }
    }
}
