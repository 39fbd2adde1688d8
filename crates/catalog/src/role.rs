//! Roles, and what follows from their memberships.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_repr::{ObjectId, Result, error};

use crate::{Catalog, Item, Name, Namespace, Object, Secret};

#[derive(Clone, Debug, Default)]
pub struct Role {
    pub attributes: BTreeSet<Attribute>,
    pub connection_limit: Option<u32>,
    /// A SCRAM verifier, spelled as in PostgreSQL.
    pub password: Option<Secret>,
    /// When the password expires, as a `timestamptz`.
    pub valid_until: Option<i64>,
    /// What `ALTER ROLE ... SET` gives each new session.
    pub settings: BTreeMap<String, String>,
    pub member_of: BTreeMap<ObjectId, Membership>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Superuser,
    Inherit,
    CreateRole,
    CreateDatabase,
    Login,
    /// These two are only remembered: there is nothing that they could allow.
    Replication,
    BypassRowSecurity,
}

#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub grantor: ObjectId,
    pub is_admin: bool,
}

impl Attribute {
    /// Each with its word, in the order of their declaration.
    pub const ALL: [(Attribute, &str); 7] = [
        (Attribute::Superuser, "superuser"),
        (Attribute::Inherit, "inherit"),
        (Attribute::CreateRole, "createrole"),
        (Attribute::CreateDatabase, "createdb"),
        (Attribute::Login, "login"),
        (Attribute::Replication, "replication"),
        (Attribute::BypassRowSecurity, "bypassrls"),
    ];
}

impl Role {
    pub fn with(attributes: impl IntoIterator<Item = Attribute>) -> Role {
        Role { attributes: attributes.into_iter().collect(), ..Role::default() }
    }

    pub fn has(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }
}

impl Item {
    pub fn role(&self) -> Option<&Role> {
        if let Item::Role(role) = self { Some(role) } else { None }
    }
}

impl Catalog {
    pub fn role(&self, id: ObjectId) -> Option<&Role> {
        self.get(id)?.item.role()
    }

    pub fn role_named(&self, name: &str) -> Result<&Arc<Object>> {
        let found = self.find(&Name(Namespace::Role, name.to_owned()));
        found.ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    pub fn is_superuser(&self, id: ObjectId) -> bool {
        self.role(id).is_some_and(|role| role.has(Attribute::Superuser))
    }

    /// `role` and those that it is a member of, directly or not. With `inheriting`, only those whose
    /// privileges it has without `SET ROLE`.
    pub fn memberships(&self, role: ObjectId, inheriting: bool) -> Vec<ObjectId> {
        let (mut found, mut done) = (vec![role], 0);
        while let Some(next) = found.get(done).copied() {
            done += 1;
            let role = self.role(next).filter(|it| !inheriting || it.has(Attribute::Inherit));
            for group in role.into_iter().flat_map(|it| it.member_of.keys()) {
                if !found.contains(group) {
                    found.push(*group);
                }
            }
        }
        found
    }

    /// Whether `role` may become `other`.
    pub fn is_member(&self, role: ObjectId, other: ObjectId) -> bool {
        self.is_superuser(role) || self.memberships(role, false).contains(&other)
    }

    /// Whether `role` has the admin option for `other`.
    pub fn is_admin(&self, role: ObjectId, other: ObjectId) -> bool {
        let held = |id| self.role(id)?.member_of.get(&other);
        self.is_superuser(role)
            || self.memberships(role, false).into_iter().filter_map(held).any(|it| it.is_admin)
    }
}
