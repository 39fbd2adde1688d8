//! Taking a table to its next version, within a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_bind::Rewrite;
use freshet_catalog::{Object, Operation, is_mutable_generation};
use freshet_coordinator::descriptor;
use freshet_expr::{FixedContext, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Row};
use freshet_storage::{RowChange, Shard};

use super::overlay::Overlay;
use super::write::table_of;
use super::{Surroundings, Transaction};

/// A rewrite stages its rows in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;
/// About what a row of a piece takes besides its bytes.
const ROW_BYTES: usize = 256;

impl Transaction {
    /// `object` has a new collection over the shard of the table whose id it has.
    pub fn revise_table(
        &mut self,
        object: &Arc<Object>,
        rewrite: Option<Rewrite>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let id = table_of(object)?.durable.shard;
        let mut overlay = self.private.overlay(id, &self.snapshot)?;
        if overlay.has_changes() {
            // Rows in memory have the old columns. Once they are staged, storage converts them.
            let mut reads = self.reads.borrow_mut();
            let read = reads.table(&overlay.shard, &self.snapshot);
            overlay.stage(self.coordinator.new_stamp(), read)?;
        }
        let next = overlay.shard.version(descriptor(&object.item));
        let old = std::mem::replace(&mut overlay.shard, next);
        if let Some(rewrite) = rewrite {
            self.rewrite(object, &rewrite, &old, &mut overlay, surroundings)?;
        }
        self.alter_catalog(vec![Operation::Replace(Arc::clone(object))], surroundings)?;
        self.private.tables.insert(id, overlay);
        Ok(())
    }

    /// Deletes each row under the `old` version, and inserts what it becomes under the overlay's.
    /// To the readers of any version these are ordinary updates.
    fn rewrite(
        &self,
        object: &Object,
        rewrite: &Rewrite,
        old: &Arc<Shard>,
        overlay: &mut Overlay,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let (new, mut arena) = (Arc::clone(&overlay.shard), Arena::new());
        let mut rows = self.query(rewrite.rows.clone(), None, surroundings)?.peekable();
        while rows.peek().is_some() {
            let (mut removed, mut added, mut bytes) = (Vec::new(), BTreeMap::new(), 0);
            let mut staged = new.probe(overlay.read_at(self.time()));
            while let Some(row) = rows.next_if(|_| bytes < PIECE_BYTES) {
                let (row, _) = row?;
                arena.reset();
                let converted =
                    self.convert(object, &rewrite.values, &row, &arena, surroundings)?;
                let key = new.key_of(converted.as_ref(), false);
                if added.contains_key(&key) || staged.get(&key)?.is_some() {
                    let violations = self.violations(object, surroundings);
                    return Err(violations.repeated_key(&rewrite.key_name, converted.as_ref()));
                }
                bytes += ROW_BYTES + row.bytes().len() + converted.bytes().len();
                added.insert(key, converted);
                let key = old.key_of(row.as_ref(), false);
                removed.push(RowChange { key, old: Some(row), new: None });
            }
            let added =
                added.into_iter().map(|(key, row)| RowChange { key, old: None, new: Some(row) });
            overlay.stage_changes(old, self.coordinator.new_stamp(), removed)?;
            overlay.stage_changes(&new, self.coordinator.new_stamp(), added.collect())?;
        }
        Ok(())
    }

    fn convert(
        &self,
        object: &Object,
        values: &[Scalar],
        old: &Row,
        arena: &Arena,
        surroundings: &Surroundings,
    ) -> Result<Row> {
        let (table, old, mut new) = (table_of(object)?, Vec::from_iter(old.iter()), Row::default());
        for (index, value) in values.iter().enumerate() {
            let is_generated = index < table.columns.len() && table.is_generated(index);
            let value = match is_generated && is_mutable_generation(value) {
                true => value.eval(&old, arena, &FixedContext::default())?,
                false => value.eval(&old, arena, &*surroundings.context)?,
            };
            if let Some(column) =
                table.columns.get(index).filter(|it| value.is_null() && !it.nullable)
            {
                return Err(self.violations(object, surroundings).null_values(column));
            }
            new.push(value);
        }
        if values.len() < table.arity() {
            new.push(Datum::Int(self.coordinator.new_row_id()?));
        }
        Ok(new)
    }

    /// Fails if a row has NULL in a column that has just become `NOT NULL`.
    pub fn require_values(
        &self,
        table: ObjectId,
        column: usize,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let object =
            self.catalog().get(table).ok_or_else(|| Error::internal("a table has gone"))?;
        let table = table_of(object)?;
        let all = Relation::Get { collection: table.collection, arity: table.arity() };
        // The optimizer would believe the constraint.
        let mut nulls =
            self.query(all.filter([Scalar::Column(column).is_null()]), None, surroundings)?;
        match nulls.next().transpose()? {
            Some(_) => {
                Err(self.violations(object, surroundings).null_values(&table.columns[column]))
            }
            None => Ok(()),
        }
    }
}
