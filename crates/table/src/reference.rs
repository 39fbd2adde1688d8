//! Foreign keys: what a write notes on either side of one, and the actions that follow.
//!
//! A new reference locks its key, and needs no later check if that exists: whoever removes the key
//! waits for this transaction, and then finds the reference. Likewise for a removed key that nothing references.

use crate::by_row::Cascade;
use std::sync::Arc;

use freshet_catalog::{Action, Catalog, ForeignKey, Item, Object, Table};
use freshet_expr::{CastContext, Scalar};
use freshet_repr::{
    Arena, Datum, Error, LockMode, LockWait, ObjectId, Result, Row, RowRef, ShardId,
};

use crate::checks::{Cause, StatementChecks};
use crate::entries::Entries;
use crate::locks::RowMode;
use crate::partitions::leaves_with_key;
use crate::workspace::table_of;
use crate::writer::TableWriter;
use crate::{KeyedWriter, Workspace};

type Columns<'a> = Option<&'a [Datum<'a>]>;

/// Whether the foreign key checks, and acts on, the changes of the table's rows.
fn is_enforced(workspace: &Workspace<'_>, key: ObjectId, leaf: Option<&Table>) -> bool {
    !workspace.statement.is_replica()
        && leaf.is_none_or(|leaf| !leaf.options.suspended_keys.contains(&key))
}

/// What a foreign key joins.
pub struct Ends<'a> {
    pub referencing: &'a Object,
    pub referenced: &'a Object,
    /// The referenced columns, in the order of their key.
    pub key_columns: Vec<usize>,
    /// From a referenced row to its key.
    key: &'a [Scalar],
    /// The shard in which those columns are the key.
    pub key_shard: ShardId,
}

impl<'a> Ends<'a> {
    pub fn of(catalog: &'a Catalog, object: &Object, key: &ForeignKey) -> Result<Ends<'a>> {
        let find = || {
            let referenced = catalog.get(key.referenced_table)?;
            let table = referenced.item.table()?;
            let Item::UniqueKey(unique) = &catalog.get(key.referenced_key)?.item else {
                return None;
            };
            Some(Ends {
                referencing: catalog.get(object.parent?)?,
                referenced,
                key_columns: unique.collated_columns()?,
                key: &unique.key,
                key_shard: unique.durable.unwrap_or(table.durable).shard,
            })
        };
        find().ok_or_else(|| Error::internal("a foreign key has lost one of its ends"))
    }
}

/// A foreign key of the table that is written.
pub struct Referencing<'a> {
    pub key: &'a ForeignKey,
    ends: Ends<'a>,
    entries: Entries,
    pub writer: KeyedWriter<'a>,
    /// Finds referenced keys, unless the table references itself.
    parents: Option<KeyedWriter<'a>>,
}

impl<'a> Referencing<'a> {
    pub fn new(
        workspace: &'a Workspace<'a>,
        object: &Arc<Object>,
        key: &'a ForeignKey,
        table: &Table,
    ) -> Result<Referencing<'a>> {
        let ends = Ends::of(workspace.catalog, object, key)?;
        let is_own = object.parent == Some(key.referenced_table);
        Ok(Referencing {
            key,
            entries: Entries::new(object, table)?,
            writer: workspace.keyed(key.durable.shard)?,
            parents: (!is_own).then(|| workspace.keyed(ends.key_shard)).transpose()?,
            ends,
        })
    }

    /// `own` finds the referenced keys of a table that references itself. The entries follow the
    /// rows even while the key is suspended.
    pub fn change(
        &mut self,
        workspace: &Workspace<'_>,
        (old, new): (Columns<'_>, Columns<'_>),
        own: &mut KeyedWriter<'a>,
        leaf: Option<&Table>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        let is_enforced = is_enforced(workspace, self.entries.constraint.id, leaf);
        if let Some(new) = new.filter(|new| is_enforced && self.key.mixes_nulls(new)) {
            let row = self.entries.table_key_of(new);
            checks.add(self.entries.constraint.id, row.as_ref(), Cause::MixedNulls);
        }
        let entry = |row: Columns<'_>| row.map_or(Ok(None), |row| self.entries.of(row));
        let (old_entry, new_entry) = (entry(old)?, entry(new)?);
        if old_entry == new_entry {
            return Ok(());
        }
        if let Some(key) = new_entry.as_ref().map(|entry| self.entries.split(entry).0)
            && is_enforced
            // A row that only gets another key of its own locks too, or a removal could miss it.
            && !workspace.share_key(&self.ends, self.parents.as_mut().unwrap_or(own), key)?
            && old_entry.as_ref().is_none_or(|old| self.entries.split(old).0.iter().ne(key.iter()))
        {
            checks.add(self.entries.constraint.id, key, Cause::NewReference);
        }
        match (old, new_entry) {
            (None, Some(entry)) => self.writer.insert_unchecked(entry),
            (_, entry) => self.writer.replace(old_entry.as_ref().map(Row::as_ref), entry),
        }
    }
}

