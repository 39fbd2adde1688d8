//! `OWNER TO`, `REASSIGN OWNED` and `DROP OWNED`.

use std::sync::Arc;

use freshet_catalog::{Attribute, Item, Object, Privileges, builtin};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::tree::RoleName;

use crate::draft::Draft;
use crate::object::drop::drop_objects;
use crate::object::grant::{prune_all, set_rights};
use crate::role::{require_attribute, require_member, role_id, role_ids};

pub fn set_owner(draft: &mut Draft<'_>, object: &Object, role: &RoleName) -> Result<()> {
    let (new, name) = (role_id(draft, role)?, &object.name);
    if new == draft.catalog.owning_role(object) {
        return Ok(());
    } else if object.item.indexed().is_some() {
        let warning = error!(WARNING, "cannot change owner of index \"{name}\"");
        draft.notices.push(warning.with_hint("Change the ownership of the index's table instead."));
        return Ok(());
    } else if matches!(&object.item, Item::Sequence(sequence) if sequence.owner.is_some()) {
        bail!(FEATURE_NOT_SUPPORTED, "cannot change owner of sequence \"{name}\"");
    }
    require_member(draft, new)?;
    let (authority, database) = (&draft.authority, draft.session.database);
    if let Item::Database(_) = object.item {
        require_attribute(draft, Attribute::CreateDatabase, "change owner of database")?;
    } else if let Item::Schema = object.item {
        authority.require_on(Privileges::CREATE, database)?;
    } else if let Some(schema) = object.parent.filter(|_| !authority.is_superuser) {
        draft.catalog.authority(new, database).require_on(Privileges::CREATE, schema)?;
    }
    hand_over(draft, object.id, new)
}

fn hand_over(draft: &mut Draft<'_>, id: ObjectId, new: ObjectId) -> Result<()> {
    let sequences = draft.catalog.owned_sequences(id).map(|(sequence, _)| sequence.id);
    for id in Vec::from_iter(sequences.chain([id])) {
        let mut rights = draft.get(id)?.rights.clone();
        rights.hand_over(new);
        set_rights(draft, id, rights)?;
    }
    Ok(())
}

/// What mentions these roles in this database, or outside all databases.
fn holdings(
    draft: &mut Draft<'_>,
    names: &[RoleName],
    verb: &str,
) -> Result<(Vec<ObjectId>, Vec<Arc<Object>>)> {
    let (roles, database) = (role_ids(draft, names)?, draft.session.database);
    let mut objects = Vec::new();
    for role in &roles {
        if !draft.authority.acts_as(*role) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {verb} objects");
        }
        if builtin::is_system(*role) {
            bail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot {verb} objects owned by role {} because they are required by the database system",
                draft.get(*role)?.name
            );
        }
        objects.extend(draft.dependents(*role));
    }
    objects.retain(|it| {
        it.item.role().is_none() && (it.parent.is_none() || draft.catalog.is_in(database, it))
    });
    Ok((roles, objects))
}

pub fn reassign_owned(draft: &mut Draft<'_>, from: &[RoleName], to: &RoleName) -> Result<()> {
    let ((roles, objects), new) = (holdings(draft, from, "reassign")?, role_id(draft, to)?);
    if !draft.authority.acts_as(new) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to reassign objects");
    }
    let mut owned = objects.iter().filter(|object| roles.contains(&object.rights.owner));
    owned.try_for_each(|object| hand_over(draft, object.id, new))
}

pub fn drop_owned(draft: &mut Draft<'_>, names: &[RoleName], cascade: bool) -> Result<()> {
    let (roles, objects) = holdings(draft, names, "drop")?;
    let (owned, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|it| it.parent.is_some() && roles.contains(&it.rights.owner));
    for object in others {
        if let Some(policy) = object.item.policy() {
            crate::policy::release_roles(draft, &object, policy, &roles)?;
            continue;
        }
        let mut rights = object.rights.clone();
        let has_own_defaults = object.parent.is_some() || object.id == draft.session.database;
        rights.defaults.retain(|it| !has_own_defaults || !roles.contains(&it.creator));
        let defaults =
            rights.defaults.iter_mut().filter(|_| has_own_defaults).map(|it| &mut it.grants);
        for grants in rights.grants.iter_mut().chain(rights.columns.values_mut()).chain(defaults) {
            grants.retain(|grant| !roles.contains(&grant.grantee));
        }
        rights.defaults.retain(|it| object.parent.is_none() || !it.grants.is_empty());
        prune_all(&mut rights);
        set_rights(draft, object.id, rights)?;
    }
    let roots = Vec::from_iter(owned.iter().map(|object| object.id));
    drop_objects(draft, &roots, cascade)
}
