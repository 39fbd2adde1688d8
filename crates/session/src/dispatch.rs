//! Starting each kind of statement.

use std::borrow::Cow;
use std::rc::Rc;

use freshet_bind::{Bound, Command};
use freshet_catalog::Operation;
use freshet_expr::{CastContext, Context, Literal, Scalar};
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{Arena, Datum, Error, Result, Row, SqlState, Time, Type, bail, codec, error};
use freshet_syntax::Statement;
use freshet_syntax::tree::{SessionCommand, Upkeep};

use crate::block::outside_block;
use crate::client::{Response, Severity};
use crate::cursor::Cursor;
use crate::explain::explained;
use crate::prepared::Prepared;
use crate::session::Session;
use crate::settings::Scope;
use crate::stream::Stream;
use crate::subscription::Subscription;
use crate::transaction::Surroundings;

pub enum Outcome {
    /// With the command tag.
    Done(Cow<'static, str>),
    Rows(Stream, Tag),
}

/// The command tag of a statement that returns rows.
#[derive(Clone, Copy)]
pub enum Tag {
    Plain(&'static str),
    Counted(&'static str),
}

impl Tag {
    pub fn with_count(self, count: u64) -> Cow<'static, str> {
        match self {
            Tag::Plain(tag) => tag.into(),
            Tag::Counted(tag) => format!("{tag} {count}").into(),
        }
    }
}

impl Session<'_> {
    /// Runs one statement of a simple query to its end, and returns its tag.
    pub fn run_statement(&mut self, statement: &Statement) -> Result<Cow<'static, str>> {
        self.show_running(statement);
        self.block.admit(statement.session_command())?;
        let mut formats = Rc::default();
        let (columns, outcome) = match statement.session_command() {
            Some(command) => {
                if let SessionCommand::Fetch { cursor, .. } = command {
                    formats = self.portals.formats(cursor);
                }
                (self.session_command_columns(command), self.start_session_command(command)?)
            }
            None => {
                self.take_snapshot()?;
                let bound = self.bind(statement, None)?;
                let columns = self.bound_columns(&bound)?;
                self.announce(&bound)?;
                (columns, self.start(bound.command, &[])?)
            }
        };
        let tag = match outcome {
            Outcome::Done(tag) => tag,
            Outcome::Rows(mut stream, tag) => {
                let columns = columns.unwrap_or_default();
                self.client.send(Response::Columns(&columns, &formats));
                tag.with_count(self.send_rows(&mut stream, &columns, &formats, None)?)
            }
        };
        self.apply_effects()?;
        Ok(tag)
    }

    pub fn start_prepared(
        &mut self,
        prepared: &Prepared,
        parameters: &[Literal],
    ) -> Result<Outcome> {
        prepared.statement.iter().for_each(|statement| self.show_running(statement));
        if let Some(command) = prepared.session_command() {
            return self.start_session_command(command);
        }
        let planned = self.rebind(prepared)?;
        self.announce(&planned.bound)?;
        match self.start_keyed(&planned, parameters)? {
            Some(outcome) => Ok(outcome),
            None => self.start(planned.bound.command.clone(), parameters),
        }
    }

    /// Tells the transaction what the statement has read, and the client what it should know. Then
    /// waits until the statement can run.
    fn announce(&mut self, bound: &Bound) -> Result<()> {
        self.block.open()?.note_catalog_reads(&bound.reads);
        for notice in &bound.notices {
            let warns = notice.state == SqlState::WARNING;
            self.notify(if warns { Severity::Warning } else { Severity::Notice }, notice);
        }
        if let Command::Load(load) = &bound.command {
            self.await_other_loads(load)?;
        }
        self.await_sources(bound)
    }

