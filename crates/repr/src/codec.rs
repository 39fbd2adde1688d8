//! PostgreSQL's text and binary forms of values. NULL has neither; callers handle it.

pub(crate) mod array;
mod binary;
pub(crate) mod bits;
pub(crate) mod catalog;
pub(crate) mod float;
mod modifier;
pub(crate) mod record;
mod styles;
pub(crate) mod text;
mod transcode;

pub(crate) use self::binary::{Reader, send_datum};
pub use self::binary::{parse_binary, write_binary};
pub use self::catalog::{TextContext, TextSettings, byte_of_char, char_of_byte, vector};
pub(crate) use self::float::split_number;
pub use self::float::{parse_float4, parse_float8, write_float, write_float4};
pub use self::modifier::{apply_typmod, parse_modified};
pub use self::styles::Styles;
pub use self::text::{parse_bool, parse_bytea, parse_text, truncate_name, write_text};
pub(crate) use self::text::{write_datum, write_scalar};
pub use self::transcode::transcode_binary;
use crate::{Error, Result, Type, error};

/// Checks that a client's bytes are UTF-8 without NUL.
#[inline]
#[allow(unsafe_code)]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    if bytes.iter().fold(true, |is_plain, byte| is_plain & (1..0x80).contains(byte)) {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { std::str::from_utf8_unchecked(bytes) });
    }
    validate_utf8(bytes)
}

fn validate_utf8(bytes: &[u8]) -> Result<&str> {
    let nul = memchr::memchr(0, bytes);
    let bad = match (std::str::from_utf8(&bytes[..nul.unwrap_or(bytes.len())]), nul) {
        (Ok(text), None) => return Ok(text),
        (Ok(_), Some(nul)) => &bytes[nul..],
        (Err(error), _) => &bytes[error.valid_up_to()..],
    };
    let length = match bad[0].leading_ones() {
        length @ 2..=4 => length as usize,
        _ => 1,
    };
    let shown: Vec<_> = bad.iter().take(length).map(|byte| format!("{byte:#04x}")).collect();
    let shown = shown.join(" ");
    Err(error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {shown}"))
}

/// Whether C's `isspace` holds.
pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

/// Drops the white space that input functions allow around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub(crate) fn invalid_syntax(ty: &Type, text: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

/// The type of an array's elements. Datums describe enough of themselves to do without one.
pub(crate) fn element_type(ty: &Type) -> &Type {
    ty.element().unwrap_or(&Type::Unknown)
}

/// The type of a record's field, with the same fallback as [`element_type`].
pub(crate) fn field_type(ty: &Type, index: usize) -> &Type {
    ty.fields().get(index).map_or(&Type::Unknown, |field| &field.ty)
}
