//! Lifts a subquery by moving its correlated filters to the top. That does its work for all rows,
//! whether an outer row asks for them or not, so it gives up at anything that could then fail.

use freshet_expr::{Aggregate, AggregateFunction, Comparison, Scalar};

use super::gate::Gate;
use super::{Lifted, is_correlated, reads_left};
use crate::logical::{JoinKind, Relation};
use crate::order::limit_as_top_k;
use crate::predicate::{columns, is_volatile, permuted, reads_columns, size, substituted};

/// Bounds the growth of outputs that are built from each other.
const MAX_OUTPUT_SIZE: usize = 256;

pub fn lift(right: Relation, gate: Gate) -> Option<Lifted> {
    let mut lifted = pull(right, gate)?;
    let has_key = lifted.conditions.iter().any(|term| as_key(term).is_some());
    for term in &mut lifted.conditions {
        let Some((_, inner, _)) = sides(term) else { continue };
        if !inner.can_fail() {
            continue;
        }
        // As a join's key it would be evaluated on every row of the relation.
        if has_key {
            *term = Scalar::Coalesce(vec![term.clone(), Scalar::boolean(false)]);
        } else {
            lifted.relation = gate.protect_from(lifted.relation.take(), inner);
        }
    }
    Some(lifted)
}

/// Whether it may be evaluated on any row of the subquery, before the join.
pub fn is_plain(scalar: &Scalar) -> bool {
    !reads_left(scalar) && !scalar.can_fail() && !is_volatile(scalar)
}

/// A comparison of an expression of the subquery with one of the left row, in that order.
pub fn sides(term: &Scalar) -> Option<(Comparison, &Scalar, &Scalar)> {
    let Scalar::Compare(comparison, first, second) = term else { return None };
    let orders = [(*comparison, &**first, &**second), (comparison.flipped(), second, first)];
    orders
        .into_iter()
        .find(|(_, inner, outer)| !reads_left(inner) && reads_left(outer) && !reads_columns(outer))
}

fn is_equality(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Eq | Comparison::NotDistinct)
}

fn as_key(term: &Scalar) -> Option<(Comparison, &Scalar, &Scalar)> {
    sides(term).filter(|(comparison, inner, _)| {
        is_equality(*comparison) && reads_columns(inner) && is_plain(inner)
    })
}

fn pull(mut relation: Relation, gate: Gate) -> Option<Lifted> {
    if !is_correlated(&relation) {
        return Some(Lifted::uncorrelated(gate.protect(relation)));
    }
    match relation {
        _ if relation.any_scalar(is_volatile) => None,
        Relation::Filter { input, predicates } => Some(pull(*input, gate)?.filter(predicates)),
        Relation::Map { input, scalars } => pull(*input, gate)?.map(scalars),
        Relation::Project { input, columns } => {
            let input = pull(*input, gate)?;
            let outputs = columns.iter().map(|&column| input.outputs[column].clone()).collect();
            Some(Lifted { outputs, ..input })
        }
        Relation::Sort { input, .. } => pull(*input, gate),
        Relation::Limit { input, slice } => pull(limit_as_top_k(*input, slice), gate),
        Relation::Let { id, value, body } if !is_correlated(&value) => {
            let body = pull(*body, gate)?;
            Some(Lifted { relation: gate.protect(*value).let_in(id, body.relation), ..body })
        }
        Relation::Join { left, right, kind: JoinKind::Inner, on } => Some(
            pull(*left, gate)?
                .join_with(pull(*right, gate)?, JoinKind::Inner, Vec::new())?
                .filter(on),
        ),
        Relation::Join { left, right, kind, on }
            if kind != JoinKind::Full && !is_correlated(&right) =>
        {
            pull(*left, gate)?.join_with(pull(*right, gate)?, kind, on)
        }
        _ if relation.any_scalar(reads_left) || relation.node_can_fail() => None,
        Relation::Distinct { input } if input.arity() == 0 => {
            let mut input = pull(*input, gate)?;
            input.summarize().map(|()| input)
        }
        Relation::Reduce { ref key, .. } if key.is_empty() => None,
        Relation::Distinct { ref mut input }
        | Relation::Reduce { ref mut input, .. }
        | Relation::TopK { ref mut input, .. }
        | Relation::Window { ref mut input, .. } => pull(input.take(), gate)?.per_key(relation),
        _ => None,
    }
}

impl Lifted {
    pub(super) fn has_key(&self) -> bool {
        self.conditions.iter().any(|term| as_key(term).is_some())
    }

    /// The column of the relation that holds `scalar`.
    pub(super) fn store(&mut self, scalar: Scalar) -> usize {
        scalar.as_column().unwrap_or_else(|| {
            self.relation = self.relation.take().map([scalar]);
            self.relation.arity() - 1
        })
    }

    fn filter(mut self, predicates: Vec<Scalar>) -> Lifted {
        let predicates = predicates.into_iter().map(|term| substituted(term, &self.outputs));
        let (plain, rest): (Vec<_>, Vec<_>) = predicates.partition(is_plain);
        self.relation = self.relation.filter(plain);
        // What a guard stands in for comes later.
        self.conditions.extend(rest.into_iter().filter(|term| !matches!(term, Scalar::Guard(_))));
        self
    }

