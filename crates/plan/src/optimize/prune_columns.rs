//! Removes the columns that nothing reads, and the operators that only compute them.
//!
//! A `Project` remains only where rows are stored, or where a layout is prescribed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use freshet_expr::{Aggregate, Scalar};
use freshet_repr::CollectionId;

use super::Optimizer;
use crate::facts::Analysis;
use crate::logical::{ApplyKind, JoinKind, LocalId, Relation};
use crate::predicate::{is_volatile, join_keys};

type Columns = BTreeSet<usize>;

/// The new number of each column that is needed.
type Places = BTreeMap<usize, usize>;

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    let analysis = Some(Analysis::new(optimizer.environment));
    let mut pruner = Pruner { analysis, ..Pruner::default() };
    *relation = pruner.whole(relation.take());
    if !pruner.locals.is_empty() {
        pruner.narrow_locals(relation);
    }
}

/// The columns of each collection that the result depends on, whatever its keys are.
pub fn columns_read(relation: Relation) -> BTreeMap<CollectionId, Columns> {
    let mut pruner = Pruner::default();
    pruner.whole(relation);
    pruner.collections
}

#[derive(Default)]
struct Pruner<'a> {
    /// Absent when the plan is only inspected.
    analysis: Option<Analysis<'a>>,
    /// The columns that are read of each `Let`.
    locals: HashMap<LocalId, Columns>,
    collections: BTreeMap<CollectionId, Columns>,
}

fn unmoved(columns: &Columns) -> Places {
    columns.iter().map(|&column| (column, column)).collect()
}

fn add_support(scalar: &Scalar, columns: &mut Columns) {
    scalar.visit_columns(&mut |column| columns.extend([column]));
}

