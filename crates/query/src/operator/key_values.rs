//! Finding the values to which predicates fix a key.
//!
//! For the key `(a, b)`, `a = 1 AND b IN (2, 3)` gives the alternatives `(1, 2)` and `(1, 3)`.

use freshet_expr::{Comparison, Context, Scalar};
use freshet_plan::index::{Known, Test, as_test};
use freshet_plan::unguarded;
use freshet_repr::{Arena, Datum, Row};

/// Lists are combined with each other only up to this many combinations.
const MOST_COMBINATIONS: usize = 1 << 16;

/// For each part of a key, the one canonical value that it must have, if that is known.
pub type KeyValues = Vec<Option<Row>>;

/// Alternatives of which every row that passes all `predicates` meets at least one.
pub fn alternatives(
    predicates: &[Scalar],
    key: &[Scalar],
    context: &dyn Context,
) -> Vec<KeyValues> {
    let known = Known { first: usize::MAX, columns: &[], arena: &Arena::new(), context };
    alternatives_knowing(predicates, key, &known)
}

pub fn alternatives_knowing(
    predicates: &[Scalar],
    key: &[Scalar],
    known: &Known<'_>,
) -> Vec<KeyValues> {
    Search { key, known: *known }.all(predicates)
}

struct Search<'a> {
    key: &'a [Scalar],
    known: Known<'a>,
}

impl Search<'_> {
    /// `None` if the predicate says nothing about the key.
    fn one(&self, predicate: &Scalar) -> Option<Vec<KeyValues>> {
        if let Some((subject, test)) = as_test(predicate, self.known.first) {
            let part = self.key.iter().position(|part| part == subject)?;
            return match test {
                Test::Compare(how @ (Comparison::Eq | Comparison::NotDistinct), operand) => {
                    let value = self.known.value(operand)?;
                    (how == Comparison::Eq || !value.is_null()).then(|| self.fix(part, [value]))
                }
                Test::Is(value) => Some(self.fix(part, [Datum::Bool(value)])),
                Test::Among(values) => Some(self.fix(part, values.iter().flat_map(Row::iter))),
                Test::EqualsAny(operand) => match self.known.value(operand)? {
                    Datum::Array(array) => Some(self.fix(part, array.elements())),
                    _ => Some(Vec::new()),
                },
                Test::Compare(..)
                | Test::IsNull
                | Test::IsNotNull
                | Test::Like(_)
                | Test::StartsWith(_) => None,
            };
        }
        match unguarded(predicate) {
            Scalar::And(operands) => Some(self.all(operands)),
            Scalar::Or(operands) => operands.iter().try_fold(Vec::new(), |mut all, operand| {
                all.extend(self.one(operand)?);
                Some(all)
            }),
            _ => None,
        }
    }

    /// Leaving a predicate out is always right, since the caller applies them all again.
    fn all(&self, predicates: &[Scalar]) -> Vec<KeyValues> {
        let mut lists: Vec<_> = predicates.iter().filter_map(|one| self.one(one)).collect();
        lists.sort_by_key(Vec::len);
        let mut combined = vec![vec![None; self.key.len()]];
        for list in lists {
            let settles = |part: usize| {
                combined.iter().any(|fixed| fixed[part].is_none())
                    && list.iter().all(|fixed| fixed[part].is_some())
            };
            let size = combined.len().saturating_mul(list.len());
            if size <= list.len().max(MOST_COMBINATIONS) && (0..self.key.len()).any(settles) {
                combined = (combined.iter())
                    .flat_map(|known| list.iter().map(move |more| merge(known, more)))
                    .collect();
            }
        }
        combined
    }

    fn fix<'a>(
        &'a self,
        part: usize,
        values: impl IntoIterator<Item = Datum<'a>>,
    ) -> Vec<KeyValues> {
        let fix = |value: Datum<'a>| {
            let mut fixed = vec![None; self.key.len()];
            fixed[part] = Some(Row::pack([value.canonical(self.known.arena)]));
            fixed
        };
        values.into_iter().filter(|value| !value.is_null()).map(fix).collect()
    }
}

fn merge(known: &KeyValues, more: &KeyValues) -> KeyValues {
    known.iter().zip(more).map(|(known, more)| known.as_ref().or(more.as_ref()).cloned()).collect()
}
