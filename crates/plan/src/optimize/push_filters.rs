//! Moves each predicate as close to the sources as it may go.
//!
//! A predicate that can fail never reaches a row that it would not have seen: where it has to
//! stop, its guard goes on in its place. A volatile one stays where it is.

use freshet_expr::Scalar;

use super::Optimizer;
use crate::logical::{ApplyKind, JoinKind, Relation};
use crate::predicate::{
    as_equality, deduplicate, guard, ignores_spelling, is_volatile, join_keys, permuted,
    reads_columns, reads_only, size,
};

/// A predicate grows to this many nodes at most by taking in the definitions of its columns.
const MAX_GROWN_SIZE: usize = 128;

pub fn run(relation: &mut Relation, _: &Optimizer<'_>) {
    *relation = push(relation.take(), Vec::new());
}

/// `relation`, filtered by `predicates`, none of which is volatile.
pub fn push(relation: Relation, mut predicates: Vec<Scalar>) -> Relation {
    match relation {
        Relation::Filter { input, predicates: mut own } => {
            own.append(&mut predicates);
            let down = descend(&mut own, false, |term| (!is_volatile(term)).then(|| term.clone()));
            settle(push(*input, down), own)
        }
        Relation::Project { input, columns } => {
            predicates.iter_mut().for_each(|term| term.permute(|column| columns[column]));
            push(*input, predicates).project(columns)
        }
        Relation::Join { left, right, kind, on } => join(*left, *right, kind, on, predicates),
        Relation::Union { inputs } => {
            let inputs = inputs.into_iter().map(|input| push(input, predicates.clone()));
            Relation::Union { inputs: inputs.collect() }
        }
        Relation::Except { .. } | Relation::Intersect { .. } => {
            let down = descend(&mut predicates, true, |term| by_value(term, |_| true));
            settle(relation.map_inputs(|input| push(input, down.clone())), predicates)
        }
        mut relation => {
            let mut down = into_input(&relation, &mut predicates);
            let receiver = match &relation {
                Relation::Let { .. } => 1,
                Relation::LetRec { bindings, .. } => bindings.len(),
                _ => 0,
            };
            for (place, input) in relation.inputs_mut().into_iter().enumerate() {
                let down = if place == receiver { std::mem::take(&mut down) } else { Vec::new() };
                *input = push(input.take(), down);
            }
            settle(relation, predicates)
        }
    }
}

fn settle(relation: Relation, mut predicates: Vec<Scalar>) -> Relation {
    deduplicate(&mut predicates);
    relation.filter(predicates)
}

/// Takes out the predicates that `translate` can put in terms of an input. One that can fail stays
/// and sends its guard, if the operator `drops_rows` or another predicate stays.
fn descend(
    predicates: &mut Vec<Scalar>,
    drops_rows: bool,
    translate: impl FnMut(&Scalar) -> Option<Scalar>,
) -> Vec<Scalar> {
    let translated: Vec<Option<Scalar>> = predicates.iter().map(translate).collect();
    let sees_more = drops_rows || translated.iter().any(Option::is_none);
    let mut down = Vec::new();
    for (original, translated) in std::mem::take(predicates).into_iter().zip(translated) {
        match translated {
            Some(term) if sees_more && term.can_fail() => {
                down.push(guard(term));
                predicates.push(original);
            }
            Some(term) => down.push(term),
            None => predicates.push(original),
        }
    }
    down
}

fn within(term: &Scalar, arity: usize) -> Option<Scalar> {
    reads_only(term, |column| column < arity).then(|| term.clone())
}

/// For an operator that merges or groups equal values, whatever their spelling.
fn by_value(term: &Scalar, allowed: impl Fn(usize) -> bool) -> Option<Scalar> {
    (reads_only(term, allowed) && ignores_spelling(term)).then(|| term.clone())
}

/// Takes out what may pass into the input whose rows the operator hands on.
fn into_input(relation: &Relation, predicates: &mut Vec<Scalar>) -> Vec<Scalar> {
    if predicates.is_empty() {
        return Vec::new();
    }
    match relation {
        Relation::Let { .. } | Relation::LetRec { .. } | Relation::Sort { .. } => {
            std::mem::take(predicates)
        }
        Relation::Map { input, scalars } => {
            let arity = input.arity();
            descend(predicates, false, |term| inline(term, arity, scalars))
        }
        Relation::FlatMap { input, .. }
        | Relation::Apply { left: input, kind: ApplyKind::Inner, .. } => {
            let arity = input.arity();
            descend(predicates, true, |term| within(term, arity))
        }
        Relation::Apply { left: input, .. } => {
            let arity = input.arity();
            descend(predicates, false, |term| within(term, arity))
        }
        Relation::Distinct { .. } => descend(predicates, false, |term| by_value(term, |_| true)),
        Relation::Reduce { key, .. } if !key.is_empty() => descend(predicates, false, |term| {
            let term = by_value(term, |column| column < key.len())?;
            with_definitions(term, |column| key.get(column))
        }),
        Relation::Window { window, .. } => descend(predicates, false, |term| {
            by_value(term, |column| window.partition_by.contains(&column))
        }),
        // Whole groups may go, since each has a limit of its own.
        Relation::TopK { group, .. } if !group.is_empty() => {
            descend(predicates, true, |term| by_value(term, |column| group.contains(&column)))
        }
        _ => Vec::new(),
    }
}

