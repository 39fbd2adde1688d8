//! The session, as the binder and the functions of a statement see it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_bind::{BindContext, Bound, Variables};
use freshet_catalog::Privileges;
use freshet_catalog::stage::StageScan;
use freshet_connectors::Inquirer;
use freshet_expr::{Context, Function, LockRequest, SequenceCall, SystemCatalog, Volatility};
use freshet_repr::codec::Styles;
use freshet_repr::codec::{TextContext, TextSettings};
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{ClusterId, Datum, Result, Row, TimeZone, Type, bail, error};
use freshet_syntax::Statement;
use freshet_syntax::tree::Notification;
use freshet_system::SessionCatalog;
use freshet_table::locks::Patience;

use crate::agenda::check_notification;
use crate::calls::Calls;
use crate::effects::{Effects, MAX_PENDING};
use crate::load::stages;
use crate::routine::detached;
use crate::session::Session;
use crate::settings::{Settings, find_cluster};
use crate::signal::check_may_signal;
use crate::transaction::{SessionContext, Transaction};

pub struct StatementContext {
    session: Rc<SessionCatalog>,
    /// With what `set_config` has changed during the statement.
    settings: RefCell<Rc<Settings>>,
    on_reset: Rc<Settings>,
    effects: Rc<Effects>,
    transaction_timestamp: i64,
    statement_timestamp: i64,
    read_timestamp: i64,
    snapshot: std::sync::Weak<freshet_coordinator::Snapshot>,
    trigger_depth: i32,
    /// What the functions run on that are not volatile.
    understudy: Option<RefCell<Box<Session>>>,
}

impl Session {
    fn transaction_timestamp(&self) -> i64 {
        self.block.started_at.unwrap_or(self.request_timestamp)
    }

    /// The session's time zone, in which `now` and `today` are valid input.
    fn input_zone(&self) -> TimeZone {
        self.settings.current().time_zone.with_now(self.transaction_timestamp())
    }

    pub fn session_catalog(&self) -> SessionCatalog {
        SessionCatalog {
            catalog: self.catalog(),
            database: self.database,
            interrupt: self.interrupt.clone(),
            process_id: self.process_id,
            settings: self.settings.current().clone(),
            settings_on_reset: self.settings.on_reset().clone(),
            time_zone: self.input_zone(),
            coordinator: Arc::clone(&self.coordinator),
            reads: self.block.transaction.as_ref().map(Transaction::read_log),
            cursors: self.portals.cursors(),
            prepared: self.prepared.listed(),
            cache: Default::default(),
        }
    }

    /// What it takes to read and write the text of these types.
    pub fn text_context<'t>(
        &self,
        mut types: impl Iterator<Item = &'t Type>,
    ) -> Box<dyn TextContext> {
        match types.any(Type::names_objects) {
            true => Box::new(self.session_catalog()),
            false => Box::new(TextSettings {
                time_zone: self.input_zone(),
                styles: self.settings.current().styles,
            }),
        }
    }

    pub fn session_context(&self) -> SessionContext {
        self.calling_context(Calls::default())
    }

    pub fn calling_context(&self, calls: Calls) -> SessionContext {
        let (settings, session) = (self.settings.current(), Rc::new(self.session_catalog()));
        let before = self
            .block
            .transaction
            .as_ref()
            .filter(|_| calls.are_any())
            .map(Transaction::reading_copy);
        SessionContext {
            // Without its cluster, a session reads no index and is refused new dataflows.
            cluster: find_cluster(&session.catalog, settings.cluster()).unwrap_or(ClusterId(0)),
            interrupt: self.interrupt.clone(),
            memory_limit: settings.memory_limit,
            scratch_limit: settings.scratch_limit,
            methods: settings.methods,
            calls,
            is_replica: settings.is_replica,
            recorder: None,
            subject: Some(Rc::clone(&session)),
            context: Rc::new(self.statement_context(session, before)),
        }
    }

    pub fn statement_context(
        &self,
        session: Rc<SessionCatalog>,
        before: Option<Transaction>,
    ) -> StatementContext {
        let snapshot = self.block.transaction.as_ref().map(Transaction::time);
        StatementContext {
            session,
            settings: RefCell::new(Rc::clone(self.settings.current())),
            on_reset: Rc::clone(self.settings.on_reset()),
            effects: Rc::clone(&self.effects),
            transaction_timestamp: self.transaction_timestamp(),
            statement_timestamp: self.request_timestamp,
            read_timestamp: snapshot.map_or(self.request_timestamp, timestamp_of),
            snapshot: self
                .block
                .transaction
                .as_ref()
                .map(Transaction::weak_snapshot)
                .unwrap_or_default(),
            trigger_depth: self.nesting.triggers,
            understudy: before.map(|it| RefCell::new(self.understudy(Some(it)))),
        }
    }

    pub fn bind(&self, statement: &Statement, parameters: Option<&[Type]>) -> Result<Bound> {
        self.with_bind_context(None, |context| freshet_ddl::bind(statement, parameters, context))
    }

    pub fn with_bind_context<T>(
        &self,
        variables: Option<&dyn Variables>,
        bind: impl FnOnce(&BindContext<'_>) -> T,
    ) -> T {
        let (session_context, settings) = (self.session_context(), self.settings.current());
        bind(&BindContext {
            catalog: &self.catalog(),
            database: self.database,
            role: settings.identity.user,
            session_role: settings.identity.session_user,
            search_path: &settings.search_path,
            cluster: session_context.cluster,
            context: &*session_context.context,
            new_id: &|| self.coordinator.new_id(),
            upstreams: Some(&Inquirer {
                interrupt: &self.interrupt,
                file_root: self.coordinator.file_root(),
                scratch_folder: self.coordinator.scratch_folder(),
            }),
            contents: &*self.coordinator,
            variables,
            cursors: Some(&self.portals),
        })
    }
}

