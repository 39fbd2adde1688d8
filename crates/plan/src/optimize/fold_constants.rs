//! Folds every expression, and removes the operators that constants make pointless.

pub(super) mod scalar;

use freshet_expr::Scalar;
use freshet_repr::Row;

use self::scalar::{fold, rejects_all};
use super::Optimizer;
use crate::logical::{JoinKind, Relation};

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    relation.inputs_mut().into_iter().for_each(|input| run(input, optimizer));
    relation.for_each_scalar_mut(|scalar| fold(scalar, optimizer.context));
    if let Relation::Filter { predicates: terms, .. } | Relation::Join { on: terms, .. } = relation
        && terms.iter().any(|term| matches!(term, Scalar::And(_) | Scalar::Literal(_)))
    {
        *terms = std::mem::take(terms).into_iter().flat_map(Scalar::into_conjuncts).collect();
    }
    if has_no_rows(relation) {
        return *relation = Relation::empty(relation.arity());
    }
    *relation = match relation.take() {
        Relation::Values { rows, arity } => values(rows, arity),
        Relation::Filter { input, predicates } if predicates.is_empty() => *input,
        Relation::Join { left, right, kind, on } => join(*left, *right, kind, on),
        Relation::Union { inputs } => union(inputs),
        Relation::Except { left, right } if right.is_empty() => *left,
        other => other,
    };
}

fn has_no_rows(relation: &Relation) -> bool {
    match relation {
        Relation::Filter { input, predicates } => {
            input.is_empty() || predicates.iter().any(rejects_all)
        }
        Relation::Join { left, right, kind: JoinKind::Inner | JoinKind::Semi, on } => {
            left.is_empty() || right.is_empty() || on.iter().any(rejects_all)
        }
        Relation::Join { left: input, kind: JoinKind::Left | JoinKind::Anti, .. }
        | Relation::Apply { left: input, .. }
        | Relation::Except { left: input, .. }
        | Relation::Map { input, .. }
        | Relation::Project { input, .. }
        | Relation::FlatMap { input, .. }
        | Relation::Distinct { input }
        | Relation::Window { input, .. }
        | Relation::Sort { input, .. } => input.is_empty(),
        Relation::Reduce { input, key, .. } => input.is_empty() && !key.is_empty(),
        Relation::Intersect { left, right } => left.is_empty() || right.is_empty(),
        Relation::Union { inputs } => inputs.iter().all(Relation::is_empty),
        _ => false,
    }
}

fn values(rows: Vec<Vec<Scalar>>, arity: usize) -> Relation {
    if !rows.iter().flatten().all(|scalar| matches!(scalar, Scalar::Literal(_))) {
        return Relation::Values { rows, arity };
    }
    let pack = |row: Vec<Scalar>| Row::pack(row.iter().filter_map(Scalar::as_literal));
    Relation::Constant { rows: rows.into_iter().map(pack).collect(), arity }
}

fn join(left: Relation, right: Relation, kind: JoinKind, on: Vec<Scalar>) -> Relation {
    let never_matches = right.is_empty() || on.iter().any(rejects_all);
    match kind {
        JoinKind::Left if never_matches => left.pad(right.arity()),
        JoinKind::Anti if never_matches => left,
        _ => left.join(right, kind, on),
    }
}

fn union(nested: Vec<Relation>) -> Relation {
    let mut inputs = Vec::with_capacity(nested.len());
    for input in nested {
        match input {
            Relation::Union { inputs: inner } => inputs.extend(inner),
            _ if input.is_empty() => {}
            _ => inputs.push(input),
        }
    }
    match <[Relation; 1]>::try_from(inputs) {
        Ok([only]) => only,
        Err(inputs) => Relation::Union { inputs },
    }
}

#[cfg(test)]
mod tests {
    use freshet_expr::Aggregate;

    use super::*;
    use crate::testing::*;

    #[test]
    fn emptiness_spreads_as_far_as_it_holds() {
        let none = || get(A).filter([eq(int(1), int(2))]);
        assert_eq!(rewritten(run, cross(get(B), none()).distinct()), Relation::empty(6));
        assert_eq!(rewritten(run, none().union(get(B))), get(B));
        assert_eq!(rewritten(run, get(B).join(none(), JoinKind::Left, Vec::new())), get(B).pad(3));
        let count = |input: Relation| input.reduce(Vec::new(), vec![Aggregate::count_rows()]);
        assert_eq!(rewritten(run, count(none())), count(Relation::empty(3)));
    }
}
