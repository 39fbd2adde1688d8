//! The rows of a `MERGE`: its source, each row with its match in the table and with what is to become of that.

use freshet_catalog::{Event, Privileges};
use freshet_expr::{Comparison, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Type};
use freshet_syntax::tree::{JoinKind, Merge, MergeAction, MergeClause};

use super::target::Changed;
use super::{Listed, Storing, assigned_columns, complete, value_or_default};
use crate::{Binder, Clause, WriteAction};

pub fn merge_source(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    merge: &Merge,
) -> Result<(Relation, Vec<WriteAction>)> {
    let (catalog, width) = (binder.names.catalog, target.width());
    let (relation, events) = binder.in_level(Clause::Update, |binder| {
        let (mut existing, base) = target.existing_rows(binder)?;
        if merge.table.is_only && target.base.item.partitioning().is_some() {
            existing.extend(0, |rows| rows.filter([Scalar::boolean(false)]));
        }
        let stored = Vec::from_iter(
            (0..target.arity()).map(|at| Scalar::Column(binder.slot_at(&mut existing, at))),
        );
        let key =
            target.base.item.table().and_then(|it| it.key_columns().first().copied()).unwrap_or(0);
        let source = binder.seeing(1, Clause::Update, |binder| binder.item_rows(&merge.source))?;
        binder.check_distinct_names(0, 1)?;
        let condition = binder.clause_condition(&merge.condition, Clause::JoinCondition)?;
        let inserts = merge.clauses.iter().any(|it| !it.is_matched);
        let mut rows = binder.planner.join(
            source,
            existing,
            if inserts { JoinKind::Left } else { JoinKind::Inner },
            condition,
        )?;

        let (mut choices, mut values, mut events) = (Vec::new(), Vec::new(), Vec::new());
        for MergeClause { is_matched, condition, action } in &merge.clauses {
            let own = &mut binder.scopes.level().ranges[0];
            (own.columns_hidden, own.name_hidden) = (!is_matched, !is_matched);
            let is_absent = stored[key].clone().is_null();
            let condition = condition
                .as_ref()
                .map(|it| binder.clause_condition(it, Clause::MergeCondition))
                .transpose()?;
            let applies = Scalar::conjunction(
                [if *is_matched { !is_absent } else { is_absent }].into_iter().chain(condition),
            );
            let number = Scalar::int8(events.len() as i64);
            let (event, assigned, new) = match action {
                MergeAction::Nothing => {
                    choices.push((applies, Scalar::null(Type::Int8)));
                    continue;
                }
                MergeAction::Delete => target
                    .require(binder, Event::Delete, Vec::new())
                    .map(|()| (Event::Delete, Vec::new(), Vec::new()))?,
                MergeAction::Update(assignments) => {
                    let (assigned, values): (Vec<_>, Vec<_>) =
                        assigned_columns(binder, target, assignments, &stored)?.into_iter().unzip();
                    let new = complete(width, &assigned, values, |at| stored[at].clone());
                    (Event::Update, assigned, new)
                }
                MergeAction::Insert { columns, overriding, values } => {
                    let values = binder.expanded(values, value_or_default)?;
                    let listed = Listed::inserted(binder, target, columns, &values)?;
                    let values =
                        listed.assign(binder, target, values, Storing::Insert(*overriding))?;
                    (
                        Event::Insert,
                        Vec::new(),
                        complete(width, &listed.columns, values, |at| {
                            target.default_of(catalog, at)
                        }),
                    )
                }
            };
            choices.push((applies, number));
            values.push(new);
            events.push((event, assigned));
        }
        let choice =
            Scalar::Case { branches: choices, otherwise: Box::new(Scalar::null(Type::Int8)) };
        let place = binder.planner.place_column(&mut rows, choice)?;
        rows.extend(0, |rows| rows.filter([!Scalar::Column(place).is_null()]));
        let choice = Scalar::Column(binder.slot_at(&mut rows, place));
        let new = target.base.item.columns().iter().enumerate().map(|(at, column)| {
            let is_chosen = |number| choice.clone().compare(Comparison::Eq, Scalar::int8(number));
            let branches = Vec::from_iter(
                (0..)
                    .zip(&values)
                    .filter_map(|(number, new)| Some((is_chosen(number), new.get(at)?.clone()))),
            );
            let none = Scalar::null(column.ty.clone());
            if branches.is_empty() {
                none
            } else {
                Scalar::Case { branches, otherwise: Box::new(none) }
            }
        });
        let all = Vec::from_iter(stored.iter().cloned().chain(new).chain([choice.clone()]));
        let columns = binder.planner.place_columns(&mut rows, &all)?;
        target.restrict(binder, (&base, &rows.relation), None)?;
        Ok((rows.relation.project(columns), events))
    })?;
    let mut actions = Vec::new();
    for (event, assigned) in events {
        let mut action = target.action(binder, event, assigned)?;
        if event != Event::Insert {
            target.check_old_row(binder, &mut action)?;
        }
        actions.push(action);
    }
    if actions.is_empty() {
        binder.names.needs.add(Privileges::SELECT, target.object.id, []);
    }
    Ok((binder.close(relation)?, actions))
}
