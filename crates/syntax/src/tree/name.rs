//! Names, and places in the text.

use std::fmt;

use freshet_repr::{Error, Result, Type};

/// A place in the text, counted in characters from 1. The default is no place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub usize);

impl Position {
    pub fn or(self, other: Position) -> Position {
        if self.0 == 0 { other } else { self }
    }

    /// Places an error that has no place yet.
    pub fn mark(self, error: Error) -> Error {
        if self.0 == 0 { error } else { error.at(self.0) }
    }
}

/// The characters from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn position(self) -> Position {
        Position(self.start)
    }
}

/// Places an error at the start of `span`.
pub fn locate(error: Error, span: Span) -> Error {
    span.position().mark(error)
}

/// One name, unquoted, folded and truncated.
#[derive(Clone, Debug)]
pub struct Ident {
    pub value: String,
    pub span: Span,
}

impl Ident {
    /// A name that the text does not have.
    pub fn new(value: impl Into<String>) -> Ident {
        Ident::with_span(Span::default(), value)
    }

    pub fn with_span(span: Span, value: impl Into<String>) -> Ident {
        Ident { value: value.into(), span }
    }

    pub fn position(&self) -> Position {
        self.span.position()
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.value)
    }
}

/// Wherever they stand.
impl PartialEq for Ident {
    fn eq(&self, other: &Ident) -> bool {
        self.value == other.value
    }
}

/// Names with dots between them.
#[derive(Clone, Debug, Default)]
pub struct ObjectName(pub Vec<Ident>);

impl ObjectName {
    pub fn parts(&self) -> Vec<String> {
        self.0.iter().map(|part| part.value.clone()).collect()
    }

    /// The last part.
    pub fn bare(&self) -> &str {
        self.0.last().map_or("", |last| &last.value)
    }

    /// The parts before the last, and the last, unless that is the only one.
    pub fn split_last(&self) -> Option<(ObjectName, &Ident)> {
        let (last, qualifier) = self.0.split_last()?;
        (!qualifier.is_empty()).then(|| (ObjectName(qualifier.to_vec()), last))
    }

    /// The only part, if there is no other.
    pub fn unqualified(&self) -> Option<&Ident> {
        self.0.first().filter(|_| self.0.len() == 1)
    }

    pub fn span(&self) -> Span {
        let ends = self.0.first().zip(self.0.last());
        ends.map(|(first, last)| Span { start: first.span.start, end: last.span.end })
            .unwrap_or_default()
    }

    pub fn position(&self) -> Position {
        self.span().position()
    }
}

impl From<Ident> for ObjectName {
    fn from(name: Ident) -> ObjectName {
        ObjectName(vec![name])
    }
}

impl FromIterator<String> for ObjectName {
    fn from_iter<I: IntoIterator<Item = String>>(parts: I) -> ObjectName {
        ObjectName(parts.into_iter().map(Ident::new).collect())
    }
}

/// For messages: nothing is quoted.
impl fmt::Display for ObjectName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.parts().join("."))
    }
}

/// A type as it was named, with SQL's own spellings turned into those of `pg_type`.
#[derive(Clone, Debug, Default)]
pub struct TypeName {
    pub name: ObjectName,
    pub modifiers: Vec<i64>,
    /// Such as `day to second`.
    pub interval_fields: Option<String>,
    pub is_array: bool,
    /// That of the column or domain that it is written for.
    pub collation: Option<Box<ObjectName>>,
}

impl TypeName {
    /// The modifier, once the name is known to mean `ty`.
    pub fn typmod(&self, ty: &Type) -> Result<i32> {
        match &self.interval_fields {
            Some(fields) => Type::interval_typmod(fields, self.modifiers.first().copied()),
            None => ty.typmod(&self.modifiers),
        }
    }
}

/// For messages, which leave out the modifiers.
impl fmt::Display for TypeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.name, if self.is_array { "[]" } else { "" })
    }
}
