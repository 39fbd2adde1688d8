//! Foreign keys: what a write notes on either side of one, and the actions that follow.
//!
//! A new reference whose key exists needs no later check, since whatever removes that key finds the
//! reference. Likewise for a removed key that nothing references.

use freshet_catalog::{Action, Catalog, ForeignKey, Item, Object, Table};
use freshet_expr::{CastContext, Scalar};
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Row, RowRef, ShardId};

use super::aftermath::{Aftermath, Cause};
use super::entries::Entries;
use super::keyed::KeyedWriter;
use super::write::{TableWriter, table_of};
use super::{Surroundings, Transaction};

type Columns<'a> = Option<&'a [Datum<'a>]>;

/// Whether the foreign key checks, and acts on, the changes of the table's rows.
fn is_enforced(key: ObjectId, leaf: Option<&Table>) -> bool {
    leaf.is_none_or(|leaf| !leaf.options.suspended_keys.contains(&key))
}

/// What a foreign key joins.
pub(super) struct Ends<'a> {
    pub referencing: &'a Object,
    pub referenced: &'a Object,
    /// The referenced columns, in the order of their key.
    pub key_columns: Vec<usize>,
    /// The shard in which those columns are the key.
    pub key_shard: ShardId,
}

impl<'a> Ends<'a> {
    pub fn of(catalog: &'a Catalog, object: &Object, key: &ForeignKey) -> Result<Ends<'a>> {
        let find = || {
            let referenced = catalog.get(key.referenced_table)?;
            let (Item::Table(table), Item::UniqueKey(unique)) =
                (&referenced.item, &catalog.get(key.referenced_key)?.item)
            else {
                return None;
            };
            Some(Ends {
                referencing: catalog.get(object.parent?)?,
                referenced,
                key_columns: unique.plain_columns()?,
                key_shard: unique.durable.unwrap_or(table.durable).shard,
            })
        };
        find().ok_or_else(|| Error::internal("a foreign key has lost one of its ends"))
    }
}

/// A foreign key of the table that is written.
pub(super) struct Referencing<'a> {
    object: &'a Object,
    pub key: &'a ForeignKey,
    pub entries: Entries<'a>,
    pub writer: KeyedWriter<'a>,
    /// Finds referenced keys, unless the table references itself.
    parents: Option<KeyedWriter<'a>>,
}

impl<'a> Referencing<'a> {
    pub fn new(
        transaction: &'a Transaction,
        object: &'a Object,
        key: &'a ForeignKey,
        table: &Table,
    ) -> Result<Referencing<'a>> {
        let shard = Ends::of(transaction.catalog(), object, key)?.key_shard;
        let is_own = object.parent == Some(key.referenced_table);
        Ok(Referencing {
            object,
            key,
            entries: Entries::foreign(key, table),
            writer: KeyedWriter::new(transaction, key.durable.shard)?,
            parents: (!is_own).then(|| KeyedWriter::new(transaction, shard)).transpose()?,
        })
    }

    /// `own` finds the referenced keys of a table that references itself. The entries follow the
    /// rows even while the key is suspended.
    pub fn change(
        &mut self,
        (old, new): (Columns<'_>, Columns<'_>),
        own: &mut KeyedWriter<'a>,
        leaf: Option<&Table>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        let is_enforced = is_enforced(self.object.id, leaf);
        if let Some(new) = new.filter(|new| is_enforced && self.key.mixes_nulls(new)) {
            let row = self.entries.table_key_of(new);
            aftermath.doubt(self.object.id, row.as_ref(), Cause::MixedNulls);
        }
        let entry = |row: Columns<'_>| row.map_or(Ok(None), |row| self.entries.of(row));
        let (old_entry, new_entry) = (entry(old)?, entry(new)?);
        if old_entry == new_entry {
            return Ok(());
        }
        if let Some(key) = new_entry.as_ref().map(|entry| self.entries.split(entry).0)
            && is_enforced
            && old_entry.as_ref().is_none_or(|old| self.entries.split(old).0.iter().ne(key.iter()))
            && !self.parents.as_mut().unwrap_or(own).has(key)?
        {
            aftermath.doubt(self.object.id, key, Cause::NewReference);
        }
        match (old, new_entry) {
            (None, Some(entry)) => self.writer.insert_unchecked(entry),
            (_, entry) => self.writer.replace(old_entry.as_ref().map(Row::as_ref), entry),
        }
    }
}

/// A foreign key that references the table that is written.
pub(super) struct Referenced<'a> {
    columns: Vec<usize>,
    /// Finds references, unless the table references itself and so may be changing them.
    references: Option<KeyedWriter<'a>>,
    removal: Removal,
}

/// Referenced keys that one write has taken away, all by deleting or all by updating.
pub(super) struct Removal {
    constraint: ObjectId,
    /// Each with what it has become.
    keys: Vec<(Row, Option<Row>)>,
}