/// Replaces the columns that have a `definition`, unless one is volatile or `term` grows too large.
fn with_definitions<'a>(
    mut term: Scalar,
    definition: impl Fn(usize) -> Option<&'a Scalar>,
) -> Option<Scalar> {
    let (mut growth, mut has_volatile) = (0, false);
    term.visit_columns(&mut |column| {
        if let Some(definition) = definition(column).filter(|_| growth <= MAX_GROWN_SIZE) {
            growth += size(definition) - 1;
            has_volatile |= is_volatile(definition);
        }
    });
    if has_volatile || (growth > 0 && size(&term) + growth > MAX_GROWN_SIZE) {
        return None;
    }
    term.substitute(|column| definition(column).cloned().unwrap_or(Scalar::Column(column)));
    Some(term)
}

/// `term` in terms of the input of a `Map`.
fn inline(term: &Scalar, arity: usize, scalars: &[Scalar]) -> Option<Scalar> {
    // As a join's key, an expression that can fail would see rows that the `Map` does not.
    let may_join = as_equality(term).is_some_and(|(a, b, _)| reads_columns(a) && reads_columns(b));
    let mut term = term.clone();
    while let Some(&last) = term.support().last().filter(|&&column| column >= arity) {
        let definition = &scalars[last - arity];
        if may_join && definition.can_fail() {
            return None;
        }
        term = with_definitions(term, |column| (column == last).then_some(definition))?;
    }
    Some(term)
}

fn join(
    left: Relation,
    right: Relation,
    kind: JoinKind,
    mut on: Vec<Scalar>,
    mut above: Vec<Scalar>,
) -> Relation {
    let arity = left.arity();
    if kind == JoinKind::Left && keeps_only_unmatched(&on, &above, arity) {
        let padding = right.arity();
        return push(left.join(right, JoinKind::Anti, on).pad(padding), above);
    }
    if kind == JoinKind::Inner {
        on.append(&mut above);
        above = on.extract_if(.., |term| is_volatile(term)).collect();
    }
    let mut to_left = match kind {
        JoinKind::Inner | JoinKind::Full => Vec::new(),
        JoinKind::Left | JoinKind::Semi | JoinKind::Anti => {
            descend(&mut above, kind != JoinKind::Left, |term| within(term, arity))
        }
    };
    if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
        let of_left = |term: &Scalar| within(term, arity).filter(|term| !is_volatile(term));
        to_left.extend(descend(&mut on, true, of_left));
    }
    let to_right = descend(&mut on, true, |term| {
        let moves = kind != JoinKind::Full && !is_volatile(term);
        (moves && reads_only(term, |column| column >= arity))
            .then(|| permuted(term.clone(), |column| column - arity))
    });
    deduplicate(&mut on);
    settle(push(left, to_left).join(push(right, to_right), kind, on), above)
}

/// Whether a predicate above a left join asks for NULL in a column that a match would have filled.
fn keeps_only_unmatched(on: &[Scalar], above: &[Scalar], arity: usize) -> bool {
    above.iter().any(|term| {
        let Scalar::IsNull(operand) = term else { return false };
        let Some(column) = operand.as_column().and_then(|column| column.checked_sub(arity)) else {
            return false;
        };
        join_keys(on, arity)
            .iter()
            .any(|key| !key.nulls_match && key.right == Scalar::Column(column))
    })
}

#[cfg(test)]
mod tests {
    use super::{JoinKind, MAX_GROWN_SIZE, Relation, guard, push, run, size};
    use crate::testing::*;

    #[track_caller]
    fn assert_stays(relation: Relation) {
        assert_eq!(rewritten(run, relation.clone()), relation);
    }

    #[test]
    fn each_term_goes_to_the_input_that_it_reads() {
        let terms = vec![eq(col(1), int(1)), eq(col(0), col(3)), eq(col(5), int(2))];
        let (left, right) =
            (get(A).filter([eq(col(1), int(1))]), get(B).filter([eq(col(2), int(2))]));
        let expected = left.join(right, JoinKind::Inner, vec![eq(col(0), col(3))]);
        assert_eq!(push(cross(get(A), get(B)), terms), expected);
    }

    #[test]
    fn a_term_that_can_fail_sends_its_guard_once() {
        let expected =
            get(A).filter([guard(risky(1))]).join(get(B), JoinKind::Inner, vec![risky(1)]);
        assert_eq!(push(cross(get(A), get(B)), vec![risky(1)]), expected);
        assert_stays(expected);
    }

    #[test]
    fn a_term_does_not_double_at_every_map() {
        let doubled = (0..100).fold(get(A), |input, _| input.select([divide(col(0), col(0))]));
        let mut largest = 0;
        push(doubled, vec![lt(col(0), int(1))]).visit(&mut |node| {
            node.for_each_scalar(|scalar| largest = largest.max(size(scalar)));
        });
        assert!(largest <= MAX_GROWN_SIZE + 1);
    }

    #[test]
    fn nothing_passes_a_limit_but_whole_groups() {
        assert_stays(top_k(get(A), &[1], 2, 1).filter([eq(col(2), int(5))]));
        let group = vec![eq(col(1), int(5))];
        let expected = top_k(get(A).filter(group.clone()), &[1], 2, 1);
        assert_eq!(push(top_k(get(A), &[1], 2, 1), group), expected);
    }

    #[test]
    fn spellings_and_chance_stay_put() {
        assert_stays(get(INEXACT).distinct().filter([eq(call("scale", vec![col(1)]), int(2))]));
        assert_stays(cross(get(INEXACT), get(B)).filter([lt(call("random", Vec::new()), col(2))]));
        assert_stays(get(INEXACT).map([call("random", Vec::new())]).filter([lt(col(3), col(2))]));
    }

    #[test]
    fn a_left_join_keeps_the_terms_that_decide_its_padding() {
        let join =
            get(A).join(get(B), JoinKind::Left, vec![eq(col(1), col(4)), eq(col(2), int(1))]);
        assert_stays(join.filter([col(5).is_null()]));
    }
}
