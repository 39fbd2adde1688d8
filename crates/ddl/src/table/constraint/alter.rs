//! Adding, dropping and changing the constraints of a table that exists.

use std::sync::Arc;

use freshet_bind::object::{missing_constraint, table_of};
use freshet_catalog::{
    ForeignKey, Item, KeyConstraint, Name, Namespace, Object, Operation, Timing,
};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{Ident, TableConstraint};

use crate::draft::Draft;
use crate::object::describe;
use crate::object::drop::drop_dependents;
use crate::object::rename::rename_object;
use crate::pinned_plan::pinned_readers;
use crate::table::attach::{heirs_of, propagate_constraint};
use crate::table::carry::renew_entries;
use crate::table::column::column_of;
use crate::table::constraint::{
    check_constraint_name, check_no_primary_key, define_constraint, mark_valid,
};
use crate::table::revision::{revise, start_revision};

pub fn find_constraint(draft: &mut Draft<'_>, table: &Object, name: &str) -> Result<Arc<Object>> {
    let mut candidates = draft.dependents(table.id).into_iter().filter(|it| it.name == name);
    let is_own = |it: &Arc<Object>| {
        draft.catalog.constrained_by(it).is_some_and(|owner| owner.id == table.id)
    };
    candidates.find(is_own).ok_or_else(|| {
        let table = &table.name;
        error!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{table}\" does not exist")
    })
}

/// As [`find_constraint`], with the wording of `RENAME` and `COMMENT`.
pub fn named_constraint(draft: &mut Draft<'_>, table: &Object, name: &str) -> Result<Arc<Object>> {
    find_constraint(draft, table, name).map_err(|_| missing_constraint(table, name))
}

pub fn add_constraint(
    draft: &mut Draft<'_>,
    id: ObjectId,
    written: &TableConstraint,
    is_only: bool,
) -> Result<()> {
    let table = draft.get(id)?;
    let name = written.name.as_ref();
    for column in written.key().filter(|key| key.is_primary).iter().flat_map(|key| &key.columns) {
        column_of(&table, column)?;
    }
    let constraint = define_constraint(draft, &table, written, name)?;
    let new = constraint.id;
    install(draft, id, Object { create_sql: String::new(), ..constraint })?;
    propagate_constraint(draft, new, is_only)
}

/// Creates a constraint. A primary key also makes its columns `NOT NULL`, and if it can, it
/// becomes the key by which the table is stored.
fn install(draft: &mut Draft<'_>, id: ObjectId, mut constraint: Object) -> Result<()> {
    if !draft.get(id)?.create_sql.is_empty() {
        draft.change(id, |_| {})?;
    }
    if let Item::UniqueKey(key) = &mut constraint.item
        && let Some(columns) = key.plain_columns().filter(|_| key.is_primary())
    {
        let table = draft.get(id)?;
        let mut revision = start_revision(draft, &table)?;
        for column in &columns {
            revision.columns[*column].column.nullable = false;
        }
        if key.timing() == Timing::NotDeferrable
            && !table.item.is_in_tree()
            && !is_row_id_needed(draft, &table)
        {
            (revision.key, revision.key_name) = (columns, constraint.name.clone());
            key.durable = None;
        }
        revise(draft, &revision)?;
        key.on = table_of(&*draft.get(id)?)?.collection;
    }
    draft.create(constraint)
}

fn is_row_id_needed(draft: &mut Draft<'_>, table: &Object) -> bool {
    let (versions, readers) = (table.item.versions(), pinned_readers(draft, table));
    let plans = readers.iter().filter_map(|reader| reader.item.plan());
    plans.flat_map(|plan| &plan.relies_on).any(|reliance| {
        let version = versions.iter().find(|it| it.collection == reliance.collection);
        version.is_some_and(|it| reliance.columns.iter().any(|at| it.slots[*at].number == 0))
    })
}

