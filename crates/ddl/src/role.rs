//! Roles and memberships.

pub mod password;

use freshet_catalog::builtin::{self, DATABASE_OWNER, SUPERUSER_ID};
use freshet_catalog::{Attribute, Item, Membership, Name, Namespace, Object, Operation, Role};
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Type, bail, codec, error};
use freshet_syntax::tree::{Granting, NewName, RoleChange, RoleName, RoleOptions};

use crate::draft::Draft;
use crate::object::create::is_available;
use crate::object::drop::{listing, required_by_system};
use crate::object::rename::rename_object;
use crate::object::{configure, describe};
use crate::role::password::verifier_for;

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

pub fn create(draft: &mut Draft<'_>, new: &NewName, options: &RoleOptions) -> Result<()> {
    let name = new.name.bare();
    let role = with_options(draft, Role::with([Attribute::Inherit]), options)?;
    require_attribute(draft, Attribute::CreateRole, "create role")?;
    check_name(name)?;
    if !is_available(draft, Namespace::Role, name, new.if_not_exists)? {
        return Ok(());
    }
    let id = ObjectId(draft.new_id());
    draft.create(Object::builtin(id, None, name, Item::Role(role)))?;
    for group in role_ids(draft, &options.groups)? {
        change_members(draft, group, &[id], &Granting::default())?;
    }
    for (members, is_about_option) in [(&options.admins, true), (&options.members, false)] {
        let members = role_ids(draft, members)?;
        change_members(draft, id, &members, &Granting { is_about_option, ..Granting::default() })?;
    }
    Ok(())
}

pub fn alter(draft: &mut Draft<'_>, role: &RoleName, change: &RoleChange) -> Result<()> {
    let id = role_id(draft, role)?;
    let (object, context) = (draft.get(id)?, draft.session);
    check_name(&object.name)?;
    let is_own_affair = match change {
        RoleChange::Options(it) => {
            it.attributes.is_empty() && it.connection_limit.is_none() && it.valid_until.is_none()
        }
        RoleChange::Setting(..) => true,
        RoleChange::Rename(_) => false,
    };
    if !is_own_affair || id != context.role {
        require_role_keeper(draft, &object, "alter role")?;
    }
    match change {
        RoleChange::Options(options) => {
            let old = object.item.role().ok_or_else(|| Error::internal("no role"))?;
            let new = with_options(draft, old.clone(), options)?;
            if id == SUPERUSER_ID && !(new.has(Attribute::Superuser) && new.has(Attribute::Login)) {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "\"{}\" must stay a superuser who can log in",
                    object.name
                );
            }
            change_role(draft, id, |role| *role = new)
        }
        RoleChange::Rename(_)
            if [context.role, context.session_role, SUPERUSER_ID].contains(&id) =>
        {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "the session's user and the first superuser cannot be renamed"
            )
        }
        RoleChange::Rename(name) => {
            check_name(name).and_then(|()| rename_object(draft, &object, name))
        }
        RoleChange::Setting(name, values) => configure(draft, object.id, name, values),
    }
}

pub fn drop(draft: &mut Draft<'_>, roles: &[RoleName], if_exists: bool) -> Result<()> {
    require_attribute(draft, Attribute::CreateRole, "drop role")?;
    roles.iter().try_for_each(|role| drop_role(draft, role, if_exists))
}

/// `GRANT` or `REVOKE` of memberships.
pub fn grant(
    draft: &mut Draft<'_>,
    groups: &[RoleName],
    members: &[RoleName],
    how: &Granting,
) -> Result<()> {
    let (members, groups) = (role_ids(draft, members)?, role_ids(draft, groups)?);
    groups.into_iter().try_for_each(|group| change_members(draft, group, &members, how))
}

pub fn sql(name: &str, role: &Role) -> String {
    let differs = |it: &&(Attribute, &str)| role.has(it.0) != (it.0 == Attribute::Inherit);
    let words = Attribute::ALL.iter().filter(differs).map(|(attribute, word)| {
        format!(" {}{}", if role.has(*attribute) { "" } else { "NO" }, word.to_uppercase())
    });
    let limit = role.connection_limit.map(|limit| format!(" CONNECTION LIMIT {limit}"));
    format!("CREATE ROLE {name}{}", String::from_iter(words.chain(limit)))
}

pub fn role_id(draft: &mut Draft<'_>, role: &RoleName) -> Result<ObjectId> {
    let name = match role {
        RoleName::Named(name) => name,
        RoleName::Current => return Ok(draft.session.role),
        RoleName::Session => return Ok(draft.session.session_role),
        RoleName::Public => "public",
    };
    draft.reads.names.insert(Name(Namespace::Role, name.to_owned()));
    Ok(draft.catalog.role_named(name)?.id)
}

pub fn role_ids(draft: &mut Draft<'_>, roles: &[RoleName]) -> Result<Vec<ObjectId>> {
    roles.iter().map(|role| role_id(draft, role)).collect()
}

