//! `tid`, the address of a row: a block and an offset.
//!
//! Rows have no place but their key. A small number is spread over both parts. Any other key is kept
//! whole, and its text is a block with three digits for each of its bytes.

use crate::RowRef;
use std::fmt::Write;

use crate::codec::{Reader, invalid_syntax, trim};
use crate::{Arena, Datum, Result, Type, key};

const OFFSETS: i64 = u16::MAX as i64;
/// The fewest digits of a block that is a key.
const KEY_DIGITS: usize = 11;
const KEY_MARK: &str = "1000000000";

pub fn of_key<'a>(parts: &[Datum<'_>], arena: &'a Arena) -> RowRef<'a> {
    if let [Datum::Int(number @ 0..)] = *parts
        && number / OFFSETS < u32::MAX.into()
    {
        return RowRef::pack_in(
            arena,
            [Datum::Int(number / OFFSETS), Datum::Int(number % OFFSETS + 1)],
        );
    }
    let mut bytes = Vec::new();
    parts.iter().for_each(|part| key::push(&mut bytes, *part));

    RowRef::pack_in(arena, [Datum::Bytes(&bytes)])
}

pub(crate) fn parse<'a>(text: &str, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    let read = || {
        let (block, offset) = trim(text).strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
        let (block, offset) = (trim(block), trim(offset).parse::<u16>().ok()?);
        let Some(digits) = block.strip_prefix(KEY_MARK).filter(|_| block.len() >= KEY_DIGITS)
        else {
            let block =
                block.parse::<u32>().ok().or(block.parse::<i32>().ok().map(|it| it as u32))?;
            return Some(Datum::parts(
                arena,
                [Datum::Int(block.into()), Datum::Int(offset.into())],
            ));
        };
        let bytes = digits.as_bytes().chunks(3).map(|byte| str::from_utf8(byte).ok()?.parse().ok());
        Some(Datum::parts(arena, [Datum::Bytes(&bytes.collect::<Option<Vec<u8>>>()?)]))
    };
    read().ok_or_else(|| invalid_syntax(ty, text))
}

pub(crate) fn write(datum: Datum<'_>, out: &mut String) {
    match Vec::from_iter(datum.as_parts().into_iter().flatten())[..] {
        [Datum::Int(block), Datum::Int(offset)] => _ = write!(out, "({block},{offset})"),
        [Datum::Bytes(bytes)] => {
            _ = write!(out, "({KEY_MARK}");
            bytes.iter().for_each(|byte| _ = write!(out, "{byte:03}"));
            out.push_str(",1)");
        }
        _ => {}
    }
}

/// A key follows the last address, which no row has.
pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
    match Vec::from_iter(datum.as_parts().into_iter().flatten())[..] {
        [Datum::Int(block), Datum::Int(offset)] => {
            out.extend(&(block << 16 | offset).to_be_bytes()[2..])
        }
        [Datum::Bytes(bytes)] => out.extend([0xff; 6].iter().chain(bytes)),
        _ => {}
    }
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    _: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let (block, offset) = (u32::from_be_bytes(reader.take()?), u16::from_be_bytes(reader.take()?));
    Ok(match reader.rest() {
        [] => Datum::parts(arena, [Datum::Int(block.into()), Datum::Int(offset.into())]),
        key => Datum::parts(arena, [Datum::Bytes(key)]),
    })
}
