//! What becomes of settings when a transaction ends.
//!
//! `SET` changes the current settings and those that a commit keeps, and `SET LOCAL` only the former.

use std::rc::Rc;

use freshet_catalog::builtin::CONFIGURATION;
use freshet_catalog::{Catalog, Item, RoutineTraits};
use freshet_repr::{ObjectId, Result, bail};
use freshet_syntax::tree::TransactionModes;

use super::identity::{ROLE, SESSION_USER};
use super::{DEFERRABLE, ISOLATION, MODES, READ_ONLY, Settings, key};
use crate::Login;
use crate::block::TransactionBlock;

/// The settings in force, and those that the end of the transaction or `RESET` would bring.
#[derive(Clone)]
pub struct SettingsStack {
    current: Rc<Settings>,
    on_commit: Rc<Settings>,
    on_rollback: Rc<Settings>,
    on_reset: Rc<Settings>,
    login: Rc<LoginSettings>,
}

/// The settings at the start of a routine's call.
pub struct Entry {
    outer: Rc<Settings>,
    inner: Rc<Settings>,
    on_commit: Rc<Settings>,
}

/// What a session's first settings are made of, on top of the server's.
struct LoginSettings {
    user: ObjectId,
    database: ObjectId,
    /// Those of the database and the role.
    stored: Vec<(String, String)>,
    requested: Vec<(String, String)>,
    max_connections: usize,
}

impl LoginSettings {
    fn resolve(&self, catalog: &Catalog) -> Result<Settings> {
        let mut settings = Settings::defaults(self.user, catalog)?;
        for key in ["lc_collate", "lc_ctype"] {
            settings.copy_value(key, catalog.ctype(self.database).locale());
        }

        if let Some(collation) = catalog.default_collation(self.database).filter(|it| !it.is_icu) {
            settings.copy_value("lc_collate", &collation.locale);
        }
        settings.copy_value("max_connections", &self.max_connections.to_string());
        let of_server = match catalog.get(CONFIGURATION).map(|it| &it.item) {
            Some(Item::Configuration(settings)) => Some(settings),
            _ => None,
        };
        let stored = self.stored.iter().map(|(name, value)| (name, value));
        for (name, value) in of_server.into_iter().flatten().chain(stored) {
            if Settings::is_guarded(name) {
                settings.store(key(name), value, catalog)?;
            } else if let Err(error) = settings.change(name, value, catalog) {
                // It may name what has been dropped, and must not lock everybody out.
                tracing::warn!(%error, "a stored setting was passed over");
            }
        }
        for (name, value) in &self.requested {
            settings.change(name, value, catalog)?;
        }
        settings.apply_default_modes();
        Ok(settings)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    /// Until the transaction ends.
    Local,
}

impl SettingsStack {
    /// `stored` are those of the database and the role.
    pub fn at_login<'a>(
        (user, database): (ObjectId, ObjectId),
        stored: impl Iterator<Item = (&'a String, &'a String)>,
        Login { settings: requested, max_connections, .. }: &Login,
        catalog: &Catalog,
    ) -> Result<SettingsStack> {
        let stored = stored.map(|(name, value)| (name.clone(), value.clone())).collect();
        let login = Rc::new(LoginSettings {
            user,
            database,
            stored,
            requested: requested.clone(),
            max_connections: *max_connections,
        });
        SettingsStack::of(login, catalog)
    }

    /// For the server's own work in the name of a role.
    pub fn of_role(
        (user, database): (ObjectId, ObjectId),
        settings: &[(&str, &str)],
        catalog: &Catalog,
    ) -> Result<SettingsStack> {
        let requested =
            settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        SettingsStack::of(
            Rc::new(LoginSettings {
                user,
                database,
                stored: Default::default(),
                requested,
                max_connections: 0,
            }),
            catalog,
        )
    }

    fn of(login: Rc<LoginSettings>, catalog: &Catalog) -> Result<SettingsStack> {
        let on_reset = Rc::new(login.resolve(catalog)?);
        let [current, on_commit, on_rollback] = [(); 3].map(|()| Rc::clone(&on_reset));
        Ok(SettingsStack { current, on_commit, on_rollback, on_reset, login })
    }

    /// Between transactions: takes the server's settings anew, for all that the session has not changed.
    pub fn reload(&mut self, catalog: &Catalog) -> Result<()> {
        let (first, mut current) = (self.login.resolve(catalog)?, Settings::clone(&self.current));
        for key in first.values.keys().chain(self.on_reset.values.keys()) {
            let (old, new) = (self.on_reset.text(key), first.text(key));
            if old != new && old == current.text(key) && ![ROLE, SESSION_USER].contains(&&**key) {
                current.store(key.clone(), new, catalog)?;
            }
        }
        current.apply_default_modes();
        (self.on_reset, self.on_rollback) = (Rc::new(first), Rc::new(current));
        self.roll_back();
        Ok(())
    }

    pub fn current(&self) -> &Rc<Settings> {
        &self.current
    }

    pub fn on_reset(&self) -> &Rc<Settings> {
        &self.on_reset
    }

