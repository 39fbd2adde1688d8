//! The functions and operators of text search.

use freshet_repr::jsonb::{self, Value};
use freshet_repr::search::query::{Operator, Query};
use freshet_repr::search::vector::{Entry, Place, Vector};
use freshet_repr::search::{configuration_named, letter_of, weight_of};
use freshet_repr::stack::descend;
use freshet_repr::{Array, Datum, Error, Jsonb as Packed, Result, Row, bail, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::search::headline::{self, Options};
use crate::search::matching::vector_matches;
use crate::search::rank::{self, DEFAULT_WEIGHTS, Weights};
use crate::search::wording::{NEXT, Wording};
use crate::search::{Configuration, tokens};
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    super::declare_lettered(list, declare_of_text);
    functions! { list, call;
        stable "get_current_ts_config" () -> Result<RegConfig> { default_oid(call) }
        "@@" (vector: TsVector, query: TsQuery) -> Result<Bool> { Ok(vector_matches(&vector, &Query::parse(query)?)) }
        "@@" (query: TsQuery, vector: TsVector) -> Result<Bool> { Ok(vector_matches(&vector, &Query::parse(query)?)) }
        defaults("0") "ts_rank" | "ts_rank_cd" (vector: TsVector, query: TsQuery, normalization: Int4) -> Result<Float4> {
            ranked(call, DEFAULT_WEIGHTS, &vector, query, normalization)
        }
        defaults("0") "ts_rank" | "ts_rank_cd" (
            weights: ArrayOf<Float4>, vector: TsVector, query: TsQuery, normalization: Int4,
        ) -> Result<Float4> {
            ranked(call, given_weights(weights)?, &vector, query, normalization)
        }
        "||" (left: TsVector, right: TsVector) -> TsVector {
            let last = left.0.iter().flat_map(|it| &it.1).map(|it| usize::from(it.position)).max().unwrap_or(0);
            let moved = each_place(right, |_, it| Some(Place::new(usize::from(it.position) + last, it.weight)));
            left.0.into_iter().chain(moved.0).collect()
        }
        "length" (vector: TsVector) -> Int4 { vector.0.len() as i32 }
        "strip" (vector: TsVector) -> TsVector { each_place(vector, |_, _| None) }
        "setweight" (vector: TsVector, weight: Char) -> Result<TsVector> {
            weight_named(weight).map(|weight| each_place(vector, |_, it| Some(Place { weight, ..it })))
        }
        "setweight" (vector: TsVector, weight: Char, lexemes: ArrayOf<Text>) -> Result<TsVector> {
            let (weight, named) = (weight_named(weight)?, of_lexemes(lexemes));
            Ok(each_place(vector, |lexeme, it| Some(if named.find(lexeme, false).is_empty() { it } else { Place { weight, ..it } })))
        }
        "ts_filter" (vector: TsVector, weights: ArrayOf<Char>) -> Result<TsVector> {
            let named = |it| Char::from_datum(it).map_or_else(|| Err(null_in("weight array")), weight_named);
            let weights = weights.elements().map(named).collect::<Result<Vec<_>>>()?;
            let kept = each_place(vector, |_, it| weights.contains(&it.weight).then_some(it));
            Ok(kept.0.into_iter().filter(|it| !it.1.is_empty()).collect())
        }
        "ts_delete" (vector: TsVector, lexeme: Text) -> TsVector { vector.0.into_iter().filter(|it| it.0 != lexeme).collect() }
        "ts_delete" (vector: TsVector, lexemes: ArrayOf<Text>) -> TsVector {
            let named = of_lexemes(lexemes);
            vector.0.into_iter().filter(|it| named.find(it.0, false).is_empty()).collect()
        }
        "tsvector_to_array" (vector: TsVector) -> ArrayOf<Text> { Array::list(call.arena, vector.0.iter().map(|it| Datum::Text(it.0))) }
        "array_to_tsvector" (lexemes: ArrayOf<Text>) -> Result<TsVector> {
            match lexemes.elements().find(|it| matches!(it, Datum::Null | Datum::Text(""))) {
                Some(Datum::Null) => Err(null_in("lexeme array")),
                Some(_) => bail!(ZERO_LENGTH_CHARACTER_STRING, "lexeme array may not contain empty strings"),
                None => Ok(of_lexemes(lexemes)),
            }
        }
        "unnest" (vector: TsVector) -> ["lexeme": Text, "positions": ArrayOf<Int2>, "weights": ArrayOf<Text>] {
            Ok(made(vector.0.iter().map(|it| entry_row(call, it))))
        }
        "&&" (left: TsQuery, right: TsQuery) -> Result<TsQuery> { joined(call, left, Operator::And, right) }
        "||" (left: TsQuery, right: TsQuery) -> Result<TsQuery> { joined(call, left, Operator::Or, right) }
        "<->" (left: TsQuery, right: TsQuery) -> Result<TsQuery> { joined(call, left, NEXT, right) }
        defaults("1") "tsquery_phrase" (left: TsQuery, right: TsQuery, distance: Int4) -> Result<TsQuery> {
            joined(call, left, Operator::phrase(distance.into())?, right)
        }
        "!!" (query: TsQuery) -> Result<TsQuery> { Query::Not(Box::new(Query::parse(query)?)).into_text(call.arena) }
        "@>" (outer: TsQuery, inner: TsQuery) -> Result<Bool> { has_terms(outer, inner) }
        "<@" (inner: TsQuery, outer: TsQuery) -> Result<Bool> { has_terms(outer, inner) }
        "numnode" (query: TsQuery) -> Result<Int4> { Ok(Query::parse(query)?.nodes().count() as i32) }
        "querytree" (query: TsQuery) -> Result<Text> {
            if query.is_empty() { Ok(query) } else { required(Query::parse(query)?).map_or(Ok("T"), |it| it.into_text(call.arena)) }
        }
    }
}

