//! JSON: casts, and taking documents apart. `json` and `jsonb` share these declarations.

mod build;
mod edit;
mod path;
mod search;

use std::borrow::Cow;

use freshet_repr::json::{Node, Reader};
use freshet_repr::jsonb::{self, Value};
use freshet_repr::{
    Arena, Array, Datum, Error, Jsonb as Packed, Result, Row, Type, bail, codec, error,
};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    build::declare(list);
    edit::declare(list);
    super::declare_lettered(list, path::declare);
    search::declare(list);
    functions! { list, call;
        assignment "::" (value: Json) -> Result<Jsonb> { jsonb::parse(value, call.arena) }
        assignment "::" (value: Jsonb) -> Json { call.text(value.to_string()) }
        explicit "::" (value: Jsonb) -> Result<Bool> {
            let Value::Bool(value) = value.value() else { return Err(cannot_cast(call, value)) };
            Ok(value)
        }
        explicit "::" (value: Jsonb) -> Result<Numeric> { number(call, value) }
        explicit "::" for T in [Int2, Int4, Int8] (value: Jsonb) -> Result<T> {
            number(call, value)?.to_integer(&call.returns().to_string())
        }
        explicit "::" (value: Jsonb) -> Result<Float4> {
            codec::parse_float4(&number(call, value)?.to_string())
        }
        explicit "::" (value: Jsonb) -> Result<Float8> {
            codec::parse_float8(&number(call, value)?.to_string())
        }

        "->" for T in [Json, Jsonb] (document: T, key: Text) -> Result<Option<T>> {
            document.member(key)
        }
        "->" for T in [Json, Jsonb] (document: T, index: Int4) -> Result<Option<T>> {
            document.element(index)
        }
        "->>" for T in [Json, Jsonb] (document: T, key: Text) -> Result<Option<Text>> {
            as_text(call, document.member(key)?)
        }
        "->>" for T in [Json, Jsonb] (document: T, index: Int4) -> Result<Option<Text>> {
            as_text(call, document.element(index)?)
        }
        "#>" for T in [Json, Jsonb] (document: T, path: ArrayOf<Text>) -> Result<Option<T>> {
            follow(document, path.elements())
        }
        "#>>" for T in [Json, Jsonb] (document: T, path: ArrayOf<Text>) -> Result<Option<Text>> {
            as_text(call, follow(document, path.elements())?)
        }
        "json_typeof" (document: Json) -> Text { document.type_name() }
        "jsonb_typeof" (document: Jsonb) -> Text { document.type_name() }
    }
    macro_rules! named {
        ($T:ty, $path:literal, $path_text:literal, $length:literal, $elements:literal,
            $elements_text:literal, $each:literal, $each_text:literal, $keys:literal) => {
            functions! { list, call;
                $path (from_json: $T, path_elems: Variadic<Text>) -> Result<Option<$T>> {
                    follow(from_json, path_elems.iter().copied())
                }
                $path_text (from_json: $T, path_elems: Variadic<Text>) -> Result<Option<Text>> {
                    as_text(call, follow(from_json, path_elems.iter().copied())?)
                }
                $length (array: $T) -> Result<Int4> {
                    let kind = if array.type_name() == "object" { "non-array" } else { "scalar" };
                    let Some(elements) = array.elements()? else {
                        bail!(INVALID_PARAMETER_VALUE, "cannot get array length of a {kind}");
                    };
                    Ok(elements.len() as i32)
                }
                $elements (from_json: $T) -> ["value": $T] {
                    rows(elements(call, from_json)?, |element| Ok(Row::pack([element.datum()])))
                }
                $elements_text (from_json: $T) -> ["value": Text] {
                    rows(elements(call, from_json)?, |element| {
                        Ok(Row::pack([text_datum(call, element)?]))
                    })
                }
                $each (from_json: $T) -> ["key": Text, "value": $T] {
                    rows(members(call, from_json)?, |(key, value)| {
                        Ok(Row::pack([Datum::Text(&key), value.datum()]))
                    })
                }
                $each_text (from_json: $T) -> ["key": Text, "value": Text] {
                    rows(members(call, from_json)?, |(key, value)| {
                        Ok(Row::pack([Datum::Text(&key), text_datum(call, value)?]))
                    })
                }
                $keys (object: $T) -> ["": Text] {
                    rows(members(call, object)?, |(key, _)| Ok(Row::pack([Datum::Text(&key)])))
                }
            }
        };
    }
    named!(
        Json,
        "json_extract_path",
        "json_extract_path_text",
        "json_array_length",
        "json_array_elements",
        "json_array_elements_text",
        "json_each",
        "json_each_text",
        "json_object_keys"
    );
    named!(
        Jsonb,
        "jsonb_extract_path",
        "jsonb_extract_path_text",
        "jsonb_array_length",
        "jsonb_array_elements",
        "jsonb_array_elements_text",
        "jsonb_each",
        "jsonb_each_text",
        "jsonb_object_keys"
    );
}

