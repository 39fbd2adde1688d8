//! Statements that write: their `WITH`, `ON CONFLICT` and `RETURNING`.
//!
//! In `WITH gone AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM gone`, the deletion runs first and
//! its rows are kept for the insertion. Both read the tables as they were before the statement, and
//! constraints are checked once, after both.

mod by_row;
mod recheck;
mod schedule;

use std::sync::Arc;

use freshet_bind::{ConflictUpdate, PerRow, ROW, Step, Write, WriteKind};
use freshet_catalog::load::CopyFrom;
use freshet_catalog::{Event, Object, Operation};
use freshet_expr::Literal;
use freshet_files::{Chunks, CopyDecoder};
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{Arena, CollectionId, Datum, Error, Result, Row, error};
use freshet_table::{Change, Recheck, RowAction, StatementChecks, Upsert, Written};

use self::by_row::ByRow;
use self::recheck::Rechecker;
use self::schedule::Schedule;
use crate::executor::{Executor, Outcome, Tag, substitute};
use crate::session::Session;
use crate::stream::{Stream, repeat_rows};
use crate::transaction::{SessionContext, Transaction};

/// What all plans of one statement read.
struct Inputs<'a> {
    parameters: &'a [Literal],
    session_context: &'a SessionContext,
    /// The transaction as it was before the statement, if a plan may start after a write.
    before: Option<Transaction>,
    /// The rows of the steps that have run.
    results: Vec<(CollectionId, Vec<Row>)>,
}

/// What stands in for the source of a write.
pub struct Found<'a> {
    pub rows: Rows,
    pub on_offer: Option<Recheck<'a>>,
}

/// What the writes of one statement share.
struct State<'a> {
    inputs: Inputs<'a>,
    checks: StatementChecks,
    /// The size of all rows that it keeps.
    bytes: usize,
}

/// How a statement gets at its tables: with the transaction alone, or [`ByRow`].
trait Access {
    fn read(&mut self, inputs: &Inputs<'_>, relation: Relation) -> Result<Rows>;

    /// Returns the number of rows, and those of `RETURNING`.
    fn apply(
        &mut self,
        state: &mut State<'_>,
        write: Write,
        found: Option<Found<'_>>,
        has_siblings: bool,
    ) -> Result<(u64, Option<Vec<Row>>)>;

    fn settle(&mut self, state: State<'_>) -> Result<()>;
}

/// One statement, while it runs.
struct Run<'a> {
    state: State<'a>,
    schedule: Schedule,
}

/// A statement with at least one write.
pub enum Writing {
    Write(Write),
    SelectAfter(Vec<(CollectionId, Step)>, Relation),
    /// The second half of `CREATE TABLE AS`.
    Fill(Write),
}

fn verb(kind: WriteKind) -> (&'static str, Tag) {
    match kind {
        WriteKind::Insert => ("INSERT", Tag::Counted("INSERT 0")),
        WriteKind::Update => ("UPDATE", Tag::Counted("UPDATE")),
        WriteKind::Delete => ("DELETE", Tag::Counted("DELETE")),
        WriteKind::Merge => ("MERGE", Tag::Counted("MERGE")),
    }
}

impl Session {
    pub fn write(
        &mut self,
        mut writing: Writing,
        parameters: &[Literal],
        session_context: &SessionContext,
    ) -> Result<Outcome> {
        let executor = self.executor(parameters, session_context)?;
        if !session_context.calls.is_by_row() {
            return executor.write(writing, None);
        }
        let run = executor.begin_run(&mut writing, true)?;
        run.perform(&mut ByRow::new(self), writing, None)
    }

    pub fn copy_from(
        &mut self,
        copy: &CopyFrom,
        chunks: Chunks<'_>,
        session_context: &SessionContext,
    ) -> Result<u64> {
        let executor = self.executor(&[], session_context)?;
        if !session_context.calls.is_by_row() {
            return executor.copy_from(copy, chunks);
        }
        let (mut state, mut access) = (executor.state(true), ByRow::new(self));
        let mut decoder = CopyDecoder::new(copy, chunks, &*session_context.context);
        let count = access.copy(&mut state, copy, &mut decoder).map_err(|it| decoder.locate(it))?;
        access.settle(state).map(|()| count)
    }

    pub fn truncate(
        &mut self,
        tables: &[Arc<Object>],
        restarts: Vec<Operation>,
        session_context: &SessionContext,
    ) -> Result<()> {
        let executor = self.executor(&[], session_context)?;
        tables.iter().try_for_each(|table| executor.check_may_change(table, "TRUNCATE TABLE"))?;
        let triggers = tables
            .iter()
            .map(|it| self.triggers((it, None), Event::Truncate, &[]))
            .collect::<Result<Vec<_>>>()?;
        triggers.iter().try_for_each(|it| self.fire_all(&it.before))?;
        self.block.open()?.alter_catalog(restarts, session_context)?;
        self.block.open()?.truncate(tables, session_context)?;
        triggers.iter().try_for_each(|it| self.fire_all(&it.after))
    }
}

impl<'a> Executor<'a, '_> {
    pub fn write(self, mut writing: Writing, found: Option<Found<'_>>) -> Result<Outcome> {
        self.begin_run(&mut writing, false)?.perform(self.transaction, writing, found)
    }

