//! Roles, their memberships and settings, and what has been granted.

use freshet_catalog::builtin::{self, EVERYBODY, FRESHET_CATALOG, INFORMATION_SCHEMA, PG_CATALOG};
use freshet_catalog::{Attribute, Database, Grant, Item, Object, Privileges, Role};
use freshet_repr::{Datum, ObjectId};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations, unless_empty};

/// Only superusers may read these two.
pub const PG_AUTHID: u64 = 1260;
pub const PG_SHADOW: u64 = 12005;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1260 pg_authid of Roles for role in (object.item.role()) {
            oid: oid = object.id,
            rolname: name = object.name,
            rolsuper: bool = role.has(Attribute::Superuser),
            rolinherit: bool = role.has(Attribute::Inherit),
            rolcreaterole: bool = role.has(Attribute::CreateRole),
            rolcreatedb: bool = role.has(Attribute::CreateDatabase),
            rolcanlogin: bool = role.has(Attribute::Login),
            rolreplication: bool = role.has(Attribute::Replication),
            rolbypassrls: bool = role.has(Attribute::BypassRowSecurity),
            rolconnlimit: int4 = role.connection_limit.map_or(-1, i64::from),
            rolpassword: text = role.password.as_ref().map(|it| it.reveal()),
            rolvaliduntil: timestamptz = role.valid_until.map(Datum::Timestamp),
        }
        view 12000 pg_roles of Roles for role in (object.item.role()) {
            rolname: name = object.name,
            rolsuper: bool = role.has(Attribute::Superuser),
            rolinherit: bool = role.has(Attribute::Inherit),
            rolcreaterole: bool = role.has(Attribute::CreateRole),
            rolcreatedb: bool = role.has(Attribute::CreateDatabase),
            rolcanlogin: bool = role.has(Attribute::Login),
            rolreplication: bool = role.has(Attribute::Replication),
            rolconnlimit: int4 = role.connection_limit.map_or(-1, i64::from),
            rolpassword: text = "********",
            rolvaliduntil: timestamptz = role.valid_until.map(Datum::Timestamp),
            rolbypassrls: bool = role.has(Attribute::BypassRowSecurity),
            rolconfig: _text = unless_empty(&settings_of(object)),
            oid: oid = object.id,
        }
        view 12014 pg_user of Roles for role in (object.item.role().filter(|it| it.has(Attribute::Login))) {
            usename: name = object.name,
            usesysid: oid = object.id,
            usecreatedb: bool = role.has(Attribute::CreateDatabase),
            usesuper: bool = role.has(Attribute::Superuser),
            userepl: bool = role.has(Attribute::Replication),
            usebypassrls: bool = role.has(Attribute::BypassRowSecurity),
            passwd: text = "********",
            valuntil: timestamptz = role.valid_until.map(Datum::Timestamp),
            useconfig: _text = unless_empty(&settings_of(object)),
        }
        view 12005 pg_shadow of Roles for role in (object.item.role().filter(|it| it.has(Attribute::Login))) {
            usename: name = object.name,
            usesysid: oid = object.id,
            usecreatedb: bool = role.has(Attribute::CreateDatabase),
            usesuper: bool = role.has(Attribute::Superuser),
            userepl: bool = role.has(Attribute::Replication),
            usebypassrls: bool = role.has(Attribute::BypassRowSecurity),
            passwd: text = role.password.as_ref().map(|it| it.reveal()),
            valuntil: timestamptz = role.valid_until.map(Datum::Timestamp),
            useconfig: _text = unless_empty(&settings_of(object)),
        }
        view 12010 pg_group of Roles for _ in (object.item.role().filter(|it| !it.has(Attribute::Login))) {
            groname: name = object.name,
            grosysid: oid = object.id,
            grolist: _oid = Vec::from_iter((session.catalog.roles())
                    .filter_map(|(member, role)| role.member_of.contains_key(&object.id).then_some(member.id))),
        }
        table 1261 pg_auth_members of Roles for (group, how) in (object.item.role().into_iter().flat_map(|it| &it.member_of)) {
            roleid: oid = group,
            member: oid = object.id,
            grantor: oid = how.grantor,
            admin_option: bool = how.is_admin,
        }
        table 2964 pg_db_role_setting of Shared for settings in (Some(settings_of(object)).filter(|it| !it.is_empty())) {
            setdatabase: oid = if object.item.role().is_some() { ObjectId(0) } else { object.id },
            setrole: oid = if object.item.role().is_some() { object.id } else { ObjectId(0) },
            setconfig: _text = settings,
        }
        table 826 pg_default_acl of Homes for defaults in (&object.rights.defaults) {
            oid: oid = defaults.id,
            defaclrole: oid = defaults.creator,
            defaclnamespace: oid = if object.parent.is_some() { object.id } else { ObjectId(0) },
            defaclobjtype: char = defaults.class.letter(),
            defaclacl: _aclitem = session.acl(Some(&defaults.grants)),
        }
    }
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13011 enabled_roles of Roles for () in (session.authority().acts_as(object.id).then_some(())) {
            role_name: name = object.name,
        }
        view 13110 applicable_roles of Roles for (group, how) in (session.applicable(object).into_iter().flat_map(|it| &it.member_of)) {
            grantee: name = object.name,
            role_name: name = session.name_of(*group),
            is_grantable: varchar = if how.is_admin { "YES" } else { "NO" },
        }
    }
    relations! { list, FRESHET_CATALOG, session, object;
        view 15110 privileges of Grantable for (grant, privilege, word) in (each_granted(object)) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            type: text = object.item.kind(),
            owner: text = session.owner_name(object),
            grantor: text = session.name_of(grant.grantor),
            grantee: text = session.grantee_name(&grant),
            privilege: text = word,
            is_grantable: bool = grant.grantable.meets(privilege),
        }
    }
}

