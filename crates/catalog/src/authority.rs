//! What a role may do, and what a statement needs it to be allowed.

use std::collections::{BTreeMap, BTreeSet};

use freshet_repr::{Error, ObjectId, Result, error};

use crate::builtin::{self, DATABASE_OWNER, EVERYBODY, READ_ALL_DATA, WRITE_ALL_DATA};
use crate::object::Definition;
use crate::{Attribute, Catalog, Class, Grant, Item, Object, Privileges};

/// A role, in one database.
#[derive(Clone)]
pub struct Authority<'a> {
    pub(crate) catalog: &'a Catalog,
    pub role: ObjectId,
    pub database: ObjectId,
    pub is_superuser: bool,
    /// Those whose privileges it has, itself first. Empty for a superuser.
    pub roles: Vec<ObjectId>,
}

impl Catalog {
    /// A role that does not exist has what everybody has.
    pub fn authority(&self, role: ObjectId, database: ObjectId) -> Authority<'_> {
        let is_superuser = role == builtin::SUPERUSER_ID || self.is_superuser(role);
        let mut roles = if is_superuser { Vec::new() } else { self.memberships(role, true) };
        if !is_superuser && self.get(database).is_some_and(|it| roles.contains(&it.rights.owner)) {
            roles.push(DATABASE_OWNER);
        }
        Authority { catalog: self, role, database, is_superuser, roles }
    }

    pub fn owning_role(&self, object: &Object) -> ObjectId {
        self.table_of(object).map_or(object, |table| table).rights.owner
    }
}

pub fn denied(object: &Object) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied for {} {}", object.item.kind(), object.name)
}

impl Authority<'_> {
    pub fn acts_as(&self, role: ObjectId) -> bool {
        self.is_superuser || self.roles.contains(&role)
    }

    pub fn has_attribute(&self, attribute: Attribute) -> bool {
        self.is_superuser || self.catalog.role(self.role).is_some_and(|role| role.has(attribute))
    }

    pub fn owns(&self, object: &Object) -> bool {
        self.is_superuser || self.acts_as(self.catalog.owning_role(object))
    }

    fn sum(&self, grants: &[Grant], part: fn(&Grant) -> Privileges) -> Privileges {
        let own = grants.iter().filter(|it| it.grantee == EVERYBODY || self.acts_as(it.grantee));
        own.map(part).fold(Privileges::NONE, |all, more| all | more)
    }

    /// On the whole object.
    pub fn held(&self, object: &Object) -> Privileges {
        let Some(class) = object.item.class() else { return Privileges::NONE };
        let may_use_temporary = || {
            self.catalog.get(self.database).is_some_and(|it| self.may(Privileges::TEMPORARY, it))
        };
        if self.is_superuser || (object.is_temporary_schema() && may_use_temporary()) {
            return class.privileges();
        }
        let mut held = self.sum(&object.grants(), |grant| grant.held);
        if matches!(class, Class::Relation | Class::Sequence | Class::Schema)
            && !builtin::is_system(object.id)
        {
            let usage = if class == Class::Schema { Privileges::USAGE } else { Privileges::NONE };
            for (role, letters) in [(READ_ALL_DATA, "r"), (WRITE_ALL_DATA, "awd")] {
                if self.acts_as(role) {
                    held = held | (Privileges::of(letters) & class.privileges()) | usage;
                }
            }
        }
        held
    }

    pub fn grantable(&self, object: &Object) -> Privileges {
        match object.item.class() {
            Some(class) if self.owns(object) => class.privileges(),
            _ => self.sum(&object.grants(), |grant| grant.grantable),
        }
    }

    /// What it holds, and what it may grant, on one column beyond the whole relation.
    pub fn on_column(&self, object: &Object, number: i16) -> [Privileges; 2] {
        let grants = object.rights.columns.get(&number).map_or(&[][..], Vec::as_slice);
        [self.sum(grants, |grant| grant.held), self.sum(grants, |grant| grant.grantable)]
    }

    /// Whether it has any of these.
    pub fn may(&self, privileges: Privileges, object: &Object) -> bool {
        self.is_superuser || self.held(object).meets(privileges)
    }

    /// On each of the columns or, if there are none, on any.
    pub fn may_on(&self, privileges: Privileges, object: &Object, columns: &BTreeSet<i16>) -> bool {
        let allows = |number: &i16| self.on_column(object, *number)[0].meets(privileges);
        self.may(privileges, object)
            || match columns.is_empty() {
                true => object.rights.columns.keys().any(allows),
                false => columns.iter().all(allows),
            }
    }

    pub fn require(&self, privileges: Privileges, object: &Object) -> Result<()> {
        if self.may(privileges, object) { Ok(()) } else { Err(denied(object)) }
    }

    /// Passes over an object that is only being created.
    pub fn require_on(&self, privileges: Privileges, id: ObjectId) -> Result<()> {
        self.catalog.get(id).map_or(Ok(()), |object| self.require(privileges, object))
    }

    pub fn require_owner(&self, object: &Object) -> Result<()> {
        let (kind, name) = (object.item.kind(), &object.name);
        let refusal = || error!(INSUFFICIENT_PRIVILEGE, "must be owner of {kind} {name}");
        self.owns(object).then_some(()).ok_or_else(refusal)
    }

    /// `purpose` completes "permission denied to".
    pub fn require_role(&self, role: ObjectId, purpose: &str) -> Result<()> {
        if self.acts_as(role) {
            return Ok(());
        }
        let name = self.catalog.get(role).map_or("", |role| &role.name);
        Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied to {purpose}")
            .with_detail(format!("Only roles with the privileges of \"{name}\" may.")))
    }

    /// `purpose` completes "must be superuser to".
    pub fn require_superuser(&self, purpose: &str) -> Result<()> {
        let refusal = || error!(INSUFFICIENT_PRIVILEGE, "must be superuser to {purpose}");
        self.is_superuser.then_some(()).ok_or_else(refusal)
    }
}

