//! The loop that answers one client, as PostgreSQL's backend does.
//!
//! `Query("INSERT ...; SELECT ...")` becomes two [`Step`]s. The session starts each, and the backend
//! queues its rows and its tag. After the last it has the session commit, and only then does anything
//! leave. So if the commit loses a conflict, the [`Pipeline`] can take all that back and repeat both.

mod copy;
mod extended;
mod output;
mod pipeline;
mod replication;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_coordinator::{ActivitySlot, Coordinator};
use freshet_repr::datetime::wall_clock;
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Error, Interrupt, Result, SqlState};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

use self::pipeline::{Pipeline, Step};
use crate::attempt::Attempt;
use crate::client::{Client, Login, Request, Response, Severity, Status, Target};
use crate::executor::Outcome;
use crate::login::admit;
use crate::reuse::Instance;
use crate::session::Session;
use crate::settings::Settings;

struct Backend<'a> {
    session: Session,
    pipeline: Pipeline<'a>,
    /// What `pg_stat_activity` shows.
    slot: ActivitySlot<'a>,
    /// Whether the client waits for what is queued.
    flush_due: bool,
    /// The settings as the client knows them.
    reported: Option<Rc<Settings>>,
    skipping_to_sync: bool,
    /// Set while it waits under a timeout.
    idle_since: Option<Instant>,
    is_replication: bool,
    /// That of a new slot, until the next query.
    exported: Option<Arc<freshet_coordinator::Snapshot>>,
}

/// Answers `client` until it leaves, or `interrupt` ends the session.
pub fn serve(
    coordinator: &Arc<Coordinator>,
    login: Login,
    interrupt: &Interrupt,
    client: &mut dyn Client,
) -> Result<()> {
    let (slot, database, settings) = admit(coordinator, &login, interrupt, client)?;
    let mut backend = Backend {
        session: Session::new(coordinator, login.process_id, database, settings, interrupt),
        pipeline: Pipeline::new(client),
        slot,
        flush_due: false,
        reported: None,
        skipping_to_sync: false,
        idle_since: None,
        is_replication: login.is_replication,
        exported: None,
    };
    backend.report_settings();
    backend.send(Response::LoggedIn);
    if let Some(warning) = crate::login::omitted_from_dump(&backend.session) {
        backend.send(Response::Report(Severity::Warning, &warning));
    }
    backend.ready();
    let result = backend.run();
    backend.send_notices();
    // What a transaction that never commits has held back must not follow it out.
    if backend.session.attempt.is_some() {
        backend.pipeline.retract();
    }
    backend.session.close();
    result
}

