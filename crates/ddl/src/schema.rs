//! Schemas, the temporary one included.

use freshet_catalog::{Item, Namespace, Object, Privileges};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::tree::{Ident, ObjectName, RoleName};

use crate::draft::Draft;
use crate::object::create::{Place, claim, new_object, with_owner};
use crate::role::{require_member, role_id};

pub fn create(
    draft: &mut Draft<'_>,
    name: Option<&Ident>,
    if_not_exists: bool,
    owner: &RoleName,
) -> Result<()> {
    let (owner, database) = (role_id(draft, owner)?, draft.session.database);
    let name = name.map_or(&draft.get(owner)?.name, |name| &name.value).clone();
    draft.authority.require_on(Privileges::CREATE, database)?;
    require_member(draft, owner)?;
    check_name(&name)?;
    let Some(place) = claim(draft, Namespace::Schema, (database, name), if_not_exists)? else {
        return Ok(());
    };
    let schema = new_object(draft, place, Item::Schema);
    draft.create(with_owner(draft, schema, owner))
}

fn check_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
            .with_detail("The prefix \"pg_\" is reserved for system schemas."));
    }
    Ok(())
}

pub fn check_rename(schema: &Object, name: &str) -> Result<()> {
    check_name(name)?;
    if schema.is_temporary_schema() {
        bail!(FEATURE_NOT_SUPPORTED, "a temporary schema cannot be renamed");
    }
    Ok(())
}

/// Where a relation is created that may be temporary.
pub struct CreationTarget {
    pub schema: ObjectId,
    /// Without the schema.
    pub name: String,
    pub is_temporary: bool,
}

/// A session's first temporary object creates the schema for them.
pub fn creation_target(
    draft: &mut Draft<'_>,
    name: &ObjectName,
    is_temporary: bool,
) -> Result<CreationTarget> {
    let mut parts = name.parts();
    let bare = parts.pop().unwrap_or_default();
    let (own, is_first) = draft.bind(|binder| {
        (binder.names.temporary_schema_name(), binder.names.path_starts_temporary())
    });
    let is_in_own = parts.last().map_or(is_first, |schema| schema == "pg_temp" || *schema == own);
    if !is_in_own && (!is_temporary || !parts.is_empty()) {
        let (schema, name) = draft.creation_schema(name)?;
        if is_temporary {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot create temporary relation in non-temporary schema"
            );
        }
        let is_temporary = draft.get(schema)?.is_temporary_schema();
        return Ok(CreationTarget { schema, name, is_temporary });
    }
    let database = draft.session.database;
    draft.authority.require_on(Privileges::TEMPORARY, database)?;
    let existing = draft.find_schema(&own);
    let schema = existing.as_ref().map_or_else(|| ObjectId(draft.new_id()), |it| it.id);
    if existing.is_none() {
        draft.create(Object::builtin(schema, Some(database), &own, Item::Schema))?;
    }
    Ok(CreationTarget { schema, name: bare, is_temporary: true })
}

impl CreationTarget {
    pub fn claim(self, draft: &mut Draft<'_>, if_not_exists: bool) -> Result<Option<Place>> {
        claim(draft, Namespace::Relation, (self.schema, self.name), if_not_exists)
    }
}