/// Makes a unique index that of a constraint.
pub fn adopt_index(
    draft: &mut Draft<'_>,
    table: &Object,
    name: Option<&Ident>,
    index: &Ident,
    (is_primary, timing): (bool, Timing),
) -> Result<()> {
    let (schema, index) = (table.parent.unwrap_or(table.id), &index.value);
    let full_name = Name(Namespace::Relation(schema), index.clone());
    let Some(object) = draft.find(full_name) else {
        bail!(UNDEFINED_OBJECT, "index \"{index}\" does not exist");
    };
    let Item::UniqueKey(key) = &object.item else {
        bail!(WRONG_OBJECT_TYPE, "\"{index}\" is not a unique index");
    };
    let collection = table_of(table)?.collection;
    let unfit = |problem| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{index}\" {problem}");
    if key.constraint.is_some() {
        return Err(unfit("is already associated with a constraint"));
    } else if key.on != collection {
        return Err(unfit(&format!("does not belong to table \"{}\"", table.name)));
    }
    if key.plain_columns().is_none() || key.form.predicate.is_some() {
        bail!(WRONG_OBJECT_TYPE, "index \"{index}\" has an expression or a predicate");
    }
    if is_primary {
        check_no_primary_key(draft, table)?;
    }
    let name = name.map_or(index, |name| &name.value);
    check_constraint_name(draft, table, name)?;
    let mut key = key.clone();
    key.constraint = Some(KeyConstraint { id: ObjectId(draft.new_id()), is_primary, timing });
    renew_entries(draft, &mut key, table_of(table)?);
    let references = drop_with_references(draft, object.id)?;
    if timing != Timing::NotDeferrable && !references.is_empty() {
        return Err(Error::unsupported("a deferrable key that a foreign key references"));
    }

    let (name, create_sql, item) = (name.clone(), String::new(), Item::UniqueKey(key));
    install(draft, table.id, Object { name, create_sql, item, ..Object::clone(&object) })?;
    restore_references(draft, references)
}

/// Drops a key that is to be built anew, and returns the foreign keys that have gone with it.
pub fn drop_with_references(draft: &mut Draft<'_>, key: ObjectId) -> Result<Vec<Arc<Object>>> {
    let references = draft.dependents(key);
    draft.apply_all(references.iter().map(|it| it.id).chain([key]).map(Operation::Drop))?;
    Ok(references)
}

/// Creates foreign keys again, whose key or table has been built anew.
pub fn restore_references(draft: &mut Draft<'_>, references: Vec<Arc<Object>>) -> Result<()> {
    for reference in references {
        let mut reference = Arc::unwrap_or_clone(reference);
        if let Item::ForeignKey(key) = &mut reference.item {
            let child = draft.get(reference.parent.unwrap_or(key.referenced_table))?;
            key.entry_arity = key.key.len() + table_of(&child)?.key_columns().len();
            key.durable = draft.new_shard(0);
        }
        draft.create(reference)?;
    }
    Ok(())
}

pub fn drop_constraint(
    draft: &mut Draft<'_>,
    table: &Object,
    constraint: &Object,
    cascade: bool,
) -> Result<()> {
    let subject = format!("constraint {} on {}", constraint.name, describe(draft, table));
    let references: Vec<_> = draft.dependents(constraint.id).iter().map(|it| it.id).collect();
    drop_dependents(draft, &subject, &references, Vec::new(), cascade)?;
    draft.apply(Operation::Drop(constraint.id))?;
    if !matches!(&constraint.item, Item::UniqueKey(key) if key.durable.is_none()) {
        return draft.change(table.id, |_| {});
    }
    let mut revision = start_revision(draft, &draft.get(table.id)?)?;
    revision.key.clear();
    revise(draft, &revision)
}

pub fn validate_constraint(
    draft: &mut Draft<'_>,
    table: &Object,
    constraint: &Object,
) -> Result<()> {
    let mut valid = constraint.clone();
    if !mark_valid(&mut valid.item) {
        return Err(not_a("foreign key or check", constraint, table));
    }
    draft.replace(valid)
}

fn not_a(kind: &str, constraint: &Object, table: &Object) -> Error {
    let (name, table) = (&constraint.name, &table.name);
    error!(
        WRONG_OBJECT_TYPE,
        "constraint \"{name}\" of relation \"{table}\" is not a {kind} constraint"
    )
}

pub fn set_timing(
    draft: &mut Draft<'_>,
    table: &Object,
    constraint: &Object,
    timing: Timing,
) -> Result<()> {
    let Item::ForeignKey(key) = &constraint.item else {
        return Err(not_a("foreign key", constraint, table));
    };
    let key = ForeignKey { timing, ..key.clone() };
    draft.change(constraint.id, |constraint| constraint.item = Item::ForeignKey(key))?;
    draft.change(table.id, |_| {})
}

pub fn rename_constraint(
    draft: &mut Draft<'_>,
    table: &Object,
    old: &Ident,
    new: &str,
) -> Result<()> {
    let constraint = named_constraint(draft, table, &old.value)?;
    // A check is inherited by its name.
    if let Item::Check(_) = constraint.item {
        if draft.catalog.inherited_from(&constraint).is_some() {
            bail!(INVALID_TABLE_DEFINITION, "cannot rename inherited constraint \"{}\"", old.value);
        }
        heirs_of(draft, &constraint).iter().try_for_each(|heir| rename_object(draft, heir, new))?;
    }
    rename_object(draft, &constraint, new)
}
