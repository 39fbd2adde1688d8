//! Joins the two connected parts with the smallest result, until one part is left.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use freshet_expr::{Comparison, Scalar};

use super::Orderer;
use super::graph::Graph;
use crate::Environment;
use crate::facts::{Estimate, selectivity};
use crate::logical::{JoinKind, Relation};
use crate::predicate::{as_equality, columns, guard, join_keys, oriented, permuted, unguarded};

/// How many rows a scan reads in the time of one look-up.
const LOOKUP_COST: f64 = 20.0;

/// Some inputs, already joined.
struct Part {
    relation: Relation,
    columns: Vec<usize>,
    /// A column of each class that it has one of.
    members: BTreeMap<usize, usize>,
    /// For those classes, how many different values that has before any filter, if that is known.
    values: BTreeMap<usize, f64>,
    estimate: Estimate,
    is_one_row: bool,
    changes: bool,
}

/// A condition that waits for its inputs.
struct Term {
    scalar: Scalar,
    inputs: BTreeSet<usize>,
    /// The inputs of each side, if it is an equality or the guard of one.
    sides: Option<[BTreeSet<usize>; 2]>,
    can_fail: bool,
}

/// What connects two parts, best first. A key that can fail comes late, to see few rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    Key,
    FailingKey,
    Condition,
}

struct Search<'a> {
    environment: &'a dyn Environment,
    /// Each under the number of one of its inputs.
    parts: BTreeMap<usize, Part>,
    part_of: Vec<usize>,
    /// The inputs of each class, and how many values it is taken to have.
    classes: Vec<(Vec<usize>, f64)>,
    terms: Vec<Term>,
    /// Conditions that can fail, and so wait for the rows of the whole join.
    last: Vec<Scalar>,
}

pub fn join(mut graph: Graph, orderer: &mut Orderer<'_>) -> Relation {
    let mut search = Search::new(&mut graph, orderer);
    while search.parts.len() > 1 {
        let in_time = orderer.optimizer.context.check_interrupt().is_ok();
        let best = in_time.then(|| search.best_pair()).flatten();
        let Some((first, second)) =
            best.or_else(|| search.two_smallest(search.parts.keys().copied()))
        else {
            break;
        };
        search.merge(first, second);
    }
    let Some((_, whole)) = search.parts.pop_first() else { return Relation::unit() };
    let places = places(&whole.columns);
    let last = search.last.into_iter().map(|term| permuted(term, |column| places[&column]));
    whole.relation.filter(last).project(graph.output.iter().map(|column| places[column]))
}

fn places(columns: &[usize]) -> HashMap<usize, usize> {
    columns.iter().enumerate().map(|(place, &column)| (column, place)).collect()
}