type Members<'a, D> = Vec<(Cow<'a, str>, D)>;

/// A `json` text or a `jsonb` value.
trait Document<'a>: Copy {
    fn datum(self) -> Datum<'a>;
    fn type_name(self) -> &'static str;
    /// `None` unless this is an array.
    fn elements(self) -> Result<Option<Vec<Self>>>;
    /// `None` unless this is an object.
    fn members(self) -> Result<Option<Members<'a, Self>>>;
    fn member(self, key: &str) -> Result<Option<Self>>;
    /// A negative index counts from the end.
    fn element(self, index: i32) -> Result<Option<Self>>;
    /// A string without its quotes, or the text of anything else but null.
    fn text(self, arena: &'a Arena) -> Result<Option<&'a str>>;
    /// What the empty path leads to.
    fn whole(self) -> Self;
}

impl<'a> Document<'a> for &'a str {
    fn datum(self) -> Datum<'a> {
        Datum::Text(self)
    }

    fn type_name(self) -> &'static str {
        match self.trim_ascii().as_bytes().first() {
            Some(b'{') => "object",
            Some(b'[') => "array",
            Some(b'"') => "string",
            Some(b't' | b'f') => "boolean",
            Some(b'n') => "null",
            _ => "number",
        }
    }

    fn elements(self) -> Result<Option<Vec<Self>>> {
        Ok(if let Node::Array(elements) = Node::parse(self)? { Some(elements) } else { None })
    }

    fn members(self) -> Result<Option<Members<'a, Self>>> {
        Ok(if let Node::Object(members) = Node::parse(self)? { Some(members) } else { None })
    }

    fn member(self, key: &str) -> Result<Option<Self>> {
        let mut members = self.members()?.into_iter().flatten();
        Ok(members.rfind(|member| member.0 == key).map(|member| member.1))
    }

    fn element(self, index: i32) -> Result<Option<Self>> {
        let elements = self.elements()?.unwrap_or_default();
        Ok(place(index, elements.len()).map(|place| elements[place]))
    }

    fn text(self, arena: &'a Arena) -> Result<Option<&'a str>> {
        let quoted = self.trim_ascii().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Ok(match quoted {
            Some(raw) => Some(arena.alloc_str(&Reader::unescape(raw)?)),
            None => Some(self).filter(|text| text.trim_ascii() != "null"),
        })
    }

    /// PostgreSQL keeps the spaces before a scalar.
    fn whole(self) -> Self {
        match self.type_name() {
            "object" | "array" => self.trim_ascii(),
            _ => self.trim_ascii_end(),
        }
    }
}

