//! `LIKE`, and the translation of `SIMILAR TO` to a regular expression.

use freshet_repr::{Ctype, Error, Result, bail, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "like" (text: Text, pattern: Text) -> Result<Bool> {
            like::<Characters>(call, text.as_bytes(), pattern.as_bytes())
        }
        "~~" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            like::<Characters>(call, text.as_bytes(), pattern.as_bytes())
        }
        "!~~" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            Ok(!like::<Characters>(call, text.as_bytes(), pattern.as_bytes())?)
        }
        lettered "~~*" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            like_in_any_case(call, text, pattern)
        }
        lettered "!~~*" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            Ok(!like_in_any_case(call, text, pattern)?)
        }
        "~~" (bytes: Bytea, pattern: Bytea) -> Result<Bool> { like::<Bytes>(call, bytes, pattern) }
        "!~~" (bytes: Bytea, pattern: Bytea) -> Result<Bool> { Ok(!like::<Bytes>(call, bytes, pattern)?) }
        "like_escape" (pattern: Text, escape: Text) -> Result<Text> {
            call.bounded_text(with_backslashes::<char, String>(pattern.chars(), only(escape.chars())?))
        }
        "like_escape" (pattern: Bytea, escape: Bytea) -> Result<Bytea> {
            let escape = only(escape.iter().copied())?;
            Ok(call.bytes(with_backslashes::<u8, Vec<u8>>(pattern.iter().copied(), escape)))
        }
        "similar_to_escape" (pattern: Text) -> Result<Text> {
            call.bounded_text(similar_to_regex(pattern, "\\")?)
        }
        "similar_to_escape" (pattern: Text, escape: Text) -> Result<Text> {
            call.bounded_text(similar_to_regex(pattern, escape)?)
        }
    }
}

pub(super) fn like_in_any_case(call: &Call, text: &str, pattern: &str) -> Result<bool> {
    if call.ctype() == Ctype::Unicode && !(text.is_ascii() && pattern.is_ascii()) {
        let [text, pattern] = [text, pattern].map(|it| Ctype::Unicode.lowered(it));
        return like::<Characters>(call, text.as_bytes(), pattern.as_bytes());
    }
    like::<AnyCase>(call, text.as_bytes(), pattern.as_bytes())
}

/// What `_` and a literal match.
trait Alphabet {
    const IS_UTF8: bool = true;
    const FOLDS_CASE: bool = false;
}

struct Characters;
struct AnyCase;
struct Bytes;

impl Alphabet for Characters {}

impl Alphabet for AnyCase {
    const FOLDS_CASE: bool = true;
}

impl Alphabet for Bytes {
    const IS_UTF8: bool = false;
}

/// Only the latest `%` ever needs to take more, so there is one place to go back to.
fn like<'t, A: Alphabet>(call: &Call, mut text: &'t [u8], mut pattern: &[u8]) -> Result<bool> {
    const POLL_RETRIES: u32 = 1 << 14;
    let after_one = |text: &'t [u8]| {
        let continuation = text[1..].iter().take_while(|byte| A::IS_UTF8 && **byte & 0xc0 == 0x80);
        &text[1 + continuation.count()..]
    };
    let same = |a: u8, b: u8| a == b || (A::FOLDS_CASE && a.eq_ignore_ascii_case(&b));
    let mut resume: Option<(&[u8], &[u8])> = None;
    let mut retries = 0u32;
    loop {
        match (text, pattern) {
            (_, [b'%']) | ([], []) => return Ok(true),
            (_, [b'%', rest @ ..]) => (resume, pattern) = (Some((text, rest)), rest),
            ([], _) => return Ok(false),
            (_, [b'\\']) => {
                bail!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character")
            }
            (_, [b'_', rest @ ..]) => (text, pattern) = (after_one(text), rest),
            ([byte, after @ ..], [b'\\', wanted, rest @ ..]) if same(*byte, *wanted) => {
                (text, pattern) = (after, rest);
            }
            ([byte, after @ ..], [wanted, rest @ ..])
                if *wanted != b'\\' && same(*byte, *wanted) =>
            {
                (text, pattern) = (after, rest);
            }
            _ => {
                let Some((from, rest)) = resume else { return Ok(false) };
                (text, pattern) = (after_one(from), rest);
                if let [first, ..] = *rest
                    && !A::FOLDS_CASE
                    && !matches!(first, b'_' | b'\\')
                {
                    text = &text[memchr::memchr(first, text).unwrap_or(text.len())..];
                }
                resume = Some((text, rest));
                retries = retries.wrapping_add(1);
                if retries.is_multiple_of(POLL_RETRIES) {
                    call.context.check_interrupt()?;
                }
            }
        }
    }
}

/// The escape character, if the escape string has one.
fn only<T>(mut escape: impl Iterator<Item = T>) -> Result<Option<T>, Error> {
    let first = escape.next();
    if escape.next().is_some() {
        return Err(error!(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character."));
    }
    Ok(first)
}

/// The same pattern with a backslash as its escape character.
fn with_backslashes<T: Copy + PartialEq + From<u8>, Out: Default + Extend<T>>(
    pattern: impl Iterator<Item = T>,
    escape: Option<T>,
) -> Out {
    let (backslash, mut out, mut is_escaped) = (T::from(b'\\'), Out::default(), false);
    for item in pattern {
        let escapes = !is_escaped && Some(item) == escape;
        if !is_escaped && (escapes || item == backslash) {
            out.extend([backslash]);
        }
        out.extend((!escapes).then_some(item));
        is_escaped = escapes;
    }
    out
}

/// The part between two escaped double quotes becomes the only group that captures.
pub(super) fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    let escape = only(escape.chars())?;
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let mut out = String::from("^(?:");
    // Inside brackets: how deep, and where in `out` a `]` would still be a member.
    let (mut depth, mut first_member) = (0, 0);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if depth == 0 => out.push_str(separators.next().ok_or_else(|| {
                    error!(
                        INVALID_USE_OF_ESCAPE_CHARACTER,
                        "SQL regular expression may not contain more than two escape-double-quote separators"
                    )
                })?),
                Some(escaped) => out.extend(['\\', escaped]),
                None => {}
            },
            '\\' => out.push_str("\\\\"),
            _ if depth > 0 => {
                match c {
                    ']' if out.len() > first_member => depth -= 1,
                    '[' => depth += 1,
                    '^' if out.ends_with('[') && out.len() == first_member => first_member += 1,
                    _ => {}
                }
                out.push(c);
            }
            '[' => {
                out.push(c);
                (depth, first_member) = (1, out.len());
            }
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Ok(out + ")$")
}