pub fn require_member(draft: &Draft<'_>, role: ObjectId) -> Result<()> {
    let catalog = &draft.catalog;
    if !catalog.is_member(draft.session.role, role) && !draft.authority.acts_as(role) {
        let name = catalog.get(role).map_or("", |role| &role.name);
        bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{name}\"");
    }
    Ok(())
}

pub fn require_attribute(draft: &Draft<'_>, attribute: Attribute, purpose: &str) -> Result<()> {
    if !draft.authority.has_attribute(attribute) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {purpose}");
    }
    Ok(())
}

/// Whether the session may change all of the role.
pub fn require_role_keeper(draft: &Draft<'_>, role: &Object, purpose: &str) -> Result<()> {
    if draft.catalog.is_superuser(role.id) {
        draft.authority.require_superuser("alter superusers")?;
    }
    require_attribute(draft, Attribute::CreateRole, purpose)
}

fn change_role(draft: &mut Draft<'_>, id: ObjectId, change: impl FnOnce(&mut Role)) -> Result<()> {
    draft.change(id, |object| {
        if let Item::Role(role) = &mut object.item {
            change(role);
        }
    })
}

fn with_options(draft: &mut Draft<'_>, mut role: Role, options: &RoleOptions) -> Result<Role> {
    for (attribute, is_set) in &options.attributes {
        if GUARDED.contains(attribute) && *is_set != role.has(*attribute) {
            let word = Attribute::ALL[*attribute as usize].1;
            draft.authority.require_superuser(&format!("change {word} attribute"))?;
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
            draft.notice("empty string is not a valid password, clearing password");
        }
    }
    if let Some(text) = &options.valid_until
        && let Datum::Timestamp(time) =
            codec::parse_text(text, &Type::TimestampTz, &draft.session.context, &Arena::new())?
    {
        role.valid_until = Some(time);
    }
    Ok(role)
}

fn drop_role(draft: &mut Draft<'_>, role: &RoleName, if_exists: bool) -> Result<()> {
    let RoleName::Named(name) = role else {
        bail!(INVALID_PARAMETER_VALUE, "cannot use special role specifier in DROP ROLE");
    };
    let role = match role_id(draft, role) {
        Ok(id) => draft.get(id)?,
        Err(missing) => return draft.skip_or_fail(if_exists, missing),
    };
    if [draft.session.role, draft.session.session_role].contains(&role.id) {
        bail!(OBJECT_IN_USE, "current user cannot be dropped");
    }
    require_role_keeper(draft, &role, "drop role")?;
    if builtin::is_system(role.id) {
        return Err(required_by_system(&format!("role {name}")));
    }
    let (members, others): (Vec<_>, Vec<_>) =
        draft.dependents(role.id).into_iter().partition(|it| it.item.role().is_some());
    if !others.is_empty() {
        let lines = others.iter().map(|it| {
            let tie = if it.rights.owner == role.id { "owner of" } else { "privileges for" };
            format!("{tie} {}", describe(draft, it))
        });
        return Err(error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "role \"{name}\" cannot be dropped because some objects depend on it"
        )
        .with_detail(listing(lines)));
    }
    for member in members {
        change_role(draft, member.id, |member| _ = member.member_of.remove(&role.id))?;
    }
    draft.apply(Operation::Drop(role.id))
}

fn change_members(
    draft: &mut Draft<'_>,
    group: ObjectId,
    members: &[ObjectId],
    how: &Granting,
) -> Result<()> {
    let (object, authority) = (draft.get(group)?, draft.authority.clone());
    let name = &object.name;
    if draft.catalog.is_superuser(group) {
        authority.require_superuser("alter superusers")?;
    } else if !authority.has_attribute(Attribute::CreateRole)
        && !draft.catalog.is_admin(authority.role, group)
    {
        bail!(INSUFFICIENT_PRIVILEGE, "must have admin option on role \"{name}\"");
    }
    let grantor = role_id(draft, how.grantor.as_ref().unwrap_or(&RoleName::Current))?;
    if grantor != authority.role {
        authority.require_superuser("set grantor")?;
    }
    // Two transactions must not close a cycle between them.
    let above = draft.catalog.memberships(group, false);
    draft.reads.objects.extend(&above);
    for id in members {
        let member = draft.get(*id)?;
        let (own, old) = (&member.name, member.item.role().and_then(|it| it.member_of.get(&group)));
        let new = match (how.revokes, old) {
            (true, None) => {
                let warning = error!(WARNING, "role \"{own}\" is not a member of role \"{name}\"");
                draft.notices.push(warning);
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
                draft.notice(format!("role \"{own}\" is already a member of role \"{name}\""));
                continue;
            }
            (false, _) => Some(Membership { grantor, is_admin: how.is_about_option }),
        };
        change_role(draft, *id, |role| {
            role.member_of.remove(&group);
            role.member_of.extend(new.map(|new| (group, new)));
        })?;
    }
    Ok(())
}
