//! Turns every `Apply` into joins, innermost first, but for those that a query does better to [`keep`].
//!
//! The right side is *lifted*: it becomes a relation that reads no outer column, and conditions
//! that match its rows to the left rows. [`pull`] gets these by moving the correlated filters to
//! the top, and [`domain`] in any case, by running the right side for all left rows at once.
//!
//! In `EXISTS (SELECT FROM c WHERE c.x = a.x AND c.y < 5)`, the relation is `c` filtered by `c.y < 5`
//! and the condition is `c.x = a.x`. The `Apply` becomes a semi join on that condition.
//!
//! While an `Apply` is being removed, its left row is `Scalar::Outer` of level 0.

mod domain;
mod gate;
mod keep;
mod pull;
mod quantified;

use std::collections::HashSet;

use freshet_expr::{Aggregate, Context, Scalar, Volatility, syntax};
use freshet_repr::{Arena, Datum, Type};

use self::gate::Gate;
use super::{Executor, Optimizer, order_joins};
use crate::facts::Analysis;
use crate::logical::{ApplyKind, JoinKind, LocalId, LocalIds, Relation, nulls};
use crate::predicate::columns;

/// A one-shot query restricts an aggregate to its left rows if they are this many times fewer.
const RESTRICTION_FACTOR: f64 = 10.0;

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    let (analysis, ids) = (Analysis::new(optimizer.environment), &optimizer.ids);
    let mut decorrelator =
        Decorrelator { optimizer, analysis, ids, gates: HashSet::new(), nesting: 0 };
    *relation = decorrelator.visit(relation.take(), &[]);
}

struct Decorrelator<'a> {
    optimizer: &'a Optimizer<'a>,
    analysis: Analysis<'a>,
    ids: &'a LocalIds,
    gates: HashSet<LocalId>,
    /// How many subqueries and loops are around the node at hand.
    nesting: usize,
}

/// For one left row, the `outputs` of the rows of `relation` that pass the `conditions`.
#[derive(Clone)]
struct Lifted {
    relation: Relation,
    conditions: Vec<Scalar>,
    outputs: Vec<Scalar>,
}

impl Lifted {
    fn uncorrelated(relation: Relation) -> Lifted {
        Lifted { outputs: columns(0..relation.arity()), relation, conditions: Vec::new() }
    }

    /// The join with `left`, and the outputs in terms of it.
    fn join(self, left: Relation, kind: JoinKind) -> (Relation, Vec<Scalar>) {
        let arity = left.arity();
        let rebase = |scalars: Vec<Scalar>| scalars.into_iter().map(|scalar| beside(scalar, arity));
        (
            left.join(self.relation, kind, rebase(self.conditions).collect()),
            rebase(self.outputs).collect(),
        )
    }
}

fn outer(column: usize) -> Scalar {
    Scalar::Outer { level: 0, column }
}

fn reads_left(scalar: &Scalar) -> bool {
    scalar.contains(|node| matches!(node, Scalar::Outer { level: 0, .. }))
}

fn is_correlated(relation: &Relation) -> bool {
    relation.any(&mut |node| node.any_scalar(reads_left))
}

/// Rewrites an expression of the right side for rows that start with `width` other columns, among
/// which `place` finds those of the left row.
fn rebase(scalar: &mut Scalar, width: usize, place: impl Fn(usize) -> usize) {
    scalar.visit_mut(&mut |node| match *node {
        Scalar::Column(column) => *node = Scalar::Column(width + column),
        Scalar::Outer { level: 0, column } => *node = Scalar::Column(place(column)),
        _ => {}
    });
}

/// Rewrites an expression of the right side for a left row followed by a right row.
fn beside(mut scalar: Scalar, left_arity: usize) -> Scalar {
    rebase(&mut scalar, left_arity, |column| column);
    scalar
}

fn append(relation: Relation, arity: usize, outputs: Vec<Scalar>) -> Relation {
    relation.select(columns(0..arity).into_iter().chain(outputs))
}

/// The aggregate in `column`, which an outer join has left NULL if its group is empty.
fn or_empty_result(column: usize, aggregate: &Aggregate, context: &dyn Context) -> Scalar {
    let default = match aggregate.eval_group(&[], &Arena::new(), context) {
        Ok(Datum::Null) => return Scalar::Column(column),
        Ok(datum) => Scalar::literal(datum, aggregate.function.returns().clone()),
        Err(error) => Scalar::Error(error),
    };
    Scalar::Coalesce(vec![Scalar::Column(column), default])
}

