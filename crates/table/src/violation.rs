//! The errors of constraints, worded and located as PostgreSQL's are.

use crate::indexed::Taken;
use freshet_catalog::{Catalog, Item, Object};
use freshet_expr::Scalar;
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Datum, Error, Result, Row, RowRef, Type, codec, error};

use crate::StatementContext;
use crate::reference::Ends;

/// PostgreSQL shows no more of a value in a failing row.
const SHOWN_BYTES: usize = 64;

/// A collation's key does not give its text back.
const COLLATED: &str = "...";

pub struct Violations<'a> {
    pub catalog: &'a Catalog,
    /// The table that the constraint belongs to.
    pub table: &'a Object,
    pub statement: &'a dyn StatementContext,
}

fn describe_key(parts: impl Iterator<Item = (String, String)>) -> String {
    let (names, values): (Vec<_>, Vec<_>) = parts.unzip();
    format!("Key ({})=({})", names.join(", "), values.join(", "))
}

fn not_unique(name: &str, key: &str) -> Error {
    error!(UNIQUE_VIOLATION, "could not create unique index \"{name}\"")
        .with_detail(format!("{key} is duplicated."))
}

impl Violations<'_> {
    /// For a row that a view's check option refuses.
    pub fn outside_view(&self, error: Error, row: RowRef<'_>) -> Error {
        self.located(error.with_detail(self.failing_row(row)), None)
    }

    pub fn null_value(&self, column: &Column, row: RowRef<'_>) -> Error {
        let (name, table) = (&column.name, &self.table.name);
        let mut error = error!(
            NOT_NULL_VIOLATION,
            "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
        );
        error.column = Some(name.clone());
        self.located(error.with_detail(self.failing_row(row)), None)
    }

    /// For a column that is becoming `NOT NULL`.
    pub fn null_values(&self, column: &Column) -> Error {
        let (name, table) = (&column.name, &self.table.name);
        let mut error = error!(
            NOT_NULL_VIOLATION,
            "column \"{name}\" of relation \"{table}\" contains null values"
        );
        error.column = Some(name.clone());
        self.located(error, None)
    }

    /// For a row whose place is taken, while the table is written anew under the key `name`.
    pub fn repeated_key(&self, name: &str, row: RowRef<'_>) -> Error {
        let Item::Table(table) = &self.table.item else { return Error::internal("no table") };
        let key = describe_key(table.key_columns().into_iter().filter_map(|index| {
            let (column, value) = table.columns.get(index).zip(row.iter().nth(index))?;
            Some((quote_identifier(&column.name).into_owned(), self.show(column, value)))
        }));
        self.located(not_unique(name, &key), Some(name))
    }

    /// Without a `row`, the constraint is being created over rows that exist.
    pub fn failed_check(&self, name: &str, row: Option<RowRef<'_>>) -> Error {
        let table = &self.table.name;
        let error = match row {
            Some(row) => error!(
                CHECK_VIOLATION,
                "new row for relation \"{table}\" violates check constraint \"{name}\""
            )
            .with_detail(self.failing_row(row)),
            None => error!(
                CHECK_VIOLATION,
                "check constraint \"{name}\" of relation \"{table}\" is violated by some row"
            ),
        };
        self.located(error, Some(name))
    }

    pub fn out_of_bounds(&self, row: RowRef<'_>) -> Error {
        let error = error!(
            CHECK_VIOLATION,
            "new row for relation \"{}\" violates partition constraint", self.table.name
        );
        self.located(error.with_detail(self.failing_row(row)), None)
    }

    pub fn no_partition(&self, key: &[Scalar], values: &[Datum<'_>]) -> Error {
        let part = |(part, value): (&Scalar, &Datum<'_>)| {
            let column = self.statement.describe_part(self.catalog, self.table, part)?;
            Some((self.show(&column, *value), column.name))
        };
        let (values, names): (Vec<_>, Vec<_>) = key.iter().zip(values).filter_map(part).unzip();
        let error = error!(
            CHECK_VIOLATION,
            "no partition of relation \"{}\" found for row", self.table.name
        );
        self.located(
            error.with_detail(format!(
                "Partition key of the failing row contains ({}) = ({}).",
                names.join(", "),
                values.join(", ")
            )),
            None,
        )
    }

    /// With `is_new`, the constraint is being created over rows that exist.
    #[inline]
    pub fn refuse(&self, taken: Option<Taken>, is_new: bool) -> Result<()> {
        Err(match taken {
            None => return Ok(()),
            Some(Taken::Row(row)) => self.duplicate_row(row.as_ref()),
            Some(Taken::Entry(key, entry)) => self.duplicate_key(&key, entry.as_ref(), is_new),
            Some(Taken::Excluded(constraint, keys)) => self.collision(&constraint, &keys, is_new),
        })
    }

    fn collision(&self, object: &Object, keys: &[Row; 2], is_new: bool) -> Error {
        let (name, [own, other]) =
            (&object.name, keys.each_ref().map(|it| self.key_of(object, it.as_ref())));
        let other = other.trim_start_matches("Key ");
        let error = match is_new {
            true => error!(EXCLUSION_VIOLATION, "could not create exclusion constraint \"{name}\"")
                .with_detail(format!("{own} conflicts with key {other}.")),
            false => error!(
                EXCLUSION_VIOLATION,
                "conflicting key value violates exclusion constraint \"{name}\""
            )
            .with_detail(format!("{own} conflicts with existing key {other}.")),
        };
        self.located(error, Some(name))
    }

    fn key_of(&self, object: &Object, key: RowRef<'_>) -> String {
        let Item::UniqueKey(unique) = &object.item else { return String::new() };
        let label =
            |part| self.statement.name_key_part(self.catalog, object, part).unwrap_or_default();
        let values = unique.columns.iter().zip(key.iter()).zip(&unique.key).map(
            |((column, value), part)| {
                if part.as_collated().is_some() {
                    COLLATED.to_owned()
                } else {
                    self.show(column, value)
                }
            },
        );
        describe_key(unique.key.iter().map(label).zip(values))
    }

    /// For a row whose place in the table is taken.
    pub fn duplicate_row(&self, row: RowRef<'_>) -> Error {
        let Item::Table(table) = &self.table.item else { return Error::internal("no table") };
        let mut keys = self.catalog.unique_keys(table.collection);
        let Some((primary, _)) = keys.find(|(_, unique)| unique.durable.is_none()) else {
            return Error::internal("a row id is taken");
        };
        let values: Vec<_> = row.iter().collect();
        let key = Row::pack(table.key_columns().into_iter().map(|column| values[column]));
        self.duplicate_key(primary, key.as_ref(), false)
    }

    /// With `is_new`, the constraint is being created over rows that exist.
    pub fn duplicate_key(&self, object: &Object, key: RowRef<'_>, is_new: bool) -> Error {
        let (name, key) = (&object.name, self.key_of(object, key));
        let error = match is_new {
            true => not_unique(name, &key),
            false => error!(
                UNIQUE_VIOLATION,
                "duplicate key value violates unique constraint \"{name}\""
            )
            .with_detail(format!("{key} already exists.")),
        };
        self.located(error, Some(name))
    }

    /// For a `key` that is referenced and does not exist, perhaps because it `is_removed`.
    pub fn broken_reference(&self, object: &Object, key: RowRef<'_>, is_removed: bool) -> Error {
        let Item::ForeignKey(foreign) = &object.item else {
            return Error::internal("no foreign key");
        };
        let ends = match Ends::of(self.catalog, object, foreign) {
            Ok(ends) => ends,
            Err(error) => return error,
        };
        let pairs = foreign.columns.iter().zip(&foreign.referenced_columns);
        let key = describe_key(pairs.filter_map(|(own, referenced)| {
            let value = key.iter().nth(ends.key_columns.iter().position(|it| it == referenced)?)?;
            let referenced = &ends.referenced.item.columns()[*referenced];
            let named = if is_removed { referenced } else { &self.table.item.columns()[*own] };
            // Floats of either width are keys as they are.
            let typed = if named.ty == Type::Float4 { named } else { referenced };
            let is_collated = self.catalog.equality_of(referenced).is_some();
            Some((
                named.name.clone(),
                if is_collated { COLLATED.to_owned() } else { self.show(typed, value) },
            ))
        }));
        let (name, table, parent) = (&object.name, &self.table.name, &ends.referenced.name);
        if !is_removed {
            return self
                .bad_reference(name, format!("{key} is not present in table \"{parent}\"."));
        }
        let error = error!(
            FOREIGN_KEY_VIOLATION,
            "update or delete on table \"{parent}\" violates foreign key constraint \"{name}\" on table \"{table}\""
        );
        let detail = format!("{key} is still referenced from table \"{table}\".");
        self.located(error.with_detail(detail), Some(name))
    }

    pub fn mixed_nulls(&self, name: &str) -> Error {
        let detail = "MATCH FULL does not allow mixing of null and nonnull key values.";
        self.bad_reference(name, detail.to_owned())
    }

    fn bad_reference(&self, name: &str, detail: String) -> Error {
        let table = &self.table.name;
        let error = error!(
            FOREIGN_KEY_VIOLATION,
            "insert or update on table \"{table}\" violates foreign key constraint \"{name}\""
        );
        self.located(error.with_detail(detail), Some(name))
    }

    fn failing_row(&self, row: RowRef<'_>) -> String {
        let shown = self.table.item.columns().iter().zip(row.iter()).map(|(column, value)| {
            let text = self.show(column, value);
            match text.len() > SHOWN_BYTES {
                true => format!("{}...", &text[..text.floor_char_boundary(SHOWN_BYTES)]),
                false => text,
            }
        });
        format!("Failing row contains ({}).", shown.collect::<Vec<_>>().join(", "))
    }

    fn show(&self, column: &Column, value: Datum<'_>) -> String {
        if value.is_null() {
            return "null".to_owned();
        }
        let mut text = String::new();
        let written = codec::write_text(value, &column.ty, &self.statement.context(), &mut text);
        if written.is_ok() { text } else { "...".to_owned() }
    }

    pub fn located(&self, mut error: Error, constraint: Option<&str>) -> Error {
        error.schema = self.catalog.schema_of(self.table).map(|schema| schema.name.clone());
        error.table = Some(self.table.name.clone());
        error.constraint = constraint.map(str::to_owned);
        error
    }
}
