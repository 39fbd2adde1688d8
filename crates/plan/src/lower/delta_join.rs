//! Joining several inputs without keeping what lies between them.
//!
//! A chain of joins arranges the pairs of `a` and `b` to meet the changes of `c`. Where those pairs are
//! many, each input gets a *path* instead, on which its changes look up all the others:
//!
//! ```text
//! Union All
//!   a's changes, with b and then c as they are after that commit
//!   b's changes, with a as it was before, and then c as it is after
//!   c's changes, with b and then a as they were before
//! ```
//!
//! The paths pair rows that never existed at once, and those cancel only in the union. So all that can
//! fail comes after it.

use std::collections::BTreeSet;

use freshet_expr::{Mfp, Scalar};
use freshet_repr::Result;

use super::{Lowering, Rows, Shared};
use crate::facts::Facts;
use crate::logical::Relation;
use crate::optimize::order_joins::{Graph, is_tree};
use crate::physical::{JoinKey, Plan};
use crate::predicate::{as_equality, permuted, reads_only};

/// The operators grow as the square of the inputs.
const MAX_INPUTS: usize = 8;
/// A chain is simpler, so it may keep this many times the rows.
const LEAST_GAIN: f64 = 1.3;

pub struct DeltaJoin {
    graph: Graph,
    facts: Vec<Facts>,
    /// The first input of each, and the others as it looks them up. A change sees as they were before
    /// those inputs whose paths are earlier, and every path but the first begins with such a one.
    paths: Vec<Vec<usize>>,
}

impl DeltaJoin {
    /// Pairs of equal columns: of the `joined` inputs, and of `next`.
    fn keys(&self, joined: &[usize], next: usize) -> Vec<(usize, usize)> {
        let of = |class: &[usize], inputs: &[usize]| {
            class.iter().copied().find(|column| inputs.contains(&self.graph.origins[*column].0))
        };
        let classes = self.graph.classes.iter();
        let mut keys = Vec::from_iter(classes.filter_map(|it| of(it, joined).zip(of(it, &[next]))));
        keys.sort_by_key(|(_, own)| *own);
        keys
    }

    fn own_key(&self, joined: &[usize], next: usize) -> Vec<Scalar> {
        let keys = self.keys(joined, next).into_iter();
        keys.map(|(_, own)| Scalar::Column(self.graph.origins[own].1)).collect()
    }

    /// About how many rows of `next` one row of the `joined` finds. `None` without a key.
    fn fan_out(&self, joined: &[usize], next: usize) -> Option<f64> {
        let (facts, key) = (&self.facts[next], self.own_key(joined, next));
        let known = key.iter().map(|part| facts.distinct_values(part).unwrap_or(1.0));
        let most = known.reduce(f64::max)?;
        Some(
            facts.estimate.rows
                / if facts.is_unique_by(&key) { facts.estimate.source_rows } else { most },
        )
    }

    /// `None` if some input has no key.
    fn path(&self, first: usize, earlier: &[usize]) -> Option<Vec<usize>> {
        let mut path = vec![first];
        while path.len() < self.facts.len() {
            let is_open = |next: &usize| {
                !path.contains(next)
                    && (path.len() > 1 || earlier.is_empty() || earlier.contains(next))
            };
            let choices = (0..self.facts.len()).filter(is_open);
            let choices = choices.filter_map(|next| Some((self.fan_out(&path, next)?, next)));
            path.push(choices.min_by(|a, b| a.0.total_cmp(&b.0))?.1);
        }
        Some(path)
    }

    fn arranged_rows(&self) -> f64 {
        let steps =
            self.paths.iter().flat_map(|path| (1..path.len()).map(|at| (&path[..at], path[at])));
        let all =
            BTreeSet::from_iter(steps.map(|(joined, next)| (next, self.own_key(joined, next))));
        all.iter().map(|(input, _)| self.facts[*input].estimate.rows).sum()
    }

    fn columns_of(&self, input: usize) -> impl Iterator<Item = usize> {
        (0..self.graph.origins.len()).filter(move |column| self.graph.origins[*column].0 == input)
    }

    /// Its rows have the `wanted` columns, and pass all `terms`.
    fn follow(
        &self,
        number: usize,
        inputs: &[Rows],
        mut terms: Vec<Scalar>,
        wanted: &[usize],
    ) -> Rows {
        let path = &self.paths[number];
        let (mut rows, mut columns) =
            (inputs[path[0]].clone(), Vec::from_iter(self.columns_of(path[0])));
        for (at, next) in path.iter().copied().enumerate().skip(1) {
            columns.extend(self.columns_of(next));
            let place = |column| columns.iter().position(|it| *it == column).unwrap_or_default();
            let key = |(known, own): (usize, usize)| JoinKey {
                left: Scalar::Column(place(known)),
                right: Scalar::Column(self.graph.origins[own].1),
                nulls_match: false,
            };
            let keys = self.keys(&path[..at], next).into_iter().map(key).collect();
            let ready = terms.extract_if(.., |term| reads_only(term, |it| columns.contains(&it)));
            let then = Mfp::identity(columns.len()).filter(ready.map(|term| permuted(term, place)));
            let later_keys =
                path[at + 1..].iter().flat_map(|later| self.keys(&path[..=at], *later));
            let mut kept = BTreeSet::from_iter(wanted.iter().copied());
            kept.extend(
                later_keys.map(|(known, _)| known).chain(terms.iter().flat_map(Scalar::support)),
            );
            kept.retain(|column| columns.contains(column));
            let plan = Plan::Lookup {
                left: Box::new(rows.plan),
                right: Box::new(inputs[next].plan.clone()),
                keys,
                then: then.project(kept.iter().copied().map(place)),
                sees_before: self.paths[..number].iter().any(|earlier| earlier[0] == next),
            };
            (rows, columns) = (Rows { plan, arity: kept.len() }, Vec::from_iter(kept));
        }
        rows
    }
}