    fn map(mut self, scalars: Vec<Scalar>) -> Option<Lifted> {
        for scalar in scalars {
            let own_size = size(&scalar);
            let mut output = substituted(scalar, &self.outputs);
            if is_plain(&output) {
                output = Scalar::Column(self.store(output));
            } else if size(&output) > own_size + MAX_OUTPUT_SIZE {
                return None;
            }
            self.outputs.push(output);
        }
        Some(self)
    }

    fn join_with(mut self, right: Lifted, kind: JoinKind, on: Vec<Scalar>) -> Option<Lifted> {
        let (arity, visible) = (self.relation.arity(), self.outputs.len());
        let shifted = |scalar| permuted(scalar, |column| arity + column);
        self.outputs.extend(right.outputs.into_iter().map(shifted));
        self.conditions.extend(right.conditions.into_iter().map(shifted));
        let on: Vec<Scalar> = on.into_iter().map(|term| substituted(term, &self.outputs)).collect();
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            self.outputs.truncate(visible);
        }
        on.iter()
            .all(is_plain)
            .then(|| Lifted { relation: self.relation.join(right.relation, kind, on), ..self })
    }

    /// The inner sides of the conditions that are keys, and the conditions again, with the keys in
    /// the columns from `first` on. Fails if another condition reads the relation.
    fn split_keys(conditions: &[Scalar], first: usize) -> Option<(Vec<Scalar>, Vec<Scalar>)> {
        let mut keys = Vec::new();
        let rewrite = |term: &Scalar| {
            if !reads_columns(term) {
                return Some(term.clone());
            }
            let (comparison, inner, outer) = as_key(term)?;
            keys.push(inner.clone());
            Some(outer.clone().compare(comparison, Scalar::Column(first + keys.len() - 1)))
        };
        let conditions = conditions.iter().map(rewrite).collect::<Option<_>>()?;
        Some((keys, conditions))
    }

    /// Runs `operator`, whose input has been taken, for each value of the keys apart.
    fn per_key(self, mut operator: Relation) -> Option<Lifted> {
        let arity = self.outputs.len();
        // The keys follow the input's columns, except in the output of a `Reduce`.
        let first = if let Relation::Reduce { key, .. } = &operator { key.len() } else { arity };
        let (keys, conditions) = Lifted::split_keys(&self.conditions, first)?;
        if !self.outputs.iter().all(is_plain) {
            return None;
        }
        let (count, places) = (keys.len(), arity..arity + keys.len());
        if let Relation::Reduce { key, .. } = &mut operator {
            key.extend(columns(places));
        } else if let (Some(group), _) = operator.keys_mut() {
            group.extend(places);
        }
        *operator.children_mut()[0] = self.relation.select(self.outputs.into_iter().chain(keys));
        let outputs = columns((0..first).chain(first + count..operator.arity()));
        Some(Lifted { relation: operator, conditions, outputs })
    }

    /// Leaves one row in place of all that match a left row, if the conditions allow that. For a
    /// lone inequality, that row holds the least or the greatest value.
    fn summarize(&mut self) -> Option<()> {
        let is_inequality = |term: &Scalar| {
            sides(term).is_some_and(|(comparison, inner, _)| {
                !is_equality(comparison) && reads_columns(inner) && is_plain(inner)
            })
        };
        let mut others = self.conditions.clone();
        let inequality = others.iter().position(is_inequality).map(|at| others.remove(at));
        let (keys, conditions) = Lifted::split_keys(&others, 0)?;
        (self.conditions, self.outputs) = (conditions, Vec::new());
        let Some((comparison, inner, outer)) = inequality.as_ref().and_then(sides) else {
            self.relation = self.relation.take().select(keys).distinct();
            return Some(());
        };
        let extremes = match comparison {
            Comparison::Lt | Comparison::LtEq => vec![AggregateFunction::least()],
            Comparison::Gt | Comparison::GtEq => vec![AggregateFunction::greatest()],
            Comparison::NotEq | Comparison::Eq | Comparison::NotDistinct => {
                vec![AggregateFunction::least(), AggregateFunction::greatest()]
            }
        };
        let tests = columns(keys.len()..keys.len() + extremes.len()).into_iter();
        self.conditions.push(Scalar::disjunction(
            tests.map(|extreme| extreme.compare(comparison, outer.clone())),
        ));
        let aggregates =
            extremes.into_iter().map(|function| Aggregate::new(function, vec![inner.clone()]));
        self.relation = self.relation.take().reduce(keys, aggregates.collect());
        Some(())
    }

    /// For a semi or anti join: summarized, where a left row might otherwise try many rows in vain.
    pub(super) fn for_existence(mut self) -> Lifted {
        if !self.has_key() || !self.conditions.iter().all(reads_columns) {
            self.summarize();
        }
        self
    }
}