    fn start(&mut self, command: Command, parameters: &[Literal]) -> Result<Outcome> {
        self.interrupt.check()?;
        let surroundings = &self.surroundings()?;
        let done = |tag: &'static str| Ok(Outcome::Done(tag.into()));
        self.block.has_read = self.block.has_read || reads_rows(&command);
        match command {
            Command::Session(command) => self.start_session_command(&command),
            Command::Select { relation, as_of, tag } => {
                if self.is_last_statement()? {
                    self.block.open()?.release_unneeded_history();
                }
                let context = &*surroundings.context;
                let as_of = as_of.map(|time| evaluate_time(time, parameters, context));
                let rows = self.read(relation, parameters, as_of.transpose()?, surroundings)?;
                let tag = if tag == "SELECT" { Tag::Counted(tag) } else { Tag::Plain(tag) };
                Ok(Outcome::Rows(Stream::query(rows), tag))
            }
            Command::Write(write) => self.write(write, None, parameters, surroundings),
            Command::SelectAfter { with, relation } => {
                self.select_after(with, relation, parameters, surroundings)
            }
            Command::CreateTableAs { operations, fill } => {
                self.create_table_as(operations, fill, parameters, surroundings)
            }
            Command::Truncate { tables, restarts } => {
                self.truncate(&tables, restarts, surroundings)?;
                done("TRUNCATE TABLE")
            }
            Command::SetConstraints { named, deferred } => {
                self.warn_outside_block("SET CONSTRAINTS");
                self.block.open()?.set_constraints(named.as_deref(), deferred, surroundings)?;
                done("SET CONSTRAINTS")
            }
            Command::Ddl { operations, tag } => {
                self.define(operations, tag, surroundings)?;
                done(tag)
            }
            Command::Alter { steps, tag } => self.alter(steps, tag).and_then(|()| done(tag)),
            Command::Migrate { steps, report } => {
                self.alter(steps, "ALTER SYSTEM")?;
                Ok(Outcome::Rows(Stream::of(report), Tag::Plain("ALTER SYSTEM")))
            }
            Command::Subscribe(subscribe) => {
                let settings = Rc::clone(self.settings.current());
                let transaction = self.block.open()?;
                let subscription = Subscription::start(
                    transaction,
                    subscribe,
                    parameters,
                    surroundings,
                    &settings,
                )?;
                // Nothing else has used the snapshot, which would hold back history for as long.
                if self.is_first_step() && !self.in_block() {
                    self.block.transaction = None;
                }
                Ok(Outcome::Rows(Stream::subscription(subscription), Tag::Counted("SELECT")))
            }
            Command::CopyFrom(copy) => {
                self.check_may_change(&copy.table, "COPY FROM")?;
                let count = self.copy_from(&copy, surroundings)?;
                Ok(Outcome::Done(Tag::Counted("COPY").with_count(count)))
            }
            Command::CopyTo { query, columns, options } => {
                let mut stream = self.start_query(*query, parameters)?;
                let count = self.copy_to(&mut stream, &columns, &options)?;
                Ok(Outcome::Done(Tag::Counted("COPY").with_count(count)))
            }
            Command::List(location) => {
                Ok(Outcome::Rows(Stream::of(self.list(&location)?), Tag::Counted("LIST")))
            }
            Command::Load(load) => {
                Ok(Outcome::Rows(Stream::of(self.load(&load, surroundings)?), Tag::Counted("COPY")))
            }
            Command::Unload(unload) => {
                let rows = self.read(unload.rows.clone(), parameters, None, surroundings)?;
                Ok(Outcome::Rows(
                    Stream::of(vec![self.unload(&unload, rows)?]),
                    Tag::Counted("COPY"),
                ))
            }
            Command::Declare { name, query, columns, options } => {
                if !self.in_block() && !options.is_held {
                    return Err(outside_block("DECLARE CURSOR"));
                }
                let stream = self.start_query(*query, parameters)?;
                let cursor = Cursor::declared(stream, options.scroll, surroundings.memory_limit);
                self.portals.declare(&name, &columns, options, cursor)?;
                done("DECLARE CURSOR")
            }
            Command::Backup(name) => {
                self.refuse_in_block("BACKUP")?;
                // It reads nothing, and would hold back history.
                self.block.transaction.take_if(|transaction| !transaction.has_written());
                let (folder, time) = self.coordinator.back_up(&name, &self.interrupt)?;
                let row =
                    Row::pack([Datum::Text(&folder.to_string_lossy()), Datum::Int(time as i64)]);
                Ok(Outcome::Rows(Stream::of(vec![row]), Tag::Plain("BACKUP")))
            }
            Command::Lock(collections) => {
                if !self.in_block() {
                    return Err(outside_block("LOCK TABLE"));
                }
                self.block.open()?.lock(&collections);
                done("LOCK TABLE")
            }
            Command::Upkeep(Upkeep::Vacuum) => self.refuse_in_block("VACUUM").and(done("VACUUM")),
            Command::Upkeep(Upkeep::Analyze) => done("ANALYZE"),
            Command::Upkeep(Upkeep::Checkpoint) => done("CHECKPOINT"),
            Command::Explain { relation, as_json } => {
                Ok(explained(&self.explain(relation, parameters, surroundings)?, as_json))
            }
            Command::ExplainPlan { explanation, measured: None, as_json } => {
                Ok(explained(&explanation, as_json))
            }
            Command::ExplainPlan { explanation, measured: Some(object), as_json } => {
                Ok(explained(&self.analyze(explanation, &object)?, as_json))
            }
            Command::Prepare { name, parameters, statement } => {
                self.prepare(&name, Some(*statement), parameters)?;
                done("PREPARE")
            }
            Command::Execute { name, arguments } => {
                let prepared = self.find_prepared(&name)?;
                if prepared.is_execute() {
                    return Err(Error::unsupported("EXECUTE of an EXECUTE statement"));
                }
                let context = &*surroundings.context;
                let values = evaluate_arguments(&name, &prepared, arguments, parameters, context)?;
                self.start_prepared(&prepared, &values)
            }
        }
    }

