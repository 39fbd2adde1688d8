//! One row's way through its `BEFORE` triggers and checks into its table.

use std::sync::Arc;

use freshet_bind::{OnConflict, RowCheck, WriteKind};
use freshet_catalog::{Event, Object};
use freshet_repr::{Datum, Error, Result, Row, SqlState, bail, error};
use freshet_table::{Conflict, Version, Workspace};

use super::super::State;
use super::super::recheck::Rechecker;
use super::{ByRow, Target};

fn changed_by_trigger(event: Event) -> Error {
    let verb = if event == Event::Delete { "deleted" } else { "updated" };
    error!(TRIGGERED_DATA_CHANGE_VIOLATION, "tuple to be {verb} was already modified by an operation triggered by the current command")
        .with_hint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
}

fn visible(table: &Object, stored: &Row) -> Row {
    stored.as_ref().split_at(table.item.columns().len()).0.to_row()
}

impl ByRow<'_> {
    pub(super) fn workspace<'s, 'i: 's>(&'s mut self, state: &State<'i>) -> Result<Workspace<'s>> {
        self.session.workspace(state.inputs.session_context)
    }

    /// The table whose triggers fire for the row.
    fn leaf(&mut self, state: &State<'_>, table: &Arc<Object>, row: &Row) -> Result<Arc<Object>> {
        match table.item.partitioning() {
            Some(_) => self.workspace(state)?.leaf_for(table, row),
            None => Ok(Arc::clone(table)),
        }
    }

    /// Policies come before the write, so that no constraint tells of a row that they refuse. Views come after it.
    fn check(
        &mut self,
        state: &State<'_>,
        checks: &[RowCheck],
        row: &Row,
        is_written: bool,
    ) -> Result<()> {
        for RowCheck { holds, error } in checks {
            if (error.state == SqlState::WITH_CHECK_OPTION_VIOLATION) == is_written
                && self.calling(&state.inputs, || state.inputs.evaluate(holds, row))?.iter().next()
                    != Some(Datum::Bool(true))
            {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    fn admit(&mut self, state: &State<'_>, target: &Target<'_>, row: &Row) -> Result<()> {
        if target.action.new_checks.is_empty() || target.table.item.table().is_none() {
            return Ok(());
        }
        let row = self.workspace(state)?.with_generated(target.table, row.clone())?;
        self.check(state, &target.action.new_checks, &row, false)
    }

    /// `old` has the stored columns. Returns the new row, complete.
    fn write(
        &mut self,
        state: &mut State<'_>,
        target: &Target<'_>,
        old: Option<&Row>,
        mut new: Option<Row>,
    ) -> Result<Option<Row>> {
        if target.table.item.table().is_some() {
            let mut workspace = self.session.workspace(state.inputs.session_context)?;
            new = workspace.write_row(
                target.table,
                (old.map(Row::as_ref), new),
                target.notes_rows,
                &mut state.checks,
            )?;
        }
        let Some(row) = &new else { return Ok(None) };
        match self.check(state, &target.action.new_checks, row, true) {
            Err(error)
                if error.state == SqlState::WITH_CHECK_OPTION_VIOLATION
                    && target.table.item.table().is_some() =>
            {
                Err(self.workspace(state)?.outside_view(target.table, error, row))
            }
            outcome => outcome.map(|()| new),
        }
    }

    /// The row that the leaf's triggers let in.
    fn before_insert(
        &mut self,
        state: &State<'_>,
        target: &mut Target<'_>,
        leaf: &Arc<Object>,
        row: Row,
    ) -> Result<Option<Row>> {
        let triggers = self.row_triggers(target, leaf, Event::Insert)?;
        let Some(row) = self.session.fire_before(&triggers, None, Some(row))? else {
            return Ok(None);
        };
        if !triggers.before.is_empty() && self.leaf(state, target.table, &row)?.id != leaf.id {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "moving row to another partition during a BEFORE FOR EACH ROW trigger is not supported"
            );
        }
        Ok(Some(row))
    }

    /// Returns the row that it has written and, for an upsert, whether it has updated.
    pub(super) fn insert(
        &mut self,
        state: &mut State<'_>,
        target: &mut Target<'_>,
        row: Row,
        on_conflict: Option<&mut (&OnConflict, Option<Target<'_>>)>,
    ) -> Result<Option<Row>> {
        let leaf = &self.leaf(state, target.table, &row)?;
        let Some(mut row) = self.before_insert(state, target, leaf, row)? else { return Ok(None) };

        let is_upsert = on_conflict.is_some();
        self.admit(state, target, &row)?;
        if let Some((OnConflict { arbiters, has_target, update }, updating)) = on_conflict {
            let conflict;
            (row, conflict) = self.workspace(state)?.find_conflict(
                target.table,
                row,
                (arbiters, *has_target, update.is_some()),
                &state.checks,
            )?;
            match (conflict, update.as_ref().zip(updating.as_mut())) {
                (Conflict::None, _) => {}
                (Conflict::With(old), Some((update, updating))) => {
                    let mut pair = visible(target.table, &old);
                    self.check(state, &update.action.old_checks, &pair, false)?;
                    pair.append(row.as_ref());
                    let Some(new) = self
                        .calling(&state.inputs, || state.inputs.resolve_conflict(update, &pair))?
                    else {
                        return Ok(None);
                    };
                    if self.leaf(state, target.table, &new)?.id != leaf.id {
                        return Err(freshet_table::leaves_partition());
                    }

                    let mut shown = self.replace(state, updating, &old, Some(new))?;
                    shown.iter_mut().for_each(|shown| shown.push(Datum::Bool(true)));
                    return Ok(shown);
                }
                (Conflict::With(_) | Conflict::Ignored, _) => return Ok(None),
            }
        }

        let (mut new, triggers) = (
            self.write(state, target, None, Some(row))?,
            self.row_triggers(target, leaf, Event::Insert)?,
        );
        self.queue_after(state, target, &triggers, [None, new.as_ref()])?;

        self.keep_transitions(state, target, [None, new.as_ref()])?;
        new.iter_mut().filter(|_| is_upsert).for_each(|shown| shown.push(Datum::Bool(false)));
        Ok(new)
    }

    /// For a row of the source of an `UPDATE`, `DELETE` or `MERGE`. Returns what `RETURNING` sees.
    pub(super) fn modify(
        &mut self,
        state: &mut State<'_>,
        target: &mut Target<'_>,
        mut row: Row,
        (kind, recheck): (WriteKind, Option<&Rechecker>),
    ) -> Result<Option<Row>> {
        let (table, event) = (target.table, target.action.event);
        let (width, arity) = (table.item.columns().len(), table.item.stored_columns().len());
        if table.item.table().is_some() {
            let ((old, rest), since) =
                (row.as_ref().split_at(arity), state.inputs.before()?.time());
            let change = (old, (event == Event::Update).then_some(rest));
            row = match (
                self.workspace(state)?.lock_version(table, change, since, &state.checks)?,
                recheck,
            ) {
                (Version::Same, _) => row,
                (Version::Written, _) if kind == WriteKind::Merge => {
                    return Err(error!(
                        CARDINALITY_VIOLATION,
                        "MERGE command cannot affect row a second time"
                    )
                    .with_hint(
                        "Ensure that not more than one source row matches any one target row.",
                    ));
                }
                (Version::Written, _) => return Ok(None),
                (Version::Nested, _) => return Err(changed_by_trigger(event)),
                (Version::Concurrent(Some(newest)), Some(recheck)) => {
                    match self.calling(&state.inputs, || recheck.run(newest, &state.inputs))? {
                        Some(row) => row,
                        None => return Ok(None),
                    }
                }
                (Version::Concurrent(_), _) => {
                    return Err(self.session.locker.restart("concurrent update"));
                }
            };
        }
        let (old, rest) = row.as_ref().split_at(arity);
        let (new, rest) = rest.split_at(if event == Event::Update { width } else { 0 });
        let old = old.to_row();
        if !target.action.old_checks.is_empty() {
            self.check(state, &target.action.old_checks, &visible(table, &old), false)?;
        }
        let mut shown =
            self.replace(state, target, &old, (event == Event::Update).then(|| new.to_row()))?;
        shown.iter_mut().for_each(|shown| shown.append(rest));
        Ok(shown)
    }

    /// `stored` is locked, and the newest. Returns the new row, or for a deletion the old one.
    pub(super) fn replace(
        &mut self,
        state: &mut State<'_>,
        target: &mut Target<'_>,
        stored: &Row,
        new: Option<Row>,
    ) -> Result<Option<Row>> {
        let (table, event, old) =
            (target.table, target.action.event, visible(target.table, stored));
        let leaf = &self.leaf(state, table, &old)?;
        let mut triggers = self.row_triggers(target, leaf, event)?;
        let Some(row) = self.session.fire_before(&triggers, Some(&old), new)? else {
            return Ok(None);
        };
        let (mut new, mut entered) = ((event == Event::Update).then_some(row), None);
        if let Some(next) = new
            .as_ref()
            .map(|new| self.leaf(state, table, new))
            .transpose()?
            .filter(|it| it.id != leaf.id)
        {
            triggers = self.row_triggers(target, leaf, Event::Delete)?;
            if self.session.fire_before(&triggers, Some(&old), None)?.is_none() {
                return Ok(None);
            }
            new = new.map_or(Ok(None), |new| self.before_insert(state, target, &next, new))?;
            entered = Some(self.row_triggers(target, &next, Event::Insert)?);
        }
        new.iter().try_for_each(|new| self.admit(state, target, new))?;
        if table.item.table().is_some()
            && !self.workspace(state)?.is_newest(table, stored.as_ref())?
        {
            return Err(changed_by_trigger(event));
        }
        let new = self.write(state, target, Some(stored), new)?;
        self.queue_after(
            state,
            target,
            &triggers,
            [Some(&old), new.as_ref().filter(|_| entered.is_none())],
        )?;
        if let Some(entered) = entered.filter(|_| new.is_some()) {
            self.queue_after(state, target, &entered, [None, new.as_ref()])?;
        }
        self.keep_transitions(state, target, [Some(&old), new.as_ref()])?;
        Ok(if event == Event::Update { new } else { Some(old) })
    }
}
