//! What functions may ask of their surroundings.

use freshet_repr::codec::Styles;
use freshet_repr::codec::TextContext;
use freshet_repr::{Datum, Error, Registry, Result, Row, TimeZone};

use crate::table::Rows;
use crate::{Function, LockRequest, SequenceCall, SystemCatalog};

/// The session, as functions see it. Dataflows have none, and answer only for the time zone.
pub trait Context {
    fn time_zone(&self) -> &TimeZone;

    /// Only a session's own statements have another than the default.
    fn styles(&self) -> Styles {
        Styles::default()
    }

    /// The start of the transaction, as a `timestamptz`.
    fn transaction_timestamp(&self) -> Result<i64> {
        Err(no_session())
    }

    /// The start of the statement, as a `timestamptz`.
    fn statement_timestamp(&self) -> Result<i64> {
        Err(no_session())
    }

    /// The time at which the statement reads, as a `timestamptz`.
    fn read_timestamp(&self) -> Result<i64> {
        Err(no_session())
    }

    /// The value of a setting, if there is one of that name.
    fn setting(&self, _name: &str) -> Result<Option<String>> {
        Err(no_session())
    }

    /// Returns the new value as `SHOW` spells it. No value means the one that `RESET` brings.
    fn change_setting(&self, _name: &str, _value: Option<&str>, _is_local: bool) -> Result<String> {
        Err(no_session())
    }

    /// The value that `SET name TO values` gives for good, as a function keeps it.
    fn lasting_setting(&self, _name: &str, _values: &[String]) -> Result<String> {
        Err(no_session())
    }

    /// Returns whether the request was granted.
    fn advisory_lock(&self, _request: LockRequest) -> Result<bool> {
        Err(no_session())
    }

    /// Cancels a session's statement, or ends the session. False if there is no such session.
    fn signal_session(&self, _process_id: i32, _ends: bool) -> Result<bool> {
        Err(no_session())
    }

    /// Has all sessions take up what `ALTER SYSTEM` has set.
    fn reload_configuration(&self) -> Result<()> {
        Err(no_session())
    }

    /// The sessions that this one waits for.
    fn blockers(&self, _process_id: i32) -> Result<Vec<i32>> {
        Err(no_session())
    }

    fn export_snapshot(&self) -> Result<String> {
        Err(no_session())
    }

    fn transaction_id(&self) -> Result<i64> {
        Err(no_session())
    }

    fn user(&self) -> Result<String> {
        Err(no_session())
    }

    fn database(&self) -> Result<String> {
        Err(no_session())
    }

    /// The schemas of the search path that exist.
    fn current_schemas(&self) -> Result<Vec<String>> {
        Err(no_session())
    }

    fn backend_pid(&self) -> Result<i32> {
        Err(no_session())
    }

    fn system_catalog(&self) -> Result<&dyn SystemCatalog> {
        Err(Error::unsupported("reading the catalog from this expression"))
    }

    fn sequence(&self, _call: SequenceCall) -> Result<i64> {
        Err(no_session())
    }

    /// The rows of the files that the binder has described so.
    fn stage_rows(&self, _scan: &str) -> Result<Rows> {
        Err(Error::unsupported("reading a stage from this expression"))
    }

    /// Runs a user's function. Each row has one value, and there is one row unless it returns a set.
    fn call_routine(&self, function: &Function, arguments: &[Datum<'_>]) -> Result<Vec<Row>> {
        let context = WithoutSession(self.time_zone(), &|| self.check_interrupt());
        crate::user::call_detached(function, arguments, &context)
    }

    /// Queues a notification for the commit.
    fn notify(&self, _channel: &str, _payload: &str) -> Result<()> {
        Err(no_session())
    }

    fn listening_channels(&self) -> Result<Vec<String>> {
        Err(no_session())
    }

    /// How full the fullest queue of notifications is, from 0 to 1.
    fn notification_queue_usage(&self) -> Result<f64> {
        Err(no_session())
    }

    fn trigger_depth(&self) -> Result<i32> {
        Err(no_session())
    }

    /// Fails once the statement should stop. Functions that can run long poll it.
    fn check_interrupt(&self) -> Result<()> {
        Ok(())
    }
}

impl TextContext for &dyn Context {
    fn time_zone(&self) -> &TimeZone {
        Context::time_zone(*self)
    }

    fn styles(&self) -> Styles {
        Context::styles(*self)
    }

    fn object_name(&self, registry: Registry, oid: u32) -> Option<String> {
        self.system_catalog().ok()?.object_name(registry, oid)
    }

    fn object_id(&self, registry: Registry, name: &str) -> Result<u32> {
        self.system_catalog()?.object_id(registry, name)
    }
}

fn no_session() -> Error {
    Error::internal("a function that needs a session ran without one")
}

/// The context of a maintained query.
#[derive(Clone, Debug, Default)]
pub struct FixedContext {
    pub time_zone: TimeZone,
}

impl Context for FixedContext {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }
}

/// What an immutable function may know of the context of its call.
struct WithoutSession<'a>(&'a TimeZone, &'a dyn Fn() -> Result<()>);

impl Context for WithoutSession<'_> {
    fn time_zone(&self) -> &TimeZone {
        self.0
    }

    fn check_interrupt(&self) -> Result<()> {
        self.1()
    }
}
