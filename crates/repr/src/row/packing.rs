//! The bytes of one datum: a tag, a LEB128 length if the tag does not imply it, and a payload.
//! Numbers are little-endian. Each datum has exactly one packing.

use smallvec::SmallVec;

use crate::{Array, Datum, EnumValue, Interval, Jsonb, PackedNumeric, RowRef};

type Buffer = SmallVec<[u8; 24]>;

pub(super) const NULL: u8 = 0x00;
const FALSE: u8 = 0x01;
const TRUE: u8 = 0x02;
const FLOAT: u8 = 0x03;
const DATE: u8 = 0x04;
const TIME: u8 = 0x05;
const TIMESTAMP: u8 = 0x06;
const INTERVAL: u8 = 0x07;
const UUID: u8 = 0x08;
const CITEXT: u8 = 0x09;
const PARTS: u8 = 0x0a;
/// No datum starts with it, so storage can mark the end of a row with it.
pub const END_OF_ROW: u8 = 0x0f;
const TEXT: u8 = 0x10;
const BPCHAR: u8 = 0x11;
const BYTES: u8 = 0x12;
const NUMERIC: u8 = 0x13;
const JSONB: u8 = 0x14;
const ARRAY: u8 = 0x15;
const RECORD: u8 = 0x16;
const ENUM: u8 = 0x17;
/// Plus the number of bytes, less one.
const INT: u8 = 0x18;
/// Plus the number of bytes.
const SHORT_NUMERIC: u8 = 0x20;
/// Plus the value.
const TINY_INT: u8 = 0x40;
/// Plus the number of bytes.
const SHORT_TEXT: u8 = 0x80;

const LENGTH_FOLLOWS: u8 = u8::MAX;
const MAX_LENGTH_BYTES: usize = 5;

const PAYLOAD_LENGTHS: [u8; 256] = {
    let mut lengths = [0; 256];
    let mut index = 0;
    while index < lengths.len() {
        let tag = index as u8;
        lengths[index] = match tag {
            DATE => 4,
            FLOAT | TIME | TIMESTAMP => 8,
            INTERVAL | UUID => 16,
            CITEXT | PARTS | TEXT..INT => LENGTH_FOLLOWS,
            INT..SHORT_NUMERIC => tag - INT + 1,
            SHORT_NUMERIC..TINY_INT => tag - SHORT_NUMERIC,
            SHORT_TEXT.. => tag - SHORT_TEXT,
            _ => 0,
        };
        index += 1;
    }
    lengths
};

#[inline]
pub(super) fn write(out: &mut Buffer, datum: Datum<'_>) {
    match datum {
        Datum::Null => out.push(NULL),
        Datum::Bool(value) => out.push(if value { TRUE } else { FALSE }),
        Datum::Int(value @ 0..64) => out.push(TINY_INT + value as u8),
        Datum::Int(value) => {
            let length = (72 - (value ^ (value >> 63)).leading_zeros() as usize) / 8;
            write_fixed(out, INT + length as u8 - 1, &value.to_le_bytes()[..length]);
        }
        Datum::Text(text) if text.len() < 128 => {
            write_fixed(out, SHORT_TEXT + text.len() as u8, text.as_bytes());
        }
        Datum::Numeric(PackedNumeric(bytes)) if bytes.len() < 32 => {
            write_fixed(out, SHORT_NUMERIC + bytes.len() as u8, bytes);
        }
        Datum::Float(value) => write_fixed(out, FLOAT, &value.to_le_bytes()),
        Datum::Date(days) => write_fixed(out, DATE, &days.to_le_bytes()),
        Datum::Time(micros) => write_fixed(out, TIME, &micros.to_le_bytes()),
        Datum::Timestamp(micros) => write_fixed(out, TIMESTAMP, &micros.to_le_bytes()),
        Datum::Interval(Interval { months, days, micros }) => {
            write_fixed(out, INTERVAL, &months.to_le_bytes());
            out.extend_from_slice(&days.to_le_bytes());
            out.extend_from_slice(&micros.to_le_bytes());
        }
        Datum::Uuid(bytes) => write_fixed(out, UUID, &bytes),
        Datum::Text(text) => write_sized(out, TEXT, text.as_bytes()),
        Datum::Bpchar(text) => write_sized(out, BPCHAR, text.as_bytes()),
        Datum::Citext(text) => write_sized(out, CITEXT, text.as_bytes()),
        Datum::Bytes(bytes) => write_sized(out, BYTES, bytes),
        Datum::Numeric(PackedNumeric(bytes)) => write_sized(out, NUMERIC, bytes),
        Datum::Jsonb(Jsonb(row)) => write_sized(out, JSONB, row.bytes()),
        Datum::Array(Array(row)) => write_sized(out, ARRAY, row.bytes()),
        Datum::Record(row) => write_sized(out, RECORD, row.bytes()),
        Datum::Parts(row) => write_sized(out, PARTS, row.bytes()),
        Datum::Enum(EnumValue(bytes)) => write_sized(out, ENUM, bytes),
    }
}

#[inline]
fn write_fixed(out: &mut Buffer, tag: u8, payload: &[u8]) {
    out.push(tag);
    out.extend_from_slice(payload);
}