impl Pruner<'_> {
    fn whole(&mut self, relation: Relation) -> Relation {
        let all = (0..relation.arity()).collect();
        self.exactly(relation, &all).0
    }

    /// Just the `needed` columns, in their order.
    fn exactly(&mut self, relation: Relation, needed: &Columns) -> (Relation, Places) {
        let (relation, places) = self.prune(relation, needed);
        let relation = relation.project(needed.iter().map(|column| places[column]));
        (relation, needed.iter().copied().zip(0..).collect())
    }

    /// At least the `needed` columns, in any order.
    fn prune(&mut self, mut relation: Relation, needed: &Columns) -> (Relation, Places) {
        match relation {
            Relation::Get { collection, .. } => {
                self.collections.entry(collection).or_default().extend(needed);
                (relation, unmoved(needed))
            }
            Relation::View { definition, .. } if self.analysis.is_none() => {
                (self.whole(*definition), unmoved(needed))
            }
            Relation::Local { id, .. } if self.locals.contains_key(&id) => {
                self.locals.entry(id).or_default().extend(needed);
                (
                    relation.project(needed.iter().copied()),
                    needed.iter().copied().zip(0..).collect(),
                )
            }
            Relation::Let { id, value, body } => {
                self.analysis.iter_mut().for_each(|analysis| analysis.bind(id, &value));
                self.locals.insert(id, Columns::new());
                let (body, places) = self.prune(*body, needed);
                let read = self.locals[&id].clone();
                (self.exactly(*value, &read).0.let_in(id, body), places)
            }
            Relation::LetRec { bindings, limit, body } => {
                let bindings =
                    bindings.into_iter().map(|(id, value)| (id, self.whole(value))).collect();
                let (body, places) = self.prune(*body, needed);
                (Relation::LetRec { bindings, limit, body: Box::new(body) }, places)
            }
            Relation::Project { input, columns } => {
                let (input, places) =
                    self.prune(*input, &needed.iter().map(|&at| columns[at]).collect());
                (input, needed.iter().map(|&at| (at, places[&columns[at]])).collect())
            }
            Relation::Map { input, scalars } => self.map(*input, scalars, needed.clone()),
            Relation::Join { left, right, kind, on } => self.join(*left, *right, kind, on, needed),
            Relation::Union { .. } => {
                let union = relation.map_inputs(|input| self.exactly(input, needed).0);
                (union, needed.iter().copied().zip(0..).collect())
            }
            Relation::Reduce { .. } => self.reduce(relation, needed),
            Relation::Window { input, .. } if needed.range(input.arity()..).next().is_none() => {
                self.prune(*input, needed)
            }
            Relation::Apply { left, right, kind } if self.analysis.is_some() => {
                self.apply(*left, *right, kind, needed)
            }
            Relation::Apply { ref mut right, .. } => {
                let mut read = needed.clone();
                right.visit_scalars(&mut |scalar, depth| match scalar {
                    Scalar::Outer { level, column } if *level == depth + 1 => {
                        read.extend([*column])
                    }
                    _ => {}
                });
                **right = self.whole(right.take());
                // The plan is only inspected, so its outer columns may go stale.
                self.extension(relation, read)
            }
            Relation::Filter { .. }
            | Relation::FlatMap { .. }
            | Relation::Window { .. }
            | Relation::TopK { .. }
            | Relation::Sort { .. }
            | Relation::Lock { .. }
            | Relation::Limit { .. } => self.extension(relation, needed.clone()),
            _ => (relation.map_inputs(|input| self.whole(input)), unmoved(needed)),
        }
    }

    /// An operator that hands on the columns of its input, and may append others.
    fn extension(&mut self, mut relation: Relation, mut needed: Columns) -> (Relation, Places) {
        let input = relation.children_mut()[0].take();
        let arity = input.arity();
        let appended = needed.split_off(&arity);
        let streams = matches!(relation, Relation::Filter { .. } | Relation::FlatMap { .. });
        relation.for_each_scalar(|scalar| add_support(scalar, &mut needed));
        if !streams {
            // Ties are broken column by column, so only those after the last needed one may go.
            needed.extend(0..needed.last().copied().unwrap_or(0));
        }
        needed.extend(key_columns(&mut relation).map(|column| *column));
        let (input, mut places) =
            if streams { self.prune(input, &needed) } else { self.exactly(input, &needed) };
        let width = input.arity();
        *relation.children_mut()[0] = input;
        relation.for_each_scalar_mut(|scalar| scalar.permute(|column| places[&column]));
        key_columns(&mut relation).for_each(|column| *column = places[column]);
        places.extend(appended.into_iter().map(|column| (column, column - arity + width)));
        (relation, places)
    }

    fn map(
        &mut self,
        input: Relation,
        scalars: Vec<Scalar>,
        mut needed: Columns,
    ) -> (Relation, Places) {
        let arity = input.arity();
        for (at, scalar) in scalars.iter().enumerate().rev() {
            if needed.contains(&(arity + at)) || is_volatile(scalar) {
                needed.insert(arity + at);
                add_support(scalar, &mut needed);
            }
        }
        let mapped = needed.split_off(&arity);
        let (input, mut places) = self.prune(input, &needed);
        let width = input.arity();
        let mut kept = Vec::new();
        for (mut scalar, column) in
            scalars.into_iter().zip(arity..).filter(|(_, at)| mapped.contains(at))
        {
            scalar.permute(|column| places[&column]);
            let place = scalar.as_column().unwrap_or_else(|| {
                kept.push(scalar);
                width + kept.len() - 1
            });
            places.insert(column, place);
        }
        (input.map(kept), places)
    }

    fn join(
        &mut self,
        left: Relation,
        right: Relation,
        kind: JoinKind,
        mut on: Vec<Scalar>,
        needed: &Columns,
    ) -> (Relation, Places) {
        let arity = left.arity();
        if kind == JoinKind::Left
            && needed.range(arity..).next().is_none()
            && let Some(analysis) = &mut self.analysis
            && analysis
                .facts(&right)
                .is_unique_by(join_keys(&on, arity).iter().map(|key| &key.right))
        {
            return self.prune(left, needed);
        }
        let mut of_left = needed.clone();
        on.iter().for_each(|term| add_support(term, &mut of_left));
        let of_right = of_left.split_off(&arity).into_iter().map(|column| column - arity).collect();
        let (left, mut places) = self.exactly(left, &of_left);
        let (right, right_places) = self.exactly(right, &of_right);
        places
            .extend(right_places.into_iter().map(|(old, new)| (old + arity, new + of_left.len())));
        on.iter_mut().for_each(|term| term.permute(|column| places[&column]));
        (left.join(right, kind, on), places)
    }

    /// One that decorrelation has kept, and so has no other inside.
    fn apply(
        &mut self,
        left: Relation,
        right: Relation,
        kind: ApplyKind,
        needed: &Columns,
    ) -> (Relation, Places) {
        let (arity, mut of_left) = (left.arity(), needed.clone());
        let of_right = of_left.split_off(&arity).into_iter().map(|column| column - arity).collect();
        let (mut right, right_places) = self.exactly(right, &of_right);
        right.visit_scalars(&mut |scalar, _| {
            if let Scalar::Outer { column, .. } = scalar {
                of_left.insert(*column);
            }
        });
        let (left, mut places) = self.exactly(left, &of_left);
        right.visit_scalars_mut(&mut |scalar, _| {
            if let Scalar::Outer { column, .. } = scalar {
                *column = places[column];
            }
        });
        places
            .extend(right_places.into_iter().map(|(old, new)| (old + arity, new + of_left.len())));
        (left.apply(right, kind), places)
    }

    fn reduce(&mut self, mut relation: Relation, needed: &Columns) -> (Relation, Places) {
        let Relation::Reduce { input, key, aggregates } = &mut relation else {
            return (relation, unmoved(needed));
        };
        let input = input.take();
        // A constant tells no groups apart, but without any key an empty input has a group.
        let has_other_key = key.iter().any(|scalar| scalar.as_literal().is_none());
        let mut kept: Columns = needed.clone();
        kept.extend((0..key.len()).filter(|&at| !has_other_key || key[at].as_literal().is_none()));
        // An aggregate that nobody reads may still decide in which order a later one takes its rows.
        let sharing = Aggregate::sharing_order(aggregates).into_iter().map(|at| key.len() + at);
        kept.extend(sharing.rev().skip_while(|column| !needed.contains(column)));
        let mut keeps = (0..).map(|column| kept.contains(&column));
        key.retain(|_| keeps.next() == Some(true));
        aggregates.retain(|_| keeps.next() == Some(true));
        if kept.is_empty() {
            return (Relation::unit(), Places::new());
        }
        let mut read = Columns::new();
        relation.for_each_scalar(|scalar| add_support(scalar, &mut read));
        let (input, places) = self.prune(input, &read);
        *relation.children_mut()[0] = input;
        relation.for_each_scalar_mut(|scalar| scalar.permute(|column| places[&column]));
        (relation, kept.into_iter().zip(0..).collect())
    }

    /// Adapts the readers of each `Let` to its narrower value. One that does not read all columns
    /// lies beneath a `Project`.
    fn narrow_locals(&self, relation: &mut Relation) {
        relation.inputs_mut().into_iter().for_each(|input| self.narrow_locals(input));
        if let Relation::Project { input, columns } = relation
            && let Relation::Local { id, .. } = **input
            && let Some(kept) = self.locals.get(&id)
        {
            let places: Places = kept.iter().copied().zip(0..).collect();
            let local = Relation::Local { id, arity: kept.len() };
            *relation = local.project(columns.iter().map(|column| places[column]));
        }
    }
}