impl Decorrelator<'_> {
    /// `filters` are the predicates of a `Filter` directly above.
    fn visit(&mut self, relation: Relation, filters: &[Scalar]) -> Relation {
        match relation {
            Relation::View { .. } => relation,
            Relation::Filter { input, predicates } => {
                self.visit(*input, &predicates).filter(predicates)
            }
            Relation::Let { id, value, body } => {
                let value = self.visit(*value, &[]);
                self.analysis.bind(id, &value);
                value.let_in(id, self.visit(*body, &[]))
            }
            Relation::Apply { left, right, kind } => {
                let left = self.visit(*left, &[]);
                if self.optimizer.context.check_interrupt().is_err() {
                    return Relation::empty(left.apply(*right, kind).arity());
                }
                let result = Scalar::Column(left.arity());
                let wanted = [(result.clone(), true), (!result, false)];
                let wanted = wanted.into_iter().find(|(term, _)| filters.contains(term));
                self.apply(left, *right, kind, wanted.map(|(_, value)| value))
            }
            Relation::LetRec { .. } | Relation::RecursiveUnion { .. } => {
                self.nested(|this| relation.map_inputs(|input| this.visit(input, &[])))
            }
            _ => relation.map_inputs(|input| self.visit(input, &[])),
        }
    }

    fn nested(&mut self, visit: impl FnOnce(&mut Self) -> Relation) -> Relation {
        self.nesting += 1;
        let relation = visit(self);
        self.nesting -= 1;
        relation
    }

    /// `wanted` is the one value of an appended boolean that the caller keeps.
    fn apply(
        &mut self,
        left: Relation,
        right: Relation,
        kind: ApplyKind,
        wanted: Option<bool>,
    ) -> Relation {
        let mut right = match split_condition(right) {
            (Some(condition), right) => return self.conditional(left, condition, right, kind),
            (None, right) => self.nested(|this| this.visit(right, &[])),
        };
        right.shift_levels(-1);
        match kind {
            ApplyKind::Inner => self.inner(left, right),
            ApplyKind::Left | ApplyKind::Scalar if right.has_exactly_one_row() => {
                self.inner(left, right)
            }
            ApplyKind::Scalar if !self.analysis.facts(&right).has_at_most_one_row() => {
                self.inner(left, only_row(right))
            }
            ApplyKind::Left | ApplyKind::Scalar => self.left_outer(left, right),
            ApplyKind::Exists => self.exists(left, right, wanted),
            ApplyKind::Any => self.any(left, right, wanted),
        }
    }

    /// Runs a subquery in an arm of a `CASE` for the left rows that take that arm.
    fn conditional(
        &mut self,
        left: Relation,
        condition: Scalar,
        right: Relation,
        kind: ApplyKind,
    ) -> Relation {
        let arity = left.arity();
        let rest = match kind {
            ApplyKind::Inner => return self.apply(left.filter([condition]), right, kind, None),
            ApplyKind::Left | ApplyKind::Scalar => nulls(right.arity()).collect(),
            ApplyKind::Exists | ApplyKind::Any => vec![Scalar::boolean(false)],
        };
        let marked = left.map([Scalar::Coalesce(vec![condition, Scalar::boolean(false)])]);
        let id = self.ids.fresh();
        self.analysis.bind(id, &marked);
        let rows =
            |taken| Relation::Local { id, arity: arity + 1 }.filter([taken]).project(0..arity);
        let taken = self.apply(rows(Scalar::Column(arity)), right, kind, None);
        marked.let_in(id, taken.union(rows(!Scalar::Column(arity)).map(rest)))
    }

    /// Lifts `right`, and has `join` combine it with the left rows.
    fn with_lifted(
        &mut self,
        left: Relation,
        right: Relation,
        join: impl FnOnce(&mut Self, Relation, Lifted) -> Relation,
    ) -> Relation {
        let id = self.ids.fresh();
        let local = Relation::Local { id, arity: left.arity() };
        let gate = Gate(self.ids.fresh());
        let pulled = pull::lift(right.clone(), gate);
        let lifted = match pulled.filter(|pulled| !self.is_wasteful(pulled, &left, &right)) {
            Some(pulled) => pulled,
            None => domain::lift(self, local.clone(), right, gate),
        };
        let is_gated = lifted.relation.reads_local(gate.0);
        if !is_gated && !lifted.relation.reads_local(id) {
            return join(self, left, lifted);
        }
        self.analysis.bind(id, &left);
        self.gates.insert(gate.0);
        let joined = join(self, local.clone(), lifted);
        left.let_in(id, if is_gated { gate.bind(local, joined) } else { joined })
    }

    /// Whether `pulled` would work on many groups that no left row asks for.
    fn is_wasteful(&mut self, pulled: &Lifted, left: &Relation, right: &Relation) -> bool {
        let groups = |node: &Relation| {
            matches!(
                node,
                Relation::Reduce { .. }
                    | Relation::Distinct { .. }
                    | Relation::TopK { .. }
                    | Relation::Limit { .. }
                    | Relation::Window { .. }
            )
        };
        self.optimizer.executor == Executor::OneShot
            && pulled.has_key()
            && right.any(&mut |node| groups(node) && is_correlated(node))
            && self.estimated_rows(left) * RESTRICTION_FACTOR
                < self.analysis.facts(&pulled.relation).estimate.source_rows
    }

    /// The estimate of a tree of joins would depend on how its `FROM` was written, so it is ordered first.
    fn estimated_rows(&mut self, relation: &Relation) -> f64 {
        let is_bound =
            |node: &Relation| matches!(node, Relation::Let { .. } | Relation::Local { .. });
        if self.nesting > 0
            || !order_joins::is_tree(relation)
            || relation.any(&mut |node| is_bound(node))
        {
            return self.analysis.facts(relation).estimate.rows;
        }
        let mut ordered = relation.clone();
        order_joins::run(&mut ordered, self.optimizer);
        self.analysis.facts(&ordered).estimate.rows
    }

    fn inner(&mut self, left: Relation, mut right: Relation) -> Relation {
        let arity = left.arity();
        let is_correlated = is_correlated(&right);
        let is_per_row = is_correlated
            || (right.has_exactly_one_row() && right.volatility() != Volatility::Volatile);
        // An operator on top moves above the join, where it sees just the rows that it saw before.
        let moves = match &right {
            Relation::Filter { input, .. } => is_correlated && input.has_exactly_one_row(),
            Relation::Map { .. } | Relation::FlatMap { .. } => is_per_row,
            _ => false,
        };
        match right {
            _ if right.is_unit() => left,
            _ if moves => {
                right.for_each_scalar_mut(|scalar| rebase(scalar, arity, |column| column));
                let input = right.children_mut().swap_remove(0);
                *input = self.inner(left, input.take());
                right
            }
            Relation::Project { input, columns } => {
                let columns = (0..arity).chain(columns.into_iter().map(|column| arity + column));
                self.inner(left, *input).project(columns)
            }
            Relation::Values { mut rows, .. } if is_per_row && rows.len() == 1 => {
                left.map(rows.swap_remove(0).into_iter().map(|scalar| beside(scalar, arity)))
            }
            Relation::Reduce { input, key, aggregates } if key.is_empty() && is_correlated => {
                let context = self.optimizer.context;
                let results = aggregates.iter().zip(arity + 1..);
                let results =
                    results.map(|(call, at)| or_empty_result(at, call, context)).collect();
                let groups = input.reduce(vec![Scalar::boolean(true)], aggregates);
                append(self.left_outer(left, groups), arity, results)
            }
            _ if self.should_keep(&left, &right) => keep::apply(left, right, ApplyKind::Inner),
            _ => self.with_lifted(left, right, |_, left, lifted| {
                let (joined, outputs) = lifted.join(left, JoinKind::Inner);
                append(joined, arity, outputs)
            }),
        }
    }

    fn left_outer(&mut self, left: Relation, right: Relation) -> Relation {
        if self.should_keep(&left, &right) {
            return keep::apply(left, right, ApplyKind::Left);
        }
        let arity = left.arity();
        self.with_lifted(left, right, |_, left, mut lifted| {
            // An output must be NULL without a match: it is computed before the join, or if it
            // cannot be, only where a marker shows one.
            for mut output in std::mem::take(&mut lifted.outputs) {
                if pull::is_plain(&output) {
                    output = Scalar::Column(lifted.store(output));
                } else {
                    let marker = Scalar::Column(lifted.store(Scalar::boolean(true)));
                    let otherwise = Box::new(Scalar::null(Type::Unknown));
                    output = Scalar::Case { branches: vec![(marker, output)], otherwise };
                }
                lifted.outputs.push(output);
            }
            let (joined, outputs) = lifted.join(left, JoinKind::Left);
            append(joined, arity, outputs)
        })
    }

    /// Appends whether `right` has a row.
    fn exists(&mut self, left: Relation, right: Relation, wanted: Option<bool>) -> Relation {
        let (arity, right) = (left.arity(), existence(right));
        if right.has_exactly_one_row() {
            return left.map([Scalar::boolean(true)]);
        }
        let Some(wanted) = wanted else {
            let marked =
                self.left_outer(left, right.project([]).distinct().map([Scalar::boolean(true)]));
            return append(marked, arity, vec![!Scalar::Column(arity).is_null()]);
        };
        let kind = if wanted { JoinKind::Semi } else { JoinKind::Anti };
        let joined = self
            .with_lifted(left, right, |_, left, lifted| lifted.for_existence().join(left, kind).0);
        joined.map([Scalar::boolean(wanted)])
    }
}