impl Lowering<'_> {
    /// The inputs of a tree of joins, and the rows that it arranges of them and of the joins between.
    fn measure(&mut self, tree: &Relation) -> (usize, [f64; 2]) {
        match tree {
            Relation::Join { left, right, .. } if is_tree(tree) => {
                [left, right].into_iter().fold((0, [0.0; 2]), |(inputs, mut rows), side| {
                    let (count, [own, between]) = self.measure(side);
                    rows[usize::from(count > 1)] += self.analysis.facts(side).estimate.rows;
                    (inputs + count, [rows[0] + own, rows[1] + between])
                })
            }
            Relation::Filter { input, .. } | Relation::Project { input, .. } if is_tree(tree) => {
                self.measure(input)
            }
            _ => (1, [0.0; 2]),
        }
    }

    fn has_range_join(&mut self, tree: &Relation) -> bool {
        let is_ranged = match tree {
            Relation::Join { left, right, on, .. } => {
                let condition = self.condition([left, right], on.clone());
                !condition.bounds(left.arity()).is_empty()
            }
            _ => false,
        };
        is_tree(tree)
            && (is_ranged || tree.children().into_iter().any(|it| self.has_range_join(it)))
    }

    /// `None` where a chain does as well.
    pub(super) fn plan_delta_join(&mut self, tree: &Relation) -> Option<DeltaJoin> {
        let mut joins = 0;
        let mut stack = Vec::from_iter((self.loops == 0).then_some(tree));
        while let Some(node) = stack.pop().filter(|_| joins < MAX_INPUTS) {
            joins += usize::from(matches!(node, Relation::Join { .. }) && is_tree(node));
            stack.extend(node.children().into_iter().filter(|input| is_tree(input)));
        }
        (is_tree(tree) && (2..MAX_INPUTS).contains(&joins)).then_some(())?;
        let (_, [inputs, between]) = self.measure(tree);
        (inputs + between > LEAST_GAIN * inputs).then_some(())?;

        let graph = Graph::of(tree.clone());
        // Paths find rows by equal columns alone.
        let is_key = |term: &Scalar| as_equality(term).is_some() && graph.inputs_of(term).len() > 1;
        (!self.has_range_join(tree)).then_some(())?;
        let has_twins = |class: &Vec<usize>| {
            class.windows(2).any(|pair| graph.origins[pair[0]].0 == graph.origins[pair[1]].0)
        };
        (!graph.terms.iter().any(is_key) && !graph.classes.iter().any(has_twins)).then_some(())?;
        let facts = graph.inputs.iter().map(|input| self.analysis.facts(input)).collect();
        let mut join = DeltaJoin { graph, facts, paths: Vec::new() };
        let order = join.path(0, &[])?;
        let paths = (0..order.len()).map(|number| join.path(order[number], &order[..number]));
        join.paths = paths.collect::<Option<_>>()?;
        (inputs + between > LEAST_GAIN * join.arranged_rows()).then_some(join)
    }

    pub(super) fn delta_join(&mut self, mut join: DeltaJoin) -> Result<Rows> {
        let (mut shared, mut inputs) = (Shared::default(), Vec::new());
        for input in std::mem::take(&mut join.graph.inputs) {
            inputs.push(shared.add(self.lower(input)?, &self.ids));
        }
        let (last, early): (Vec<_>, Vec<_>) = std::mem::take(&mut join.graph.terms)
            .into_iter()
            .partition(|term| term.can_fail() || term.reads_clock());
        let output = join.graph.output.iter().copied();
        let wanted =
            BTreeSet::from_iter(last.iter().flat_map(Scalar::support).chain(output.clone()));
        let (wanted, paths) = (Vec::from_iter(wanted), 0..join.paths.len());
        let paths = paths.map(|number| join.follow(number, &inputs, early.clone(), &wanted).plan);
        let all = Rows { plan: Plan::Union(paths.collect()), arity: wanted.len() };
        let place = |column| wanted.partition_point(|it| *it < column);
        let last = last.into_iter().map(|term| permuted(term, place)).collect();
        Ok(shared.around(self.filter(all, last).project(output.map(place))))
    }
}
