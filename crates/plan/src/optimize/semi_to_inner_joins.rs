//! Makes a semi join inner, so that it can take any place among the joins beneath it.

use freshet_expr::Scalar;

use super::order_joins::is_tree;
use super::{Executor, Optimizer};
use crate::facts::Analysis;
use crate::logical::{JoinKind, Relation};
use crate::physical::JoinKey;
use crate::predicate::join_keys;

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    Analysis::new(optimizer.environment).rewrite(relation, &mut |node, inputs| {
        let (Relation::Join { left, right, kind: kind @ JoinKind::Semi, on }, [of_left, of_right]) =
            (&mut *node, inputs)
        else {
            return;
        };
        let arity = of_left.arity();
        let keys = join_keys(on, arity);
        if keys.is_empty() || on.iter().any(Scalar::can_fail) {
            return;
        }
        if !of_right.is_unique_by(keys.iter().map(|key| &key.right)) {
            // A dataflow needs the distinct keys anyway; a query may get by with a few look-ups.
            let is_cheap = optimizer.executor == Executor::Dataflow
                || of_right.estimate.rows <= of_left.estimate.rows;
            if !is_cheap || keys.len() < on.len() || !is_tree(left) {
                return;
            }
            **right = right.take().select(keys.iter().map(|key| key.right.clone())).distinct();
            let keys = keys.into_iter().zip((0..).map(Scalar::Column));
            *on = keys.map(|(key, right)| JoinKey { right, ..key }.into_term(arity)).collect();
        }
        *kind = JoinKind::Inner;
        *node = node.take().project(0..arity);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_subquery_connects_two_tables() {
        let on = vec![eq(col(0), col(7)), eq(col(3), col(8))];
        assert_optimized(
            cross(get(A), get(B)).join(get(C), JoinKind::Semi, on).project([1, 4]),
            "
            Project (a.x, b.x)
              Inner Join on c.x = a.id
                Project (c.x, b.x)
                  Inner Join on c.y = b.id
                    Distinct
                      Project (c.x, c.y)
                        Read c
                    Project (b.id, b.x)
                      Read b
                Project (a.id, a.x)
                  Read a",
        );
    }
}
