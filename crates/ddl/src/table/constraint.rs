//! Constraints: their names and definitions.
//!
//! `UNIQUE (a)` on `t` becomes an object of its own, `t_a_key`, that depends on the table.

pub mod alter;
mod exclusion;
pub mod foreign_key;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::Clause;
use freshet_bind::object::{column_numbers, table_of};
use freshet_catalog::{
    Check, ForeignKey, IndexForm, Item, KeyConstraint, Name, Namespace, Object, Table, Timing,
    UniqueKey,
};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{ConstraintKind, Ident, KeyDefinition, TableConstraint};

use crate::draft::Draft;
use crate::index::check_key;
use crate::object::create::{Place, claim_relation, is_free, make_up_name, new_object};
use crate::table::constraint::foreign_key::foreign_key;
use crate::table::place_of_object;

pub fn second_primary_key(table: &str) -> Error {
    error!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{table}\" are not allowed")
}

pub fn check_no_primary_key(draft: &Draft<'_>, table: &Object) -> Result<()> {
    if draft.catalog.unique_keys(table_of(table)?.collection).any(|(_, key)| key.is_primary()) {
        return Err(second_primary_key(&table.name));
    }
    Ok(())
}

fn missing_in_key(name: &str) -> Error {
    error!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist")
}

pub fn key_columns(key: &KeyDefinition, columns: &[Column]) -> Result<Vec<usize>> {
    let kind = if key.is_primary { "primary key" } else { "unique" };
    let numbers = column_numbers(columns, &key.columns, missing_in_key, |name| {
        error!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint")
    })?;
    check_key(numbers.iter().map(|number| &columns[*number])).map(|()| numbers)
}

/// For a list that may name a column twice.
pub fn find_columns(
    columns: &[Column],
    names: &[Ident],
    missing: impl Fn(&str) -> Error,
) -> Result<Vec<usize>> {
    let find = |name: &Ident| {
        let number = columns.iter().position(|column| column.name == name.value);
        number.ok_or_else(|| missing(&name.value))
    };
    names.iter().map(find).collect()
}

/// The middle of a generated name.
pub fn joined_names<'a>(table: &Table, columns: impl IntoIterator<Item = &'a usize>) -> String {
    let names: Vec<_> = columns.into_iter().map(|column| &*table.columns[*column].name).collect();
    names.join("_")
}

/// The object for a constraint of `table`, which must be in the catalog as it is. The columns of
/// a primary key are `NOT NULL` already. If the table is stored by them, the key gets no shard.
pub fn define_constraint(
    draft: &mut Draft<'_>,
    table: &Object,
    constraint: &TableConstraint,
    name: Option<&Ident>,
) -> Result<Object> {
    let name = name.map(|name| &*name.value);
    draft.reads.constrained.insert(table_of(table)?.collection);
    let before = std::mem::replace(&mut draft.dependencies, BTreeSet::from([table.id]));
    let (place, item) = match &constraint.kind {
        ConstraintKind::Key(key) => key_constraint(draft, table, name, key, constraint.timing)?,

        ConstraintKind::Exclusion(written) => {
            exclusion::define(draft, table, name, written, constraint.timing)?
        }
        ConstraintKind::Check(condition) => {
            let condition = draft.condition(condition, Clause::Check, table)?;
            let read = condition.support();
            let middle = joined_names(table_of(table)?, read.iter().filter(|_| read.len() == 1));
            let place = constraint_place(draft, table, name, (&middle, "check"), false)?;
            (place, Item::Check(Check { condition, is_valid: constraint.is_valid }))
        }
        ConstraintKind::ForeignKey(reference) => {
            foreign_key(draft, table, name, reference, constraint)?
        }
    };
    let object = new_object(draft, place, item);
    draft.dependencies = before;
    Ok(object)
}

pub fn has_constraint(draft: &mut Draft<'_>, table: &Object, name: &str) -> bool {
    let is_key =
        |(object, key): (&Arc<Object>, &UniqueKey)| key.constraint.is_some() && object.name == name;
    table.item.relation().is_some_and(|(id, _)| draft.catalog.unique_keys(id).any(is_key))
        || draft.find(Name(Namespace::Constraint(table.id), name.to_owned())).is_some()
}