/// The privileges that a statement uses, with the numbers of the columns that it uses them on.
#[derive(Clone, Debug, Default)]
pub struct Needs(BTreeMap<(ObjectId, Privileges), BTreeSet<i16>>);

impl Needs {
    /// What it takes to run a stored query.
    pub fn of(definition: &Definition) -> Needs {
        let mut needs = Needs::default();
        for named in definition.relations.values() {
            needs.add(Privileges::SELECT, named.object, []);
        }
        for (id, number) in &definition.columns_read {
            needs.add(Privileges::SELECT, *id, [*number]);
        }
        needs
    }

    /// Takes out the numbers of the columns on which it needs this.
    pub fn take(&mut self, privilege: Privileges, id: ObjectId) -> Option<BTreeSet<i16>> {
        self.0.remove(&(id, privilege))
    }
    pub fn add(
        &mut self,
        privilege: Privileges,
        id: ObjectId,
        columns: impl IntoIterator<Item = i16>,
    ) {
        self.0.entry((id, privilege)).or_default().extend(columns);
    }

    /// By their places among the relation's present columns.
    pub fn add_at(
        &mut self,
        privilege: Privileges,
        relation: &Object,
        places: impl IntoIterator<Item = usize>,
    ) {
        let numbers = places.into_iter().map(|place| relation.item.column_number(place));
        self.add(privilege, relation.id, numbers);
    }

    pub fn add_whole(&mut self, privilege: Privileges, relation: &Object) {
        self.add_at(privilege, relation, 0..relation.item.columns().len());
    }

    pub fn append(&mut self, other: Needs) {
        other.0.into_iter().for_each(|((id, privilege), columns)| self.add(privilege, id, columns));
    }

    /// What a view reads, it reads as its owner. A materialized view is as current as a plain one,
    /// so it too can be read only while its owner may read its inputs.
    pub fn check(&self, authority: &Authority<'_>) -> Result<()> {
        let catalog = authority.catalog;
        if authority.is_superuser && !catalog.has_user_roles() {
            return Ok(());
        }
        let (mut views, mut seen) = (self.check_own(authority)?, BTreeSet::new());
        while let Some(object) = views.pop() {
            let Some(view) = object.item.view().filter(|_| seen.insert(object.id)) else {
                continue;
            };
            let mut needs = Needs::of(&view.definition);
            // The functions that are inlined into its plan read tables that its text does not name.
            if object.item.plan().is_some() && catalog.uses_routines(object) {
                let inputs = object.depends_on.iter().filter_map(|id| catalog.get(*id));
                inputs
                    .filter(|it| it.item.relation().is_some())
                    .for_each(|it| needs.add(Privileges::SELECT, it.id, []));
            }
            let owner = catalog.authority(object.rights.owner, authority.database);
            views.extend(needs.check_own(if view.options.is_invoker == Some(true) {
                authority
            } else {
                &owner
            })?);
        }
        Ok(())
    }

    /// Returns the views that are read.
    fn check_own<'a>(&self, authority: &Authority<'a>) -> Result<Vec<&'a Object>> {
        let mut views = Vec::new();
        for ((id, privilege), columns) in &self.0 {
            let Some(object) = authority.catalog.get(*id) else { continue };
            if !authority.may_on(*privilege, object, columns) {
                return Err(denied(object));
            }
            if matches!(object.item, Item::View(_) | Item::MaterializedView(_)) {
                views.push(&**object);
            }
        }
        Ok(views)
    }
}
