//! Finds the filters that a join's condition implies for its inputs.

use std::collections::BTreeSet;

use freshet_expr::{Comparison, Scalar};

use crate::logical::{JoinKind, Relation};
use crate::predicate::{conjuncts, permuted, reads_columns, reads_only};

/// Comparisons of `column` with constants that every row passes, with the column as number 0.
/// They hold for whatever equals that column too, in any spelling.
pub fn restrictions(relation: &Relation, column: usize) -> Vec<Scalar> {
    match relation {
        Relation::Filter { input, predicates } => {
            let own = predicates.iter().filter(|term| restricted_column(term) == Some(column));
            let own = own.map(|term| permuted(term.clone(), |_| 0));
            own.chain(restrictions(input, column)).collect()
        }
        Relation::Project { input, columns } => restrictions(input, columns[column]),
        Relation::Join { left, right, kind, .. } if *kind != JoinKind::Full => {
            match column.checked_sub(left.arity()) {
                None => restrictions(left, column),
                Some(column) if *kind == JoinKind::Inner => restrictions(right, column),
                Some(_) => Vec::new(),
            }
        }
        Relation::Map { input, .. } | Relation::Distinct { input } if column < input.arity() => {
            restrictions(input, column)
        }
        _ => Vec::new(),
    }
}

fn restricted_column(term: &Scalar) -> Option<usize> {
    match term {
        Scalar::Compare(Comparison::NotEq, ..) => None,
        Scalar::Compare(_, column, value) | Scalar::Compare(_, value, column)
            if matches!(**value, Scalar::Literal(_) | Scalar::Parameter(_)) =>
        {
            column.as_column()
        }
        Scalar::InSet(column, ..) => column.as_column(),
        _ => None,
    }
}

/// What `(a1 AND b1) OR (a2 AND b2)` asks of each input: `a1 OR a2`, and `b1 OR b2`.
pub fn implied_by_disjunction(term: &Scalar, input_of: impl Fn(usize) -> usize) -> Vec<Scalar> {
    let Scalar::Or(arms) = term else { return Vec::new() };
    let inputs: BTreeSet<usize> = term.support().into_iter().map(&input_of).collect();
    let implied = |input: usize| {
        let is_own = |part: &&Scalar| {
            reads_columns(part)
                && reads_only(part, |column| input_of(column) == input)
                && !part.can_fail()
        };
        let arms = arms.iter().map(|arm| {
            let own: Vec<Scalar> = conjuncts(arm).iter().filter(is_own).cloned().collect();
            (!own.is_empty()).then(|| Scalar::conjunction(own))
        });
        arms.collect::<Option<Vec<_>>>().map(Scalar::disjunction)
    };
    if inputs.len() < 2 { Vec::new() } else { inputs.into_iter().filter_map(implied).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn padded_columns_have_no_restrictions() {
        let right = || get(B).filter([eq(col(1), int(5)), eq(call("scale", vec![col(1)]), int(0))]);
        assert_eq!(restrictions(&cross(get(A), right()), 4), [eq(col(0), int(5))]);
        assert_eq!(restrictions(&get(A).join(right(), JoinKind::Left, Vec::new()), 4), []);
    }

    #[test]
    fn an_input_is_filtered_only_if_every_arm_filters_it() {
        let both = Scalar::And(vec![eq(col(0), int(1)), eq(col(3), int(2))]);
        let term = Scalar::Or(vec![both, eq(col(1), int(3))]);
        let expected = Scalar::Or(vec![eq(col(0), int(1)), eq(col(1), int(3))]);
        assert_eq!(implied_by_disjunction(&term, |column| column / 3), [expected]);
    }
}
