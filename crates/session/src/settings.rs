//! The values of a session's settings.
//!
//! `SET statement_timeout = 60000` is checked by its entry in `definitions`, which spells it `1min`.
//! That text is kept for `SHOW`, and the duration in a field of [`Settings`] for those who act on it.

mod definitions;
mod identity;
mod listing;
mod routine;
mod stack;
mod styles;
mod values;

use freshet_repr::Charset;
use freshet_repr::datetime::{InputRules, IntervalStyle};
use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::{Catalog, Database, Item, Name, Namespace, Object, Operation, Role, builtin};
use freshet_query::Methods;
use freshet_repr::codec::Styles;
use freshet_repr::{ClusterId, Datum, Error, ObjectId, Result, Row, TimeZone, bail, error};
use freshet_syntax::tree::TransactionModes;
use freshet_table::locks::Isolation;

use self::definitions::{DEFINITIONS, ISOLATION_LEVELS, Kind, definition};
use self::identity::{Identity, ROLE, SESSION_USER};
pub use self::stack::{Scope, SettingsStack};
use crate::client::Severity;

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
    pub styles: Styles,
    /// The client's, unless that needs no conversion.
    pub charset: Option<Arc<Charset>>,
    /// With `$user` replaced.
    pub search_path: Rc<[String]>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub max_staleness: Option<Duration>,
    pub subscribe_max_lag: Option<Duration>,
    pub allows_failed_sources: bool,
    pub waits_for_upstream: bool,
    pub is_replica: bool,
    pub idle_timeout: Option<Duration>,
    pub sender_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub memory_limit: usize,
    pub scratch_limit: Option<u64>,
    pub methods: Methods,
    pub least_severity: Severity,
    cluster: Rc<str>,
    is_read_only: bool,
    isolation: Isolation,
}