fn declare_of_text(list: &mut Vec<Declaration>) {
    // Without a configuration, each has that of the session.
    macro_rules! configured {
        ($call:ident, $configuration:ident; $($($flag:ident($setting:expr))? $($name:literal)|+ ($($parameters:tt)*) -> $returns:ident $body:block)*) => {$(
            functions! { list, $call;
                $($flag($setting))? $($name)|+ (config: RegConfig, $($parameters)*) -> Result<$returns> {
                    let $configuration = Configuration::new(config, $call.ctype())?;
                    $body
                }
                stable $($flag($setting))? $($name)|+ ($($parameters)*) -> Result<$returns> {
                    let $configuration = session_configuration($call)?;
                    $body
                }
            }
        )*};
    }
    configured! { call, configuration;
        "to_tsvector" (document: Text) -> TsVector { vector_of(call, configuration, [document]) }
        "to_tsvector" (document: Jsonb) -> TsVector { vector_of(call, configuration, texts_in(call, document, &["string"])) }
        "jsonb_to_tsvector" (document: Jsonb, filter: Jsonb) -> TsVector {
            vector_of(call, configuration, texts_in(call, document, &kinds_in(filter)?))
        }
        "to_tsvector" (document: Json) -> TsVector { vector_of(call, configuration, written_texts(call, document, &["string"])?) }
        "json_to_tsvector" (document: Json, filter: Jsonb) -> TsVector {
            vector_of(call, configuration, written_texts(call, document, &kinds_in(filter)?)?)
        }
        "to_tsquery" (query: Text) -> TsQuery {
            let mut wording = Wording::new(configuration);
            Query::read(query, &mut |term| wording.of_term(&term, NEXT))?.into_text(call.arena)
        }
        "plainto_tsquery" (query: Text) -> TsQuery { Wording::new(configuration).of_text(query, Operator::And)?.into_text(call.arena) }
        "phraseto_tsquery" (query: Text) -> TsQuery { Wording::new(configuration).of_text(query, NEXT)?.into_text(call.arena) }
        "websearch_to_tsquery" (query: Text) -> TsQuery { Wording::new(configuration).of_web_search(query)?.into_text(call.arena) }
        defaults("''") "ts_headline" (document: Text, query: TsQuery, options: Text) -> Text {
            let (query, options) = (Query::parse(query)?, Options::parse(options)?);
            Ok(call.text(headline::headline(configuration, document, &query, &options, call.context)?))
        }
    }
    functions! { list, call;
        stable "@@" (document: Text, query: TsQuery) -> Result<Bool> {
            Ok(vector_matches(&vector_of(call, session_configuration(call)?, [document])?, &Query::parse(query)?))
        }
        stable "@@" (document: Text, query: Text) -> Result<Bool> {
            let configuration = session_configuration(call)?;
            Ok(vector_matches(&vector_of(call, configuration, [document])?, &Wording::new(configuration).of_text(query, Operator::And)?))
        }
        stable "ts_parse" (parser_name: Text, document: Text) -> ["tokid": Int4, "token": Text] {
            if parser_name != "default" {
                bail!(UNDEFINED_OBJECT, "text search parser \"{parser_name}\" does not exist");
            }
            Ok(made(tokens::split(document, call.ctype()).map(|(kind, text)| Row::pack([Datum::Int(kind as i64), Datum::Text(text)]))))
        }
    }
}