impl Backend<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let step = match self.pipeline.pending.pop_front() {
                Some(step) => step,
                None => Step::Request(self.next_request()?),
            };
            let Session { interrupt, settings, block, .. } = &self.session;
            if interrupt.is_fatal() {
                return interrupt.check();
            }
            if matches!(step, Step::Request(Request::Terminate)) {
                return Ok(());
            }
            self.skipping_to_sync &= !matches!(step, Step::Request(Request::Sync));
            if self.skipping_to_sync {
                continue;
            }
            interrupt.set_timeout(settings.current().statement_timeout);
            // What a transaction keeps counts toward each of its statements.
            let held = if block.has_snapshot() { memory::held() } else { 0 };
            memory::begin_work(Claimant::Statement, held, usize::MAX);
            // The step may be the one that takes an implicit snapshot.
            let is_fresh = block.status == Status::Idle && !block.has_snapshot();
            if step.runs_statement() && is_fresh && self.session.attempt.is_none() {
                self.session.follow_configuration();
                self.session.attempt = Some(Attempt::new(&self.session));
                self.pipeline.begin_replay();
            }
            let result = catch_unwind(AssertUnwindSafe(|| self.perform(&step)));
            let result = result.unwrap_or_else(|_| {
                // A savepoint cannot repair a transaction that was left halfway through a change.
                self.session.block.keep_savepoints(0);
                self.session.effects.written_tables.take();
                Err(Error::internal("the statement panicked; the server's log has the cause"))
            });
            match result {
                Ok(()) => self.pipeline.record(step),
                Err(error) => self.recover(step, error)?,
            }
            if self.session.attempt.is_none() || !self.pipeline.can_replay() {
                self.end_attempt();
            }
        }
    }

    /// From here on a conflict is the client's to handle, so no retry needs the locks any more.
    fn end_attempt(&mut self) {
        self.session.attempt = None;
        self.pipeline.end_replay();
        self.session.effects.locks.borrow_mut().release_surplus();
    }

    fn next_request(&mut self) -> Result<Request> {
        loop {
            if let Some(request) = self.await_request()? {
                self.idle_since = None;
                return Ok(request);
            }
        }
    }

    /// `None` if a notification has come first.
    fn await_request(&mut self) -> Result<Option<Request>> {
        let must_wait = !self.pipeline.client.has_request();
        if must_wait {
            self.send_notifications()?;
        }
        // If the `Sync` is here already, an earlier flush would only cost the chance to retry.
        if self.flush_due && (must_wait || self.session.attempt.is_none()) {
            self.flush()?;
        }
        let Session { interrupt, settings, block, request_timestamp, .. } = &mut self.session;
        if must_wait {
            interrupt.note_wait();
        }
        let (timeout, state, kind) = match block.status != Status::Idle || block.has_snapshot() {
            true => (
                settings.current().idle_in_transaction_timeout,
                SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                "in-transaction",
            ),
            false => (settings.current().idle_timeout, SqlState::IDLE_SESSION_TIMEOUT, "session"),
        };
        let deadline =
            timeout.map(|timeout| *self.idle_since.get_or_insert_with(Instant::now) + timeout);
        let Some(request) = self.pipeline.client.receive(deadline)? else {
            let is_over = deadline.is_some_and(|it| Instant::now() >= it);
            return if is_over {
                Err(Error::new(state, format!("terminating connection due to idle-{kind} timeout")))
            } else {
                Ok(None)
            };
        };
        if must_wait {
            interrupt.clear_cancel();
        }
        *request_timestamp = wall_clock();
        Ok(Some(request))
    }

    fn perform(&mut self, step: &Step) -> Result<()> {
        // `now` in a statement's text or parameters must be the transaction's time already.
        let reads_input = matches!(step, Step::Request(Request::Parse { .. } | Request::Bind(_)));
        if reads_input || step.runs_statement() {
            self.session.block.started_at.get_or_insert(self.session.request_timestamp);
        }
        if reads_input {
            self.session.follow_catalog()?;
        }
        self.session.block.in_batch = matches!(step, Step::Statement { alone: false, .. });
        self.pipeline.ends_query = None;
        match step {
            Step::Request(request) => self.answer(request)?,
            Step::Statement { statement, instance, last, .. } => {
                self.run_statement(statement, instance.as_ref(), *last)?
            }
        }
        self.flush_if_full()
    }

    fn answer(&mut self, request: &Request) -> Result<()> {
        match request {
            Request::Query(text) => self.query(text)?,
            Request::Parse { name, text, type_oids } => self.parse(name, text, type_oids)?,
            Request::Bind(bind) => self.bind(bind)?,
            Request::Describe(Target::Statement, name) => self.describe_statement(name)?,
            Request::Describe(Target::Portal, name) => self.describe_portal(name)?,
            Request::Execute { portal, limit } => self.execute(portal, *limit)?,
            Request::Close(target, name) => {
                match target {
                    Target::Statement => self.session.prepared.remove(name),
                    Target::Portal => self.session.portals.remove(name),
                }
                self.send(Response::Closed);
            }
            Request::Flush => self.flush_due = true,
            Request::Sync => {
                self.session.commit_implicit()?;
                self.ready();
            }
            Request::Invalid { error, .. } => return Err(error.clone()),
            // A client goes on sending these until it notices that its `COPY` has failed.
            Request::CopyData(_) | Request::CopyDone | Request::CopyFail(_) => {}
            Request::Terminate => {}
        }
        Ok(())
    }

    fn query(&mut self, text: &str) -> Result<()> {
        if self.is_replication {
            self.exported = None;
            if let Some(command) = freshet_syntax::replication::parse(text)? {
                return self.replicate(command, text);
            }
        }
        self.session.prepared.remove("");
        self.session.portals.remove("");
        if let Some((statement, instance)) = self.session.instance_of(text) {
            let step =
                Step::Statement { statement, instance: Some(instance), alone: true, last: true };
            self.pipeline.pending.push_back(step);
            return Ok(());
        }
        let statements = freshet_syntax::parse(text)?;
        let count = statements.len();
        if count == 0 {
            self.session.commit_implicit()?;
            self.send(Response::EmptyQuery);
            self.ready();
        }
        let steps = statements.into_iter().enumerate().map(|(index, statement)| Step::Statement {
            statement,
            instance: None,
            alone: count == 1,
            last: index + 1 == count,
        });
        self.pipeline.pending.extend(steps);
        Ok(())
    }

    /// Runs one statement of a simple query to its end.
    fn run_statement(
        &mut self,
        statement: &Statement,
        instance: Option<&Instance>,
        is_last: bool,
    ) -> Result<()> {
        self.pipeline.ends_query = Some(is_last);
        self.show_running(statement);
        let start = Instant::now();
        let (columns, outcome) = match instance {
            Some(instance) => self.session.start_instance(instance, &mut self.pipeline)?,
            None => self.session.start(statement, &mut self.pipeline)?,
        };
        let (columns, mut formats) = (columns.as_deref().unwrap_or_default(), None);
        if let Some(SessionCommand::Fetch { cursor, .. }) = statement.session_command() {
            formats = Some(Rc::clone(&self.session.portals.find(cursor, "cursor")?.formats));
        }
        let formats = formats.as_deref().unwrap_or_default();
        if matches!(outcome, Outcome::Rows(..)) {
            self.send(Response::Columns(columns, formats));
        }
        let (tag, _) = self.finish(outcome, columns, formats, None)?;
        self.note_run(statement, start, &tag);
        if is_last {
            self.session.commit_implicit()?;
        }
        self.send(Response::Complete(&tag));
        if is_last {
            self.ready();
        }
        Ok(())
    }

    /// Retries or reports a failed step. Returns the error if the session cannot go on.
    fn recover(&mut self, step: Step, error: Error) -> Result<()> {
        if self.session.interrupt.is_fatal() {
            return Err(error);
        }
        self.send_notices();
        self.session.effects.take_pending();
        let is_conflict = error.state == SqlState::SERIALIZATION_FAILURE;
        if is_conflict {
            self.session.coordinator.statistics.note_conflict();
        }
        if (is_conflict || error.state == SqlState::DEADLOCK_DETECTED)
            && self.pipeline.can_replay()
            && self.session.attempt.take().is_some_and(|attempt| attempt.restart(&mut self.session))
        {
            self.pipeline.replay(step);
            return Ok(());
        }
        if error.state == SqlState::INTERNAL_ERROR {
            tracing::error!(%error, "a statement failed");
        }
        self.session.interrupt.clear_cancel();
        let error = self.session.without_secrets(error);
        self.session.abort();
        self.send(Response::Report(Severity::Error, &error));
        // A retry may have queued steps that lie beyond the failure, its `Sync` among them.
        if step.awaits_ready() {
            self.pipeline.pending.clear();
            self.ready();
        } else {
            self.skipping_to_sync = true;
            self.flush_due = true;
        }
        Ok(())
    }
}