/// A foreign key that references the table that is written.
pub struct Referenced<'a> {
    ends: Ends<'a>,
    /// Finds references, unless the table references itself and so may be changing them.
    references: Option<KeyedWriter<'a>>,
    removal: Removal,
}

/// Referenced keys that one write has taken away, all by deleting or all by updating.
pub struct Removal {
    constraint: ObjectId,
    /// Each with what it has become.
    keys: Vec<(Row, Option<Row>)>,
}

impl Removal {
    /// Takes over the keys of one that is of its kind.
    pub(crate) fn absorb(&mut self, other: &mut Removal) -> bool {
        let kind = |it: &Removal| (it.constraint, it.keys.first().map(|(_, new)| new.is_some()));
        let is_alike = kind(self) == kind(other);
        if is_alike {
            self.keys.append(&mut other.keys);
        }
        is_alike
    }
}

impl<'a> Referenced<'a> {
    pub fn new(
        workspace: &'a Workspace<'a>,
        object: &Object,
        key: &ForeignKey,
    ) -> Result<Referenced<'a>> {
        let is_own = object.parent == Some(key.referenced_table);
        let references = (!is_own).then(|| workspace.keyed(key.durable.shard));
        Ok(Referenced {
            ends: Ends::of(workspace.catalog, object, key)?,
            references: references.transpose()?,
            removal: Removal { constraint: object.id, keys: Vec::new() },
        })
    }

    pub fn change(
        &mut self,
        workspace: &Workspace<'_>,
        (old, new): (&[Datum<'_>], Columns<'_>),
        leaf: Option<&Table>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        if !is_enforced(workspace, self.removal.constraint, leaf) {
            return Ok(());
        }
        let key_of =
            |row: &[Datum<'_>]| Row::pack(self.ends.key_columns.iter().map(|column| row[*column]));
        let (values, new) = (key_of(old), new.map(key_of));
        if new.as_ref() == Some(&values) || values.iter().any(|value| value.is_null()) {
            return Ok(());
        }
        // A reference is found by its collation's key, and a cascade gives it the new text.
        let arena = Arena::new();
        let parts =
            self.ends.key.iter().map(|part| part.eval(old, &arena, workspace.statement.context()));
        let old = Row::pack(parts.collect::<Result<Vec<_>>>()?);
        workspace.tables().lock_table(self.ends.referencing, LockMode::RowShare)?;
        // An action or a write that is still to come may bring references to this key.
        let is_last = checks.removals.is_empty() && !checks.has_several_writes;
        let references = self.references.as_mut().filter(|_| is_last);
        if references.map_or(Ok(1), |found| found.count(old.as_ref(), 1))? > 0 {
            checks.bytes += 2 * (size_of::<Row>() + old.bytes().len());
            self.removal.keys.push((old, new));
        }
        Ok(())
    }

    pub fn finish(self, checks: &mut StatementChecks) {
        checks.removals.extend(Some(self.removal).filter(|removal| !removal.keys.is_empty()));
    }
}

impl Workspace<'_> {
    /// Whether the referenced table has these values in its key. It then keeps them until the transaction ends.
    fn share_key(
        &self,
        ends: &Ends<'_>,
        parents: &mut KeyedWriter<'_>,
        values: RowRef<'_>,
    ) -> Result<bool> {
        let (tables, table) = (self.tables(), ends.referenced);
        tables.lock_table(table, LockMode::RowShare)?;
        // Its writers lock the row before its entry, and `FOR UPDATE` locks only the row.
        if ends.key_shard != table_of(table)?.durable.shard
            && let Some(entry) = parents.get(values)?
        {
            let parts = Vec::from_iter(ends.key_columns.iter().copied().map(Scalar::Column));
            for leaf in leaves_with_key(self.catalog, table, &parts, values) {
                let shard = tables.shard(table_of(leaf)?.durable.shard)?;
                let key = shard.key_prefix(entry.as_ref().split_at(parts.len()).1);
                self.locker.lock_row(shard.id, &key, RowMode::KeyShare, LockWait::Block)?;
            }
        }
        // As in PostgreSQL, a partitioned table is looked at anew even under `REPEATABLE READ`.
        Ok(parents.get_shared(values, table.item.partitioning().is_some())?.is_some())
    }

    /// Does what a foreign key asks for when keys have gone. All referencing rows are found before
    /// any is changed, so that keys can trade places. With `hands_over`, it leaves a table with triggers to the caller.
    pub(crate) fn act_on(
        &mut self,
        Removal { constraint, keys }: Removal,
        hands_over: bool,
        checks: &mut StatementChecks,
    ) -> Result<Option<Cascade>> {
        let gone = || Error::internal("a foreign key has gone in the middle of a statement");
        let object = self.catalog.get(constraint).ok_or_else(gone)?;
        let Item::ForeignKey(key) = &object.item else { return Err(gone()) };
        let is_update = keys.iter().any(|(_, new)| new.is_some());
        let action = if is_update { key.on_update } else { key.on_delete };
        if action == Action::NoAction {
            keys.iter().for_each(|(old, _)| checks.add(constraint, old.as_ref(), Cause::Removal));
        }
        let ends = Ends::of(self.catalog, object, key)?;
        let mut references = self.keyed(key.durable.shard)?;
        if action == Action::Restrict {
            for (old, _) in &keys {
                if references.count(old.as_ref(), 1)? > 0 {
                    self.note_violation(key.durable.shard, old.as_ref())?;
                    let violations = self.violations(ends.referencing);
                    return Err(violations.broken_reference(object, old.as_ref(), true));
                }
            }
        }
        if matches!(action, Action::NoAction | Action::Restrict) {
            return Ok(None);
        }
        let assignments = assignments(self.catalog, key, &ends, action, is_update)?;
        let handed = self
            .catalog
            .get(ends.referencing.id)
            .filter(|it| hands_over && self.catalog.has_triggers(it.id));
        let mut handed = handed.map(|table| Cascade {
            table: Arc::clone(table),
            assigned: assignments.iter().map(|it| it.0).collect(),
            rows: Vec::new(),
        });
        let mut writer = TableWriter::new(self, ends.referencing)?;
        let entries = Entries::new(object, writer.table)?;
        let mode = if assignments.is_empty() { RowMode::KeyWrite } else { RowMode::NoKeyUpdate };
        for (old, new) in &keys {
            let new_key: Vec<_> = new.iter().flat_map(Row::iter).collect();
            references.visit(old.as_ref(), &mut |entry| {
                self.statement.interrupt().check()?;
                let row =
                    writer.locked_row(entry.as_ref().split_at(key.key.len()).1, None, mode)?;
                // Its last holder may have deleted it, or made it reference another key.
                let Some(row) = row else { return Ok(true) };
                let referenced = entries.key_of(&Vec::from_iter(row.iter()))?;
                if referenced.is_none_or(|it| it.iter().ne(entry.iter().take(key.key.len()))) {
                    return Ok(true);
                }
                let mut changed = None;
                if !assignments.is_empty() {
                    let arena = Arena::new();
                    let mut values: Vec<_> = row.iter().take(writer.table.columns.len()).collect();
                    for (column, value) in &assignments {
                        values[*column] = value.eval(&new_key, &arena, self.statement.context())?;
                    }
                    changed = Some(Row::pack(values));
                }
                if let Some(cascade) = &mut handed {
                    checks.bytes += 2 * (size_of::<Row>() + row.bytes().len());
                    cascade.rows.push((row, changed));
                } else {
                    let changed = changed.map(|it| writer.complete(it)).transpose()?;
                    writer.replace(row.as_ref(), changed, checks)?;
                }
                writer.check_memory(checks).map(|()| true)
            })?;
        }
        drop(references);
        let overlays = writer.finish(checks)?;
        self.keep(overlays)?;
        // The default may be the very key that has gone. This check is never deferred.
        let mut defaulted = keys.iter().filter(|_| action == Action::SetDefault);
        if handed.is_some() {
            defaulted
                .by_ref()
                .for_each(|(old, _)| checks.add(constraint, old.as_ref(), Cause::Removal));
        }
        defaulted
            .try_for_each(|(old, _)| self.verify_reference((object, key), old.as_ref(), true))?;
        Ok(handed)
    }

    /// Ends a statement after which tables lack rows that were not deleted, so that no action applies.
    pub(crate) fn settle_without_actions(&mut self, mut checks: StatementChecks) -> Result<()> {
        for Removal { constraint, keys } in std::mem::take(&mut checks.removals) {
            if let Some(object) = self.catalog.get(constraint)
                && let Item::ForeignKey(key) = &object.item
            {
                let verify =
                    |(old, _): &(Row, _)| self.verify_reference((object, key), old.as_ref(), true);
                keys.iter().try_for_each(verify)?;
            }
        }
        self.settle(checks)
    }

    /// Fails if some row references `values`, and the referenced table lacks them.
    pub(crate) fn verify_reference(
        &self,
        (object, key): (&Object, &ForeignKey),
        values: RowRef<'_>,
        is_removed: bool,
    ) -> Result<()> {
        let ends = Ends::of(self.catalog, object, key)?;
        let mut parents = self.keyed(ends.key_shard)?;
        if self.share_key(&ends, &mut parents, values)?
            || self.keyed(key.durable.shard)?.count(values, 1)? == 0
        {
            return Ok(());
        }
        self.note_violation(ends.key_shard, values)?;
        self.note_violation(key.durable.shard, values)?;
        let violations = self.violations(ends.referencing);
        Err(violations.broken_reference(object, values, is_removed))
    }
}

