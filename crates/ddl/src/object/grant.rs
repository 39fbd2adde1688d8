//! `GRANT`, `REVOKE` and `ALTER DEFAULT PRIVILEGES`.
//!
//! `REVOKE SELECT ON t FROM a` edits the list of grants of `t`. What `a` has passed on has then
//! lost its ground, and [`prune`] removes it if the statement says `CASCADE`.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use freshet_bind::object::{check_kind, denied};
use freshet_catalog::builtin::{self, EVERYBODY};
use freshet_catalog::{Class, DefaultGrants, Grant, Object, ObjectKind, Privileges, Rights};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::tree::{Grantable, Granting, Ident, ObjectName, PrivilegeList, RoleName};

use crate::draft::Draft;
use crate::object::{look_up, look_up_subject};
use crate::role::{require_member, role_id, role_ids};
use crate::table::column::column_of;

/// `noun` is what has the `known` ones.
fn privileges_named(word: &str, known: Privileges, noun: &str) -> Result<Privileges> {
    match Privileges::named(word) {
        _ if word == "all" => Ok(known),
        Some(privilege) if known.meets(privilege) => Ok(privilege),
        Some(_) => {
            bail!(
                INVALID_GRANT_OPERATION,
                "invalid privilege type {} for {noun}",
                word.to_uppercase()
            )
        }
        None => bail!(SYNTAX_ERROR, "unrecognized privilege type \"{word}\""),
    }
}

fn edit(
    grants: &mut Vec<Grant>,
    (grantee, grantor, privileges): (ObjectId, ObjectId, Privileges),
    how: &Granting,
) -> Result<()> {
    let grantable = if how.is_about_option { privileges } else { Privileges::NONE };
    if how.revokes {
        Grant { grantee, grantor, held: privileges - grantable, grantable }.take_from(grants);
    } else if grantee == EVERYBODY && how.is_about_option {
        bail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles");
    } else {
        Grant { grantee, grantor, held: privileges, grantable }.add_to(grants);
    }
    Ok(())
}

/// Removes what was granted without a grant option that goes back to the owner. Returns whether
/// there was any. `above` are the grants on the relation, if these are on one of its columns.
fn prune(grants: &mut Vec<Grant>, above: &[Grant], owner: ObjectId) -> bool {
    let mut options = BTreeMap::from([(owner, Privileges::of("arwdDxtXUCTc"))]);
    let mut has_grown = true;
    while take(&mut has_grown) {
        for grant in above.iter().chain(&*grants) {
            let passed = grant.grantable & options.get(&grant.grantor).copied().unwrap_or_default();
            let known = options.entry(grant.grantee).or_default();
            has_grown |= !(passed - *known).is_empty();
            *known = *known | passed;
        }
    }
    let unfounded = |grant: &Grant| {
        let held = grant.held - options.get(&grant.grantor).copied().unwrap_or_default();
        (!held.is_empty()).then(|| Grant::new(grant.grantee, grant.grantor, held))
    };
    let unfounded = Vec::from_iter(grants.iter().filter_map(unfounded));
    unfounded.iter().for_each(|grant| grant.take_from(grants));
    !unfounded.is_empty()
}

pub fn prune_all(rights: &mut Rights) -> bool {
    let Rights { owner, grants, columns, .. } = rights;
    let mut has_pruned = grants.as_mut().is_some_and(|grants| prune(grants, &[], *owner));
    for column in columns.values_mut() {
        has_pruned |= prune(column, grants.as_deref().unwrap_or_default(), *owner);
    }
    columns.retain(|_, grants| !grants.is_empty());
    has_pruned
}

/// Unlike [`Draft::change`], it leaves the object's statement and bound query.
pub fn set_rights(draft: &mut Draft<'_>, id: ObjectId, rights: Rights) -> Result<()> {
    draft.replace(Object { rights, ..Object::clone(&*draft.get(id)?) })
}

