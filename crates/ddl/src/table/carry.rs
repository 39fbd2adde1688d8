//! Carrying a table's indexes, constraints and sequences over to its next version.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{ForeignKey, Index, IndexForm, Item, Object, Operation, Table, UniqueKey};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result};
use freshet_syntax::parse_expression;

use crate::draft::Draft;
use crate::index::{check_immutable, check_key, indexes_of, part_name};
use crate::pinned_plan::index_plan;
use crate::table::constraint::foreign_key::comparable;
use crate::table::revision::{Revision, any_table};

/// An object that belongs to the table, as it was.
pub struct Attached {
    object: Arc<Object>,
    /// Whether it is dropped and created again, which fills its shard and checks the rows.
    is_rebuilt: bool,
}

/// The columns of `table` that an index, constraint or sequence mentions.
pub fn columns_in(object: &Object, table: ObjectId) -> BTreeSet<usize> {
    match &object.item {
        Item::Index(Index { key, form, .. }) | Item::UniqueKey(UniqueKey { key, form, .. }) => {
            let read = key.iter().chain(&form.predicate).flat_map(Scalar::support);
            read.chain(form.include.iter().copied()).collect()
        }
        Item::Check(check) => check.condition.support(),
        Item::ForeignKey(key) => {
            let own = key.columns.iter().filter(|_| object.parent == Some(table));
            let referenced =
                key.referenced_columns.iter().filter(|_| key.referenced_table == table);
            own.chain(referenced).copied().collect()
        }
        Item::Sequence(sequence) => sequence.owner.iter().map(|owner| owner.column).collect(),
        _ => BTreeSet::new(),
    }
}

/// Its indexes and constraints, the foreign keys to it, and its sequences. Keys come before the
/// foreign keys that need them.
pub fn attached_objects(draft: &mut Draft<'_>, table: &Object) -> Vec<Arc<Object>> {
    let mut objects = indexes_of(draft, table);
    objects.extend(draft.catalog.attachments(table.id).cloned());
    objects
}

/// Drops what has to be built again.
pub fn drop_rebuilt(draft: &mut Draft<'_>, revision: &Revision) -> Result<Vec<Attached>> {
    let (id, mut attached) = (revision.old.id, Vec::<Attached>::new());
    let moves_rows = revision.moves_rows(any_table(&revision.old)?);
    for object in attached_objects(draft, &revision.old) {
        let is_converted = columns_in(&object, id).iter().any(|it| revision.converts(*it));
        let is_rebuilt = if let Item::UniqueKey(key) = &object.item {
            key.durable.is_some() && (is_converted || moves_rows)
        } else if let Item::ForeignKey(key) = &object.item {
            let is_its_key = |it: &Attached| it.object.id == key.referenced_key;
            is_converted
                || (moves_rows && object.parent == Some(id))
                || attached.iter().any(|it| it.is_rebuilt && is_its_key(it))
        } else {
            is_converted && matches!(object.item, Item::Check(_))
        };
        attached.push(Attached { object, is_rebuilt });
    }
    let rebuilt = attached.iter().rev().filter(|it| it.is_rebuilt);
    draft.apply_all(rebuilt.map(|it| Operation::Drop(it.object.id)))?;
    Ok(attached)
}

pub fn carry_over(
    draft: &mut Draft<'_>,
    revision: &Revision,
    attached: Vec<Attached>,
) -> Result<()> {
    let id = revision.old.id;
    let owner = draft.get(id)?;
    let table = any_table(&owner)?;
    let renumber = |column: &mut usize| *column = revision.index_of(*column).unwrap_or(*column);
    for Attached { object, is_rebuilt } in attached {
        let is_moved = columns_in(&object, id).iter().any(|it| revision.index_of(*it) != Some(*it));
        if !is_rebuilt && !is_moved && object.item.indexed().is_none() {
            continue;
        }
        let mut object = Arc::unwrap_or_clone(object);
        let (name, parent) = (object.name.clone(), object.parent);
        match &mut object.item {
            Item::Index(index) => {
                carry_key(draft, revision, &mut index.key, &mut index.form)?;
                index.plan = index_plan(draft, table.collection, index.cluster)?;
                index.on = table.collection;
            }
            Item::UniqueKey(unique) => {
                let converted = carry_key(draft, revision, &mut unique.key, &mut unique.form)?;
                for (column, converted) in unique.columns.iter_mut().zip(converted) {
                    converted.into_iter().for_each(|converted| *column = converted);
                }
                unique.on = table.collection;
                if is_rebuilt {
                    renew_entries(draft, unique, table);
                }
            }
            Item::Check(check) => {
                carry(draft, revision, &mut check.condition, Clause::Check)?;
            }
            Item::ForeignKey(key) => {
                if parent == Some(id) {
                    key.columns.iter_mut().chain(&mut key.set_on_delete).for_each(renumber);
                }
                if key.referenced_table == id {
                    key.referenced_columns.iter_mut().for_each(renumber);
                }
                carry_reference(draft, &name, parent.unwrap_or(id), key, is_rebuilt)?;
            }
            Item::Sequence(sequence) => {
                sequence.owner.iter_mut().for_each(|owner| renumber(&mut owner.column));
            }
            _ => {}
        }
        let operation = if is_rebuilt { Operation::Create } else { Operation::Replace };
        draft.apply(operation(Arc::new(object)))?;
    }
    Ok(())
}

