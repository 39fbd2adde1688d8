//! Writing one row at a time, with the session at hand in between: for triggers, volatile functions, the
//! checks of policies and views, and `MERGE`.
//!
//! `BEFORE` triggers fire as each row comes. When all are written, foreign keys act and are checked, and
//! then the `AFTER` triggers fire in the order of their rows.

mod change;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_bind::{Write, WriteAction, WriteKind};
use freshet_catalog::load::CopyFrom;
use freshet_catalog::{Event, Object};
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{Datum, Error, ObjectId, Result, Row};
use freshet_table::Cascade;

use super::recheck::Rechecker;
use super::{Access, Found, Inputs, State};
use crate::session::Session;
use crate::stream::repeat_rows;
use crate::trigger::{Armed, Firing, Pair, Triggers};

pub struct ByRow<'a> {
    session: &'a mut Session,
    /// One for each table and event.
    statements: Vec<StatementEvent>,
    /// Each with its place in `statements`. One without a firing stands for the statement's own triggers.
    queue: Vec<(usize, Option<Firing>)>,
    /// How many tables the statements around this one are writing.
    outer_tables: usize,
}

struct StatementEvent {
    table: ObjectId,
    event: Event,
    after: Vec<Rc<Armed>>,
    /// The old rows and the new ones, if a trigger wants them.
    transitions: [Option<Vec<Row>>; 2],
}

/// One action on one table.
struct Target<'w> {
    table: &'w Arc<Object>,
    action: &'w WriteAction,
    /// Its place in `statements`.
    statement: usize,
    /// Whether the statement may come to a row again.
    notes_rows: bool,
    /// By the leaf. A row that moves to another has the events of a deletion and an insertion.
    triggers: BTreeMap<(ObjectId, Event), Rc<Triggers>>,
}

impl Drop for ByRow<'_> {
    fn drop(&mut self) {
        self.session.effects.written_tables.borrow_mut().truncate(self.outer_tables);
    }
}

impl<'a> ByRow<'a> {
    pub fn new(session: &'a mut Session) -> ByRow<'a> {
        let outer_tables = session.effects.written_tables.borrow().len();
        ByRow { session, statements: Vec::new(), queue: Vec::new(), outer_tables }
    }

    /// For whatever evaluates the statement's own expressions.
    fn calling<T>(&mut self, inputs: &Inputs<'_>, work: impl FnOnce() -> T) -> T {
        if inputs.session_context.calls.are_volatile() {
            self.session.lend(None, |_| work())
        } else {
            work()
        }
    }

    /// Fires the statement's `BEFORE` triggers, unless it has already.
    fn begin<'w>(
        &mut self,
        table: &'w Arc<Object>,
        action: &'w WriteAction,
        notes_rows: bool,
    ) -> Result<Target<'w>> {
        let (event, count) = (action.event, self.statements.len());
        let statement = self
            .statements
            .iter()
            .position(|it| (it.table, it.event) == (table.id, event))
            .unwrap_or(count);
        let mut target = Target { table, action, statement, notes_rows, triggers: BTreeMap::new() };
        if statement == count {
            self.session.effects.written_tables.borrow_mut().push(table.id);
            let Triggers { before, after } =
                self.session.triggers((table, None), event, &action.assigned)?;
            let for_rows = self.row_triggers(&mut target, table, event)?;
            let wanted = |age: usize| {
                after.iter().chain(&for_rows.after).any(|it| it.transitions()[age]).then(Vec::new)
            };
            self.statements.push(StatementEvent {
                table: table.id,
                event,
                transitions: [wanted(0), wanted(1)],
                after,
            });
            self.session.fire_all(&before)?;
        }
        Ok(target)
    }

    fn end(&mut self, target: &Target<'_>) {
        if !self.statements[target.statement].after.is_empty() {
            self.queue
                .retain(|(statement, firing)| firing.is_some() || *statement != target.statement);
            self.queue.push((target.statement, None));
        }
    }

    fn row_triggers(
        &mut self,
        target: &mut Target<'_>,
        leaf: &Arc<Object>,
        event: Event,
    ) -> Result<Rc<Triggers>> {
        if let Some(known) = target.triggers.get(&(leaf.id, event)) {
            return Ok(Rc::clone(known));
        }
        let triggers = Rc::new(self.session.triggers(
            (target.table, Some(leaf)),
            event,
            &target.action.assigned,
        )?);
        target.triggers.insert((leaf.id, event), Rc::clone(&triggers));
        Ok(triggers)
    }

    fn queue_after(
        &mut self,
        state: &mut State<'_>,
        target: &Target<'_>,
        triggers: &Triggers,
        rows: Pair<'_>,
    ) -> Result<()> {
        for armed in &triggers.after {
            if self.session.is_due(armed, rows)? {
                let [old, new] = rows.map(|row| row.map(|row| state.hold(row.clone())).transpose());
                self.queue.push((
                    target.statement,
                    Some(Firing { armed: Rc::clone(armed), rows: [old?, new?] }),
                ));
            }
        }
        Ok(())
    }

    fn keep_transitions(
        &mut self,
        state: &mut State<'_>,
        target: &Target<'_>,
        rows: Pair<'_>,
    ) -> Result<()> {
        for (kept, row) in self.statements[target.statement].transitions.iter_mut().zip(rows) {
            if let Some((kept, row)) = kept.as_mut().zip(row) {
                kept.push(state.hold(row.clone())?);
            }
        }
        Ok(())
    }

    /// Inserts rows that come from elsewhere than a query.
    pub fn copy(
        &mut self,
        state: &mut State<'_>,
        copy: &CopyFrom,
        rows: &mut dyn Iterator<Item = Result<Row>>,
    ) -> Result<u64> {
        let (action, mut count) = (&WriteAction::unchecked(Event::Insert), 0);
        let target = &mut self.begin(&copy.table, action, false)?;
        while let Some(row) = self.calling(&state.inputs, || rows.next()) {
            count += u64::from(self.insert(state, target, row?, None)?.is_some());
        }
        self.end(target);
        Ok(count)
    }

    fn cascade(
        &mut self,
        state: &mut State<'_>,
        Cascade { table, assigned, rows }: Cascade,
    ) -> Result<()> {
        let event = if assigned.is_empty() { Event::Delete } else { Event::Update };
        let action = &WriteAction { assigned, ..WriteAction::unchecked(event) };
        let target = &mut self.begin(&table, action, false)?;
        for (old, new) in rows {
            // The trigger of an earlier row may have deleted it.
            if self.workspace(state)?.is_newest(&table, old.as_ref())? {
                self.replace(state, target, &old, new)?;
            }
        }
        self.end(target);
        Ok(())
    }
}