impl<'a> Search<'a> {
    fn new(graph: &mut Graph, orderer: &mut Orderer<'a>) -> Search<'a> {
        let facts: Vec<_> =
            graph.inputs.iter().map(|input| orderer.analysis.facts(input)).collect();
        let mut members = vec![BTreeMap::new(); facts.len()];
        let mut classes = Vec::new();
        for (class, columns) in graph.classes.iter().enumerate() {
            let (mut inputs, mut values) = (Vec::new(), f64::MAX);
            for &column in columns {
                let (input, own) = graph.origins[column];
                members[input].insert(class, column);
                inputs.push(input);
                let repeats = if facts[input].is_unique_on(|at| at == own) { 1.0 } else { 2.0 };
                values = values.min(facts[input].estimate.source_rows / repeats);
            }
            classes.push((inputs, values.max(1.0)));
        }
        let mut first = 0;
        let inputs = std::mem::take(&mut graph.inputs).into_iter().zip(facts).zip(members);
        let parts = inputs.map(|((relation, facts), members)| {
            let of_class = |(&class, &column): (&usize, &usize)| {
                Some((class, facts.distinct_values(&Scalar::Column(column - first))?))
            };
            let values = members.iter().filter_map(of_class).collect();
            first += facts.arity();
            Part {
                values,
                changes: orderer.changes(&relation),
                relation,
                columns: (first - facts.arity()..first).collect(),
                members,
                estimate: facts.estimate,
                is_one_row: facts.has_at_most_one_row(),
            }
        });
        let parts: BTreeMap<usize, Part> = parts.enumerate().collect();
        let (last, terms): (Vec<_>, Vec<_>) = std::mem::take(&mut graph.terms)
            .into_iter()
            .partition(|term| graph.inputs_of(term).len() <= 1);
        let terms = terms.into_iter().map(|scalar| Term {
            inputs: graph.inputs_of(&scalar),
            sides: as_equality(unguarded(&scalar))
                .map(|(a, b, _)| [a, b].map(|side| graph.inputs_of(side))),
            can_fail: unguarded(&scalar).can_fail(),
            scalar,
        });
        let (environment, part_of) = (orderer.optimizer.environment, (0..parts.len()).collect());
        Search { environment, parts, part_of, classes, terms: terms.collect(), last }
    }

    fn two_smallest(&self, parts: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
        let sorted = self.by_size(parts);
        Some((*sorted.first()?, *sorted.get(1)?))
    }

    fn by_size(&self, parts: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut parts: Vec<usize> = parts.collect();
        let rows = |part: &usize| self.parts[part].estimate.rows;
        parts.sort_by(|a, b| rows(a).total_cmp(&rows(b)).then(a.cmp(b)));
        parts.dedup();
        parts
    }

    fn parts_of<'i>(
        &'i self,
        inputs: impl IntoIterator<Item = &'i usize>,
    ) -> impl Iterator<Item = usize> {
        inputs.into_iter().map(|&input| self.part_of[input])
    }

    /// The two parts that `term` equates, if each of its sides lies within one.
    fn equated(&self, term: &Term) -> Option<(usize, usize)> {
        let only_part = |side: &BTreeSet<usize>| {
            let mut parts = self.parts_of(side);
            parts.next().filter(|&first| parts.all(|part| part == first))
        };
        let [left, right] = term.sides.as_ref()?;
        Some((only_part(left)?, only_part(right)?))
    }

