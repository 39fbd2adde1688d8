//! Removes the work that keys and `NOT NULL` columns make pointless.

use freshet_expr::{Comparison, Scalar};

use super::Optimizer;
use crate::facts::{Analysis, Facts};
use crate::logical::Relation;

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    Analysis::new(optimizer.environment).rewrite(relation, &mut |node, inputs| {
        match inputs {
            [input] => settle_nulls(node, input),
            [left, right] => settle_nulls(node, &left.beside(right)),
            _ => {}
        }
        remove_duplicate_checks(node, inputs);
    });
}

fn settle_nulls(node: &mut Relation, input: &Facts) {
    node.for_each_scalar_mut(|root| {
        root.visit_mut(&mut |scalar| match scalar {
            Scalar::IsNull(operand)
                if operand.as_column().is_some() && input.is_not_null(operand) =>
            {
                *scalar = Scalar::boolean(false);
            }
            Scalar::Compare(comparison @ Comparison::NotDistinct, left, right)
                if input.is_not_null(left) && input.is_not_null(right) =>
            {
                *comparison = Comparison::Eq;
            }
            _ => {}
        });
    });
}

fn remove_duplicate_checks(node: &mut Relation, inputs: &[Facts]) {
    match (&mut *node, inputs) {
        (Relation::Distinct { input }, [facts]) if facts.is_unique_on(|_| true) => {
            *node = input.take();
        }
        (Relation::Reduce { input, key, aggregates }, [facts])
            if aggregates.is_empty() && !key.is_empty() && facts.is_unique_by(&*key) =>
        {
            *node = input.take().select(std::mem::take(key));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logical::JoinKind;
    use crate::testing::*;

    #[test]
    fn distinct_goes_while_a_key_survives() {
        let ids =
            |key| get(A).join(get(B), JoinKind::Inner, vec![eq(col(1), col(key))]).project([0]);
        assert_eq!(rewritten(run, ids(3).distinct()), ids(3));
        assert_eq!(rewritten(run, ids(4).distinct()), ids(4).distinct());
    }

    #[test]
    fn padding_makes_a_column_nullable() {
        let test = |kind, term| get(A).join(get(B), kind, Vec::new()).filter([term]);
        let is_null = col(3).is_null();
        assert_eq!(
            rewritten(run, test(JoinKind::Inner, is_null.clone())),
            test(JoinKind::Inner, Scalar::boolean(false))
        );
        assert_eq!(
            rewritten(run, test(JoinKind::Left, is_null.clone())),
            test(JoinKind::Left, is_null)
        );
    }
}