fn bind_grantees(draft: &mut Draft<'_>, list: &PrivilegeList) -> Result<Vec<ObjectId>> {
    if let Some(grantor) = &list.how.grantor
        && role_id(draft, grantor)? != draft.session.role
    {
        bail!(FEATURE_NOT_SUPPORTED, "grantor must be current user");
    }
    let grantee = |name: &RoleName| {
        if let RoleName::Public = name { Ok(EVERYBODY) } else { role_id(draft, name) }
    };
    list.grantees.iter().map(grantee).collect()
}

fn granted_objects(draft: &mut Draft<'_>, on: &Grantable) -> Result<Vec<ObjectId>> {
    let mut found = Vec::new();
    match on {
        Grantable::Named(kind, names) => {
            for name in names {
                let object = look_up_subject(draft, *kind, name)??;
                if *kind != ObjectKind::Table || object.item.relation().is_none() {
                    check_kind(&object, *kind)?;
                }

                found.push(object.id);
            }
        }
        Grantable::AllIn(Class::Type | Class::Schema, ..) => {
            bail!(SYNTAX_ERROR, "ALL takes TABLES, SEQUENCES or FUNCTIONS")
        }
        Grantable::AllIn(class, kind, schemas) => {
            for name in schemas {
                let schema = look_up(draft, ObjectKind::Schema, &name.clone().into())??;
                draft.authority.require(Privileges::USAGE, &schema)?;
                let members = draft.dependents(schema.id).into_iter();
                let is_meant = |it: &Arc<Object>| {
                    let is_procedure = it.item.object_kind() == Some(ObjectKind::Procedure);
                    it.parent == Some(schema.id)
                        && it.item.class() == Some(*class)
                        && kind.is_none_or(|kind| {
                            kind == ObjectKind::Routine
                                || (kind == ObjectKind::Procedure) == is_procedure
                        })
                };
                found.extend(members.filter(is_meant).map(|it| it.id));
            }
        }
    }
    Ok(found)
}

pub fn grant(draft: &mut Draft<'_>, on: &Grantable, list: &PrivilegeList) -> Result<()> {
    let (objects, grantees) = (granted_objects(draft, on)?, bind_grantees(draft, list)?);
    objects.into_iter().try_for_each(|id| grant_on(draft, &*draft.get(id)?, &grantees, list))
}

fn grant_on(
    draft: &mut Draft<'_>,
    object: &Object,
    grantees: &[ObjectId],
    list: &PrivilegeList,
) -> Result<()> {
    let (kind, how) = (object.item.kind(), &list.how);
    let Some(class) = object.item.class() else {
        bail!(WRONG_OBJECT_TYPE, "a {kind} has an owner, but no privileges");
    };
    // These are made anew at each start.
    if builtin::is_system(object.id) && object.parent.is_some() {
        return Err(denied(object));
    }
    // By column number, where 0 is the whole object.
    let mut wanted = BTreeMap::<i16, Privileges>::new();
    let mut want = |number, more| {
        wanted.entry(number).and_modify(|it| *it = *it | more).or_insert(more);
    };
    for (word, columns) in &list.privileges {
        if columns.is_empty() {
            let noun = if class == Class::Relation { "relation" } else { kind };
            want(0, privileges_named(word, class.privileges(), noun)?);
        } else if class != Class::Relation {
            bail!(INVALID_GRANT_OPERATION, "column privileges are only valid for relations");
        }
        for column in columns {
            let number = object.item.column_number(column_of(object, column)?);
            want(number, privileges_named(word, Privileges::OF_COLUMNS, "column")?);
        }
    }

    let mut rights = object.rights.clone();
    for (number, privileges) in wanted {
        let (grantor, allowed) = choose_grantor(draft, object, number, privileges)?;
        if allowed != privileges && (allowed.is_empty() || list.privileges[0].0 != "all") {
            let some = if allowed.is_empty() { "no" } else { "not all" };
            let done = if how.revokes { "could be revoked" } else { "were granted" };
            let warning = error!(WARNING, "{some} privileges {done} for \"{}\"", object.name);
            draft.notices.push(warning);
        }
        for change in grantees.iter().map(|grantee| (*grantee, grantor, allowed)) {
            if number != 0 {
                edit(rights.columns.entry(number).or_default(), change, how)?;
                continue;
            }
            edit(rights.grants.get_or_insert_with(|| object.grants().into()), change, how)?;
            for column in rights.columns.values_mut().filter(|_| how.revokes) {
                edit(column, change, how)?;
            }
        }
    }
    if prune_all(&mut rights) && !how.cascade {
        return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
            .with_hint("Use CASCADE to revoke them too."));
    }
    set_rights(draft, object.id, rights)
}

