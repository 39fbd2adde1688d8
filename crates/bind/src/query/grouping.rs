//! `GROUP BY`, with grouping sets.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use freshet_catalog::{Item, Table, TableKey};
use freshet_expr::Scalar;
use freshet_repr::{Result, bail};
use freshet_syntax::tree::{Expr, GroupBy, GroupItem};

use crate::planner::group::{Grouping, Set};
use crate::planner::rows::{Groups, Rows};
use crate::planner::slot::{Slot, SlotId};
use crate::query::check_width;
use crate::scope::{Field, Range};
use crate::typing::Typed;
use crate::{Binder, Clause, Typing, refuse};

/// PostgreSQL's limits.
const MAX_SETS: usize = 4096;
const MAX_CUBE: usize = 12;

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_SETS})");
    }
    Ok(())
}

/// Each set of `left` together with each of `right`.
fn combine(left: Vec<Set>, right: Vec<Set>) -> Result<Vec<Set>> {
    check_count(left.len() * right.len())?;
    let extend = |mut set: Set, more: &Set| {
        set.extend(more);
        set
    };
    Ok(match &right[..] {
        [only] => left.into_iter().map(|set| extend(set, only)).collect(),
        _ => {
            left.iter().flat_map(|set| right.iter().map(|more| extend(set.clone(), more))).collect()
        }
    })
}

