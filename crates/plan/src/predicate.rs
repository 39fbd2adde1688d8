//! What the rules need to know about expressions.

use std::collections::{BTreeSet, HashSet};

use freshet_expr::{Comparison, Scalar, Volatility};
use freshet_repr::Type;

use crate::physical::JoinKey;

pub fn is_volatile(scalar: &Scalar) -> bool {
    scalar.volatility() == Volatility::Volatile
}

pub fn reads_columns(scalar: &Scalar) -> bool {
    scalar.contains(|node| matches!(node, Scalar::Column(_)))
}

/// Whether it has one value for all rows of a statement.
pub fn is_constant(scalar: &Scalar) -> bool {
    !reads_columns(scalar) && !is_volatile(scalar)
}

pub fn reads_only(scalar: &Scalar, allowed: impl Fn(usize) -> bool) -> bool {
    !scalar.contains(|node| node.as_column().is_some_and(|column| !allowed(column)))
}

/// The number of nodes.
pub fn size(scalar: &Scalar) -> usize {
    let mut size = 0;
    scalar.visit(&mut |_| size += 1);
    size
}

pub fn permuted(mut scalar: Scalar, place: impl FnMut(usize) -> usize) -> Scalar {
    scalar.permute(place);
    scalar
}

pub fn substituted(mut scalar: Scalar, columns: &[Scalar]) -> Scalar {
    scalar.substitute(|column| columns[column].clone());
    scalar
}

pub fn columns(columns: impl IntoIterator<Item = usize>) -> Vec<Scalar> {
    columns.into_iter().map(Scalar::Column).collect()
}

/// A form of `predicate` that cannot fail and keeps the rows on which it would, so that it may go
/// anywhere while the predicate itself stays behind.
pub fn guard(predicate: Scalar) -> Scalar {
    if predicate.can_fail() { Scalar::Guard(Box::new(predicate)) } else { predicate }
}

pub fn unguarded(predicate: &Scalar) -> &Scalar {
    if let Scalar::Guard(inner) = predicate { inner } else { predicate }
}

/// Drops repeated terms, and the guards of terms that are there themselves.
pub fn deduplicate(terms: &mut Vec<Scalar>) {
    if terms.len() < 2 {
        return;
    }
    let all: HashSet<&Scalar> = terms.iter().collect();
    let mut seen = HashSet::new();
    let keep = terms.iter().map(|term| match term {
        Scalar::Guard(guarded) if all.contains(&**guarded) => false,
        _ => seen.insert(term) || is_volatile(term),
    });
    let mut keep = keep.collect::<Vec<_>>().into_iter();
    terms.retain(|_| keep.next() == Some(true));
}

/// The AND-ed terms, by reference.
pub fn conjuncts(scalar: &Scalar) -> &[Scalar] {
    match scalar {
        Scalar::And(terms) => terms,
        term => std::slice::from_ref(term),
    }
}

/// The sides of an equality, and whether NULLs match.
pub fn as_equality(predicate: &Scalar) -> Option<(&Scalar, &Scalar, bool)> {
    match predicate {
        Scalar::Compare(Comparison::Eq, left, right) => Some((left, right, false)),
        Scalar::Compare(Comparison::NotDistinct, left, right) => Some((left, right, true)),
        _ => None,
    }
}

/// The key that a term of a join's condition is, if it equates the two inputs.
pub fn as_join_key(predicate: &Scalar, left_arity: usize) -> Option<JoinKey> {
    let (first, second, nulls_match) = as_equality(predicate)?;
    let is_split = |(left, right): &(&Scalar, &Scalar)| {
        reads_only(left, |column| column < left_arity)
            && reads_only(right, |column| column >= left_arity)
    };
    let (left, right) = [(first, second), (second, first)].into_iter().find(is_split)?;
    (reads_columns(left) && reads_columns(right) && !is_volatile(predicate)).then(|| JoinKey {
        left: left.clone(),
        right: permuted(right.clone(), |column| column - left_arity),
        nulls_match,
    })
}

