//! The text of the types that PostgreSQL has for its catalogs.

use super::{invalid_syntax, is_space, parse_text, write_text};

use super::Styles;
use crate::{
    Arena, Array, Datum, Dimension, Error, Registry, Result, TimeZone, Type, bail, check_size,
};

/// What the text of a value depends on, besides the value.
pub trait TextContext {
    fn time_zone(&self) -> &TimeZone;

    fn styles(&self) -> Styles {
        Styles::default()
    }

    /// The name of an object, qualified unless the search path finds it.
    fn object_name(&self, _registry: Registry, _oid: u32) -> Option<String> {
        None
    }

    fn object_id(&self, registry: Registry, _name: &str) -> Result<u32> {
        Err(Error::unsupported(format_args!("a name as a {} here", Type::Reg(registry))))
    }
}

impl TextContext for TimeZone {
    fn time_zone(&self) -> &TimeZone {
        self
    }
}

/// Enough for the values whose text names no object.
pub struct TextSettings {
    pub time_zone: TimeZone,
    pub styles: Styles,
}

impl TextContext for TextSettings {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn styles(&self) -> Styles {
        self.styles
    }
}

pub(crate) fn parse_reference<'a>(
    text: &'a str,
    ty: &Type,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    match ty {
        _ if text == "-" => Ok(Datum::Int(0)),
        Type::Reg(registry) if !is_number => {
            Ok(Datum::Int(context.object_id(*registry, text)?.into()))
        }
        _ => parse_text(text, &Type::Oid, context, arena),
    }
}

pub(crate) fn write_reference(
    datum: Datum<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) {
    match (datum, ty) {
        (Datum::Int(0), _) => out.push('-'),
        (Datum::Int(oid), Type::Reg(registry))
            if let Some(name) = context.object_name(*registry, oid as u32) =>
        {
            out.push_str(&name)
        }
        _ => super::write_datum(datum, ty, context, out),
    }
}

/// The value of a `"char"`: nothing for 0, and an octal escape beyond ASCII.
pub fn char_of_byte(byte: u8, arena: &Arena) -> &str {
    match byte {
        0 => "",
        1..0x80 => arena.alloc_str(char::from(byte).encode_utf8(&mut [0; 4])),
        _ => arena.alloc_str(&format!("\\{byte:03o}")),
    }
}

/// The byte that `text` stands for as a `"char"`.
pub fn byte_of_char(text: &str) -> u8 {
    match *text.as_bytes() {
        [b'\\', a @ b'0'..=b'7', b @ b'0'..=b'7', c @ b'0'..=b'7'] => {
            (a - b'0') << 6 | (b - b'0') << 3 | (c - b'0')
        }
        [first, ..] => first,
        [] => 0,
    }
}

/// The value of an `int2vector` or `oidvector`: an array that starts at 0.
pub fn vector<'a>(elements: &[Datum<'_>], arena: &'a Arena) -> Result<Array<'a>> {
    let length = i32::try_from(elements.len()).map_err(|_| Array::too_large())?;
    Array::new(arena, &[Dimension { lower: 0, length }], elements.iter().copied())
}

pub(crate) fn parse_vector<'a>(text: &'a str, ty: &Type, arena: &'a Arena) -> Result<Array<'a>> {
    check_size(text.len() * size_of::<Datum<'_>>())?;
    let words = text.split(is_space).filter(|word| !word.is_empty());
    let element = |word| parse_text(word, super::element_type(ty), &TimeZone::UTC, arena);
    vector(&words.map(element).collect::<Result<Vec<_>>>()?, arena)
}

pub(super) fn write_vector(vector: Array<'_>, out: &mut String) -> Result<()> {
    for (index, element) in vector.elements().enumerate() {
        out.push_str(if index > 0 { " " } else { "" });
        write_text(element, &Type::Int8, &TimeZone::UTC, out)?;
    }
    Ok(())
}

/// Checks the form `grantee=privileges/grantor`.
pub(crate) fn parse_acl_item(text: &str) -> Result<&str> {
    let privileges = text.split_once('=').and_then(|(_, rest)| rest.split_once('/'));
    match privileges {
        Some((letters, _)) if letters.chars().all(|c| "arwdDxtXUCTcsA*".contains(c)) => Ok(text),
        _ => Err(invalid_syntax(&Type::AclItem, text)),
    }
}

/// The server trusts a stored expression, so no client may make one.
pub(crate) fn refuse_node_tree<T>() -> Result<T> {
    bail!(FEATURE_NOT_SUPPORTED, "cannot accept a value of type pg_node_tree")
}