impl Binder<'_> {
    pub(crate) fn group_by(
        &mut self,
        GroupBy { distinct, items }: &GroupBy,
        targets: &mut [Field],
    ) -> Result<Grouping> {
        let mut keys = Vec::new();
        let mut sets = self
            .in_clause(Clause::GroupBy, |binder| binder.grouping_sets(items, targets, &mut keys))?;
        // A cast that changes no datum leaves no trace, so the sets could not tell the two apart.
        let distinct_keys: HashSet<_> = keys.iter().map(|key| &key.scalar).collect();
        refuse(
            sets.len() > 1 && distinct_keys.len() < keys.len(),
            "grouping sets over both a value and its cast to a wider type",
        )?;
        if *distinct {
            sets.sort();
            sets.dedup();
        }
        for key in keys.iter_mut().filter(|_| sets.len() > 1) {
            // Only the first target that is a constant key is NULL in the sets that lack the key.
            let target = targets.iter_mut().find(|field| field.value.scalar == key.scalar);
            if let (Scalar::Literal(_), Some(target)) = (&key.scalar, target) {
                key.scalar = self.planner.slots.add(Slot::Shared(key.scalar.clone()));
                target.value.scalar = key.scalar.clone();
            }
        }

        let equalities =
            keys.iter().map(|key| self.names.equality_of(key)).collect::<Result<_>>()?;
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.scalar));
        Ok(Grouping { written: keys.len(), keys, equalities, sets })
    }

    /// The sets that a list of grouping items stands for. Adds new expressions to `keys`.
    fn grouping_sets(
        &mut self,
        items: &[GroupItem],
        targets: &mut [Field],
        keys: &mut Vec<Typed>,
    ) -> Result<Vec<Set>> {
        let mut sets = vec![Set::new()];
        for item in items {
            let mut alternatives = vec![Set::new()];
            match item {
                GroupItem::Expr(expr) => {
                    alternatives = vec![self.grouping_set(expr, targets, keys)?]
                }
                GroupItem::Rollup(elements) => {
                    check_count(elements.len())?;
                    for element in elements {
                        let set = self.grouping_set(element, targets, keys)?;
                        alternatives.push(&alternatives[alternatives.len() - 1] | &set);
                    }
                }
                GroupItem::Cube(elements) if elements.len() > MAX_CUBE => {
                    bail!(TOO_MANY_COLUMNS, "CUBE is limited to {MAX_CUBE} elements")
                }
                GroupItem::Cube(elements) => {
                    for element in elements {
                        let set = self.grouping_set(element, targets, keys)?;
                        alternatives = combine(alternatives, vec![set, Set::new()])?;
                    }
                }
                GroupItem::Sets(items) => {
                    alternatives.clear();
                    for item in items.chunks(1) {
                        alternatives.extend(self.grouping_sets(item, targets, keys)?);
                        check_count(alternatives.len())?;
                    }
                }
            }
            sets = combine(sets, alternatives)?;
            self.planner.spend(sets.len())?;
        }
        Ok(sets)
    }

    /// The key that `expr` is, or those of its fields.
    fn grouping_set(
        &mut self,
        expr: &Expr,
        targets: &mut [Field],
        keys: &mut Vec<Typed>,
    ) -> Result<Set> {
        if let Expr::Row(fields) = expr {
            let sets = fields.iter().map(|field| self.grouping_set(field, targets, keys));
            return Ok(sets.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
        }
        let key = self.grouping_expression(expr, targets)?;
        let same = |known: &Typed| known.scalar == key.scalar && known.ty == key.ty;
        let number = keys.iter().position(same).unwrap_or(keys.len());
        keys.extend((number == keys.len()).then_some(key));
        check_width(keys.len()).map(|()| Set::from([number]))
    }

    fn grouping_expression(&mut self, expr: &Expr, targets: &mut [Field]) -> Result<Typed> {
        let value = self.target_or_expr(expr, targets, Clause::GroupBy)?;
        let (slots, depth, position) = (&self.planner.slots, self.scopes.depth(), value.position);
        if slots.any([&value.scalar], |slot| slot.is_aggregate() && slot.level() == Some(depth)) {
            fail!(position, GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
        } else if slots.any([&value.scalar], Slot::is_window) {
            fail!(position, WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
        }
        value.check_comparable(false)?;
        self.typing().resolve(value)
    }

    /// The calls of aggregates and of `GROUPING` in `scalars` that belong to the current query.
    pub(crate) fn aggregate_calls<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
    ) -> Vec<(SlotId, Rc<Slot>)> {
        let mut calls = self.planner.slots.reachable(scalars, |_, slot| !slot.is_aggregate());
        calls.retain(|(_, slot)| slot.is_aggregate() && slot.level() == Some(self.scopes.depth()));
        calls
    }

    /// One row for each group of the current query.
    pub(crate) fn grouped(
        &mut self,
        input: Rows,
        mut grouping: Grouping,
        calls: &[(SlotId, Rc<Slot>)],
    ) -> Result<Rows> {
        self.add_dependent_keys(&mut grouping);
        let ungrouped = self.scopes.level().uses_outside(&grouping.keys);
        let groups = Groups { level: self.scopes.depth(), computed: Vec::new(), ungrouped };
        self.planner.group(input, grouping, calls, groups)
    }

    /// Adds, as keys, the used columns of each table whose primary key is in every set.
    fn add_dependent_keys(&mut self, Grouping { keys, sets, .. }: &mut Grouping) {
        let level = self.scopes.level();
        let used: BTreeSet<SlotId> = level.uses.iter().map(|(slot, _)| *slot).collect();
        let mut relied_on = Vec::new();
        for Range { object, columns, witness, .. } in &level.ranges {
            let Some(object) = object else { continue };
            let Item::Table(Table {
                key: TableKey::Primary { columns: primary }, collection, ..
            }) = &object.item
            else {
                continue;
            };
            let is_grouped = |column: &usize| {
                let origin = Some((object.id, object.item.column_number(*column)));
                let field = columns.iter().find(|field| field.value.origin == origin);
                let key = keys.iter().position(|key| field.is_some_and(|f| f.value.scalar == *key));
                key.is_some_and(|key| sets.iter().all(|set| set.contains(&key)))
            };
            if !primary.iter().all(is_grouped) {
                continue;
            }
            let slots =
                columns.iter().filter_map(|field| field.value.scalar.as_column()).chain(*witness);
            for dependent in slots.filter(|slot| used.contains(slot)).map(Scalar::Column) {
                if !keys.contains(&dependent) {
                    sets.iter_mut().for_each(|set| set.extend([keys.len()]));
                    keys.push(dependent);
                    relied_on.push(*collection);
                }
            }
        }
        let keys = relied_on.into_iter().flat_map(|table| self.names.catalog.unique_keys(table));
        self.names.dependencies.extend(keys.filter(|it| it.1.is_primary()).map(|it| it.0.id));
    }
}

pub(crate) fn group_key(typing: &mut Typing<'_, '_>, value: Typed) -> Result<Scalar> {
    value.check_comparable(false)?;

    let value = typing.resolve(value)?;
    typing.names.equality_key(&value)
}
