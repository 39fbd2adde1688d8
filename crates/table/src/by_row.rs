//! Writing single rows, between which triggers and functions run statements of their own.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_repr::{Error, LockWait, ObjectId, Result, Row, RowRef, Time};

use crate::checks::StatementChecks;
use crate::partitions::PartitionTree;
use crate::row_lock::Locked;
use crate::upsert::{Conflict, Upsert};
use crate::workspace::Workspace;
use crate::writer::TableWriter;

/// What has become of a row since a statement read it.
pub enum Version {
    Same,
    /// The statement has changed it.
    Written,
    /// A statement in one of its triggers or functions has.
    Nested,
    /// Another transaction has. `None` if it has gone.
    Concurrent(Option<Row>),
}

/// What a foreign key asks of a table that has triggers.
pub struct Cascade {
    pub table: Arc<Object>,
    /// Empty if it deletes.
    pub assigned: Vec<usize>,
    /// Each as it is stored, locked, with its new visible columns.
    pub rows: Vec<(Row, Option<Row>)>,
}

impl Workspace<'_> {
    /// Locks a stored row that was read at the time `since`, and is to be replaced.
    pub fn lock_version(
        &self,
        table: &Object,
        (old, new): (RowRef<'_>, Option<RowRef<'_>>),
        since: Time,
        checks: &StatementChecks,
    ) -> Result<Version> {
        let (writer, tables) = (TableWriter::new(self, table)?, self.tables());
        let is_same =
            |found: &Option<Row>| found.as_ref().is_some_and(|it| it.bytes() == old.bytes());
        if writer.was_written(old, checks) {
            return Ok(Version::Written);
        } else if !is_same(&tables.version_at(table, old, Some(since))?) {
            return Ok(Version::Nested);
        }
        Ok(match tables.lock_row(table, old, writer.mode_for(old, new), LockWait::Block)? {
            // A nested statement has moved the snapshot.
            Locked::Same if tables.time > since => match tables.version_at(table, old, None)? {
                newest if is_same(&newest) => Version::Same,
                newest => Version::Concurrent(newest),
            },
            Locked::Same => Version::Same,
            Locked::Changed(newest) => Version::Concurrent(Some(newest)),
            Locked::Gone | Locked::Passed => Version::Concurrent(None),
        })
    }

    pub fn is_newest(&self, table: &Object, row: RowRef<'_>) -> Result<bool> {
        Ok(self.tables().version_at(table, row, None)?.is_some_and(|it| it.bytes() == row.bytes()))
    }

    /// The partition that these visible columns belong in.
    pub fn leaf_for(&self, table: &Object, row: &Row) -> Result<Arc<Object>> {
        let leaf =
            PartitionTree::new(self, table, None).holders(&Vec::from_iter(row.iter()))?[0].id;
        self.catalog.get(leaf).cloned().ok_or_else(|| Error::internal("a partition has gone"))
    }

    pub fn with_generated(&self, table: &Object, row: Row) -> Result<Row> {
        match table.item.table().and_then(|it| it.generated_columns().next()) {
            Some(_) => TableWriter::alone(self, table)?.generate(row),
            None => Ok(row),
        }
    }

    pub fn outside_view(
        &self,
        table: &Object,
        error: freshet_repr::Error,
        row: &Row,
    ) -> freshet_repr::Error {
        self.violations(table).outside_view(error, row.as_ref())
    }

    /// For `ON CONFLICT`, with its arbiters and whether it has a target and an update. Also returns the row complete.
    pub fn find_conflict(
        &self,
        table: &Object,
        proposed: Row,
        (arbiters, has_target, updates): (&[ObjectId], bool, bool),
        checks: &StatementChecks,
    ) -> Result<(Row, Conflict)> {
        let writer = &mut TableWriter::new(self, table)?;
        let proposed = writer.complete(proposed)?;
        let conflict = Upsert { arbiters, has_target, update: None }
            .find(writer, &proposed, updates, checks)?;
        Ok((proposed, conflict))
    }

    /// `old` is stored and locked. Returns the new row, complete.
    pub fn write_row(
        &mut self,
        table: &Object,
        (old, new): (Option<RowRef<'_>>, Option<Row>),
        notes_rows: bool,
        checks: &mut StatementChecks,
    ) -> Result<Option<Row>> {
        let mut writer = TableWriter::new(self, table)?;
        writer.notes_rows = notes_rows;
        // A later row, or a trigger, may bring references to a key that this one loses.
        let has_several_writes = std::mem::replace(&mut checks.has_several_writes, true);
        let new = new.map(|new| writer.complete(new)).transpose()?;
        match (old, new.clone()) {
            (Some(old), new) => writer.replace(old, new, checks)?,
            (None, new) => new.map_or(Ok(()), |new| writer.insert(new, checks))?,
        }
        writer.check_memory(checks)?;
        let overlays = writer.finish(checks)?;
        checks.has_several_writes = has_several_writes;
        self.keep(overlays).map(|()| new)
    }

    /// Runs the actions of foreign keys, up to one on a table with triggers. That is left to the caller.
    pub fn next_cascade(&mut self, checks: &mut StatementChecks) -> Result<Option<Cascade>> {
        while let Some(mut removal) = checks.removals.pop_front() {
            // Keys that have gone one by one may still trade places.
            checks.removals.retain_mut(|later| !removal.absorb(later));
            if let Some(cascade) = self.act_on(removal, true, checks)? {
                return Ok(Some(cascade));
            }
        }
        Ok(None)
    }
}
