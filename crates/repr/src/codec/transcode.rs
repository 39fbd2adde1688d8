//! The binary forms of values in a client's encoding.

use super::{element_type, field_type};
use crate::{DatumKind, Error, Result, Type, error};

type Conversion<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>>;

/// Converts the text within a binary value.
pub fn transcode_binary(bytes: &[u8], ty: &Type, convert: Conversion<'_>) -> Result<Vec<u8>> {
    let mut rest = bytes;
    let mut out = Vec::new();
    let mut copy = |count: usize, rest: &mut &[u8]| -> Result<i32> {
        let taken = take(rest, count)?;
        out.extend_from_slice(taken);
        Ok(taken.first_chunk().map_or(0, |word| i32::from_be_bytes(*word)))
    };
    match ty.datum_kind() {
        _ if matches!(ty, Type::Bit | Type::VarBit | Type::Char) => return Ok(bytes.to_vec()),
        // The version in front of some is an ASCII byte.
        DatumKind::Text
        | DatumKind::Bpchar
        | DatumKind::Citext
        | DatumKind::Enum
        | DatumKind::Jsonb => {
            return convert(bytes);
        }
        DatumKind::Array => {
            let dimensions = usize::try_from(copy(12, &mut rest)?).map_err(|_| malformed())?;
            copy(8 * dimensions, &mut rest)?;
            while !rest.is_empty() {
                transcode_part(&mut rest, element_type(ty), convert, &mut out)?;
            }
        }
        DatumKind::Record => {
            for index in 0..copy(4, &mut rest)? {
                out.extend_from_slice(take(&mut rest, 4)?);
                transcode_part(&mut rest, field_type(ty, index as usize), convert, &mut out)?;
            }
            out.extend_from_slice(rest);
        }
        _ if matches!(ty, Type::TsVector | Type::TsQuery | Type::Hstore | Type::Ltree) => {
            return Err(Error::unsupported(format_args!("a binary {ty} in this client encoding")));
        }
        _ => return Ok(bytes.to_vec()),
    }
    Ok(out)
}

fn transcode_part(
    rest: &mut &[u8],
    ty: &Type,
    convert: Conversion<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let header = take(rest, 4)?;
    let length = header.first_chunk().and_then(|it| usize::try_from(i32::from_be_bytes(*it)).ok());
    let Some(length) = length else {
        out.extend_from_slice(header);
        return Ok(());
    };
    let part = transcode_binary(take(rest, length)?, ty, convert)?;
    out.extend((part.len() as i32).to_be_bytes().into_iter().chain(part));
    Ok(())
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    rest.split_off(..count).ok_or_else(malformed)
}

fn malformed() -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}