    fn best_pair(&self) -> Option<(usize, usize)> {
        // For each pair, its best link and the number of keys that are not classes.
        let mut pairs: BTreeMap<(usize, usize), (Link, usize)> = BTreeMap::new();
        let mut offer = |(a, b): (usize, usize), link: Link, keys: usize| {
            let entry = pairs.entry((a.min(b), a.max(b))).or_insert((link, 0));
            *entry = (entry.0.min(link), entry.1 + keys);
        };
        for (inputs, _) in &self.classes {
            if let [smallest, others @ ..] = &self.by_size(self.parts_of(inputs))[..] {
                others.iter().for_each(|&other| offer((*smallest, other), Link::Key, 0));
            }
        }
        for term in &self.terms {
            if let Some(pair) = self.equated(term) {
                offer(pair, if term.can_fail { Link::FailingKey } else { Link::Key }, 1);
            } else if let Some((a, b)) = self.two_smallest(self.parts_of(&term.inputs)) {
                let is_cheap = self.parts[&a].is_one_row || self.parts[&b].is_one_row;
                offer((a, b), if is_cheap { Link::Key } else { Link::Condition }, 0);
            }
        }
        let rated = pairs.into_iter().map(|((a, b), (link, keys))| {
            (link, self.estimate(&self.parts[&a], &self.parts[&b], keys).rows, (a, b))
        });
        rated.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|best| best.2)
    }

    fn estimate(&self, left: &Part, right: &Part, other_keys: usize) -> Estimate {
        let smaller = left.estimate.source_rows.min(right.estimate.source_rows);
        let shared = left.members.keys().filter(|class| right.members.contains_key(class));
        let values = shared.map(|class| match (left.values.get(class), right.values.get(class)) {
            (Some(left), Some(right)) => left.max(*right),
            _ => self.classes[*class].1,
        });
        let others = std::iter::repeat_n((smaller / 2.0).max(1.0), other_keys);
        left.estimate.equated(right.estimate, values.chain(others))
    }

    fn merge(&mut self, first: usize, second: usize) {
        let (Some(a), Some(b)) = (self.parts.remove(&first), self.parts.remove(&second)) else {
            return;
        };
        let (mut keys, mut residual) = (Vec::new(), Vec::new());
        let (ready, waiting): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.terms).into_iter().partition(|term| {
                self.parts_of(&term.inputs).all(|part| part == first || part == second)
            });
        self.terms = waiting;
        for term in ready {
            if self.equated(&term).is_some() {
                keys.push(unguarded(&term.scalar).clone());
            } else if term.scalar.can_fail() && !self.parts.is_empty() {
                residual.push(guard(term.scalar.clone()));
                self.last.push(term.scalar);
            } else {
                residual.push(term.scalar);
            }
        }
        let mut estimate = self.estimate(&a, &b, keys.len());
        estimate.rows *= selectivity(&residual);
        let equalities = a.members.iter().filter_map(|(class, &left)| {
            let right = Scalar::Column(*b.members.get(class)?);
            Some(Scalar::Column(left).compare(Comparison::Eq, right))
        });
        let on: Vec<Scalar> = equalities.chain(keys).chain(residual).collect();

        let (mut left, right) = if self.belongs_on_right(&a, &b, &on) { (b, a) } else { (a, b) };
        let on = condition(&left, &right, &on);
        left.relation = left.relation.take().join(right.relation, JoinKind::Inner, on);
        left.columns.extend(right.columns);
        left.members = right.members.into_iter().chain(left.members).collect();
        for (class, values) in right.values {
            left.values.entry(class).and_modify(|own| *own = own.min(values)).or_insert(values);
        }
        left.estimate = estimate;
        left.is_one_row &= right.is_one_row;
        left.changes |= right.changes;
        self.part_of.iter_mut().filter(|part| **part == second).for_each(|part| *part = first);
        self.parts.insert(first, left);
    }

    /// A one-shot join holds its right input in memory, or looks rows up in it.
    fn belongs_on_right(&self, part: &Part, other: &Part, on: &[Scalar]) -> bool {
        if part.changes != other.changes {
            return other.changes;
        }
        match (self.is_worth_looking_up(part, other, on), self.is_worth_looking_up(other, part, on))
        {
            (true, false) => true,
            (false, true) => false,
            _ => part.estimate.rows < other.estimate.rows,
        }
    }

    fn is_worth_looking_up(&self, part: &Part, from: &Part, on: &[Scalar]) -> bool {
        let source = if let Relation::Filter { input, .. } = &part.relation {
            input
        } else {
            &part.relation
        };
        let (Relation::Get { collection, .. } | Relation::View { collection, .. }) = *source else {
            return false;
        };
        if part.is_one_row || from.estimate.rows * LOOKUP_COST > part.estimate.source_rows {
            return false;
        }
        let keys = join_keys(&condition(from, part, on), from.columns.len());
        let is_known =
            |scalar: &Scalar| keys.iter().any(|key| key.right == *scalar && !key.nulls_match);
        let unique = self.environment.unique_keys(collection).into_iter().map(columns);
        let mut whole = unique.chain(self.environment.index_keys(collection));
        let ordered = || self.environment.ordered_keys(collection);
        whole.any(|key| key.iter().all(is_known)) || ordered().iter().any(|key| is_known(&key[0]))
    }
}

/// `on` over the columns of `left` and then `right`, with the left side of each key first.
fn condition(left: &Part, right: &Part, on: &[Scalar]) -> Vec<Scalar> {
    let places = places(&[&left.columns[..], &right.columns].concat());
    let on = on.iter().map(|term| permuted(term.clone(), |column| places[&column]));
    on.map(|term| oriented(term, left.columns.len())).collect()
}
