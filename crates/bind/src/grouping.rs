//! `GROUP BY`, with grouping sets.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use freshet_catalog::{Item, Table, TableKey};
use freshet_expr::{Aggregate, ColumnOrder, Maintenance, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Result, Type, bail};
use freshet_syntax::tree::{Expr, GroupBy, GroupItem};

use super::coerce::Typed;
use super::query::check_width;
use super::rows::{Groups, Rows};
use super::scope::{Field, Range};
use super::slot::{Slot, SlotId, scalar_size};
use super::{Binder, Clause, refuse};

/// PostgreSQL's limits.
const MAX_SETS: usize = 4096;
const MAX_CUBE: usize = 12;

/// Numbers of keys.
type Set = BTreeSet<usize>;

pub(super) struct Grouping {
    keys: Vec<Scalar>,
    sets: Vec<Set>,
}

impl Default for Grouping {
    /// All rows are one group.
    fn default() -> Grouping {
        Grouping { keys: Vec::new(), sets: vec![Set::new()] }
    }
}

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
    pub(super) fn group_by(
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
                key.scalar = self.slots.add(Slot::Shared(key.scalar.clone()));
                target.value.scalar = key.scalar.clone();
            }
        }
        Ok(Grouping { keys: keys.into_iter().map(|key| key.scalar).collect(), sets })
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
            self.spend(sets.len())?;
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
        let depth = self.depth();
        if self
            .slots
            .any([&value.scalar], |slot| slot.is_aggregate() && slot.level() == Some(depth))
        {
            fail!(
                value.position,
                GROUPING_ERROR,
                "aggregate functions are not allowed in GROUP BY"
            );
        } else if self.slots.any([&value.scalar], Slot::is_window) {
            fail!(value.position, WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
        }
        value.check_comparable(false)?;
        self.resolve(value)
    }

    pub(super) fn group_key(&mut self, value: Typed) -> Result<Scalar> {
        value.check_comparable(false)?;
        Ok(self.resolve(value)?.scalar)
    }

    /// The calls of aggregates and of `GROUPING` in `scalars` that belong to the current query.
    pub(super) fn aggregate_calls<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
    ) -> Vec<(SlotId, Rc<Slot>)> {
        let mut calls = self.slots.reachable(scalars, |_, slot| !slot.is_aggregate());
        calls.retain(|(_, slot)| slot.is_aggregate() && slot.level() == Some(self.depth()));
        calls
    }

    /// Adds, as keys, the used columns of each table whose primary key is in every set.
    fn add_dependent_keys(&mut self, Grouping { keys, sets }: &mut Grouping) {
        let level = self.level();
        let used: BTreeSet<SlotId> = level.uses.iter().map(|(slot, _)| *slot).collect();
        let mut relied_on = Vec::new();
        for Range { object, columns, witness, .. } in &level.ranges {
            let Some(Item::Table(Table {
                key: TableKey::Primary { columns: primary },
                collection,
                ..
            })) = object.as_ref().map(|object| &object.item)
            else {
                continue;
            };
            let is_grouped = |column: &usize| {
                let origin = object.as_ref().map(|it| (it.id, it.item.column_number(*column)));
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
        let constraints = relied_on.into_iter().flat_map(|table| self.catalog.unique_keys(table));
        self.dependencies.extend(constraints.filter(|it| it.1.is_primary()).map(|it| it.0.id));
    }

    /// One row a group, with the keys, the aggregates of `calls` and then its `GROUPING`s.
    pub(super) fn group(
        &mut self,
        mut input: Rows,
        mut grouping: Grouping,
        calls: &[(SlotId, Rc<Slot>)],
    ) -> Result<Rows> {
        let (mut masks, mut aggregates, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        self.expand_sets(&mut input, &grouping.keys)?;
        for (id, slot) in calls {
            match &**slot {
                Slot::Grouping { arguments, .. } => {
                    masks.push((*id, key_numbers(arguments, &grouping.keys)?))
                }
                Slot::Aggregate { call, .. } => {
                    aggregates.push(self.place_aggregate(&mut input, call.clone())?);
                    slots.push(*id);
                }
                _ => {}
            }
        }
        self.add_dependent_keys(&mut grouping);
        let Grouping { keys, sets } = grouping;
        let columns = keys.iter().map(|key| self.place_column(&mut input, key.clone()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let size: usize = aggregates.iter().flat_map(Aggregate::scalars).map(scalar_size).sum();
        self.spend(sets.len().saturating_mul(size + aggregates.len() + keys.len() + masks.len()))?;

        let reduce = |input: Relation, set: &Set| {
            let key = set.iter().map(|key| Scalar::Column(columns[*key])).collect();
            let places: HashMap<usize, usize> = set.iter().copied().zip(0..).collect();
            let absent = || Scalar::null(Type::Unknown);
            let keys = (0..keys.len())
                .map(|key| places.get(&key).map_or_else(absent, |at| Scalar::Column(*at)));
            let results = (set.len()..).take(aggregates.len()).map(Scalar::Column);
            let masks = masks.iter().map(|(_, arguments)| {
                let bits =
                    arguments.iter().fold(0, |bits, key| bits * 2 + i64::from(!set.contains(key)));
                Scalar::literal(Datum::Int(bits), Type::Int4)
            });
            input.reduce(key, aggregates.clone()).select(keys.chain(results).chain(masks))
        };
        let relation = match &sets[..] {
            [set] => reduce(input.relation, set),
            _ => {
                let (id, arity) = (self.new_local(), input.arity);
                let inputs =
                    sets.iter().map(|set| reduce(Relation::Local { id, arity }, set)).collect();
                input.relation.let_in(id, Relation::Union { inputs })
            }
        };
        slots.extend(masks.iter().map(|(id, _)| *id));
        let mut rows = Rows::new(relation, keys.len() + slots.len());
        rows.places.extend(slots.into_iter().zip(keys.len()..));
        let mut computed = Vec::new();
        for (place, key) in keys.into_iter().enumerate() {
            match key {
                Scalar::Column(slot) => rows.places.extend([(slot, place)]),
                key => computed.push((key, place)),
            }
        }
        rows.groups = Some(Groups { level: self.depth(), computed });
        self.check_direct_arguments(&rows, calls)?;
        Ok(rows)
    }

    fn place_aggregate(&mut self, input: &mut Rows, mut call: Aggregate) -> Result<Aggregate> {
        self.place_filtered(input, &mut call.inputs, call.filter.as_mut())?;
        if call.function.maintenance() == Maintenance::Collect
            && call.order_by.is_empty()
            && !call.distinct
        {
            for key in &input.order.by {
                call.order_by.push(ColumnOrder { column: call.inputs.len(), ..*key });
                call.inputs.push(Scalar::Column(key.column));
            }
        }
        Ok(call)
    }

    /// The direct arguments of an ordered-set aggregate must be the same for a whole group.
    fn check_direct_arguments(
        &mut self,
        groups: &Rows,
        calls: &[(SlotId, Rc<Slot>)],
    ) -> Result<()> {
        for (_, slot) in calls {
            if let Slot::Aggregate { call, direct: direct @ 1.., .. } = &**slot {
                let mut trial = Rows::new(Relation::empty(groups.arity), groups.arity);
                (trial.places, trial.groups) = (groups.places.clone(), groups.groups.clone());
                self.place_filtered(&mut trial, &mut call.inputs[..*direct].to_vec(), None).map_err(|error| {
                    error.with_detail("Direct arguments of an ordered-set aggregate must use only grouped columns.")
                })?;
            }
        }
        Ok(())
    }
}

fn key_numbers(arguments: &[Scalar], keys: &[Scalar]) -> Result<Vec<usize>> {
    let numbers = arguments.iter().map(|argument| keys.iter().position(|key| key == argument));
    match numbers.collect() {
        Some(numbers) => Ok(numbers),
        None => bail!(
            GROUPING_ERROR,
            "arguments to GROUPING must be grouping expressions of the associated query level"
        ),
    }
}
