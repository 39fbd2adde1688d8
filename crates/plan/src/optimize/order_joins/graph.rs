//! A tree of inner joins as its inputs and the conditions between them. Columns are numbered
//! across all inputs.

use std::collections::{BTreeMap, BTreeSet};

use freshet_expr::{Comparison, Scalar};

use super::implied::{implied_by_disjunction, restrictions};
use crate::logical::{JoinKind, Relation};
use crate::optimize::push_filters::push;
use crate::predicate::{as_equality, deduplicate, is_volatile, permuted, unguarded};

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<Relation>,
    /// For each column, its input and its number there.
    pub origins: Vec<(usize, usize)>,
    /// Sets of columns that are equal.
    pub classes: Vec<Vec<usize>>,
    /// All other conditions.
    pub terms: Vec<Scalar>,
    pub output: Vec<usize>,
}

pub fn is_tree(relation: &Relation) -> bool {
    match relation {
        Relation::Join { kind: JoinKind::Inner, on, .. } => !on.iter().any(is_volatile),
        Relation::Filter { input, predicates } => {
            is_tree(input) && !predicates.iter().any(is_volatile)
        }
        Relation::Project { input, .. } => is_tree(input),
        _ => false,
    }
}

impl Graph {
    pub fn of(tree: Relation) -> Graph {
        let mut graph = Graph::default();
        graph.output = graph.add(tree);
        deduplicate(&mut graph.terms);
        graph.find_classes();
        graph
    }

    /// Returns the relation's columns.
    fn add(&mut self, relation: Relation) -> Vec<usize> {
        let is_tree = is_tree(&relation);
        let (columns, terms) = match relation {
            Relation::Join { left, right, on, .. } if is_tree => {
                ([self.add(*left), self.add(*right)].concat(), on)
            }
            Relation::Filter { input, predicates } if is_tree => (self.add(*input), predicates),
            Relation::Project { input, columns } => {
                let all = self.add(*input);
                return columns.into_iter().map(|column| all[column]).collect();
            }
            input => {
                let first = self.origins.len();
                self.origins.extend((0..input.arity()).map(|column| (self.inputs.len(), column)));
                self.inputs.push(input);
                return (first..self.origins.len()).collect();
            }
        };
        self.terms.extend(terms.into_iter().map(|term| permuted(term, |column| columns[column])));
        columns
    }

    fn find_classes(&mut self) {
        let mut parents: Vec<usize> = (0..self.origins.len()).collect();
        let root = |parents: &mut [usize], mut column: usize| {
            while parents[column] != column {
                parents[column] = parents[parents[column]];
                column = parents[column];
            }
            column
        };
        let mut members = BTreeSet::new();
        self.terms.retain(|term| match as_equality(term) {
            Some((&Scalar::Column(left), &Scalar::Column(right), false)) if left != right => {
                members.extend([left, right]);
                let (left, right) = (root(&mut parents, left), root(&mut parents, right));
                parents[left.max(right)] = left.min(right);
                false
            }
            _ => true,
        });
        let mut classes: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for column in members {
            classes.entry(root(&mut parents, column)).or_default().push(column);
        }
        self.classes = classes.into_values().collect();
    }

    pub fn inputs_of(&self, scalar: &Scalar) -> BTreeSet<usize> {
        scalar.support().into_iter().map(|column| self.origins[column].0).collect()
    }

    /// Gives each input the filters that the conditions imply for it alone. Afterwards a class has
    /// one column of an input at most.
    pub fn filter_inputs(&mut self) {
        let origins = &self.origins;
        let mut implied = Vec::new();
        for class in &mut self.classes {
            class.dedup_by(|next, kept| {
                let same_input = origins[*next].0 == origins[*kept].0;
                let equal = || Scalar::Column(*kept).compare(Comparison::Eq, Scalar::Column(*next));
                implied.extend(same_input.then(equal));
                same_input
            });
            let known =
                |&column: &usize| restrictions(&self.inputs[origins[column].0], origins[column].1);
            let known: Vec<Vec<Scalar>> = class.iter().map(known).collect();
            let all: BTreeSet<&Scalar> = known.iter().flatten().collect();
            for (&column, known) in class.iter().zip(&known) {
                let missing = all.iter().filter(|term| !known.contains(term));
                implied.extend(missing.map(|&term| permuted(term.clone(), |_| column)));
            }
        }
        for term in std::mem::take(&mut self.terms) {
            implied
                .extend(implied_by_disjunction(unguarded(&term), |column| self.origins[column].0));
            let is_local = self.inputs_of(&term).len() <= 1 && !term.can_fail();
            if is_local { &mut implied } else { &mut self.terms }.push(term);
        }
        let mut filters = vec![Vec::new(); self.inputs.len()];
        for term in implied {
            let input = self.inputs_of(&term).pop_first().unwrap_or(0);
            filters[input].push(permuted(term, |column| self.origins[column].1));
        }
        for (input, filters) in self.inputs.iter_mut().zip(filters) {
            if !filters.is_empty() {
                *input = push(input.take(), filters);
            }
        }
    }
}
