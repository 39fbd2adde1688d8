//! `GRANT`, `REVOKE` and `ALTER DEFAULT PRIVILEGES`.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::builtin::{self, EVERYBODY};
use freshet_catalog::{Class, DefaultGrants, Grant, Object, Operation, Privileges, Rights, denied};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::ast::Ident;
use freshet_syntax::syntax::{Grantable, Granting, ObjectKind, PrivilegeList, RoleName};

use super::{Draft, column_of};
use crate::check_kind;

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
    while std::mem::take(&mut has_grown) {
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

pub(crate) fn prune_all(rights: &mut Rights) -> bool {
    let Rights { owner, grants, columns, .. } = rights;
    let mut has_pruned = grants.as_mut().is_some_and(|grants| prune(grants, &[], *owner));
    for column in columns.values_mut() {
        has_pruned |= prune(column, grants.as_deref().unwrap_or_default(), *owner);
    }
    columns.retain(|_, grants| !grants.is_empty());
    has_pruned
}

impl Draft<'_, '_> {
    /// Unlike [`Draft::change`], it leaves the object's statement and bound query.
    pub(crate) fn set_rights(&mut self, id: ObjectId, rights: Rights) -> Result<()> {
        self.apply(Operation::Replace(Arc::new(Object {
            rights,
            ..Object::clone(&*self.get(id)?)
        })))
    }

    fn grantees(&mut self, list: &PrivilegeList) -> Result<Vec<ObjectId>> {
        if let Some(grantor) = &list.how.grantor
            && self.outer.role(grantor)? != self.outer.context.role
        {
            bail!(FEATURE_NOT_SUPPORTED, "grantor must be current user");
        }
        let grantee = |name: &RoleName| match name {
            RoleName::Public => Ok(EVERYBODY),
            name => self.outer.role(name),
        };
        list.grantees.iter().map(grantee).collect()
    }

    fn granted_objects(&mut self, on: &Grantable) -> Result<Vec<ObjectId>> {
        let mut found = Vec::new();
        match on {
            Grantable::Named(kind, names) => {
                for name in names {
                    let object = self.look_up(*kind, name)??;
                    if *kind != ObjectKind::Table || object.item.relation().is_none() {
                        check_kind(&object, *kind)?;
                    }
                    self.outer.binder.check_reachable(&object)?;
                    found.push(object.id);
                }
            }
            Grantable::AllIn(Class::Type | Class::Schema, _) => {
                bail!(SYNTAX_ERROR, "ALL takes TABLES, SEQUENCES or FUNCTIONS")
            }
            Grantable::AllIn(class, schemas) => {
                for name in schemas {
                    let schema = self.look_up(ObjectKind::Schema, &name.clone().into())??;
                    self.outer.authority.require(Privileges::USAGE, &schema)?;
                    let members = self.dependents(schema.id).into_iter();
                    let is_meant = |it: &Arc<Object>| {
                        it.parent == Some(schema.id) && it.item.class() == Some(*class)
                    };
                    found.extend(members.filter(is_meant).map(|it| it.id));
                }
            }
        }
        Ok(found)
    }

    pub(crate) fn grant(&mut self, on: &Grantable, list: &PrivilegeList) -> Result<()> {
        let (objects, grantees) = (self.granted_objects(on)?, self.grantees(list)?);
        objects.into_iter().try_for_each(|id| self.grant_on(&*self.get(id)?, &grantees, list))
    }

    fn grant_on(
        &mut self,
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
            return Err(crate::denied(object));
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
            let (grantor, allowed) = self.grantor(object, number, privileges)?;
            if allowed != privileges && (allowed.is_empty() || list.privileges[0].0 != "all") {
                let some = if allowed.is_empty() { "no" } else { "not all" };
                let done = if how.revokes { "could be revoked" } else { "were granted" };
                let warning = error!(WARNING, "{some} privileges {done} for \"{}\"", object.name);
                self.outer.notices.push(warning);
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
        self.set_rights(object.id, rights)
    }

    /// The role in whose name the session grants, and those of `wanted` that it can.
    fn grantor(
        &self,
        object: &Object,
        column: i16,
        wanted: Privileges,
    ) -> Result<(ObjectId, Privileges)> {
        let authority = &self.outer.authority;
        if authority.owns(object) {
            return Ok((object.rights.owner, wanted));
        }
        if (authority.held(object) | authority.on_column(object, column)[0]).is_empty() {
            return Err(denied(object));
        }
        let whole = object.grants();
        let options = |role: &ObjectId| {
            let grants =
                whole.iter().chain(object.rights.columns.get(&column).into_iter().flatten());
            let own = grants.filter(|grant| grant.grantee == *role);
            (*role, own.fold(Privileges::NONE, |all, grant| all | (grant.grantable & wanted)))
        };
        let best = authority.roles.iter().rev().map(options).max_by_key(|it| it.1.each().count());
        Ok(best.unwrap_or((authority.role, Privileges::NONE)))
    }

    pub(crate) fn set_defaults(
        &mut self,
        creators: &[RoleName],
        schemas: &[Ident],
        class: Class,
        list: &PrivilegeList,
    ) -> Result<()> {
        let creators =
            self.outer.roles(if creators.is_empty() { &[RoleName::Current] } else { creators })?;
        creators.iter().try_for_each(|creator| self.outer.require_member(*creator))?;
        let (grantees, mut privileges) = (self.grantees(list)?, Privileges::NONE);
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
        let names = schemas.iter().map(|name| name.clone().into()).collect();
        let mut homes = self.granted_objects(&Grantable::Named(ObjectKind::Schema, names))?;
        if let Some(system) = homes.iter().find(|id| builtin::is_system(**id)) {
            return Err(crate::denied(&*self.get(*system)?));
        }
        homes.extend(schemas.is_empty().then_some(self.outer.context.database));
        for (home, creator) in
            homes.iter().flat_map(|home| creators.iter().map(move |it| (*home, *it)))
        {
            let mut rights = self.get(home)?.rights.clone();
            let mut usual =
                if schemas.is_empty() { class.first_grants(creator) } else { Vec::new() };
            usual.sort();
            let old = rights
                .defaults
                .extract_if(.., |it| (it.creator, it.class) == (creator, class))
                .next();
            let mut defaults = old.unwrap_or_else(|| DefaultGrants {
                id: ObjectId(self.outer.new_id()),
                creator,
                class,
                grants: usual.clone(),
            });
            for grantee in &grantees {
                edit(&mut defaults.grants, (*grantee, creator, privileges), &list.how)?;
            }
            defaults.grants.sort();
            rights.defaults.extend(Some(defaults).filter(|it| it.grants != usual));
            self.set_rights(home, rights)?;
        }
        Ok(())
    }
}
