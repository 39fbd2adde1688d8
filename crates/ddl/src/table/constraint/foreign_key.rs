//! The definition of a foreign key.

use freshet_catalog::Catalog;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::object::table_of;
use freshet_catalog::{Action, ForeignKey, Item, Object, Privileges, Timing};
use freshet_expr::{CastContext, Scalar, Volatility};
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::tree::{Ident, Reference, TableConstraint};

use crate::draft::Draft;
use crate::object::create::Place;
use crate::table::constraint::{constraint_place, find_columns, joined_names};

pub fn foreign_key(
    draft: &mut Draft<'_>,
    object: &Object,
    name: Option<&str>,
    reference: &Reference,
    constraint: &TableConstraint,
) -> Result<(Place, Item)> {
    let table = table_of(object)?;
    let target = referenced_table(draft, object, reference)?;
    let parent = table_of(&target)?;
    let columns = find_columns(&table.columns, &reference.columns, missing_in_reference)?;
    let set_on_delete =
        find_columns(&table.columns, &reference.set_on_delete, missing_in_reference)?;
    if let Some(stray) = set_on_delete.iter().find(|column| !columns.contains(column)) {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "column \"{}\" referenced in ON DELETE SET action must be part of foreign key",
            table.columns[*stray].name
        );
    }
    let (referenced_key, key_order, referenced_columns) =
        referenced_key(draft, &target, &reference.referenced)?;
    draft.needs.add_at(Privileges::REFERENCES, &target, referenced_columns.iter().copied());
    if columns.iter().any(|column| table.is_generated(*column)) {
        check_actions_on_generated(reference)?;
    }
    if columns.len() != referenced_columns.len() {
        bail!(
            INVALID_FOREIGN_KEY,
            "number of referencing and referenced columns for foreign key disagree"
        );
    }
    let middle = joined_names(table, &columns);
    let place = constraint_place(draft, object, name, (&middle, "fkey"), false)?;
    let pairs = key_order.iter().filter_map(|referenced| {
        let at = referenced_columns.iter().position(|other| other == referenced)?;
        Some((columns[at], &parent.columns[*referenced]))
    });
    let key = pairs
        .map(|(own, to)| comparable(&draft.catalog, &place.name, (own, &table.columns[own]), to));
    let key = key.collect::<Result<Vec<_>>>()?;
    draft.dependencies.extend([target.id, referenced_key]);
    draft.reads.objects.insert(referenced_key);
    let key = ForeignKey {
        columns,
        referenced_table: target.id,
        referenced_columns,
        referenced_key,
        entry_arity: key.len() + table.key_columns().len(),
        key,
        durable: draft.new_shard(0),
        match_full: reference.match_full,
        on_update: reference.on_update,
        on_delete: reference.on_delete,
        set_on_delete,
        timing: constraint.timing,
        is_valid: constraint.is_valid,
    };
    Ok((place, Item::ForeignKey(key)))
}

fn referenced_table(
    draft: &mut Draft<'_>,
    table: &Object,
    reference: &Reference,
) -> Result<Arc<Object>> {
    let (catalog, target) = (&draft.catalog.clone(), draft.relation(&reference.table)?);
    let Item::Table(parent) = &target.item else {
        bail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", target.name);
    };
    let is_unlogged = table_of(table)?.options.unlogged;
    let (own, allowed) = match (catalog.is_temporary(table), catalog.is_temporary(&target)) {
        (true, false) => ("temporary", "temporary"),
        (false, true) if is_unlogged => ("unlogged", "permanent or unlogged"),
        (false, true) => ("permanent", "permanent"),
        (false, false) if parent.options.unlogged && !is_unlogged => ("permanent", "permanent"),
        _ => return Ok(target),
    };
    bail!(
        INVALID_TABLE_DEFINITION,
        "constraints on {own} tables may reference only {allowed} tables"
    )
}

