//! PostgreSQL's text and binary forms of values. NULL has neither; callers handle it.

use crate::{Arena, Datum, Result, TimeZone, Type};

pub fn parse_text<'a>(
    _text: &'a str,
    _ty: &Type,
    _zone: &TimeZone,
    _arena: &'a Arena,
) -> Result<Datum<'a>> {
    todo!()
}

pub fn write_text(_datum: Datum<'_>, _ty: &Type, _zone: &TimeZone, _out: &mut String) {
    todo!()
}

pub fn parse_binary<'a>(_bytes: &'a [u8], _ty: &Type, _arena: &'a Arena) -> Result<Datum<'a>> {
    todo!()
}

pub fn write_binary(_datum: Datum<'_>, _ty: &Type, _out: &mut Vec<u8>) {
    todo!()
}

/// Checks that a client's bytes are UTF-8 without NUL.
pub fn utf8(_bytes: &[u8]) -> Result<&str> {
    todo!()
}

/// Rounds, pads or refuses `datum` as the modifier says. An `explicit` cast truncates strings.
pub fn apply_typmod<'a>(
    _datum: Datum<'a>,
    _ty: &Type,
    _typmod: i32,
    _explicit: bool,
    _arena: &'a Arena,
) -> Result<Datum<'a>> {
    todo!()
}

/// Whether C's `isspace` holds.
pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

/// Drops the white space that input functions allow around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}