    fn start_query(&mut self, query: Command, parameters: &[Literal]) -> Result<Stream> {
        match self.start(query, parameters)? {
            Outcome::Rows(stream, _) => Ok(stream),
            Outcome::Done(tag) => Err(Error::internal(format!("{tag} returned no rows"))),
        }
    }

    fn start_session_command(&mut self, command: &SessionCommand) -> Result<Outcome> {
        let tag = match command {
            SessionCommand::Begin { modes, tag } => self.begin(modes).map(|()| *tag)?,
            SessionCommand::Commit { chain } => self.end(true, *chain)?,
            SessionCommand::Rollback { chain } => self.end(false, *chain)?,
            SessionCommand::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            SessionCommand::Release(name) => self.release(name).map(|()| "RELEASE")?,
            SessionCommand::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            SessionCommand::SetTransaction { modes, session } => {
                if !session {
                    self.warn_outside_block("SET TRANSACTION");
                }
                self.set_modes(modes, if *session { "default_" } else { "" })?;
                "SET"
            }
            SessionCommand::Set { name, values, local } => {
                if *local {
                    self.warn_outside_block("SET LOCAL");
                }
                self.set_list(name, values, if *local { Scope::Local } else { Scope::Session })?;
                "SET"
            }
            SessionCommand::Reset(Some(name)) => {
                self.set(name, None, Scope::Session).map(|()| "RESET")?
            }
            SessionCommand::Reset(None) => {
                self.settings.reset_all(&self.catalog())?;
                "RESET"
            }
            SessionCommand::Show(name) => {
                let rows = self.settings.current().show(name.as_deref())?;
                return Ok(Outcome::Rows(Stream::of(rows), Tag::Plain("SHOW")));
            }
            SessionCommand::Close(Some(name)) => {
                self.portals.close_cursor(name).map(|()| "CLOSE CURSOR")?
            }
            SessionCommand::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            SessionCommand::Deallocate(Some(name)) => {
                self.find_prepared(name)?;
                self.prepared.remove(name);
                "DEALLOCATE"
            }
            SessionCommand::Deallocate(None) => {
                self.deallocate_all();
                "DEALLOCATE ALL"
            }
            SessionCommand::Discard(what) => self.discard(*what)?,
            SessionCommand::Unlisten => "UNLISTEN",
            SessionCommand::Fetch { cursor, motion, timeout, skip } => {
                return self.fetch(cursor, *motion, *timeout, *skip);
            }
        };
        Ok(Outcome::Done(tag.into()))
    }