fn write_sized(out: &mut Buffer, tag: u8, payload: &[u8]) {
    out.push(tag);
    let mut length = payload.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    write_fixed(out, length as u8, payload);
}

/// Where the payload of the first datum starts and ends.
#[inline]
fn payload_range(tag: u8, bytes: &[u8]) -> (usize, usize) {
    let length = PAYLOAD_LENGTHS[usize::from(tag)];
    if length != LENGTH_FOLLOWS {
        return (1, 1 + usize::from(length));
    }
    let (mut start, mut length) = (1, 0);
    loop {
        let byte = bytes[start];
        length |= usize::from(byte & 0x7f) << (7 * (start - 1));
        start += 1;
        if byte < 0x80 {
            return (start, start + length);
        }
    }
}

/// How many bytes the first datum takes.
#[inline]
pub(super) fn size(bytes: &[u8]) -> Option<usize> {
    Some(payload_range(*bytes.first()?, bytes).1)
}

#[inline]
pub(super) fn read<'a>(bytes: &mut &'a [u8]) -> Option<Datum<'a>> {
    let all = *bytes;
    let tag = *all.first()?;
    let (start, end) = payload_range(tag, all);
    let payload = &all[start..end];
    *bytes = &all[end..];
    Some(match tag {
        SHORT_TEXT.. | TEXT => Datum::Text(text(payload)),
        TINY_INT..SHORT_TEXT => Datum::Int(i64::from(tag - TINY_INT)),
        INT..SHORT_NUMERIC => Datum::Int(read_signed(payload)),
        SHORT_NUMERIC..TINY_INT | NUMERIC => Datum::Numeric(PackedNumeric(payload)),
        NULL => Datum::Null,
        FALSE => Datum::Bool(false),
        TRUE => Datum::Bool(true),
        FLOAT => Datum::Float(f64::from_le_bytes(first(payload))),
        DATE => Datum::Date(i32::from_le_bytes(first(payload))),
        TIME => Datum::Time(i64::from_le_bytes(first(payload))),
        TIMESTAMP => Datum::Timestamp(i64::from_le_bytes(first(payload))),
        _ => read_uncommon(tag, payload),
    })
}

/// As [`read`], for bytes that may be anything. It leaves the values inside the datum unchecked.
pub(super) fn read_checked<'a>(bytes: &mut &'a [u8]) -> Option<Datum<'a>> {
    let (tag, rest) = bytes.split_first()?;
    if PAYLOAD_LENGTHS[usize::from(*tag)] == LENGTH_FOLLOWS {
        rest.iter().take(MAX_LENGTH_BYTES).find(|byte| **byte < 0x80)?;
    }
    let (start, end) = payload_range(*tag, bytes);
    let payload = bytes.get(start..end)?;
    let text = match *tag {
        SHORT_TEXT.. | TEXT | BPCHAR | CITEXT => payload,
        ENUM => payload.get(4..)?,
        NULL..=UUID | PARTS | BYTES..SHORT_TEXT => return read(bytes),
        _ => return None,
    };
    str::from_utf8(text).ok().and_then(|_| read(bytes))
}

fn read_uncommon(tag: u8, payload: &[u8]) -> Datum<'_> {
    match tag {
        INTERVAL => Datum::Interval(Interval {
            months: i32::from_le_bytes(first(payload)),
            days: i32::from_le_bytes(first(&payload[4..])),
            micros: i64::from_le_bytes(first(&payload[8..])),
        }),
        UUID => Datum::Uuid(first(payload)),
        BPCHAR => Datum::Bpchar(text(payload)),
        CITEXT => Datum::Citext(text(payload)),
        BYTES => Datum::Bytes(payload),
        JSONB => Datum::Jsonb(Jsonb(RowRef::from_bytes(payload))),
        ARRAY => Datum::Array(Array(RowRef::from_bytes(payload))),
        RECORD => Datum::Record(RowRef::from_bytes(payload)),
        PARTS => Datum::Parts(RowRef::from_bytes(payload)),
        ENUM => Datum::Enum(EnumValue(payload)),
        _ => panic!("corrupt row: unknown tag {tag:#04x}"),
    }
}

/// Reads up to eight bytes of two's complement.
#[inline]
pub(crate) fn read_signed(bytes: &[u8]) -> i64 {
    // Two loads that overlap cover each range of lengths without a loop.
    let length = bytes.len();
    match length {
        0 => 0,
        1 => i64::from(bytes[0] as i8),
        2..4 => {
            let high = i64::from(i16::from_le_bytes(first(&bytes[length - 2..])));
            high << (8 * (length - 2)) | i64::from(bytes[0])
        }
        _ => {
            let high = i64::from(i32::from_le_bytes(first(&bytes[length - 4..])));
            high << (8 * (length - 4)) | i64::from(u32::from_le_bytes(first(bytes)))
        }
    }
}

#[inline]
fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("the tag implies the payload's length")
}

#[inline]
#[allow(unsafe_code)]
fn text(payload: &[u8]) -> &str {
    // SAFETY: `write` puts only the bytes of a `str` behind a text tag, and rows that leave memory
    // come back from storage that checksums them, or through `RowRef::checked`. Validating again
    // would dominate every scan.
    unsafe { std::str::from_utf8_unchecked(payload) }
}
