//! The errors of constraints, worded and located as PostgreSQL's are.

use freshet_catalog::{Catalog, Object};
use freshet_repr::{Column, Datum, Error, RowRef, TimeZone, codec, error};

/// PostgreSQL shows no more of a value in a failing row.
const SHOWN_BYTES: usize = 64;

pub struct Violations<'a> {
    pub catalog: &'a Catalog,
    pub table: &'a Object,
    pub time_zone: &'a TimeZone,
}

impl Violations<'_> {
    pub fn null_value(&self, column: &Column, columns: &[Column], row: RowRef<'_>) -> Error {
        let shown = columns.iter().zip(row.iter()).map(|(column, value)| {
            let text = self.show(column, value);
            match text.len() > SHOWN_BYTES {
                true => format!("{}...", &text[..text.floor_char_boundary(SHOWN_BYTES)]),
                false => text,
            }
        });
        let (name, table) = (&column.name, &self.table.name);
        let mut error = error!(
            NOT_NULL_VIOLATION,
            "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
        );
        error.column = Some(name.clone());
        let shown = shown.collect::<Vec<_>>().join(", ");
        self.located(error.with_detail(format!("Failing row contains ({shown}).")))
    }

    /// With `is_new`, the constraint is being created over rows that exist.
    pub fn duplicate_key<'a>(
        &self,
        constraint: &str,
        key: impl Iterator<Item = (&'a Column, Datum<'a>)>,
        is_new: bool,
    ) -> Error {
        let (names, values): (Vec<_>, Vec<_>) =
            key.map(|(column, value)| (&*column.name, self.show(column, value))).unzip();
        let key = format!("Key ({})=({})", names.join(", "), values.join(", "));
        let mut error = match is_new {
            true => error!(UNIQUE_VIOLATION, "could not create unique index \"{constraint}\"")
                .with_detail(format!("{key} is duplicated.")),
            false => error!(
                UNIQUE_VIOLATION,
                "duplicate key value violates unique constraint \"{constraint}\""
            )
            .with_detail(format!("{key} already exists.")),
        };
        error.constraint = Some(constraint.to_owned());
        self.located(error)
    }

    fn show(&self, column: &Column, value: Datum<'_>) -> String {
        if value.is_null() {
            return "null".to_owned();
        }
        let mut text = String::new();
        let written = codec::write_text(value, &column.ty, self.time_zone, &mut text);
        if written.is_ok() { text } else { "...".to_owned() }
    }

    fn located(&self, mut error: Error) -> Error {
        let schema = self.table.parent.and_then(|schema| self.catalog.get(schema));
        error.schema = schema.map(|schema| schema.name.clone());
        error.table = Some(self.table.name.clone());
        error
    }
}