/// Gives a key a new shard, for entries that end in the key of `table`.
pub fn renew_entries(draft: &Draft<'_>, unique: &mut UniqueKey, table: &Table) {
    unique.fit_entries(table.key_columns().len());
    unique.durable = Some(draft.new_shard(0));
}

/// Makes an expression over the old columns one over the new. If it reads a converted column it
/// is bound again from its text, as in PostgreSQL, and this returns it as a column.
fn carry(
    draft: &mut Draft<'_>,
    revision: &Revision,
    value: &mut Scalar,
    clause: Clause,
) -> Result<Option<Column>> {
    if !value.support().iter().any(|column| revision.converts(*column)) {
        value.permute(|column| revision.index_of(column).unwrap_or(column));
        return Ok(None);
    }
    rebind(draft, (revision.old.id, &any_table(&revision.old)?.columns), value, clause).map(Some)
}

/// For an index on a view whose columns were `old`, and have other types now.
pub fn rebind_key(
    draft: &mut Draft<'_>,
    on: (ObjectId, &[Column]),
    key: &mut [Scalar],
    form: &mut IndexForm,
) -> Result<()> {
    let parts = key.iter_mut().map(|part| rebind(draft, on, part, Clause::Index));
    check_key(parts.collect::<Result<Vec<_>>>()?.iter())?;
    let mut predicate = form.predicate.iter_mut();
    predicate.try_for_each(|it| rebind(draft, on, it, Clause::IndexPredicate).map(drop))
}

fn rebind(
    draft: &mut Draft<'_>,
    (owner, old): (ObjectId, &[Column]),
    value: &mut Scalar,
    clause: Clause,
) -> Result<Column> {
    let owner = draft.get(owner)?;
    let columns = owner.item.relation().map_or(&[][..], |(_, columns)| columns);
    let text = draft.context().naming().expression(value, old, false)?;
    let scope = RowScope { name: &owner.name, columns, object: Some(owner.id) };
    let assigned = if clause == Clause::Index { Assigned::Resolved } else { Assigned::Condition };
    let bound = parse_expression(&text)
        .and_then(|written| draft.expression(&written, clause, Some(&scope), assigned));
    let ty;
    (*value, ty) = bound.map_err(|mut error| {
        error.position = None;
        error
    })?;
    if clause != Clause::Check {
        check_immutable(value, "index expression")?;
    }
    let name = part_name(value, columns);
    Ok(value.as_column().map_or_else(|| Column::new(name, ty), |at| columns[at].clone()))
}

/// Returns each part that has been converted.
fn carry_key(
    draft: &mut Draft<'_>,
    revision: &Revision,
    key: &mut [Scalar],
    form: &mut IndexForm,
) -> Result<Vec<Option<Column>>> {
    let parts = key.iter_mut().map(|part| carry(draft, revision, part, Clause::Index));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    check_key(Vec::from_iter(parts.iter().flatten()).into_iter())?;
    if let Some(predicate) = &mut form.predicate {
        carry(draft, revision, predicate, Clause::IndexPredicate)?;
    }
    form.include.iter_mut().for_each(|it| *it = revision.index_of(*it).unwrap_or(*it));
    Ok(parts)
}

/// For a foreign key whose columns have their new numbers.
fn carry_reference(
    draft: &mut Draft<'_>,
    name: &str,
    child: ObjectId,
    key: &mut ForeignKey,
    is_rebuilt: bool,
) -> Result<()> {
    let (child, parent) = (draft.get(child)?, draft.get(key.referenced_table)?);
    draft.reads.objects.extend([child.id, parent.id]);
    let (child, parent) = (any_table(&child)?, any_table(&parent)?);
    let Item::UniqueKey(referenced) = &draft.get(key.referenced_key)?.item else {
        return Err(Error::internal("a foreign key references no key"));
    };
    let part = |referenced: usize| {
        let at = key.referenced_columns.iter().position(|other| *other == referenced)?;
        let own = key.columns[at];
        Some(comparable(
            &draft.catalog,
            name,
            (own, &child.columns[own]),
            &parent.columns[referenced],
        ))
    };
    let parts = referenced.collated_columns().into_iter().flatten().filter_map(part);
    key.key = parts.collect::<Result<_>>()?;
    if is_rebuilt {
        key.entry_arity = key.key.len() + child.key_columns().len();
        key.durable = draft.new_shard(0);
    }
    Ok(())
}