impl<'a> Referenced<'a> {
    pub fn new(
        transaction: &'a Transaction,
        object: &Object,
        key: &ForeignKey,
    ) -> Result<Referenced<'a>> {
        let is_own = object.parent == Some(key.referenced_table);
        let references = (!is_own).then(|| KeyedWriter::new(transaction, key.durable.shard));
        Ok(Referenced {
            columns: Ends::of(transaction.catalog(), object, key)?.key_columns,
            references: references.transpose()?,
            removal: Removal { constraint: object.id, keys: Vec::new() },
        })
    }

    pub fn change(
        &mut self,
        old: &[Datum<'_>],
        new: Columns<'_>,
        leaf: Option<&Table>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        if !is_enforced(self.removal.constraint, leaf) {
            return Ok(());
        }
        let key_of = |row: &[Datum<'_>]| Row::pack(self.columns.iter().map(|column| row[*column]));
        let (old, new) = (key_of(old), new.map(key_of));
        if new.as_ref() == Some(&old) || old.iter().any(|value| value.is_null()) {
            return Ok(());
        }
        // An action or a write that is still to come may bring references to this key.
        let is_last = aftermath.removals.is_empty() && !aftermath.has_several_writes;
        let references = self.references.as_ref().filter(|_| is_last);
        if references.map_or(Ok(1), |found| found.count(old.as_ref(), 1))? > 0 {
            aftermath.bytes += 2 * (size_of::<Row>() + old.bytes().len());
            self.removal.keys.push((old, new));
        }
        Ok(())
    }

    pub fn finish(self, aftermath: &mut Aftermath) {
        aftermath.removals.extend(Some(self.removal).filter(|removal| !removal.keys.is_empty()));
    }
}

impl Transaction {
    /// Does what a foreign key asks for when keys have gone. All referencing rows are found before
    /// any is changed, so that keys can trade places.
    pub(super) fn act_on(
        &mut self,
        Removal { constraint, keys }: Removal,
        aftermath: &mut Aftermath,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let object = self.catalog().get(constraint).cloned();
        let Some(object @ Object { item: Item::ForeignKey(key), .. }) = object.as_deref() else {
            return Err(Error::internal("a foreign key has gone in the middle of a statement"));
        };
        let is_update = keys.iter().any(|(_, new)| new.is_some());
        let action = if is_update { key.on_update } else { key.on_delete };
        if action == Action::NoAction {
            keys.iter()
                .for_each(|(old, _)| aftermath.doubt(constraint, old.as_ref(), Cause::Removal));
        }
        let ends = Ends::of(self.catalog(), object, key)?;
        let references = KeyedWriter::new(self, key.durable.shard)?;
        if action == Action::Restrict {
            for (old, _) in &keys {
                if references.count(old.as_ref(), 1)? > 0 {
                    let violations = self.violations(ends.referencing, surroundings);
                    return Err(violations.broken_reference(object, old.as_ref(), true));
                }
            }
        }
        if matches!(action, Action::NoAction | Action::Restrict) {
            return Ok(());
        }
        let assignments = assignments(key, &ends, action, is_update)?;
        let mut writer = TableWriter::new(self, ends.referencing, surroundings)?;
        for (old, new) in &keys {
            let new_key: Vec<_> = new.iter().flat_map(Row::iter).collect();
            references.visit(old.as_ref(), &mut |entry| {
                surroundings.interrupt.check()?;
                let row = writer.rows.get(entry.as_ref().split_at(key.key.len()).1)?;
                let row = row.ok_or_else(|| Error::internal("a reference has no row"))?;
                let mut changed = None;
                if !assignments.is_empty() {
                    let arena = Arena::new();
                    let mut values: Vec<_> = row.iter().take(writer.table.columns.len()).collect();
                    for (column, value) in &assignments {
                        values[*column] = value.eval(&new_key, &arena, &*surroundings.context)?;
                    }
                    changed = Some(writer.complete(Row::pack(values))?);
                }
                writer.replace(row.as_ref(), changed, aftermath)?;
                writer.check_memory(aftermath).map(|()| true)
            })?;
        }
        drop(references);
        let overlays = writer.finish(aftermath)?;
        self.keep(overlays)?;
        // The default may be the very key that has gone. This check is never deferred.
        let mut defaulted = keys.iter().filter(|_| action == Action::SetDefault);
        defaulted.try_for_each(|(old, _)| {
            self.verify_reference((object, key), old.as_ref(), true, surroundings)
        })
    }

    /// Fails if one of the keys is still referenced.
    pub(super) fn refuse_removal(
        &self,
        removal: &Removal,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let Some(object @ Object { item: Item::ForeignKey(key), .. }) =
            self.catalog().get(removal.constraint).map(|it| &**it)
        else {
            return Ok(());
        };
        removal.keys.iter().try_for_each(|(old, _)| {
            self.verify_reference((object, key), old.as_ref(), true, surroundings)
        })
    }

    /// Fails if some row references `values`, and the referenced table lacks them.
    pub(super) fn verify_reference(
        &self,
        (object, key): (&Object, &ForeignKey),
        values: RowRef<'_>,
        is_removed: bool,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let ends = Ends::of(self.catalog(), object, key)?;
        if KeyedWriter::new(self, ends.key_shard)?.has(values)?
            || KeyedWriter::new(self, key.durable.shard)?.count(values, 1)? == 0
        {
            return Ok(());
        }
        let violations = self.violations(ends.referencing, surroundings);
        Err(violations.broken_reference(object, values, is_removed))
    }
}

/// What `action` sets in a referencing row, as expressions over the new key. Empty if it deletes.
fn assignments(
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
        Action::SetDefault => (column, table.default_of(column)),
        _ => (column, Scalar::null(table.columns[column].ty.clone())),
    };
    Ok(if is_listed { &key.set_on_delete } else { &key.columns }.iter().map(set).collect())
}
