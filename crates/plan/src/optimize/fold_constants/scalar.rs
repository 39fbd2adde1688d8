//! Evaluates constants and simplifies logic. A constant that fails becomes `Scalar::Error`, and so
//! fails only if a row reaches it.

use std::collections::HashSet;

use freshet_expr::{Comparison, Context, Function, Scalar, syntax};
use freshet_repr::datetime::{date_to_timestamp, timestamp_to_date};
use freshet_repr::{Arena, Datum, Row, Type};

use crate::predicate::{conjuncts, deduplicate, is_volatile};

pub fn fold(scalar: &mut Scalar, context: &dyn Context) {
    match scalar {
        Scalar::Column(_) | Scalar::Literal(_) => return,
        Scalar::Case { .. } => return fold_case(scalar, context),
        _ => scalar.for_each_child_mut(|operand| fold(operand, context)),
    }
    *scalar = match take(scalar) {
        Scalar::And(terms) => and(terms),
        Scalar::Or(terms) => or(terms),
        Scalar::Not(operand) => negate(*operand),
        Scalar::Coalesce(operands) => coalesce(operands),
        Scalar::Guard(operand) if !operand.can_fail() => *operand,
        Scalar::Compare(comparison, left, right) => compare(comparison, *left, *right),
        Scalar::Call(function, arguments) => call(function, arguments),
        other => other,
    };
    if let Some(value) = evaluate(scalar, context) {
        *scalar = value;
    }
}

fn take(scalar: &mut Scalar) -> Scalar {
    std::mem::replace(scalar, Scalar::Column(0))
}

fn is_null(scalar: &Scalar) -> bool {
    matches!(scalar.as_literal(), Some(Datum::Null))
}

fn is_boolean(scalar: &Scalar, value: bool) -> bool {
    matches!(scalar.as_literal(), Some(Datum::Bool(found)) if found == value)
}

/// Whether no row passes.
pub fn rejects_all(predicate: &Scalar) -> bool {
    is_null(predicate) || is_boolean(predicate, false)
}

fn evaluate(scalar: &Scalar, context: &dyn Context) -> Option<Scalar> {
    let (ty, is_strict) = match scalar {
        Scalar::Call(function, _) if function.volatility().is_maintainable() => {
            (function.returns(), function.is_strict())
        }
        Scalar::Compare(comparison, ..) => (&Type::Bool, comparison.negated().is_some()),
        Scalar::IsNull(_) | Scalar::Not(_) | Scalar::InSet(..) | Scalar::Guard(_) => {
            (&Type::Bool, false)
        }
        _ => return None,
    };
    let (mut is_constant, mut has_null) = (true, false);
    scalar.for_each_child(|operand| {
        is_constant &= matches!(operand, Scalar::Literal(_) | Scalar::Error(_));
        has_null |= is_null(operand);
    });
    if !is_constant {
        return (is_strict && has_null).then(|| Scalar::null(ty.clone()));
    }
    match scalar.eval(&[], &Arena::new(), context) {
        Ok(datum) => Some(Scalar::literal(datum, ty.clone())),
        Err(error) => context.check_interrupt().is_ok().then_some(Scalar::Error(error)),
    }
}

/// Leaves the arms that are never taken unevaluated.
fn fold_case(case: &mut Scalar, context: &dyn Context) {
    let Scalar::Case { branches, otherwise } = case else { return };
    for (mut condition, mut result) in std::mem::take(branches) {
        fold(&mut condition, context);
        if is_boolean(&condition, true) {
            **otherwise = result;
            break;
        } else if !rejects_all(&condition) {
            fold(&mut result, context);
            branches.push((condition, result));
        }
    }
    fold(otherwise, context);
    if branches.is_empty() {
        *case = take(otherwise);
    }
}

fn coalesce(mut operands: Vec<Scalar>) -> Scalar {
    match operands.iter().position(|operand| !is_null(operand)) {
        Some(_) => operands.retain(|operand| !is_null(operand)),
        None => operands.truncate(1),
    }
    if let Some(last) = operands.iter().position(|operand| operand.as_literal().is_some()) {
        operands.truncate(last + 1);
    }
    match <[Scalar; 1]>::try_from(operands) {
        Ok([only]) => only,
        Err(operands) => Scalar::Coalesce(operands),
    }
}

/// A date is compared with a midnight as a date, which cannot fail and can be looked up.
fn compare(comparison: Comparison, left: Scalar, right: Scalar) -> Scalar {
    let as_dates = |cast: &Scalar, constant: &Scalar| {
        let (Scalar::Call(function, arguments), Some(Datum::Timestamp(at))) =
            (cast, constant.as_literal())
        else {
            return None;
        };
        let is_cast = function.name() == "::"
            && function.argument_types() == [Type::Date]
            && *function.returns() == Type::Timestamp;
        let date = timestamp_to_date(at);
        (is_cast && date_to_timestamp(date) == Ok(at))
            .then(|| (arguments[0].clone(), Scalar::literal(Datum::Date(date), Type::Date)))
    };
    let dates = as_dates(&left, &right)
        .or_else(|| as_dates(&right, &left).map(|(right, left)| (left, right)));
    let (left, right) = dates.unwrap_or((left, right));
    left.compare(comparison, right)
}