pub fn check_constraint_name(draft: &mut Draft<'_>, table: &Object, name: &str) -> Result<()> {
    if has_constraint(draft, table, name) {
        let table = &table.name;
        bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{table}\" already exists");
    }
    Ok(())
}

/// The name that was given, or else one made of `columns` and `label`. With `is_index` it is a
/// relation's name as well.
pub fn constraint_place(
    draft: &mut Draft<'_>,
    table: &Object,
    name: Option<&str>,
    (columns, label): (&str, &str),
    is_index: bool,
) -> Result<Place> {
    let schema = place_of_object(table)?.parent;
    let name = match name {
        Some(name) => name.to_owned(),
        None => make_up_name((&table.name, columns, label), |name| {
            let relation = Name(Namespace::Relation(schema), name.to_owned());
            !has_constraint(draft, table, name)
                && draft.catalog.constraints_named(schema, name).next().is_none()
                && (!is_index || is_free(draft, relation))
        }),
    };
    let place = match is_index {
        true => claim_relation(draft, schema, name)?,
        false => Place { id: ObjectId(draft.new_id()), parent: table.id, name },
    };
    check_constraint_name(draft, table, &place.name).map(|()| place)
}

fn key_constraint(
    draft: &mut Draft<'_>,
    object: &Object,
    name: Option<&str>,
    key: &KeyDefinition,
    timing: Timing,
) -> Result<(Place, Item)> {
    let table = table_of(object)?;
    let numbers = key_columns(key, &table.columns)?;
    let include = find_columns(&table.columns, &key.include, missing_in_key)?;
    if key.is_primary {
        check_no_primary_key(draft, object)?;
    }
    let middle = joined_names(table, numbers.iter().chain(&include));
    let parts = if key.is_primary { ("", "pkey") } else { (&*middle, "key") };
    let place = constraint_place(draft, object, name, parts, true)?;

    let part = |at: usize| match draft.catalog.equality_of(&table.columns[at]) {
        Some(collating) => (
            collating.key(Scalar::Column(at)),
            Column::new(&*table.columns[at].name, freshet_repr::Type::Bytea),
        ),
        None => (Scalar::Column(at), table.columns[at].clone()),
    };
    let (parts, columns) = numbers.into_iter().map(part).unzip();
    let unique = UniqueKey {
        nulls_distinct: key.nulls_distinct,
        form: IndexForm { include, options: key.parameters.clone(), ..IndexForm::default() },
        ..unique_key(draft, table, parts, columns, Some((key.is_primary, timing)))
    };
    Ok((place, Item::UniqueKey(unique)))
}

/// For a constraint, `kind` says whether it is the primary key, and when it is checked.
pub fn unique_key(
    draft: &Draft<'_>,
    table: &Table,
    key: Vec<Scalar>,
    columns: Vec<Column>,
    kind: Option<(bool, Timing)>,
) -> UniqueKey {
    let table_key: Vec<_> = table.key_columns().into_iter().map(Scalar::Column).collect();
    let stores_table = kind == Some((true, Timing::NotDeferrable)) && key == table_key;
    let is_deferrable = kind.is_some_and(|(_, timing)| timing != Timing::NotDeferrable);
    UniqueKey {
        on: table.collection,
        entry_key: key.len() + if is_deferrable { table_key.len() } else { 0 },
        key,
        columns,
        time_zone: draft.session.context.time_zone().name().to_owned(),
        durable: (!stores_table).then(|| draft.new_shard(0)),
        constraint: kind.map(|(is_primary, timing)| KeyConstraint {
            id: ObjectId(draft.new_id()),
            is_primary,
            timing,
        }),
        nulls_distinct: true,
        form: IndexForm::default(),
    }
}

/// False for what is never `NOT VALID`.
pub fn mark_valid(item: &mut Item) -> bool {
    let (Item::Check(Check { is_valid, .. }) | Item::ForeignKey(ForeignKey { is_valid, .. })) =
        item
    else {
        return false;
    };
    *is_valid = true;
    true
}