    /// The session stays who it is.
    pub fn reset_all(&mut self, catalog: &Catalog) -> Result<()> {
        let reset = |old: &Settings| {
            let mut new = Settings { identity: old.identity, ..Settings::clone(&self.on_reset) };
            [ROLE, SESSION_USER, "is_superuser"]
                .into_iter()
                .for_each(|key| new.copy_value(key, old.text(key)));
            new.resolve_path(self.on_reset.text("search_path"), catalog).map(|()| new)
        };
        let mut settings = reset(&self.current)?;
        self.on_commit = Rc::new(reset(&self.on_commit)?);
        for key in MODES {
            settings.copy_value(key, self.current.text(key));
        }
        self.current = Rc::new(settings);
        Ok(())
    }

    /// `READ ONLY` ends with the savepoint under which it was set, even one that is released.
    pub fn restore_read_only(&mut self, earlier: &SettingsStack) {
        if self.current.is_read_only() != earlier.current.is_read_only() {
            Rc::make_mut(&mut self.current).copy_value(READ_ONLY, earlier.current.text(READ_ONLY));
        }
    }

    /// For the time of a routine's call.
    pub fn enter(&mut self, inner: Rc<Settings>) -> Entry {
        let outer = std::mem::replace(&mut self.current, Rc::clone(&inner));
        Entry { outer, inner, on_commit: Rc::clone(&self.on_commit) }
    }

    /// What the routine has set stays, but for a `SET LOCAL` of one of its own settings.
    pub fn leave(
        &mut self,
        Entry { outer, inner, on_commit }: Entry,
        traits: &RoutineTraits,
        catalog: &Catalog,
    ) -> Result<()> {
        if Rc::ptr_eq(&self.current, &inner) {
            self.current = outer;
            return Ok(());
        }
        let current = Rc::make_mut(&mut self.current);
        if traits.is_security_definer {
            current.identity = outer.identity;
            let path = current.text("search_path").to_owned();
            current.resolve_path(&path, catalog)?;
        }
        let keys = traits.settings.iter().map(|(name, _)| key(name));
        let mut local = keys.filter(|key| self.on_commit.text(key) == on_commit.text(key));
        local.try_for_each(|key| current.store(key.clone(), outer.text(&key), catalog))
    }

    pub fn commit(&mut self) {
        if !Rc::ptr_eq(&self.on_commit, &self.on_rollback) {
            Rc::make_mut(&mut self.on_commit).apply_default_modes();
            self.on_rollback = Rc::clone(&self.on_commit);
        }
        self.current = Rc::clone(&self.on_commit);
    }

    pub fn roll_back(&mut self) {
        self.on_commit = Rc::clone(&self.on_rollback);
        self.current = Rc::clone(&self.on_rollback);
    }

    /// Without a value, it resets.
    pub fn set(
        &mut self,
        name: &str,
        value: Option<&str>,
        scope: Scope,
        catalog: &Catalog,
        block: &TransactionBlock,
    ) -> Result<()> {
        let key = key(name);
        let first = self.on_reset.text(&key);
        let value = self.current.checked(name, value.unwrap_or(first), catalog)?;
        // What it has started with, it may always go back to.
        if !Settings::is_guarded(&key) || value != first {
            self.current.authorize(&key, &value, catalog)?;
        }
        let is_mode = MODES.contains(&&*key);
        if is_mode && value != self.current.text(&key) {
            check_mode_change(&key, &value, block)?;
        }
        if scope == Scope::Session && !is_mode {
            Rc::make_mut(&mut self.on_commit).store(key.clone(), &value, catalog)?;
        }
        Rc::make_mut(&mut self.current).store(key, &value, catalog)
    }

    /// Sets the settings `transaction_*`, with `prefix` before their names.
    pub fn set_modes(
        &mut self,
        modes: &TransactionModes,
        prefix: &str,
        catalog: &Catalog,
        block: &TransactionBlock,
    ) -> Result<()> {
        let spell = |flag: Option<bool>| flag.map(|flag| if flag { "on" } else { "off" });
        let values = [modes.isolation, spell(modes.read_only), spell(modes.deferrable)];
        for (mode, value) in MODES.into_iter().zip(values).filter(|(_, value)| value.is_some()) {
            self.set(&format!("{prefix}{mode}"), value, Scope::Session, catalog, block)?;
        }
        Ok(())
    }
}

fn check_mode_change(key: &str, value: &str, block: &TransactionBlock) -> Result<()> {
    let (queried, nested) = (block.has_snapshot(), !block.subtransactions().is_empty());
    let message = match (key, value) {
        (ISOLATION, _) if queried => {
            "SET TRANSACTION ISOLATION LEVEL must be called before any query"
        }
        (ISOLATION, _) if nested => {
            "SET TRANSACTION ISOLATION LEVEL must not be called in a subtransaction"
        }
        (DEFERRABLE, _) if nested => {
            "SET TRANSACTION [NOT] DEFERRABLE cannot be called within a subtransaction"
        }
        (DEFERRABLE, _) if queried => {
            "SET TRANSACTION [NOT] DEFERRABLE must be called before any query"
        }
        (READ_ONLY, "off") if nested => {
            "cannot set transaction read-write mode inside a read-only transaction"
        }
        (READ_ONLY, "off") if queried => "transaction read-write mode must be set before any query",
        _ => return Ok(()),
    };
    bail!(ACTIVE_SQL_TRANSACTION, "{message}")
}
