//! Parquet has no durations. Arrow writes them as bare integers, and keeps their units in a schema
//! of its own: a FlatBuffer, by Arrow's `Message.fbs` and `Schema.fbs`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::file::metadata::FileMetaData;

const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_TYPE_TAG: usize = 2;
const FIELD_TYPE: usize = 3;
const FIELD_CHILDREN: usize = 5;
const DURATION_TAG: u8 = 18;
const DURATION_UNIT: usize = 0;
/// By the number of the unit. The second is the default.
const NANOS_PER_UNIT: [i64; 4] = [1_000_000_000, 1_000_000, 1000, 1];

#[derive(Clone, Copy)]
struct Place<'a> {
    buffer: &'a [u8],
    at: usize,
}

impl<'a> Place<'a> {
    fn bytes<const N: usize>(self) -> Option<[u8; N]> {
        self.buffer.get(self.at..)?.first_chunk().copied()
    }

    fn plus(self, distance: usize) -> Place<'a> {
        Place { at: self.at.saturating_add(distance), ..self }
    }

    /// What the offset here points to.
    fn follow(self) -> Option<Place<'a>> {
        Some(self.plus(u32::from_le_bytes(self.bytes()?) as usize))
    }

    /// Of the table that starts here, unless it has its default.
    fn field(self, number: usize) -> Option<Place<'a>> {
        let at = self.at.checked_add_signed(-(i32::from_le_bytes(self.bytes()?) as isize))?;
        let entry = |nth| Place { at, ..self }.plus(2 * nth).bytes().map(u16::from_le_bytes);
        let is_listed = 2 * (number + 2) < usize::from(entry(0)?);
        entry(number + 2).filter(|it| is_listed && *it > 0).map(|it| self.plus(it.into()))
    }

    /// The tables in a field of this one, the last first.
    fn tables(self, number: usize) -> Option<Vec<Place<'a>>> {
        let Some(field) = self.field(number) else { return Some(Vec::new()) };
        let vector = field.follow()?;
        let length = u32::from_le_bytes(vector.bytes()?) as usize;
        (1..=length).rev().map(|nth| vector.plus(4 * nth).follow()).collect()
    }
}

/// For each leaf of the file's schema: the nanoseconds of its unit, if it is a duration.
pub fn duration_units(file: &FileMetaData) -> Option<Vec<Option<i64>>> {
    let entry = file.key_value_metadata()?.iter().find(|it| it.key == "ARROW:schema")?;
    let framed = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
    let buffer = framed.strip_prefix(&[0xff; 4]).unwrap_or(&framed).get(4..)?;
    let schema = Place { buffer, at: 0 }.follow()?.field(MESSAGE_HEADER)?.follow()?;
    let (mut pending, mut units) = (schema.tables(SCHEMA_FIELDS)?, Vec::new());
    // In a damaged one, fields may share their children.
    let mut room = buffer.len();
    while let Some(field) = pending.pop() {
        let children = field.tables(FIELD_CHILDREN)?;
        room = room.checked_sub(children.len())?;
        if !children.is_empty() {
            pending.extend(children);
        } else if field.field(FIELD_TYPE_TAG)?.bytes()? == [DURATION_TAG] {
            let unit = field.field(FIELD_TYPE)?.follow()?.field(DURATION_UNIT);
            let unit = unit.map_or(Some(1), |it| it.bytes().map(u16::from_le_bytes))?;
            units.push(Some(*NANOS_PER_UNIT.get(usize::from(unit))?));
        } else {
            units.push(None);
        }
    }
    (units.len() == file.schema_descr().num_columns()).then_some(units)
}
