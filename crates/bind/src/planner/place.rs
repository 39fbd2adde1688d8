//! Placing expressions on rows, which get on the way the subqueries and shared values that they lack.

use std::collections::HashMap;

use freshet_expr::{ColumnOrder, Scalar};
use freshet_plan::logical::{ApplyKind, Relation};
use freshet_repr::Result;

use super::rows::SortKey;
use crate::planner::rows::{Rows, link};
use crate::planner::slot::{Slot, SlotId, UNPLACED, node_size};
use crate::planner::{NESTING_COST, Planner};

impl Planner {
    /// Makes `scalar` read the columns of `rows`, to which it first adds the subqueries it needs.
    pub fn place(&mut self, rows: &mut Rows, mut scalar: Scalar) -> Result<Scalar> {
        self.place_under(rows, &mut scalar, &[])?;
        Ok(scalar)
    }

    pub fn place_column(&mut self, rows: &mut Rows, scalar: Scalar) -> Result<usize> {
        let placed = self.place(rows, scalar)?;
        Ok(rows.column(placed))
    }

    pub fn place_columns(&mut self, rows: &mut Rows, scalars: &[Scalar]) -> Result<Vec<usize>> {
        scalars.iter().map(|scalar| self.place_column(rows, scalar.clone())).collect()
    }

    pub fn place_order(&mut self, rows: &mut Rows, keys: &[SortKey]) -> Result<Vec<ColumnOrder>> {
        keys.iter().map(|key| Ok(key.at(self.place_column(rows, key.value.clone())?))).collect()
    }

    /// Places `scalars`, which are evaluated only for rows that pass `condition`, and it too.
    pub fn place_filtered(
        &mut self,
        rows: &mut Rows,
        scalars: &mut [Scalar],
        condition: Option<&mut Scalar>,
    ) -> Result<()> {
        let mut guards = Vec::new();
        if let Some(condition) = condition {
            self.place_under(rows, condition, &[])?;
            if scalars.iter().any(|scalar| self.needs_guard(rows, scalar)) {
                guards.push(rows.narrow(&[], condition.clone()));
                *condition = Scalar::Column(guards[0]);
            }
        }
        scalars.iter_mut().try_for_each(|scalar| self.place_under(rows, scalar, &guards))
    }

