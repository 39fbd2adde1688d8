//! `CREATE`, `ALTER` and `DROP ROLE`, and memberships.

use std::sync::Arc;

use freshet_catalog::builtin::{self, DATABASE_OWNER, SUPERUSER_ID};
use freshet_catalog::{Attribute, Item, Membership, Name, Namespace, Object, Operation, Role};
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Type, bail, codec, error};
use freshet_syntax::syntax::{Access, Granting, RoleChange, RoleName, RoleOptions};

use super::Draft;
use crate::password::verifier_for;

/// Only superusers give, take or alter the holders of these.
const GUARDED: [Attribute; 3] =
    [Attribute::Superuser, Attribute::Replication, Attribute::BypassRowSecurity];

fn check_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(error!(RESERVED_NAME, "role name \"{name}\" is reserved")
            .with_detail("Role names starting with \"pg_\" are reserved."));
    }
    Ok(())
}

impl Draft<'_, '_> {
    /// Returns the command tag.
    pub(crate) fn access(&mut self, access: &Access) -> Result<&'static str> {
        Ok(match access {
            Access::CreateRole { name, if_not_exists, options } => {
                self.create_role(name, *if_not_exists, options).map(|()| "CREATE ROLE")?
            }
            Access::AlterRole(role, change) => {
                self.alter_role(role, change).map(|()| "ALTER ROLE")?
            }
            Access::DropRoles { roles, if_exists } => {
                self.require_role_maker("drop role")?;
                roles.iter().try_for_each(|role| self.drop_role(role, *if_exists))?;
                "DROP ROLE"
            }
            Access::Membership { groups, members, how } => {
                let members = self.outer.roles(members)?;
                for group in self.outer.roles(groups)? {
                    self.change_members(group, &members, how)?;
                }
                if how.revokes { "REVOKE ROLE" } else { "GRANT ROLE" }
            }
            Access::Privileges { on, list } => {
                self.grant(on, list)?;
                if list.how.revokes { "REVOKE" } else { "GRANT" }
            }
            Access::Defaults { creators, schemas, class, list } => {
                self.set_defaults(creators, schemas, *class, list)?;
                "ALTER DEFAULT PRIVILEGES"
            }
            Access::Reassign { from, to } => self.reassign(from, to).map(|()| "REASSIGN OWNED")?,
            Access::DropOwned { roles, cascade } => {
                self.drop_owned(roles, *cascade).map(|()| "DROP OWNED")?
            }
        })
    }

    fn require_role_maker(&self, purpose: &str) -> Result<()> {
        if !self.outer.authority.has_attribute(Attribute::CreateRole) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {purpose}");
        }
        Ok(())
    }

    /// Whether the session may change all of the role.
    pub(crate) fn require_role_keeper(&self, role: &Object, purpose: &str) -> Result<()> {
        if self.catalog.is_superuser(role.id) {
            self.outer.authority.require_superuser("alter superusers")?;
        }
        self.require_role_maker(purpose)
    }

    fn change_role(&mut self, id: ObjectId, change: impl FnOnce(&mut Role)) -> Result<()> {
        self.change(id, |object| {
            if let Item::Role(role) = &mut object.item {
                change(role);
            }
        })
    }

    fn with_options(&mut self, mut role: Role, options: &RoleOptions) -> Result<Role> {
        for (attribute, is_set) in &options.attributes {
            if GUARDED.contains(attribute) && *is_set != role.has(*attribute) {
                let word = Attribute::ALL[*attribute as usize].1;
                self.outer.authority.require_superuser(&format!("change {word} attribute"))?;
            }
            role.attributes.remove(attribute);
            role.attributes.extend(is_set.then_some(attribute));
        }
        match options.connection_limit {
            Some(limit @ (..-1 | 0x8000_0000..)) => {
                bail!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}")
            }
            Some(limit) => role.connection_limit = limit.try_into().ok(),
            None => {}
        }
        if let Some(password) = &options.password {
            role.password =
                password.as_ref().map(|it| verifier_for(it.reveal())).transpose()?.flatten();
            if password.is_some() && role.password.is_none() {
                let message = "empty string is not a valid password, clearing password";
                self.outer.notices.push(error!(SUCCESSFUL_COMPLETION, "{message}"));
            }
        }
        if let Some(text) = &options.valid_until
            && let Datum::Timestamp(time) = codec::parse_text(
                text,
                &Type::TimestampTz,
                &self.outer.context.context,
                &Arena::new(),
            )?
        {
            role.valid_until = Some(time);
        }
        Ok(role)
    }

    fn create_role(
        &mut self,
        name: &str,
        if_not_exists: bool,
        options: &RoleOptions,
    ) -> Result<()> {
        let role = self.with_options(Role::with([Attribute::Inherit]), options)?;
        self.require_role_maker("create role")?;
        check_name(name)?;
        if self.outer.binder.find(Name(Namespace::Role, name.to_owned())).is_some() {
            let taken = error!(DUPLICATE_OBJECT, "role \"{name}\" already exists");
            return self.skip_or_fail(if_not_exists, taken);
        }
        let id = ObjectId(self.outer.new_id());
        self.apply(Operation::Create(Arc::new(Object::builtin(id, None, name, Item::Role(role)))))?;
        for group in self.outer.roles(&options.groups)? {
            self.change_members(group, &[id], &Granting::default())?;
        }
        for (members, is_about_option) in [(&options.admins, true), (&options.members, false)] {
            let members = self.outer.roles(members)?;
            self.change_members(
                id,
                &members,
                &Granting { is_about_option, ..Granting::default() },
            )?;
        }
        Ok(())
    }

    fn alter_role(&mut self, role: &RoleName, change: &RoleChange) -> Result<()> {
        let id = self.outer.role(role)?;
        let (object, context) = (self.get(id)?, self.outer.context);
        check_name(&object.name)?;
        let is_own_affair = match change {
            RoleChange::Options(it) => {
                it.attributes.is_empty()
                    && it.connection_limit.is_none()
                    && it.valid_until.is_none()
            }
            RoleChange::Setting(..) => true,
            RoleChange::Rename(_) => false,
        };
        if !is_own_affair || id != context.role {
            self.require_role_keeper(&object, "alter role")?;
        }
        match change {
            RoleChange::Options(options) => {
                let old = object.item.role().ok_or_else(|| Error::internal("no role"))?;
                let new = self.with_options(old.clone(), options)?;
                if id == SUPERUSER_ID
                    && !(new.has(Attribute::Superuser) && new.has(Attribute::Login))
                {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "\"{}\" must stay a superuser who can log in",
                        object.name
                    );
                }
                self.change_role(id, |role| *role = new)
            }
            RoleChange::Rename(_)
                if [context.role, context.session_role, SUPERUSER_ID].contains(&id) =>
            {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "the session's user and the first superuser cannot be renamed"
                )
            }
            RoleChange::Rename(name) => check_name(name).and_then(|()| self.rename(&object, name)),
            RoleChange::Setting(name, values) => self.configure(&object, name.as_deref(), values),
        }
    }

    fn drop_role(&mut self, role: &RoleName, if_exists: bool) -> Result<()> {
        let RoleName::Named(name) = role else {
            bail!(INVALID_PARAMETER_VALUE, "cannot use special role specifier in DROP ROLE");
        };
        self.outer.binder.reads.names.insert(Name(Namespace::Role, name.clone()));
        let role = match self.catalog.role_named(name) {
            Ok(role) => Arc::clone(role),
            Err(missing) => return self.skip_or_fail(if_exists, missing),
        };
        if [self.outer.context.role, self.outer.context.session_role].contains(&role.id) {
            bail!(OBJECT_IN_USE, "current user cannot be dropped");
        }
        self.require_role_keeper(&role, "drop role")?;
        if builtin::is_system(role.id) {
            return Err(crate::drop::required(&format!("role {name}")));
        }
        let (members, others): (Vec<_>, Vec<_>) =
            self.dependents(role.id).into_iter().partition(|it| it.item.role().is_some());
        if !others.is_empty() {
            let lines = others.iter().map(|it| {
                let tie = if it.rights.owner == role.id { "owner of" } else { "privileges for" };
                format!("{tie} {}", self.outer.describe(it))
            });
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "role \"{name}\" cannot be dropped because some objects depend on it"
            )
            .with_detail(crate::drop::listing(lines)));
        }
        for member in members {
            self.change_role(member.id, |member| _ = member.member_of.remove(&role.id))?;
        }
        self.apply(Operation::Drop(role.id))
    }

    fn change_members(
        &mut self,
        group: ObjectId,
        members: &[ObjectId],
        how: &Granting,
    ) -> Result<()> {
        let (object, authority) = (self.get(group)?, self.outer.authority.clone());
        let name = &object.name;
        if self.catalog.is_superuser(group) {
            authority.require_superuser("alter superusers")?;
        } else if !authority.has_attribute(Attribute::CreateRole)
            && !self.catalog.is_admin(authority.role, group)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "must have admin option on role \"{name}\"");
        }
        let grantor = self.outer.role(how.grantor.as_ref().unwrap_or(&RoleName::Current))?;
        if grantor != authority.role {
            authority.require_superuser("set grantor")?;
        }
        // Two transactions must not close a cycle between them.
        let above = self.catalog.memberships(group, false);
        self.outer.binder.reads.objects.extend(&above);
        for id in members {
            let member = self.get(*id)?;
            let (own, old) =
                (&member.name, member.item.role().and_then(|it| it.member_of.get(&group)));
            let new = match (how.revokes, old) {
                (true, None) => {
                    let warning =
                        error!(WARNING, "role \"{own}\" is not a member of role \"{name}\"");
                    self.outer.notices.push(warning);
                    continue;
                }
                (true, Some(old)) => {
                    how.is_about_option.then_some(Membership { is_admin: false, ..*old })
                }
                (false, _) if group == DATABASE_OWNER || builtin::is_predefined_role(*id) => {
                    bail!(FEATURE_NOT_SUPPORTED, "role \"{own}\" cannot be a member of \"{name}\"")
                }
                (false, _) if above.contains(id) => {
                    bail!(INVALID_GRANT_OPERATION, "role \"{name}\" is a member of role \"{own}\"")
                }
                (false, Some(old)) if old.is_admin || !how.is_about_option => {
                    let message = format!("role \"{own}\" is already a member of role \"{name}\"");
                    self.outer.notices.push(error!(SUCCESSFUL_COMPLETION, "{message}"));
                    continue;
                }
                (false, _) => Some(Membership { grantor, is_admin: how.is_about_option }),
            };
            self.change_role(*id, |role| {
                role.member_of.remove(&group);
                role.member_of.extend(new.map(|new| (group, new)));
            })?;
        }
        Ok(())
    }
}
