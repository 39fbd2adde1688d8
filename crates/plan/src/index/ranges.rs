//! The ranges of keys in which the rows lie that pass some predicates.
//!
//! The predicates become alternatives, each with an interval for each part of the key. An
//! alternative's range has its single values, and then its first wider interval. So for the key
//! `(a, b)`, `(a, b) > (1, 5)` gives `a = 1, b > 5` and `a > 1`, which meet and become one range.

use freshet_expr::{Comparison, Scalar};
use freshet_repr::Datum;

use super::KeyPart;
use super::as_row_comparison;
use super::test::{Known, Test, as_test, fixed_start};
use crate::predicate::{conjuncts, unguarded};

/// Lists are combined with each other only up to this many combinations.
const MOST_COMBINATIONS: usize = 1 << 16;

/// The keys from `start` up to `end`, or up to the last. The default has all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn starting_with(start: Vec<u8>) -> KeyRange {
        let mut end = start.clone();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        let is_bounded = end.last_mut().map(|last| *last += 1).is_some();
        KeyRange { start, end: is_bounded.then_some(end) }
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.ends_after(key)
    }

    pub fn bounds(&self) -> (&[u8], Option<&[u8]>) {
        (&self.start, self.end.as_deref())
    }

    fn covers(&self, other: &KeyRange) -> bool {
        self.start <= other.start && self.reaches(other)
    }

    fn reaches(&self, other: &KeyRange) -> bool {
        self.end.is_none() || (other.end.is_some() && self.end >= other.end)
    }

    /// Takes in a range that does not start before it, unless there is a gap between them.
    pub fn absorb(&mut self, next: &KeyRange) -> bool {
        let meets = self.end.as_ref().is_none_or(|end| next.start <= *end);
        if meets && !self.reaches(next) {
            self.end.clone_from(&next.end);
        }
        meets
    }

    pub fn intersection(&self, other: &KeyRange) -> KeyRange {
        let end = if self.reaches(other) { &other.end } else { &self.end };
        KeyRange { start: (&self.start).max(&other.start).clone(), end: end.clone() }
    }
}

/// How far predicates restrict one part of a key, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    Nothing,
    Range,
    Values,
    OneValue,
}

/// With the number of values or ranges. The columns from `first` on are known.
pub fn restriction(predicate: &Scalar, part: &Scalar, first: usize) -> (Restriction, usize) {
    let of = |term| restriction(term, part, first);
    if let Some((_, leading)) =
        as_row_comparison(predicate).and_then(|(pairs, _)| pairs.first().copied())
    {
        return (of(leading).0.min(Restriction::Range), 1);
    }
    match (unguarded(predicate), as_test(predicate, first)) {
        (Scalar::And(terms), _) => terms.iter().map(of).max().unwrap_or((Restriction::Nothing, 1)),
        (Scalar::Or(terms), _) => (terms.iter().map(of))
            .fold((Restriction::Values, 0), |all, one| (all.0.min(one.0), all.1 + one.1)),
        (_, Some((subject, test))) if subject == part => match test {
            Test::Compare(Comparison::NotEq, _) => (Restriction::Nothing, 1),
            Test::Compare(Comparison::Eq | Comparison::NotDistinct, _)
            | Test::IsNull
            | Test::Is(_)
            | Test::Among([_]) => (Restriction::OneValue, 1),
            Test::Among(values) => (Restriction::Values, values.len()),
            Test::EqualsAny(_) => (Restriction::Values, crate::statistics::UNKNOWN_ELEMENTS),
            Test::Compare(..) | Test::IsNotNull | Test::Like(_) | Test::StartsWith(_) => {
                (Restriction::Range, 1)
            }
        },
        _ => (Restriction::Nothing, 1),
    }
}

/// Of the bytes of one part.
#[derive(Clone)]
struct Interval {
    range: KeyRange,
    is_one_value: bool,
}

/// For each part, an interval if it is restricted.
type Alternative = Vec<Option<Interval>>;

