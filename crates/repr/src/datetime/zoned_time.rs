//! `time with time zone`.

use super::output::write_offset;
use super::{SECOND, Style, write_time};
use crate::codec::Reader;
use crate::{Arena, Datum, Result, Type, bail};

const MAX_OFFSET: i64 = 16 * 3600 - 1;

#[derive(Clone, Copy, Debug)]
pub struct ZonedTime {
    pub time: i64,
    /// Seconds east of Greenwich.
    pub offset: i64,
}

impl ZonedTime {
    pub fn in_utc(self) -> i64 {
        self.time - self.offset * SECOND
    }

    /// The time in UTC and the seconds west, which is their order. This is a stored format.
    pub fn pack(self, arena: &Arena) -> Datum<'_> {
        Datum::parts(arena, [Datum::Int(self.in_utc()), Datum::Int(-self.offset)])
    }

    pub fn unpack(datum: Datum<'_>) -> Option<ZonedTime> {
        let mut parts = datum.as_parts()?;
        let (Datum::Int(utc), Datum::Int(west)) = (parts.next()?, parts.next()?) else {
            return None;
        };
        Some(ZonedTime { time: utc - west * SECOND, offset: -west })
    }

    pub(crate) fn write(self, out: &mut String) {
        write_time(self.time, out);
        write_offset(self.offset, Style::Sql, out);
    }

    pub(crate) fn receive<'a>(
        reader: &mut Reader<'a>,
        _: &Type,
        arena: &'a Arena,
    ) -> Result<Datum<'a>> {
        let (time, offset) = (reader.time()?, -i64::from(reader.int4()?));
        if offset.abs() > MAX_OFFSET {
            bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range");
        }
        Ok(ZonedTime { time, offset }.pack(arena))
    }

    pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
        let Some(ZonedTime { time, offset }) = ZonedTime::unpack(datum) else { return };
        out.extend(time.to_be_bytes().into_iter().chain((-offset as i32).to_be_bytes()));
    }
}
