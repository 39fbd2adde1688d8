//! The input of `COPY FROM` as rows of the table, with errors that say where they arose.

use freshet_catalog::load::{CopyFormat, CopyFrom, CopyHeader};
use freshet_expr::Context;
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, SqlState, bail, codec, error};

use super::BINARY_SIGNATURE;
use super::fields::Fields;
use super::input::{Chunks, Input};
use super::lines::Lines;

/// The bytes of a line or value that an error quotes.
const EXCERPT: usize = 100;

pub struct CopyDecoder<'a> {
    copy: &'a CopyFrom,
    context: &'a dyn Context,
    targets: Vec<Target<'a>>,
    is_complete: bool,
    input: Input<'a>,
    lines: Lines,
    fields: Fields,
    /// The beginning of the current line, once that is known to be valid text.
    line_start: Option<Vec<u8>>,
    arena: Arena,
    row: Row,
    started: bool,
    finished: bool,
}

struct Target<'a> {
    column: &'a Column,
    force_not_null: bool,
    force_null: bool,
}

impl<'a> CopyDecoder<'a> {
    pub fn new(
        copy: &'a CopyFrom,
        chunks: Chunks<'a>,
        context: &'a dyn Context,
    ) -> CopyDecoder<'a> {
        let columns = copy.table.item.relation().map_or(&[][..], |(_, columns)| columns);
        let targets = copy.columns.iter().enumerate().map(|(field, column)| Target {
            column: &columns[*column],
            force_not_null: copy.options.force_not_null.contains(&field),
            force_null: copy.options.force_null.contains(&field),
        });
        CopyDecoder {
            copy,
            context,
            targets: targets.collect(),
            is_complete: copy.complete.is_identity(),
            input: Input::new(chunks, copy.options.charset.as_ref()),
            lines: Lines::new(&copy.options),
            fields: Fields::default(),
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
        let mut place = format!("COPY {}, line {}", self.copy.table.name, self.lines.number);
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
                return Ok(Some(self.row.as_ref().to_row()));
            }
            let columns = &mut self.row.iter().collect();
            if let Some(row) = self.copy.complete.eval(columns, &self.arena, self.context)? {
                return Ok(Some(row));
            }
        }
    }

    /// Reads a line, and splits it if asked to. Returns its length.
    fn read_line(&mut self, split: bool) -> Result<Option<usize>> {
        let mut line_start = self.line_start.take().unwrap_or_default();
        let Some(line) = self.lines.next(&mut self.input)? else { return Ok(None) };
        codec::utf8(line)?;
        line_start.clear();
        line_start.extend_from_slice(&line[..line.len().min(EXCERPT + 1)]);
        self.line_start = Some(line_start);
        if split {
            self.fields.split(line, &self.copy.options, self.targets.len())?;
        }
        Ok(Some(line.len()))
    }

    fn read_header(&mut self) -> Result<()> {
        let options = &self.copy.options;
        if options.header == CopyHeader::Absent {
            return Ok(());
        }
        let matches = options.header == CopyHeader::Match;
        let found = self.read_line(matches)?.is_some();
        if !matches {
            return Ok(());
        }
        if !found {
            self.line_start = Some(Vec::new());
            self.fields.split(b"", options, self.targets.len())?;
        }
        let (got, expected) = (self.fields.count(), self.targets.len());
        if got != expected {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "wrong number of fields in header line: got {got}, expected {expected}"
            );
        }
        for (number, (field, target)) in (1..).zip(self.fields.iter().zip(&self.targets)) {
            let expected = &target.column.name;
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
        let Some(length) = self.read_line(true)? else { return Ok(false) };
        if self.fields.count() > self.targets.len() && length > 0 {
            bail!(BAD_COPY_FILE_FORMAT, "extra data after last expected column");
        }
        let null = self.copy.options.null.as_bytes();
        for (field, target) in self.fields.iter().zip(&self.targets) {
            let bytes = match field {
                None if target.force_not_null => null,
                Some(bytes) if !(target.force_null && bytes == null) => bytes,
                _ => {
                    self.row.push(Datum::Null);
                    continue;
                }
            };
            let (text, column) = (codec::utf8(bytes)?, target.column);
            let (ty, context) = (&column.ty, &self.context);
            let datum = codec::parse_modified(text, ty, column.typmod, false, context, &self.arena)
                .map_err(|error| within(error, self.place(Some(column), Some(bytes))))?;
            self.row.push(datum);
        }
        if let Some(missing) = self.targets.get(self.fields.count()) {
            bail!(BAD_COPY_FILE_FORMAT, "missing data for column \"{}\"", missing.column.name);
        }
        Ok(true)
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
        let expected = self.targets.len();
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
            let column = self.targets[index].column;
            let field = self.read_binary_field(column);
            field.map_err(|error| within(error, self.place(Some(column), None)))?;
        }
        Ok(true)
    }

    fn read_binary_field(&mut self, column: &Column) -> Result<()> {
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

/// Adds `place` below any context that the error has.
fn within(mut error: Error, place: String) -> Error {
    let lines: Vec<_> = error.context.take().into_iter().chain([place]).collect();
    error.with_context(lines.join("\n"))
}
