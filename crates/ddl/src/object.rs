//! What is the same for all kinds of object.
//!
//! `ALTER STAGE s RENAME TO t` needs nothing of the module for stages: [`object_to_alter`] finds
//! `s` and checks its owner, and [`rename`] does the rest. A kind with rules of its own has a
//! function for them in its module, which is called from here.

pub mod comment;
pub mod create;
pub mod drop;
pub mod grant;
pub mod owner;
pub mod rename;
pub mod show;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::object::{check_kind, columns_of, denied};
use freshet_bind::{AlterStep, Resolver};
use freshet_catalog::{Object, ObjectKind, builtin};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{ObjectId, Result, SqlState, error};
use freshet_syntax::tree::{Change, Ident, ObjectName, Subject};

use crate::draft::Draft;

/// The object, or else the error that says which part of its name is missing, in the words of `ALTER`.
pub fn look_up(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    name: &ObjectName,
) -> Result<Result<Arc<Object>>> {
    look_up_subject(draft, kind, &name.clone().into())
}

pub fn look_up_subject(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    subject: &Subject,
) -> Result<Result<Arc<Object>>> {
    let (name, found) =
        (&subject.name, draft.bind(|binder| binder.names.look_up_subject(kind, subject))?);
    if let Ok(object) = &found {
        draft.bind(|binder| binder.names.check_reachable(object))?;
    }
    Ok(found.map_err(|missing| {
        if kind == ObjectKind::Database {
            error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist")
        } else if kind.is_relation() && missing.state != SqlState::INVALID_SCHEMA_NAME {
            error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")
        } else {
            missing
        }
    }))
}

pub fn object_to_alter(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    name: &Subject,
    if_exists: bool,
    change: &Change,
) -> Result<Option<Arc<Object>>> {
    let object = match look_up_subject(draft, kind, name)? {
        Ok(object) => object,
        Err(missing) => return draft.skip_or_fail(if_exists, missing).map(|()| None),
    };
    if builtin::is_system(object.id) && kind != ObjectKind::Database {
        return Err(denied(&object));
    }

    draft.authority.require_owner(&object)?;
    // As in PostgreSQL, ALTER TABLE serves for every relation, and so does ALTER INDEX RENAME.
    if !matches!((kind, change), (ObjectKind::Table, _) | (ObjectKind::Index, Change::Rename(_))) {
        check_kind(&object, kind)?;
    }
    Ok(Some(object))
}

/// Forgets the statements that name these objects, and the bound queries that read them.
pub fn outdate_dependents(draft: &mut Draft<'_>, ids: &[ObjectId]) -> Result<()> {
    let mut outdated = BTreeSet::new();
    for id in ids {
        for dependent in draft.dependents(*id) {
            outdated.extend(draft.catalog.constrained_by(&dependent).map(|table| table.id));
            outdated.insert(dependent.id);
        }
    }
    for id in outdated {
        let object = draft.get(id)?;
        if !object.create_sql.is_empty() || object.item.definitions().next().is_some() {
            draft.change(id, |_| {})?;
        }
    }
    Ok(())
}

pub fn command_tag(verb: &str, kind: ObjectKind) -> String {
    format!("{verb} {}", kind.word().to_ascii_uppercase())
}

/// The kind and the name, with its schema unless the search path finds it without.
pub fn describe(draft: &Draft<'_>, object: &Object) -> String {
    let (word, name) = (object.item.kind(), &object.name);
    if object.item.routine().is_some() {
        return format!("{word} {}", draft.context().naming().signature(object));
    }
    if let Some(publication) =
        object.item.publication_member().and_then(|it| draft.catalog.get(it.publication))
    {
        let table = draft.catalog.table_of(object).map(|table| describe(draft, table));
        return format!(
            "publication of {} in publication {}",
            table.unwrap_or_default(),
            publication.name
        );
    }
    let Some(kind) = object.item.object_kind().filter(|it| !it.is_rule()) else {
        let table = draft.catalog.table_of(object).map(|table| describe(draft, table));
        return format!("{word} {name} on {}", table.unwrap_or_default());
    };
    if !kind.is_in_schema() {
        return format!("{word} {name}");
    }
    let context = draft.context();
    match Resolver::new(&context).look_up(kind, &Ident::new(name).into()) {
        Ok(Ok(found)) if found.id == object.id => format!("{word} {}", quote_identifier(name)),
        Ok(_) | Err(_) => format!("{word} {}", context.naming().fully_qualified(object)),
    }
}

pub fn describe_column(draft: &Draft<'_>, table: &Object, column: usize) -> String {
    format!("column {} of {}", columns_of(table)[column].name, describe(draft, table))
}

/// `SET` for a database, a role or the server.
pub fn configure(
    draft: &mut Draft<'_>,
    object: freshet_repr::ObjectId,
    name: &Option<String>,
    values: &[String],
) -> Result<()> {
    draft.reads.objects.insert(object);
    draft.steps.push(AlterStep::Configure { object, name: name.clone(), values: values.to_vec() });
    Ok(())
}