/// The columns that an operator names outside its expressions.
fn key_columns(relation: &mut Relation) -> impl Iterator<Item = &mut usize> {
    let (group, order_by) = relation.keys_mut();
    group.into_iter().flatten().chain(order_by.iter_mut().map(|by| &mut by.column))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn unread_maps_go_unless_they_are_volatile() {
        let plan = |scalar| get(A).map([scalar]).project([1]);
        assert_eq!(rewritten(run, plan(risky(2))), get(A).project([1]));
        let volatile = plan(call("random", Vec::new()));
        assert_eq!(rewritten(run, volatile.clone()), volatile);
    }

    #[test]
    fn columns_that_break_ties_stay() {
        let expected = top_k(get(A).project([0, 1]), &[], 1, 1).project([1]);
        assert_eq!(rewritten(run, top_k(get(A), &[], 1, 1).project([1])), expected);
    }

    #[test]
    fn a_left_join_that_can_only_add_unread_columns_goes() {
        let plan =
            |key| get(A).join(get(B), JoinKind::Left, vec![eq(col(1), col(key))]).project([2]);
        assert_eq!(rewritten(run, plan(3)), get(A).project([2]));
        assert!(rewritten(run, plan(4)).collections().contains(&CollectionId(B)));
    }

    #[test]
    fn a_binding_keeps_what_any_reader_needs() {
        let readers =
            |arity, second| local(0, arity).project([0]).union(local(0, arity).project([second]));
        let expected = get(A).project([0, 2]).let_in(LocalId(0), readers(2, 1));
        assert_eq!(rewritten(run, get(A).let_in(LocalId(0), readers(3, 2))), expected);
    }
}
