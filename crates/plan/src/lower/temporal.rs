//! Comparisons with `now()`, which let rows enter and leave as time passes. Nothing else that
//! depends on the session or on chance can be maintained.

use freshet_expr::{Comparison, Scalar, Volatility};
use freshet_repr::datetime::DAY;
use freshet_repr::{Datum, Error, Result, TimeZone, Type, error};

use super::{Lowering, Rows};
use crate::logical::Relation;
use crate::physical::{Plan, TimeBound};
use crate::predicate::{conjuncts, unguarded};

impl Lowering<'_> {
    pub(super) fn filter(&self, rows: Rows, predicates: Vec<Scalar>) -> Rows {
        let (mut bounds, mut others) = (Vec::new(), Vec::new());
        for term in predicates.into_iter().flat_map(Scalar::into_conjuncts) {
            match as_bound(&term, self.context.time_zone()) {
                Some(bound) => bounds.push(bound),
                None => others.push(term),
            }
        }
        let rows = rows.then(|mfp| mfp.filter(others));
        if bounds.is_empty() { rows } else { rows.wrap(|input| Plan::Temporal { input, bounds }) }
    }
}

pub fn is_now(scalar: &Scalar) -> bool {
    matches!(scalar, Scalar::Call(function, _) if function.is_now())
}

fn as_bound(term: &Scalar, zone: &TimeZone) -> Option<TimeBound> {
    let Scalar::Compare(comparison, left, right) = unguarded(term) else { return None };
    let sides = [(left, *comparison, right), (right, comparison.flipped(), left)];
    sides.into_iter().find_map(|(clock, comparison, value)| {
        let offset = offset_from_now(clock, zone)?;
        (comparison != Comparison::NotEq && !value.contains(is_now)).then(|| TimeBound {
            offset,
            comparison,
            value: Scalar::clone(value),
            is_guard: matches!(term, Scalar::Guard(_)),
        })
    })
}

/// The distance, if `scalar` is always equally far from `now()`.
fn offset_from_now(scalar: &Scalar, zone: &TimeZone) -> Option<i64> {
    let length = |interval: &Scalar| match interval.as_literal()? {
        Datum::Interval(it) if it.months == 0 && (it.days == 0 || zone.is_fixed()) => {
            i64::from(it.days).checked_mul(DAY)?.checked_add(it.micros)
        }
        _ => None,
    };
    let Scalar::Call(function, arguments) = scalar else { return None };
    match (function.name(), &arguments[..]) {
        _ if function.is_now() => Some(0),
        _ if *function.returns() != Type::TimestampTz => None,
        ("+", [interval @ Scalar::Literal(_), time] | [time, interval]) => {
            offset_from_now(time, zone)?.checked_add(length(interval)?)
        }
        ("-", [time, interval]) => offset_from_now(time, zone)?.checked_sub(length(interval)?),
        _ => None,
    }
}

/// Refuses every call but `now()` whose result does not follow from its arguments.
pub fn check_calls(relation: &Relation) -> Result<()> {
    let mut refused = None;
    relation.visit_functions(&mut |function| {
        if !function.is_now() && !function.volatility().is_maintainable() {
            refused.get_or_insert((function.name(), function.volatility()));
        }
    });
    let Some((name, volatility)) = refused else { return Ok(()) };
    let cause = if volatility == Volatility::Volatile {
        "changes from call to call"
    } else {
        "depends on the session"
    };
    Err(error!(FEATURE_NOT_SUPPORTED, "cannot maintain a query that calls {name}")
        .with_detail(format!("The result of {name} {cause}."))
        .with_hint("Call it in the query that reads the view, or store its result in a table."))
}

/// Refuses a `now()` of an optimized plan that is not part of a bound.
pub fn check_clock(relation: &Relation, zone: &TimeZone) -> Result<()> {
    let is_misplaced = relation.any(&mut |node| match node {
        Relation::Filter { predicates: terms, .. } | Relation::Join { on: terms, .. } => {
            let mut terms = terms.iter().flat_map(conjuncts);
            terms.any(|term| term.contains(is_now) && as_bound(term, zone).is_none())
        }
        _ => node.any_scalar(|scalar| scalar.contains(is_now)),
    });
    if is_misplaced { Err(misplaced_now()) } else { Ok(()) }
}

fn misplaced_now() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "cannot maintain a query that uses now() in this way")
        .with_detail(
            "now(), plus or minus an interval of fixed length, may be compared by <, <=, =, >= or > \
             with an expression of the row, in an AND-ed term of WHERE or HAVING.",
        )
        .with_hint("Do the arithmetic on the row's side: now() < created + interval '1 month'.")
}