/// Takes apart the shape that the binder gives to a subquery that runs only under a condition on
/// the left row. The condition comes back in terms of the left input.
fn split_condition(right: Relation) -> (Option<Scalar>, Relation) {
    match right {
        Relation::Apply { left, mut right, kind: ApplyKind::Inner } => match *left {
            Relation::Filter { input, predicates } if input.is_unit() => {
                let mut condition = Scalar::conjunction(predicates);
                condition.visit_mut(&mut |node| {
                    if let Scalar::Outer { level, .. } = node {
                        *level -= 1;
                    }
                });
                right.shift_levels(-1);
                (Some(beside(condition, 0)), *right)
            }
            left => (None, left.apply(*right, ApplyKind::Inner)),
        },
        right => (None, right),
    }
}

/// One row: that of `right`, or NULLs, or error 21000.
fn only_row(right: Relation) -> Relation {
    let arity = right.arity();
    let values = (0..arity).map(|column| Aggregate::any_value(Scalar::Column(column)));
    let checked =
        (0..arity).map(|at| syntax::at_most_one_row(Scalar::Column(arity), Scalar::Column(at)));
    right.reduce(Vec::new(), values.chain([Aggregate::count_rows()]).collect()).select(checked)
}

/// Drops the operators on top that do not decide whether there is a row.
fn existence(right: Relation) -> Relation {
    match right {
        Relation::Map { input, .. }
        | Relation::Project { input, .. }
        | Relation::Distinct { input }
        | Relation::Window { input, .. }
        | Relation::Sort { input, .. } => existence(*input),
        Relation::Reduce { input, key, .. } if !key.is_empty() => existence(*input),
        Relation::Limit { input, slice } | Relation::TopK { input, slice, .. }
            if slice.offset.is_none()
                && slice
                    .limit
                    .as_ref()
                    .is_some_and(|limit| matches!(limit.as_literal(), Some(Datum::Int(1..)))) =>
        {
            existence(*input)
        }
        right => right,
    }
}

