//! Starting each kind of statement.
//!
//! [`Session::start`] and [`Session::start_prepared`] hold all that a statement does before its first
//! row goes out: binding, waiting and writing. So one that is undone can be started again.

use std::rc::Rc;

use freshet_bind::{Command, WriteKind};
use freshet_expr::{Literal, Scalar};
use freshet_repr::{Datum, Error, Result, Row, SqlState, Type};
use freshet_syntax::Statement;
use freshet_syntax::tree::{Discard, Motion, SessionCommand, Upkeep};
use freshet_table::Workspace;

use crate::attempt::Attempt;
use crate::client::{Severity, Status};
use crate::cursor::Cursor;
use crate::executor::{Executor, Outcome, Tag, evaluate_arguments};
use crate::generic_plan::GenericPlan;
use crate::load::stages;
use crate::prepared::{Columns, Planned, Prepared, bound_columns, session_command_columns};
use crate::reuse::Reusable;
use crate::session::{Notices, Session};
use crate::settings::{Scope, joined};
use crate::sources::await_sources;
use crate::stream::{Stream, repeat_rows};
use crate::table_locks::Effect;
use crate::transaction::SessionContext;
use crate::write::Writing;

/// All that a running statement asks of whoever has started it.
pub trait Caller {
    /// Whether an implicit transaction is known to end with this statement.
    fn is_last_statement(&mut self) -> Result<bool>;

    /// Passes notices on without waiting for the statement's end.
    fn flush_notices(&mut self, notices: &mut Notices) -> Result<()>;
}

/// What a statement has to do with the rows of relations.
#[derive(PartialEq, Eq)]
pub enum Access {
    None,
    /// It depends on them, so the snapshot must stay where it is.
    Depends,
    /// It also runs a query, whose sources must have their contents.
    Evaluates,
}

pub fn access(command: &Command) -> Access {
    match command {
        Command::Prepare { .. }
        | Command::Execute { .. }
        | Command::Lock { .. }
        | Command::Do(_)
        | Command::Call { .. }
        | Command::Notification(_) => Access::None,
        Command::Select { relation, .. } if relation.collections().is_empty() => Access::None,
        Command::Explain { command, options } if options.analyzes => access(command),
        Command::Select { tag: "SELECT", .. }
        | Command::Write(_)
        | Command::SelectAfter { .. }
        | Command::CreateTableAs { .. }
        | Command::Subscribe(_)
        | Command::CopyTo { .. }
        | Command::Unload(_)
        | Command::Declare { .. } => Access::Evaluates,
        Command::Select { .. }
        | Command::Truncate { .. }
        | Command::SetConstraints { .. }
        | Command::Ddl { .. }
        | Command::Migrate { .. }
        | Command::CopyFrom(_)
        | Command::List(_)
        | Command::Load(_)
        | Command::Backup(_)
        | Command::Upkeep { .. }
        | Command::Explain { .. }
        | Command::ExplainPlan { .. } => Access::Depends,
    }
}

impl Session {
    pub fn start(
        &mut self,
        statement: &Statement,
        caller: &mut dyn Caller,
    ) -> Result<(Columns, Outcome)> {
        self.block.admit(statement.session_command())?;
        if let Some(command) = statement.session_command() {
            let columns = session_command_columns(command, &self.portals);
            return Ok((columns, self.start_session_command(command, caller)?));
        }
        self.take_snapshot()?;
        let (bind, mut columns) =
            (|this: &Session| Ok(Planned::new(this.bind(statement, None)?, statement, this)), None);
        let outcome = self.run_restarting(bind, |this, planned, session_context| {
            columns = bound_columns(&planned.bound, this)?;
            // A change by key conflicts with less, which must not depend on how it was sent.
            if matches!(&planned.bound.command, Command::Write(it) if it.kind != WriteKind::Insert)
            {
                return this.start_planned(&planned, &[], session_context, caller);
            }
            let command = Rc::try_unwrap(planned)
                .map_or_else(|it| it.bound.command.clone(), |it| it.bound.command);
            this.start_command(command, &[], session_context, caller)
        })?;
        Ok((columns, outcome))
    }

