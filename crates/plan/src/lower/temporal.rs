//! Comparisons of the row with `now()` at a fixed distance, whose times need no search.

use freshet_expr::{Comparison, Scalar};
use freshet_repr::datetime::DAY;
use freshet_repr::{Datum, TimeZone, Type};

use super::{Lowering, Rows};
use crate::physical::{Plan, TimeBound};
use crate::predicate::unguarded;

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

fn as_bound(term: &Scalar, zone: &TimeZone) -> Option<TimeBound> {
    let Scalar::Compare(comparison, left, right) = unguarded(term) else { return None };
    let sides = [(left, *comparison, right), (right, comparison.flipped(), left)];
    sides.into_iter().find_map(|(clock, comparison, value)| {
        let offset = offset_from_now(clock, zone)?;
        (comparison != Comparison::NotEq && !value.reads_clock()).then(|| TimeBound {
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
