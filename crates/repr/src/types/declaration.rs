//! What there is to say about a type. [`builtin`](super::builtin) says it of each.
//!
//! A type chooses the kind of datum that holds its values, and with that gets equality, order, keys,
//! hashing and storage. `macaddr` is six `Bytes`, which sort as it does, and four codecs. Files,
//! topics and JSON show the text of every type that they have no form of their own for.

use crate::codec::{Reader, TextContext, send_datum, write_datum};
use crate::{Arena, Datum, DatumKind, Error, Result, Type};

type Input = for<'a> fn(&'a str, &Type, &dyn TextContext, &'a Arena) -> Result<Datum<'a>>;
type Receive = for<'a> fn(&mut Reader<'a>, &Type, &'a Arena) -> Result<Datum<'a>>;

pub struct Declaration {
    /// `pg_type.typname`.
    pub(super) name: &'static str,
    /// As `format_type` spells it.
    pub(super) sql_name: &'static str,
    /// Its own, and that of its array or 0.
    pub(super) oids: [u32; 2],
    /// `pg_type.typlen`.
    pub(super) length: i16,
    /// `pg_type.typalign`.
    pub alignment: &'static str,
    pub held_as: DatumKind,
    pub category: Category,
    /// Whether the other types of its category lean towards it.
    pub is_preferred: bool,
    pub text: TextDependency,
    pub(crate) input: Input,
    /// It writes nothing for NULL. A `Datum::Text` must be its own output.
    pub(crate) output: fn(Datum<'_>, &Type, &dyn TextContext, &mut String),
    pub(crate) receive: Receive,
    pub(crate) send: fn(Datum<'_>, &Type, &mut Vec<u8>),
}

/// PostgreSQL's type categories, which steer the choice of overloads and common types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Category {
    Array = b'A',
    Bits = b'V',
    Boolean = b'B',
    Composite = b'C',
    DateTime = b'D',
    Enum = b'E',
    Internal = b'Z',
    Network = b'I',
    Number = b'N',
    Pseudo = b'P',
    Range = b'R',
    String = b'S',
    Timespan = b'T',
    Other = b'U',
    Unknown = b'X',
}

impl Category {
    pub fn of(ty: &Type) -> Category {
        ty.declaration().category
    }

    /// As in `pg_type.typcategory`.
    pub fn letter(self) -> char {
        char::from(self as u8)
    }
}

/// What the text of a value depends on, besides the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextDependency {
    Nothing,
    /// The time zone, a style or the type's definition, all of which a pinned plan fixes.
    Settings,
    /// The names of objects.
    Catalog,
}

/// A type that is written as its datum is, reads text as it stands, and has no binary input.
pub(super) const fn declare(
    name: &'static str,
    oids: [u32; 2],
    length: i16,
    held_as: DatumKind,
    category: Category,
) -> Declaration {
    Declaration {
        name,
        sql_name: name,
        oids,
        length,
        alignment: match length {
            1 => "c",
            2 => "s",
            8 => "d",
            _ => "i",
        },
        held_as,
        category,
        is_preferred: false,
        text: TextDependency::Nothing,
        input: |text, _, _, _| Ok(Datum::Text(text)),
        output: write_datum,
        receive: |_, ty, _| Err(Error::unsupported(format_args!("the binary form of {ty}"))),
        send: send_datum,
    }
}