fn intervals<'a>(part: &KeyPart, test: Test<'a>, known: &Known<'a>) -> Option<Vec<Interval>> {
    let bytes = |datum| {
        let mut bytes = Vec::new();
        part.push_key(&mut bytes, datum);
        bytes
    };
    let one = |datum| Interval { range: KeyRange::starting_with(bytes(datum)), is_one_value: true };
    let among = |values: &mut dyn Iterator<Item = Datum<'a>>| {
        values.filter(|value| !value.is_null()).map(one).collect()
    };
    let wide = |range| Interval { range, is_one_value: false };
    // NULL is a single byte at either extreme.
    let values = || KeyRange { start: vec![1], end: Some(vec![u8::MAX]) };
    let text_starting = |start: &str| {
        let mut bytes = Vec::new();
        part.push_key(&mut bytes, Datum::Text(start));
        bytes.pop();
        vec![wide(KeyRange::starting_with(bytes))]
    };
    Some(match test {
        Test::IsNull => vec![one(Datum::Null)],
        Test::IsNotNull => vec![wide(values())],
        Test::Is(value) => vec![one(Datum::Bool(value))],
        Test::Among(rows) => among(&mut rows.iter().map(|row| row.as_ref().first())),
        Test::EqualsAny(operand) | Test::Like(operand) | Test::StartsWith(operand) => {
            match (known.value(operand)?, test) {
                (Datum::Null, _) => Vec::new(),
                (Datum::Array(array), _) => among(&mut array.elements()),
                (Datum::Text(pattern), Test::Like(_)) => text_starting(&fixed_start(pattern)),
                (Datum::Text(start), _) => text_starting(start),
                _ => return None,
            }
        }
        Test::Compare(how, operand) => {
            let value = known.value(operand)?;
            if value.is_null() && how != Comparison::NotDistinct {
                return Some(Vec::new());
            }
            let equal = one(value);
            let KeyRange { start, end } = equal.range.clone();
            let before = |end| wide(KeyRange { end, ..values() });
            let from =
                |start: Option<_>| wide(KeyRange { start: start.unwrap_or_default(), ..values() });
            match if part.descending { how.flipped() } else { how } {
                Comparison::Eq | Comparison::NotDistinct => vec![equal],
                Comparison::NotEq => vec![before(Some(start)), from(end)],
                Comparison::Lt => vec![before(Some(start))],
                Comparison::LtEq => vec![before(end)],
                Comparison::Gt => vec![from(end)],
                Comparison::GtEq => vec![from(Some(start))],
            }
        }
    })
}

/// `None` if the predicate says nothing about the key.
fn alternatives<'a>(
    parts: &[KeyPart],
    predicate: &'a Scalar,
    known: &Known<'a>,
) -> Option<Vec<Alternative>> {
    match unguarded(predicate) {
        Scalar::And(terms) => common_alternatives(parts, terms, known),
        Scalar::Or(terms) => terms.iter().try_fold(Vec::new(), |mut all, term| {
            all.extend(alternatives(parts, term, known)?);
            Some(all)
        }),
        Scalar::Case { .. } => row_alternatives(parts, as_row_comparison(predicate)?, known),
        _ => test_alternatives(parts, as_test(predicate, known.first)?, known),
    }
}

fn test_alternatives<'a>(
    parts: &[KeyPart],
    (subject, test): (&Scalar, Test<'a>),
    known: &Known<'a>,
) -> Option<Vec<Alternative>> {
    let place = parts.iter().position(|part| part.value == *subject)?;
    let alone = |interval| {
        let mut alternative = vec![None; parts.len()];
        alternative[place] = Some(interval);
        alternative
    };
    Some(intervals(&parts[place], test, known)?.into_iter().map(alone).collect())
}

/// One for each pair of fields that can decide, after those before it have tied.
fn row_alternatives<'a>(
    parts: &[KeyPart],
    (pairs, last): (Vec<(&'a Scalar, &'a Scalar)>, &'a Scalar),
    known: &Known<'a>,
) -> Option<Vec<Alternative>> {
    let (mut all, mut tied) = (Vec::new(), vec![vec![None; parts.len()]]);
    let narrowed = |tied: &[Alternative], by: Option<Vec<Alternative>>| match by {
        Some(by) => combinations(tied, &by),
        None => tied.to_vec(),
    };
    for (tie, term) in pairs {
        let strict = as_test(term, known.first).map(|(subject, test)| match test {
            Test::Compare(Comparison::LtEq, value) => {
                (subject, Test::Compare(Comparison::Lt, value))
            }
            Test::Compare(Comparison::GtEq, value) => {
                (subject, Test::Compare(Comparison::Gt, value))
            }
            _ => (subject, test),
        });
        all.extend(narrowed(&tied, strict.and_then(|it| test_alternatives(parts, it, known))));
        tied = narrowed(&tied, alternatives(parts, tie, known));
    }
    all.extend(narrowed(&tied, alternatives(parts, last, known)));
    Some(all)
}