    /// Any but a session command needs its snapshot first.
    pub fn start_prepared(
        &mut self,
        prepared: &Prepared,
        parameters: &[Literal],
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
        if let Some(command) = prepared.session_command() {
            return self.start_session_command(command, caller);
        }
        self.run_restarting(
            |this| prepared.revalidate(this),
            |this, planned, context| this.start_planned(&planned, parameters, context, caller),
        )
    }

    pub fn start_planned(
        &mut self,
        planned: &Planned,
        parameters: &[Literal],
        session_context: &SessionContext,
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
        let direct = self.executor(parameters, session_context)?.start_direct(planned);
        self.block.has_read |= matches!(planned.direct.get(), Some(Some(_)));
        let command = || (planned.bound.command.clone(), &planned.generic);
        direct?.map_or_else(|| self.dispatch(command(), parameters, session_context, caller), Ok)
    }

    pub fn executor<'a, 's>(
        &'s mut self,
        parameters: &'a [Literal],
        session_context: &'a SessionContext,
    ) -> Result<Executor<'a, 's>> {
        let (transaction, settings) = (self.block.open()?, self.settings.current());
        Ok(Executor { transaction, settings, parameters, session_context })
    }

    pub fn workspace<'a>(&'a mut self, context: &'a SessionContext) -> Result<Workspace<'a>> {
        Ok(self.block.open()?.workspace(context))
    }

    /// Tells the transaction what the statement has read, and the client what it should know. Then
    /// waits until the statement can run, which may move the snapshot.
    pub fn announce(&mut self, Planned { bound, locks, .. }: &Planned) -> Result<SessionContext> {
        self.block.open()?.note_catalog_reads(&bound.reads, locks.effect == Effect::Defines);
        for notice in &bound.notices {
            let warns = notice.state == SqlState::WARNING;
            let severity = if warns { Severity::Warning } else { Severity::Notice };
            self.notices.push(severity, notice.clone(), self.settings.current());
        }
        if let Command::Load(load) = &bound.command {
            let session_context = &self.session_context();
            self.executor(&[], session_context)?.await_other_loads(load)?;
            self.apply_effects()?;
        }
        let settings = self.settings.current();
        await_sources(bound, &mut self.block, settings, &mut self.notices, &self.interrupt)?;
        self.interrupt.check().map(|()| self.calling_context(locks.calls))
    }

    pub fn start_command(
        &mut self,
        command: Command,
        parameters: &[Literal],
        session_context: &SessionContext,
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
        self.dispatch((command, &GenericPlan::default()), parameters, session_context, caller)
    }

