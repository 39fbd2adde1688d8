//! Logical types: what a number, a string or some bytes stand for. Avro names them in `logicalType`,
//! and Kafka Connect in the name of a schema.
//!
//! Under `io.debezium.time.MicroTimestamp`, which is `Timestamp(Micros)` here, the number
//! 1704067200000000 is the `timestamp` 2024-01-01 00:00:00.

use dashu_int::IBig;
use freshet_repr::datetime::{DAY, EPOCH_DAYS, EPOCH_MICROS, check_date, check_timestamp};
use freshet_repr::numeric::{Numeric, overflow, power_of_ten};
use freshet_repr::{Arena, Datum, Interval, Result, TimeZone, Type, bail, codec};

use super::value::Value;

/// Debezium's record of a `scale` and a `value`, for a `numeric` that has no fixed scale.
pub const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

/// Debezium sends these for infinite timestamps, in any unit. They are PostgreSQL's JDBC driver's.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const NEGATIVE_INFINITY: i64 = -9_223_372_036_832_400_000;
/// No `numeric` has more digits before its point.
const MAX_DIGITS: u32 = 131_072;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Logical {
    /// Days since 1970.
    Date,
    /// Since midnight.
    Time(Unit),
    /// Since 1970, in no zone.
    Timestamp(Unit),
    /// Since 1970, in UTC.
    Instant(Unit),
    Duration(Unit),
    /// Avro's twelve bytes: months, days and milliseconds.
    CalendarDuration,
    /// The bytes of the unscaled number, in two's complement.
    Decimal {
        scale: i64,
    },
    /// As text, or as sixteen bytes.
    Uuid,
    /// A string that holds a document.
    Json,
    /// A string in ISO 8601.
    Iso(Type),
}

impl Unit {
    pub fn micros(self, count: i64) -> i128 {
        match self {
            Unit::Millis => i128::from(count) * 1000,
            Unit::Micros => count.into(),
            Unit::Nanos => count.div_euclid(1000).into(),
        }
    }
}

impl Logical {
    /// All but Connect's `Decimal`, whose scale is a parameter.
    pub fn of_connect_name(name: &str) -> Option<Logical> {
        use Unit::{Micros, Millis, Nanos};
        let prefixes = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        Some(match prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))? {
            "Date" => Logical::Date,
            "Time" => Logical::Time(Millis),
            "MicroTime" => Logical::Time(Micros),
            "NanoTime" => Logical::Time(Nanos),
            "Timestamp" => Logical::Timestamp(Millis),
            "MicroTimestamp" => Logical::Timestamp(Micros),
            "NanoTimestamp" => Logical::Timestamp(Nanos),
            "MicroDuration" => Logical::Duration(Micros),
            "NanoDuration" => Logical::Duration(Nanos),
            "IsoDate" => Logical::Iso(Type::Date),
            "IsoTime" => Logical::Iso(Type::Time),
            "IsoTimestamp" => Logical::Iso(Type::Timestamp),
            "ZonedTimestamp" => Logical::Iso(Type::TimestampTz),
            "Interval" => Logical::Iso(Type::Interval),
            "Uuid" => Logical::Uuid,
            "Json" => Logical::Json,
            _ => return None,
        })
    }

    /// That of a column for it.
    pub fn ty(&self) -> Type {
        match self {
            Logical::Date => Type::Date,
            Logical::Time(_) => Type::Time,
            Logical::Timestamp(_) => Type::Timestamp,
            Logical::Instant(_) => Type::TimestampTz,
            Logical::Duration(_) | Logical::CalendarDuration => Type::Interval,
            Logical::Decimal { .. } => Type::Numeric,
            Logical::Uuid => Type::Uuid,
            Logical::Json => Type::Jsonb,
            Logical::Iso(ty) => ty.clone(),
        }
    }

    pub fn read<'a>(&self, written: Datum<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        let ty = self.ty();
        let datum = match (self, written) {
            (Logical::Date, Datum::Int(days)) => {
                Datum::Date(check_date(days.saturating_sub(EPOCH_DAYS))?)
            }
            (Logical::Time(unit), Datum::Int(count)) => match i64::try_from(unit.micros(count)) {
                Ok(micros @ 0..=DAY) => Datum::Time(micros),
                _ => bail!(DATETIME_FIELD_OVERFLOW, "time out of range"),
            },
            (Logical::Timestamp(unit) | Logical::Instant(unit), Datum::Int(count)) => {
                Datum::Timestamp(match count {
                    INFINITY => i64::MAX,
                    NEGATIVE_INFINITY => i64::MIN,
                    _ => check_timestamp(unit.micros(count) - i128::from(EPOCH_MICROS))?,
                })
            }
            (Logical::Duration(unit), Datum::Int(count)) => interval(0, 0, unit.micros(count))?,
            (Logical::CalendarDuration, Datum::Bytes(bytes))
                if let ([months, days, millis], []) = bytes.as_chunks() =>
            {
                let [months, days, millis] =
                    [months, days, millis].map(|it| u32::from_le_bytes(*it));
                interval(months, days, Unit::Millis.micros(millis.into()))?
            }
            (Logical::Decimal { scale }, Datum::Bytes(bytes)) => decimal(bytes, *scale, arena)?,
            (Logical::Uuid, Datum::Bytes(bytes)) if let Ok(bytes) = bytes.try_into() => {
                Datum::Uuid(bytes)
            }
            (Logical::Json, Datum::Text(_)) => return Ok(Value::Scalar(written, Type::Json)),
            (Logical::Uuid | Logical::Iso(_), Datum::Text(text)) => {
                codec::parse_text(text, &ty, &TimeZone::default(), arena)?
            }
            _ => {
                bail!(DATATYPE_MISMATCH, "the value is not of the type {ty} that its schema names")
            }
        };
        Ok(Value::Scalar(datum, ty))
    }
}

pub fn interval(months: u32, days: u32, micros: i128) -> Result<Datum<'static>> {
    match (months.try_into(), days.try_into(), micros.try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => {
            Ok(Datum::Interval(Interval { months, days, micros }))
        }
        _ => bail!(DATETIME_FIELD_OVERFLOW, "interval out of range"),
    }
}

fn decimal<'a>(unscaled: &[u8], scale: i64, arena: &'a Arena) -> Result<Datum<'a>> {
    let digits = u32::try_from(scale.unsigned_abs()).ok();
    let digits = digits.filter(|it| *it <= MAX_DIGITS && unscaled.len() <= MAX_DIGITS as usize);
    let (digits, unscaled) = (digits.ok_or_else(overflow)?, IBig::from_be_bytes(unscaled));
    let number = match scale {
        0.. => Numeric::new(unscaled, digits)?,
        _ => Numeric::new(unscaled * power_of_ten(digits), 0)?,
    };
    Ok(Datum::Numeric(number.pack(arena)))
}