fn combinations(first: &[Alternative], second: &[Alternative]) -> Vec<Alternative> {
    first.iter().flat_map(|a| second.iter().filter_map(move |b| both(a, b))).collect()
}

/// Leaving a predicate out is always right, since the reader applies them all again.
fn common_alternatives<'a>(
    parts: &[KeyPart],
    terms: &'a [Scalar],
    known: &Known<'a>,
) -> Option<Vec<Alternative>> {
    let mut lists = Vec::from_iter(terms.iter().filter_map(|it| alternatives(parts, it, known)));
    // Those that restrict the first part must not be the ones that are left out.
    lists.sort_by_key(|list| (list.iter().any(|it| it[0].is_none()), list.len()));
    lists.into_iter().reduce(|all, list| {
        if all.len().saturating_mul(list.len()) > all.len().max(list.len()).max(MOST_COMBINATIONS) {
            return all;
        }
        combinations(&all, &list)
    })
}

fn both(a: &Alternative, b: &Alternative) -> Option<Alternative> {
    let part = |pair: (&Option<Interval>, &Option<Interval>)| match pair {
        (Some(a), Some(b)) => {
            let (range, is_one_value) =
                (a.range.intersection(&b.range), a.is_one_value || b.is_one_value);
            (!range.is_empty()).then_some(Some(Interval { range, is_one_value }))
        }
        (a, b) => Some(a.as_ref().or(b.as_ref()).cloned()),
    };
    a.iter().zip(b).map(part).collect()
}

fn range_of(alternative: Alternative) -> KeyRange {
    let mut prefix = Vec::new();
    for Interval { range, is_one_value } in alternative.into_iter().map_while(|it| it) {
        if !is_one_value {
            let start = [&prefix[..], &range.start].concat();
            let end = range.end.map(|end| [&prefix[..], &end].concat());
            return KeyRange { start, end: end.or_else(|| KeyRange::starting_with(prefix).end) };
        }
        prefix.extend(range.start);
    }
    KeyRange::starting_with(prefix)
}

/// In order, apart from each other, and none empty.
pub fn key_ranges<'a>(
    parts: &[KeyPart],
    predicates: &'a [Scalar],
    known: &Known<'a>,
) -> Vec<KeyRange> {
    let Some(alternatives) = common_alternatives(parts, predicates, known) else {
        return vec![KeyRange::default()];
    };
    let mut ranges = Vec::from_iter(alternatives.into_iter().map(range_of));
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
    ranges.dedup_by(|next, kept| kept.absorb(next));
    ranges
}

/// Whether `term` is true of each row that passes `predicates`.
pub fn implies<'a>(predicates: &'a [Scalar], term: &'a Scalar, known: &Known<'a>) -> bool {
    let by_each_arm = |predicate: &'a Scalar| matches!(predicate, Scalar::Or(arms) if arms.iter().all(|arm| implies(conjuncts(arm), term, known)));
    let is_implied = match (term, as_test(term, known.first)) {
        (Scalar::And(terms), _) => terms.iter().all(|term| implies(predicates, term, known)),
        (Scalar::Or(arms), _) => arms.iter().any(|arm| implies(predicates, arm, known)),
        // Their ranges have more than passes.
        (_, None | Some((_, Test::Like(_)))) => false,
        (_, Some((subject, test))) => {
            let part = [KeyPart::ascending(subject.clone())];
            intervals(&part[0], test, known).is_some_and(|allowed| {
                let is_allowed = |range| allowed.iter().any(|it| it.range.covers(range));
                let asked = common_alternatives(&part, predicates, known);
                let asked = asked.map(|all| Vec::from_iter(all.into_iter().map(range_of)));
                asked.as_ref().is_some_and(|asked| asked.iter().all(is_allowed))
            })
        }
    };
    is_implied || predicates.contains(term) || predicates.iter().any(by_each_arm)
}
