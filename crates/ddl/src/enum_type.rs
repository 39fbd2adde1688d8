//! Enum types. A change gives the type another definition, and leaves every stored value as it is.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_catalog::{Item, Namespace, Object};
use freshet_repr::quote::quote_string;
use freshet_repr::{EnumType, Error, Result, UserKind, UserType, bail, error};
use freshet_syntax::MAX_NAME_BYTES;
use freshet_syntax::tree::NewName;

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};
use crate::object::show::comma_list;
use crate::source::mirror::check_not_mirror;
use crate::user_type::redefine;

pub fn create(draft: &mut Draft<'_>, name: &NewName, labels: &[String]) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Type, name)? else { return Ok(()) };
    let mut seen = HashSet::new();
    for label in labels {
        check_label(label)?;
        if !seen.insert(label) {
            bail!(UNIQUE_VIOLATION, "enum label \"{label}\" used more than once");
        }
    }
    let kind = UserKind::Enum(EnumType::new(labels));
    let ty = UserType { id: place.id, name: place.name.clone(), kind };
    create_at(draft, place, Item::Type(Arc::new(ty)))
}

pub fn sql(name: &str, ty: &EnumType) -> String {
    let labels = comma_list(ty.labels.iter().map(|it| quote_string(&it.text)));
    format!("CREATE TYPE {name} AS ENUM ({labels})")
}

pub fn add_label(
    draft: &mut Draft<'_>,
    object: &Object,
    label: &str,
    if_not_exists: bool,
    neighbour: Option<&(String, bool)>,
) -> Result<()> {
    let mut ty = enum_of(draft, object)?;
    check_label(label)?;
    if ty.position(label).is_some() {
        return draft.skip_or_fail(if_not_exists, taken(label));
    }
    let index = match neighbour {
        Some((neighbour, is_after)) => position_of(&ty, neighbour)? + usize::from(*is_after),
        None => ty.labels.len(),
    };
    ty.insert(index, label);
    redefine(draft, object, |it| it.kind = UserKind::Enum(ty))
}

pub fn rename_label(draft: &mut Draft<'_>, object: &Object, from: &str, to: &str) -> Result<()> {
    let mut ty = enum_of(draft, object)?;
    check_label(to)?;
    let index = position_of(&ty, from)?;
    if ty.position(to).is_some() {
        return Err(taken(to));
    }
    to.clone_into(&mut ty.labels[index].text);
    redefine(draft, object, |it| it.kind = UserKind::Enum(ty))
}

fn enum_of(draft: &Draft<'_>, object: &Object) -> Result<EnumType> {
    check_not_mirror(&draft.catalog, object)?;
    let ty = object.item.user_type().and_then(|it| it.as_enum()).cloned();
    ty.ok_or_else(|| error!(WRONG_OBJECT_TYPE, "{} is not an enum", object.name))
}

fn check_label(label: &str) -> Result<()> {
    if label.len() > MAX_NAME_BYTES {
        return Err(error!(INVALID_NAME, "invalid enum label \"{label}\"")
            .with_detail(format!("Labels must be {MAX_NAME_BYTES} bytes or less.")));
    }
    Ok(())
}

fn position_of(ty: &EnumType, label: &str) -> Result<usize> {
    let missing = || error!(INVALID_PARAMETER_VALUE, "\"{label}\" is not an existing enum label");
    ty.position(label).ok_or_else(missing)
}

fn taken(label: &str) -> Error {
    error!(DUPLICATE_OBJECT, "enum label \"{label}\" already exists")
}
