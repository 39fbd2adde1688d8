//! Composite types, and the row types of relations.

use std::mem::take;
use std::sync::Arc;

use freshet_bind::Naming;
use freshet_bind::object::check_columns;
use freshet_catalog::{Item, Namespace, Object, Routine, RoutineType};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Result, UserKind, UserType, bail, error};
use freshet_syntax::tree::{AttributeChange, Ident, NewName, TypeName};

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at, is_available};
use crate::object::describe;
use crate::object::show::comma_list;
use crate::table::column::check_storable;
use crate::user_type::redefine;

fn field(draft: &mut Draft<'_>, name: &Ident, ty: &TypeName) -> Result<Column> {
    let column = Column { name: name.value.clone(), ..draft.column_type(ty)? };
    check_storable(&column).map(|()| column)
}

pub fn create(draft: &mut Draft<'_>, name: &NewName, fields: &[(Ident, TypeName)]) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Type, name)? else { return Ok(()) };
    is_available(draft, Namespace::Relation(place.parent), &place.name, false)
        .map_err(|_| Namespace::Type(place.parent).taken(&place.name))?;
    let fields =
        fields.iter().map(|(name, ty)| field(draft, name, ty)).collect::<Result<Vec<_>>>()?;
    check_columns(&fields)?;
    let ty = UserType { id: place.id, name: place.name.clone(), kind: UserKind::Composite(fields) };
    create_at(draft, place, Item::Type(Arc::new(ty)))
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, changes: &[AttributeChange]) -> Result<()> {
    let Some(UserKind::Composite(fields)) = object.item.user_type().map(|it| &it.kind) else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a composite type", object.name);
    };
    let mut fields = fields.clone();
    for change in changes {
        let position = |name: &Ident| {
            let found = fields.iter().position(|it| it.name == name.value);
            found.ok_or_else(|| {
                error!(
                    UNDEFINED_COLUMN,
                    "column \"{name}\" of relation \"{}\" does not exist", object.name
                )
            })
        };
        match change {
            AttributeChange::Add(name, ty) => fields.push(field(draft, name, ty)?),
            AttributeChange::Drop { name, if_exists } => match position(name) {
                Ok(at) => _ = fields.remove(at),
                Err(missing) => draft.skip_or_fail(*if_exists, missing)?,
            },
            AttributeChange::Retype(name, ty) => {
                position(name).and_then(|at| field(draft, name, ty).map(|it| fields[at] = it))?
            }
            AttributeChange::Rename(old, new) => {
                position(old).map(|at| fields[at].name.clone_from(&new.value))?
            }
        }
    }
    check_columns(&fields)?;
    check_unstored(draft, object, &fields)?;
    let named = take(&mut draft.dependencies);
    draft.change(object.id, |it| {
        it.depends_on = fields
            .iter()
            .flat_map(|it| it.ty.user_types().into_iter().map(|it| it.id).chain(it.domain))
            .chain(named)
            .collect()
    })?;
    redefine(draft, object, |it| it.kind = UserKind::Composite(fields))
}

/// A composite type or relation is to have these `columns`. Values that are stored could not follow.
pub fn check_unstored(draft: &mut Draft<'_>, object: &Object, columns: &[Column]) -> Result<()> {
    if columns.iter().any(|it| it.ty.uses(object.id)) {
        bail!(
            INVALID_TABLE_DEFINITION,
            "composite type {} cannot be made a member of itself",
            object.name
        );
    }
    let mut users = draft.dependents(object.id);
    let is_result = |it: &Routine| {
        it.returns
            .iter()
            .chain(it.outputs().map(|it| &it.ty))
            .filter_map(RoutineType::value)
            .any(|it| it.ty.uses(object.id))
    };
    let mut sources = Vec::from_iter(
        users.iter().filter(|it| it.item.routine().is_some_and(is_result)).map(|it| it.id),
    );
    sources.iter().for_each(|id| users.extend(draft.dependents(*id)));
    sources.push(object.id);
    for user in users {
        // A `*` in its text could come to mean other columns.
        let expands = user.item.view().is_some_and(|it| {
            it.definition
                .types
                .iter()
                .any(|(name, id)| sources.contains(id) && !name.ends_with("::regclass"))
        });
        let fields = user
            .item
            .user_type()
            .map(|it| freshet_repr::Type::User(Arc::clone(it)).fields().to_vec())
            .unwrap_or_default();
        let mut holders =
            user.item.columns().iter().chain(&fields).chain(user.item.domain().map(|it| &it.base));
        if expands || holders.any(|it| it.ty.uses(object.id)) {
            let (object, user) = (describe(draft, object), describe(draft, &user));
            bail!(FEATURE_NOT_SUPPORTED, "cannot alter {object} because {user} uses its row type");
        }
    }
    Ok(())
}

pub fn sql(naming: Naming<'_>, name: &str, fields: &[Column]) -> String {
    let fields = fields
        .iter()
        .map(|it| format!("{} {}", quote_identifier(&it.name), naming.column_type(it)));
    format!("CREATE TYPE {name} AS ({})", comma_list(fields))
}