    fn dispatch(
        &mut self,
        (command, generic): (Command, &GenericPlan),
        parameters: &[Literal],
        session_context: &SessionContext,
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
        let done = |tag: &'static str| Outcome::Done(tag.into());
        self.block.has_read = self.block.has_read || access(&command) != Access::None;
        let is_implicit = self.block.status == Status::Idle;
        let has_locked = self.block.has_locked;
        let (transaction, settings) = (self.block.open()?, &**self.settings.current());
        let executor = Executor { transaction, settings, parameters, session_context };
        Ok(match command {
            Command::Select { relation, as_of, .. } if session_context.calls.are_volatile() => {
                let before = executor.transaction.reading_copy();
                let rows = self.lend(Some(before), |understudy| {
                    let executor = understudy.executor(parameters, session_context)?;
                    executor
                        .transaction
                        .run_to_end(executor.query_with(relation, as_of, generic)?, session_context)
                });
                Outcome::Rows(Stream::query(rows?), Tag::Counted("SELECT"))
            }
            Command::Select { relation, as_of, tag } => {
                let mut ready = None;
                if is_implicit
                    && !has_locked
                    && !session_context.calls.are_any()
                    && caller.is_last_statement()?
                {
                    let staleness = settings.max_staleness.filter(|_| as_of.is_none());
                    ready = staleness.and_then(|it| executor.transaction.ready_time(&relation, it));
                    executor.transaction.release_unneeded_history();
                }
                let as_of = as_of.or(ready.as_ref().map(|(time, _)| Scalar::int8(*time as i64)));
                let tag = if tag == "SELECT" { Tag::Counted(tag) } else { Tag::Plain(tag) };
                Outcome::Rows(Stream::query(executor.query_with(relation, as_of, generic)?), tag)
            }
            Command::Write(write) => {
                self.write(Writing::Write(write), parameters, session_context)?
            }
            Command::SelectAfter { with, relation } => {
                self.write(Writing::SelectAfter(with, relation), parameters, session_context)?
            }
            Command::CreateTableAs { operations, fill } => {
                self.define(operations, "CREATE TABLE AS", session_context)?;
                self.write(Writing::Fill(fill), parameters, session_context)?
            }
            Command::Truncate { tables, restarts } => self
                .truncate(&tables, restarts, session_context)
                .map(|()| done("TRUNCATE TABLE"))?,
            Command::Do(text) => self.run_block(&text)?,
            Command::Call { function, arguments, .. } => {
                self.call_procedure(&function, arguments, parameters)?
            }
            Command::Notification(notification) => {
                done(executor.transaction.agenda_mut().add(notification)?)
            }
            Command::SetConstraints { named, deferred } => {
                self.warn_outside_block("SET CONSTRAINTS");
                self.workspace(session_context)?.set_constraints(named.as_deref(), deferred)?;
                self.fire_undeferred()?;
                done("SET CONSTRAINTS")
            }
            Command::Ddl { steps, tag } => {
                self.alter(steps, &tag)?;
                Outcome::Done(tag.into())
            }
            Command::Migrate { steps, report } => {
                self.alter(steps, "ALTER SYSTEM")?;
                Outcome::of(report, Tag::Plain("ALTER SYSTEM"))
            }
            Command::Subscribe(subscribe) => {
                let subscription = executor.subscribe(subscribe)?;
                // Nothing else has used the snapshot, which would hold back history for as long.
                if !self.block.is_snapshot_shared && !self.block.in_block() {
                    self.block.transaction = None;
                }
                Outcome::Rows(Stream::subscription(subscription), Tag::Counted("SELECT"))
            }
            Command::CopyFrom(copy) => {
                executor.check_may_change(&copy.table, "COPY FROM")?;
                executor.transaction.workspace(session_context).prepare_load(&copy.table)?;
                Outcome::CopyIn(Box::new(copy))
            }
            Command::CopyTo { query, columns, options } => {
                let query = self.start_command(*query, parameters, session_context, caller)?;
                Outcome::CopyOut(query.into_stream()?, columns, Box::new(options))
            }
            Command::List(location) => {
                let rows = stages(&self.coordinator, &self.interrupt).list(&location)?;
                Outcome::of(rows, Tag::Counted("LIST"))
            }
            Command::Load(load) => {
                executor.transaction.workspace(session_context).prepare_load(&load.table)?;
                // With precedence, other writers would wait for the client.
                let has_precedence = self.attempt.as_ref().and_then(Attempt::precedence).is_some();
                let caller = (!has_precedence).then_some(caller);
                let report = executor.load(&load, self.process_id, &mut self.notices, caller)?;
                Outcome::of(report, Tag::Counted("COPY"))
            }
            Command::Unload(unload) => {
                let rows = repeat_rows(executor.query(unload.rows.clone(), None)?);
                let text = self.text_context(unload.columns.iter().map(|column| &column.ty));
                let stages = stages(&self.coordinator, &self.interrupt);
                let row = stages.unload(&unload, rows, &*text, self.coordinator.new_stamp())?;
                // A retry would write a second file.
                self.attempt = None;
                Outcome::of(vec![row], Tag::Counted("COPY"))
            }

            Command::Declare { name, text, query, columns, options, tables } => {
                if !options.is_held {
                    self.block.require_block("DECLARE CURSOR")?;
                }
                let query = self.start_command(*query, parameters, session_context, caller)?;
                let cursor = Cursor::declared(
                    query.into_stream()?,
                    options.scroll,
                    session_context.memory_limit,
                );
                cursor.borrow_mut().keep_keys(columns.len(), tables);
                self.portals.declare((&name, text), &columns, options, cursor)?;
                done("DECLARE CURSOR")
            }
            Command::Backup(name) => {
                self.block.refuse_block("BACKUP")?;
                // It reads nothing, and would hold back history.
                self.block.transaction.take_if(|transaction| !transaction.has_written());
                let (folder, time) = self.coordinator.back_up(&name, &self.interrupt)?;
                let row =
                    Row::pack([Datum::Text(&folder.to_string_lossy()), Datum::Int(time as i64)]);
                Outcome::of(vec![row], Tag::Plain("BACKUP"))
            }
            Command::Lock { .. } => done("LOCK TABLE"),
            Command::Upkeep { kind, analyzed } => {
                if kind == Upkeep::Vacuum {
                    self.block.refuse_block("VACUUM")?;
                }
                let snapshot = self.block.open()?.snapshot();
                analyzed.into_iter().try_for_each(|id| snapshot.analyze(id, &self.interrupt))?;
                done(match kind {
                    Upkeep::Vacuum => "VACUUM",
                    Upkeep::Analyze => "ANALYZE",
                    Upkeep::Checkpoint => "CHECKPOINT",
                })
            }
            Command::Explain { command, options } => {
                let explanation =
                    self.explain(*command, options, (parameters, session_context), caller)?;
                Outcome::explained(&explanation, options.format)
            }
            Command::ExplainPlan { explanation, measured, format } => {
                Outcome::explained(&executor.analyze(explanation, measured.as_deref())?, format)
            }
            Command::Prepare { name, parameters, statement } => {
                let prepared = Prepared::new(Some(*statement), parameters, self)?;
                self.prepared.insert(&name, prepared, true).map(|()| done("PREPARE"))?
            }
            Command::Execute { name, arguments } => {
                let (prepared, values) =
                    self.to_execute(&name, arguments, parameters, session_context)?;
                self.start_prepared(&prepared, &values, caller)?
            }
        })
    }