/// What `action` sets in a referencing row, as expressions over the new key. Empty if it deletes.
fn assignments(
    catalog: &Catalog,
    key: &ForeignKey,
    ends: &Ends<'_>,
    action: Action,
    is_update: bool,
) -> Result<Vec<(usize, Scalar)>> {
    let (table, parent) = (table_of(ends.referencing)?, table_of(ends.referenced)?);
    if action == Action::Cascade {
        let follow = |(&column, referenced): (&usize, &usize)| {
            let part = Scalar::Column(ends.key_columns.iter().position(|it| it == referenced)?);
            let (from, to) = (&parent.columns[*referenced].ty, &table.columns[column]);
            Some((
                column,
                freshet_expr::cast(part, from, &to.ty, to.typmod, CastContext::Assignment)?,
            ))
        };
        let pairs = key.columns.iter().zip(&key.referenced_columns).filter(|_| is_update);
        let uncastable = || Error::unsupported("ON UPDATE CASCADE between these column types");
        return pairs.map(follow).collect::<Option<_>>().ok_or_else(uncastable);
    }
    let is_listed = !is_update && !key.set_on_delete.is_empty();
    let set = |&column: &usize| match action {
        Action::SetDefault => (column, catalog.default_of(table, column)),
        Action::SetNull | Action::Cascade | Action::NoAction | Action::Restrict => {
            (column, Scalar::null(table.columns[column].ty.clone()))
        }
    };
    Ok(if is_listed { &key.set_on_delete } else { &key.columns }.iter().map(set).collect())
}