impl JoinKey {
    /// The inverse of [`as_join_key`].
    pub(crate) fn into_term(self, left_arity: usize) -> Scalar {
        let comparison = if self.nulls_match { Comparison::NotDistinct } else { Comparison::Eq };
        self.left.compare(comparison, permuted(self.right, |column| left_arity + column))
    }
}

/// Puts the left input's side of a comparison first.
pub fn oriented(term: Scalar, left_arity: usize) -> Scalar {
    match term {
        Scalar::Compare(comparison, first, second)
            if reads_columns(&second) && reads_only(&second, |column| column < left_arity) =>
        {
            Scalar::Compare(comparison.flipped(), second, first)
        }
        term => term,
    }
}

pub fn join_keys(on: &[Scalar], left_arity: usize) -> Vec<JoinKey> {
    on.iter().filter_map(|term| as_join_key(term, left_arity)).collect()
}

/// Adds the columns of which each makes `scalar` NULL by being NULL.
pub fn strict_columns(scalar: &Scalar, found: &mut BTreeSet<usize>) {
    match scalar {
        Scalar::Column(column) => found.extend([*column]),
        Scalar::Compare(Comparison::NotDistinct, ..) => {}
        Scalar::Call(function, _) if !function.is_strict() => {}
        Scalar::InSet(_, _, values) if values.is_empty() => {}
        Scalar::Call(..) | Scalar::Compare(..) | Scalar::Not(_) | Scalar::InSet(..) => {
            scalar.for_each_child(|operand| strict_columns(operand, found));
        }
        _ => {}
    }
}

/// Adds the columns that are not NULL in any row that passes `predicate`.
pub fn required_columns(predicate: &Scalar, found: &mut BTreeSet<usize>) {
    match predicate {
        Scalar::And(terms) => terms.iter().for_each(|term| required_columns(term, found)),
        Scalar::Or(terms) => {
            let each = terms.iter().map(|term| {
                let mut columns = BTreeSet::new();
                required_columns(term, &mut columns);
                columns
            });
            found.extend(each.reduce(|all, next| &all & &next).unwrap_or_default());
        }
        Scalar::Not(operand) => match &**operand {
            Scalar::IsNull(value) => strict_columns(value, found),
            value => strict_columns(value, found),
        },
        value => strict_columns(value, found),
    }
}

/// Visits each column and outer column whose spelling (`1.0` or `1.00`) can show in the result.
pub fn visit_spelled<'a>(scalar: &'a Scalar, f: &mut impl FnMut(&'a Scalar)) {
    let is_leaf = |node: &Scalar| matches!(node, Scalar::Column(_) | Scalar::Outer { .. });
    let only_values = match scalar {
        Scalar::Column(_) | Scalar::Outer { .. } => return f(scalar),
        Scalar::Call(function, _) => {
            let types = function.argument_types();
            !types.is_empty()
                && types.iter().all(|ty| *ty != Type::Unknown && ty.has_one_spelling())
        }
        Scalar::Case { .. } | Scalar::Coalesce(_) => false,
        Scalar::Parameter(_) | Scalar::Literal(_) | Scalar::Error(_) => return,
        Scalar::Compare(..) | Scalar::IsNull(_) | Scalar::InSet(..) => true,
        Scalar::Not(_) | Scalar::And(_) | Scalar::Or(_) | Scalar::Guard(_) => true,
    };
    scalar.for_each_child(|operand| {
        if !(only_values && is_leaf(operand)) {
            visit_spelled(operand, f);
        }
    });
}

/// Whether rows that are equal in SQL pass or fail `predicate` together.
pub fn ignores_spelling(predicate: &Scalar) -> bool {
    let mut ignores = true;
    visit_spelled(predicate, &mut |leaf| ignores &= leaf.as_column().is_none());
    ignores || predicate.as_column().is_some()
}
