//! `time with time zone`.

use freshet_repr::datetime::{
    DAY, SECOND, ZonedTime, check_timestamp, date_to_timestamp, is_finite,
};
use freshet_repr::{Result, TimeZone};

use super::{add_to_time, zone_offset};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit stable "::" (value: Time) -> Result<TimeTz> {
            let today = call.zone().to_local(call.context.transaction_timestamp()?)?.div_euclid(DAY) * DAY;
            Ok(ZonedTime { time: value, offset: call.zone().offset(call.zone().to_utc(today + value)?) })
        }
        assignment "::" (value: TimeTz) -> Time { value.time }
        assignment zoned "::" (value: TimestampTz) -> Option<TimeTz> { of_instant(value, call.zone()) }
        stable "current_time" () -> Result<Option<TimeTz>> { Ok(of_instant(call.context.transaction_timestamp()?, call.zone())) }
        "+" (time: TimeTz, interval: Interval) -> Result<TimeTz> { Ok(ZonedTime { time: add_to_time(time.time, interval)?, ..time }) }
        "+" (interval: Interval, time: TimeTz) -> Result<TimeTz> { Ok(ZonedTime { time: add_to_time(time.time, interval)?, ..time }) }
        "-" (time: TimeTz, interval: Interval) -> Result<TimeTz> {
            Ok(ZonedTime { time: (time.time - interval.time_of_day()?).rem_euclid(DAY), ..time })
        }
        "+" (date: Date, time: TimeTz) -> Result<TimestampTz> { on_day(date, time) }
        "+" (time: TimeTz, date: Date) -> Result<TimestampTz> { on_day(date, time) }
        stable "timezone" (zone: Text, time: TimeTz) -> Result<TimeTz> {
            Ok(moved(time, TimeZone::lookup(zone)?.offset(call.context.transaction_timestamp()?)))
        }
        "timezone" (offset: Interval, time: TimeTz) -> Result<TimeTz> {
            Ok(moved(time, ((zone_offset(offset)?.micros / SECOND) as i32).into()))
        }
    }
}

fn moved(time: ZonedTime, offset: i64) -> ZonedTime {
    ZonedTime { time: (time.in_utc() + offset * SECOND).rem_euclid(DAY), offset }
}

fn of_instant(timestamp: i64, zone: &TimeZone) -> Option<ZonedTime> {
    is_finite(timestamp)
        .then(|| moved(ZonedTime { time: timestamp % DAY, offset: 0 }, zone.offset(timestamp)))
}

fn on_day(date: i32, time: ZonedTime) -> Result<i64> {
    let midnight = date_to_timestamp(date)?;
    if is_finite(midnight) {
        check_timestamp(i128::from(midnight) + i128::from(time.in_utc()))
    } else {
        Ok(midnight)
    }
}