fn settings_of(object: &Object) -> Vec<String> {
    let (Item::Database(Database { settings, .. }) | Item::Role(Role { settings, .. })) =
        &object.item
    else {
        return Vec::new();
    };
    settings.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

pub fn each_granted(object: &Object) -> Vec<(Grant, Privileges, &'static str)> {
    let each = |grant: &Grant| Vec::from_iter(grant.held.each().map(|it| (*grant, it.0, it.1)));
    object.grants().iter().flat_map(each).collect()
}

impl SessionCatalog {
    pub(crate) fn owner_name(&self, object: &Object) -> Option<&str> {
        self.name_of(self.catalog.owning_role(object))
    }

    pub(crate) fn grantee_name(&self, grant: &Grant) -> Option<&str> {
        if grant.grantee == EVERYBODY { Some("PUBLIC") } else { self.name_of(grant.grantee) }
    }

    fn applicable<'a>(&self, role: &'a Object) -> Option<&'a Role> {
        role.item.role().filter(|_| self.authority().acts_as(role.id))
    }

    /// As an array of `aclitem`.
    pub(crate) fn acl(&self, grants: Option<&Vec<Grant>>) -> Option<Vec<String>> {
        let name = |id| freshet_expr::acl_name(self.name_of(id).unwrap_or_default());
        let item = |grant: &Grant| {
            let letters = grant.held.each().flat_map(|(privilege, _, letter)| {
                [letter].into_iter().chain(grant.grantable.meets(privilege).then_some('*'))
            });
            format!(
                "{}={}/{}",
                name(grant.grantee),
                String::from_iter(letters),
                name(grant.grantor)
            )
        };
        grants.map(|grants| grants.iter().map(item).collect())
    }

    /// What a built-in schema or relation starts with, which dumps leave out.
    pub(crate) fn first_acl(&self, object: &Object) -> Option<Vec<String>> {
        self.acl(object.rights.grants.as_ref().filter(|_| builtin::is_system(object.id)))
    }
}
