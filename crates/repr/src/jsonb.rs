//! PostgreSQL's `jsonb`.

mod text;

pub mod input;

use std::cmp::Ordering;

pub use self::text::parse;
use crate::stack::descend;
use crate::{Arena, Datum, Datums, PackedNumeric, Row, RowRef};

/// A `jsonb` value as rows hold it: one packed datum. An array is a record of its elements, and an
/// object is a byte string that packs each key before its value, shorter keys first.
#[derive(Clone, Copy)]
pub struct Jsonb<'a>(pub(crate) RowRef<'a>);

/// The outermost level of a [`Jsonb`].
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(PackedNumeric<'a>),
    String(&'a str),
    Array(Elements<'a>),
    Object(Members<'a>),
}

#[derive(Clone, Debug)]
pub struct Elements<'a>(Datums<'a>);

#[derive(Clone, Debug)]
pub struct Members<'a>(Datums<'a>);

type Respell<'f, 'a> = dyn Fn(PackedNumeric<'a>) -> PackedNumeric<'a> + 'f;

impl<'a> Jsonb<'a> {
    pub fn null(arena: &'a Arena) -> Self {
        Jsonb::of(arena, Datum::Null)
    }

    pub fn bool(arena: &'a Arena, value: bool) -> Self {
        Jsonb::of(arena, Datum::Bool(value))
    }

    /// `value` must be finite.
    pub fn number(arena: &'a Arena, value: PackedNumeric<'_>) -> Self {
        Jsonb::of(arena, Datum::Numeric(value))
    }

    pub fn string(arena: &'a Arena, text: &str) -> Self {
        Jsonb::of(arena, Datum::Text(text))
    }

    pub fn array<'b>(arena: &'a Arena, elements: impl IntoIterator<Item = Jsonb<'b>>) -> Self {
        let mut row = Row::default();
        elements.into_iter().for_each(|element| row.append(element.0));
        Jsonb::of(arena, Datum::Record(row.as_ref()))
    }

    /// Of members with the same key, the last one stays.
    pub fn object<'b>(
        arena: &'a Arena,
        members: impl IntoIterator<Item = (&'b str, Jsonb<'b>)>,
    ) -> Self {
        Jsonb::of(arena, Datum::Bytes(pack_members(members.into_iter().collect()).bytes()))
    }

    fn of(arena: &'a Arena, datum: Datum<'_>) -> Self {
        Jsonb(RowRef::pack_in(arena, [datum]))
    }

    pub fn value(self) -> Value<'a> {
        match self.0.iter().next() {
            Some(Datum::Bool(value)) => Value::Bool(value),
            Some(Datum::Numeric(number)) => Value::Number(number),
            Some(Datum::Text(text)) => Value::String(text),
            Some(Datum::Record(row)) => Value::Array(Elements(row.iter())),
            Some(Datum::Bytes(bytes)) => Value::Object(Members(RowRef::from_bytes(bytes).iter())),
            _ => Value::Null,
        }
    }

    /// The keys of an object, the strings in an array, or a lone string.
    pub fn keys(self) -> impl Iterator<Item = &'a str> {
        let (members, elements) = match self.value() {
            Value::Object(members) => (Some(members), None),
            Value::Array(elements) => (None, Some(elements)),
            _ => (None, None),
        };
        let values = elements.into_iter().flatten().chain([self]);
        let strings = values.filter_map(|value| match value.value() {
            Value::String(text) => Some(text),
            _ => None,
        });
        members.into_iter().flatten().map(|(key, _)| key).chain(strings)
    }

    /// The number of packed bytes.
    pub fn size(self) -> usize {
        self.0.bytes().len()
    }

    /// The value under `key`, if this is an object that has one.
    pub fn get(self, key: &str) -> Option<Jsonb<'a>> {
        let Value::Object(mut members) = self.value() else { return None };
        members.find(|member| member.0 == key).map(|member| member.1)
    }

    /// The levels of arrays and objects.
    pub fn depth(self) -> usize {
        descend(|| match self.value() {
            Value::Array(elements) => 1 + elements.map(Jsonb::depth).max().unwrap_or(0),
            Value::Object(members) => 1 + members.map(|member| member.1.depth()).max().unwrap_or(0),
            _ => 0,
        })
    }

    /// `jsonb_strip_nulls`.
    pub fn strip_nulls(self, arena: &'a Arena) -> Jsonb<'a> {
        self.rebuild(arena, &|number| number, true)
    }

    pub(crate) fn canonical(self, arena: &'a Arena) -> Jsonb<'a> {
        self.rebuild(arena, &|number| number.unpack().trim_scale().pack(arena), false)
    }

    fn rebuild(self, arena: &'a Arena, respell: &Respell<'_, 'a>, strip_nulls: bool) -> Jsonb<'a> {
        let mut row = Row::default();
        self.copy(&mut row, respell, strip_nulls);
        Jsonb(row.as_ref().copy_in(arena))
    }

    /// Inner levels stay out of the arena, which would otherwise hold each once for every ancestor.
    fn copy(self, out: &mut Row, respell: &Respell<'_, 'a>, strip_nulls: bool) {
        let mut inner = Row::default();
        match self.value() {
            Value::Number(number) => out.push(Datum::Numeric(respell(number))),
            Value::Array(elements) => {
                descend(|| elements.for_each(|it| it.copy(&mut inner, respell, strip_nulls)));
                out.push(Datum::Record(inner.as_ref()));
            }
            Value::Object(members) => {
                for (key, value) in members {
                    if !strip_nulls || !matches!(value.value(), Value::Null) {
                        inner.push(Datum::Text(key));
                        descend(|| value.copy(&mut inner, respell, strip_nulls));
                    }
                }
                out.push(Datum::Bytes(inner.bytes()));
            }
            _ => out.append(self.0),
        }
    }

    /// At the top level PostgreSQL sorts the empty array before everything else.
    pub(crate) fn is_empty_array(self) -> bool {
        matches!(self.value(), Value::Array(elements) if elements.0.rest().bytes().is_empty())
    }

    pub(crate) fn compare(self, other: Jsonb<'_>) -> Ordering {
        other.is_empty_array().cmp(&self.is_empty_array()).then_with(|| self.compare_nested(other))
    }

    fn compare_nested(self, other: Jsonb<'_>) -> Ordering {
        fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
            descend(|| orders.find(|order| order.is_ne())).unwrap_or(Ordering::Equal)
        }
        match (self.value(), other.value()) {
            (Value::Bool(a), Value::Bool(b)) => a.cmp(&b),
            (Value::Number(a), Value::Number(b)) => a.unpack().cmp(&b.unpack()),
            (Value::String(a), Value::String(b)) => a.cmp(b),
            (Value::Array(a), Value::Array(b)) => (a.clone().count().cmp(&b.clone().count()))
                .then_with(|| first_difference(a.zip(b).map(|(a, b)| a.compare_nested(b)))),
            (Value::Object(a), Value::Object(b)) => {
                a.clone().count().cmp(&b.clone().count()).then_with(|| {
                    first_difference(
                        a.zip(b).map(|(a, b)| a.0.cmp(b.0).then_with(|| a.1.compare_nested(b.1))),
                    )
                })
            }
            (a, b) => a.rank().cmp(&b.rank()),
        }
    }
}

fn pack_members(mut members: Vec<(&str, Jsonb<'_>)>) -> Row {
    members.sort_by_key(|(key, _)| (key.len(), *key));
    let mut row = Row::default();
    for (key, value) in members.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
        row.push(Datum::Text(key));
        row.append(value.0);
    }
    row
}

impl Value<'_> {
    /// As `jsonb_typeof` spells it.
    pub fn type_name(&self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][usize::from(self.rank()) - 1]
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Value::Array(_) | Value::Object(_))
    }

    /// Orders values of different kinds. Keys store it.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Value::Null => 1,
            Value::String(_) => 2,
            Value::Number(_) => 3,
            Value::Bool(_) => 4,
            Value::Array(_) => 5,
            Value::Object(_) => 6,
        }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Jsonb<'a>;

    fn next(&mut self) -> Option<Jsonb<'a>> {
        self.0.next_packed().map(Jsonb)
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Jsonb<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let Datum::Text(key) = self.0.next()? else { return None };
        Some((key, Jsonb(self.0.next_packed()?)))
    }
}
