//! The shape of a subscription's rows.

use freshet_repr::sorter::{Record, Sorted};
use freshet_repr::{Datum, Diff, Error, Result, Row, RowRef, Time, error, key};

pub struct Envelope {
    /// The number of data columns.
    pub width: usize,
    pub has_progress: bool,
    pub form: Form,
}

pub enum Form {
    /// Within a time, the retractions come first.
    Differences,
    /// Within a time, a batch has all the updates that agree in these columns, or none.
    DifferencesByKey(Vec<usize>),
    Upserts(Vec<usize>),
}

/// What the key of a sorted error is, which so comes before all rows.
const ERROR_KEY: [u8; 1] = [0];

struct Entry {
    key: Vec<u8>,
    row: Row,
    diff: Diff,
}

/// Updates of one time that are being turned into rows.
pub struct Outgoing {
    pub time: Time,
    sorted: Sorted,
    /// It has been read, and belongs to the next key.
    ahead: Option<Entry>,
    has_sent_retractions: bool,
}

impl Outgoing {
    pub fn new(time: Time, sorted: Sorted) -> Outgoing {
        Outgoing { time, sorted, ahead: None, has_sent_retractions: false }
    }

    /// Errors come before all rows.
    fn next(&mut self) -> Result<Option<Entry>> {
        if let Some(entry) = self.ahead.take() {
            return Ok(Some(entry));
        }
        while let Some(Record { key, value, count }) = self.sorted.next_record()? {
            let row = RowRef::from_bytes(value);
            if key != ERROR_KEY {
                return Ok(Some(Entry { key: key.to_vec(), row: row.to_row(), diff: count }));
            } else if count > 0 {
                return Err(Error::from_row(row));
            }
        }
        Ok(None)
    }

    fn next_with_key(&mut self, key: &[u8]) -> Result<Option<Entry>> {
        self.ahead = self.next()?;
        Ok(self.ahead.take_if(|entry| entry.key == key))
    }
}

impl Envelope {
    fn start(&self, time: Time, is_progress: bool, change: Datum<'_>) -> Row {
        let progressed = self.has_progress.then_some(Datum::Bool(is_progress));
        Row::pack([Datum::Int(time as i64)].into_iter().chain(progressed).chain([change]))
    }

    pub fn progress(&self, time: Time) -> Row {
        let mut row = self.start(time, true, Datum::Null);
        row.extend(std::iter::repeat_n(Datum::Null, self.width));
        row
    }

    /// What the updates of a time are sorted by, before their rows.
    pub fn key(&self, row: RowRef<'_>, is_error: bool) -> Vec<u8> {
        if is_error {
            return ERROR_KEY.to_vec();
        }
        let mut bytes = vec![1];
        if let Form::DifferencesByKey(columns) | Form::Upserts(columns) = &self.form {
            let values = columns.iter().filter_map(|column| row.iter().nth(*column));
            values.for_each(|value| key::push(&mut bytes, value));
        }
        bytes
    }

    /// Emits the rows for the next update or key, if it has any. False at the end.
    pub fn write(&self, outgoing: &mut Outgoing, emit: &mut dyn FnMut(Row)) -> Result<bool> {
        let time = outgoing.time;
        let Some(first) = outgoing.next()? else {
            let goes_on = matches!(self.form, Form::Differences)
                && !std::mem::replace(&mut outgoing.has_sent_retractions, true);
            return if goes_on { outgoing.sorted.rewind().map(|()| true) } else { Ok(false) };
        };
        match &self.form {
            Form::Differences if (first.diff > 0) != outgoing.has_sent_retractions => {}
            Form::Differences => emit(self.difference(time, &first)),
            Form::DifferencesByKey(_) => {
                emit(self.difference(time, &first));
                while let Some(entry) = outgoing.next_with_key(&first.key)? {
                    emit(self.difference(time, &entry));
                }
            }
            Form::Upserts(columns) => {
                let second = outgoing.next_with_key(&first.key)?;
                if second.is_some() && outgoing.next_with_key(&first.key)?.is_some() {
                    return Err(key_is_not_unique());
                }
                emit(self.upsert(time, columns, first, second)?);
            }
        }
        Ok(true)
    }

    fn difference(&self, time: Time, entry: &Entry) -> Row {
        let mut row = self.start(time, false, Datum::Int(entry.diff));
        row.append(entry.row.as_ref());
        row
    }

    fn upsert(
        &self,
        time: Time,
        key: &[usize],
        first: Entry,
        second: Option<Entry>,
    ) -> Result<Row> {
        let (state, entry) = match (first.diff, second) {
            (-1, None) => ("delete", first),
            (1, None | Some(Entry { diff: -1, .. })) => ("upsert", first),
            (-1, Some(second @ Entry { diff: 1, .. })) => ("upsert", second),
            _ => return Err(key_is_not_unique()),
        };
        let mut row = self.start(time, false, Datum::Text(state));
        let shown = |(column, value)| {
            if entry.diff > 0 || key.contains(&column) { value } else { Datum::Null }
        };
        row.extend(entry.row.iter().enumerate().map(shown));
        Ok(row)
    }
}

fn key_is_not_unique() -> Error {
    error!(CARDINALITY_VIOLATION, "the KEY of ENVELOPE UPSERT is not unique")
        .with_hint("Name columns that identify a row, or subscribe without the envelope.")
}
