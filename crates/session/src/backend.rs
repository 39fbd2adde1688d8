//! The loop that answers one client.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_catalog::Catalog;
use freshet_coordinator::{Coordinator, LockOwner, Visit};
use freshet_repr::datetime::wall_clock;
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Error, Interrupt, ObjectId, Result, SqlState, error};
use freshet_syntax::Statement;

use crate::block::Block;
use crate::client::{Client, Login, Request, Response, Severity, Status, Target};
use crate::effects::Effects;
use crate::login::admit;
use crate::portal::Portals;
use crate::prepared::PreparedStatements;
use crate::retry::Attempt;
use crate::sequence::Sequences;
use crate::settings::{Settings, SettingsStack};

pub struct Session<'a> {
    pub coordinator: &'a Arc<Coordinator>,
    pub client: &'a mut dyn Client,
    pub visit: Visit<'a>,
    pub interrupt: Interrupt,
    pub process_id: i32,
    pub database: ObjectId,
    pub settings: SettingsStack,
    pub block: Block,
    pub prepared: PreparedStatements,
    pub portals: Portals,
    pub sequences: Rc<Sequences>,
    pub effects: Rc<Effects>,
    /// Until then it has no temporary objects.
    pub has_run_ddl: bool,
    /// When the current request arrived, as a `timestamptz`.
    pub request_timestamp: i64,
    /// Whether a query of several statements is running. They form a block of a kind.
    pub in_batch: bool,
    /// Whether the running statement is the last of its query. `None` in the extended protocol.
    ends_query: Option<bool>,
    /// What runs before the next request is read.
    pub pending: VecDeque<Step>,
    pub attempt: Option<Attempt>,
    /// Whether the client waits for what is queued.
    pub flush_due: bool,
    /// The settings as the client knows them.
    reported: Option<Rc<Settings>>,
    skipping_to_sync: bool,
}

/// The unit of work that fails, and that a retry repeats.
pub enum Step {
    Request(Request),
    /// One statement of a `Request::Query`.
    Statement {
        statement: Statement,
        alone: bool,
        last: bool,
    },
}

impl Step {
    pub fn runs_statement(&self) -> bool {
        matches!(self, Step::Statement { .. } | Step::Request(Request::Execute { .. }))
    }
}

/// Answers `client` until it leaves, or `interrupt` ends the session.
pub fn serve(
    coordinator: &Arc<Coordinator>,
    login: Login,
    interrupt: &Interrupt,
    client: &mut dyn Client,
) -> Result<()> {
    let (visit, database, settings) = admit(coordinator, &login, interrupt, client)?;
    let owner = LockOwner { process_id: login.process_id, database };
    let mut session = Session {
        coordinator,
        client,
        visit,
        interrupt: interrupt.clone(),
        process_id: login.process_id,
        database,
        effects: Rc::new(Effects::new(coordinator, owner, settings.current())),
        settings,
        block: Block::default(),
        prepared: PreparedStatements::default(),
        portals: Portals::default(),
        sequences: Rc::new(Sequences::new(coordinator)),
        has_run_ddl: false,
        request_timestamp: 0,
        in_batch: false,
        ends_query: None,
        pending: VecDeque::new(),
        attempt: None,
        flush_due: false,
        reported: None,
        skipping_to_sync: false,
    };
    session.report_settings();
    session.client.send(Response::LoggedIn);
    session.ready();
    let result = session.run();
    // What a transaction that never commits has held back must not follow it out.
    session.retract_attempt();
    session.drop_temporary();
    result
}

