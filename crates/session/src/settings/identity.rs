//! The settings that say who the session is, and those that only a superuser may change.

use freshet_catalog::Catalog;
use freshet_repr::{ObjectId, Result, bail, error};

use super::{Settings, values};

pub const ROLE: &str = "role";
pub const SESSION_USER: &str = "session_authorization";
const REPLICATION_ROLE: &str = "session_replication_role";
/// They guard the server against its sessions.
const GUARDED: [&str; 3] = ["query_memory_limit", "subscribe_max_lag", "temp_file_limit"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    pub logged_in: ObjectId,
    pub session_user: ObjectId,
    pub user: ObjectId,
    /// Within a `SECURITY DEFINER` function.
    pub is_definer: bool,
}

pub fn role_named(name: &str, catalog: &Catalog) -> Result<ObjectId> {
    let missing = |_| error!(INVALID_PARAMETER_VALUE, "role \"{name}\" does not exist");
    catalog.role_named(name).map(|role| role.id).map_err(missing)
}

impl Settings {
    /// Whether the session may choose this value, which has passed its definition's check.
    pub fn authorize(&self, key: &str, value: &str, catalog: &Catalog) -> Result<()> {
        let Identity { logged_in, session_user, user, is_definer } = self.identity;
        let lowers = || {
            let unit = if key == GUARDED[1] { &values::TIME } else { &values::MEMORY };
            let [new, old] = [value, self.text(key)].map(|it| unit.parse(key, it).unwrap_or(0));
            new > 0 && (new <= old || old == if key == GUARDED[2] { -1 } else { 0 })
        };
        match key {
            ROLE | SESSION_USER if is_definer => bail!(
                INSUFFICIENT_PRIVILEGE,
                "cannot set parameter \"{key}\" within security-definer function"
            ),
            REPLICATION_ROLE if !catalog.is_superuser(user) && value != self.text(key) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{key}\"")
            }
            ROLE if value != "none"
                && !catalog.is_member(session_user, role_named(value, catalog)?) =>
            {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{value}\"")
            }
            SESSION_USER
                if role_named(value, catalog)? != logged_in && !catalog.is_superuser(logged_in) =>
            {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization")
            }
            _ if GUARDED.contains(&key) && !catalog.is_superuser(user) && !lowers() => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to raise parameter \"{key}\"")
            }
            _ => Ok(()),
        }
    }

    /// For a value that outlasts the session, and so may come to stand in for a lower one.
    pub fn authorize_lasting(&self, key: &str, value: &str, catalog: &Catalog) -> Result<()> {
        if (GUARDED.contains(&key) || key == REPLICATION_ROLE)
            && !catalog.is_superuser(self.identity.user)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{key}\"");
        }
        if value.is_empty() { Ok(()) } else { self.authorize(key, value, catalog) }
    }

    pub fn is_guarded(key: &str) -> bool {
        GUARDED.contains(&key)
    }

    pub(super) fn become_role(&mut self, key: &str, name: &str, catalog: &Catalog) -> Result<()> {
        if key == SESSION_USER {
            self.identity.session_user = role_named(name, catalog)?;
            self.copy_value(ROLE, "none");
        }
        let is_chosen = key == ROLE && name != "none";
        let user = if is_chosen { role_named(name, catalog)? } else { self.identity.session_user };
        self.identity.user = user;
        self.copy_value("is_superuser", if catalog.is_superuser(user) { "on" } else { "off" });
        let path = self.text("search_path").to_owned();
        self.resolve_path(&path, catalog)
    }

    pub(super) fn resolve_path(&mut self, path: &str, catalog: &Catalog) -> Result<()> {
        let user = catalog.get(self.identity.user).map(|role| role.name.clone());
        let resolve = |name| if name == "$user" { user.clone() } else { Some(name) };
        self.search_path =
            values::split_names("search_path", path)?.into_iter().filter_map(resolve).collect();
        Ok(())
    }
}
