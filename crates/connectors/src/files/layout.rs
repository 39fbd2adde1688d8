//! Finding a CSV file's delimiter and header in its first lines, and reading its records by them.

use freshet_repr::{Arena, Datum, Error, Result, Row, bail, error};

use super::Batch;
use super::csv::{Dialect, Field};
use super::decoding::Reading;
use super::text::{Text, count_lines, first_line, whole_lines};
use super::values::utf8;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The records in which the header is looked for, and on which delimiters are tried.
const SAMPLE: usize = 100;
/// More than this are not told apart, so that a line of delimiters takes no memory.
const MAX_FIELDS: usize = 1 << 16;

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

fn sample(dialect: Dialect, bytes: &[u8]) -> Vec<Sampled> {
    let (mut records, mut start, mut fields) = (Vec::new(), 0, Vec::new());
    while let Some(length) =
        split(dialect, &bytes[start..], &mut fields).filter(|_| records.len() < SAMPLE)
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

fn split(dialect: Dialect, bytes: &[u8], fields: &mut Vec<Field>) -> Option<usize> {
    fields.clear();
    dialect.scan(bytes, |field| fields.extend((fields.len() < MAX_FIELDS).then_some(field)))
}

impl Reading {
    /// Takes all that comes before the first row. `None` if the file is blank.
    pub(super) fn find_layout(&self, text: &mut Text<'_>) -> Result<Option<Layout>> {
        let mut declared = None;
        let start = text.peek(whole_lines)?;
        // Spreadsheets may say so in the first line.
        if let ([b's', b'e', b'p', b'=', delimiter @ 1..0x80, b'\r' | b'\n', ..], Some(length)) =
            (start, first_line(start))
        {
            declared = Some(*delimiter);
            text.take(length);
        }
        let bytes = text.peek(whole_lines)?;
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
        let mut guesses =
            Vec::from_iter(candidates.into_iter().map(|delimiter| self.guess(delimiter, bytes)));
        guesses.sort_by_key(|guess| std::cmp::Reverse(guess.score));
        if let [Guess { layout: Ok(a), score, .. }, Guess { layout: Ok(b), score: next, .. }, ..] =
            &guesses[..]
            && score == next
            && score.0 > 0
            && self.wanted.columns.len() > 1
        {
            let [a, b] = [a, b].map(|it| char::from(it.dialect.delimiter));
            return Err(error!(
                BAD_COPY_FILE_FORMAT,
                "both {a:?} and {b:?} could be the delimiter"
            )
            .with_hint("Set DELIMITER."));
        }
        let Guess { layout, offset, .. } = guesses.swap_remove(0);
        text.take(offset);
        layout.map(Some)
    }

    fn guess(&self, delimiter: u8, bytes: &[u8]) -> Guess {
        let dialect = Dialect { delimiter, quote: self.format.quote, escape: self.format.escape };
        let records = sample(dialect, bytes);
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
    /// `block` has whole records.
    pub fn read(&self, reading: &Reading, mut line: u64, mut block: &[u8]) -> Batch {
        let (mut batch, mut fields, mut arena, mut row) =
            (Batch::new(), Vec::new(), Arena::new(), Row::default());
        while let Some(length) = split(self.dialect, block, &mut fields) {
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
            line += if fields.iter().any(|it| it.is_quoted) { count_lines(record) } else { 1 };
        }
        batch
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
        if let Some(at) = fields.iter().position(|it| it.has_remainder) {
            return Err(error!(
                BAD_COPY_FILE_FORMAT,
                "field {} goes on after its closing quote",
                at + 1
            )
            .with_hint("Set ESCAPE, QUOTE or DELIMITER."));
        }
        if let Some(width) = self.width
            && !fields.get(width..).is_some_and(|extra| extra.iter().all(|it| it.is_blank(record)))
        {
            return Err(miscounted(fields.len(), width));
        }
        for (place, column) in self.places.iter().zip(&reading.wanted.columns) {
            let Some(field) = fields.get(*place) else {
                bail!(
                    BAD_COPY_FILE_FORMAT,
                    "the line has {} fields, and so no {}",
                    fields.len(),
                    column.name
                )
            };
            match self.dialect.text(record, field) {
                text if !field.is_quoted && text == reading.format.null => row.push(Datum::Null),
                text => reading.push(row, &text, column, arena)?,
            }
        }
        Ok(true)
    }
}

fn miscounted(count: usize, width: usize) -> Error {
    error!(BAD_COPY_FILE_FORMAT, "the line has {count} fields in place of {width}")
        .with_hint("Set DELIMITER, or SKIP or HEADER for the lines above the rows.")
}