    fn copy_from(self, copy: &CopyFrom, chunks: Chunks<'_>) -> Result<u64> {
        let Executor { transaction, session_context, .. } = self;
        let mut decoder = CopyDecoder::new(copy, chunks, &*session_context.context);
        let (mut workspace, mut checks) =
            (transaction.workspace(session_context), Default::default());
        let action = RowAction::Insert(None);
        let change = Change {
            table: &copy.table,
            action,
            has_siblings: false,
            recheck: None,
            on_offer: None,
        };
        let count = workspace.change(change, &mut decoder, None, &mut checks);
        count.and_then(|it| workspace.settle(checks).map(|()| it)).map_err(|it| decoder.locate(it))
    }

    /// Even a read-only transaction may write to temporary tables.
    pub fn check_may_change(&self, table: &Object, statement: &str) -> Result<()> {
        let refusal = self.settings.check_writable(statement).err();
        refusal.filter(|_| !self.transaction.catalog().is_temporary(table)).map_or(Ok(()), Err)
    }

    fn state(&self, reads_later: bool) -> State<'a> {
        let before = reads_later.then(|| self.transaction.reading_copy());
        let inputs = Inputs {
            parameters: self.parameters,
            session_context: self.session_context,
            before,
            results: Vec::new(),
        };
        State { inputs, checks: StatementChecks::default(), bytes: 0 }
    }

    fn begin_run(&self, writing: &mut Writing, is_by_row: bool) -> Result<Run<'a>> {
        let (statement, schedule, reads_later) = match writing {
            Writing::Write(write) => {
                self.check_may_change(&write.table, verb(write.kind).0)?;
                (
                    verb(write.kind).0,
                    Schedule::new(std::mem::take(&mut write.with), Some(write)),
                    write.plans().count() > 1,
                )
            }
            Writing::SelectAfter(with, _) => {
                ("SELECT", Schedule::new(std::mem::take(with), None), true)
            }
            Writing::Fill(write) => {
                ("SELECT", Schedule::new(std::mem::take(&mut write.with), None), false)
            }
        };
        schedule.writes().try_for_each(|write| self.check_may_change(&write.table, statement))?;
        let mut state = self.state(reads_later || is_by_row || !schedule.is_empty());
        state.checks.has_several_writes = !schedule.is_empty();
        Ok(Run { state, schedule })
    }
}

impl Run<'_> {
    fn perform(
        mut self,
        access: &mut impl Access,
        writing: Writing,
        found: Option<Found<'_>>,
    ) -> Result<Outcome> {
        let outcome = match writing {
            Writing::Write(write) => {
                let tag = verb(write.kind).1;
                match self.write(access, write, found)? {
                    (_, Some(rows)) => Outcome::of(rows, tag),
                    (count, None) => Outcome::Done(tag.with_count(count)),
                }
            }
            Writing::Fill(write) => {
                Outcome::Done(Tag::Counted("SELECT").with_count(self.write(access, write, None)?.0))
            }
            Writing::SelectAfter(_, relation) => {
                let steps = self.schedule.needed_by([&relation]);
                self.run_steps(access, steps)?;
                Outcome::Rows(
                    Stream::query(access.read(&self.state.inputs, relation)?),
                    Tag::Counted("SELECT"),
                )
            }
        };
        while let Some(steps) = self.schedule.next_unread() {
            self.run_steps(access, steps)?;
        }
        access.settle(self.state).map(|()| outcome)
    }

    /// Each comes after those that it reads.
    fn run_steps(
        &mut self,
        access: &mut impl Access,
        steps: Vec<(CollectionId, Step)>,
    ) -> Result<()> {
        for (result, step) in steps {
            let rows = match step {
                Step::Query(relation) => {
                    let rows = repeat_rows(access.read(&self.state.inputs, relation)?);
                    rows.map(|row| self.state.hold(row?)).collect::<Result<_>>()?
                }
                Step::Write(write) => self.write(access, *write, None)?.1.unwrap_or_default(),
            };
            self.state.inputs.results.push((result, rows));
        }
        Ok(())
    }

    fn write(
        &mut self,
        access: &mut impl Access,
        mut write: Write,
        found: Option<Found<'_>>,
    ) -> Result<(u64, Option<Vec<Row>>)> {
        let steps = self.schedule.needed_by(write.plans());
        self.run_steps(access, steps)?;
        for per_row in write.per_row_mut() {
            if let PerRow::Values(values) = per_row {
                values.iter_mut().for_each(|value| substitute(value, self.state.inputs.parameters));
            }
        }
        let has_siblings = self.schedule.repeats(write.table.id);
        access.apply(&mut self.state, write, found, has_siblings)
    }
}

impl State<'_> {
    fn hold(&mut self, row: Row) -> Result<Row> {
        self.inputs.hold(row, &mut self.bytes)
    }
}

impl Access for Transaction {
    fn read(&mut self, inputs: &Inputs<'_>, relation: Relation) -> Result<Rows> {
        inputs.read(self, relation, None)
    }

