//! The end of a query: its columns, `DISTINCT`, `ORDER BY` and `LIMIT`.

use std::collections::HashMap;

use freshet_expr::{ColumnOrder, Scalar, Volatility};
use freshet_plan::logical::{ApplyKind, Relation, RowMark, Slice};
use freshet_repr::{LockWait, Result, Type, bail, error};
use freshet_syntax::tree::{Constant, Direction, Expr, Ident, Operator, Position, SortBy};

use crate::planner::rows::{RowOrder, Rows, SortKey};
use crate::planner::slot::{Slot, UNPLACED};
use crate::planner::{Planner, first_of_each};
use crate::query::grouping::group_key;
use crate::query::{Output, Tail, check_width};
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, Clause, Typing, refuse};

#[derive(PartialEq, Eq)]
pub(crate) enum Duplicates {
    Keep,
    Remove,
    /// `DISTINCT ON`.
    FirstOf(Vec<Scalar>),
}

/// What a query makes of its rows once they are filtered and grouped.
pub(crate) struct Projection {
    pub targets: Vec<Field>,
    pub order: Vec<SortKey>,
    pub duplicates: Duplicates,
}

impl Projection {
    pub fn of(targets: Vec<Field>) -> Projection {
        Projection { targets, order: Vec::new(), duplicates: Duplicates::Keep }
    }

    /// The targets, then the sort keys, then the keys of `DISTINCT ON`.
    pub fn scalars(&self) -> Vec<Scalar> {
        let mut scalars: Vec<_> =
            self.targets.iter().map(|field| field.value.scalar.clone()).collect();
        scalars.extend(self.order.iter().map(|key| key.value.clone()));
        if let Duplicates::FirstOf(keys) = &self.duplicates {
            scalars.extend_from_slice(keys);
        }
        scalars
    }
}

/// The number of the target that `name` is the name of.
fn target_named(targets: &[Field], name: &Ident, clause: Clause) -> Result<Option<usize>> {
    let (name, position) = (&*name.value, name.position());
    let Some(first) = targets.iter().position(|field| field.name == name) else { return Ok(None) };
    let differs =
        |field: &Field| field.name == name && field.value.scalar != targets[first].value.scalar;
    if targets[first..].iter().any(differs) {
        fail!(position, AMBIGUOUS_COLUMN, "{} \"{name}\" is ambiguous", clause.name());
    }
    Ok(Some(first))
}

fn target_numbered(
    targets: &[Field],
    constant: &Constant,
    clause: Clause,
    position: Position,
) -> Result<usize> {
    let clause = clause.name();
    let number = if let Constant::Number(digits) = constant { digits.parse().ok() } else { None };
    let Some(number): Option<i32> = number else {
        fail!(position, SYNTAX_ERROR, "non-integer constant in {clause}");
    };
    if !(1..=targets.len() as i32).contains(&number) {
        fail!(
            position,
            INVALID_COLUMN_REFERENCE,
            "{clause} position {number} is not in select list"
        );
    }
    Ok(number as usize - 1)
}

