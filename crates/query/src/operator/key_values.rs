//! Finding the values to which predicates fix a key.
//!
//! For the key `(a, b)`, `a = 1 AND b IN (2, 3)` gives the alternatives `(1, 2)` and `(1, 3)`.

use freshet_expr::{Comparison, Context, Scalar};
use freshet_plan::is_constant;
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
    Search { key, context, arena: Arena::new() }.all(predicates)
}

struct Search<'a> {
    key: &'a [Scalar],
    context: &'a dyn Context,
    arena: Arena,
}

impl Search<'_> {
    /// `None` if the predicate says nothing about the key.
    fn one(&self, predicate: &Scalar) -> Option<Vec<KeyValues>> {
        match predicate {
            Scalar::Compare(how @ (Comparison::Eq | Comparison::NotDistinct), left, right) => {
                let (part, constant) = (self.part(left).map(|part| (part, right)))
                    .or_else(|| Some((self.part(right)?, left)))?;
                let value = self.constant(constant)?;
                (*how == Comparison::Eq || !value.is_null()).then(|| self.fix(part, [value]))
            }
            Scalar::InSet(needle, _, values) => {
                Some(self.fix(self.part(needle)?, values.iter().flat_map(Row::iter)))
            }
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

    fn part(&self, scalar: &Scalar) -> Option<usize> {
        self.key.iter().position(|part| part == scalar)
    }

    /// A constant that fails fixes nothing: the scan raises the error, if any row gets that far.
    fn constant<'a>(&'a self, scalar: &'a Scalar) -> Option<Datum<'a>> {
        is_constant(scalar).then(|| scalar.eval(&[], &self.arena, self.context).ok())?
    }

    fn fix<'a>(
        &'a self,
        part: usize,
        values: impl IntoIterator<Item = Datum<'a>>,
    ) -> Vec<KeyValues> {
        let fix = |value: Datum<'a>| {
            let mut fixed = vec![None; self.key.len()];
            fixed[part] = Some(Row::pack([value.canonical(&self.arena)]));
            fixed
        };
        values.into_iter().filter(|value| !value.is_null()).map(fix).collect()
    }
}

fn merge(known: &KeyValues, more: &KeyValues) -> KeyValues {
    known.iter().zip(more).map(|(known, more)| known.as_ref().or(more.as_ref()).cloned()).collect()
}
