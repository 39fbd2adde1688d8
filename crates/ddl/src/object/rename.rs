//! `RENAME`, `SWAP` and `SET SCHEMA`.
//!
//! Nothing refers to an object by name. After `ALTER TABLE t RENAME TO u`, a view on `t` only
//! forgets the statement that created it.

use std::sync::Arc;

use freshet_bind::object::denied;
use freshet_catalog::{Attribute, Item, Name, Object, ObjectKind, Privileges, builtin};
use freshet_repr::{Result, bail, error};
use freshet_syntax::tree::{Ident, ObjectName};

use crate::draft::Draft;
use crate::index::indexes_of;
use crate::object::create::is_free;
use crate::object::outdate_dependents;
use crate::role::require_attribute;
use crate::table::constraint::check_constraint_name;
use crate::{cluster, database, schema, user_type};

fn check_free(draft: &mut Draft<'_>, name: Name, suffix: &str) -> Result<()> {
    let mut taken = name.0.taken(&name.1);
    taken.message.push_str(suffix);
    if is_free(draft, name) { Ok(()) } else { Err(taken) }
}

/// Giving a name takes what creating the object would.
pub fn check_may_name(draft: &Draft<'_>, object: &Object) -> Result<()> {
    if let Item::Database(_) = object.item {
        require_attribute(draft, Attribute::CreateDatabase, "rename database")?;
    }
    object
        .parent
        .filter(|_| !object.item.is_rule())
        .map_or(Ok(()), |parent| draft.authority.require_on(Privileges::CREATE, parent))
}

pub fn rename_object(draft: &mut Draft<'_>, object: &Arc<Object>, name: &str) -> Result<()> {
    if !matches!(object.item, Item::Check(_) | Item::ForeignKey(_)) {
        check_free(
            draft,
            Object { name: name.to_owned(), ..Object::clone(object) }.full_name(),
            "",
        )?;
    }
    if let Some(table) = draft.catalog.constrained_by(object).cloned() {
        check_constraint_name(draft, &table, name)?;
        draft.change(table.id, |_| {})?;
    }
    if cluster::is_default(object) {
        return Err(error!(FEATURE_NOT_SUPPORTED, "the default cluster cannot be renamed")
            .with_hint("ALTER CLUSTER ... SWAP WITH gives its name to another."));
    }
    give_name(draft, object, name)
}

/// Exchanges the names of two schemas or clusters.
pub fn swap_names(draft: &mut Draft<'_>, first: &Arc<Object>, other: &Ident) -> Result<()> {
    let kind =
        if matches!(first.item, Item::Schema) { ObjectKind::Schema } else { ObjectKind::Cluster };
    let second = draft.own_object(kind, &other.clone().into())?;
    if builtin::is_system(second.id) {
        return Err(denied(&second));
    }
    if first.id == second.id {
        bail!(
            INVALID_PARAMETER_VALUE,
            "cannot swap {} \"{}\" with itself",
            kind.word(),
            first.name
        );
    }
    // No user can write this name.
    draft.change(first.id, |first| first.name = "\0".to_owned())?;
    give_name(draft, &second, &first.name)?;
    give_name(draft, first, &second.name)
}

fn give_name(draft: &mut Draft<'_>, object: &Arc<Object>, name: &str) -> Result<()> {
    let mut renamed = vec![object.id];
    if let Item::Database(_) = object.item {
        database::prepare_rename(draft, object)?;
    } else if let Item::Schema = object.item {
        schema::check_rename(object, name)?;
        renamed.extend(draft.dependents(object.id).iter().map(|member| member.id));
    } else if let Item::Type(_) = object.item {
        user_type::redefine(draft, object, |ty| name.clone_into(&mut ty.name))?;
    }
    draft.change(object.id, |object| name.clone_into(&mut object.name))?;
    if let Some(table) = draft.catalog.table_of(object).filter(|_| object.item.trigger().is_some())
    {
        crate::trigger::check_names(&draft.catalog, table)?;
    }
    outdate_dependents(draft, &renamed)
}

pub fn set_schema(draft: &mut Draft<'_>, object: &Arc<Object>, schema: &Ident) -> Result<()> {
    let name = &object.name;
    if object.item.indexed().is_some() {
        return Err(error!(WRONG_OBJECT_TYPE, "cannot change schema of index \"{name}\"")
            .with_hint("Change the schema of the table instead."));
    }
    if matches!(&object.item, Item::Sequence(sequence) if sequence.owner.is_some()) {
        bail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema");
    }
    if draft.catalog.is_temporary(object) || schema.value.starts_with("pg_temp") {
        bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
    }
    let destination = ObjectName(vec![schema.clone(), Ident::new(name)]);
    let (target, _) = draft.creation_schema(&destination)?;
    if object.parent == Some(target) {
        return Ok(());
    }
    let mut moved = indexes_of(draft, object);
    moved.extend(draft.catalog.owned_sequences(object.id).map(|(it, _)| Arc::clone(it)));
    moved.insert(0, Arc::clone(object));
    for member in &moved {
        let there = Object { parent: Some(target), ..Object::clone(member) };
        check_free(draft, there.full_name(), &format!(" in schema \"{}\"", schema.value))?;
        draft.change(member.id, |member| member.parent = Some(target))?;
    }
    outdate_dependents(draft, &moved.iter().map(|member| member.id).collect::<Vec<_>>())
}
