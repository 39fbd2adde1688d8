//! Queries that read one key of one collection. They are compiled once, for all their parameters.

use std::rc::Rc;

use freshet_expr::{Comparison, Context, Literal, Mfp, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, CollectionId, Result, Row};

use crate::node::{any_volatile, column_span};
use crate::operator::linear::{Step, Steps};
use crate::scratch::Scratch;
use crate::{Filter, Rows, Source, stream};

pub struct KeyedQuery {
    collection: CollectionId,
    key: Vec<Scalar>,
    /// For each part of the key, over the parameters as columns.
    values: Vec<Scalar>,
    /// Over the parameters, followed by the collection's columns.
    mfp: Mfp,
    filter: Filter,
}

/// Makes the `count` parameters the first columns.
fn over_parameters(mut scalar: Scalar, count: usize) -> Scalar {
    scalar.permute(|column| count + column);
    scalar.visit_mut(&mut |node| {
        if let Scalar::Parameter(index) = *node {
            *node = Scalar::Column(index);
        }
    });
    scalar
}

/// The constant that `term` makes `part` equal to.
fn value_of<'a>(part: &Scalar, term: &'a Scalar) -> Option<&'a Scalar> {
    let Scalar::Compare(Comparison::Eq, left, right) = term else { return None };
    let sides = [(left, right), (right, left)].into_iter();
    sides
        .filter(|(own, _)| ***own == *part)
        .map(|(_, other)| &**other)
        .find(|it| column_span(it).is_none() && !any_volatile([*it]))
}

impl KeyedQuery {
    /// `None` unless the predicates of `relation`, which is not optimized, give a key and no more.
    pub fn new(relation: &Relation, parameters: usize, source: &dyn Source) -> Option<KeyedQuery> {
        let mut lowest = relation;
        while let Relation::Map { input, .. } | Relation::Project { input, .. } = lowest {
            lowest = input;
        }
        let Relation::Filter { input, predicates } = lowest else { return None };
        let Relation::Get { collection, arity } = **input else { return None };
        let terms = Vec::from_iter(predicates.iter().cloned().flat_map(Scalar::into_conjuncts));
        let (key, values) = source.lookup_keys(collection).into_iter().find_map(|key| {
            let is_used = |term| key.iter().any(|part| value_of(part, term).is_some());
            let value = |part| terms.iter().find_map(|term| value_of(part, term)).cloned();
            let values = key.iter().map(value).collect::<Option<Vec<_>>>()?;
            terms.iter().all(is_used).then_some((key.clone(), values))
        })?;

        let (mut steps, rest) = Steps::peel(relation.clone());
        let fused = steps.take_fusible();
        if !matches!(rest, Relation::Get { .. }) || steps.iter().next().is_some() {
            return None;
        }
        let shifted = |scalars: &[Scalar]| {
            Vec::from_iter(scalars.iter().map(|it| over_parameters(it.clone(), parameters)))
        };
        let mfp = fused.iter().fold(Mfp::identity(parameters + arity), |mfp, step| match step {
            Step::Map(scalars) => mfp.map(shifted(scalars)),
            Step::Filter(predicates) => mfp.filter(shifted(predicates)),
            Step::Project(columns) => {
                mfp.project((0..parameters).chain(columns.iter().map(|it| parameters + it)))
            }
        });
        let mfp = mfp.project(parameters..parameters + fused.output_arity(arity));
        let (values, filter) = (shifted(&values), Filter::default());
        Some(KeyedQuery { collection, key, values, mfp, filter })
    }

    /// `None` if this run needs the optimizer: for a NULL, a value that fails, or a closed index.
    pub fn run(
        self: &Rc<Self>,
        parameters: &[Literal],
        source: &dyn Source,
        context: Rc<dyn Context>,
    ) -> Result<Option<Rows>> {
        let (arena, columns) =
            (Arena::new(), Vec::from_iter(parameters.iter().map(Literal::datum)));
        if columns.iter().any(|value| value.is_null()) {
            return Ok(None);
        }
        let mut values = Row::default();
        for value in &self.values {
            match value.eval(&columns, &arena, &*context) {
                Ok(value) if !value.is_null() => values.push(value.canonical(&arena)),
                _ => return Ok(None),
            }
        }
        let found = source.lookup(self.collection, &self.key, &values, &self.filter)?;
        let Some(mut rows) = found else { return Ok(None) };
        let (query, parameters) = (Rc::clone(self), Row::pack(columns));
        let mut scratch = Scratch::default();
        Ok(Some(stream::generate(move || {
            while let Some((row, count)) = stream::pull(&mut rows)? {
                context.check_interrupt()?;
                let output = scratch
                    .with(parameters.iter().chain(row.iter()), |columns, arena| {
                        query.mfp.eval(columns, arena, &*context)
                    })?;
                if let Some(output) = output {
                    return Ok(Some((output, count)));
                }
            }
            Ok(None)
        })))
    }
}
