//! The input of `COPY FROM` as rows of the table, with errors that say where they arose.

use freshet_catalog::load::{CopyFormat, CopyFrom, CopyHeader};
use freshet_expr::Context;
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, SqlState, bail, codec, error};

use super::BINARY_SIGNATURE;
use super::ahead::{Line, ReadAhead};
use super::input::{Chunks, Input};
use super::lines::Lines;
use super::parse::LineParser;

/// The bytes of a line or value that an error quotes.
const EXCERPT: usize = 100;
/// Room for what a table without a primary key appends.
const ROW_ID_BYTES: usize = 9;
/// A shorter input is not worth a thread.
const LINES_BEFORE_READING_AHEAD: u64 = 4096;

pub struct CopyDecoder<'a> {
    copy: &'a CopyFrom,
    context: &'a dyn Context,
    is_complete: bool,
    input: Input<'a>,
    lines: Lines,
    parser: LineParser,
    lines_read: u64,
    ahead: Option<ReadAhead>,
    /// That of the current line, while `lines` is beyond it.
    line_number: Option<u64>,
    /// The beginning of the current line, once that is known to be valid text.
    line_start: Option<Vec<u8>>,
    arena: Arena,
    row: Row,
    started: bool,
    finished: bool,
}

impl<'a> CopyDecoder<'a> {
    pub fn new(
        copy: &'a CopyFrom,
        chunks: Chunks<'a>,
        context: &'a dyn Context,
    ) -> CopyDecoder<'a> {
        CopyDecoder {
            copy,
            context,
            is_complete: copy.complete.is_identity(),
            input: Input::new(chunks, copy.options.charset.as_ref()),
            lines: Lines::new(&copy.options),
            parser: LineParser::new(copy),
            lines_read: 0,
            ahead: None,
            line_number: None,
            line_start: None,
            arena: Arena::new(),
            row: Row::default(),
            started: false,
            finished: false,
        }
    }

    /// Adds the current line to an error that does not say where it arose.
    pub fn locate(&self, error: Error) -> Error {
        if error.context.is_some() || self.finished || self.lines.number == 0 {
            return error;
        }
        let line = self.line_start.as_deref().filter(|_| error.state != SqlState::UNIQUE_VIOLATION);
        error.with_context(self.place(None, line))
    }

    fn place(&self, column: Option<&Column>, text: Option<&[u8]>) -> String {
        let number = self.line_number.unwrap_or(self.lines.number);
        let mut place = format!("COPY {}, line {number}", self.copy.table.name);
        if let Some(column) = column {
            place += &format!(", column {}", column.name);
        }
        if let Some(text) = text {
            let shown = text[..text.len().min(EXCERPT)].utf8_chunks().next();
            let more = if text.len() > EXCERPT { "..." } else { "" };
            place += &format!(": \"{}{more}\"", shown.map_or("", |chunk| chunk.valid()));
        }
        place
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let is_binary = self.copy.options.format == CopyFormat::Binary;
        if !std::mem::replace(&mut self.started, true) {
            if is_binary { self.read_binary_header()? } else { self.read_header()? }
        }
        loop {
            self.arena.reset();
            self.row.clear();
            if !(if is_binary { self.read_binary_row()? } else { self.read_text_row()? }) {
                self.finished = true;
                return Ok(None);
            }
            if self.is_complete {
                return Ok(Some(if is_binary {
                    self.row.clone()
                } else {
                    std::mem::take(&mut self.row)
                }));
            }
            let columns = &mut self.row.iter().collect();
            if let Some(row) = self.copy.complete.eval(columns, &self.arena, self.context)? {
                return Ok(Some(row));
            }
        }
    }

    fn read_header(&mut self) -> Result<()> {
        let options = &self.copy.options;
        if options.header == CopyHeader::Absent {
            return Ok(());
        }
        let matches = options.header == CopyHeader::Match;
        let line = self.lines.next(&mut self.input)?.unwrap_or_default();
        self.line_start = Some(excerpt(codec::utf8(line)?.as_bytes(), Vec::new()));
        if !matches {
            return Ok(());
        }
        self.parser.split(line)?;
        let LineParser { fields, columns, .. } = &self.parser;
        let (got, expected) = (fields.count(), columns.len());
        if got != expected {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "wrong number of fields in header line: got {got}, expected {expected}"
            );
        }
        for (number, (field, column)) in (1..).zip(fields.iter().zip(columns)) {
            let expected = &column.name;
            let got = match field {
                Some(name) if name == expected.as_bytes() => continue,
                Some(name) => format!("\"{}\"", codec::utf8(name)?),
                None => format!("null value (\"{}\")", options.null),
            };
            bail!(
                BAD_COPY_FILE_FORMAT,
                "column name mismatch in header line field {number}: got {got}, expected \"{expected}\""
            );
        }
        Ok(())
    }

    fn read_text_row(&mut self) -> Result<bool> {
        self.lines_read += 1;
        if self.lines_read == LINES_BEFORE_READING_AHEAD {
            self.ahead = ReadAhead::start(self.copy, self.context);
        }
        let spare = self.line_start.take().unwrap_or_default();
        self.line_number = None;
        let line = match &mut self.ahead {
            Some(ahead) => ahead.next(&mut self.lines, &mut self.input)?,
            None => (self.lines.next(&mut self.input)?).map(|text| Line {
                text,
                number: self.lines.number,
                values: None,
            }),
        };
        let Some(Line { text, number, values }) = line else { return Ok(false) };
        self.line_number = Some(number);
        if let Some(values) = values {
            self.line_start = Some(excerpt(text, spare));
            self.row = Row::with_capacity(values.bytes().len() + ROW_ID_BYTES);
            self.row.append(values);
            return Ok(true);
        }
        self.line_start = Some(excerpt(codec::utf8(text)?.as_bytes(), spare));
        self.row = Row::with_capacity(text.len() + ROW_ID_BYTES);
        match self.parser.parse(text, &self.context, &mut self.row) {
            Ok(()) => Ok(true),
            Err((error, None)) => Err(error),
            Err((error, Some(field))) => {
                let (column, text) = (&self.parser.columns[field], self.parser.text_of(field));
                Err(within(error, self.place(Some(column), Some(text))))
            }
        }
    }

    fn read_binary_header(&mut self) -> Result<()> {
        const WITH_OIDS: u32 = 1 << 16;
        let invalid = |what| error!(BAD_COPY_FILE_FORMAT, "invalid COPY file header ({what})");
        if self.input.read(BINARY_SIGNATURE.len())? != Some(BINARY_SIGNATURE) {
            bail!(BAD_COPY_FILE_FORMAT, "COPY file signature not recognized");
        }
        let flags = self.input.read_array()?.ok_or_else(|| invalid("missing flags"))?;
        match u32::from_be_bytes(flags) {
            flags if flags & WITH_OIDS != 0 => return Err(invalid("WITH OIDS")),
            WITH_OIDS.. => {
                bail!(BAD_COPY_FILE_FORMAT, "unrecognized critical flags in COPY file header")
            }
            _ => {}
        }
        let length = self.input.read_array()?.map(i32::from_be_bytes);
        let length = length.and_then(|length| usize::try_from(length).ok());
        let length = length.ok_or_else(|| invalid("missing length"))?;
        self.input.read(length)?.ok_or_else(|| invalid("wrong length"))?;
        Ok(())
    }

    fn read_binary_row(&mut self) -> Result<bool> {
        self.lines.number += 1;
        let expected = self.parser.columns.len();
        match self.input.read_array()?.map(i16::from_be_bytes) {
            None => return Ok(false),
            Some(-1) if self.input.fill(1)? => {
                bail!(BAD_COPY_FILE_FORMAT, "received copy data after EOF marker")
            }
            Some(-1) => return Ok(false),
            Some(count) if usize::try_from(count) != Ok(expected) => {
                bail!(BAD_COPY_FILE_FORMAT, "row field count is {count}, expected {expected}")
            }
            Some(_) => {}
        }
        for index in 0..expected {
            let field = self.read_binary_field(index);
            field.map_err(|it| within(it, self.place(Some(&self.parser.columns[index]), None)))?;
        }
        Ok(true)
    }

    fn read_binary_field(&mut self, field: usize) -> Result<()> {
        let column = &self.parser.columns[field];
        let truncated = || error!(BAD_COPY_FILE_FORMAT, "unexpected EOF in COPY data");
        let datum = match i32::from_be_bytes(self.input.read_array()?.ok_or_else(truncated)?) {
            ..-1 => bail!(BAD_COPY_FILE_FORMAT, "invalid field size"),
            -1 => Datum::Null,
            length => {
                let bytes = self.input.read(length as usize)?.ok_or_else(truncated)?;
                let datum = codec::parse_binary(bytes, &column.ty, &self.arena)?;
                codec::apply_typmod(datum, &column.ty, column.typmod, false, &self.arena)?
            }
        };
        self.row.push(datum);
        Ok(())
    }
}

impl Iterator for CopyDecoder<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        if self.finished {
            return None;
        }
        self.next_row().map_err(|error| self.locate(error)).transpose()
    }
}

/// Enough of a line for an error to quote, in a buffer that is used again.
fn excerpt(line: &[u8], mut buffer: Vec<u8>) -> Vec<u8> {
    buffer.clear();
    buffer.extend_from_slice(&line[..line.len().min(EXCERPT + 1)]);
    buffer
}

/// Adds `place` below any context that the error has.
fn within(mut error: Error, place: String) -> Error {
    let lines: Vec<_> = error.context.take().into_iter().chain([place]).collect();
    error.with_context(lines.join("\n"))
}