impl Access for ByRow<'_> {
    fn read(&mut self, inputs: &Inputs<'_>, relation: Relation) -> Result<Rows> {
        let before = inputs.before()?;
        self.calling(inputs, || {
            before.run_to_end(inputs.read(before, relation, None)?, inputs.session_context)
        })
    }

    fn apply(
        &mut self,
        state: &mut State<'_>,
        write: Write,
        _: Option<Found<'_>>,
        has_siblings: bool,
    ) -> Result<(u64, Option<Vec<Row>>)> {
        let Write { table, kind, source, on_conflict, returning, mut actions, .. } = write;
        if actions.is_empty() && kind == WriteKind::Insert {
            actions.push(WriteAction::unchecked(Event::Insert));
        }
        let update = on_conflict.as_ref().and_then(|it| it.update.as_ref());
        let notes_rows = has_siblings
            || state.checks.has_several_writes
            || kind == WriteKind::Merge
            || update.is_some();
        let mut in_order =
            Vec::from_iter(actions.iter().chain(update.map(|it| &it.action)).enumerate());
        in_order.sort_by_key(|(_, it)| {
            [Event::Insert, Event::Update].iter().position(|event| *event == it.event).unwrap_or(2)
        });
        let mut targets = BTreeMap::new();
        for (number, action) in &in_order {
            targets.insert(*number, self.begin(&table, action, notes_rows)?);
        }
        let mut on_conflict =
            on_conflict.as_deref().map(|it| (it, update.and_then(|_| targets.remove(&1))));
        let before = state.inputs.before()?;
        let recheck = Rechecker::for_write(kind, &source, before);
        let rows = &mut repeat_rows(
            self.calling(&state.inputs, || state.inputs.read(before, source, None))?,
        );
        let (width, arity) = (table.item.columns().len(), table.item.stored_columns().len());
        let (mut count, mut returned) = (0, Vec::new());
        while let Some(row) = self.calling(&state.inputs, || rows.next()) {
            let row = row?;
            let number = match row.iter().last() {
                Some(Datum::Int(number)) if kind == WriteKind::Merge => number as usize,
                _ => 0,
            };
            let target =
                targets.get_mut(&number).ok_or_else(|| Error::internal("a row has no action"))?;
            let shown = match (kind, target.action.event) {
                (WriteKind::Insert, _) => self.insert(state, target, row, on_conflict.as_mut())?,
                (_, Event::Insert) => self.insert(
                    state,
                    target,
                    row.as_ref().split_at(arity).1.split_at(width).0.to_row(),
                    None,
                )?,
                _ => self.modify(state, target, row, (kind, recheck.as_ref()))?,
            };
            let Some(shown) = shown else { continue };
            if let Some(returning) = &returning {
                let row =
                    self.calling(&state.inputs, || state.inputs.evaluate(returning, &shown))?;
                returned.push(state.hold(row)?);
            }
            count += 1;
        }
        targets.extend(on_conflict.and_then(|it| Some((1, it.1?))));
        in_order.iter().rev().for_each(|(number, _)| self.end(&targets[number]));
        Ok((count, returning.map(|_| returned)))
    }

    fn settle(&mut self, mut state: State<'_>) -> Result<()> {
        while let Some(cascade) = self.workspace(&state)?.next_cascade(&mut state.checks)? {
            self.cascade(&mut state, cascade)?;
        }
        self.workspace(&state)?.settle(state.checks)?;
        for (statement, firing) in std::mem::take(&mut self.queue) {
            let StatementEvent { after, transitions, .. } = &self.statements[statement];
            let transitions = transitions.each_ref().map(|it| it.as_deref().unwrap_or_default());
            match firing {
                Some(firing) => self.session.fire_or_defer(Rc::new(firing), transitions)?,
                None => {
                    for armed in after {
                        if self.session.is_due(armed, [None; 2])? {
                            self.session.fire(armed, [None; 2], transitions)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
