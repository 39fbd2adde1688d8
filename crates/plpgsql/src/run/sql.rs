//! The steps that run statements, and those of cursors.

use std::cell::RefCell;
use std::sync::Arc;

use freshet_bind::fit_columns;
use freshet_expr::Literal;
use freshet_repr::{Column, Datum, Result, Row, bail, error};
use freshet_syntax::parse;
use freshet_syntax::tree::{SessionCommand, Syntax};

use super::scope::Using;
use super::{Frame, Value, check_structure};
use crate::host::{Executed, Host, Purpose, Reach};
use crate::program::{Direction, Opening, Place, Receivers, Source, Sql, VariableId};

impl<'a, H: Host> Frame<'a, H> {
    /// `start` goes before the text of a dynamic one.
    pub(super) fn start(
        &mut self,
        source: &Source,
        start: &str,
        purpose: Purpose<'_>,
    ) -> Result<Executed> {
        let (sql, using) = match source {
            Source::Static(sql) => return self.execute(sql, purpose),
            Source::Dynamic { text, using } => (text, using),
        };
        let Some(text) = self.text(sql)? else {
            bail!(NULL_VALUE_NOT_ALLOWED, "query string argument of EXECUTE is null")
        };
        let literal = |value: Value| Literal { value: value.row, ty: value.ty };
        let values =
            using.iter().map(|it| self.value(it).map(literal)).collect::<Result<Vec<_>>>()?;
        let statements = parse(&format!("{start}{text}"))
            .map_err(|error| error.within(format_args!("SQL statement \"{text}\"")))?;
        if statements.len() > 1 && !start.is_empty() {
            bail!(INVALID_CURSOR_DEFINITION, "cannot open multi-query plan as cursor");
        }
        let outcome = self.with_scope(sql.scope, &RefCell::default(), |host, scope| {
            let (using, mut last) = (Using { values, scope }, Executed::done(None));
            for statement in &statements {
                last.rows.try_for_each(|row| row.map(drop))?;
                if matches!(&*statement.syntax, Syntax::CreateTableAs(_))
                    && statement.text().get(..6).is_some_and(|it| it.eq_ignore_ascii_case("select"))
                {
                    bail!(FEATURE_NOT_SUPPORTED, "EXECUTE of SELECT ... INTO is not implemented");
                }
                last = host.execute(statement, &H::Plan::default(), &using, purpose)?;
            }
            Ok(last)
        });
        outcome.map_err(|error| error.within(format_args!("SQL statement \"{text}\"")))
    }

    pub(super) fn query(&mut self, source: &Source) -> Result<(Arc<[Column]>, Executed)> {
        let executed = self.start(source, "", Purpose::Run)?;
        let columns = executed.columns.clone();
        Ok((
            columns.ok_or_else(|| {
                error!(INVALID_CURSOR_DEFINITION, "the statement returns no rows")
            })?,
            executed,
        ))
    }

    fn drain(&mut self, rows: &mut impl Iterator<Item = Result<Row>>) -> Result<u64> {
        rows.try_fold(0, |count, row| row.and_then(|_| self.host.check()).map(|()| count + 1))
    }

    pub(super) fn run_statement(
        &mut self,
        source: &Source,
        into: Option<&Receivers>,
    ) -> Result<()> {
        let Executed { columns, mut rows, count, .. } = self.start(source, "", Purpose::Run)?;
        let is_static = matches!(source, Source::Static(_));
        self.row_count = match (into, &columns) {
            (Some(_), None) => {
                bail!(SYNTAX_ERROR, "INTO used with a command that cannot return data")
            }
            (None, Some(_)) if is_static => {
                let hint = "If you want to discard the results of a SELECT, use PERFORM instead.";
                return Err(error!(SYNTAX_ERROR, "query has no destination for result data")
                    .with_hint(hint));
            }
            (None, Some(_)) => self.drain(&mut rows)?,
            (None, None) => count.unwrap_or(0),
            (Some(into), Some(columns)) => {
                let first = rows.next().transpose()?;
                if into.is_strict && first.is_none() {
                    bail!(NO_DATA_FOUND, "query returned no rows");
                } else if (into.is_strict || (is_static && count.is_some()))
                    && rows.next().transpose()?.is_some()
                {
                    bail!(TOO_MANY_ROWS, "query returned more than one row");
                }
                self.receive(into, columns, first.as_ref())?;
                u64::from(first.is_some()) + if is_static { 0 } else { self.drain(&mut rows)? }
            }
        };
        if is_static && (count.is_some() || columns.is_some()) {
            self.set_found(self.row_count > 0);
        }
        Ok(())
    }

    pub(super) fn perform(&mut self, sql: &Sql) -> Result<()> {
        let site = self.site(sql, true)?;
        self.row_count = match self.simple_value(&site) {
            Some(value) => value.map(|_| 1)?,
            None => self
                .execute_at((sql, &site), Purpose::Run)
                .and_then(|mut it| self.drain(&mut it.rows))?,
        };
        self.set_found(self.row_count > 0);
        Ok(())
    }

