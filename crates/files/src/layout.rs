//! Finding a CSV file's delimiter and header in its first lines, and reading its records by them.

mod columns;

use freshet_repr::{Arena, Datum, Error, Result, Row, SqlState, bail, error};

use super::Batch;
use super::csv::{Dialect, Field, check_quotes};
use super::decoding::Reading;
use super::text::{End, Text, count_lines, first_line};
use super::values::{Spelling, takes_any_text, utf8};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The records in which the header is looked for, and on which delimiters are tried.
const SAMPLE: usize = 100;
/// More than this are not told apart, so that a line of delimiters takes no memory.
const MAX_FIELDS: usize = 1 << 16;
/// Likewise for the lines of a malformed record.
const MAX_COUNTED_LINES: u64 = 1 << 18;

#[derive(Clone)]
pub struct Layout {
    pub dialect: Dialect,
    /// The field of each wanted value.
    places: Vec<usize>,
    /// The fields of each record. `None` allows any number that has all `places`.
    width: Option<usize>,
}

/// A record of the sample that is not blank.
struct Sampled {
    start: usize,
    end: usize,
    /// Without the empty ones at the end.
    texts: Vec<String>,
    fields: usize,
}

/// The file under one delimiter.
struct Guess {
    layout: Result<Layout>,
    /// Where its rows start, or else where the fault is.
    offset: usize,
    /// Greater for a better guess.
    score: (usize, usize),
}

fn sample(dialect: Dialect, bytes: &[u8], end: End) -> Vec<Sampled> {
    let (mut records, mut start, mut fields) = (Vec::new(), 0, Vec::new());
    while let Some(length) =
        split(dialect, &bytes[start..], end, &mut fields).filter(|_| records.len() < SAMPLE)
    {
        let texts = str::from_utf8(&bytes[start..start + length]).map(|record| {
            fields.iter().map(|it| dialect.text(record, it).trim().to_owned()).collect()
        });
        let mut texts: Vec<String> =
            texts.unwrap_or_else(|_| vec![char::REPLACEMENT_CHARACTER.to_string(); fields.len()]);
        while texts.pop_if(|text| text.is_empty()).is_some() {}
        records.extend((!texts.is_empty()).then_some(Sampled {
            start,
            end: start + length,
            texts,
            fields: fields.len(),
        }));
        start += length;
    }
    records
}

fn split(dialect: Dialect, bytes: &[u8], end: End, fields: &mut Vec<Field>) -> Option<usize> {
    fields.clear();
    dialect.scan(bytes, end, |field| fields.extend((fields.len() < MAX_FIELDS).then_some(field)))
}

/// Spreadsheets may name it in the first line, which this takes.
fn declared_delimiter(text: &mut Text<'_>) -> Result<Option<u8>> {
    let start = text.peek_lines()?;
    let (&[b's', b'e', b'p', b'=', delimiter @ 1..0x80, b'\r' | b'\n', ..], Some(length)) =
        (start, first_line(start))
    else {
        return Ok(None);
    };
    text.take(length);
    Ok(Some(delimiter))
}

fn ambiguous_delimiter(candidates: [u8; 2]) -> Error {
    let [a, b] = candidates.map(char::from);
    error!(BAD_COPY_FILE_FORMAT, "both {a:?} and {b:?} could be the delimiter")
        .with_hint("Set DELIMITER.")
}

impl Reading {
    /// Takes all that comes before the first row. `None` if the file is blank.
    pub(super) fn find_layout(&self, text: &mut Text<'_>) -> Result<Option<Layout>> {
        let declared = declared_delimiter(text)?;
        let length = text.peek_lines()?.len();
        let (end, bytes) = (text.end_after(length), text.peek_lines()?);
        if bytes.is_empty() {
            return Ok(None);
        }
        let has_one_field = self
            .wanted
            .places
            .as_ref()
            .map_or(self.wanted.columns.len() == 1 && self.format.header != Some(true), |it| {
                it.iter().all(|at| *at == 0)
            });
        let candidates = match self.format.delimiter.or(declared) {
            Some(delimiter) => vec![delimiter],
            None => Vec::from_iter(DELIMITERS.into_iter().filter(|it| {
                *it == b','
                    || (!has_one_field && Some(*it) != self.format.quote && bytes.contains(it))
            })),
        };
        let mut guesses = Vec::from_iter(
            candidates.into_iter().map(|delimiter| self.guess(delimiter, bytes, end)),
        );
        guesses.sort_by_key(|guess| std::cmp::Reverse(guess.score));
        if let [Guess { layout: Ok(a), score, .. }, Guess { layout: Ok(b), score: next, .. }, ..] =
            &guesses[..]
            && score == next
            && score.0 > 0
            && self.wanted.columns.len() > 1
        {
            return Err(ambiguous_delimiter([a, b].map(|it| it.dialect.delimiter)));
        }
        let Guess { layout, offset, .. } = guesses.swap_remove(0);
        text.take(offset);
        layout.map(Some)
    }

