//! Taking a table to its next version, within a transaction.

use std::collections::BTreeMap;

use freshet_catalog::{Object, is_mutable_generation};
use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Row};
use freshet_storage::{Descriptor, RowChange};

use crate::workspace::table_of;
use crate::{Overlay, TableScan, Workspace};

/// A rewrite stages its rows in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;
/// About what a row of a piece takes besides its bytes.
const ROW_BYTES: usize = 256;

impl Workspace<'_> {
    /// `object` is about to replace a table, with a new collection over its shard. To `rewrite` it,
    /// give the new row from the old one but for a new row id, and the name of the key that it is
    /// stored by. The statement must end with [`Workspace::establish_postponed`].
    pub fn revise(
        &mut self,
        object: &Object,
        descriptor: Descriptor,
        rewrite: Option<(&[Scalar], &str)>,
    ) -> Result<()> {
        let table = table_of(object)?;
        let mut old = self.tables().overlay(table.durable.shard)?;
        if old.has_changes() {
            // Rows in memory have the old columns. Once they are staged, storage converts them.
            self.stage(&mut old)?;
        }
        let mut new = old.clone();
        new.use_version(old.shard.version(descriptor));
        if table.partitioning.is_some() {
            // It cannot be read until its leaves have their new columns too.
            self.writes.postponed.get_or_insert_default();
        } else if let Some((values, key_name)) = rewrite {
            self.rewrite(object, (values, key_name), old, &mut new)?;
        }
        self.keep([new])
    }

    /// Deletes each row under the `old` version, and inserts what it becomes under the `new` one.
    /// To the readers of any version these are ordinary updates.
    fn rewrite(
        &self,
        object: &Object,
        (values, key_name): (&[Scalar], &str),
        old: Overlay,
        new: &mut Overlay,
    ) -> Result<()> {
        let (before, after, mut arena) = (old.shard.clone(), new.shard.clone(), Arena::new());
        self.rely_on_rows(&before);
        let (mut scan, mut is_done) = (TableScan::of(old), false);
        while !is_done {
            let (mut removed, mut added, mut bytes) = (Vec::new(), BTreeMap::new(), 0);
            let mut staged = self.server.storage().probe(new.read_at(new.time));
            while bytes < PIECE_BYTES && !is_done {
                self.statement.interrupt().check()?;
                let page = scan.next_page()?;
                is_done = page.is_none();
                for (row, _) in page.into_iter().flatten() {
                    arena.reset();
                    let converted = self.convert(object, values, &row, &arena)?;
                    freshet_repr::memory::check()?;
                    let key = after.key_of(converted.as_ref(), false);
                    if added.contains_key(&key) || staged.get(&after, &key)?.is_some() {
                        return Err(self
                            .violations(object)
                            .repeated_key(key_name, converted.as_ref()));
                    }
                    bytes += ROW_BYTES + row.bytes().len() + converted.bytes().len();
                    added.insert(key, converted);
                    let key = before.key_of(row.as_ref(), false);
                    removed.push(RowChange { key, old: Some(row), new: None });
                }
            }
            let added =
                added.into_iter().map(|(key, row)| RowChange { key, old: None, new: Some(row) });
            new.stage_changes(&before, self.server.new_stamp(), removed)?;
            new.stage_changes(&after, self.server.new_stamp(), added.collect())?;
        }
        Ok(())
    }

    fn convert(&self, object: &Object, values: &[Scalar], old: &Row, arena: &Arena) -> Result<Row> {
        let (table, old, mut new) = (table_of(object)?, Vec::from_iter(old.iter()), Row::default());
        for (index, value) in values.iter().enumerate() {
            let is_generated = index < table.columns.len() && table.is_generated(index);
            let value = match is_generated && is_mutable_generation(value) {
                true => value.eval(&old, arena, &FixedContext::default())?,
                false => value.eval(&old, arena, self.statement.context())?,
            };
            if let Some(column) =
                table.columns.get(index).filter(|it| value.is_null() && !it.nullable)
            {
                return Err(self.violations(object).null_values(column));
            }
            new.push(value);
        }
        if values.len() < table.arity() {
            new.push(Datum::Int(self.server.new_row_id()?));
        }
        Ok(new)
    }

    pub fn require_domain(&self, table: ObjectId, column: usize) -> Result<()> {
        let object = self.catalog.get(table).ok_or_else(|| Error::internal("a table has gone"))?;
        let Some(guard) = self.catalog.domain_guard(&object.item.columns()[column]) else {
            return Ok(());
        };
        self.for_each_row(object, |row| {
            guard.eval(&[row[column]], &Arena::new(), self.statement.context()).map(drop)
        })
    }

    /// Fails if a row has NULL in a column that has just become `NOT NULL`. Each leaf of a
    /// partitioned table is asked for itself.
    pub fn require_values(&self, table: ObjectId, column: usize) -> Result<()> {
        let object = self.catalog.get(table).ok_or_else(|| Error::internal("a table has gone"))?;
        let table = table_of(object)?;
        if table.partitioning.is_some() {
            return Ok(());
        }
        self.for_each_row(object, |row| match row[column].is_null() {
            true => Err(self.violations(object).null_values(&table.columns[column])),
            false => Ok(()),
        })
    }
}