impl Session<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let step = match self.pending.pop_front() {
                Some(step) => step,
                None => Step::Request(self.next_request()?),
            };
            if self.interrupt.is_fatal() {
                return self.interrupt.check();
            }
            match &step {
                Step::Request(Request::Terminate) => return Ok(()),
                Step::Request(Request::Sync) => self.skipping_to_sync = false,
                _ if self.skipping_to_sync => continue,
                _ => {}
            }
            self.interrupt.set_timeout(self.settings.current().statement_timeout);
            // What a transaction keeps counts toward each of its statements.
            let held = if self.block.has_snapshot() { memory::held() } else { 0 };
            memory::begin_work(Claimant::Statement, held, usize::MAX);
            self.begin_attempt(&step);
            let result = catch_unwind(AssertUnwindSafe(|| self.perform(&step)));
            let result = result.unwrap_or_else(|_| {
                // A savepoint cannot repair a transaction that was left halfway through a change.
                self.block.forget_savepoints();
                Err(Error::internal("the statement panicked; the server's log has the cause"))
            });
            match result {
                Ok(()) => self.record(step),
                Err(error) => self.recover(step, error)?,
            }
            self.release_locks();
        }
    }

    fn next_request(&mut self) -> Result<Request> {
        let must_wait = !self.client.has_request();
        // If the `Sync` is here already, an earlier flush would only cost the chance to retry.
        if self.flush_due && (must_wait || self.attempt.is_none()) {
            self.flush()?;
        }
        if must_wait {
            self.interrupt.note_wait();
        }
        let in_transaction = self.block.status != Status::Idle || self.block.has_snapshot();
        let settings = self.settings.current();
        let timeout = match in_transaction {
            true => settings.idle_in_transaction_timeout,
            false => settings.idle_timeout,
        };
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let Some(request) = self.client.receive(deadline)? else {
            let (state, kind) = match in_transaction {
                true => (SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "in-transaction"),
                false => (SqlState::IDLE_SESSION_TIMEOUT, "session"),
            };
            return Err(Error::new(
                state,
                format!("terminating connection due to idle-{kind} timeout"),
            ));
        };
        if must_wait {
            self.interrupt.clear_cancel();
        }
        self.request_timestamp = wall_clock();
        Ok(request)
    }

    fn perform(&mut self, step: &Step) -> Result<()> {
        // `now` in a statement's text or parameters must be the transaction's time already.
        let reads_input = matches!(step, Step::Request(Request::Parse { .. } | Request::Bind(_)));
        if reads_input || step.runs_statement() {
            self.block.started_at.get_or_insert(self.request_timestamp);
        }
        self.in_batch = matches!(step, Step::Statement { alone: false, .. });
        self.ends_query = if let Step::Statement { last, .. } = step { Some(*last) } else { None };
        match step {
            Step::Request(request) => self.answer(request),
            Step::Statement { statement, last, .. } => {
                let tag = self.run_statement(statement)?;
                if *last {
                    self.commit_implicit()?;
                }
                self.client.send(Response::Complete(&tag));
                if *last {
                    self.ready();
                }
                self.flush_if_full()
            }
        }
    }

    /// Whether the transaction is known to end with the running statement.
    pub fn is_last_statement(&mut self) -> Result<bool> {
        if self.block.status != Status::Idle {
            return Ok(false);
        }
        if let Some(ends_query) = self.ends_query {
            return Ok(ends_query);
        }
        if self.pending.is_empty() && self.client.has_request() {
            self.pending.extend(self.client.receive(None)?.map(Step::Request));
        }
        Ok(matches!(self.pending.front(), Some(Step::Request(Request::Sync))))
    }

    fn answer(&mut self, request: &Request) -> Result<()> {
        match request {
            Request::Query(text) => self.query(text)?,
            Request::Parse { name, text, type_oids } => self.parse(name, text, type_oids)?,
            Request::Bind(bind) => self.bind_portal(bind)?,
            Request::Describe(Target::Statement, name) => self.describe_statement(name)?,
            Request::Describe(Target::Portal, name) => self.describe_portal(name)?,
            Request::Execute { portal, limit } => self.execute_portal(portal, *limit)?,
            Request::Close(target, name) => {
                match target {
                    Target::Statement => drop(self.prepared.remove(name)),
                    Target::Portal => self.portals.remove(name),
                }
                self.client.send(Response::Closed);
            }
            Request::Flush => self.flush_due = true,
            Request::Sync => {
                self.commit_implicit()?;
                self.ready();
            }
            Request::Invalid { error, .. } => return Err(error.clone()),
            // A client goes on sending these until it notices that its `COPY` has failed.
            Request::CopyData(_) | Request::CopyDone | Request::CopyFail(_) => {}
            Request::Terminate => {}
        }
        self.flush_if_full()
    }

    fn query(&mut self, text: &str) -> Result<()> {
        self.prepared.remove("");
        self.portals.remove("");
        let statements = freshet_syntax::parse(text)?;
        let count = statements.len();
        if count == 0 {
            self.commit_implicit()?;
            self.client.send(Response::EmptyQuery);
            self.ready();
        }
        self.pending.extend(statements.into_iter().enumerate().map(|(index, statement)| {
            Step::Statement { statement, alone: count == 1, last: index + 1 == count }
        }));
        Ok(())
    }

    /// Retries or reports a failed step. Returns the error if the session cannot go on.
    fn recover(&mut self, step: Step, mut error: Error) -> Result<()> {
        if self.interrupt.is_fatal() {
            return Err(error);
        }
        self.effects.discard_pending();
        let awaits_ready = match &step {
            Step::Request(Request::Invalid { awaits_ready, .. }) => *awaits_ready,
            Step::Request(request) => matches!(request, Request::Query(_) | Request::Sync),
            Step::Statement { .. } => true,
        };
        if error.state == SqlState::SERIALIZATION_FAILURE && self.retry(step) {
            return Ok(());
        }
        if error.state == SqlState::INTERNAL_ERROR {
            tracing::error!(%error, "a statement failed");
        }
        self.interrupt.clear_cancel();
        self.hide_values(&mut error);
        self.abort();
        self.client.send(Response::Report(Severity::Error, &error));
        // A retry may have queued steps that lie beyond the failure, its `Sync` among them.
        if awaits_ready {
            self.pending.clear();
            self.ready();
        } else {
            self.skipping_to_sync = true;
            self.flush_due = true;
        }
        Ok(())
    }

    fn ready(&mut self) {
        self.show_waiting();
        self.report_settings();
        self.client.send(Response::Ready(self.block.status));
        self.flush_due = true;
    }

    fn report_settings(&mut self) {
        let current = self.settings.current();
        if self.reported.as_ref().is_some_and(|reported| Rc::ptr_eq(reported, current)) {
            return;
        }
        for (name, value) in current.to_report(self.reported.as_deref()) {
            self.client.send(Response::Setting { name, value });
        }
        current
            .get("application_name")
            .unwrap_or_default()
            .clone_into(&mut self.visit.edit().application);
        self.reported = Some(Rc::clone(current));
    }

    pub fn notify(&mut self, severity: Severity, notice: &Error) {
        if severity >= self.settings.current().least_severity {
            self.client.send(Response::Report(severity, notice));
        }
    }

    /// The transaction's catalog, or the newest one while it has no snapshot.
    pub fn catalog(&self) -> Catalog {
        match &self.block.transaction {
            Some(transaction) => transaction.catalog().clone(),
            None => self.coordinator.catalog(),
        }
    }
}

/// The error for a client that left in the middle of a statement.
pub fn connection_lost(interrupt: &Interrupt) -> Error {
    interrupt.disconnect();
    interrupt.check().err().unwrap_or_else(|| error!(CONNECTION_FAILURE, "connection lost"))
}
