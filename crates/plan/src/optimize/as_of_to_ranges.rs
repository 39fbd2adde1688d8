//! Turns an as-of look-up of a dataflow into a join on ranges.
//!
//! In `SELECT … WHERE q.at <= t.at ORDER BY q.at DESC LIMIT 1`, a row of `q` is the answer from its own
//! `at` up to that of the row before it in this order. `lag` finds that once for all rows of `t`.

use freshet_expr::{Comparison, Frame, Scalar, Window, WindowCall};
use freshet_repr::Datum;

use super::{Executor, Optimizer};
use crate::logical::{Relation, Slice};
use crate::order::limit_as_top_k;
use crate::predicate::{columns, reads_columns, substituted};

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    if optimizer.executor == Executor::Dataflow {
        visit(relation);
    }
}

fn visit(relation: &mut Relation) {
    if let Relation::Limit { input, slice } = relation
        && is_correlated(input)
        && let explicit = limit_as_top_k(Relation::clone(input), slice.clone())
        && explicit.any(&mut |node| as_ranges(node).is_some())
    {
        *relation = explicit;
    }
    if let Some(ranges) = as_ranges(relation) {
        *relation = ranges;
    }
    relation.inputs_mut().into_iter().for_each(visit);
}

fn reads_outer(scalar: &Scalar) -> bool {
    scalar.contains(|node| matches!(node, Scalar::Outer { .. }))
}

fn is_correlated(relation: &Relation) -> bool {
    relation.any(&mut |node| node.any_scalar(reads_outer))
}

/// Rows that read no outer column, the terms that do, and the columns in terms of those rows.
fn without_outer(relation: &Relation) -> Option<(Relation, Vec<Scalar>, Vec<Scalar>)> {
    if !is_correlated(relation) {
        let can_fail = relation.any(&mut |node| node.node_can_fail());
        return (!can_fail).then(|| (relation.clone(), Vec::new(), columns(0..relation.arity())));
    }
    let (Relation::Filter { input, .. }
    | Relation::Map { input, .. }
    | Relation::Project { input, .. }) = relation
    else {
        return None;
    };
    let (rows, mut terms, mut outputs) = without_outer(input)?;
    match relation {
        Relation::Filter { predicates, .. } => {
            terms.extend(predicates.iter().map(|term| substituted(term.clone(), &outputs)));
        }
        Relation::Map { scalars, .. } => {
            scalars.iter().for_each(|it| outputs.push(substituted(it.clone(), &outputs)));
        }
        Relation::Project { columns, .. } => {
            outputs = columns.iter().map(|at| outputs[*at].clone()).collect()
        }
        _ => {}
    }
    Some((rows, terms, outputs))
}

fn as_ranges(relation: &Relation) -> Option<Relation> {
    let Relation::TopK {
        input,
        group,
        order_by,
        slice: Slice { offset: None, limit, with_ties: false },
    } = relation
    else {
        return None;
    };
    let (Datum::Int(limit @ 1..), [first, ..], []) =
        (limit.as_ref()?.as_literal()?, &order_by[..], &group[..])
    else {
        return None;
    };
    let (rows, terms, outputs) = is_correlated(input).then(|| without_outer(input))??;
    let is_plain = |scalar: &Scalar| !reads_outer(scalar) && !scalar.can_fail();
    let (own, terms): (Vec<_>, Vec<_>) = terms.into_iter().partition(is_plain);
    // What can fail is computed for the rows that are found, and cannot break their ties.
    let mut sorted = Vec::from_iter(outputs.iter().filter(|it| is_plain(it)).cloned());
    let mut place = |value: &Scalar| {
        is_plain(value).then_some(())?;
        let at = sorted.iter().position(|it| it == value).unwrap_or(sorted.len());
        sorted.extend((at == sorted.len()).then(|| value.clone()));
        Some(at)
    };
    let mut order = order_by.clone();
    for by in &mut order {
        by.column = place(&outputs[by.column])?;
    }
    let (mut partition_by, mut conditions, mut nearest) = (Vec::new(), Vec::new(), None);
    for term in terms.iter().filter(|term| !matches!(term, Scalar::Guard(_))) {
        let Scalar::Compare(comparison, a, b) = term else { return None };
        let sides = [(a, *comparison, b), (b, comparison.flipped(), a)];
        let (inner, comparison, outer) =
            sides.into_iter().find(|(_, _, outer)| !reads_columns(outer))?;
        let column = place(inner)?;
        match comparison {
            Comparison::Eq | Comparison::NotDistinct => partition_by.push(column),
            _ if column != order[0].column || comparison == Comparison::NotEq => return None,
            // A limit at the far end only takes rows away from those that are found.
            _ if first.descending != matches!(comparison, Comparison::Lt | Comparison::LtEq) => {}
            _ if nearest.replace((comparison.negated()?, Scalar::clone(outer))).is_some() => {
                return None;
            }
            _ => {}
        }
        conditions.push(Scalar::Column(column).compare(comparison, Scalar::clone(outer)));
    }
    let mut results = outputs.clone();
    for result in &mut results {
        match place(result) {
            Some(at) => *result = Scalar::Column(at),
            None => result.permute(|column| place(&Scalar::Column(column)).unwrap_or(column)),
        }
    }
    let ((is_beyond, outer), at) = (nearest?, Scalar::Column(order[0].column));
    let earlier = Scalar::Column(sorted.len());
    conditions.push(Scalar::Or(vec![earlier.clone().is_null(), earlier.compare(is_beyond, outer)]));
    let calls = vec![(WindowCall::lag(at.clone(), limit.try_into().ok()?), Frame::default())];
    let input = Box::new(rows.filter(own).select(sorted).filter([!at.is_null()]));
    let windowed =
        Relation::Window { input, window: Window { partition_by, order_by: order, calls } };
    Some(windowed.filter(conditions).select(results))
}