#[cfg(test)]
mod tests {
    use freshet_expr::Aggregate;

    use crate::logical::{ApplyKind, Relation};
    use crate::testing::*;

    fn same_x() -> Relation {
        get(C).filter([eq(col(1), outer(1))])
    }

    #[test]
    fn exists_is_a_semi_join() {
        let plan = get(A).apply(same_x(), ApplyKind::Exists).filter([col(3)]).project([0]);
        assert_optimized(
            plan,
            "
            Project (a.id)
              Semi Join on a.x = c.x
                Project (a.id, a.x)
                  Read a
                Project (c.x)
                  Read c",
        );
    }

    #[test]
    fn an_inequality_needs_only_the_extreme_value() {
        let smaller = get(C).filter([lt(col(1), outer(1))]);
        assert_optimized(
            get(A).apply(smaller, ApplyKind::Exists).filter([!col(3)]).project([0]),
            "
            Project (a.id)
              Anti Join on a.x > least_value(c.x)
                Project (a.id, a.x)
                  Read a
                Reduce least_value(c.x)
                  Read c",
        );
    }

    #[test]
    fn not_in_looks_for_nulls_only_where_there_can_be_some() {
        let tests = get(C).select([eq(outer(0), col(1))]);
        assert_optimized(
            get(A).apply(tests, ApplyKind::Any).filter([!col(3)]).project([0]),
            "
            Anti Join
              Anti Join on a.id = c.x
                Project (a.id)
                  Read a
                Project (c.x)
                  Read c
              Distinct
                Project ()
                  Filter c_2.x IS NULL
                    Read c as c_2",
        );
    }

    #[test]
    fn an_aggregate_is_a_left_join_with_its_groups() {
        let count = same_x().reduce(Vec::new(), vec![Aggregate::count_rows()]);
        assert_optimized(
            get(A).apply(count, ApplyKind::Scalar).project([3]),
            "
            Project (expr1)
              Map coalesce(count(*), 0) as expr1
                Left Join on a.x = c.x
                  Project (a.x)
                    Read a
                  Reduce count(*) group by c.x
                    Read c",
        );
    }

    #[test]
    fn an_aggregate_that_can_fail_reads_only_the_groups_that_are_asked_for() {
        let sum = same_x().reduce(Vec::new(), vec![aggregate("sum", divide(int(10), col(2)))]);
        assert_optimized(
            get(A).apply(sum, ApplyKind::Scalar).project([3]),
            "
            Project (expr1)
              Left Join on a.x IS NOT DISTINCT FROM a_2.x
                Project (a.x)
                  Read a
                Reduce sum(10 / c.y) as expr1 group by a_2.x
                  Inner Join on a_2.x = c.x
                    Distinct
                      Project (a_2.x)
                        Read a as a_2
                    Project (c.x, c.y)
                      Read c",
        );
    }
}