    fn guess(&self, delimiter: u8, bytes: &[u8], end: End) -> Guess {
        let (quote, escape) = (self.format.quote, self.format.escape);
        let dialect = Dialect { delimiter, quote, escape, is_spaced: false };
        let records = sample(dialect, bytes, end);
        let count = self.wanted.columns.len();
        let places = self.wanted.places.clone().unwrap_or_else(|| (0..count).collect());
        let mut layout =
            Layout { dialect, places, width: self.wanted.places.is_none().then_some(count) };
        let mut offset = 0;
        let fault = |error, offset, named| Guess { layout: Err(error), offset, score: (0, named) };
        match (self.format.header, &self.wanted.places, records.first()) {
            (Some(true), Some(_), Some(first)) => {
                // A title has fewer fields than the rows.
                let width = records.last().map_or(0, |last| last.texts.len());
                let header = records
                    .iter()
                    .find(|it| it.texts.len() >= width && !it.texts.contains(&String::new()))
                    .filter(|it| it.start == first.start || first.texts.len() < width);
                let header = header.unwrap_or(first);
                (offset, layout.width) = (header.end, Some(header.texts.len()));
                // Names are not matched, so this may be the first row under a header that lacks some.
                let is_doubtful = first.texts.len() > 1
                    || self.wanted.columns.iter().any(|it| !takes_any_text(&it.ty));
                if header.start != first.start && is_doubtful && layout.is_row(self, header, bytes)
                {
                    let error = error!(
                        BAD_COPY_FILE_FORMAT,
                        "the line could be the header, or a row"
                    )
                    .with_hint(
                        "Set SKIP to the number of lines above the rows, in place of HEADER.",
                    );
                    return Guess { score: (usize::MAX, 0), ..fault(error, header.start, 0) };
                }
            }
            (Some(true), None, Some(first)) => {
                let header = records
                    .iter()
                    .rev()
                    .max_by_key(|it| self.count_named(&it.texts))
                    .unwrap_or(first);
                let found = utf8(&bytes[header.start..header.end])
                    .and_then(|_| self.places_by_name(&header.texts));
                match found {
                    Ok(places) => {
                        (offset, layout.places, layout.width) =
                            (header.end, places, Some(header.texts.len()))
                    }
                    Err(error) => {
                        return fault(error, header.start, self.count_named(&header.texts));
                    }
                }
            }
            (None, None, Some(first)) if count > 0 && self.count_named(&first.texts) == count => {
                let error = error!(BAD_COPY_FILE_FORMAT, "the line has the names of the columns")
                    .with_hint("Set HEADER = true, or HEADER = false if it is a row.");
                return Guess { score: (usize::MAX, 0), ..fault(error, first.start, 0) };
            }
            _ => {}
        }
        let (above, below) = records.split_at(records.partition_point(|it| it.end < offset));
        // People type `id, name`, and then the rows likewise.
        if let Some(header) =
            below.first().filter(|_| offset > 0 && self.format.delimiter.is_none())
        {
            let mut starts = bytes[header.start..header.end].split(|it| *it == delimiter).skip(1);
            layout.dialect.is_spaced = header.fields > 1 && starts.all(|it| it.starts_with(b" "));
        }
        if let Some(row) = above.iter().find(|it| layout.is_data(self, it, below, bytes)) {
            let error =
                error!(BAD_COPY_FILE_FORMAT, "the line is above the header, and looks like a row")
                    .with_hint("Move it beneath the header, or set SKIP to pass over it.");
            return Guess { score: (usize::MAX, 0), ..fault(error, row.start, 0) };
        }
        let end = records.last().map_or(0, |last| last.end).max(offset);
        let readable =
            layout.read(self, 0, &bytes[offset..end]).iter().filter(|(_, row)| row.is_ok()).count();
        let fitting = records.iter().filter(|it| {
            it.fields > 1
                && layout.width.is_none_or(|width| (it.texts.len()..=it.fields).contains(&width))
        });
        let has_header = usize::from(offset > 0 && self.wanted.places.is_none());
        Guess {
            score: (has_header * (SAMPLE + 1) + readable, fitting.count()),
            layout: Ok(layout),
            offset,
        }
    }
}

impl Layout {
    fn is_row(&self, reading: &Reading, record: &Sampled, bytes: &[u8]) -> bool {
        let is_allowed = |row: &Row| {
            row.iter()
                .zip(&reading.wanted.columns)
                .all(|(value, it)| it.nullable || !value.is_null())
        };
        let batch = self.read(reading, 0, &bytes[record.start..record.end]);
        matches!(&batch[..], [(_, Ok(row))] if is_allowed(row))
    }

