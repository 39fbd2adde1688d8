//! Extensions. What they have is built in, so creating one only records that a database wants it.
//!
//! After `CREATE EXTENSION citext`, `pg_extension` lists it and `pg_dump` repeats the statement. The
//! type works without that, since the tables of a source may need it.

use freshet_bind::Naming;
use freshet_catalog::builtin::{self, EXTENSIONS, PLPGSQL};
use freshet_catalog::{Item, Namespace, Object, ObjectKind};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Result, bail};
use freshet_syntax::tree::{Ident, NewName};

use crate::draft::Draft;
use crate::object::create::{claim, new_object};
use crate::object::describe_column;
use crate::object::drop::drop_dependents;
use crate::table::column::drop_column;

pub fn create(
    draft: &mut Draft<'_>,
    new: &NewName,
    schema: Option<&Ident>,
    version: Option<&str>,
) -> Result<()> {
    let (name, if_not_exists) = (new.name.bare(), new.if_not_exists);
    let Some(extension) = EXTENSIONS.iter().find(|it| it.name == name) else {
        bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
    };
    let database = draft.session.database;
    if name == PLPGSQL.name {
        return draft.skip_or_fail(if_not_exists, Namespace::Extension(database).taken(name));
    }
    let Some(place) = claim(draft, Namespace::Extension, (database, name.into()), if_not_exists)?
    else {
        return Ok(());
    };
    if let Some(version) = version.filter(|it| *it != extension.version) {
        bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" has no version \"{version}\"");
    }
    let schema = match schema {
        Some(schema) => Some(draft.object(ObjectKind::Schema, &schema.clone().into())?),
        None => draft.session.search_path.iter().find_map(|name| draft.find_schema(name)),
    };
    // So that it goes with that schema.
    draft.dependencies.extend(schema.map(|it| it.id).filter(|id| !builtin::is_system(*id)));
    let mut object = new_object(draft, place, Item::Extension);
    object.comments.own = Some(extension.comment.to_owned());
    draft.create(object)
}

pub fn sql(naming: Naming<'_>, extension: &Object) -> String {
    let schema = extension.depends_on.iter().find_map(|id| naming.catalog.get(*id));
    let schema = quote_identifier(schema.map_or("pg_catalog", |it| &it.name));
    format!("CREATE EXTENSION {} WITH SCHEMA {schema}", quote_identifier(&extension.name))
}

/// Of a table that users write, only the columns go.
pub fn drop_users(draft: &mut Draft<'_>, extension: &Object, cascade: bool) -> Result<()> {
    let is_its = |column: &Column| column.ty.extension() == Some(&extension.name);
    draft.reads.everything = true;
    let catalog = draft.catalog.clone();
    let (mut relations, mut columns) = (Vec::new(), Vec::new());
    for object in catalog.objects_in(draft.session.database) {
        let all = object.item.relation().map_or(&[][..], |(_, columns)| columns);
        let places = (0..all.len()).rev().filter(|at| is_its(&all[*at]));
        match &object.item {
            // A partition's columns go with its parent's.
            Item::Table(table) if table.origin.is_none() => {
                columns.extend(places.filter(|_| table.partition.is_none()).map(|at| (object, at)));
            }
            _ if all.iter().any(is_its) => relations.push(object.id),
            _ => {}
        }
    }
    let described = columns.iter().map(|(table, at)| describe_column(draft, table, *at)).collect();
    drop_dependents(
        draft,
        &format!("extension {}", extension.name),
        &relations,
        described,
        cascade,
    )?;
    for (table, at) in columns {
        let table = draft.get(table.id)?;
        drop_column(draft, &table, at, true)?;
    }
    Ok(())
}