/// The key over the columns that `names` lists, its columns, and those columns as listed.
fn referenced_key(
    draft: &Draft<'_>,
    target: &Object,
    names: &[Ident],
) -> Result<(ObjectId, Vec<usize>, Vec<usize>)> {
    let (table, name) = (table_of(target)?, &target.name);
    let listed = find_columns(&table.columns, names, missing_in_reference)?;
    let wanted = BTreeSet::from_iter(&listed);
    if wanted.len() < listed.len() {
        bail!(
            INVALID_FOREIGN_KEY,
            "foreign key referenced-columns list must not contain duplicates"
        );
    }

    let keys = draft.catalog.unique_keys(table.collection).filter_map(|(object, key)| {
        let columns = key
            .collated_columns()
            .filter(|_| key.form.predicate.is_none() && !key.is_exclusion())?;
        let fits = match names {
            [] => key.is_primary(),
            _ => columns.len() == listed.len() && BTreeSet::from_iter(&columns) == wanted,
        };
        fits.then(|| (key.timing() != Timing::NotDeferrable, object.id, columns))
    });
    match (keys.min(), names) {
        (Some((false, id, columns)), []) => Ok((id, columns.clone(), columns)),
        (Some((false, id, columns)), _) => Ok((id, columns, listed)),
        (Some(_), _) => bail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot use a deferrable {} for referenced table \"{name}\"",
            if names.is_empty() { "primary key" } else { "unique constraint" }
        ),
        (None, []) => {
            bail!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{name}\"")
        }
        (None, _) => bail!(
            INVALID_FOREIGN_KEY,
            "there is no unique constraint matching given keys for referenced table \"{name}\""
        ),
    }
}

fn missing_in_reference(name: &str) -> Error {
    error!(
        UNDEFINED_COLUMN,
        "column \"{name}\" referenced in foreign key constraint does not exist"
    )
}

fn check_actions_on_generated(reference: &Reference) -> Result<()> {
    let sets = |action| matches!(action, Action::SetNull | Action::SetDefault);
    let event = if sets(reference.on_update) || reference.on_update == Action::Cascade {
        "UPDATE"
    } else if sets(reference.on_delete) {
        "DELETE"
    } else {
        return Ok(());
    };
    bail!(
        SYNTAX_ERROR,
        "invalid ON {event} action for foreign key constraint containing generated column"
    )
}

/// A referencing column as a value that equals those of the referenced column that it should.
pub fn comparable(
    catalog: &Catalog,
    constraint: &str,
    own: (usize, &Column),
    referenced: &Column,
) -> Result<Scalar> {
    let value = of_same_type(constraint, own, referenced)?;
    Ok(match catalog.equality_of(referenced) {
        Some(collating) => collating.key(value),
        None => value,
    })
}

fn of_same_type(
    constraint: &str,
    (number, own): (usize, &Column),
    referenced: &Column,
) -> Result<Scalar> {
    let (value, from, to) = (Scalar::Column(number), &own.ty, &referenced.ty);
    let both = |test: fn(&Type) -> bool| test(from) && test(to);
    // These have one kind of datum, and a cast could overflow where a comparison finds no match.
    if from == to
        || both(|ty| matches!(ty, Type::Int2 | Type::Int4 | Type::Int8))
        || both(|ty| matches!(ty, Type::Float4 | Type::Float8))
    {
        return Ok(value);
    }
    let cast = freshet_expr::cast(value, from, to, -1, CastContext::Implicit);
    match cast.filter(|_| to.element().is_none()) {
        Some(cast) if cast.volatility() == Volatility::Immutable => Ok(cast),
        _ if both(|ty| matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz)) => {
            Err(Error::unsupported(format_args!("a foreign key from {from} to {to}")))
        }
        _ => Err(error!(
            DATATYPE_MISMATCH,
            "foreign key constraint \"{constraint}\" cannot be implemented"
        )
        .with_detail(format!(
            "Key columns \"{}\" and \"{}\" are of incompatible types: {from} and {to}.",
            own.name, referenced.name
        ))),
    }
}
