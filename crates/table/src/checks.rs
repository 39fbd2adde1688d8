//! What writes leave for the end of their statement, or of their transaction.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use freshet_catalog::{Item, Object, Timing};
use freshet_repr::{Error, ObjectId, Result, Row, RowRef, ShardId, bail};

use crate::Workspace;
use crate::entries::Entries;
use crate::indexed::IndexWriter;
use crate::locks::RowMode;
use crate::reference::{Ends, Removal};
use crate::workspace::table_of;
use crate::writer::TableWriter;

#[derive(Default)]
pub struct StatementChecks {
    pub(crate) removals: VecDeque<Removal>,
    pending: Vec<PendingCheck>,
    /// The stored keys of the rows that were written, in tables where a row could come up again.
    written: HashSet<(ShardId, Vec<u8>)>,
    pub(crate) bytes: usize,
    pub has_several_writes: bool,
}

/// A key under which a constraint may be violated.
#[derive(Clone)]
struct PendingCheck {
    constraint: ObjectId,
    key: Row,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    NewReference,
    Removal,

    Duplicate,
    /// Under an exclusion constraint. The key is a whole entry.
    Collision,
    /// Under `MATCH FULL`. The key is the one by which the table stores the row.
    MixedNulls,
}

/// The checks that wait for the commit, and what `SET CONSTRAINTS` has said.
#[derive(Clone, Default)]
pub struct DeferredChecks {
    pending: imbl::Vector<PendingCheck>,
    bytes: usize,
    all: Option<bool>,
    named: imbl::OrdMap<ObjectId, bool>,
    /// How often `SET CONSTRAINTS` has run. In between, checks are only added.
    revision: u64,
}

pub enum DeferredUndo {
    /// To this many checks of this size.
    Truncate(usize, usize),
    Restore(Box<DeferredChecks>),
}

impl DeferredChecks {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn defers(&self, constraint: &Object) -> bool {
        let (timing, wish) =
            (constraint.item.timing(), self.named.get(&constraint.id).copied().or(self.all));
        timing != Timing::NotDeferrable && wish.unwrap_or(timing == Timing::InitiallyDeferred)
    }

    pub fn undo_from(&self, later: &DeferredChecks) -> DeferredUndo {
        match self.revision == later.revision {
            true => DeferredUndo::Truncate(self.pending.len(), self.bytes),
            false => DeferredUndo::Restore(Box::new(self.clone())),
        }
    }

    pub fn undo(&mut self, undo: DeferredUndo) {
        match undo {
            DeferredUndo::Truncate(count, bytes) => {
                (count..self.pending.len()).for_each(|_| _ = self.pending.pop_back());
                self.bytes = bytes;
            }
            DeferredUndo::Restore(earlier) => *self = *earlier,
        }
    }
}

impl PendingCheck {
    fn size(&self) -> usize {
        size_of::<PendingCheck>() + self.key.bytes().len()
    }
}

impl StatementChecks {
    pub(crate) fn add(&mut self, constraint: ObjectId, key: RowRef<'_>, cause: Cause) {
        let check = PendingCheck { constraint, key: key.to_row(), cause };
        self.bytes += check.size();
        self.pending.push(check);
    }

    pub(crate) fn note_written(&mut self, table: ShardId, key: Vec<u8>) {
        let size = 2 * size_of::<(ShardId, Vec<u8>)>() + key.len();
        self.bytes += if self.written.insert((table, key)) { size } else { 0 };
    }

    pub(crate) fn was_written(&self, table: ShardId, key: Vec<u8>) -> bool {
        self.written.contains(&(table, key))
    }
}

