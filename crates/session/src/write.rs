//! Statements that write: their `WITH`, `ON CONFLICT` and `RETURNING`.

use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_expr::Literal;
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{Arena, CollectionId, Datum, Error, Result, Row, error};
use freshet_sql::{ConflictUpdate, PerRow, ROW, Step, Write, WriteKind};

use crate::execute::{Outcome, Tag, substitute};
use crate::session::Session;
use crate::stream::{Stream, repeat_rows};
use crate::transaction::{Aftermath, Change, Surroundings, Transaction, Upsert, Written};

/// What all plans of one statement read.
struct Inputs<'a> {
    parameters: &'a [Literal],
    surroundings: &'a Surroundings,
    /// The transaction as it was before the statement, if a plan may start after a write.
    before: Option<Transaction>,
    /// The rows of the steps that have run.
    results: Vec<(CollectionId, Vec<Row>)>,
}

/// One statement, while it runs.
struct Run<'a> {
    transaction: &'a mut Transaction,
    inputs: Inputs<'a>,
    aftermath: Aftermath,
    has_written: bool,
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

impl Session<'_> {
    pub fn write(
        &mut self,
        mut write: Write,
        parameters: &[Literal],
        surroundings: &Surroundings,
    ) -> Result<Outcome> {
        let ((statement, tag), with) = (verb(write.kind), std::mem::take(&mut write.with));
        self.check_may_change(&write.table, statement)?;
        let reads_later = write.per_row_mut().any(|it| matches!(it, PerRow::Query(_)));
        let mut run = self.run_steps(with, statement, reads_later, parameters, surroundings)?;
        let (count, returned) = run.write(write)?;
        run.finish()?;
        Ok(match returned {
            Some(rows) => Outcome::Rows(Stream::of(rows), tag),
            None => Outcome::Done(tag.with_count(count)),
        })
    }

    pub fn select_after(
        &mut self,
        with: Vec<(CollectionId, Step)>,
        relation: Relation,
        parameters: &[Literal],
        surroundings: &Surroundings,
    ) -> Result<Outcome> {
        let run = self.run_steps(with, "SELECT", true, parameters, surroundings)?;
        let rows = run.inputs.read(run.transaction, relation, None)?;
        run.finish()?;
        Ok(Outcome::Rows(Stream::query(rows), Tag::Counted("SELECT")))
    }

    pub fn create_table_as(
        &mut self,
        operations: Vec<Operation>,
        mut fill: Write,
        parameters: &[Literal],
        surroundings: &Surroundings,
    ) -> Result<Outcome> {
        self.define(operations, "CREATE TABLE AS", surroundings)?;
        let with = std::mem::take(&mut fill.with);
        let mut run = self.run_steps(with, "SELECT", false, parameters, surroundings)?;
        let (count, _) = run.write(fill)?;
        run.finish()?;
        Ok(Outcome::Done(Tag::Counted("SELECT").with_count(count)))
    }

    pub fn truncate(
        &mut self,
        tables: &[Arc<Object>],
        restarts: Vec<Operation>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        tables.iter().try_for_each(|table| self.check_may_change(table, "TRUNCATE TABLE"))?;
        let transaction = self.block.open()?;
        transaction.alter_catalog(restarts, surroundings)?;
        transaction.truncate(tables, surroundings)
    }

    /// Even a read-only transaction may write to temporary tables.
    pub fn check_may_change(&self, table: &Object, statement: &str) -> Result<()> {
        let refusal = self.check_writable(statement);
        refusal
            .or_else(|error| if self.catalog().is_temporary(table) { Ok(()) } else { Err(error) })
    }

    fn run_steps<'a>(
        &'a mut self,
        steps: Vec<(CollectionId, Step)>,
        statement: &str,
        reads_later: bool,
        parameters: &'a [Literal],
        surroundings: &'a Surroundings,
    ) -> Result<Run<'a>> {
        for (_, step) in &steps {
            if let Step::Write(write) = step {
                self.check_may_change(&write.table, statement)?;
            }
        }
        let transaction = self.block.open()?;
        let before = (reads_later || !steps.is_empty()).then(|| transaction.reading_copy());
        let inputs = Inputs { parameters, surroundings, before, results: Vec::new() };
        let mut run = Run {
            transaction,
            inputs,
            aftermath: Aftermath::default(),
            has_written: false,
            bytes: 0,
        };
        for (result, step) in steps {
            let rows = match step {
                Step::Query(relation) => run.collect(relation)?,
                Step::Write(write) => run.write(*write)?.1.unwrap_or_default(),
            };
            run.inputs.results.push((result, rows));
        }
        Ok(run)
    }
}

impl Run<'_> {
    fn collect(&mut self, relation: Relation) -> Result<Vec<Row>> {
        let rows = repeat_rows(self.inputs.read(self.transaction, relation, None)?);
        rows.map(|row| self.inputs.hold(row?, &mut self.bytes)).collect()
    }

    /// Returns the number of rows, and those of `RETURNING`.
    fn write(&mut self, mut write: Write) -> Result<(u64, Option<Vec<Row>>)> {
        let Run { transaction, inputs, aftermath, bytes, .. } = self;
        for per_row in write.per_row_mut() {
            if let PerRow::Values(values) = per_row {
                values.iter_mut().for_each(|value| substitute(value, inputs.parameters));
            }
        }
        let Write { table, kind, source, on_conflict, returning, with: _ } = write;
        let rows = &mut repeat_rows(inputs.read(transaction, source, None)?);

        let update = on_conflict.as_ref().and_then(|on_conflict| on_conflict.update.as_ref());
        let update = update.map(|update| |pair: &Row| inputs.resolve_conflict(update, pair));
        let upsert = on_conflict.as_ref().map(|on_conflict| {
            Upsert::new(&on_conflict.arbiters, update.as_ref().map(|update| update as _))
        });
        let mut returned = Vec::new();
        let mut collect = returning.as_ref().map(|returning| {
            |row: &Row| {
                returned.push(inputs.hold(inputs.evaluate(returning, row)?, bytes)?);
                Ok(())
            }
        });
        let written: Written<'_> = collect.as_mut().map(|collect| collect as _);
        let follows_others = std::mem::replace(&mut self.has_written, true);
        let change = Change { table: &table, kind, upsert, follows_others };
        let count = transaction.change(change, rows, written, aftermath, inputs.surroundings)?;
        Ok((count, returning.is_some().then_some(returned)))
    }

    fn finish(self) -> Result<()> {
        self.transaction.settle(self.aftermath, self.inputs.surroundings)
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
            return current.query(
                current.optimize(relation, self.surroundings)?,
                None,
                self.surroundings,
            );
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
        before.query(before.optimize(relation, self.surroundings)?, None, self.surroundings)
    }

    fn evaluate(&self, per_row: &PerRow, row: &Row) -> Result<Row> {
        match (per_row, &self.before) {
            (PerRow::Values(values), _) => {
                let (arena, columns): (_, Vec<_>) = (Arena::new(), row.iter().collect());
                let mut result = Row::default();
                for value in values {
                    result.push(value.eval(&columns, &arena, &*self.surroundings.context)?);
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
        if *bytes > self.surroundings.memory_limit {
            return Err(error!(OUT_OF_MEMORY, "the rows of RETURNING exceed the memory limit")
                .with_hint("Return less, or raise query_memory_limit."));
        }
        Ok(row)
    }
}