    /// The statement that `EXECUTE` names, with its parameters.
    pub fn to_execute(
        &self,
        name: &str,
        arguments: Vec<(Scalar, Type)>,
        parameters: &[Literal],
        session_context: &SessionContext,
    ) -> Result<(Rc<Prepared>, Vec<Literal>)> {
        let prepared = self.prepared.find(name)?;
        if prepared.is_execute() {
            return Err(Error::unsupported("EXECUTE of an EXECUTE statement"));
        }
        let (types, context) = (prepared.parameter_types(self)?, &*session_context.context);
        let values = evaluate_arguments(name, &types, arguments, parameters, context)?;
        Ok((Rc::clone(&prepared), values))
    }

    pub fn start_session_command(
        &mut self,
        command: &SessionCommand,
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
        let tag = match command {
            SessionCommand::Begin { modes, tag } => self.begin(modes).map(|()| *tag)?,
            SessionCommand::Commit { chain } => self.end(true, *chain)?,
            SessionCommand::Rollback { chain } => self.end(false, *chain)?,
            SessionCommand::Savepoint(name) => {
                self.block.require_begin("SAVEPOINT")?;
                self.savepoint(name);
                "SAVEPOINT"
            }
            SessionCommand::Release(name) => {
                self.block.require_begin("RELEASE SAVEPOINT")?;
                self.release(self.block.find_savepoint(name)?);
                "RELEASE"
            }
            SessionCommand::RollbackTo(name) => {
                self.block.require_begin("ROLLBACK TO SAVEPOINT")?;
                self.return_to(self.block.find_savepoint(name)?);
                self.block.status = Status::InBlock;
                "ROLLBACK"
            }
            SessionCommand::ImportSnapshot(name) => {
                self.check_may_import("SET TRANSACTION SNAPSHOT")?;
                self.adopt_snapshot(self.coordinator.import_snapshot(name, self.database)?);
                "SET"
            }
            SessionCommand::SetTransaction { modes, session } => {
                if !session {
                    self.warn_outside_block("SET TRANSACTION");
                }
                let prefix = if *session { "default_" } else { "" };
                self.settings.set_modes(modes, prefix, &self.catalog(), &self.block)?;
                "SET"
            }
            SessionCommand::Set { name, values, local } => {
                if *local {
                    self.warn_outside_block("SET LOCAL");
                }
                let scope = if *local { Scope::Local } else { Scope::Session };
                self.set(name, joined(name, values)?.as_deref(), scope).map(|()| "SET")?
            }
            SessionCommand::Reset(Some(name)) => {
                self.set(name, None, Scope::Session).map(|()| "RESET")?
            }
            SessionCommand::Reset(None) => {
                self.settings.reset_all(&self.catalog()).map(|()| "RESET")?
            }
            SessionCommand::Show(name) => {
                let rows = self.settings.current().show(name.as_deref())?;
                return Ok(Outcome::of(rows, Tag::Plain("SHOW")));
            }
            SessionCommand::Close(Some(name)) => {
                self.portals.close_cursor(name).map(|()| "CLOSE CURSOR")?
            }
            SessionCommand::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            SessionCommand::Deallocate(Some(name)) => {
                self.prepared.find(name)?;
                self.prepared.remove(name);
                "DEALLOCATE"
            }
            SessionCommand::Deallocate(None) => {
                self.prepared.remove_named();
                "DEALLOCATE ALL"
            }
            SessionCommand::Discard(Discard::All) => self.discard_all().map(|()| "DISCARD ALL")?,
            SessionCommand::Discard(Discard::Plans) => {
                self.reusable = Reusable::default();
                self.effects.routines.forget();
                "DISCARD PLANS"
            }
            SessionCommand::Discard(Discard::Sequences) => {
                self.effects.sequences.discard();
                "DISCARD SEQUENCES"
            }
            SessionCommand::Discard(Discard::Temp) => {
                self.discard_temporary().map(|()| "DISCARD TEMP")?
            }

            SessionCommand::Fetch { cursor, motion, timeout, skip } => {
                let cursor = self.cursor(cursor, caller)?;
                let stream = if let Motion::Forward(count) = *motion {
                    Stream::fetch(cursor, count, *timeout)
                } else if *skip && matches!(motion, Motion::Relative(0)) {
                    // It needs no row, and so no cursor that can scroll.
                    Stream::of(Vec::from_iter(cursor.borrow().is_on_row().then(Row::default)))
                } else {
                    Stream::of(cursor.borrow_mut().jump(*motion, &self.interrupt)?)
                };
                let rows = |stream| Outcome::Rows(stream, Tag::Counted("FETCH"));
                return Ok(if *skip { Outcome::Skip(stream) } else { rows(stream) });
            }
        };
        Ok(Outcome::Done(tag.into()))
    }

    fn warn_outside_block(&mut self, statement: &str) {
        if let Err(warning) = self.block.require_block(statement) {
            self.warn(warning);
        }
    }

    /// With it, a pool makes a session as good as new.
    fn discard_all(&mut self) -> Result<()> {
        self.block.refuse_block("DISCARD ALL")?;
        self.portals.clear();
        self.prepared.remove_named();
        self.set("session_authorization", None, Scope::Session)?;
        self.set("role", None, Scope::Session)?;
        self.settings.reset_all(&self.catalog())?;
        self.effects.locks.borrow_mut().unlock_all();
        self.effects.listener.take();
        self.effects.sequences.discard();
        self.discard_temporary()
    }

    /// It is part of the transaction.
    fn discard_temporary(&mut self) -> Result<()> {
        let Some(schema) = self.temporary.id(&self.catalog()) else { return Ok(()) };
        self.take_snapshot()?;
        let session_context = &self.session_context();
        let transaction = self.block.open()?;
        transaction.alter_catalog(transaction.catalog().dropping(&[schema]), session_context)
    }
}