    /// Whether a record above the header is no title. It may be a row with a bad value.
    fn is_data(
        &self,
        reading: &Reading,
        record: &Sampled,
        below: &[Sampled],
        bytes: &[u8],
    ) -> bool {
        let has_typed_value =
            self.places.iter().zip(&reading.wanted.columns).any(|(place, column)| {
                !takes_any_text(&column.ty)
                    && record.texts.get(*place).is_some_and(|text| {
                        let (row, arena) = (&mut Row::default(), &Arena::new());
                        reading.push(row, (text, Spelling::Written), column, arena).is_ok()
                    })
            });
        // A spreadsheet pads its title with delimiters.
        let is_lone = |it: &Sampled| it.texts.iter().filter(|text| !text.is_empty()).count() == 1;
        let is_title = is_lone(record) && !has_typed_value && !below.iter().any(is_lone);
        (has_typed_value && self.width == Some(record.texts.len()))
            || (!is_title && self.is_row(reading, record, bytes))
    }

    /// `block` has whole records.
    pub fn read(&self, reading: &Reading, mut line: u64, mut block: &[u8]) -> Batch {
        let (mut batch, mut fields, mut arena, mut row) =
            (Batch::new(), Vec::new(), Arena::new(), Row::default());
        while let Some(length) = split(self.dialect, block, End::Final, &mut fields) {
            let record;
            (record, block) = block.split_at(length);
            arena.reset();
            row.clear();
            match utf8(record)
                .and_then(|record| self.read_record(reading, (record, &fields), &mut row, &arena))
            {
                Ok(false) => {}
                outcome => batch.push((line, outcome.map(|_| row.as_ref().to_row()))),
            }
            let lines = if fields.iter().any(|it| it.is_quoted) { count_lines(record) } else { 1 };
            // Two stray quotes may have joined rows, so each line that is lost counts.
            if lines > 1
                && let Some((at, Err(error))) = batch.last().cloned()
                && at == line
                && (error.state == SqlState::BAD_COPY_FILE_FORMAT
                    || self.has_rows_as_value(reading, record, &fields))
            {
                batch.extend(
                    (1..lines.min(MAX_COUNTED_LINES)).map(|nth| (line + nth, Err(error.clone()))),
                );
            }
            line += lines;
        }
        batch
    }

    /// Whether a column that takes no text gets several lines with delimiters.
    fn has_rows_as_value(&self, reading: &Reading, record: &[u8], fields: &[Field]) -> bool {
        let typed = self
            .places
            .iter()
            .zip(&reading.wanted.columns)
            .filter(|(_, it)| !takes_any_text(&it.ty));
        let mut values =
            typed.filter_map(|(place, _)| Some(&record[fields.get(*place)?.range.clone()]));
        values.any(|value| first_line(value).is_some() && value.contains(&self.dialect.delimiter))
    }

    /// Whether a record without any value is a row.
    fn is_blank_row(&self, reading: &Reading, fields: usize) -> Result<bool> {
        let could_be = reading.wanted.columns.iter().all(|column| column.nullable)
            && self.width.map_or(fields > 1, |width| fields == width);
        match reading.format.skips_blank_lines {
            Some(skips) => Ok(!skips && (fields > 1 || self.width == Some(1))),
            None if could_be && fields > 1 => Err(error!(
                BAD_COPY_FILE_FORMAT,
                "the line could be blank, or a row without values"
            )
            .with_hint("Set SKIP_BLANK_LINES = true, or to false to load it.")),
            None => Ok(could_be),
        }
    }

    fn read_record(
        &self,
        reading: &Reading,
        (record, fields): (&str, &[Field]),
        row: &mut Row,
        arena: &Arena,
    ) -> Result<bool> {
        if fields.iter().all(|it| it.is_blank(record))
            && !self.is_blank_row(reading, fields.len())?
        {
            return Ok(false);
        }
        check_quotes(fields)?;
        // Nothing says how many fields such a file has.
        let pads = reading.wanted.are_inferred && reading.format.header != Some(true);
        if let Some(width) = self.width
            && !fields.get(width..).map_or(pads, |extra| extra.iter().all(|it| it.is_blank(record)))
        {
            return Err(miscounted(fields.len(), width));
        }
        let format = &reading.format;
        for (nth, (place, column)) in self.places.iter().zip(&reading.wanted.columns).enumerate() {
            let Some(field) = fields.get(*place) else {
                if pads {
                    row.push(Datum::Null);
                    continue;
                }
                bail!(
                    BAD_COPY_FILE_FORMAT,
                    "the line has {} fields, and so no {}",
                    fields.len(),
                    column.name
                )
            };
            let text = self.dialect.text(record, field);
            let is_null = text == format.null.as_deref().unwrap_or_default()
                && match field.is_quoted {
                    true => format.force_null.contains(&nth),
                    false => !format.force_not_null.contains(&nth),
                };
            let spelling = if field.is_quoted { Spelling::Quoted } else { Spelling::Written };
            match is_null {
                true => row.push(Datum::Null),
                false => reading.push(row, (&text, spelling), column, arena)?,
            }
        }
        Ok(true)
    }
}

fn miscounted(count: usize, width: usize) -> Error {
    error!(BAD_COPY_FILE_FORMAT, "the line has {count} fields in place of {width}")
        .with_hint("Set DELIMITER, or SKIP or HEADER for the lines above the rows.")
}