    fn apply(
        &mut self,
        state: &mut State<'_>,
        write: Write,
        found: Option<Found<'_>>,
        has_siblings: bool,
    ) -> Result<(u64, Option<Vec<Row>>)> {
        let (transaction, State { inputs, checks, bytes }) = (self, state);
        let Write { table, kind, source, on_conflict, returning, .. } = write;
        let (rows, on_offer) = found.map_or((None, None), |it| (Some(it.rows), it.on_offer));
        let recheck =
            rows.is_none().then(|| Rechecker::for_write(kind, &source, transaction)).flatten();
        let recheck = recheck.as_ref().map(|recheck| |newest| recheck.run(newest, inputs));
        let rows =
            &mut repeat_rows(rows.map_or_else(|| inputs.read(transaction, source, None), Ok)?);

        let update = on_conflict.as_ref().and_then(|on_conflict| on_conflict.update.as_ref());
        let update = update.map(|update| |pair: &Row| inputs.resolve_conflict(update, pair));
        let upsert = on_conflict.as_ref().map(|on_conflict| Upsert {
            arbiters: &on_conflict.arbiters,
            has_target: on_conflict.has_target,
            update: update.as_ref().map(|update| update as _),
        });
        let mut returned = Vec::new();
        let mut collect = returning.as_ref().map(|returning| {
            |row: &Row| {
                returned.push(inputs.hold(inputs.evaluate(returning, row)?, bytes)?);
                Ok(())
            }
        });
        let written: Written<'_> = collect.as_mut().map(|collect| collect as _);
        let action = match kind {
            WriteKind::Insert => RowAction::Insert(upsert),
            WriteKind::Update => RowAction::Update,
            WriteKind::Delete => RowAction::Delete,
            WriteKind::Merge => return Err(Error::internal("MERGE goes by row")),
        };
        let change = Change {
            table: &table,
            action,
            has_siblings,
            recheck: recheck.as_ref().map(|it| it as _),
            on_offer,
        };
        let count =
            transaction.workspace(inputs.session_context).change(change, rows, written, checks)?;
        Ok((count, returning.is_some().then_some(returned)))
    }

    fn settle(&mut self, state: State<'_>) -> Result<()> {
        self.workspace(state.inputs.session_context).settle(state.checks)
    }
}

impl Inputs<'_> {
    fn before(&self) -> Result<&Transaction> {
        self.before.as_ref().ok_or_else(|| Error::internal("a statement has not kept its start"))
    }
    fn read(
        &self,
        current: &Transaction,
        mut relation: Relation,
        row: Option<&Row>,
    ) -> Result<Rows> {
        relation.bind_parameters(self.parameters);
        let Some(before) = &self.before else {
            return current.query(relation, None, self.session_context);
        };
        relation.visit_mut(&mut |node| {
            let Relation::Get { collection, arity } = *node else { return };
            let result = self.results.iter().find(|(result, _)| *result == collection);
            let rows = result.map(|(_, rows)| &rows[..]);
            if let Some(rows) = rows.or(row.filter(|_| collection == ROW).map(std::slice::from_ref))
            {
                // That of an upsert has one more column than `RETURNING` may read.
                let rows = rows.iter().map(|row| row.as_ref().split_at(arity).0.to_row()).collect();
                *node = Relation::Constant { rows, arity };
            }
        });
        before.query(relation, None, self.session_context)
    }

    fn evaluate(&self, per_row: &PerRow, row: &Row) -> Result<Row> {
        match (per_row, &self.before) {
            (PerRow::Values(values), _) => {
                let (arena, columns): (_, Vec<_>) = (Arena::new(), row.iter().collect());
                let mut result = Row::default();
                for value in values {
                    result.push(value.eval(&columns, &arena, &*self.session_context.context)?);
                }
                Ok(result)
            }
            (PerRow::Query(query), Some(before)) => {
                let first = self.read(before, query.clone(), Some(row))?.next().transpose()?;
                first.map(|(row, _)| row).ok_or_else(|| Error::internal("a row has no result"))
            }
            (PerRow::Query(_), None) => Err(Error::internal("a subquery has nothing to read")),
        }
    }

    fn resolve_conflict(&self, update: &ConflictUpdate, pair: &Row) -> Result<Option<Row>> {
        if let Some(condition) = &update.condition
            && self.evaluate(condition, pair)?.iter().next() != Some(Datum::Bool(true))
        {
            return Ok(None);
        }
        self.evaluate(&update.values, pair).map(Some)
    }

    /// Counts a row that stays in memory.
    fn hold(&self, row: Row, bytes: &mut usize) -> Result<Row> {
        *bytes += size_of::<Row>() + row.bytes().len();
        freshet_repr::memory::check_growth(*bytes)?;
        if *bytes > self.session_context.memory_limit {
            return Err(error!(
                OUT_OF_MEMORY,
                "the rows for RETURNING or for triggers exceed the memory limit"
            )
            .with_hint("Return less, or raise query_memory_limit."));
        }
        Ok(row)
    }
}
