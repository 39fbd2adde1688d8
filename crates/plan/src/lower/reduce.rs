//! Splits the aggregates of a `Reduce` by the way in which each is kept current.

use std::collections::BTreeMap;

use freshet_expr::{Aggregate, Maintenance, Mfp, Scalar};
use freshet_repr::{Arena, Result, Type};

use super::{Lowering, Rows, Shared};
use crate::logical::Relation;
use crate::physical::{JoinKey, Plan};
use crate::predicate::columns;

/// What the aggregates of one physical `Reduce` have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Method {
    Direct(Maintenance),
    /// Over the distinct values of these inputs, under this filter.
    OverDistinct(Maintenance, Vec<Scalar>, Option<Scalar>),
    /// Over this value in this order, under this filter.
    OrderedSet(Scalar, (bool, bool), Option<Scalar>),
}

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        input: Relation,
        key: Vec<Scalar>,
        aggregates: Vec<Aggregate>,
    ) -> Result<Rows> {
        let mut input = self.lower(input)?;
        if aggregates.is_empty() {
            return Ok(if key.is_empty() { Rows::unit() } else { input.select(key).distinct() });
        }
        let empty_result = key.is_empty().then(|| self.empty_result(&aggregates));
        let mut places = vec![0; aggregates.len()];
        let parts = split(aggregates);
        let mut shared = Shared::default();
        if parts.len() > 1 {
            input = shared.add(input, &self.ids);
        }
        let mut joined: Option<Rows> = None;
        for (method, members) in parts {
            let first = joined.as_ref().map_or(key.len(), |joined| joined.arity);
            members.iter().zip(first..).for_each(|((at, _), place)| places[*at] = place);
            let members = members.into_iter().map(|(_, aggregate)| aggregate).collect();
            let part = method.reduce(input.clone(), key.clone(), members);
            joined = Some(match joined {
                Some(joined) => join_groups(joined, part, key.len()),
                None => part,
            });
        }
        let mut groups = joined.unwrap_or(input).project((0..key.len()).chain(places));
        if let Some(empty_result) = empty_result {
            let found = shared.add(groups, &self.ids);
            let missing = Rows::unit().without(found.clone().project([]));
            groups = found.union(missing.select(empty_result?));
        }
        Ok(shared.around(groups))
    }

    fn empty_result(&self, aggregates: &[Aggregate]) -> Result<Vec<Scalar>> {
        let arena = Arena::new();
        let result = |aggregate: &Aggregate| {
            let datum = aggregate.eval_group(&[], &arena, self.context)?;
            Ok(Scalar::literal(datum, aggregate.function.returns().clone()))
        };
        aggregates.iter().map(result).collect()
    }
}

/// The aggregates of each method, with their places.
fn split(aggregates: Vec<Aggregate>) -> BTreeMap<Method, Vec<(usize, Aggregate)>> {
    // Once a group is read whole for one aggregate, the others come almost for free.
    let collects = aggregates.iter().any(|Aggregate { function, distinct, .. }| {
        function.maintenance() == Maintenance::Collect && !function.is_ordered_set() && !distinct
    });
    let mut parts: BTreeMap<Method, Vec<_>> = BTreeMap::new();
    for (at, mut aggregate) in aggregates.into_iter().enumerate() {
        let over_distinct =
            |by, it: &Aggregate| Method::OverDistinct(by, it.inputs.clone(), it.filter.clone());
        let method = match aggregate.function.maintenance() {
            _ if collects => Method::Direct(Maintenance::Collect),
            _ if let Some((value, by)) = aggregate.ordered_set() => Method::OrderedSet(
                value.clone(),
                (by.descending, by.nulls_first),
                aggregate.filter.clone(),
            ),
            by @ Maintenance::Collect => over_distinct(by, &aggregate),
            by => {
                aggregate.order_by.clear();
                aggregate.inputs.truncate(aggregate.function.argument_types().len());
                match std::mem::take(&mut aggregate.distinct) && by == Maintenance::Accumulate {
                    true => over_distinct(by, &aggregate),
                    false => Method::Direct(by),
                }
            }
        };
        parts.entry(method).or_default().push((at, aggregate));
    }
    parts
}

impl Method {
    fn reduce(self, input: Rows, key: Vec<Scalar>, mut aggregates: Vec<Aggregate>) -> Rows {
        let (width, arity) = (key.len(), key.len() + aggregates.len());
        let (input, key, by) = match self {
            Method::Direct(by) => (input, key, by),
            Method::OrderedSet(..) => (input, key, Maintenance::Collect),
            Method::OverDistinct(by, inputs, filter) => {
                let end = width + inputs.len();
                for aggregate in &mut aggregates {
                    aggregate.inputs = columns(width..end);
                    aggregate.filter = filter.is_some().then_some(Scalar::Column(end));
                }
                // A row that fails the filter stays, so that its group does.
                let masked = inputs.into_iter().map(|value| match &filter {
                    Some(filter) => Scalar::Case {
                        branches: vec![(filter.clone(), value)],
                        otherwise: Box::new(Scalar::null(Type::Unknown)),
                    },
                    None => value,
                });
                let row = key.into_iter().chain(masked).chain(filter.clone()).collect();
                (input.select(row).distinct(), columns(0..width), by)
            }
        };
        Rows { plan: Plan::Reduce { input: Box::new(input.plan), key, aggregates, by }, arity }
    }
}

/// The key once, then the aggregates of both.
fn join_groups(left: Rows, right: Rows, width: usize) -> Rows {
    let key =
        |at| JoinKey { left: Scalar::Column(at), right: Scalar::Column(at), nulls_match: true };
    let total = left.arity + right.arity;
    let then = Mfp::identity(total).project((0..left.arity).chain(left.arity + width..total));
    let (left, right, keys) =
        (Box::new(left.plan), Box::new(right.plan), (0..width).map(key).collect());
    Rows { plan: Plan::Join { left, right, keys, then }, arity: total - width }
}