/// `= ANY` of a constant array is a set, which can be searched and looked up.
fn call(function: Function, mut arguments: Vec<Scalar>) -> Scalar {
    if let ("any", [_, Scalar::Literal(list)]) = (function.name(), &arguments[..])
        && let (Datum::Array(array), Type::Array(ty)) = (list.datum(), &list.ty)
        && array.elements().next().is_some()
        && syntax::is_equals_any(&function)
    {
        let (ty, values) =
            (Type::clone(ty), array.elements().map(|value| Row::pack([value])).collect());
        return Scalar::in_set(arguments.swap_remove(0), ty, values);
    }
    Scalar::Call(function, arguments)
}

fn negate(operand: Scalar) -> Scalar {
    match operand {
        Scalar::Not(inner) => *inner,
        Scalar::And(terms) => or(terms.into_iter().map(negate).collect()),
        Scalar::Or(terms) => and(terms.into_iter().map(negate).collect()),
        Scalar::Compare(comparison, left, right) => match comparison.negated() {
            Some(negated) => Scalar::Compare(negated, left, right),
            None => !Scalar::Compare(comparison, left, right),
        },
        _ if is_null(&operand) => operand,
        _ => !operand,
    }
}

fn and(terms: Vec<Scalar>) -> Scalar {
    let mut terms: Vec<Scalar> = terms.into_iter().flat_map(Scalar::into_conjuncts).collect();
    if terms.iter().any(|term| is_boolean(term, false)) {
        return Scalar::boolean(false);
    }
    deduplicate(&mut terms);
    Scalar::conjunction(terms)
}

fn or(nested: Vec<Scalar>) -> Scalar {
    let mut terms = Vec::new();
    for term in nested {
        match term {
            Scalar::Or(inner) if terms.is_empty() => terms = inner,
            Scalar::Or(inner) => terms.extend(inner),
            _ if is_boolean(&term, true) => return term,
            _ if is_boolean(&term, false) => {}
            _ => terms.push(term),
        }
    }
    factor(terms)
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, in which `a` may be a join's key.
fn factor(terms: Vec<Scalar>) -> Scalar {
    let [first, rest @ ..] = &terms[..] else { return Scalar::boolean(false) };
    let mut common: Vec<&Scalar> =
        conjuncts(first).iter().filter(|term| !is_volatile(term)).collect();
    for term in rest {
        if !common.is_empty() {
            let present: HashSet<&Scalar> = conjuncts(term).iter().collect();
            common.retain(|candidate| present.contains(candidate));
        }
    }
    if common.is_empty() || rest.is_empty() {
        return Scalar::disjunction(terms);
    }
    let shared: HashSet<&Scalar> = common.iter().copied().collect();
    let remainder = |term| {
        Scalar::conjunction(conjuncts(term).iter().filter(|part| !shared.contains(part)).cloned())
    };
    let remainders = or(terms.iter().map(remainder).collect());
    and(common.into_iter().cloned().chain([remainders]).collect())
}

#[cfg(test)]
mod tests {
    use freshet_expr::FixedContext;
    use freshet_repr::{Array, SqlState};

    use super::{Arena, Comparison, Datum, Row, Scalar, Type, fold, syntax};
    use crate::testing::*;

    fn folded(mut scalar: Scalar) -> Scalar {
        fold(&mut scalar, &FixedContext::default());
        scalar
    }

    #[test]
    fn a_failing_constant_waits_for_a_row() {
        assert_eq!(folded(divide(int(6), int(3))), int(2));
        let failing = divide(int(1), int(0));
        assert!(
            matches!(folded(failing.clone()), Scalar::Error(error) if error.state == SqlState::DIVISION_BY_ZERO)
        );
        let untaken = Scalar::Case {
            branches: vec![(eq(int(1), int(2)), failing)],
            otherwise: Box::new(col(0)),
        };
        assert_eq!(folded(untaken), col(0));
    }

    #[test]
    fn volatile_calls_are_neither_evaluated_nor_merged() {
        let chance = lt(call("random", Vec::new()), col(0));
        let twice = Scalar::And(vec![chance.clone(), chance]);
        assert_eq!(folded(twice.clone()), twice);
    }

    #[test]
    fn null_is_not_false() {
        let term = Scalar::And(vec![col(0), Scalar::null(Type::Bool)]);
        assert_eq!(folded(term.clone()), term);
        let same = col(0).compare(Comparison::NotDistinct, Scalar::null(Type::Int4));
        assert_eq!(folded(!same.clone()), !same);
    }

    #[test]
    fn common_terms_leave_a_disjunction() {
        let arm = |other| Scalar::And(vec![col(other), col(0)]);
        let factored = Scalar::And(vec![col(0), Scalar::Or(vec![col(1), col(2)])]);
        assert_eq!(folded(Scalar::Or(vec![arm(1), arm(2)])), factored);
        assert_eq!(folded(Scalar::Or(vec![arm(1), col(0)])), col(0));
    }

    #[test]
    fn only_equality_with_any_element_is_a_set() {
        let arena = Arena::new();
        let list = Datum::Array(Array::list(&arena, [Datum::Int(7)]));
        let any =
            |test| syntax::any(col(2), test, Scalar::literal(list, Type::array_of(Type::Int4)));
        let set = Scalar::in_set(col(2), Type::Int4, vec![Row::pack([Datum::Int(7)])]);
        assert_eq!(folded(any(eq(col(0), col(1)))), set);
        assert_eq!(folded(any(lt(col(0), col(1)))), any(lt(col(0), col(1))));
    }
}
