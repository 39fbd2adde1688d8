//! `hstore`.

use freshet_repr::hstore::{Hstore as Pairs, Pair};
use freshet_repr::{Array, Datum, Dimension, Jsonb as Packed, Result, Row, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "hstore" (key: Text, value: Option<Text>) -> Hstore { Pairs::from_iter([(key, value)]) }
        "hstore" (pairs: ArrayOf<Text>) -> Result<Hstore> { of_pairs(pairs) }
        explicit "::" (pairs: ArrayOf<Text>) -> Result<Hstore> { of_pairs(pairs) }
        "hstore" (keys: ArrayOf<Text>, values: Option<ArrayOf<Text>>) -> Result<Hstore> {
            if keys.dimensions().len() > 1 || values.is_some_and(|it| it.dimensions() != keys.dimensions()) {
                bail!(ARRAY_SUBSCRIPT_ERROR, "arrays must have one dimension and the same bounds");
            }
            let values = values.into_iter().flat_map(Array::elements).chain(std::iter::repeat(Datum::Null));
            keys.elements().zip(values).map(|(key, value)| pair(key, value)).collect()
        }
        writes_text marked_immutable "hstore" (row: Record) -> Result<Hstore> {
            let fields = call.argument_types()[0].fields().iter().zip(row.iter());
            fields.map(|(field, value)| Ok((&*field.name, (!value.is_null()).then(|| call.output(value, &field.ty)).transpose()?))).collect()
        }
        "->" (store: Hstore, key: Text) -> Option<Text> { store.get(key)? }
        "->" (store: Hstore, keys: ArrayOf<Text>) -> ArrayOf<Text> {
            keys.with_elements(call.arena, keys.elements().map(|key| nullable(Text::from_datum(key).and_then(|it| store.get(it)?))))
        }
        "?" | "exist" (store: Hstore, key: Text) -> Bool { store.get(key).is_some() }
        "?|" | "exists_any" (store: Hstore, keys: ArrayOf<Text>) -> Bool { texts(keys).any(|it| store.get(it).is_some()) }
        "?&" | "exists_all" (store: Hstore, keys: ArrayOf<Text>) -> Bool { texts(keys).all(|it| store.get(it).is_some()) }
        "defined" (store: Hstore, key: Text) -> Bool { store.get(key).flatten().is_some() }
        "@>" (outer: Hstore, inner: Hstore) -> Bool { inner.pairs().all(|it| has(&outer, it)) }
        "<@" (inner: Hstore, outer: Hstore) -> Bool { inner.pairs().all(|it| has(&outer, it)) }
        "||" (left: Hstore, right: Hstore) -> Hstore { right.pairs().chain(left.pairs()).collect() }
        "-" | "delete" (store: Hstore, key: Text) -> Hstore { store.pairs().filter(|it| it.0 != key).collect() }
        "-" | "delete" (store: Hstore, pairs: Hstore) -> Hstore { store.pairs().filter(|it| !has(&pairs, *it)).collect() }
        "-" | "delete" (store: Hstore, keys: ArrayOf<Text>) -> Hstore {
            let named = Pairs::from_iter(texts(keys).map(|it| (it, None)));
            store.pairs().filter(|it| named.get(it.0).is_none()).collect()
        }
        "slice" (store: Hstore, keys: ArrayOf<Text>) -> Hstore { texts(keys).filter_map(|it| Some((it, store.get(it)?))).collect() }
        "akeys" (store: Hstore) -> ArrayOf<Text> { Array::list(call.arena, flat(&store).step_by(2)) }
        "avals" (store: Hstore) -> ArrayOf<Text> { Array::list(call.arena, flat(&store).skip(1).step_by(2)) }
        "skeys" (store: Hstore) -> ["": Text] { rows_of(flat(&store).step_by(2).map(Ok)) }
        "svals" (store: Hstore) -> ["": Text] { rows_of(flat(&store).skip(1).step_by(2).map(Ok)) }
        "each" (store: Hstore) -> ["key": Text, "value": Text] {
            let rows = Vec::from_iter(store.pairs().map(|(key, value)| Ok(Row::pack([Datum::Text(key), nullable(value)]))));
            Ok(Box::new(rows.into_iter()))
        }
        "%%" | "hstore_to_array" (store: Hstore) -> ArrayOf<Text> { Array::list(call.arena, flat(&store)) }
        "%#" | "hstore_to_matrix" (store: Hstore) -> Result<ArrayOf<Text>> {
            Array::new(call.arena, &[store.pairs().len() as i32, 2].map(|length| Dimension { lower: 1, length }), flat(&store))
        }
        "hstore_to_json" (store: Hstore) -> Json { json(call, &store) }
        explicit "::" (store: Hstore) -> Json { json(call, &store) }
        "hstore_to_jsonb" (store: Hstore) -> Jsonb { jsonb(call, &store) }
        explicit "::" (store: Hstore) -> Jsonb { jsonb(call, &store) }
    }
}

fn texts(array: Array<'_>) -> impl Iterator<Item = &str> {
    array.elements().filter_map(Text::from_datum)
}

fn nullable(text: Option<&str>) -> Datum<'_> {
    text.map_or(Datum::Null, Datum::Text)
}

fn flat<'a>(store: &Pairs<'a>) -> impl Iterator<Item = Datum<'a>> {
    store.pairs().flat_map(|(key, value)| [Datum::Text(key), nullable(value)])
}

fn has(store: &Pairs<'_>, (key, value): Pair<'_>) -> bool {
    store.get(key) == Some(value)
}

fn pair<'a>(key: Datum<'a>, value: Datum<'a>) -> Result<Pair<'a>> {
    let key = Text::from_datum(key)
        .ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for hstore key"))?;
    Ok((key, Text::from_datum(value)))
}

fn of_pairs(array: Array<'_>) -> Result<Pairs<'_>> {
    if !matches!(array.dimensions()[..], [] | [_] | [_, Dimension { length: 2, .. }])
        || array.len() % 2 == 1
    {
        bail!(ARRAY_SUBSCRIPT_ERROR, "array must have an even number of elements, or two columns");
    }
    array
        .elements()
        .step_by(2)
        .zip(array.elements().skip(1).step_by(2))
        .map(|(key, value)| pair(key, value))
        .collect()
}

fn json<'a>(call: &Call<'a, '_>, store: &Pairs<'_>) -> &'a str {
    let mut text = String::new();
    store.write_json(&mut text);
    call.text(text)
}

fn jsonb<'a>(call: &Call<'a, '_>, store: &Pairs<'a>) -> Packed<'a> {
    let value = |it: Option<&str>| {
        it.map_or_else(|| Packed::null(call.arena), |it| Packed::string(call.arena, it))
    };
    Packed::object(call.arena, store.pairs().map(|(key, it)| (key, value(it))))
}
