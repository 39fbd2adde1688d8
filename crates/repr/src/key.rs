//! Keys whose bytes sort as their datums do. This is a stored format.

use crate::Datum;

/// Appends `datum`. Equal datums give equal bytes, and no encoding is a prefix of another.
pub fn push(_key: &mut Vec<u8>, _datum: Datum<'_>) {
    todo!()
}
