//! Finding the leaves that can have rows which pass a filter.

use std::mem::discriminant;
use std::sync::Arc;

use freshet_catalog::partition::{Bound, Limit, Router, places_in};
use freshet_catalog::{Catalog, Object};
use freshet_expr::{Comparison, Scalar};
use freshet_plan::Condition;
use freshet_repr::{Datum, RowRef, TimeZone};

use super::lacks_time_zone;

/// The comparison of `part` with a value that `predicate` is, if it is one.
fn comparison<'a>(predicate: &'a Scalar, part: &Scalar) -> Option<(Comparison, Datum<'a>)> {
    match predicate {
        Scalar::Compare(how, left, right) if **left == *part => Some((*how, right.as_literal()?)),
        Scalar::Compare(how, left, right) if **right == *part => {
            Some((how.flipped(), left.as_literal()?))
        }
        _ => None,
    }
}

/// The only values that `predicate` allows `part`, if it lists them.
fn values<'a>(predicate: &'a Scalar, part: &Scalar) -> Option<Vec<Datum<'a>>> {
    match predicate {
        Scalar::IsNull(value) if **value == *part => Some(vec![Datum::Null]),
        Scalar::InSet(value, _, set) if **value == *part => {
            Some(set.iter().flat_map(|row| row.iter()).collect())
        }
        Scalar::Or(terms) => terms
            .iter()
            .map(|term| values(term, part))
            .collect::<Option<Vec<_>>>()
            .map(|it| it.concat()),
        _ => comparison(predicate, part)
            .filter(|(how, _)| *how == Comparison::Eq)
            .map(|(_, value)| vec![value]),
    }
}

/// Whether a row within `bound` may have a first part of its key that compares so with `value`.
fn may_compare(bound: &Bound, (how, value): (Comparison, Datum<'_>)) -> bool {
    use Comparison::{Eq, Gt, GtEq, Lt, LtEq};
    let order = |limit: &Scalar| {
        limit
            .as_literal()
            .filter(|it| discriminant(it) == discriminant(&value))
            .map(|it| it.cmp(&value))
    };
    let of_first =
        |limits: &[Limit]| if let Limit::Value(limit) = &limits[0] { order(limit) } else { None };
    match bound {
        Bound::List(listed) => {
            listed.iter().any(|it| order(it).is_none_or(|order| how.holds(order)))
        }
        Bound::Range { from, to } => {
            let starts_after = of_first(from).is_some_and(|it| {
                (matches!(how, Eq | LtEq) && it.is_gt()) || (how == Lt && it.is_ge())
            });
            let ends_before =
                of_first(to).is_some_and(|it| it.is_lt() || (it.is_eq() && to.len() == 1));
            !(starts_after || (ends_before && matches!(how, Eq | Gt | GtEq)))
        }
        Bound::Default | Bound::Hash { .. } => true,
    }
}

/// `key` is the router's, over the columns that `predicates` read.
fn partitions_for<'a>(
    router: &Router<'a>,
    key: &[Scalar],
    predicates: &[Scalar],
) -> Vec<&'a Arc<Object>> {
    let listed = |part| predicates.iter().find_map(|predicate| values(predicate, part));
    let lists: Option<Vec<_>> = key.iter().map(listed).collect();
    let keys = match lists.as_deref() {
        Some([only]) => Some(Vec::from_iter(only.iter().map(|value| vec![*value]))),
        Some(lists) if lists.iter().all(|list| list.len() == 1) => Some(vec![lists.concat()]),
        _ => None,
    };
    if let Some(keys) = keys {
        let mut found = Vec::from_iter(keys.iter().filter_map(|key| router.find(key)));
        found.sort_by_key(|it| it.id);
        found.dedup_by_key(|it| it.id);
        return found;
    }
    let comparisons =
        Vec::from_iter(predicates.iter().filter_map(|predicate| comparison(predicate, &key[0])));
    let possible = router
        .partitions
        .iter()
        .filter(|(_, bound)| comparisons.iter().all(|it| may_compare(bound, *it)));
    possible.map(|(partition, _)| *partition).collect()
}

/// The leaves beneath `table`, or that itself, through the partitions that `choose` picks. It gets
/// the key of each level over the columns of `table`.
fn descend<'a>(
    catalog: &'a Catalog,
    table: &'a Object,
    choose: impl Fn(&Router<'a>, &[Scalar]) -> Option<Vec<&'a Arc<Object>>>,
) -> Vec<&'a Object> {
    let (mut leaves, mut pending) = (Vec::new(), vec![table]);
    while let Some(next) = pending.pop() {
        let Some(router) = catalog.router(next) else {
            leaves.push(next);
            continue;
        };
        let (places, mut key) = (places_in(table, next), router.partitioning.key.clone());
        key.iter_mut().for_each(|part| part.permute(|column| places[column]));
        let chosen = if lacks_time_zone(next) { None } else { choose(&router, &key) };
        let chosen = chosen.unwrap_or_else(|| router.partitions.iter().map(|it| it.0).collect());
        pending.extend(chosen.into_iter().rev().map(|it| &**it));
    }
    leaves
}

pub fn leaves_of<'a>(catalog: &'a Catalog, table: &'a Object) -> Vec<&'a Object> {
    descend(catalog, table, |_, _| None)
}

pub fn leaves_passing<'a>(
    catalog: &'a Catalog,
    table: &'a Object,
    condition: &Condition,
) -> Vec<&'a Object> {
    descend(catalog, table, |router, key| {
        let time_zone = TimeZone::parse(router.partitioning.zone_name()).ok()?;
        Some(partitions_for(router, key, &condition.predicates(&time_zone)))
    })
}

/// Those that can have a row whose `parts` have these values.
pub fn leaves_with_key<'a>(
    catalog: &'a Catalog,
    table: &'a Object,
    parts: &[Scalar],
    values: RowRef<'_>,
) -> Vec<&'a Object> {
    descend(catalog, table, |router, key| {
        let value = |part| values.iter().nth(parts.iter().position(|it| it == part)?);
        Some(Vec::from_iter(router.find(&key.iter().map(value).collect::<Option<Vec<_>>>()?)))
    })
}