impl Binder<'_> {
    /// An item of a clause in which a bare name or number means a column of the result.
    pub(crate) fn target_or_expr(
        &mut self,
        expr: &Expr,
        targets: &mut [Field],
        clause: Clause,
    ) -> Result<Typed> {
        let (target, position) = match expr {
            _ if let Some(name) = expr.as_ident()
                && !(clause == Clause::GroupBy && self.scopes.level().has_column(&name.value)) =>
            {
                (target_named(targets, name, clause)?, name.position())
            }
            Expr::Constant(constant, position) => {
                (Some(target_numbered(targets, constant, clause, *position)?), *position)
            }
            _ => (None, Position::default()),
        };
        let Some(target) = target else {
            return self.in_clause(clause, |binder| binder.expr(expr));
        };
        let value = &mut targets[target].value;
        *value = self.typing().resolve(value.clone())?;
        Ok(Typed { position, ..value.clone() })
    }

    pub(crate) fn order_by(
        &mut self,
        keys: &[SortBy],
        targets: &mut [Field],
    ) -> Result<Vec<(SortKey, Position)>> {
        check_width(keys.len())?;
        let bind = |key: &SortBy| {
            let value = self.target_or_expr(&key.value, targets, Clause::OrderBy)?;
            let position = value.position;
            Ok((sort_key(&mut self.typing(), value, key)?, position))
        };
        keys.iter().map(bind).collect()
    }

    pub(crate) fn distinct_on(
        &mut self,
        exprs: &[Expr],
        targets: &mut [Field],
        order: &[(SortKey, Position)],
    ) -> Result<Duplicates> {
        check_width(exprs.len())?;
        let (mut keys, mut positions) = (Vec::new(), Vec::new());
        for expr in exprs {
            let value = self.target_or_expr(expr, targets, Clause::DistinctOn)?;
            positions.push(value.position);
            keys.push(group_key(&mut self.typing(), value)?);
        }
        // Once the order turns to something else, every key must have had its turn.

        let is_by = |sort: &SortKey, key: &Scalar| sort.value.uncollated() == key.uncollated();
        let leading =
            order.iter().take_while(|(sort, _)| keys.iter().any(|key| is_by(sort, key))).count();
        let is_late = |key: &Scalar| !order[..leading].iter().any(|(sort, _)| is_by(sort, key));
        if let Some(late) = keys.iter().position(is_late).filter(|_| leading < order.len()) {
            fail!(
                positions[late],
                INVALID_COLUMN_REFERENCE,
                "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
            );
        }
        Ok(Duplicates::FirstOf(keys))
    }

    /// Applies `tail` to the result of `VALUES` or, without `any_expression`, a set operation.
    pub(crate) fn order_result(
        &mut self,
        output: Output,
        tail: Tail<'_>,
        any_expression: bool,
    ) -> Result<Output> {
        if tail.order_by.is_empty() && tail.limit.is_none() && tail.offset.is_none() {
            return Ok(output);
        }
        self.in_level(Clause::SelectList, |binder| {
            let rows = binder.add_range(output, None, None)?;
            let mut targets = binder.star(&Default::default(), Position::default())?;
            let mut order = Vec::new();
            for (key, position) in binder.order_by(tail.order_by, &mut targets)? {
                let is_column = targets.iter().any(|field| field.value.scalar == *key.value.uncollated());
                let is_call = |slot: &Slot| slot.is_aggregate() || slot.is_window();
                if !is_column && !any_expression {
                    let error = error!(FEATURE_NOT_SUPPORTED, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
                        .with_detail("Only result column names can be used, not expressions or functions.")
                        .with_hint("Add the expression/function to every SELECT, or move the UNION into a FROM clause.");
                    return Err(position.mark(error));
                }
                refuse(binder.planner.slots.any([&key.value], is_call), "an aggregate or window call in the order of VALUES")?;
                order.push(key);
            }
            binder.project(rows, Projection { targets, order, duplicates: Duplicates::Keep }, tail)
        })
    }

    pub(crate) fn project(
        &mut self,
        mut rows: Rows,
        mut projection: Projection,
        mut tail: Tail<'_>,
    ) -> Result<Output> {
        if tail.with_ties && projection.order.is_empty() {
            bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        // PostgreSQL always sorts by the keys of `DISTINCT ON`, and programs count on it.
        if let Duplicates::FirstOf(keys) = &projection.duplicates
            && projection.order.is_empty()
            && rows.order.by.is_empty()
            && self.scopes.depth() == 0
        {
            let ascending = |key: &Scalar| SortKey {
                value: key.clone(),
                descending: false,
                nulls_first: false,
            };
            projection.order = keys.iter().map(ascending).collect();
        }
        if !projection.order.is_empty() {
            rows.order = RowOrder::default();
        }
        thin_before_sets(&mut self.planner, &mut rows, &mut projection)?;
        self.sort_before_effects(&mut rows, &mut projection, &mut tail)?;
        let scalars = projection.scalars();
        self.planner.expand_sets(&mut rows, &scalars)?;
        let Projection { targets: mut fields, order: keys, duplicates } = projection;

        // `outputs` are the columns of `rows` that stay, and `places` says where each scalar is.
        let (mut outputs, mut places, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for (number, scalar) in scalars.iter().enumerate() {
            if number < fields.len() || !known.contains_key(scalar) {
                known.entry(scalar).or_insert(outputs.len());
                outputs.push(self.planner.place_column(&mut rows, scalar.clone())?);
            }
            places.push(known[scalar]);
        }
        let (key_places, group) = places[fields.len()..].split_at(keys.len());
        let by = keys.iter().zip(key_places).map(|(key, place)| key.at(*place)).collect();
        let mut order = RowOrder { by, asked: !keys.is_empty(), is_locked: rows.order.is_locked };
        if duplicates != Duplicates::Remove && !tail.with_ties {
            order.asked |= rows.order.asked;
            for key in &rows.order.by {
                let kept = outputs.iter().position(|column| *column == key.column);
                order.by.push(ColumnOrder { column: kept.unwrap_or(outputs.len()), ..*key });
                outputs.extend(kept.is_none().then_some(key.column));
            }
        }
        let arity = outputs.len();
        let relation = rows.relation.project(outputs);
        let relation = match duplicates {
            Duplicates::Keep => relation,
            Duplicates::Remove => relation.distinct(),
            Duplicates::FirstOf(_) => {
                let order_by = order.by.iter().filter(|key| !group.contains(&key.column)).copied();
                first_of_each(relation, group.to_vec(), order_by.collect())
            }
        };
        for (place, Field { value, .. }) in fields.iter_mut().enumerate() {
            if value.ty != Type::Unknown {
                value.scalar = Scalar::Column(place);
            }
        }
        self.slice(Output { relation, arity, fields, order }, tail)
    }

    /// As `project`. The rows are sorted, locked and limited before the targets are computed.
    pub(crate) fn project_locked(
        &mut self,
        mut rows: Rows,
        (mut projection, mut marks): (Projection, Vec<RowMark>),
        tail: Tail<'_>,
    ) -> Result<Output> {
        if tail.with_ties && projection.order.is_empty() {
            bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        if tail.with_ties && marks.iter().any(|mark| mark.wait == LockWait::SkipLocked) {
            bail!(SYNTAX_ERROR, "SKIP LOCKED and WITH TIES options cannot be used together");
        }
        if !projection.order.is_empty() {
            let by = self.planner.place_order(&mut rows, &std::mem::take(&mut projection.order))?;
            rows.order = RowOrder { by, asked: true, is_locked: false };
        }
        for value in marks.iter_mut().flat_map(|mark| &mut mark.row) {
            *value = self.planner.place(&mut rows, value.clone())?;
        }
        let (relation, arity) = (rows.relation.take(), rows.arity);
        let unsorted = Output { relation, arity, fields: Vec::new(), order: rows.order.clone() };
        rows.relation = self.slice_locked(unsorted, tail, marks)?.relation;
        rows.order.is_locked = true;
        self.project(rows, projection, Tail::default())
    }

    /// Sorts and limits ahead of targets such as `nextval`, so that they are called for the rows
    /// that are returned, in their order.
    fn sort_before_effects(
        &mut self,
        rows: &mut Rows,
        projection: &mut Projection,
        tail: &mut Tail<'_>,
    ) -> Result<()> {
        let is_volatile = |scalar: &Scalar| scalar.volatility() == Volatility::Volatile;
        let Projection { targets, order, duplicates } = &*projection;
        if order.is_empty()
            || *duplicates != Duplicates::Keep
            || !targets.iter().any(|field| is_volatile(&field.value.scalar))
            || order.iter().any(|key| is_volatile(&key.value))
            || self.planner.slots.any(&projection.scalars(), Slot::is_set)
        {
            return Ok(());
        }
        let order =
            RowOrder { by: self.planner.place_order(rows, order)?, asked: true, is_locked: false };
        let (relation, arity) = (rows.relation.take(), rows.arity);
        let unsorted = Output { relation, arity, fields: Vec::new(), order: order.clone() };
        rows.relation = match self.slice(unsorted, *tail)?.relation {
            sliced @ Relation::TopK { .. } if tail.limit.is_some() => sliced,
            input => Relation::Sort { input: Box::new(input), order_by: order.by.clone() },
        };
        rows.order = order;
        projection.order.clear();
        (tail.offset, tail.limit, tail.with_ties) = (None, None, false);
        Ok(())
    }

    /// An expression of `clause` that may not read the current query's columns.
    pub(crate) fn constant_argument(
        &mut self,
        expr: &Expr,
        clause: Clause,
        word: &str,
    ) -> Result<Typed> {
        let value = self.in_clause(clause, |binder| binder.expr(expr))?;
        let (depth, at) = (self.scopes.depth(), value.position);
        if self.planner.slots.any([&value.scalar], |slot| slot.level() == Some(depth)) {
            fail!(at, INVALID_COLUMN_REFERENCE, "argument of {word} must not contain variables");
        }
        Ok(value)
    }

    fn slice(&mut self, output: Output, tail: Tail<'_>) -> Result<Output> {
        self.slice_locked(output, tail, Vec::new())
    }

    fn slice_locked(
        &mut self,
        mut output: Output,
        tail: Tail<'_>,
        marks: Vec<RowMark>,
    ) -> Result<Output> {
        if tail.offset.is_none() && tail.limit.is_none() && marks.is_empty() {
            return Ok(output);
        }
        // Counts with subqueries are computed first, in a row of their own.
        let mut counts = Rows::unit();
        let mut count = |expr: &Expr, clause: Clause| -> Result<Scalar> {
            let value = self.constant_argument(expr, clause, clause.name())?;
            let value = self.typing().coerce_operand(value, &Type::Int8, clause.name())?;
            if !self.planner.adds_columns(&value) {
                return self.planner.place(&mut counts, value);
            }
            let place = self.planner.place_column(&mut counts, value)?;
            Ok(Scalar::Outer { level: UNPLACED, column: self.slot_at(&mut counts, place) })
        };
        let offset = tail.offset.map(|offset| count(offset, Clause::Offset)).transpose()?;
        let limit = tail.limit.map(|limit| count(limit, Clause::Limit));
        let slice = Slice { offset, limit: limit.transpose()?, with_ties: tail.with_ties };
        if slice.with_ties && matches!(tail.limit, Some(Expr::Constant(Constant::Null, _))) {
            bail!(
                INVALID_ROW_COUNT_IN_LIMIT_CLAUSE,
                "row count cannot be null in FETCH FIRST ... WITH TIES clause"
            );
        }
        let (input, order_by) = (Box::new(output.relation), output.order.by.clone());
        output.relation = match output.order.asked {
            is_asked if !marks.is_empty() => {
                let order_by = if is_asked { order_by } else { Vec::new() };
                Relation::Lock { input, marks: marks.into(), group: Vec::new(), order_by, slice }
            }
            true => Relation::TopK { input, group: Vec::new(), order_by, slice },
            false => Relation::Limit { input, slice },
        };
        if counts.arity > 0 {
            let columns = counts.arity..counts.arity + output.arity;
            let sliced = Rows::new(output.relation, output.arity);
            output.relation = counts.lateral(sliced, ApplyKind::Inner).relation.project(columns);
        }
        Ok(output)
    }
}

/// Sorts by `value` as `key` says.
pub(crate) fn sort_key(typing: &mut Typing<'_, '_>, value: Typed, key: &SortBy) -> Result<SortKey> {
    value.check_comparable(true).map_err(|error| {
        error.with_hint("Use an explicit ordering operator or modify the query.")
    })?;
    let descending = match &key.direction {
        Direction::Ascending => false,
        Direction::Descending => true,
        Direction::Using(Operator { name, .. }) if name == "<" || name == ">" => name == ">",
        Direction::Using(Operator { name, position }) => {
            fail!(position, WRONG_OBJECT_TYPE, "operator {name} is not a valid ordering operator")
        }
    };
    let nulls_first = key.nulls_first.unwrap_or(descending);

    let value = typing.resolve(value)?;
    let value = match typing.names.order_of(&value)? {
        Some(collating) => collating.key(value.scalar),
        None => value.scalar,
    };
    Ok(SortKey { value, descending, nulls_first })
}

pub(crate) fn distinct_rows(
    typing: &mut Typing<'_, '_>,
    targets: &mut [Field],
    order: &[(SortKey, Position)],
) -> Result<Duplicates> {
    for Field { value, .. } in targets.iter_mut() {
        value.check_comparable(false)?;
        *value = typing.resolve(value.clone())?;
    }
    let is_target =
        |key: &SortKey| targets.iter().any(|field| field.value.scalar == *key.value.uncollated());
    if let Some((_, position)) = order.iter().find(|(key, _)| !is_target(key)) {
        fail!(
            position,
            INVALID_COLUMN_REFERENCE,
            "for SELECT DISTINCT, ORDER BY expressions must appear in select list"
        );
    }

    let keys = targets
        .iter()
        .map(|field| typing.names.equality_key(&field.value))
        .collect::<Result<Vec<_>>>()?;
    Ok(if keys.iter().any(|key| key.as_collated().is_some()) {
        Duplicates::FirstOf(keys)
    } else {
        Duplicates::Remove
    })
}

/// Applies a sorted `DISTINCT ON` ahead of the set-returning calls that only the targets make.
fn thin_before_sets(
    planner: &mut Planner,
    rows: &mut Rows,
    projection: &mut Projection,
) -> Result<()> {
    let Duplicates::FirstOf(keys) = &projection.duplicates else { return Ok(()) };
    let scalars = projection.scalars();
    let (targets, sorted) = scalars.split_at(projection.targets.len());
    let has_sets = |scalars| planner.slots.any(scalars, Slot::is_set);
    if projection.order.is_empty() || has_sets(sorted) || !has_sets(targets) {
        return Ok(());
    }
    let group = planner.place_columns(rows, keys)?;
    let order_by = planner.place_order(rows, &projection.order)?;
    rows.extend(0, |input| first_of_each(input, group, order_by));
    projection.duplicates = Duplicates::Keep;
    Ok(())
}
