//! Loops.

use std::sync::Arc;

use freshet_repr::{Arena, Array, Column, Datum, Result, Row, bail};
use freshet_syntax::tree::{Motion, SessionCommand};

use super::{Flow, Frame, Value};
use crate::host::{Host, Rows};
use crate::program::{Iteration, Receivers, Sql, Step};

/// The label of a loop, and its steps.
type Body<'a> = (&'a str, &'a [Step]);

impl<'a, H: Host> Frame<'a, H> {
    /// Runs the body for as long as `advance` has another round. Returns how it has ended, and whether it ran at all.
    fn rounds(
        &mut self,
        step: &Step,
        (label, steps): Body<'a>,
        mut advance: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<(Flow<'a>, bool)> {
        let (mut has_run, noun) = (false, step.action.noun());
        loop {
            self.note(step.line, noun);
            self.host.check()?;
            if !advance(self)? {
                return Ok((Flow::Next, has_run));
            }
            has_run = true;
            match self.steps(steps)? {
                Flow::Next => {}
                Flow::Leave { continues, label: own } if own.is_none_or(|it| it == label) => {
                    if !continues {
                        return Ok((Flow::Next, true));
                    }
                }
                flow => return Ok((flow, true)),
            }
        }
    }

    pub(super) fn repeat(
        &mut self,
        step: &Step,
        body: Body<'a>,
        over: &'a Iteration,
    ) -> Result<Flow<'a>> {
        let (flow, has_run) = match over {
            Iteration::Forever => return self.rounds(step, body, |_| Ok(true)).map(|it| it.0),
            Iteration::While(condition) => {
                return self.rounds(step, body, |frame| frame.holds(condition)).map(|it| it.0);
            }
            Iteration::Integers { variable, is_reverse, from, to, by } => {
                let (mut next, last) = (
                    self.integer(from, "lower bound of FOR loop")?,
                    self.integer(to, "upper bound of FOR loop")?,
                );
                let stride =
                    by.as_ref().map_or(Ok(1), |it| self.integer(it, "BY value of FOR loop"))?;
                if stride <= 0 {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "BY value of FOR loop must be greater than zero"
                    );
                }
                self.rounds(step, body, |frame| {
                    let goes_on = if *is_reverse { next >= last } else { next <= last };
                    frame.values[*variable].set_integer(next);
                    next += if *is_reverse { -stride } else { stride };
                    Ok(goes_on)
                })?
            }
            Iteration::Rows(into, source) => {
                let (columns, executed) = self.query(source)?;
                let writes = usize::from(executed.count.is_some());
                self.writing_loops += writes;
                let outcome = self.over_rows(step, body, into, (&columns, executed.rows));
                self.writing_loops -= writes;
                outcome?
            }
            Iteration::Cursor(into, opening) => {
                let (had_name, cursor) =
                    (!self.values[opening.cursor].datum().is_null(), self.open(opening)?);
                let close = SessionCommand::Close(Some(cursor.clone()));
                let motion =
                    Motion::Forward((!self.instance.program.may_end_transactions).then_some(1));
                let fetch = SessionCommand::Fetch { cursor, motion, timeout: None, skip: false };
                let outcome = if self.instance.program.may_end_transactions {
                    let all = self.host.command(&fetch)?;
                    let rows = all.rows.collect::<Result<Vec<_>>>()?;
                    self.host.command(&close)?;
                    self.over_rows(
                        step,
                        body,
                        into,
                        (&all.columns.unwrap_or_default(), Box::new(rows.into_iter().map(Ok))),
                    )?
                } else {
                    let outcome = self.rounds(step, body, |frame| {
                        let mut next = frame.host.command(&fetch)?;
                        let Some(row) = next.rows.next().transpose()? else { return Ok(false) };
                        frame
                            .receive(into, &next.columns.unwrap_or_default(), Some(&row))
                            .map(|()| true)
                    })?;
                    self.host.command(&close).map(|_| outcome)?
                };
                if !had_name {
                    self.values[opening.cursor].row = Row::pack([Datum::Null]);
                }
                outcome
            }
            Iteration::Elements { into, slice, array } => {
                self.over_elements(step, body, into, (array, *slice))?
            }
        };
        self.set_found(has_run);
        Ok(flow)
    }

    fn over_rows(
        &mut self,
        step: &Step,
        body: Body<'a>,
        into: &Receivers,
        (columns, mut rows): (&Arc<[Column]>, Rows),
    ) -> Result<(Flow<'a>, bool)> {
        // A commit takes away what the remaining rows would be computed from.
        if self.instance.program.may_end_transactions {
            let all = rows.map(|row| self.host.check().and(row)).collect::<Result<Vec<_>>>()?;
            rows = Box::new(all.into_iter().map(Ok));
        }
        let outcome = self.rounds(step, body, |frame| match rows.next().transpose()? {
            Some(row) => frame.receive(into, columns, Some(&row)).map(|()| true),
            None => Ok(false),
        })?;
        if !outcome.1 {
            self.receive(into, columns, None)?;
        }
        Ok(outcome)
    }

    fn over_elements(
        &mut self,
        step: &Step,
        body: Body<'a>,
        into: &Receivers,
        (array, slice): (&Sql, usize),
    ) -> Result<(Flow<'a>, bool)> {
        let (value, first) = (self.value(array)?, &into.places[0]);
        let (array, element) = match (value.datum(), value.ty.element()) {
            (Datum::Array(array), Some(element)) => (array, element),
            (Datum::Null, _) => {
                bail!(NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null")
            }
            _ => bail!(
                DATATYPE_MISMATCH,
                "FOREACH expression must yield an array, not type {}",
                value.ty
            ),
        };
        let dimensions = array.dimensions();
        let Some(outer) = dimensions.len().checked_sub(slice) else {
            bail!(
                ARRAY_SUBSCRIPT_ERROR,
                "slice dimension ({slice}) is out of the valid range 0..{}",
                dimensions.len()
            );
        };
        match self.values[first.variable].ty.element().is_some() && into.places.len() == 1 {
            false if slice > 0 => {
                bail!(DATATYPE_MISMATCH, "FOREACH ... SLICE loop variable must be of an array type")
            }
            true if slice == 0 => {
                bail!(DATATYPE_MISMATCH, "FOREACH loop variable must not be of an array type")
            }
            _ => {}
        }
        let (mut elements, size) =
            (array.elements().peekable(), Array::check(&dimensions[outer..])?);
        let fields = Arc::from(element.fields());
        self.rounds(step, body, |frame| {
            let (Some(&next), arena) = (elements.peek(), Arena::new()) else { return Ok(false) };
            if slice > 0 {
                let part = Array::new(&arena, &dimensions[outer..], elements.by_ref().take(size))?;
                return frame
                    .assign(first, Value::new(Datum::Array(part), value.ty.clone()))
                    .map(|()| true);
            }
            elements.next();
            match next {
                _ if into.places.len() == 1 => {
                    frame.assign(first, Value::new(next, element.clone()))
                }
                Datum::Record(row) => frame.receive(into, &fields, Some(&row.to_row())),
                Datum::Null => frame.receive(into, &fields, None),
                _ => {
                    bail!(DATATYPE_MISMATCH, "cannot assign non-composite value to a row variable")
                }
            }
            .map(|()| true)
        })
    }
}
