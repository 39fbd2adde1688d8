//! Lets digests stand in for long text within a loop.
//!
//! A closure over URLs copies, sorts and keeps each of them once for every pair that it is in. Where the
//! loop only hands such values on and tests them for equality, it gets their digests instead. Its
//! result is joined with a dictionary, which has each value once.

use std::collections::BTreeMap;

use freshet_expr::{Comparison, Scalar};
use freshet_repr::{CollectionId, Type};

use crate::Environment;
use crate::logical::{JoinKind, LocalId, LocalIds, Relation};
use crate::predicate::{as_equality, columns};

/// The average bytes from which that pays for the joins.
const LEAST_WIDTH: f64 = 64.0;

/// What is known of columns that must all be digests or none. The greatest of a class decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Carried,
    Long,
    /// Its values are needed.
    Read,
}

struct Classes<'a> {
    environment: &'a dyn Environment,
    /// Each with the class that it was merged into, or itself.
    all: Vec<(usize, Use)>,
    bindings: BTreeMap<LocalId, Vec<usize>>,
    /// What the loop reads from outside.
    inputs: Vec<(&'a mut Relation, Vec<usize>)>,
}

fn origin(relation: &Relation, column: usize) -> Option<(CollectionId, usize)> {
    match relation {
        Relation::Get { collection, .. } => Some((*collection, column)),
        Relation::Project { input, columns } => origin(input, columns[column]),
        Relation::Filter { input, .. } | Relation::Distinct { input } => origin(input, column),
        Relation::Map { input, .. } if column < input.arity() => origin(input, column),
        _ => None,
    }
}

impl<'a> Classes<'a> {
    fn add(&mut self, known: Use) -> usize {
        self.all.push((self.all.len(), known));
        self.all.len() - 1
    }

    fn root(&self, mut class: usize) -> usize {
        while self.all[class].0 != class {
            class = self.all[class].0;
        }
        class
    }

    fn merge(&mut self, first: usize, second: usize) {
        let (first, second) = (self.root(first), self.root(second));
        self.all[second].0 = first;
        self.all[first].1 = self.all[first].1.max(self.all[second].1);
    }

    fn read(&mut self, scalar: &Scalar, classes: &[usize]) {
        let read = self.add(Use::Read);
        scalar.visit_columns(&mut |column| self.merge(classes[column], read));
    }

    fn test(&mut self, terms: &[Scalar], classes: &[usize]) {
        for term in terms {
            match as_equality(term).and_then(|(a, b, _)| a.as_column().zip(b.as_column())) {
                Some((first, second)) => self.merge(classes[first], classes[second]),
                None => self.read(term, classes),
            }
        }
    }

    fn use_of(&self, input: &Relation, column: usize) -> Option<Use> {
        let (table, column) = origin(input, column)?;
        matches!(self.environment.column_types(table)?[column], Type::Text | Type::Varchar)
            .then_some(())?;
        let width =
            self.environment.statistics(table).and_then(|it| Some(it.columns.get(column)?.width));
        Some(if width.is_some_and(|width| width >= LEAST_WIDTH) { Use::Long } else { Use::Carried })
    }

    /// The class of each column. `None` for an operator that may order or compute with any of them.
    fn visit(&mut self, relation: &'a mut Relation) -> Option<Vec<usize>> {
        if !self.bindings.keys().any(|id| relation.reads_local(*id)) {
            let class = |column| self.add(self.use_of(relation, column).unwrap_or(Use::Read));
            let classes = Vec::from_iter((0..relation.arity()).map(class));
            self.inputs.push((relation, classes.clone()));
            return Some(classes);
        }
        match relation {
            Relation::Local { id, .. } => self.bindings.get(id).cloned(),
            Relation::Distinct { input } => self.visit(input),
            Relation::Project { input, columns } => {
                self.visit(input).map(|classes| columns.iter().map(|at| classes[*at]).collect())
            }
            Relation::Filter { input, predicates } => {
                self.visit(input).inspect(|it| self.test(predicates, it))
            }
            Relation::Map { input, scalars } => {
                let mut classes = self.visit(input)?;
                for scalar in scalars {
                    self.read(scalar, &classes);
                    classes.push(self.add(Use::Read));
                }
                Some(classes)
            }
            Relation::Join { left, right, kind: JoinKind::Inner, on } => {
                Some([self.visit(left)?, self.visit(right)?].concat())
                    .inspect(|it| self.test(on, it))
            }
            Relation::Union { inputs } => {
                let all =
                    inputs.iter_mut().map(|input| self.visit(input)).collect::<Option<Vec<_>>>()?;
                all.iter()
                    .flat_map(|it| it.iter().zip(&all[0]))
                    .for_each(|(a, b)| self.merge(*a, *b));
                all.into_iter().next()
            }
            _ => None,
        }
    }

    fn long_among(&self, classes: &[usize]) -> Vec<usize> {
        (0..classes.len()).filter(|at| self.all[self.root(classes[*at])].1 == Use::Long).collect()
    }
}

/// It leaves all but a `LetRec` as it is.
pub fn abbreviate(relation: &mut Relation, environment: &dyn Environment, ids: &LocalIds) {
    let Relation::LetRec { bindings, body, .. } = relation else { return };
    let mut classes =
        Classes { environment, all: Vec::new(), bindings: BTreeMap::new(), inputs: Vec::new() };
    for (id, value) in bindings.iter() {
        let own = (0..value.arity()).map(|_| classes.add(Use::Carried)).collect();
        classes.bindings.insert(*id, own);
    }
    for (id, value) in bindings {
        let Some(own) = classes.visit(value) else { return };
        own.into_iter().zip(classes.bindings[id].clone()).for_each(|(a, b)| classes.merge(a, b));
    }
    let (mut shared, mut entries) = (Vec::new(), Vec::new());
    for (input, own) in std::mem::take(&mut classes.inputs) {
        let (long, mut row) = (classes.long_among(&own), columns(0..own.len()));
        if !long.is_empty() {
            let id = ids.fresh();
            let local = Relation::Local { id, arity: own.len() };
            long.iter().for_each(|at| row[*at] = Scalar::Column(*at).digest());
            entries.extend(long.iter().map(|at| local.clone().project([*at])));
            shared.push((id, std::mem::replace(input, local.select(row))));
        }
    }
    if entries.is_empty() {
        return;
    }
    let dictionary = ids.fresh();
    shared.push((
        dictionary,
        Relation::Union { inputs: entries }.distinct().map([Scalar::Column(0).digest()]),
    ));
    body.visit_mut(&mut |node| {
        let Relation::Local { id, arity } = *node else { return };
        for at in classes.bindings.get(&id).into_iter().flat_map(|own| classes.long_among(own)) {
            let is_same =
                Scalar::Column(at).compare(Comparison::NotDistinct, Scalar::Column(arity + 1));
            let joined = node.take().join(
                Relation::Local { id: dictionary, arity: 2 },
                JoinKind::Inner,
                vec![is_same],
            );
            *node =
                joined.project((0..arity).map(|column| if column == at { arity } else { column }));
        }
    });
    *relation =
        shared.into_iter().rfold(relation.take(), |body, (id, value)| value.let_in(id, body));
}
