//! Containment and existence in `jsonb`.

use freshet_repr::jsonb::Value;
use freshet_repr::stack::descend;
use freshet_repr::{Array, Datum, Jsonb as Packed};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "@>" | "jsonb_contains" (outer: Jsonb, inner: Jsonb) -> Bool { contains(outer, inner) }
        "<@" | "jsonb_contained" (inner: Jsonb, outer: Jsonb) -> Bool { contains(outer, inner) }
        "?" | "jsonb_exists" (document: Jsonb, key: Text) -> Bool {
            document.keys().any(|each| each == key)
        }
        "?|" | "jsonb_exists_any" (document: Jsonb, keys: ArrayOf<Text>) -> Bool {
            exist(document, keys).any(|exists| exists)
        }
        "?&" | "jsonb_exists_all" (document: Jsonb, keys: ArrayOf<Text>) -> Bool {
            exist(document, keys).all(|exists| exists)
        }
    }
}

/// Whether each of `wanted`, other than NULL, is among the keys.
fn exist<'a>(document: Packed<'a>, wanted: Array<'a>) -> impl Iterator<Item = bool> {
    let mut keys: Vec<_> = document.keys().collect();
    keys.sort_unstable();
    wanted.elements().filter_map(Text::from_datum).map(move |key| keys.binary_search(&key).is_ok())
}

/// Only at the top level does an array contain a bare scalar.
fn contains(outer: Packed<'_>, inner: Packed<'_>) -> bool {
    match outer.value() {
        Value::Array(mut elements) if inner.value().is_scalar() => {
            elements.any(|element| Datum::Jsonb(element) == Datum::Jsonb(inner))
        }
        _ => contains_nested(outer, inner),
    }
}

fn contains_nested(outer: Packed<'_>, inner: Packed<'_>) -> bool {
    match (outer.value(), inner.value()) {
        // Both objects keep their keys in the same order.
        (Value::Object(mut outer), Value::Object(mut inner)) => inner.all(|(key, inner)| {
            outer
                .find(|member| member.0 == key)
                .is_some_and(|member| descend(|| contains_nested(member.1, inner)))
        }),
        (Value::Array(outer), Value::Array(mut inner)) => {
            let scalars = outer.clone().filter(|element| element.value().is_scalar());
            let mut scalars: Vec<_> = scalars.map(Datum::Jsonb).collect();
            scalars.sort_unstable();
            inner.all(|inner| match inner.value().is_scalar() {
                true => scalars.binary_search(&Datum::Jsonb(inner)).is_ok(),
                false => outer.clone().any(|outer| descend(|| contains_nested(outer, inner))),
            })
        }
        (_, value) => value.is_scalar() && Datum::Jsonb(outer) == Datum::Jsonb(inner),
    }
}
