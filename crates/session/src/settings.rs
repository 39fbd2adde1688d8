//! `SET`, `RESET` and `SHOW`, and what becomes of settings when a transaction ends.

mod definitions;
mod identity;
mod listing;
mod values;

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use freshet_catalog::{Catalog, Name, Namespace};
use freshet_repr::datetime::IntervalStyle;
use freshet_repr::{ClusterId, Datum, Error, ObjectId, Result, Row, TimeZone, bail, error};
use freshet_syntax::tree::TransactionModes;

use self::definitions::{DEFINITIONS, ISOLATION_LEVELS, Kind, definition};
use self::identity::{Identity, ROLE, SESSION_USER};
use crate::client::Severity;
use crate::session::Session;

const ISOLATION: &str = "transaction_isolation";
const READ_ONLY: &str = "transaction_read_only";
const DEFERRABLE: &str = "transaction_deferrable";
/// The settings that belong to the transaction.
const MODES: [&str; 3] = [ISOLATION, READ_ONLY, DEFERRABLE];

/// The value of every setting.
#[derive(Clone)]
pub struct Settings {
    /// As `SHOW` spells them, by the name of their definition, or else by their name in lower case.
    values: imbl::OrdMap<Cow<'static, str>, Rc<str>>,
    pub identity: Identity,
    pub time_zone: TimeZone,
    pub interval_style: IntervalStyle,
    /// With `$user` replaced.
    pub search_path: Rc<[String]>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub subscribe_max_lag: Option<Duration>,
    pub allows_failed_sources: bool,
    pub idle_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub memory_limit: usize,
    pub least_severity: Severity,
}

/// The settings in force, and those that the end of the transaction or `RESET` would bring.
#[derive(Clone)]
pub struct SettingsStack {
    current: Rc<Settings>,
    on_commit: Rc<Settings>,
    on_rollback: Rc<Settings>,
    on_reset: Rc<Settings>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    /// Until the transaction ends.
    Local,
}

impl Settings {
    pub fn defaults(user: ObjectId, catalog: &Catalog) -> Result<Settings> {
        let mut settings = Settings {
            identity: Identity { logged_in: user, session_user: user, user },
            values: imbl::OrdMap::new(),
            time_zone: TimeZone::default(),
            interval_style: IntervalStyle::default(),
            search_path: Rc::default(),
            statement_timeout: None,
            lock_timeout: None,
            subscribe_max_lag: None,
            allows_failed_sources: false,
            idle_timeout: None,
            idle_in_transaction_timeout: None,
            memory_limit: 0,
            least_severity: Severity::Notice,
        };
        let name = catalog.get(user).map_or("", |role| &role.name);
        for definition in DEFINITIONS {
            let value = if definition.name == SESSION_USER { name } else { definition.default };
            settings.store(definition.name.into(), value, catalog)?;
        }
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(&*key(name)).map(|value| &**value)
    }

    fn text(&self, key: &str) -> &str {
        self.values.get(key).map_or("", |value| value)
    }

    /// Returns the value as `SHOW` spells it.
    pub fn change(&mut self, name: &str, value: &str, catalog: &Catalog) -> Result<String> {
        let value = check(name, value, catalog)?;
        self.authorize(&key(name), &value, catalog)?;
        self.store(key(name), &value, catalog).map(|()| value)
    }

    /// Takes a value that has passed its definition's check.
    fn store(&mut self, key: Cow<'static, str>, value: &str, catalog: &Catalog) -> Result<()> {
        let timeout = || {
            let milliseconds = values::TIME.parse(&key, value)?;
            Ok::<_, Error>((milliseconds > 0).then(|| Duration::from_millis(milliseconds as u64)))
        };
        match &*key {
            "TimeZone" => self.time_zone = TimeZone::parse(value)?,
            "IntervalStyle" if value == "iso_8601" => self.interval_style = IntervalStyle::Iso8601,
            "IntervalStyle" => self.interval_style = IntervalStyle::Postgres,
            "search_path" => self.resolve_path(value, catalog)?,
            ROLE | SESSION_USER => self.become_role(&key, value, catalog)?,
            "statement_timeout" => self.statement_timeout = timeout()?,
            "allow_failed_sources" => self.allows_failed_sources = value == "on",
            "subscribe_max_lag" => self.subscribe_max_lag = timeout()?,
            "lock_timeout" => self.lock_timeout = timeout()?,
            "idle_session_timeout" => self.idle_timeout = timeout()?,
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout = timeout()?,
            "query_memory_limit" => {
                self.memory_limit = values::MEMORY.parse(&key, value)? as usize * 1024;
            }
            "client_min_messages" => {
                self.least_severity = match value {
                    "error" => Severity::Error,
                    "warning" => Severity::Warning,
                    _ => Severity::Notice,
                };
            }
            _ => {}
        }
        self.values.insert(key, value.into());
        Ok(())
    }

    fn copy_value(&mut self, key: &'static str, value: &str) {
        self.values.insert(key.into(), value.into());
    }

    fn apply_default_modes(&mut self) {
        let defaults = self.clone();
        for mode in MODES {
            self.copy_value(mode, defaults.text(&format!("default_{mode}")));
        }
    }

    pub fn cluster(&self) -> &str {
        self.text("cluster")
    }

    pub fn is_read_only(&self) -> bool {
        self.text(READ_ONLY) == "on"
    }

    pub fn modes(&self) -> TransactionModes {
        let isolation = ISOLATION_LEVELS.iter().find(|level| **level == self.text(ISOLATION));
        TransactionModes {
            isolation: isolation.copied(),
            read_only: Some(self.is_read_only()),
            deferrable: Some(self.text(DEFERRABLE) == "on"),
        }
    }