    pub fn deallocate_all(&mut self) {
        self.prepared.retain(|name, _| name.is_empty());
    }

    fn warn_outside_block(&mut self, statement: &str) {
        if !self.in_block() {
            self.notify(Severity::Warning, &outside_block(statement));
        }
    }

    pub fn check_writable(&self, statement: &str) -> Result<()> {
        if self.settings.current().is_read_only() {
            bail!(
                READ_ONLY_SQL_TRANSACTION,
                "cannot execute {statement} in a read-only transaction"
            );
        }
        Ok(())
    }

    fn read(
        &mut self,
        mut relation: Relation,
        parameters: &[Literal],
        as_of: Option<Time>,
        surroundings: &Surroundings,
    ) -> Result<Rows> {
        if !parameters.is_empty() {
            relation.bind_parameters(parameters);
        }
        let transaction = self.block.open()?;
        let relation = transaction.optimize(relation, surroundings)?;
        transaction.query(relation, as_of, surroundings)
    }

    pub fn define(
        &mut self,
        operations: Vec<Operation>,
        statement: &str,
        surroundings: &Surroundings,
    ) -> Result<()> {
        self.check_writable(statement)?;
        self.has_run_ddl = true;
        let transaction = self.block.open()?;
        self.sequences
            .creating(operations, |operations| transaction.alter_catalog(operations, surroundings))
    }
}

fn reads_rows(command: &Command) -> bool {
    match command {
        Command::Select { relation, .. } => !relation.collections().is_empty(),
        Command::Lock(collections) => !collections.is_empty(),
        Command::Session(_) | Command::Prepare { .. } | Command::Execute { .. } => false,
        _ => true,
    }
}

pub fn substitute(scalar: &mut Scalar, parameters: &[Literal]) {
    scalar.visit_mut(&mut |node| {
        if let Scalar::Parameter(index) = node
            && let Some(value) = parameters.get(*index)
        {
            *node = Scalar::Literal(value.clone());
        }
    });
}

pub fn evaluate_time(
    mut time: Scalar,
    parameters: &[Literal],
    context: &dyn Context,
) -> Result<Time> {
    substitute(&mut time, parameters);
    match time.eval(&[], &Arena::new(), context)? {
        Datum::Int(time) => Ok(time.max(0) as Time),
        _ => bail!(NULL_VALUE_NOT_ALLOWED, "a time must not be null"),
    }
}

/// The arguments of `EXECUTE`, as the parameters of the statement that it names.
fn evaluate_arguments(
    name: &str,
    prepared: &Prepared,
    arguments: Vec<(Scalar, Type)>,
    parameters: &[Literal],
    context: &dyn Context,
) -> Result<Vec<Literal>> {
    let (expected, given) = (prepared.parameters.len(), arguments.len());
    // As in PostgreSQL, a statement without parameters ignores any arguments.
    if expected != given && expected > 0 {
        let message = format!("wrong number of parameters for prepared statement \"{name}\"");
        return Err(Error::new(SqlState::SYNTAX_ERROR, message)
            .with_detail(format!("Expected {expected} parameters but got {given}.")));
    }
    let arena = Arena::new();
    let mut values = Vec::new();
    for ((mut argument, from), to) in arguments.into_iter().zip(&prepared.parameters) {
        substitute(&mut argument, parameters);
        if from != Type::Unknown {
            let cast = freshet_expr::cast(argument, &from, to, -1, CastContext::Assignment);
            argument = cast.ok_or_else(|| {
                let number = values.len() + 1;
                error!(
                    DATATYPE_MISMATCH,
                    "parameter ${number} of type {from} cannot be coerced to the expected type {to}"
                )
                .with_hint("You will need to rewrite or cast the expression.")
            })?;
        }
        let value = match argument.eval(&[], &arena, context)? {
            Datum::Text(text) if from == Type::Unknown => {
                codec::parse_text(text, to, &context, &arena)?
            }
            value => value,
        };
        values.push(Literal::new(value, to.clone()));
    }
    Ok(values)
}
