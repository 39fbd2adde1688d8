//! Statements that write: their `WITH`, `ON CONFLICT` and `RETURNING`.
//!
//! In `WITH gone AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM gone`, the deletion runs first and
//! its rows are kept for the insertion. Both read the tables as they were before the statement, and
//! constraints are checked once, after both.

mod recheck;
mod schedule;

use std::sync::Arc;

use freshet_bind::{ConflictUpdate, PerRow, ROW, Step, Write, WriteKind};
use freshet_catalog::load::CopyFrom;
use freshet_catalog::{Object, Operation};
use freshet_expr::Literal;
use freshet_files::{Chunks, CopyDecoder};
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{Arena, CollectionId, Datum, Error, Result, Row, error};
use freshet_table::locks::Isolation;
use freshet_table::{Change, Recheck, RowAction, StatementChecks, Upsert, Written};

use self::recheck::Rechecker;
use self::schedule::Schedule;
use crate::executor::{Executor, Outcome, Tag, substitute};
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

/// One statement, while it runs.
struct Run<'a> {
    transaction: &'a mut Transaction,
    inputs: Inputs<'a>,
    checks: StatementChecks,
    schedule: Schedule,
    /// The size of all rows that were returned.
    bytes: usize,
}

fn verb(kind: WriteKind) -> (&'static str, Tag) {
    match kind {
        WriteKind::Insert => ("INSERT", Tag::Counted("INSERT 0")),
        WriteKind::Update => ("UPDATE", Tag::Counted("UPDATE")),
        WriteKind::Delete => ("DELETE", Tag::Counted("DELETE")),
    }
}

impl<'a> Executor<'a> {
    pub fn write(self, mut write: Write, found: Option<Found<'_>>) -> Result<Outcome> {
        let ((statement, tag), with) = (verb(write.kind), std::mem::take(&mut write.with));
        self.check_may_change(&write.table, statement)?;
        let reads_later = write.plans().count() > 1;
        let mut run = self.begin_run(Schedule::new(with, Some(&write)), statement, reads_later)?;
        let (count, returned) = run.write(write, found)?;
        run.finish()?;
        Ok(match returned {
            Some(rows) => Outcome::of(rows, tag),
            None => Outcome::Done(tag.with_count(count)),
        })
    }

    pub fn select_after(
        self,
        with: Vec<(CollectionId, Step)>,
        relation: Relation,
    ) -> Result<Outcome> {
        let mut run = self.begin_run(Schedule::new(with, None), "SELECT", true)?;
        let steps = run.schedule.needed_by([&relation]);
        run.run_steps(steps)?;
        let rows = run.inputs.read(run.transaction, relation, None)?;
        run.finish()?;
        Ok(Outcome::Rows(Stream::query(rows), Tag::Counted("SELECT")))
    }

    /// The second half of `CREATE TABLE AS`.
    pub fn fill_new_table(self, mut fill: Write) -> Result<Outcome> {
        let schedule = Schedule::new(std::mem::take(&mut fill.with), None);
        let mut run = self.begin_run(schedule, "SELECT", false)?;
        let (count, _) = run.write(fill, None)?;
        run.finish()?;
        Ok(Outcome::Done(Tag::Counted("SELECT").with_count(count)))
    }

    pub fn copy_from(self, copy: &CopyFrom, chunks: Chunks<'_>) -> Result<u64> {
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

    pub fn truncate(self, tables: &[Arc<Object>], restarts: Vec<Operation>) -> Result<()> {
        tables.iter().try_for_each(|table| self.check_may_change(table, "TRUNCATE TABLE"))?;
        self.transaction.alter_catalog(restarts, self.session_context)?;
        self.transaction.truncate(tables, self.session_context)
    }

    /// Even a read-only transaction may write to temporary tables.
    pub fn check_may_change(&self, table: &Object, statement: &str) -> Result<()> {
        let refusal = self.settings.check_writable(statement).err();
        refusal.filter(|_| !self.transaction.catalog().is_temporary(table)).map_or(Ok(()), Err)
    }

    fn begin_run(self, schedule: Schedule, statement: &str, reads_later: bool) -> Result<Run<'a>> {
        for write in schedule.writes() {
            self.check_may_change(&write.table, statement)?;
        }
        let Executor { transaction, settings: _, parameters, session_context } = self;
        let before = (reads_later || !schedule.is_empty()).then(|| transaction.reading_copy());
        let inputs = Inputs { parameters, session_context, before, results: Vec::new() };
        let mut checks = StatementChecks::default();
        checks.has_several_writes = !schedule.is_empty();
        Ok(Run { transaction, inputs, checks, schedule, bytes: 0 })
    }
}

impl Run<'_> {
    /// Each comes after those that it reads.
    fn run_steps(&mut self, steps: Vec<(CollectionId, Step)>) -> Result<()> {
        for (result, step) in steps {
            let rows = match step {
                Step::Query(relation) => self.collect(relation)?,
                Step::Write(write) => self.apply(*write, None)?.1.unwrap_or_default(),
            };
            self.inputs.results.push((result, rows));
        }
        Ok(())
    }

    /// The statement's own write.
    fn write(&mut self, write: Write, found: Option<Found<'_>>) -> Result<(u64, Option<Vec<Row>>)> {
        let steps = self.schedule.needed_by(write.plans());
        self.run_steps(steps)?;
        self.apply(write, found)
    }

    fn collect(&mut self, relation: Relation) -> Result<Vec<Row>> {
        let rows = repeat_rows(self.inputs.read(self.transaction, relation, None)?);
        rows.map(|row| self.inputs.hold(row?, &mut self.bytes)).collect()
    }

    /// Returns the number of rows, and those of `RETURNING`.
    fn apply(
        &mut self,
        mut write: Write,
        found: Option<Found<'_>>,
    ) -> Result<(u64, Option<Vec<Row>>)> {
        let Run { transaction, inputs, checks, schedule, bytes } = self;
        for per_row in write.per_row_mut() {
            if let PerRow::Values(values) = per_row {
                values.iter_mut().for_each(|value| substitute(value, inputs.parameters));
            }
        }
        let Write { table, kind, source, on_conflict, returning, with: _ } = write;
        let (rows, on_offer) = found.map_or((None, None), |it| (Some(it.rows), it.on_offer));
        let is_rechecked = rows.is_none()
            && kind != WriteKind::Insert
            && transaction.isolation() == Isolation::ReadCommitted;
        let recheck =
            is_rechecked.then(|| Rechecker::new(source.clone(), transaction.reading_copy()));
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
        };
        let change = Change {
            table: &table,
            action,
            has_siblings: schedule.repeats(table.id),
            recheck: recheck.as_ref().map(|it| it as _),
            on_offer,
        };
        let count =
            transaction.workspace(inputs.session_context).change(change, rows, written, checks)?;
        Ok((count, returning.is_some().then_some(returned)))
    }

    fn finish(mut self) -> Result<()> {
        while let Some(steps) = self.schedule.next_unread() {
            self.run_steps(steps)?;
        }
        self.transaction.workspace(self.inputs.session_context).settle(self.checks)
    }
}

impl Inputs<'_> {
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
                *node = Relation::Constant { rows: rows.to_vec(), arity };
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
            return Err(error!(OUT_OF_MEMORY, "the rows of RETURNING exceed the memory limit")
                .with_hint("Return less, or raise query_memory_limit."));
        }
        Ok(row)
    }
}
