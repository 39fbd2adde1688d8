//! Telling whether bytes from outside the process are a packed row. Decoding trusts them afterwards.

use super::packing;
use crate::{Array, Datum, Dimension, RowRef};

/// What a run of packed datums stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Columns,
    Array,
    JsonValue,
    JsonElements,
    JsonMembers,
}

impl<'a> RowRef<'a> {
    /// Views bytes of any origin. `None` unless they can be decoded, down to the innermost value.
    pub fn checked(bytes: &'a [u8]) -> Option<RowRef<'a>> {
        // Values nest as deep as the sender likes, so this keeps a stack of its own.
        let (mut next, mut inner) = (Some((Contents::Columns, bytes)), Vec::new());
        while let Some((contents, bytes)) = next {
            check_level(contents, bytes, &mut inner)?;
            next = inner.pop();
        }
        Some(RowRef::from_bytes(bytes))
    }
}

fn check_level<'a>(
    contents: Contents,
    mut bytes: &'a [u8],
    inner: &mut Vec<(Contents, &'a [u8])>,
) -> Option<()> {
    let expected = match contents {
        Contents::Array => Some(count_elements(&mut bytes)?),
        Contents::JsonValue => Some(1),
        Contents::Columns | Contents::JsonElements | Contents::JsonMembers => None,
    };
    let mut count = 0;
    while !bytes.is_empty() {
        let datum = packing::read_checked(&mut bytes)?;
        let is_key = contents == Contents::JsonMembers && count % 2 == 0;
        count += 1;
        let nested = match (contents, datum) {
            (_, Datum::Text(_)) => continue,
            _ if is_key => return None,
            (Contents::Columns | Contents::Array, Datum::Record(row) | Datum::Parts(row)) => {
                (Contents::Columns, row.0)
            }
            (Contents::Columns | Contents::Array, Datum::Array(it)) => (Contents::Array, it.0.0),
            (Contents::Columns | Contents::Array, Datum::Jsonb(it)) => {
                (Contents::JsonValue, it.0.0)
            }
            (Contents::Columns | Contents::Array, _) => continue,
            (_, Datum::Null | Datum::Bool(_) | Datum::Numeric(_)) => continue,
            (_, Datum::Record(row)) => (Contents::JsonElements, row.0),
            (_, Datum::Bytes(members)) => (Contents::JsonMembers, members),
            _ => return None,
        };
        inner.push(nested);
    }
    let lacks_value = contents == Contents::JsonMembers && count % 2 == 1;
    (!lacks_value && expected.is_none_or(|expected| expected == count)).then_some(())
}

/// Takes an array's header, and returns how many elements it announces.
fn count_elements(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = || match packing::read_checked(bytes)? {
        Datum::Int(number) => i32::try_from(number).ok(),
        _ => None,
    };
    let rank = usize::try_from(number()?).ok().filter(|rank| *rank <= Array::MAX_DIMENSIONS)?;
    let dimensions = (0..rank).map(|_| Some(Dimension { lower: number()?, length: number()? }));
    Array::check(&dimensions.collect::<Option<crate::Dimensions>>()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arena, Jsonb, Row};

    /// Decodes all, and checks each text on its own.
    fn walk(datum: Datum<'_>) {
        fn walk_json(json: Jsonb<'_>) {
            match json.value() {
                crate::jsonb::Value::String(text) => walk(Datum::Text(text)),
                crate::jsonb::Value::Array(elements) => elements.for_each(walk_json),
                crate::jsonb::Value::Object(members) => members.for_each(|(key, value)| {
                    walk(Datum::Text(key));
                    walk_json(value)
                }),
                _ => {}
            }
        }
        match datum {
            Datum::Text(text) | Datum::Bpchar(text) | Datum::Citext(text) => {
                assert!(str::from_utf8(std::hint::black_box(text.as_bytes())).is_ok())
            }
            Datum::Record(fields) | Datum::Parts(fields) => fields.iter().for_each(walk),
            Datum::Array(array) => {
                assert_eq!(array.elements().inspect(|it| walk(*it)).count(), array.len())
            }
            Datum::Jsonb(json) => walk_json(json),
            _ => {}
        }
    }

    #[test]
    fn a_damaged_row_is_refused_or_decodes_whole() {
        let (arena, long) = (&Arena::new(), "é".repeat(70));
        let text = Jsonb::string(arena, "ü");
        let json = Jsonb::object(arena, [("ä", Jsonb::array(arena, [text, Jsonb::null(arena)]))]);
        let row = Row::pack([
            Datum::Int(-300),
            Datum::Text(&long),
            Datum::Bpchar("ö"),
            Datum::Citext("Ö"),
            Datum::parts(arena, [Datum::Text("é"), Datum::Int(7)]),
            Datum::Enum(crate::EnumValue("\x01\0\0\0ß".as_bytes())),
            Datum::Bytes(b"\xff"),
            Datum::Array(Array::list(arena, [Datum::Jsonb(json), Datum::Null])),
            Datum::Array(Array::list(arena, [])),
            Datum::Record(RowRef::pack_in(arena, [Datum::Text("ñ"), Datum::Float(0.5)])),
        ]);
        assert!(RowRef::checked(row.bytes()).is_some());
        let mut refused = 0;
        for at in 0..row.bytes().len() {
            let mut bytes = row.bytes().to_vec();
            RowRef::checked(&bytes[..at]).inspect(|row| row.iter().for_each(walk));
            for byte in 0..=u8::MAX {
                bytes[at] = byte;
                match RowRef::checked(&bytes) {
                    Some(row) => row.iter().for_each(walk),
                    None => refused += 1,
                }
            }
        }
        assert!(refused > 100 * row.bytes().len(), "{refused}");
        assert!(RowRef::checked(&[&[0x10][..], &[0xff; 20], &[0]].concat()).is_none());
    }
}