fn made(rows: impl Iterator<Item = Row>) -> Rows {
    Box::new(Vec::from_iter(rows).into_iter().map(Ok))
}

fn default_oid(call: &Call<'_, '_>) -> Result<u32> {
    configuration_named(&call.context.setting("default_text_search_config")?.unwrap_or_default())
}

fn session_configuration(call: &Call<'_, '_>) -> Result<Configuration> {
    Configuration::new(default_oid(call)?, call.ctype())
}

/// A free position parts each text from the next, so that no phrase spans two.
fn vector_of<'a, 't>(
    call: &Call<'a, '_>,
    configuration: Configuration,
    texts: impl IntoIterator<Item = &'t str>,
) -> Result<Vector<'a>> {
    let (mut entries, mut start) = (Vec::<Entry<'a>>::new(), 0);
    for text in texts {
        let (before, mut length) = (entries.len(), 0);
        for word in configuration.words(text) {
            if word.position % 1024 == 1023 {
                call.context.check_interrupt().and_then(|()| freshet_repr::memory::check())?;
            }
            length = word.position;
            entries.extend(
                word.lexeme.map(|it| {
                    (call.text(it), [Place::new(start + length, 0)].into_iter().collect())
                }),
            );
        }
        start += length + usize::from(entries.len() > before);
    }
    Ok(entries.into_iter().collect())
}

fn kinds_in(filter: Packed<'_>) -> Result<Vec<&str>> {
    let items =
        if let Value::Array(items) = filter.value() { items.collect() } else { vec![filter] };
    let kind = |item: Packed<'_>| match item.value() {
        Value::String(name) => ["string", "numeric", "boolean", "key", "all"]
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(name)),
        _ => None,
    };
    let wrong = || {
        error!(INVALID_PARAMETER_VALUE, "wrong flag in flag array").with_hint(
            "Possible values are: \"string\", \"numeric\", \"boolean\", \"key\", and \"all\".",
        )
    };
    items.into_iter().map(kind).collect::<Option<_>>().ok_or_else(wrong)
}

fn texts_in<'a>(call: &Call<'a, '_>, document: Packed<'a>, kinds: &[&str]) -> Vec<&'a str> {
    let wants = |kind| kinds.contains(&kind) || kinds.contains(&"all");
    descend(|| match document.value() {
        Value::Array(items) => items.flat_map(|it| texts_in(call, it, kinds)).collect(),
        Value::Object(members) => members
            .flat_map(|(key, it)| {
                wants("key").then_some(key).into_iter().chain(texts_in(call, it, kinds))
            })
            .collect(),
        Value::String(text) if wants("string") => vec![text],
        Value::Number(_) if wants("numeric") => vec![call.text(document.to_string())],
        Value::Bool(_) if wants("boolean") => vec![call.text(document.to_string())],
        _ => Vec::new(),
    })
}

