//! Queries that read one key of one collection.

use std::rc::Rc;

use freshet_expr::{Comparison, Context, Literal, Mfp, Scalar};
use freshet_plan::is_constant;
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, CollectionId, Result, Row};

use crate::operator::linear::Steps;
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
pub fn over_parameters(mut scalar: Scalar, count: usize) -> Scalar {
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
    sides.filter(|(own, _)| ***own == *part).map(|(_, other)| &**other).find(|it| is_constant(it))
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
            let key = key.parts;
            let is_used = |term| key.iter().any(|part| value_of(part, term).is_some());
            let value = |part| terms.iter().find_map(|term| value_of(part, term)).cloned();
            let values = key.iter().map(value).collect::<Option<Vec<_>>>()?;
            terms.iter().all(is_used).then_some((key.clone(), values))
        })?;

        let (Steps { mfp, volatile: false }, Relation::Get { .. }) = Steps::peel(relation.clone())
        else {
            return None;
        };
        let shifted = |scalar: &Scalar| over_parameters(scalar.clone(), parameters);
        let mfp = Mfp::identity(parameters + arity)
            .map(mfp.maps.iter().map(shifted))
            .filter(mfp.filters().map(shifted))
            .project(mfp.projection.iter().map(|column| parameters + column));
        let values = values.iter().map(shifted).collect();
        Some(KeyedQuery { collection, key, values, mfp, filter: Filter::default() })
    }

    /// What it makes of this row of its collection.
    pub fn apply(
        &self,
        parameters: &[Literal],
        row: &Row,
        context: &dyn Context,
    ) -> Result<Option<Row>> {
        let columns = parameters.iter().map(Literal::datum).chain(row.iter());
        Scratch::default().with(columns, |columns, arena| self.mfp.eval(columns, arena, context))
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
        let Some(rows) = found else { return Ok(None) };
        let (query, parameters) = (Rc::clone(self), Row::pack(columns));
        let mut scratch = Scratch::default();
        Ok(Some(stream::filter_map(rows, move |row| {
            context.check_interrupt()?;
            let columns = parameters.iter().chain(row.iter());
            scratch.with(columns, |columns, arena| query.mfp.eval(columns, arena, &*context))
        })))
    }
}
