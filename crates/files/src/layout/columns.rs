//! The columns of a CSV file, where no table says what to look for.
//!
//! Under `;`, every line of `id;price`, `1;2,50` and `2;3` has two fields. Under `,` only one does, so
//! the delimiter is `;`, and with `HEADER` the columns are `id` and `price`.

use freshet_catalog::stage::Wanted;
use freshet_repr::{Column, Result, Type};

use super::{DELIMITERS, Sampled, ambiguous_delimiter, declared_delimiter, sample};
use crate::csv::Dialect;
use crate::decoding::Reading;
use crate::text::Text;
use crate::values::utf8;

/// More than a query may have, so the rest need no names.
const MAX_COLUMNS: usize = 2000;

/// How many records have the commonest number of fields, unless that is one.
fn regularity(records: &[Sampled]) -> usize {
    let count = |fields| records.iter().filter(|it| it.fields == fields).count();
    let commonest = records.iter().map(|it| (count(it.fields), it.fields)).max();
    commonest.filter(|(_, fields)| *fields > 1).map_or(0, |(count, _)| count)
}

impl Reading {
    /// With the delimiter. `None` if the file is blank.
    pub(crate) fn csv_columns(&self, text: &mut Text<'_>) -> Result<Option<(Wanted, u8)>> {
        let format = &self.format;
        text.skip_lines(format.skip)?;
        let given = declared_delimiter(text).map(|declared| format.delimiter.or(declared))?;
        let length = text.peek_lines()?.len();
        let (end, bytes) = (text.end_after(length), text.peek_lines()?);
        let candidates = given.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
        let candidates = candidates.into_iter().filter(|it| Some(*it) != format.quote);
        let mut samples = Vec::from_iter(candidates.map(|delimiter| {
            let dialect =
                Dialect { delimiter, quote: format.quote, escape: format.escape, is_spaced: false };
            let records = sample(dialect, bytes, end);
            (regularity(&records), delimiter, records)
        }));
        samples.sort_by_key(|it| std::cmp::Reverse(it.0));
        if let [(best @ 1.., a, _), (next, b, _), ..] = samples[..]
            && best == next
        {
            return Err(ambiguous_delimiter([a, b]));
        }
        let Some((regularity, delimiter, records)) = samples.first() else { return Ok(None) };
        let Some(first) = records.first() else { return Ok(None) };

        let mut names = vec![String::new(); records.iter().map(|it| it.fields).max().unwrap_or(0)];
        if format.header == Some(true) {
            let is_title =
                |it: &Sampled| it.texts.iter().filter(|text| !text.is_empty()).count() == 1;
            let header =
                records.iter().find(|it| *regularity == 0 || !is_title(it)).unwrap_or(first);
            utf8(&bytes[header.start..header.end])?;
            names.clone_from(&header.texts);
        }
        let is_usable =
            |(at, name): (usize, &String)| !name.is_empty() && !names[..at].contains(name);
        let column = |(at, name): (usize, &String)| match is_usable((at, name)) {
            true => Column::new(name, Type::Text),
            false => Column::new(format!("column{}", at + 1), Type::Text),
        };
        let names = &names[..names.len().min(MAX_COLUMNS + 1)];
        let is_by_place = format.header == Some(true) && !names.iter().enumerate().all(is_usable);
        let wanted = Wanted {
            columns: names.iter().enumerate().map(column).collect(),
            places: is_by_place.then(|| (0..names.len()).collect()),
            are_listed: false,
            are_inferred: true,
        };
        Ok(Some((wanted, *delimiter)))
    }
}