    pub(super) fn call(&mut self, sql: &Sql) -> Result<()> {
        let site = self.site(sql, false)?;
        let Executed { columns, mut rows, targets, .. } =
            self.execute_at((sql, &site), Purpose::Call)?;
        let Some((columns, row)) = columns.zip(rows.next().transpose()?) else { return Ok(()) };
        for ((target, value), column) in targets.into_iter().zip(row.iter()).zip(columns.iter()) {
            let Some(parameter) = target else {
                bail!(
                    SYNTAX_ERROR,
                    "procedure parameter \"{}\" is an output parameter but corresponding argument is not writable",
                    column.name
                );
            };
            let place = {
                let reference = &site.references.borrow().all[parameter];
                Place {
                    variable: reference.variable,
                    field: reference.field.map(|at| reference.ty.fields()[at].name.clone()),
                }
            };
            let variable = &self.instance.program.variables[place.variable];
            if variable.is_constant {
                bail!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", variable.name);
            }
            self.assign(&place, Value::new(value, column.ty.clone()))?;
        }
        Ok(())
    }

    pub(super) fn return_query(&mut self, source: &Source) -> Result<()> {
        let ((columns, executed), returns) = (self.query(source)?, &self.instance.returns);
        if !returns.ty.is_any_record() {
            let expected = if returns.ty.is_record() {
                returns.ty.fields()
            } else {
                std::slice::from_ref(returns)
            };
            check_structure(
                &columns,
                expected,
                "structure of query does not match function result type",
            )?;
        }
        let before = self.results.len();
        for row in executed.rows {
            let row = if returns.ty.is_record() {
                Row::pack([Datum::Record(row?.as_ref())])
            } else {
                row?
            };
            let row = self.converted(Value { row, ty: returns.ty.clone() }, returns)?;
            self.host.check().and_then(|()| self.add_result(row))?;
        }
        self.row_count = (self.results.len() - before) as u64;
        self.set_found(self.row_count > 0);
        Ok(())
    }

    pub(super) fn sql_result(&mut self, sql: &Sql) -> Result<()> {
        let (site, returns) =
            (self.site(sql, !self.instance.returns.ty.is_record())?, &self.instance.returns);
        let (columns, rows): (_, Box<dyn Iterator<Item = _>>) = match self
            .simple_value(&site)
            .transpose()?
        {
            Some(value) if value.ty == returns.ty && returns.domain.is_none() => {
                return self.add_result(value.row);
            }
            Some(Value { row, ty }) => {
                (Some(Arc::from([Column::new("", ty)])), Box::new(std::iter::once(Ok(row))))
            }
            None => self.execute_at((sql, &site), Purpose::Run).map(|it| (it.columns, it.rows))?,
        };
        let fit = self
            .host
            .binding(None, |context| fit_columns(context.catalog, columns.as_deref(), returns))?;
        let result = fit.into_value(&returns.ty);
        let reach = Reach::of(&result);
        for row in rows.take(if self.instance.returns_set { usize::MAX } else { 1 }) {
            let (row, Frame { host, arena, .. }) = (row?, &mut *self);
            arena.reset();
            let value = host.evaluating(reach, |context| {
                Ok(Row::pack([result.eval(&Vec::from_iter(row.iter()), arena, context)?]))
            })?;
            self.host.check().and_then(|()| self.add_result(value))?;
        }
        Ok(())
    }

    pub(super) fn cursor_name(&self, cursor: VariableId) -> Result<String> {
        match self.values[cursor].datum() {
            Datum::Text(name) => Ok(name.to_owned()),
            _ => bail!(
                NULL_VALUE_NOT_ALLOWED,
                "cursor variable \"{}\" is null",
                self.instance.program.variables[cursor].name
            ),
        }
    }

    /// Returns the cursor's name.
    pub(super) fn open(
        &mut self,
        Opening { cursor, arguments, query }: &Opening,
    ) -> Result<String> {
        let variable = &self.instance.program.variables[*cursor];
        let name = self.cursor_name(*cursor).unwrap_or_else(|_| self.host.name_cursor());
        if variable.is_constant && self.values[*cursor].datum().is_null() {
            bail!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", variable.name);
        }
        if let Some((query, start)) = query {
            self.start(query, start, Purpose::Cursor(&name))?;
        } else if let Some(bound) = &variable.cursor {
            for (variable, argument) in bound.parameters.iter().zip(arguments) {
                self.value(argument).and_then(|value| {
                    self.assign(&Place { variable: *variable, field: None }, value)
                })?;
            }
            self.execute(&bound.query, Purpose::Cursor(&name))?;
        }
        self.values[*cursor].row = Row::pack([Datum::Text(&name)]);
        Ok(name)
    }

    pub(super) fn fetch(
        &mut self,
        cursor: VariableId,
        direction: &Direction,
        into: Option<&Receivers>,
    ) -> Result<()> {
        let motion = match direction {
            Direction::Fixed(motion) => *motion,
            Direction::Counted(count, motion) => {
                motion(self.integer(count, "relative or absolute cursor position")?)
            }
        };
        let command = SessionCommand::Fetch {
            cursor: self.cursor_name(cursor)?,
            motion,
            timeout: None,
            skip: into.is_none(),
        };
        let Executed { columns, mut rows, count, .. } = self.host.command(&command)?;
        let row = rows.next().transpose()?;
        into.zip(columns)
            .map_or(Ok(()), |(into, columns)| self.receive(into, &columns, row.as_ref()))?;
        self.row_count = count.unwrap_or(row.is_some().into());
        self.set_found(self.row_count > 0);
        Ok(())
    }
}
