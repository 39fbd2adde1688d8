//! Splitting a line of text or CSV into fields.

use std::ops::Range;

use freshet_catalog::load::{CopyFormat, CopyOptions};
use freshet_repr::{Result, bail};

/// The fields of one line, with quotes and escapes resolved.
#[derive(Default)]
pub struct Fields {
    bytes: Vec<u8>,
    /// `None` for NULL.
    ranges: Vec<Option<Range<usize>>>,
    count: usize,
}

impl Fields {
    /// Counts all fields, but keeps only the first `keep`.
    pub fn split(&mut self, line: &[u8], options: &CopyOptions, keep: usize) -> Result<()> {
        self.bytes.clear();
        self.ranges.clear();
        self.count = 0;
        let mut rest = line;
        loop {
            let start = self.bytes.len();
            let length = match options.format {
                CopyFormat::Csv => unquote(rest, options, &mut self.bytes)?,
                CopyFormat::Text | CopyFormat::Binary => {
                    unescape(rest, options.delimiter, &mut self.bytes)
                }
            };
            self.count += 1;
            if self.count <= keep {
                let is_null = &rest[..length] == options.null.as_bytes();
                self.ranges.push((!is_null).then_some(start..self.bytes.len()));
            }
            match rest.get(length + 1..) {
                Some(after) => rest = after,
                None => return Ok(()),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.ranges.iter().map(|range| range.clone().map(|range| &self.bytes[range]))
    }
}

/// Copies the bytes from `at` on up to the first `a` or `b`, and returns that one.
fn copy_until(text: &[u8], at: &mut usize, a: u8, b: u8, out: &mut Vec<u8>) -> Option<u8> {
    let rest = &text[*at..];
    let length = memchr::memchr2(a, b, rest).unwrap_or(rest.len());
    out.extend_from_slice(&rest[..length]);
    *at += length;
    rest.get(length).copied()
}

/// Decodes the first CSV field of `text`, and returns its length there.
fn unquote(text: &[u8], options: &CopyOptions, out: &mut Vec<u8>) -> Result<usize> {
    let CopyOptions { delimiter, quote, escape, .. } = *options;
    let mut at = 0;
    while copy_until(text, &mut at, delimiter, quote, out) == Some(quote) {
        at += 1;
        loop {
            let Some(byte) = copy_until(text, &mut at, quote, escape, out) else {
                bail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field");
            };
            at += 1;
            match text.get(at) {
                Some(&next) if byte == escape && (next == quote || next == escape) => {
                    out.push(next);
                    at += 1;
                }
                _ if byte == quote => break,
                _ => out.push(byte),
            }
        }
    }
    Ok(at)
}

/// Decodes the first field of `text` in the text format, and returns its length there.
fn unescape(text: &[u8], delimiter: u8, out: &mut Vec<u8>) -> usize {
    let mut at = 0;
    while copy_until(text, &mut at, delimiter, b'\\', out) == Some(b'\\') {
        let (byte, length) = match &text[at + 1..] {
            [] => return text.len(),
            digits @ [b'0'..=b'7', ..] => number(digits, 8, 3),
            [b'x', digits @ ..] if digits.first().is_some_and(u8::is_ascii_hexdigit) => {
                let (byte, length) = number(digits, 16, 2);
                (byte, length + 1)
            }
            [letter, ..] => {
                let escape = ESCAPES.iter().find(|(_, known)| known == letter);
                (escape.map_or(*letter, |(byte, _)| *byte), 1)
            }
        };
        out.push(byte);
        at += 1 + length;
    }
    at
}

/// The control characters that the text format writes as a backslash and a letter.
pub const ESCAPES: [(u8, u8); 6] =
    [(8, b'b'), (12, b'f'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (11, b'v')];

/// The low byte of the number that up to `most` digits spell, and how many there were.
fn number(text: &[u8], radix: u32, most: usize) -> (u8, usize) {
    let digits = text.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
    let (value, length) =
        digits.fold((0, 0), |(value, length), digit| (value * radix + digit, length + 1));
    (value as u8, length)
}
