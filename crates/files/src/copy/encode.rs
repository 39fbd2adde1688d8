//! Rows as the output of `COPY TO`.

use freshet_catalog::load::{CopyFormat, CopyHeader, CopyOptions};
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Column, Result, Row};

use super::BINARY_SIGNATURE;
use super::fields::ESCAPES;

pub struct CopyEncoder<'a> {
    columns: &'a [Column],
    options: &'a CopyOptions,
    context: &'a dyn TextContext,
    /// By column.
    force_quote: Vec<bool>,
    text: String,
    out: Vec<u8>,
    started: bool,
}

impl<'a> CopyEncoder<'a> {
    pub fn new(
        columns: &'a [Column],
        options: &'a CopyOptions,
        context: &'a dyn TextContext,
    ) -> CopyEncoder<'a> {
        let force_quote = (0..columns.len()).map(|at| options.force_quote.contains(&at)).collect();
        let (text, out) = Default::default();
        CopyEncoder { columns, options, context, force_quote, text, out, started: false }
    }

    pub fn header(&mut self) -> Result<Option<&[u8]>> {
        if self.options.header == CopyHeader::Absent {
            return Ok(None);
        }
        for (index, column) in self.columns.iter().enumerate() {
            self.separate(index);
            self.text.clone_from(&column.name);
            self.put_text(false);
        }
        self.end_line().map(Some)
    }

    pub fn row(&mut self, row: &Row) -> Result<&[u8]> {
        if self.options.format == CopyFormat::Binary {
            return Ok(self.binary_row(row));
        }
        self.out.clear();
        for (index, (datum, column)) in row.iter().zip(self.columns).enumerate() {
            self.separate(index);
            if datum.is_null() {
                self.out.extend_from_slice(self.options.null.as_bytes());
            } else {
                self.text.clear();
                codec::write_text(datum, &column.ty, self.context, &mut self.text)?;
                self.put_text(self.force_quote[index]);
            }
        }
        self.end_line()
    }

    fn end_line(&mut self) -> Result<&[u8]> {
        self.out.push(b'\n');
        if let Some(charset) = &self.options.charset {
            self.out = charset.encode(codec::utf8(&self.out)?)?;
        }
        Ok(&self.out)
    }

    pub fn trailer(&mut self) -> Option<&[u8]> {
        (self.options.format == CopyFormat::Binary).then(|| {
            self.start_binary(-1);
            &*self.out
        })
    }

    fn binary_row(&mut self, row: &Row) -> &[u8] {
        self.start_binary(self.columns.len() as i16);
        for (datum, column) in row.iter().zip(self.columns) {
            self.out.extend((-1i32).to_be_bytes());
            if !datum.is_null() {
                let start = self.out.len();
                codec::write_binary(datum, &column.ty, &mut self.out);
                let length = (self.out.len() - start) as i32;
                self.out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        &self.out
    }

    /// Drivers expect the file's header in the same message as the first row.
    fn start_binary(&mut self, field_count: i16) {
        self.out.clear();
        if !std::mem::replace(&mut self.started, true) {
            self.out.extend_from_slice(BINARY_SIGNATURE);
            // No flags, and no extension.
            self.out.extend([0; 8]);
        }
        self.out.extend(field_count.to_be_bytes());
    }

    fn separate(&mut self, index: usize) {
        if index > 0 {
            self.out.push(self.options.delimiter);
        }
    }

    fn put_text(&mut self, force_quote: bool) {
        let CopyOptions { format, delimiter, quote, escape, .. } = *self.options;
        let (text, out) = (self.text.as_bytes(), &mut self.out);
        if format == CopyFormat::Text {
            for &byte in text {
                if byte < b' '
                    && let Some((_, letter)) = ESCAPES.iter().find(|(known, _)| *known == byte)
                {
                    out.extend([b'\\', *letter]);
                } else if byte == b'\\' || byte == delimiter {
                    out.extend([b'\\', byte]);
                } else {
                    out.push(byte);
                }
            }
            return;
        }
        let needs_quotes = force_quote
            || self.text == self.options.null
            || (self.columns.len() == 1 && text == b"\\.")
            || text.iter().any(|byte| [delimiter, quote, b'\n', b'\r'].contains(byte));
        if !needs_quotes {
            return out.extend_from_slice(text);
        }
        out.push(quote);
        for &byte in text {
            if byte == quote || byte == escape {
                out.push(escape);
            }
            out.push(byte);
        }
        out.push(quote);
    }
}
