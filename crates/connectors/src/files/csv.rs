//! Records and fields of CSV. Unlike in PostgreSQL's `COPY`, a quote counts only at a field's start,
//! so that a stray one never swallows the lines after it.

use std::borrow::Cow;
use std::ops::Range;

use super::text::whole_lines;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

#[derive(Clone, PartialEq)]
pub struct Field {
    /// Without its quotes.
    range: Range<usize>,
    pub is_quoted: bool,
    has_escapes: bool,
    /// Whether more follows its closing quote.
    pub has_remainder: bool,
}

impl Field {
    pub fn is_blank(&self, record: &str) -> bool {
        !self.is_quoted && record[self.range.clone()].trim().is_empty()
    }
}

impl Dialect {
    /// Shows `each` the fields of the first record, and returns its length if it is complete.
    #[inline]
    pub fn scan(self, bytes: &[u8], mut each: impl FnMut(Field)) -> Option<usize> {
        let mut at = 0;
        loop {
            let indent =
                bytes[at..].iter().take_while(|it| **it == b' ' && self.delimiter != b' ').count();
            let mut field =
                Field { range: at..at, is_quoted: false, has_escapes: false, has_remainder: false };
            if let Some(quote) = self.quote.filter(|quote| bytes.get(at + indent) == Some(quote)) {
                at += indent + 1;
                (field.range.start, field.is_quoted) = (at, true);
                loop {
                    at += memchr::memchr2(quote, self.escape.unwrap_or(quote), &bytes[at..])?;
                    if self.is_escape(bytes[at], *bytes.get(at + 1)?) {
                        (at, field.has_escapes) = (at + 1, true);
                    } else if bytes[at] == quote {
                        break;
                    }
                    at += 1;
                }
                (field.range.end, at) = (at, at + 1);
            }
            let end = at
                + bytes[at..]
                    .iter()
                    .position(|it| *it == self.delimiter || *it == b'\n' || *it == b'\r')?;
            match field.is_quoted {
                true => field.has_remainder = !bytes[at..end].trim_ascii().is_empty(),
                false => field.range.end = end,
            }
            each(field);
            at = end + 1;
            if bytes[end] != self.delimiter {
                return Some(at + usize::from(bytes[end..].starts_with(b"\r\n")));
            }
        }
    }

    fn is_escape(self, byte: u8, next: u8) -> bool {
        let (byte, next) = (Some(byte), Some(next));
        (next == self.quote && (byte == self.quote || byte == self.escape))
            || (byte == self.escape && next == self.escape)
    }

    /// The length of the complete records.
    pub fn whole_records(self, bytes: &[u8]) -> usize {
        let mut length = 0;
        loop {
            let rest = &bytes[length..];
            let Some(quote) = self.quote.and_then(|quote| memchr::memchr(quote, rest)) else {
                return length + whole_lines(rest);
            };
            length += whole_lines(&rest[..quote]);
            let Some(record) = self.scan(&bytes[length..], drop) else { return length };
            length += record;
        }
    }

    #[inline]
    pub fn text<'a>(self, record: &'a str, field: &Field) -> Cow<'a, str> {
        let written = &record[field.range.clone()];
        if !field.has_escapes {
            return written.into();
        }
        let (mut text, mut rest) = (String::new(), written.chars().peekable());
        while let Some(first) = rest.next() {
            let is_escaped = |next: &char| {
                first.is_ascii() && next.is_ascii() && self.is_escape(first as u8, *next as u8)
            };
            text.push(rest.next_if(is_escaped).unwrap_or(first));
        }
        text.into()
    }
}