    /// Keeps the rows that pass. A subquery sees only rows that passed the terms without one.
    pub fn filter(&mut self, rows: &mut Rows, condition: Scalar) -> Result<()> {
        let terms = rows.terms(condition);
        let (late, early): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|term| self.adds_columns(term));
        for mut terms in std::iter::once(early).chain(late.into_iter().map(|term| vec![term])) {
            self.place_filtered(rows, &mut terms, None)?;
            rows.extend(0, |relation| relation.filter(terms));
        }
        Ok(())
    }

    /// Whether placing `scalar` may add columns to the rows.
    pub fn adds_columns(&self, scalar: &Scalar) -> bool {
        scalar.support().into_iter().any(|slot| self.slots.get(slot).is_on_demand())
    }

    fn needs_guard(&self, rows: &Rows, scalar: &Scalar) -> bool {
        let pending = |slot| self.slots.is_risky(slot) && !rows.places.contains_key(&slot);
        self.slots.any_risky() && scalar.support().into_iter().any(pending)
    }

    /// `guards` are columns that say, ever more narrowly, for which rows the value is needed.
    fn place_under(
        &mut self,
        rows: &mut Rows,
        scalar: &mut Scalar,
        guards: &[usize],
    ) -> Result<()> {
        // A constant stays one, even where an equal grouping key is NULL.
        if !matches!(scalar, Scalar::Literal(_))
            && let Some(column) = rows.key_place(scalar)
        {
            *scalar = Scalar::Column(column);
            return Ok(());
        }
        let lazy = matches!(
            scalar,
            Scalar::Case { .. } | Scalar::Coalesce(_) | Scalar::And(_) | Scalar::Or(_)
        );
        if lazy && self.needs_guard(rows, scalar) {
            return self.place_lazily(rows, scalar, guards);
        }
        if let Scalar::Column(slot) = *scalar {
            *scalar = match self.place_slot(rows, slot, guards, false)? {
                Some(column) => Scalar::Column(column),
                None => Scalar::Outer { level: UNPLACED, column: slot },
            };
            return Ok(());
        }
        let mut children = scalar.children_mut().into_iter();
        children.try_for_each(|child| self.place_under(rows, child, guards))
    }

    /// Places an expression that skips operands, so that their subqueries are skipped too.
    fn place_lazily(
        &mut self,
        rows: &mut Rows,
        scalar: &mut Scalar,
        outer: &[usize],
    ) -> Result<()> {
        let mut guards = outer.to_vec();
        let take = |scalar: &mut Scalar| std::mem::replace(scalar, Scalar::Column(0));
        let (operands, goes_on): (_, fn(Scalar) -> Scalar) = match scalar {
            Scalar::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    self.place_under(rows, condition, &guards)?;
                    let taken = rows.narrow(&guards, take(condition));
                    *condition = Scalar::Column(taken);
                    self.place_under(rows, result, &[&guards[..], &[taken]].concat())?;
                    guards.push(rows.narrow(&guards, Scalar::Not(Box::new(condition.clone()))));
                    self.spend(NESTING_COST + guards.len())?;
                }
                return self.place_under(rows, otherwise, &guards);
            }
            Scalar::Coalesce(operands) => (operands, |value| Scalar::IsNull(Box::new(value))),
            Scalar::And(operands) => {
                (operands, |value| Scalar::Coalesce(vec![value, Scalar::boolean(true)]))
            }
            Scalar::Or(operands) => (operands, |value| {
                Scalar::Coalesce(vec![Scalar::Not(Box::new(value)), Scalar::boolean(true)])
            }),
            _ => return Ok(()),
        };
        let last = operands.iter().rposition(|operand| self.needs_guard(rows, operand));
        for (index, operand) in operands.iter_mut().enumerate() {
            self.place_under(rows, operand, &guards)?;
            if Some(index) < last {
                *operand = Scalar::Column(rows.guarded_column(take(operand), &guards));
                guards.push(rows.narrow(&guards, goes_on(operand.clone())));
                self.spend(NESTING_COST)?;
            }
        }
        Ok(())
    }

    /// The column for `slot`, or `None` if a query around this one supplies it.
    fn place_slot(
        &mut self,
        rows: &mut Rows,
        slot: SlotId,
        guards: &[usize],
        for_subquery: bool,
    ) -> Result<Option<usize>> {
        if let Some(column) = rows.find(slot, guards) {
            return Ok(Some(column));
        }
        let guard = guards.last().copied().filter(|_| self.slots.is_risky(slot));
        let guards = if guard.is_some() { guards } else { &[] };
        let column = match &*self.slots.get(slot).clone() {
            Slot::Shared(scalar) => {
                let mut scalar = scalar.clone();
                self.place_under(rows, &mut scalar, guards)?;
                rows.guarded_column(scalar, guards)
            }
            Slot::Subquery { relation, kind } => {
                let mut places = HashMap::new();
                for read in self.slots.reads(slot).to_vec() {
                    places.extend(self.place_slot(rows, read, guards, true)?.map(|at| (read, at)));
                }
                let mut size = NESTING_COST;
                relation.visit(&mut |node| size += node_size(node));
                self.spend(size)?;
                let mut right = relation.clone();
                if let Some(column) = guard {
                    let gate = Relation::unit().filter([Scalar::Outer { level: 1, column }]);
                    right = gate.apply(right, ApplyKind::Inner);
                }
                link(&mut right, &places);
                rows.extend(1, |left| left.apply(right, *kind))
            }
            Slot::Column { level }
                if let Some(groups) = rows.groups.as_ref().filter(|it| it.level == *level) =>
            {
                return Err(groups.not_grouped(slot, for_subquery));
            }
            Slot::Column { .. }
            | Slot::Aggregate { .. }
            | Slot::Grouping { .. }
            | Slot::Window { .. }
            | Slot::Set { .. } => return Ok(None),
        };
        match guard {
            Some(guard) => rows.guarded.insert((slot, guard), column),
            None => rows.places.insert(slot, column),
        };
        Ok(Some(column))
    }
}
