//! The escapes of `E'…'` and `U&'…'`.

use freshet_repr::{Error, Result, bail, codec, error};

/// Takes up to `most` digits off the front of `rest`. Gives their value and their number.
fn take_digits(rest: &mut &str, radix: u32, most: usize) -> (u32, usize) {
    let digits = rest.chars().take(most).map_while(|digit| digit.to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, n), digit| (value * radix + digit, n + 1));
    *rest = &rest[count..];
    (value, count)
}

fn take_exactly(rest: &mut &str, digits: usize) -> Option<u32> {
    let (value, count) = take_digits(rest, 16, digits);
    (count == digits).then_some(value)
}

/// The character at `code`. A first surrogate takes its partner from `next_code`.
fn character(code: u32, next_code: impl FnOnce() -> Result<Option<u32>>) -> Result<char> {
    let broken_pair = || error!(SYNTAX_ERROR, "invalid Unicode surrogate pair");
    let code = match code {
        0xd800..0xdc00 => match next_code()? {
            Some(low @ 0xdc00..0xe000) => 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff),
            _ => return Err(broken_pair()),
        },
        0xdc00..0xe000 => return Err(broken_pair()),
        _ => code,
    };
    match char::from_u32(code) {
        None | Some('\0') => bail!(SYNTAX_ERROR, "invalid Unicode escape value"),
        Some(character) => Ok(character),
    }
}

/// Takes `\uXXXX` or `\UXXXXXXXX`, if one is next.
fn backslash_code(rest: &mut &str) -> Result<Option<u32>> {
    let digits = match rest.as_bytes() {
        [b'\\', b'u', ..] => 4,
        [b'\\', b'U', ..] => 8,
        _ => return Ok(None),
    };
    *rest = &rest[2..];
    take_exactly(rest, digits).map(Some).ok_or_else(|| {
        error!(INVALID_ESCAPE_SEQUENCE, "invalid Unicode escape")
            .with_hint("Unicode escapes must be \\uXXXX or \\UXXXXXXXX.")
    })
}

pub(super) fn unescape_backslashes(mut rest: &str) -> Result<String> {
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(plain) = rest.find('\\') {
        bytes.extend(rest[..plain].bytes());
        rest = &rest[plain..];
        if let Some(code) = backslash_code(&mut rest)? {
            let character = character(code, || backslash_code(&mut rest))?;
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            continue;
        }
        rest = &rest[1..];
        let (byte, length) = match rest.as_bytes() {
            [b'0'..=b'7', ..] => (take_digits(&mut rest, 8, 3).0 as u8, 0),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                rest = &rest[1..];
                (take_digits(&mut rest, 16, 2).0 as u8, 0)
            }
            [b'b', ..] => (0x08, 1),
            [b'f', ..] => (0x0c, 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'\\', ..] => (b'\\', 1),
            _ => continue,
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes.extend(rest.bytes());
    codec::utf8(&bytes).map(str::to_owned)
}

/// Takes `\XXXX` or `\+XXXXXX`, if `escape` is next.
fn unicode_code(rest: &mut &str, escape: char) -> Result<Option<u32>> {
    let Some(after) = rest.strip_prefix(escape) else { return Ok(None) };
    let digits;
    (*rest, digits) = after.strip_prefix('+').map_or((after, 4), |after| (after, 6));
    take_exactly(rest, digits).map(Some).ok_or_else(invalid_unicode_escape)
}

fn invalid_unicode_escape() -> Error {
    error!(SYNTAX_ERROR, "invalid Unicode escape")
        .with_hint("Unicode escapes must be \\XXXX or \\+XXXXXX.")
}

pub(super) fn unescape_unicode(mut rest: &str, escape: char) -> Result<String> {
    let mut text = String::with_capacity(rest.len());
    while let Some(plain) = rest.find(escape) {
        text.push_str(&rest[..plain]);
        rest = &rest[plain..];
        if let Some(after) = rest[1..].strip_prefix(escape) {
            text.push(escape);
            rest = after;
        } else if let Some(code) = unicode_code(&mut rest, escape)? {
            text.push(character(code, || unicode_code(&mut rest, escape))?);
        }
    }
    Ok(text + rest)
}
