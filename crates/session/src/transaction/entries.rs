//! The rows of the shards that unique and foreign keys keep beside their table.

use freshet_catalog::{ForeignKey, Table, UniqueKey};
use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Result, Row, RowRef, TimeZone};

/// An entry is a row's key, then the key under which the table stores the row.
pub struct Entries<'a> {
    key: &'a [Scalar],
    predicate: Option<&'a Scalar>,
    keeps_nulls: bool,
    table_key: Vec<usize>,
    context: FixedContext,
}

impl<'a> Entries<'a> {
    pub fn unique(unique: &'a UniqueKey, table: &Table) -> Result<Entries<'a>> {
        Ok(Entries {
            key: &unique.key,
            predicate: unique.form.predicate.as_ref(),
            keeps_nulls: !unique.nulls_distinct,
            table_key: table.key_columns(),
            context: FixedContext { time_zone: TimeZone::parse(&unique.time_zone)? },
        })
    }

    pub fn foreign(foreign: &'a ForeignKey, table: &Table) -> Entries<'a> {
        let (table_key, context) = (table.key_columns(), FixedContext::default());
        Entries { key: &foreign.key, predicate: None, keeps_nulls: false, table_key, context }
    }

    /// `None` for a row that has no entry.
    pub fn key_of(&self, columns: &[Datum<'_>]) -> Result<Option<Row>> {
        let arena = Arena::new();
        if let Some(predicate) = self.predicate
            && predicate.eval(columns, &arena, &self.context)? != Datum::Bool(true)
        {
            return Ok(None);
        }
        let mut key = Row::default();
        for part in self.key {
            match part.eval(columns, &arena, &self.context)? {
                Datum::Null if !self.keeps_nulls => return Ok(None),
                value => key.push(value),
            }
        }
        Ok(Some(key))
    }

    /// `columns` are all that the table stores.
    pub fn of(&self, columns: &[Datum<'_>]) -> Result<Option<Row>> {
        let mut entry = self.key_of(columns)?;
        if let Some(entry) = &mut entry {
            entry.extend(self.table_key.iter().map(|column| columns[*column]));
        }
        Ok(entry)
    }

    pub fn table_key_of(&self, columns: &[Datum<'_>]) -> Row {
        Row::pack(self.table_key.iter().map(|column| columns[*column]))
    }

    /// The key, and the table's key.
    pub fn split<'e>(&self, entry: &'e Row) -> (RowRef<'e>, RowRef<'e>) {
        entry.as_ref().split_at(self.key.len())
    }
}
