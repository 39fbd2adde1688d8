//! The terms of an inverted index: those that a value has, and those that a predicate asks for.
//!
//! `{"tags": ["a"]}` has the term "the key `tags`" and the term "`"a"` beneath `tags`". A document
//! that contains it has the latter too. Another kind of value needs an arm in [`of_value`], and one in
//! [`of_operator`] for each of its operators.

use freshet_expr::{Comparison, Scalar};
use freshet_repr::jsonb::Value;
use freshet_repr::search::query::{Operator, Query};
use freshet_repr::stack::descend;
use freshet_repr::{Ctype, Datum, Jsonb, Type, key};

use super::test::{Known, Test, as_test, is_known};
use super::{IndexLayout, KeyPart};
use crate::predicate::unguarded;

/// Longer terms are cut. The reader tests each row again, so that costs only time.
const MAX_TERM_BYTES: usize = 160;
/// Further terms would hardly leave fewer rows.
const MAX_REQUIRED_TERMS: usize = 16;

/// These bytes are stored.
#[derive(Clone, Copy)]
enum Kind {
    Element = 1,
    NoElement = 2,
    Key = 3,
    Leaf = 4,
    Trigram = 5,
}

/// At least the rows that a predicate passes.
#[derive(Clone, Debug)]
pub enum Terms {
    /// What its entries start with.
    One(Vec<u8>),
    /// At least one.
    All(Vec<Terms>),
    Any(Vec<Terms>),
}

impl Terms {
    fn all(terms: impl IntoIterator<Item = Terms>) -> Option<Terms> {
        let terms = Vec::from_iter(terms.into_iter().take(MAX_REQUIRED_TERMS));
        (!terms.is_empty()).then_some(Terms::All(terms))
    }
}

fn term(part: usize, kind: Kind, path: &[u8], value: Datum<'_>) -> Vec<u8> {
    let (mut bytes, mut term) = (path.to_vec(), vec![part as u8, kind as u8]);
    key::push(&mut bytes, value);
    key::push(&mut term, Datum::Bytes(&bytes[..bytes.len().min(MAX_TERM_BYTES)]));
    term
}