/// As [`texts_in`], in the order in which the members were written.
fn written_texts<'a>(
    call: &Call<'a, '_>,
    document: &'a str,
    kinds: &[&str],
) -> Result<Vec<&'a str>> {
    let (mut rest, mut texts) = (document, Vec::new());
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || "[]{},:".contains(c));
        if rest.is_empty() {
            return Ok(texts);
        }
        let scalar = freshet_repr::json::Reader::new(rest).skip()?;
        rest = rest[scalar.len()..].trim_start();
        let as_key: &[&str] =
            if kinds.contains(&"key") || kinds.contains(&"all") { &["string"] } else { &[] };
        texts.extend(texts_in(
            call,
            jsonb::parse(scalar, call.arena)?,
            if rest.starts_with(':') { as_key } else { kinds },
        ));
    }
}

fn null_in(array: &str) -> Error {
    error!(NULL_VALUE_NOT_ALLOWED, "{array} may not contain nulls")
}

fn of_lexemes(lexemes: Array<'_>) -> Vector<'_> {
    lexemes.elements().filter_map(Text::from_datum).map(|it| (it, Default::default())).collect()
}

fn weight_named(letter: &str) -> Result<u8> {
    letter
        .chars()
        .next()
        .and_then(weight_of)
        .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "unrecognized weight: \"{letter}\""))
}

fn each_place<'a>(vector: Vector<'a>, change: impl Fn(&str, Place) -> Option<Place>) -> Vector<'a> {
    Vector(
        vector
            .0
            .into_iter()
            .map(|(lexeme, places)| {
                (lexeme, places.into_iter().filter_map(|it| change(lexeme, it)).collect())
            })
            .collect(),
    )
}

fn entry_row(call: &Call<'_, '_>, (lexeme, places): &Entry<'_>) -> Row {
    let positions = Array::list(call.arena, places.iter().map(|it| Datum::Int(it.position.into())));
    let weights = Array::list(
        call.arena,
        places.iter().map(|it| Datum::Text(call.text(letter_of(it.weight).to_string()))),
    );
    let [positions, weights] =
        [positions, weights].map(|it| if it.is_empty() { Datum::Null } else { Datum::Array(it) });
    Row::pack([Datum::Text(lexeme), positions, weights])
}

/// A negative one stands for the default.
fn given_weights(array: Array<'_>) -> Result<Weights> {
    if array.dimensions().len() != 1 || array.len() < DEFAULT_WEIGHTS.len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "array of weight must be one-dimensional, with four elements");
    }
    let given = array
        .elements()
        .map(Float4::from_datum)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| null_in("array of weight"))?;
    let weights: Weights =
        std::array::from_fn(|at| if given[at] >= 0.0 { given[at] } else { DEFAULT_WEIGHTS[at] });
    weights
        .iter()
        .all(|it| *it <= 1.0)
        .then_some(weights)
        .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "weight out of range"))
}

fn ranked(
    call: &Call<'_, '_>,
    weights: Weights,
    vector: &Vector<'_>,
    query: &str,
    normalization: i32,
) -> Result<f32> {
    let rank = if call.name() == "ts_rank" { rank::by_frequency } else { rank::by_covers };
    rank(&weights, vector, &Query::parse(query)?, normalization, call.context)
}

fn joined<'a>(call: &Call<'a, '_>, left: &str, operator: Operator, right: &str) -> Result<&'a str> {
    Query::parse(left)?.joined(operator, Query::parse(right)?).into_text(call.arena)
}

fn has_terms(outer: &str, inner: &str) -> Result<bool> {
    let outer = Query::parse(outer)?;
    Ok(Query::parse(inner)?.terms().all(|term| outer.terms().any(|it| it.lexeme == term.lexeme)))
}

/// The part that an index can search by.
fn required(query: Query) -> Option<Query> {
    descend(|| match query {
        Query::Not(_) | Query::Gap => None,
        Query::Term(_) => Some(query),
        Query::Binary(operator, operands) => match operands.map(required) {
            [Some(left), Some(right)] => Some(left.joined(operator, right)),
            [left, right] => left.or(right).filter(|_| operator != Operator::Or),
        },
    })
}