impl<'a> Document<'a> for Packed<'a> {
    fn datum(self) -> Datum<'a> {
        Datum::Jsonb(self)
    }

    fn type_name(self) -> &'static str {
        self.value().type_name()
    }

    fn elements(self) -> Result<Option<Vec<Self>>> {
        Ok(if let Value::Array(elements) = self.value() { Some(elements.collect()) } else { None })
    }

    fn members(self) -> Result<Option<Members<'a, Self>>> {
        let Value::Object(members) = self.value() else { return Ok(None) };
        Ok(Some(members.map(|(key, value)| (key.into(), value)).collect()))
    }

    fn member(self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key))
    }

    fn element(self, index: i32) -> Result<Option<Self>> {
        Ok(match self.value() {
            Value::Array(mut elements) if index >= 0 => elements.nth(index as usize),
            Value::Array(mut elements) => {
                place(index, elements.clone().count()).and_then(|at| elements.nth(at))
            }
            Value::Object(_) => None,
            // PostgreSQL keeps a lone scalar as an array of one.
            _ => place(index, 1).map(|_| self),
        })
    }

    fn text(self, arena: &'a Arena) -> Result<Option<&'a str>> {
        Ok(match self.value() {
            Value::Null => None,
            Value::String(text) => Some(text),
            _ => Some(arena.alloc_str(&self.to_string())),
        })
    }

    fn whole(self) -> Self {
        self
    }
}

/// The place in an array of an index that may count from the end.
fn place(index: i32, length: usize) -> Option<usize> {
    let start = if index < 0 { length } else { 0 };
    start.checked_add_signed(index as isize).filter(|place| *place < length)
}

/// A step of a path, read as an index.
fn step_index(step: &str) -> Option<i32> {
    step.trim_start_matches(codec::is_space).parse().ok()
}

/// The elements of a `text[]` that must have at most one dimension.
fn texts(array: Array<'_>) -> Result<Vec<Option<&str>>> {
    if array.dimensions().len() > 1 {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    Ok(array.elements().map(Text::from_datum).collect())
}

fn follow<'a, D: Document<'a>>(
    document: D,
    path: impl Iterator<Item = Datum<'a>>,
) -> Result<Option<D>> {
    let mut current = document.whole();
    for step in path {
        let next = match (Text::from_datum(step), current.type_name()) {
            (Some(key), "object") => current.member(key)?,
            (Some(step), "array") if let Some(index) = step_index(step) => {
                current.element(index)?
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(None) };
        current = next;
    }
    Ok(Some(current))
}

fn as_text<'a>(
    call: &Call<'a, '_>,
    document: Option<impl Document<'a>>,
) -> Result<Option<&'a str>> {
    document.map_or(Ok(None), |document| document.text(call.arena))
}

fn text_datum<'a>(call: &Call<'a, '_>, document: impl Document<'a>) -> Result<Datum<'a>> {
    Ok(document.text(call.arena)?.map_or(Datum::Null, Datum::Text))
}

/// "an object", "an array" or "a scalar".
fn kind<'a>(document: impl Document<'a>) -> &'static str {
    match document.type_name() {
        "object" => "an object",
        "array" => "an array",
        _ => "a scalar",
    }
}

fn elements<'a, D: Document<'a>>(call: &Call<'a, '_>, document: D) -> Result<Vec<D>> {
    document.elements()?.ok_or_else(|| match call.argument_types()[0] {
        Type::Jsonb => {
            error!(INVALID_PARAMETER_VALUE, "cannot extract elements from {}", kind(document))
        }
        _ => cannot_call(call, document),
    })
}

fn members<'a, D: Document<'a>>(call: &Call<'a, '_>, document: D) -> Result<Members<'a, D>> {
    document.members()?.ok_or_else(|| cannot_call(call, document))
}

fn cannot_call<'a>(call: &Call<'a, '_>, document: impl Document<'a>) -> Error {
    error!(INVALID_PARAMETER_VALUE, "cannot call {} on {}", call.name(), kind(document))
}

fn rows<T>(items: Vec<T>, row: impl FnMut(T) -> Result<Row>) -> Result<Rows> {
    Ok(Box::new(items.into_iter().map(row).collect::<Vec<_>>().into_iter()))
}

fn cannot_cast(call: &Call<'_, '_>, value: Packed<'_>) -> Error {
    let kind = value.type_name().replace("number", "numeric");
    error!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {kind} to type {}", call.returns())
}

fn number(call: &Call<'_, '_>, value: Packed<'_>) -> Result<Decimal> {
    let Value::Number(number) = value.value() else { return Err(cannot_cast(call, value)) };
    Ok(number.unpack())
}
