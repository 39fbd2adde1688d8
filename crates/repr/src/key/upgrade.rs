//! Keys of storage format 1, where an enum was its place alone and left no room for a fraction.

use super::END;

const FORMER_ENUM: u8 = 0x3d;
const ENUM: u8 = 0x3e;
const JSON_STRING: u8 = 2;
const JSON_NUMBER: u8 = 3;
const JSON_BOOL: u8 = 4;
const JSON_ARRAY: u8 = 5;
const JSON_OBJECT: u8 = 6;

/// The present form of a run of datums. `None` if it has that already, or is no such run.
pub fn upgraded(key: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut upgraded) = (key, Vec::new());
    while let Some(&first) = rest.first() {
        let start = rest;
        skip_item(&mut rest)?;
        let item = &start[..start.len() - rest.len()];
        match first {
            FORMER_ENUM => upgraded.extend([&[ENUM], &item[1..], &[END]].concat()),
            _ => upgraded.extend(item),
        }
    }
    (upgraded != key).then_some(upgraded)
}

/// It goes by `Datum::rank`. Arrays and records are passed over item by item.
fn skip_item(key: &mut &[u8]) -> Option<()> {
    if let 0x17..=0x28 = key.first()? {
        return take_int(key, 0).map(drop);
    }
    let length = match *key.split_off_first()? {
        0x01 => 1,
        0x30 => 8,
        0x31 => return skip_numeric(key),
        0x32..=0x34 => return skip_past(key, END),
        0x35..=0x37 | FORMER_ENUM => return take_int(key, 0).map(drop),
        0x38 | 0x39 => 16,
        0x3a => return skip_jsonb(key),
        ENUM => return take_int(key, 0).and_then(|_| skip_past(key, END)),
        _ => 0,
    };
    key.split_off(..length).map(drop)
}

/// Returns it if it is not negative. Each byte has been XORed with `mask`.
fn take_int(key: &mut &[u8], mask: u8) -> Option<u64> {
    let first = key.split_off_first()? ^ mask;
    let length = if first < 0x20 { 0x1f - first } else { first - 0x20 };
    let bytes = key.split_off(..usize::from(length))?;
    Some(bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

fn skip_past(key: &mut &[u8], end: u8) -> Option<()> {
    key.split_off(..=memchr::memchr(end, key)?).map(drop)
}

fn skip_numeric(key: &mut &[u8]) -> Option<()> {
    let mask = match key.split_off_first()? {
        2 => 0xff,
        4 => 0,
        _ => return Some(()),
    };
    take_int(key, mask).and_then(|_| skip_past(key, END ^ mask))
}

fn skip_jsonb(key: &mut &[u8]) -> Option<()> {
    let rank = *key.split_off_first()?;
    match rank {
        JSON_STRING => skip_past(key, END),
        JSON_NUMBER => skip_numeric(key),
        JSON_BOOL => key.split_off_first().map(drop),
        JSON_ARRAY | JSON_OBJECT => (0..take_int(key, 0)?).try_for_each(|_| {
            if rank == JSON_OBJECT {
                skip_past(key, END)?;
            }
            crate::stack::descend(|| skip_jsonb(key))
        }),
        _ => Some(()),
    }
}