impl Context for StatementContext {
    fn call_routine(&self, function: &Function, arguments: &[Datum<'_>]) -> Result<Vec<Row>> {
        let on_lent = || {
            self.effects.routines.with_lent(|session| {
                let rows = session.call_function(function, arguments);
                self.settings.replace(Rc::clone(session.settings.current()));
                rows
            })
        };
        let on_understudy = || {
            Some(
                self.understudy.as_ref()?.try_borrow_mut().ok()?.call_function(function, arguments),
            )
        };
        let rows = match function.volatility() {
            Volatility::Volatile => on_lent().or_else(on_understudy),
            _ => on_understudy().or_else(on_lent),
        };
        rows.unwrap_or_else(|| {
            detached::call_in(&self.session.catalog, function, arguments, self.time_zone())
        })
    }

    fn notify(&self, channel: &str, payload: &str) -> Result<()> {
        check_notification(channel, payload)?;
        self.effects
            .pending()
            .notifications
            .push(Notification::Notify(channel.to_owned(), payload.to_owned()));
        Ok(())
    }

    fn listening_channels(&self) -> Result<Vec<String>> {
        Ok(self.effects.listener.borrow().iter().flat_map(|it| it.channels()).collect())
    }

    fn notification_queue_usage(&self) -> Result<f64> {
        Ok(self.session.coordinator.notifications.usage())
    }

    fn trigger_depth(&self) -> Result<i32> {
        Ok(self.trigger_depth)
    }

    fn lasting_setting(&self, name: &str, values: &[String]) -> Result<String> {
        self.settings.borrow().lasting(name, values, &self.session.catalog)
    }
    fn time_zone(&self) -> &TimeZone {
        &self.session.time_zone
    }

    fn styles(&self) -> Styles {
        self.session.settings.styles()
    }

    fn transaction_timestamp(&self) -> Result<i64> {
        Ok(self.transaction_timestamp)
    }

    fn statement_timestamp(&self) -> Result<i64> {
        Ok(self.statement_timestamp)
    }

    fn read_timestamp(&self) -> Result<i64> {
        Ok(self.read_timestamp)
    }

    fn stage_rows(
        &self,
        scan: &str,
    ) -> Result<Box<dyn Iterator<Item = Result<freshet_repr::Row>>>> {
        let (scan, session) = (StageScan::from_text(scan)?, &*self.session);
        let stage = session
            .catalog
            .get(scan.stage)
            .ok_or_else(|| error!(UNDEFINED_OBJECT, "the stage has been dropped"))?;
        let from = session.catalog.location(stage, &scan.prefix)?;
        stages(&session.coordinator, &session.interrupt).scan(
            &from,
            scan,
            session.time_zone.clone(),
        )
    }

    fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(self.settings.borrow().get(name).map(str::to_owned))
    }

