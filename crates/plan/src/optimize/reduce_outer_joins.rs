//! Makes an outer join inner when something above it discards the rows that it pads.

use std::collections::BTreeSet;

use freshet_expr::Scalar;

use super::Optimizer;
use crate::logical::{JoinKind, Relation};
use crate::predicate::{permuted, required_columns, strict_columns};

pub fn run(relation: &mut Relation, _: &Optimizer<'_>) {
    strengthen(relation, BTreeSet::new());
}

/// Rows with a NULL in any of the `required` columns do not matter.
fn strengthen(relation: &mut Relation, mut required: BTreeSet<usize>) {
    match relation {
        Relation::Filter { input, predicates } => {
            predicates.iter().for_each(|predicate| required_columns(predicate, &mut required));
            strengthen(input, required);
        }
        Relation::Project { input, columns } => {
            strengthen(input, required.into_iter().map(|column| columns[column]).collect());
        }
        Relation::Map { input, scalars } if !required.is_empty() => {
            let arity = input.arity();
            for (at, scalar) in scalars.iter().enumerate().rev() {
                if required.remove(&(arity + at)) {
                    strict_columns(scalar, &mut required);
                }
            }
            strengthen(input, required);
        }
        Relation::Join { left, right, kind, on } => {
            let arity = left.arity();
            let on_left = required.first().is_some_and(|&column| column < arity);
            let on_right = required.last().is_some_and(|&column| column >= arity);
            match kind {
                JoinKind::Full if on_right && !on_left => {
                    *relation = swapped(left.take(), right.take(), std::mem::take(on));
                    return strengthen(relation, required);
                }
                JoinKind::Full | JoinKind::Left if on_right => *kind = JoinKind::Inner,
                JoinKind::Full if on_left => *kind = JoinKind::Left,
                _ => {}
            }
            let mut matched = BTreeSet::new();
            if *kind != JoinKind::Full {
                on.iter().for_each(|term| required_columns(term, &mut matched));
            }
            let keeps_unmatched = !matches!(kind, JoinKind::Inner | JoinKind::Semi);
            required
                .extend(matched.into_iter().filter(|&column| column >= arity || !keeps_unmatched));
            let of_right = required.split_off(&arity);
            strengthen(left, required);
            strengthen(right, of_right.into_iter().map(|column| column - arity).collect());
        }
        Relation::Apply { left, right, .. } => {
            required.split_off(&left.arity());
            strengthen(left, required);
            strengthen(right, BTreeSet::new());
        }
        Relation::Let { value, body, .. } => {
            strengthen(value, BTreeSet::new());
            strengthen(body, required);
        }
        Relation::Sort { input, .. } | Relation::Distinct { input } => strengthen(input, required),
        _ => relation.inputs_mut().into_iter().for_each(|it| strengthen(it, BTreeSet::new())),
    }
}

/// A right join.
fn swapped(left: Relation, right: Relation, on: Vec<Scalar>) -> Relation {
    let (left_arity, right_arity) = (left.arity(), right.arity());
    let place =
        |column| if column < left_arity { column + right_arity } else { column - left_arity };
    let on = on.into_iter().map(|term| permuted(term, place)).collect();
    right.join(left, JoinKind::Left, on).project((0..left_arity + right_arity).map(place))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn kind_under(kind: JoinKind, above: impl Fn(Relation) -> Relation) -> JoinKind {
        let plan = rewritten(run, above(get(A).join(get(B), kind, vec![eq(col(1), col(4))])));
        let mut innermost = kind;
        plan.visit(&mut |node| {
            if let Relation::Join { kind, .. } = node {
                innermost = *kind;
            }
        });
        innermost
    }

    #[test]
    fn a_filter_that_rejects_padding_ends_it() {
        let on = |column| move |join: Relation| join.filter([eq(col(column), int(1))]);
        assert_eq!(kind_under(JoinKind::Left, on(5)), JoinKind::Inner);
        assert_eq!(kind_under(JoinKind::Left, on(2)), JoinKind::Left);
        assert_eq!(kind_under(JoinKind::Full, on(2)), JoinKind::Left);
        assert_eq!(
            kind_under(JoinKind::Left, |join| join.filter([col(5).is_null()])),
            JoinKind::Left
        );
        assert_eq!(
            kind_under(JoinKind::Left, |join| on(5)(top_k(join, &[], 0, 1))),
            JoinKind::Left
        );
    }

    #[test]
    fn only_a_join_that_drops_unmatched_rows_rejects_padding() {
        let then = |kind| move |join: Relation| join.join(get(C), kind, vec![eq(col(5), col(6))]);
        assert_eq!(kind_under(JoinKind::Left, then(JoinKind::Inner)), JoinKind::Inner);
        assert_eq!(kind_under(JoinKind::Left, then(JoinKind::Anti)), JoinKind::Left);
    }
}
