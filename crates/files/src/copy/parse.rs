//! Making a row of one line of text or CSV.

use freshet_catalog::load::{CopyFrom, CopyOptions};
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, error};

use super::fields::Fields;

pub struct LineParser {
    options: CopyOptions,
    /// The table's column for each field.
    pub columns: Vec<Column>,
    /// For each field, `FORCE_NOT_NULL` and `FORCE_NULL`.
    forcings: Vec<(bool, bool)>,
    /// Of the last line.
    pub fields: Fields,
    arena: Arena,
}

/// With the number of the field, if one is at fault.
pub type LineError = (Error, Option<usize>);

impl LineParser {
    pub fn new(copy: &CopyFrom) -> LineParser {
        let all = copy.table.item.relation().map_or(&[][..], |(_, columns)| columns);
        let CopyOptions { force_not_null, force_null, .. } = &copy.options;
        let forcing = |field| (force_not_null.contains(&field), force_null.contains(&field));
        LineParser {
            options: copy.options.clone(),
            columns: copy.columns.iter().map(|column| all[*column].clone()).collect(),
            forcings: (0..copy.columns.len()).map(forcing).collect(),
            fields: Fields::default(),
            arena: Arena::new(),
        }
    }

    pub fn split(&mut self, line: &[u8]) -> Result<()> {
        self.fields.split(line, &self.options, self.columns.len())
    }

    /// Appends the values of a line, which is valid text, to `row`.
    pub fn parse(
        &mut self,
        line: &[u8],
        context: &dyn TextContext,
        row: &mut Row,
    ) -> Result<(), LineError> {
        self.split(line).map_err(|error| (error, None))?;
        if self.fields.count() > self.columns.len() && !line.is_empty() {
            let error = error!(BAD_COPY_FILE_FORMAT, "extra data after last expected column");
            return Err((error, None));
        }
        self.arena.reset();
        let (null, targets) =
            (self.options.null.as_bytes(), self.columns.iter().zip(&self.forcings));
        for (number, (field, (column, (is_never_null, may_be_null)))) in
            self.fields.iter().zip(targets).enumerate()
        {
            let bytes = match field {
                None if *is_never_null => null,
                Some(bytes) if !(*may_be_null && bytes == null) => bytes,
                _ => {
                    row.push(Datum::Null);
                    continue;
                }
            };
            let text = codec::utf8(bytes).map_err(|error| (error, None))?;
            let datum =
                codec::parse_modified(text, &column.ty, column.typmod, false, context, &self.arena);
            row.push(datum.map_err(|error| (error, Some(number)))?);
        }
        match self.columns.get(self.fields.count()) {
            Some(Column { name, .. }) => {
                Err((error!(BAD_COPY_FILE_FORMAT, "missing data for column \"{name}\""), None))
            }
            None => Ok(()),
        }
    }

    /// What a field of the last line was read from.
    pub fn text_of(&self, field: usize) -> &[u8] {
        self.fields.iter().nth(field).flatten().unwrap_or(self.options.null.as_bytes())
    }
}
