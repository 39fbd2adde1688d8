//! The session, as the binder and the functions of a statement see it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_bind::{BindContext, Bound};
use freshet_catalog::Privileges;
use freshet_connectors::Inquirer;
use freshet_expr::{Context, LockRequest, SequenceCall, SystemCatalog};
use freshet_repr::codec::{TextContext, TextSettings};
use freshet_repr::datetime::{IntervalStyle, timestamp_of};
use freshet_repr::{ClusterId, Result, TimeZone, Type, error};
use freshet_syntax::Statement;
use freshet_system::SessionCatalog;

use crate::effects::Effects;
use crate::sequence::Sequences;
use crate::session::Session;
use crate::settings::{Scope, Settings, find_cluster};
use crate::signal::check_may_signal;
use crate::transaction::{Surroundings, Transaction};

struct StatementContext {
    subject: Rc<SessionCatalog>,
    /// With what `set_config` has changed during the statement.
    settings: RefCell<Rc<Settings>>,
    effects: Rc<Effects>,
    sequences: Rc<Sequences>,
    transaction_timestamp: i64,
    statement_timestamp: i64,
    read_timestamp: i64,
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
                interval_style: self.settings.current().interval_style,
            }),
        }
    }

    pub fn surroundings(&self) -> Surroundings {
        let settings = self.settings.current();
        let subject = Rc::new(self.session_catalog());
        let snapshot = self.block.transaction.as_ref().map(|transaction| transaction.time());
        Surroundings {
            // Without its cluster, a session reads no index and is refused new dataflows.
            cluster: find_cluster(&subject.catalog, settings.cluster()).unwrap_or(ClusterId(0)),
            interrupt: self.interrupt.clone(),
            memory_limit: settings.memory_limit,
            subject: Some(Rc::clone(&subject)),
            context: Rc::new(StatementContext {
                subject,
                settings: RefCell::new(Rc::clone(settings)),
                effects: Rc::clone(&self.effects),
                sequences: Rc::clone(&self.sequences),
                transaction_timestamp: self.transaction_timestamp(),
                statement_timestamp: self.request_timestamp,
                read_timestamp: snapshot.map_or(self.request_timestamp, timestamp_of),
            }),
        }
    }

    pub fn bind(&self, statement: &Statement, parameters: Option<&[Type]>) -> Result<Bound> {
        let (surroundings, settings) = (self.surroundings(), self.settings.current());
        let context = BindContext {
            catalog: &self.catalog(),
            database: self.database,
            role: settings.identity.user,
            session_role: settings.identity.session_user,
            search_path: &settings.search_path,
            cluster: surroundings.cluster,
            context: &*surroundings.context,
            new_id: &|| self.coordinator.new_id(),
            upstreams: &Inquirer {
                interrupt: &self.interrupt,
                file_root: self.coordinator.file_root(),
            },
            shard_rows: &|shard| self.coordinator.shard_rows(shard),
        };
        freshet_ddl::bind(statement, parameters, &context)
    }
}

impl Context for StatementContext {
    fn time_zone(&self) -> &TimeZone {
        &self.subject.time_zone
    }

    fn interval_style(&self) -> IntervalStyle {
        self.subject.settings.interval_style()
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

    fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(self.settings.borrow().get(name).map(str::to_owned))
    }

    fn change_setting(&self, name: &str, value: Option<&str>, is_local: bool) -> Result<String> {
        let scope = if is_local { Scope::Local } else { Scope::Session };
        self.effects.set(
            &mut self.settings.borrow_mut(),
            (name, value, scope),
            &self.subject.catalog,
        )
    }

    fn advisory_lock(&self, request: LockRequest) -> Result<bool> {
        let settings = self.settings.borrow();
        self.effects.advisory_lock(request, &settings, &self.subject.interrupt)
    }

    fn signal_session(&self, process_id: i32, ends: bool) -> Result<bool> {
        if let Some(role) = self.subject.coordinator.role_of_session(process_id) {
            check_may_signal(&self.subject, role)?;
        }
        let exists = self.effects.signal_session(process_id, ends);
        self.subject.interrupt.check().map(|()| exists)
    }

    fn transaction_id(&self) -> Result<i64> {
        Ok(self.effects.transaction_id())
    }

    fn user(&self) -> Result<String> {
        let id = self.settings.borrow().identity.user;
        let role = self.subject.catalog.get(id).map(|role| role.name.clone());
        role.ok_or_else(|| error!(UNDEFINED_OBJECT, "invalid role OID: {id}"))
    }

    fn database(&self) -> Result<String> {
        Ok(self
            .subject
            .catalog
            .get(self.subject.database)
            .map(|it| it.name.clone())
            .unwrap_or_default())
    }

    fn current_schemas(&self) -> Result<Vec<String>> {
        let mut schemas = Vec::new();
        for schema in self.settings.borrow().search_path.iter() {
            let found = self.subject.catalog.find_schema(self.subject.database, schema);
            if let Some(schema) = found
                && self.subject.authority().may(Privileges::USAGE, schema)
                && !schemas.contains(&schema.name)
            {
                schemas.push(schema.name.clone());
            }
        }
        Ok(schemas)
    }

    fn backend_pid(&self) -> Result<i32> {
        Ok(self.subject.process_id)
    }

    fn system_catalog(&self) -> Result<&dyn SystemCatalog> {
        Ok(&*self.subject)
    }

    fn sequence(&self, call: SequenceCall) -> Result<i64> {
        self.sequences.call(call, &self.subject, self.settings.borrow().is_read_only())
    }

    fn check_interrupt(&self) -> Result<()> {
        self.subject.interrupt.check().and_then(|()| freshet_repr::memory::check())
    }
}
