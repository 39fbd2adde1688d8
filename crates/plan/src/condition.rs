//! What a read asks of a collection's rows, in a form that outlasts its statement.

use std::sync::Arc;

use freshet_expr::{Comparison, Context, Scalar, Volatility};
use freshet_repr::codec::Styles;
use freshet_repr::{Arena, Datum, Row, TimeZone, Type};

use crate::predicate::guard;

/// Holds for at least the rows that pass some predicates. It needs no session and never fails, so
/// any thread may test any row. The default holds for every row.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// Expressions that must equal the canonical `values`. Reads that differ only in those values,
    /// as the runs of one prepared statement do, can be tested together.
    pub key: Vec<Scalar>,
    pub values: Row,
    pub rest: Arc<[Scalar]>,
    pub time_zone: TimeZone,
}

impl Condition {
    /// Takes from `context` what the predicates ask of the session, or else leaves them out.
    pub fn new(predicates: &[Scalar], context: &dyn Context) -> Condition {
        let (mut key, mut values, mut rest) = (Vec::new(), Row::default(), Vec::new());
        let arena = Arena::new();
        for mut term in predicates.iter().cloned().flat_map(Scalar::into_conjuncts) {
            term.visit_mut(&mut |node| evaluate_call(node, context));
            let is_styled =
                context.styles() != Styles::default() && term.writes_in_style(context.styles());
            if is_styled || !term.volatility().is_maintainable() || term.user_volatility().is_some()
            {
                continue;
            }
            match as_pin(&term) {
                Some((part, value)) => {
                    key.push(part.clone());
                    values.push(value.canonical(&arena));
                }
                None => rest.push(guard(term)),
            }
        }
        Condition { key, values, rest: rest.into(), time_zone: context.time_zone().clone() }
    }

    pub fn is_trivial(&self) -> bool {
        self.key.is_empty() && self.rest.is_empty()
    }

    /// The terms that mean the same in `time_zone`.
    pub fn predicates(&self, time_zone: &TimeZone) -> Vec<Scalar> {
        let terms = Condition::among(&self.key, [&self.values]).into_iter();
        Condition::in_zone(terms.chain(self.rest.iter().cloned()), &self.time_zone, time_zone)
    }

    /// Predicates that hold at least for the rows whose `key` equals one of `values`.
    pub fn among<'a>(key: &[Scalar], values: impl IntoIterator<Item = &'a Row>) -> Vec<Scalar> {
        let mut sets = vec![Vec::new(); key.len()];
        for row in values {
            sets.iter_mut().zip(row.iter()).for_each(|(set, value)| set.push(Row::pack([value])));
        }
        // The type only serves `EXPLAIN`, which never shows these.
        let among = |(part, set): (&Scalar, _)| Scalar::in_set(part.clone(), Type::Unknown, set);
        key.iter().zip(sets).map(among).map(guard).collect()
    }

    /// Leaves out the terms that could mean something else in another time zone.
    pub fn in_zone(
        terms: impl IntoIterator<Item = Scalar>,
        from: &TimeZone,
        to: &TimeZone,
    ) -> Vec<Scalar> {
        let is_immutable = |term: &Scalar| term.volatility() == Volatility::Immutable;
        terms.into_iter().filter(|term| from.name() == to.name() || is_immutable(term)).collect()
    }
}

/// Replaces a call such as `now()`, or one on its result, by its value.
fn evaluate_call(node: &mut Scalar, context: &dyn Context) {
    if let Scalar::Call(function, arguments) = &*node
        && function.volatility() != Volatility::Volatile
        && node.user_volatility().is_none()
        && arguments.iter().all(|argument| argument.as_literal().is_some())
    {
        let arena = Arena::new();
        let value = node.eval(&[], &arena, context);
        if let Ok(literal) = value.map(|value| Scalar::literal(value, function.returns().clone())) {
            *node = literal;
        }
    }
}

/// The expression and the one value, not NULL, that `term` requires of it.
fn as_pin(term: &Scalar) -> Option<(&Scalar, Datum<'_>)> {
    let (part, value) = match term {
        Scalar::Compare(Comparison::Eq, left, right) => match right.as_literal() {
            Some(value) => (&**left, value),
            None => (&**right, left.as_literal()?),
        },
        Scalar::InSet(needle, _, values) if values.len() == 1 => {
            (&**needle, values[0].iter().next()?)
        }
        _ => return None,
    };
    (!value.is_null()).then_some((part, value))
}