impl Settings {
    pub fn defaults(user: ObjectId, catalog: &Catalog) -> Result<Settings> {
        let mut settings = Settings {
            identity: Identity { logged_in: user, session_user: user, user, is_definer: false },
            values: imbl::OrdMap::new(),
            time_zone: TimeZone::default(),
            styles: Styles::default(),
            charset: None,
            search_path: Rc::default(),
            statement_timeout: None,
            lock_timeout: None,
            max_staleness: None,
            subscribe_max_lag: None,
            allows_failed_sources: false,
            waits_for_upstream: false,
            is_replica: false,
            idle_timeout: None,
            sender_timeout: Some(Duration::from_secs(60)),
            idle_in_transaction_timeout: None,
            memory_limit: 0,
            scratch_limit: None,
            methods: Methods::default(),
            least_severity: Severity::Notice,
            cluster: Rc::default(),
            is_read_only: false,
            isolation: Isolation::default(),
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
        let value = self.checked(name, value, catalog)?;
        self.authorize(&key(name), &value, catalog)?;
        self.store(key(name), &value, catalog).map(|()| value)
    }

    /// `DateStyle` has two parts, and keeps the one that is not given.
    fn checked(&self, name: &str, value: &str, catalog: &Catalog) -> Result<String> {
        if !name.eq_ignore_ascii_case("DateStyle") {
            return check(name, value, catalog);
        }
        styles::date_style(value, (self.styles.date, self.time_zone.input_rules().order))
            .map(styles::spelled)
    }

    /// Takes a value that has passed its definition's check.
    fn store(&mut self, key: Cow<'static, str>, value: &str, catalog: &Catalog) -> Result<()> {
        let timeout = || {
            let milliseconds = values::TIME.parse(&key, value)?;
            Ok::<_, Error>((milliseconds > 0).then(|| Duration::from_millis(milliseconds as u64)))
        };
        match &*key {
            "TimeZone" => {
                self.time_zone =
                    TimeZone::parse(value)?.with_input_rules(self.time_zone.input_rules())
            }
            "DateStyle" => {
                let (date, order) = styles::date_style(value, Default::default())?;
                let rules = InputRules { order, ..self.time_zone.input_rules() };
                (self.styles.date, self.time_zone) =
                    (date, self.time_zone.clone().with_input_rules(rules));
            }
            "IntervalStyle" => {
                self.styles.interval = styles::interval_style(value);
                let spreads_sign = self.styles.interval == IntervalStyle::Standard;
                let rules = InputRules { spreads_sign, ..self.time_zone.input_rules() };
                self.time_zone = self.time_zone.clone().with_input_rules(rules);
            }
            "bytea_output" => self.styles.escapes_bytes = value == "escape",
            "client_encoding" => self.charset = Charset::named(value)?.map(Arc::new),
            "search_path" => self.resolve_path(value, catalog)?,
            ROLE | SESSION_USER => self.become_role(&key, value, catalog)?,
            "statement_timeout" => self.statement_timeout = timeout()?,
            "enable_hashjoin" => self.methods.hash_joins = value == "on",
            "enable_indexscan" => self.methods.indexes = value == "on",
            "enable_mergejoin" => self.methods.merge_joins = value == "on",
            "enable_seqscan" => self.methods.scans = value == "on",
            "temp_file_limit" => {
                self.scratch_limit = u64::try_from(values::MEMORY.parse(&key, value)? * 1024).ok()
            }
            "session_replication_role" => self.is_replica = value == "replica",
            "wait_for_upstream" => self.waits_for_upstream = value == "on",
            "allow_failed_sources" => self.allows_failed_sources = value == "on",
            "max_staleness" => self.max_staleness = timeout()?,
            "subscribe_max_lag" => self.subscribe_max_lag = timeout()?,
            "lock_timeout" => self.lock_timeout = timeout()?,
            "idle_session_timeout" => self.idle_timeout = timeout()?,
            "wal_sender_timeout" => self.sender_timeout = timeout()?,
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout = timeout()?,
            "query_memory_limit" => {
                self.memory_limit = values::MEMORY.parse(&key, value)? as usize * 1024;
            }
            "client_min_messages" => {
                self.least_severity = match value {
                    "error" => Severity::Error,
                    "warning" => Severity::Warning,
                    "notice" => Severity::Notice,
                    "info" => Severity::Info,
                    "log" => Severity::Log,
                    _ => Severity::Debug,
                };
            }
            _ => {}
        }
        self.copy_value(key, value);
        Ok(())
    }

    fn copy_value(&mut self, key: impl Into<Cow<'static, str>>, value: &str) {
        let key = key.into();
        match (&*key, value) {
            ("cluster", _) => self.cluster = value.into(),
            (READ_ONLY, _) => self.is_read_only = value == "on",
            (ISOLATION, "serializable") => self.isolation = Isolation::Serializable,
            (ISOLATION, "repeatable read") => self.isolation = Isolation::RepeatableRead,
            (ISOLATION, _) => self.isolation = Isolation::ReadCommitted,
            _ => {}
        }
        self.values.insert(key, value.into());
    }

    fn apply_default_modes(&mut self) {
        let defaults = self.clone();
        for mode in MODES {
            self.copy_value(mode, defaults.text(&format!("default_{mode}")));
        }
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    pub fn modes(&self) -> TransactionModes {
        let isolation = ISOLATION_LEVELS.iter().find(|level| **level == self.text(ISOLATION));
        TransactionModes {
            isolation: isolation.copied(),
            read_only: Some(self.is_read_only()),
            deferrable: Some(self.text(DEFERRABLE) == "on"),
        }
    }

    pub fn check_writable(&self, statement: &str) -> Result<()> {
        if self.is_read_only() {
            bail!(
                READ_ONLY_SQL_TRANSACTION,
                "cannot execute {statement} in a read-only transaction"
            );
        }
        Ok(())
    }

    /// `SET` and `RESET` for a database or role. No name is `ALL`.
    pub fn configure(
        &self,
        id: ObjectId,
        name: Option<&str>,
        values: &[String],
        catalog: &Catalog,
    ) -> Result<Operation> {
        let lost = || Error::internal("a database or role has gone");
        let is_new = id == builtin::CONFIGURATION && catalog.get(id).is_none();
        let mut object = match is_new {
            true => builtin::empty_configuration(),
            false => Object::clone(catalog.get(id).ok_or_else(lost)?),
        };
        let (Item::Database(Database { settings, .. })
        | Item::Role(Role { settings, .. })
        | Item::Configuration(settings)) = &mut object.item
        else {
            return Err(lost());
        };
        if let Some(name) = name {
            let value = joined(name, values)?.map(|it| check(name, &it, catalog)).transpose()?;
            let key = key(name).into_owned();
            if id == builtin::CONFIGURATION
                && (MODES.contains(&&*key) || [ROLE, SESSION_USER].contains(&&*key))
            {
                bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{key}\" cannot be changed");
            }
            self.authorize_lasting(&key, value.as_deref().unwrap_or_default(), catalog)?;
            settings.remove(&key);
            settings.extend(value.map(|value| (key, value)));
        } else {
            let is_superuser = catalog.is_superuser(self.identity.user);
            settings.retain(|name, _| Settings::is_guarded(name) && !is_superuser);
        }
        Ok(if is_new { Operation::Create } else { Operation::Replace }(Arc::new(object)))
    }

    /// Whether every statement means the same under both.
    pub fn binds_like(&self, other: &Settings) -> bool {
        let same = |key: &&str| self.text(key) == other.text(key);
        std::ptr::eq(self, other)
            || (self.identity == other.identity
                && [
                    "search_path",
                    "TimeZone",
                    "DateStyle",
                    "IntervalStyle",
                    "bytea_output",
                    "cluster",
                    "row_security",
                ]
                .iter()
                .all(same))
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
pub fn joined(name: &str, values: &[String]) -> Result<Option<String>> {
    Ok(match (definition(name).map(|definition| &definition.kind), values) {
        (_, []) => None,
        (Some(Kind::Names), _) => Some(values::join_names(values)),
        (Some(Kind::DateStyle), _) | (_, [_]) => Some(values.join(", ")),
        _ => bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument"),
    })
}
