//! Joins on inequalities and on `OR`, which must not try all pairs.

use freshet_expr::{Comparison, Mfp, Routine, Scalar, resolve_operator};
use freshet_repr::{Datum, Interval, Type};

use super::join::Condition;
use super::{Lowering, Rows, Shared};
use crate::physical::{JoinBound, Plan};
use crate::predicate::{as_join_key, guard, permuted, reads_columns, reads_only, unguarded};

/// Each arm is a join that repeats the tests of those before it.
const MAX_ARMS: usize = 16;

impl Condition {
    /// Up to two that follow from the residual terms. A band's, if there is one.
    pub fn bounds(&self, left_arity: usize) -> Vec<JoinBound> {
        let terms = self.residual.iter().filter(|term| self.is_wide && !term.reads_clock());
        let all = Vec::from_iter(terms.flat_map(|term| bounds_of(unguarded(term), left_arity)));
        let pairs = (0..all.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        let weakness = |pair: &[usize; 2]| {
            let [a, b] = pair.map(|at| &all[at]);
            let is_upper =
                |it: &JoinBound| matches!(it.comparison, Comparison::Lt | Comparison::LtEq);
            let shared = [(&a.left, &b.left), (&a.right, &b.right)];
            (is_upper(a) == is_upper(b), shared.iter().all(|(a, b)| a.support() != b.support()))
        };
        match pairs.min_by_key(weakness) {
            Some(pair) => pair.map(|at| all[at].clone()).into(),
            None => all,
        }
    }

    /// For a term that is an `OR` of keys or bounds: conditions of which each pair meets one at most.
    pub fn arms(&self, left_arity: usize) -> Option<Vec<Condition>> {
        let split = |(at, term): (usize, &Scalar)| {
            let Scalar::Or(arms) = term else { return None };
            (self.is_wide && arms.len() <= MAX_ARMS).then_some(())?;
            let mut others = self.residual.clone();
            let (mut earlier, mut conditions) = (Vec::new(), Vec::new());
            others.remove(at);
            for arm in arms {
                // Under its guard, a term that can fail is no key, which would be evaluated on all rows.
                let terms = arm.clone().into_conjuncts().into_iter().map(guard);
                let mut own = Condition::new(terms.collect(), left_arity);
                (!own.keys.is_empty() || !own.bounds(left_arity).is_empty()).then_some(())?;
                own.keys.extend(self.keys.iter().cloned());
                // No arm is split again by another `OR`.
                let unsplit = |term: &Scalar| {
                    if matches!(term, Scalar::Or(_)) { is_true(term.clone()) } else { term.clone() }
                };
                own.residual.extend(others.iter().chain(&earlier).map(unsplit));
                let mut holds = arm.clone();
                if arm.can_fail() {
                    // Its error counts only where no other arm holds.
                    holds = Scalar::And(vec![guard(arm.clone()), !guard(!arm.clone())]);
                    let branches = vec![
                        (holds.clone(), Scalar::boolean(true)),
                        (term.clone(), Scalar::boolean(false)),
                    ];
                    own.residual.push(Scalar::Case {
                        branches,
                        otherwise: Box::new(Scalar::boolean(false)),
                    });
                }
                earlier.push(!is_true(holds));
                conditions.push(own);
            }
            Some(conditions)
        };
        self.residual.iter().enumerate().find_map(split)
    }
}

fn is_true(term: Scalar) -> Scalar {
    Scalar::Coalesce(vec![term, Scalar::boolean(false)])
}

fn bounds_of(term: &Scalar, left_arity: usize) -> Vec<JoinBound> {
    match term {
        // `ends IS NULL OR at < ends`
        Scalar::Or(arms) => {
            let ([Scalar::IsNull(open), test] | [test, Scalar::IsNull(open)]) = &arms[..] else {
                return Vec::new();
            };
            let is_side = matches!(test, Scalar::Compare(_, a, b) if a == open || b == open);
            let bounds = bounds_of(test, left_arity).into_iter().filter(|_| is_side);
            bounds.map(|bound| JoinBound { passes_null: true, ..bound }).collect()
        }
        Scalar::Compare(comparison, first, second) => {
            let sides = [(&**first, *comparison, &**second), (second, comparison.flipped(), first)];
            let tests = sides.into_iter().flat_map(|(a, comparison, b)| match comparison {
                Comparison::Eq if as_join_key(term, left_arity).is_some() => {
                    [Comparison::LtEq, Comparison::GtEq].map(|it| (a.clone(), it, b.clone())).into()
                }
                Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct => Vec::new(),
                _ => without_difference(a, comparison, b),
            });
            let is_left = |side: &Scalar| reads_columns(side) && side.width() <= left_arity;
            let is_right =
                |side: &Scalar| reads_columns(side) && reads_only(side, |at| at >= left_arity);
            let mut bounds = Vec::new();
            for (a, comparison, b) in tests {
                let (left, comparison, right) =
                    if is_left(&a) { (a, comparison, b) } else { (b, comparison.flipped(), a) };
                if is_left(&left) && is_right(&right) {
                    let right = permuted(right, |column| column - left_arity);
                    let bound = JoinBound { left, comparison, right, passes_null: false };
                    bounds.extend((!bounds.contains(&bound)).then_some(bound));
                }
            }
            bounds
        }
        _ => Vec::new(),
    }
}

/// `x - y < 5` as `x < y + 5`, and `abs(x - y) < 5` as two such tests. Any other as it is.
fn without_difference(
    value: &Scalar,
    comparison: Comparison,
    limit: &Scalar,
) -> Vec<(Scalar, Comparison, Scalar)> {
    let is_upper = matches!(comparison, Comparison::Lt | Comparison::LtEq);
    let (difference, is_distance) = match value {
        Scalar::Call(it, operands) if it.name() == "abs" && is_upper => (&operands[0], true),
        _ => (value, false),
    };
    let moved = || {
        let Scalar::Call(minus, operands) = difference else { return None };
        let ("-", [x, y], [ty, other]) = (minus.name(), &operands[..], minus.argument_types())
        else {
            return None;
        };
        // Floats round, and the days of a difference have 24 hours.
        let limit = match (limit.as_literal()?, ty) {
            (Datum::Int(_) | Datum::Numeric(_), _) if ty == other => limit.clone(),
            (Datum::Interval(it), Type::Timestamp | Type::TimestampTz) if ty == other => {
                let fixed = Interval::from_micros(it.span().try_into().ok()?);
                Scalar::literal(Datum::Interval(fixed), Type::Interval)
            }
            _ => return None,
        };
        let types = [ty.clone(), minus.returns().clone()];
        let resolved = resolve_operator("+", &types).ok().filter(|it| it.arguments == types)?;
        let Routine::Scalar(plus) = resolved.routine else { return None };
        let test = |x: &Scalar, y: &Scalar| {
            (x.clone(), comparison, Scalar::Call(plus.clone(), vec![y.clone(), limit.clone()]))
        };
        Some([test(x, y)].into_iter().chain(is_distance.then(|| test(y, x))).collect())
    };
    moved().unwrap_or_else(|| vec![(value.clone(), comparison, limit.clone())])
}

impl Lowering<'_> {
    pub(super) fn pairs_within(
        &self,
        left: Rows,
        right: Rows,
        Condition { keys, residual, .. }: Condition,
        bounds: Vec<JoinBound>,
    ) -> Rows {
        let arity = left.arity + right.arity;
        let (left, right) = (Box::new(left.plan), Box::new(right.plan));
        let plan = Plan::RangeJoin { left, right, keys, bounds, then: Mfp::identity(arity) };
        self.filter(Rows { plan, arity }, residual)
    }

    pub(super) fn pairs_of_arms(&self, left: Rows, right: Rows, arms: Vec<Condition>) -> Rows {
        let (mut shared, arity) = (Shared::default(), left.arity + right.arity);
        let [left, right] = [left, right].map(|input| shared.add(input, &self.ids));
        let joins = arms.into_iter().map(|arm| self.pairs(left.clone(), right.clone(), arm).plan);
        shared.around(Rows { plan: Plan::Union(joins.collect()), arity })
    }
}
