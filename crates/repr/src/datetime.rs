//! Dates, times, intervals and time zones.

use crate::{Result, Time};

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// The length in microseconds by which intervals compare: a month counts as 30 days.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * DAY as i128 + self.micros as i128
    }

    pub(crate) fn canonical(self) -> Interval {
        let mut rest = self.span();
        let mut take = |unit: i64| {
            let count = (rest / i128::from(unit)).clamp(i32::MIN.into(), i32::MAX.into());
            rest -= count * i128::from(unit);
            count as i32
        };
        Interval { months: take(30 * DAY), days: take(DAY), micros: rest as i64 }
    }
}

pub const DAY: i64 = 86_400_000_000;

/// A value of the `TimeZone` setting. Cheap to clone; the default is UTC.
#[derive(Clone, Debug, Default)]
pub struct TimeZone(());

impl TimeZone {
    pub fn parse(_name: &str) -> Result<TimeZone> {
        todo!()
    }

    /// As `SHOW TimeZone` spells it. Parsing this gives the same zone.
    pub fn name(&self) -> &str {
        todo!()
    }
}

const UNIX_TO_POSTGRES_MICROS: i64 = 946_684_800_000_000;

/// The `timestamptz` of a time on the server's clock.
pub fn timestamp_of(time: Time) -> i64 {
    time as i64 - UNIX_TO_POSTGRES_MICROS
}

/// The time on the server's clock of a `timestamptz`; earlier than 1970 counts as 1970.
pub fn time_of(timestamp: i64) -> Time {
    timestamp.saturating_add(UNIX_TO_POSTGRES_MICROS).max(0) as Time
}
