//! Bit strings. They are held as their text, which sorts as they do.

use super::Reader;
use crate::{Arena, Datum, Result, Type, bail, check_size};

pub(crate) fn parse<'a>(text: &'a str, arena: &'a Arena) -> Result<Datum<'a>> {
    if let Some(digits) = text.strip_prefix(['x', 'X']) {
        check_size(4 * digits.len())?;
        let nibble = |c: char| match c.to_digit(16) {
            Some(value) => Ok(format!("{value:04b}")),
            None => bail!(INVALID_TEXT_REPRESENTATION, "\"{c}\" is not a valid hexadecimal digit"),
        };
        return Ok(Datum::Text(
            arena.alloc_str(&digits.chars().map(nibble).collect::<Result<String>>()?),
        ));
    }
    let bits = text.strip_prefix(['b', 'B']).unwrap_or(text);
    match bits.chars().find(|c| !matches!(c, '0' | '1')) {
        Some(c) => bail!(INVALID_TEXT_REPRESENTATION, "\"{c}\" is not a valid binary digit"),
        None => Ok(Datum::Text(bits)),
    }
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    _: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let (length, bytes) = (reader.int4()? as usize, reader.rest());
    if length.div_ceil(8) != bytes.len() {
        bail!(INVALID_BINARY_REPRESENTATION, "invalid length in external bit string");
    }
    check_size(length)?;
    let bit = |at: usize| char::from(b'0' + (bytes[at / 8] >> (7 - at % 8) & 1));
    Ok(Datum::Text(arena.alloc_str(&String::from_iter((0..length).map(bit)))))
}

pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
    let Datum::Text(bits) = datum else { return };
    out.extend((bits.len() as i32).to_be_bytes());
    out.extend(
        bits.as_bytes()
            .chunks(8)
            .map(|bits| bits.iter().fold(0, |all, bit| all << 1 | bit & 1) << (8 - bits.len())),
    );
}

/// Only an `explicit` cast cuts or pads.
pub(super) fn fit<'a>(
    bits: &'a str,
    ty: &Type,
    length: usize,
    explicit: bool,
    arena: &'a Arena,
) -> Result<&'a str> {
    match (bits.get(..length), ty) {
        (Some(kept), _) if explicit || kept.len() == bits.len() => Ok(kept),
        (None, Type::VarBit) => Ok(bits),
        (None, _) if explicit => {
            Ok(arena.alloc_str(&(bits.to_owned() + &"0".repeat(length - bits.len()))))
        }
        (_, Type::VarBit) => bail!(
            STRING_DATA_RIGHT_TRUNCATION,
            "bit string too long for type bit varying({length})"
        ),
        _ => bail!(
            STRING_DATA_LENGTH_MISMATCH,
            "bit string length {} does not match type bit({length})",
            bits.len()
        ),
    }
}
