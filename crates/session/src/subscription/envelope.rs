//! The shape of a subscription's rows.

use std::collections::BTreeMap;

use freshet_repr::{Datum, Result, Row, Time, Update, error, key};

pub struct Envelope {
    /// The number of data columns.
    pub width: usize,
    pub has_progress: bool,
    pub upsert_key: Option<Vec<usize>>,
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

    /// Appends the rows for the consolidated updates of one time, retractions first.
    pub fn write(&self, updates: &[Update], rows: &mut Vec<Row>) -> Result<()> {
        if let Some(columns) = &self.upsert_key {
            return self.write_upserts(columns, updates, rows);
        }
        let retractions = updates.iter().filter(|update| update.diff < 0);
        for update in retractions.chain(updates.iter().filter(|update| update.diff > 0)) {
            let mut row = self.start(update.time, false, Datum::Int(update.diff));
            row.append(update.row.as_ref());
            rows.push(row);
        }
        Ok(())
    }

    fn write_upserts(
        &self,
        columns: &[usize],
        updates: &[Update],
        rows: &mut Vec<Row>,
    ) -> Result<()> {
        let mut by_key = BTreeMap::<_, Vec<&Update>>::new();
        for update in updates {
            let mut bytes = Vec::new();
            let values = columns.iter().filter_map(|column| update.row.iter().nth(*column));
            values.for_each(|value| key::push(&mut bytes, value));
            by_key.entry(bytes).or_default().push(update);
        }
        for updates in by_key.values() {
            let (state, update) = match updates[..] {
                [only] if only.diff == -1 => ("delete", only),
                [only] if only.diff == 1 => ("upsert", only),
                [old, new] | [new, old] if (old.diff, new.diff) == (-1, 1) => ("upsert", new),
                _ => {
                    let error =
                        error!(CARDINALITY_VIOLATION, "the KEY of ENVELOPE UPSERT is not unique");
                    return Err(error.with_hint(
                        "Name columns that identify a row, or subscribe without the envelope.",
                    ));
                }
            };
            let mut row = self.start(update.time, false, Datum::Text(state));
            let shown = |(column, value)| {
                if update.diff > 0 || columns.contains(&column) { value } else { Datum::Null }
            };
            row.extend(update.row.iter().enumerate().map(shown));
            rows.push(row);
        }
        Ok(())
    }
}