/// Arrays are no part of a path.
fn add_leaves(part: usize, json: Jsonb<'_>, path: &mut Vec<u8>, found: &mut Vec<Vec<u8>>) {
    descend(|| match json.value() {
        Value::Array(elements) => elements.for_each(|it| add_leaves(part, it, path, found)),
        Value::Object(members) => members.for_each(|(name, value)| {
            let length = path.len();
            key::push(path, Datum::Text(name));
            path.truncate(MAX_TERM_BYTES);
            add_leaves(part, value, path, found);
            path.truncate(length);
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {
            found.push(term(part, Kind::Leaf, path, Datum::Jsonb(json)));
        }
    });
}

fn key_terms(part: usize, json: Jsonb<'_>) -> impl Iterator<Item = Vec<u8>> {
    json.keys().map(move |name| term(part, Kind::Key, &[], Datum::Text(name)))
}

/// The lexemes of a `tsvector`, the keys of an `hstore` or the labels of an `ltree`.
fn text_parts(part: usize, value: Datum<'_>) -> impl Iterator<Item = Vec<u8>> {
    let texts = value.as_parts().into_iter().flatten().filter(|it| matches!(it, Datum::Text(_)));
    texts.map(move |it| term(part, Kind::Key, &[], it))
}

pub fn text_of(value: Datum<'_>) -> Option<&str> {
    if let Datum::Text(text) | Datum::Bpchar(text) | Datum::Citext(text) = value {
        Some(text)
    } else {
        None
    }
}

pub fn trigrams(part: usize, text: &str) -> Vec<Vec<u8>> {
    let folded = Vec::from_iter(text.chars().map(|c| Ctype::Unicode.lower(c)));
    folded
        .windows(3)
        .map(|it| term(part, Kind::Trigram, &[], Datum::Text(&String::from_iter(it))))
        .collect()
}

/// What a match of `LIKE` has for certain.
fn literal_runs(pattern: &str) -> Vec<String> {
    let (mut runs, mut run, mut chars) = (Vec::new(), String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' | '_' => runs.push(std::mem::take(&mut run)),
            '\\' => run.extend(chars.next()),
            c => run.push(c),
        }
    }
    runs.into_iter().chain([run]).collect()
}

fn of_search(part: usize, query: &Query) -> Option<Terms> {
    descend(|| match query {
        Query::Gap => Some(Terms::Any(Vec::new())),
        Query::Term(it) => {
            (!it.is_prefix).then(|| Terms::One(term(part, Kind::Key, &[], Datum::Text(&it.lexeme))))
        }
        Query::Not(_) => None,
        Query::Binary(Operator::Or, arms) => {
            arms.iter().map(|it| of_search(part, it)).collect::<Option<_>>().map(Terms::Any)
        }
        Query::Binary(_, operands) => {
            Terms::all(operands.iter().filter_map(|it| of_search(part, it)))
        }
    })
}

pub fn of_value(part: usize, value: Datum<'_>, found: &mut Vec<Vec<u8>>) {
    match value {
        Datum::Null => {}
        Datum::Jsonb(json) => {
            found.extend(key_terms(part, json));
            add_leaves(part, json, &mut Vec::new(), found);
        }
        Datum::Array(array) if array.is_empty() => {
            found.push(term(part, Kind::NoElement, &[], Datum::Null));
        }
        Datum::Array(array) => {
            found.extend(array.elements().map(|it| term(part, Kind::Element, &[], it)));
        }
        _ => found.extend(text_parts(part, value).chain([term(part, Kind::Element, &[], value)])),
    }
}

/// For `part <operator> operand`.
fn of_operator(part: usize, operator: &str, operand: Datum<'_>) -> Option<Terms> {
    let one = |kind, value| Terms::One(term(part, kind, &[], value));
    let each = |kind| {
        let elements =
            if let Datum::Array(array) = operand { Some(array.elements()) } else { None };
        elements.into_iter().flatten().filter(|it| !it.is_null()).map(move |it| one(kind, it))
    };
    match (operator, operand) {
        (_, Datum::Null) => Some(Terms::Any(Vec::new())),
        ("@>" | "=", Datum::Jsonb(json)) => {
            let mut found = Vec::new();
            add_leaves(part, json, &mut Vec::new(), &mut found);
            if found.is_empty() {
                found.extend(key_terms(part, json));
            }
            Terms::all(found.into_iter().map(Terms::One))
        }
        ("@@", Datum::Text(query)) => of_search(part, &Query::parse(query).ok()?),
        ("~~", _) => Terms::all(
            literal_runs(text_of(operand)?)
                .iter()
                .flat_map(|it| trigrams(part, it))
                .map(Terms::One),
        ),
        ("@>", Datum::Parts(_)) => Terms::all(text_parts(part, operand).map(Terms::One)),
        ("?", _) => Some(one(Kind::Key, operand)),
        ("?|", _) => Some(Terms::Any(each(Kind::Key).collect())),
        ("?&", _) => Terms::all(each(Kind::Key)),
        ("@>" | "=", Datum::Array(_)) => Terms::all(each(Kind::Element)),
        ("&&", _) => Some(Terms::Any(each(Kind::Element).collect())),
        ("<@", Datum::Array(_)) => {
            let empty = one(Kind::NoElement, Datum::Null);
            Some(Terms::Any(each(Kind::Element).chain([empty]).collect()))
        }
        ("=", _) => Some(one(Kind::Element, operand)),
        _ => None,
    }
}

/// The number of the part, the operator with that on its left, and the other operand.
fn as_operator<'a>(
    parts: &[KeyPart],
    predicate: &'a Scalar,
    first: usize,
) -> Option<(usize, &'static str, &'a Scalar)> {
    let place = |subject: &Scalar| parts.iter().position(|part| part.value == *subject);
    if let Some((subject, Test::Compare(Comparison::Eq, operand))) = as_test(predicate, first) {
        return Some((place(subject)?, "=", operand));
    }
    let Scalar::Call(function, arguments) = unguarded(predicate) else { return None };
    let [left, right] = &arguments[..] else { return None };
    let (types, is_right_known) = (function.argument_types(), is_known(right, first));
    let is_container =
        |ty: &Type| matches!(ty, Type::Jsonb | Type::Hstore) || ty.element().is_some();
    let (subject, operator, operand) = match (function.name(), is_right_known) {
        ("~~" | "~~*", true) => {
            return Some((
                parts.iter().position(|it| it.has_trigrams && it.value == *left)?,
                "~~",
                right,
            ));
        }
        ("@@", true) if types == [Type::TsVector, Type::TsQuery] => (left, "@@", right),
        ("@@", false) if types == [Type::TsQuery, Type::TsVector] => (right, "@@", left),
        // A path has all labels of its ancestor.
        ("<@", true) if types == [Type::Ltree, Type::Ltree] => (left, "@>", right),
        ("@>", false) if types == [Type::Ltree, Type::Ltree] => (right, "@>", left),
        _ if !types.first().is_some_and(is_container) || types.contains(&Type::Ltree) => {
            return None;
        }
        ("@>" | "jsonb_contains", true) => (left, "@>", right),
        ("<@" | "jsonb_contained", false) => (right, "@>", left),
        (name @ ("<@" | "&&" | "?" | "?|" | "?&"), true) => (left, name, right),
        ("@>", false) => (right, "<@", left),
        ("&&", false) => (right, "&&", left),
        _ => return None,
    };
    is_known(operand, first).then_some((place(subject)?, operator, operand))
}

/// Whether [`terms_for`] has something to go by, unless its operands are of the rare useless kind.
pub fn is_searchable(layout: &IndexLayout, predicate: &Scalar, first: usize) -> bool {
    match unguarded(predicate) {
        Scalar::And(terms) => terms.iter().any(|term| is_searchable(layout, term, first)),
        Scalar::Or(terms) => terms.iter().all(|term| is_searchable(layout, term, first)),
        _ => as_operator(&layout.parts[..layout.declared], predicate, first).is_some(),
    }
}

/// `None` if a row may pass without any term.
pub fn terms_for<'a>(
    layout: &IndexLayout,
    predicates: &'a [Scalar],
    known: &Known<'a>,
) -> Option<Terms> {
    Terms::all(predicates.iter().filter_map(|predicate| match unguarded(predicate) {
        Scalar::And(terms) => terms_for(layout, terms, known),
        Scalar::Or(arms) => {
            let arms = arms.iter().map(|arm| terms_for(layout, std::slice::from_ref(arm), known));
            arms.collect::<Option<_>>().map(Terms::Any)
        }
        _ => {
            let parts = &layout.parts[..layout.declared];
            let (part, operator, operand) = as_operator(parts, predicate, known.first)?;
            of_operator(part, operator, known.value(operand)?)
        }
    }))
}
