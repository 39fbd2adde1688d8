//! Moves a left join above an inner join that does not read its right side, when the inner join
//! leaves it fewer rows, or may connect two tables beneath it that nothing else does.

use std::ops::Range;

use freshet_expr::Scalar;

use super::Optimizer;
use crate::facts::{Analysis, Facts};
use crate::logical::{JoinKind, Relation};
use crate::predicate::{is_volatile, join_keys, permuted, reads_only};

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    Analysis::new(optimizer.environment).rewrite(relation, &mut |node, inputs| {
        if let (Relation::Join { left, right, kind: JoinKind::Inner, on }, [of_left, of_right]) =
            (&mut *node, inputs)
            && !join_keys(on, of_left.arity()).is_empty()
            && !on.iter().any(is_volatile)
        {
            let (split, end) = (of_left.arity(), of_left.arity() + of_right.arity());
            let mut sides = [Side::new(left.take(), 0..split), Side::new(right.take(), split..end)];
            let mut join = Join { on: std::mem::take(on), hoisted: Vec::new(), fresh: end };
            join.peel(&mut sides[0], of_right);
            join.peel(&mut sides[1], of_left);
            *node = join.rebuild(sides);
        }
    });
}

/// A relation with a number for each column, which stays with the column as it moves.
struct Side {
    relation: Relation,
    columns: Vec<usize>,
    /// The columns that the input of the join had.
    output: Vec<usize>,
}

impl Side {
    fn new(relation: Relation, columns: Range<usize>) -> Side {
        Side { relation, columns: columns.clone().collect(), output: columns.collect() }
    }
}

struct Join {
    on: Vec<Scalar>,
    /// The right input, its columns and the condition of each left join, outermost first.
    hoisted: Vec<(Relation, Vec<usize>, Vec<Scalar>)>,
    fresh: usize,
}

impl Join {
    fn peel(&mut self, side: &mut Side, other: &Facts) {
        let is_selective = other.estimate.rows * 2.0 <= other.estimate.source_rows;
        if !starts_with_left_join(&side.relation)
            || !(is_selective || has_cross_join(&side.relation))
        {
            return;
        }
        while starts_with_left_join(&side.relation) {
            match side.relation.take() {
                Relation::Project { input, columns } => {
                    let inner: Vec<usize> = (self.fresh..self.fresh + input.arity()).collect();
                    self.fresh += inner.len();
                    let renamed = |name| {
                        side.columns
                            .iter()
                            .position(|&own| own == name)
                            .map_or(name, |at| inner[columns[at]])
                    };
                    let terms = self.hoisted.iter_mut().flat_map(|(.., on)| on).chain(&mut self.on);
                    terms.for_each(|term| term.permute(renamed));
                    side.output.iter_mut().for_each(|name| *name = renamed(*name));
                    (side.relation, side.columns) = (*input, inner);
                }
                Relation::Join { left, right, kind, on } => {
                    let padded = &side.columns[left.arity()..];
                    let is_apart = |term| reads_only(term, |name| !padded.contains(&name));
                    if !self.on.iter().all(is_apart) || on.iter().any(is_volatile) {
                        return side.relation = left.join(*right, kind, on);
                    }
                    let on =
                        on.into_iter().map(|term| permuted(term, |at| side.columns[at])).collect();
                    self.hoisted.push((*right, side.columns.split_off(left.arity()), on));
                    side.relation = *left;
                }
                other => return side.relation = other,
            }
        }
    }

    fn rebuild(self, [left, right]: [Side; 2]) -> Relation {
        let (mut relation, mut columns) = (left.relation, left.columns);
        let place =
            |columns: &[usize], name| columns.iter().take_while(|&&own| own != name).count();
        let outer = self.hoisted.into_iter().rev().map(|join| (JoinKind::Left, join));
        for (kind, (right, added, on)) in
            [(JoinKind::Inner, (right.relation, right.columns, self.on))].into_iter().chain(outer)
        {
            columns.extend(added);
            let on = on.into_iter().map(|term| permuted(term, |name| place(&columns, name)));
            relation = relation.join(right, kind, on.collect());
        }
        relation
            .project(left.output.into_iter().chain(right.output).map(|name| place(&columns, name)))
    }
}

fn starts_with_left_join(relation: &Relation) -> bool {
    match relation {
        Relation::Project { input, .. } => starts_with_left_join(input),
        _ => matches!(relation, Relation::Join { kind: JoinKind::Left, .. }),
    }
}

fn has_cross_join(relation: &Relation) -> bool {
    match relation {
        Relation::Project { input, .. }
        | Relation::Join { left: input, kind: JoinKind::Left, .. } => has_cross_join(input),
        Relation::Join { left, right, kind: JoinKind::Inner, on } => {
            on.is_empty() || has_cross_join(left) || has_cross_join(right)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_selective_join_goes_first_unless_it_reads_the_padded_side() {
        let few = || get(C).filter([eq(col(0), int(1))]);
        let padded =
            || get(A).join(get(B), JoinKind::Left, vec![eq(col(1), col(3))]).project([5, 2]);
        let hoisted =
            |key| rewritten(run, padded().join(few(), JoinKind::Inner, vec![eq(col(key), col(3))]));
        let inner = get(A).join(few(), JoinKind::Inner, vec![eq(col(2), col(4))]);
        let expected = inner.join(get(B), JoinKind::Left, vec![eq(col(1), col(6))]);
        assert_eq!(hoisted(1), expected.project([8, 2, 3, 4, 5]));
        assert!(!starts_with_left_join(&hoisted(0)));
    }
}