    /// Whether every statement means the same under both.
    pub fn binds_like(&self, other: &Settings) -> bool {
        let same = |key: &&str| self.text(key) == other.text(key);
        std::ptr::eq(self, other)
            || (self.identity == other.identity
                && ["search_path", "TimeZone", "IntervalStyle", "cluster"].iter().all(same))
    }

    /// The settings that clients are told about, as far as they differ from `known`.
    pub fn to_report(&self, known: Option<&Settings>) -> Vec<(&'static str, &str)> {
        let reported = DEFINITIONS.iter().filter(|definition| definition.reported);
        let values = reported.map(|definition| (definition.name, self.text(definition.name)));
        values.filter(|(key, value)| known.is_none_or(|known| known.text(key) != *value)).collect()
    }

    /// The rows of `SHOW name`, or of `SHOW ALL`.
    pub fn show(&self, name: Option<&str>) -> Result<Vec<Row>> {
        if let Some(name) = name {
            let value = self.get(name).ok_or_else(|| unrecognized(name))?;
            return Ok(vec![Row::pack([Datum::Text(value)])]);
        }
        let rows = DEFINITIONS.iter().map(|definition| {
            let texts = [definition.name, self.text(definition.name), definition.description];
            Row::pack(texts.map(Datum::Text))
        });
        Ok(rows.collect())
    }
}

pub fn show_columns(name: Option<&str>) -> Vec<String> {
    match name {
        Some(name) => vec![key(name).into_owned()],
        None => ["name", "setting", "description"].map(str::to_owned).into(),
    }
}

pub fn find_cluster(catalog: &Catalog, name: &str) -> Result<ClusterId> {
    match catalog.find(&Name(Namespace::Cluster, name.to_owned())) {
        Some(cluster) => Ok(ClusterId(cluster.id.0)),
        None => bail!(UNDEFINED_OBJECT, "cluster \"{name}\" does not exist"),
    }
}

fn key(name: &str) -> Cow<'static, str> {
    definition(name).map_or_else(|| name.to_lowercase().into(), |found| found.name.into())
}

fn unrecognized(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

/// The value as `SHOW` spells it. Names with a dot belong to applications, and take any value.
fn check(name: &str, value: &str, catalog: &Catalog) -> Result<String> {
    match definition(name) {
        Some(definition) => definition.check(value, catalog),
        None if name.contains('.') => Ok(value.to_owned()),
        None => Err(unrecognized(name)),
    }
}

/// The value of `SET name TO values`. `None` is the default.
fn joined(name: &str, values: &[String]) -> Result<Option<String>> {
    Ok(match (definition(name).map(|definition| &definition.kind), values) {
        (_, []) => None,
        (Some(Kind::Names), _) => Some(values::join_names(values)),
        (Some(Kind::DateStyle), _) | (_, [_]) => Some(values.join(", ")),
        _ => bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument"),
    })
}

/// The name and the value, as `SHOW` would spell them after this `SET`.
pub fn checked_setting(
    name: &str,
    values: &[String],
    catalog: &Catalog,
) -> Result<(String, Option<String>)> {
    let value = joined(name, values)?.map(|value| check(name, &value, catalog));
    Ok((key(name).into_owned(), value.transpose()?))
}

impl SettingsStack {
    /// `stored` are those of the database and the role.
    pub fn at_login<'a>(
        user: ObjectId,
        stored: impl Iterator<Item = (&'a String, &'a String)>,
        requested: &[(String, String)],
        catalog: &Catalog,
    ) -> Result<SettingsStack> {
        let mut settings = Settings::defaults(user, catalog)?;
        for (name, value) in stored {
            if Settings::is_guarded(name) {
                settings.store(key(name), value, catalog)?;
            } else if let Err(error) = settings.change(name, value, catalog) {
                // It may name what has been dropped, and must not lock everybody out.
                tracing::warn!(%error, "a stored setting was passed over");
            }
        }
        for (name, value) in requested {
            settings.change(name, value, catalog)?;
        }
        settings.apply_default_modes();
        let settings = Rc::new(settings);
        let [current, on_commit, on_rollback] = [(); 3].map(|()| Rc::clone(&settings));
        Ok(SettingsStack { current, on_commit, on_rollback, on_reset: settings })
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
}

impl Session<'_> {
    /// `SET name TO values`, where no values means `DEFAULT`.
    pub fn set_list(&mut self, name: &str, values: &[String], scope: Scope) -> Result<()> {
        self.set(name, joined(name, values)?.as_deref(), scope)
    }

    /// Without a value, it resets.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let key = key(name);
        let (catalog, first) = (&self.catalog(), self.settings.on_reset.text(&key));
        let value = check(name, value.unwrap_or(first), catalog)?;
        // What it has started with, it may always go back to.
        if !Settings::is_guarded(&key) || value != first {
            self.settings.current.authorize(&key, &value, catalog)?;
        }
        let is_mode = MODES.contains(&&*key);
        if is_mode && value != self.settings.current.text(&key) {
            self.check_mode_change(&key, &value)?;
        }
        if scope == Scope::Session && !is_mode {
            Rc::make_mut(&mut self.settings.on_commit).store(key.clone(), &value, catalog)?;
        }
        Rc::make_mut(&mut self.settings.current).store(key, &value, catalog)
    }

    fn check_mode_change(&self, key: &str, value: &str) -> Result<()> {
        let (queried, nested) = (self.block.has_snapshot(), self.block.has_savepoints());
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
            (READ_ONLY, "off") if queried => {
                "transaction read-write mode must be set before any query"
            }
            _ => return Ok(()),
        };
        bail!(ACTIVE_SQL_TRANSACTION, "{message}")
    }
}
