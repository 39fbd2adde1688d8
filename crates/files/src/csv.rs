//! Records and fields of CSV, in files and topics. Unlike in PostgreSQL's `COPY`, a quote counts only at a field's start,
//! and one that is not closed at a field's end holds only for its line, so that a stray one never
//! swallows the lines after it.

use std::borrow::Cow;
use std::ops::Range;

use freshet_repr::{Result, bail, codec, error};

use super::text::{BLOCK_BYTES, End, first_line, whole_lines};

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether spaces after a delimiter belong to it.
    pub is_spaced: bool,
}

#[derive(Clone, PartialEq)]
pub struct Field {
    /// Without its quotes.
    pub range: Range<usize>,
    pub is_quoted: bool,
    has_escapes: bool,
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// More follows its closing quote.
    Remainder,
    Unclosed,
}

impl Field {
    pub fn is_blank(&self, record: &str) -> bool {
        !self.is_quoted && record[self.range.clone()].trim().is_empty()
    }
}

pub fn check_quotes(fields: &[Field]) -> Result<()> {
    match (1..).zip(fields).find_map(|(number, field)| Some((number, field.flaw?))) {
        None => Ok(()),
        Some((number, Flaw::Remainder)) => {
            Err(error!(BAD_COPY_FILE_FORMAT, "field {number} goes on after its closing quote")
                .with_hint("Set ESCAPE, QUOTE or DELIMITER."))
        }
        Some((number, Flaw::Unclosed)) => {
            Err(error!(BAD_COPY_FILE_FORMAT, "the quote of field {number} is never closed")
                .with_hint("Set ESCAPE, or QUOTE = '' if the file has no quoting."))
        }
    }
}

/// The fields of a message that is one record, which must have `width` of them. An empty field is NULL
/// unless it is quoted.
pub fn read_message(message: &[u8], delimiter: u8, width: usize) -> Result<Vec<Option<String>>> {
    let dialect = Dialect { delimiter, quote: Some(b'"'), escape: None, is_spaced: false };
    let record = format!("{}\n", codec::utf8(message)?.trim_start_matches(['\r', '\n']));
    let (mut fields, mut count) = (Vec::new(), 0);
    let length = dialect.scan(record.as_bytes(), End::Final, |field| {
        count += 1;
        fields.extend((count <= width).then_some(field));
    });
    // A topic has none of the options that would help.
    check_quotes(&fields)
        .map_err(|cause| freshet_repr::Error::new(cause.state, cause.message.clone()))?;
    if !record[length.unwrap_or(0)..].trim_ascii().is_empty() {
        bail!(BAD_COPY_FILE_FORMAT, "the record has more than one line of CSV");
    } else if count != width {
        bail!(BAD_COPY_FILE_FORMAT, "the CSV has {count} fields in place of {width}");
    }
    let value = |field: &Field| {
        (field.is_quoted || !field.range.is_empty())
            .then(|| dialect.text(&record, field).into_owned())
    };
    Ok(fields.iter().map(value).collect())
}

impl Dialect {
    /// Shows `each` the fields of the first record, and returns its length if it is complete.
    #[inline]
    pub fn scan(self, bytes: &[u8], end: End, mut each: impl FnMut(Field)) -> Option<usize> {
        let mut at = 0;
        loop {
            let indent =
                bytes[at..].iter().take_while(|it| **it == b' ' && self.delimiter != b' ').count();
            let mut field =
                Field { range: at..at, is_quoted: false, has_escapes: false, flaw: None };
            if let Some(quote) = self.quote.filter(|quote| bytes.get(at + indent) == Some(quote)) {
                let start = at + indent + 1;
                (field.range, field.is_quoted) = (start..start, true);
                match self.closing(quote, &bytes[start..], &mut field.has_escapes) {
                    Some(length) => (field.range.end, at) = (start + length, start + length + 1),
                    None if end == End::Open => return None,
                    None => {
                        let length = start + first_line(&bytes[start..])?;
                        each(Field { flaw: Some(Flaw::Unclosed), ..field });
                        return Some(length);
                    }
                }
            }
            let stop = at
                + bytes[at..]
                    .iter()
                    .position(|it| *it == self.delimiter || *it == b'\n' || *it == b'\r')?;
            if !field.is_quoted {
                field.range = at + if self.is_spaced { indent } else { 0 }..stop;
            } else if !bytes[at..stop].trim_ascii().is_empty() {
                let start = field.range.start;
                if let Some(line) = first_line(&bytes[field.range.clone()]) {
                    each(Field { range: start..start, flaw: Some(Flaw::Unclosed), ..field });
                    return Some(start + line);
                }
                field.flaw = Some(Flaw::Remainder);
            }
            each(field);
            at = stop + 1;
            if bytes[stop] != self.delimiter {
                return Some(at + usize::from(bytes[stop..].starts_with(b"\r\n")));
            }
        }
    }

    /// Where the first quote is that is not escaped.
    #[inline]
    fn closing(self, quote: u8, bytes: &[u8], has_escapes: &mut bool) -> Option<usize> {
        let mut at = 0;
        loop {
            at += memchr::memchr2(quote, self.escape.unwrap_or(quote), &bytes[at..])?;
            if self.is_escape(bytes[at], *bytes.get(at + 1)?) {
                (at, *has_escapes) = (at + 1, true);
            } else if bytes[at] == quote {
                return Some(at);
            }
            at += 1;
        }
    }

    fn is_escape(self, byte: u8, next: u8) -> bool {
        let (byte, next) = (Some(byte), Some(next));
        (next == self.quote && (byte == self.quote || byte == self.escape))
            || (byte == self.escape && next == self.escape)
    }

    /// The length of the complete records. More than a block is looked at only for the first.
    pub fn whole_records(self, bytes: &[u8], end: End) -> usize {
        if bytes.len() > BLOCK_BYTES {
            return self.scan(bytes, end, drop).unwrap_or(0);
        }
        let mut length = 0;
        loop {
            let rest = &bytes[length..];
            let Some(quote) = self.quote.and_then(|quote| memchr::memchr(quote, rest)) else {
                return length + whole_lines(rest);
            };
            length += whole_lines(&rest[..quote]);
            let Some(record) = self.scan(&bytes[length..], end, drop) else { return length };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_record() {
        let read = |text: &str| {
            let fields = read_message(text.as_bytes(), b';', 2).map_err(|it| it.message.clone())?;
            Ok::<_, String>(
                Vec::from_iter(fields.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join("|"),
            )
        };
        for (text, expected) in [
            ("a,b;c\r\n", Ok("a,b|c")),
            (";\"\"", Ok("NULL|")),
            ("\"a;\"\"\nb\";5\" pipe", Ok("a;\"\nb|5\" pipe")),
            ("a;\"b", Err("the quote of field 2 is never closed")),
            ("a;b\nc;d", Err("the record has more than one line of CSV")),
            ("a;b;c", Err("the CSV has 3 fields in place of 2")),
        ] {
            assert_eq!(read(text), expected.map(String::from).map_err(String::from), "{text}");
        }
    }
}
