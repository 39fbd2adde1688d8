//! `pg_lsn`, a place in the stream of commits. That of a commit is its time.

use crate::{Arena, Datum, Result, error};

pub fn parse(text: &str) -> Option<u64> {
    let half = |digits: &str| {
        let is_plain = digits.len() <= 8 && digits.bytes().all(|it| it.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_plain)
    };
    let (high, low) = text.split_once('/')?;
    Some(half(high)? << 32 | half(low)?)
}

pub fn text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

pub fn pack(lsn: u64, arena: &Arena) -> &[u8] {
    arena.alloc_slice_copy(&lsn.to_be_bytes())
}

pub fn unpack(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub(crate) fn input<'a>(text: &str, arena: &'a Arena) -> Result<Datum<'a>> {
    let invalid =
        || error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type pg_lsn: \"{text}\"");
    parse(text).map(|lsn| Datum::Bytes(pack(lsn, arena))).ok_or_else(invalid)
}

pub(crate) fn output(datum: Datum<'_>, out: &mut String) {
    if let Datum::Bytes(bytes) = datum {
        out.push_str(&text(unpack(bytes)));
    }
}
