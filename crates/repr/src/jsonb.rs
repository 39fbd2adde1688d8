//! PostgreSQL's `jsonb`.

mod text;

use std::cmp::Ordering;

pub use self::text::parse;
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

    /// The number of packed bytes.
    pub fn size(self) -> usize {
        self.0.bytes().len()
    }

    /// The value under `key`, if this is an object that has one.
    pub fn get(self, key: &str) -> Option<Jsonb<'a>> {
        let Value::Object(mut members) = self.value() else { return None };
        members.find(|member| member.0 == key).map(|member| member.1)
    }

    pub(crate) fn canonical(self, arena: &'a Arena) -> Jsonb<'a> {
        match self.value() {
            Value::Number(number) => Jsonb::number(arena, number.unpack().trim_scale().pack(arena)),
            Value::Array(elements) => Jsonb::array(arena, elements.map(|e| e.canonical(arena))),
            Value::Object(members) => {
                Jsonb::object(arena, members.map(|(key, value)| (key, value.canonical(arena))))
            }
            _ => self,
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
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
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