impl Workspace<'_> {
    /// Ends a statement: runs the actions of foreign keys, and then the checks that are due.
    pub fn settle(&mut self, mut checks: StatementChecks) -> Result<()> {
        while let Some(removal) = checks.removals.pop_front() {
            self.act_on(removal, false, &mut checks)?;
        }
        // A key that is gone explains a new reference to it, so that is what the error names.
        checks.pending.sort_by_key(|check| check.cause != Cause::Removal);
        checks.pending.into_iter().try_for_each(|check| self.resolve(check))
    }

    /// Fails if a deferred check is about the table. Its key would not outlast a rewrite.
    pub fn require_settled(&self, table: &Object) -> Result<()> {
        let is_about_it = |constraint: &Arc<Object>| {
            constraint.depends_on.contains(&table.id) || constraint.parent == Some(table.id)
        };
        let mut pending = self.writes.deferred.pending.iter();
        if pending.any(|check| self.catalog.get(check.constraint).is_some_and(is_about_it)) {
            bail!(
                OBJECT_IN_USE,
                "cannot ALTER TABLE \"{}\" because it has pending trigger events",
                table.name
            );
        }
        Ok(())
    }

    /// `None` is all constraints. The checks that this makes immediate are done at once.
    pub fn set_constraints(&mut self, named: Option<&[ObjectId]>, is_deferred: bool) -> Result<()> {
        let deferred = &mut self.writes.deferred;
        match named {
            Some(named) => deferred.named.extend(named.iter().map(|id| (*id, is_deferred))),
            None => (deferred.all, deferred.named) = (Some(is_deferred), Default::default()),
        }
        (deferred.bytes, deferred.revision) = (0, deferred.revision + 1);
        let pending = std::mem::take(&mut deferred.pending);
        pending.into_iter().try_for_each(|check| self.resolve(check))
    }

    /// An error tells of the entries that start with `values`, and a savepoint lets the transaction go on.
    pub(crate) fn note_violation(&self, shard: ShardId, values: RowRef<'_>) -> Result<()> {
        let mut entries = self.keyed(shard)?;
        let shard = Arc::clone(entries.shard());
        let mut keys = vec![shard.key_prefix(values)];
        entries.visit(values, &mut |entry| {
            keys.push(shard.key_of(entry.as_ref(), false));
            Ok(keys.len() <= 2)
        })?;
        let tables = self.tables();
        if !tables.is_private(shard.id) {
            let mut reads = tables.reads.borrow_mut();
            keys.into_iter().for_each(|key| reads.table(&shard, tables.time).add_key(key));
        }
        Ok(())
    }

    fn resolve(&mut self, check: PendingCheck) -> Result<()> {
        self.statement.interrupt().check()?;
        let deferred = &mut self.writes.deferred;
        if !self.catalog.get(check.constraint).is_some_and(|it| deferred.defers(it)) {
            return self.verify(&check);
        }
        deferred.bytes += check.size();
        deferred.pending.push_back(check);
        let bytes = deferred.bytes;
        self.check_memory(bytes)
    }

    fn verify(&self, PendingCheck { constraint, key, cause }: &PendingCheck) -> Result<()> {
        let (catalog, key) = (self.catalog, key.as_ref());
        // The transaction may have dropped it since.
        let Some(object) = catalog.get(*constraint) else { return Ok(()) };
        match (cause, &object.item) {
            (Cause::MixedNulls, Item::ForeignKey(foreign)) => {
                let table = Ends::of(catalog, object, foreign)?.referencing;
                let row =
                    TableWriter::new(self, table)?.locked_row(key, None, RowMode::KeyShare)?;
                if row.is_some_and(|row| foreign.mixes_nulls(&Vec::from_iter(row.iter()))) {
                    return Err(self.violations(table).mixed_nulls(&object.name));
                }
            }
            (Cause::NewReference | Cause::Removal, Item::ForeignKey(foreign)) => {
                self.verify_reference((object, foreign), key, *cause == Cause::Removal)?
            }
            (Cause::Duplicate, Item::UniqueKey(unique)) => {
                if let Some((table, durable)) = catalog.owner_of(unique.on).zip(unique.durable)
                    && self.keyed(durable.shard)?.count(key, 2)? > 1
                {
                    self.note_violation(durable.shard, key)?;
                    return Err(self.violations(table).duplicate_key(object, key, false));
                }
            }

            (Cause::Collision, Item::UniqueKey(unique)) => {
                let Some((table, durable)) = catalog.owner_of(unique.on).zip(unique.durable) else {
                    return Ok(());
                };
                let entries = Entries::new(object, table_of(table)?)?;
                let mut index = IndexWriter { entries, writer: self.keyed(durable.shard)? };
                // The row may have changed again since.
                if index.writer.get(key)?.is_some() {
                    self.violations(table).refuse(index.collision(key)?, false)?;
                }
            }
            (_, other) => {
                return Err(Error::internal(format!("a check is about a {}", other.kind())));
            }
        }
        Ok(())
    }
}