/// The role in whose name the session grants, and those of `wanted` that it can.
fn choose_grantor(
    draft: &Draft<'_>,
    object: &Object,
    column: i16,
    wanted: Privileges,
) -> Result<(ObjectId, Privileges)> {
    let authority = &draft.authority;
    if authority.owns(object) {
        return Ok((object.rights.owner, wanted));
    }
    if (authority.held(object) | authority.on_column(object, column)[0]).is_empty() {
        return Err(freshet_catalog::denied(object));
    }
    let whole = object.grants();
    let options = |role: &ObjectId| {
        let grants = whole.iter().chain(object.rights.columns.get(&column).into_iter().flatten());
        let own = grants.filter(|grant| grant.grantee == *role);
        (*role, own.fold(Privileges::NONE, |all, grant| all | (grant.grantable & wanted)))
    };
    let best = authority.roles.iter().rev().map(options).max_by_key(|it| it.1.each().count());
    Ok(best.unwrap_or((authority.role, Privileges::NONE)))
}

pub fn set_default_privileges(
    draft: &mut Draft<'_>,
    creators: &[RoleName],
    schemas: &[Ident],
    class: Class,
    list: &PrivilegeList,
) -> Result<()> {
    let creators =
        role_ids(draft, if creators.is_empty() { &[RoleName::Current] } else { creators })?;
    creators.iter().try_for_each(|creator| require_member(draft, *creator))?;
    let (grantees, mut privileges) = (bind_grantees(draft, list)?, Privileges::NONE);
    for (word, columns) in &list.privileges {
        if !columns.is_empty() {
            bail!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns");
        }
        let noun = format!("{class:?}").to_lowercase();
        privileges = privileges | privileges_named(word, class.privileges(), &noun)?;
    }
    if class == Class::Schema && !schemas.is_empty() {
        bail!(
            INVALID_GRANT_OPERATION,
            "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS"
        );
    }
    let names = schemas.iter().map(|name| ObjectName::from(name.clone()).into()).collect();
    let mut homes = granted_objects(draft, &Grantable::Named(ObjectKind::Schema, names))?;
    if let Some(system) = homes.iter().find(|id| builtin::is_system(**id)) {
        return Err(denied(&*draft.get(*system)?));
    }
    homes.extend(schemas.is_empty().then_some(draft.session.database));
    for (home, creator) in homes.iter().flat_map(|home| creators.iter().map(move |it| (*home, *it)))
    {
        let mut rights = draft.get(home)?.rights.clone();
        let mut usual = if schemas.is_empty() { class.first_grants(creator) } else { Vec::new() };
        usual.sort();
        let old =
            rights.defaults.extract_if(.., |it| (it.creator, it.class) == (creator, class)).next();
        let mut defaults = old.unwrap_or_else(|| DefaultGrants {
            id: ObjectId(draft.new_id()),
            creator,
            class,
            grants: usual.clone(),
        });
        for grantee in &grantees {
            edit(&mut defaults.grants, (*grantee, creator, privileges), &list.how)?;
        }
        defaults.grants.sort();
        rights.defaults.extend(Some(defaults).filter(|it| it.grants != usual));
        set_rights(draft, home, rights)?;
    }
    Ok(())
}