    fn change_setting(&self, name: &str, value: Option<&str>, is_local: bool) -> Result<String> {
        let value = value.or(self.on_reset.get(name)).unwrap_or_default();
        let settings = &mut self.settings.borrow_mut();
        let value = Rc::make_mut(settings).change(name, value, &self.session.catalog)?;
        let changes = &mut self.effects.pending().settings;
        if changes.len() == MAX_PENDING {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a statement may change at most {MAX_PENDING} settings");
        }
        let (for_session, last) = changes.entry(name.to_lowercase()).or_default();
        last.clone_from(&value);
        if !is_local {
            *for_session = Some(value.clone());
        }
        Ok(value)
    }

    fn advisory_lock(&self, request: LockRequest) -> Result<bool> {
        let mut locks = self.effects.locks.borrow_mut();
        match request {
            LockRequest::Lock { lock, waits, ends_with_transaction } => {
                let wait = Patience {
                    timeout: self.settings.borrow().lock_timeout,
                    interrupt: &self.session.interrupt,
                };
                let is_taken = locks.lock(lock, ends_with_transaction, waits.then_some(wait))?;
                self.effects.pending().has_locked |= is_taken;
                Ok(is_taken)
            }
            LockRequest::Unlock(lock) => {
                let was_held = locks.unlock(lock);
                if !was_held {
                    let mode = if lock.is_shared { "ShareLock" } else { "ExclusiveLock" };
                    self.effects.warn(error!(WARNING, "you don't own a lock of type {mode}"));
                }
                Ok(was_held)
            }
            LockRequest::UnlockAll => {
                locks.unlock_all();
                Ok(true)
            }
        }
    }

    fn signal_session(&self, process_id: i32, ends: bool) -> Result<bool> {
        if let Some(role) = self.session.coordinator.role_of_session(process_id) {
            check_may_signal(&self.session, role)?;
        }
        let exists = self.session.coordinator.signal_session(process_id, ends);
        if !exists {
            let warning = error!(WARNING, "PID {process_id} is not a PostgreSQL backend process");
            self.effects.warn(warning);
        }
        self.session.interrupt.check().map(|()| exists)
    }

    fn reload_configuration(&self) -> Result<()> {
        if !self.session.authority().is_superuser {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied for function pg_reload_conf");
        }
        self.session.coordinator.reloads.fetch_add(1, std::sync::atomic::Ordering::Release);
        Ok(())
    }

    fn blockers(&self, process_id: i32) -> Result<Vec<i32>> {
        Ok(self.session.coordinator.locks().blockers(process_id))
    }

    fn export_snapshot(&self) -> Result<String> {
        let snapshot = self
            .snapshot
            .upgrade()
            .ok_or_else(|| error!(NO_ACTIVE_SQL_TRANSACTION, "there is no snapshot to export"))?;
        let (name, kept) =
            self.session.coordinator.export_snapshot(&snapshot, self.session.database);
        self.effects.snapshots.borrow_mut().push(kept);
        Ok(name)
    }

    /// Greater for a transaction that asks later.
    fn transaction_id(&self) -> Result<i64> {
        let known = &self.effects.transaction_id;
        let id = known.get().unwrap_or_else(|| self.session.coordinator.new_stamp() as i64);
        known.set(Some(id));
        Ok(id)
    }

    fn user(&self) -> Result<String> {
        let id = self.settings.borrow().identity.user;
        let role = self.session.catalog.get(id).map(|role| role.name.clone());
        role.ok_or_else(|| error!(UNDEFINED_OBJECT, "invalid role OID: {id}"))
    }

    fn database(&self) -> Result<String> {
        Ok(self.session.database_name().unwrap_or_default().to_owned())
    }

    fn current_schemas(&self) -> Result<Vec<String>> {
        let mut schemas = Vec::new();
        for schema in self.settings.borrow().search_path.iter() {
            let found = self.session.catalog.find_schema(self.session.database, schema);
            if let Some(schema) = found
                && self.session.authority().may(Privileges::USAGE, schema)
                && !schemas.contains(&schema.name)
            {
                schemas.push(schema.name.clone());
            }
        }
        Ok(schemas)
    }

    fn backend_pid(&self) -> Result<i32> {
        Ok(self.session.process_id)
    }

    fn system_catalog(&self) -> Result<&dyn SystemCatalog> {
        Ok(&*self.session)
    }

    fn sequence(&self, call: SequenceCall) -> Result<i64> {
        self.effects.sequences.call(call, &self.session, &self.settings.borrow())
    }

    fn check_interrupt(&self) -> Result<()> {
        self.session.interrupt.check().and_then(|()| freshet_repr::memory::check())
    }
}
