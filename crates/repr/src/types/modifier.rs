//! Type modifiers, encoded as in `pg_attribute.atttypmod`.

use crate::{Result, Type, bail};

const MAX_STRING_LENGTH: i64 = 10_485_760;
const MAX_BITS: i64 = 8 * MAX_STRING_LENGTH;
const MAX_SECOND_DIGITS: i64 = 6;
/// The modifiers of variable-length types count PostgreSQL's length word.
const HEADER: i32 = 4;

const MONTH: i32 = 1 << 1;
const YEAR: i32 = 1 << 2;
const DAY: i32 = 1 << 3;
const HOUR: i32 = 1 << 10;
const MINUTE: i32 = 1 << 11;
const SECOND: i32 = 1 << 12;
const ANY_PRECISION: i32 = 0xffff;

const INTERVAL_FIELDS: [(&str, i32); 14] = [
    ("", 0x7fff),
    ("year", YEAR),
    ("month", MONTH),
    ("day", DAY),
    ("hour", HOUR),
    ("minute", MINUTE),
    ("second", SECOND),
    ("year to month", YEAR | MONTH),
    ("day to hour", DAY | HOUR),
    ("day to minute", DAY | HOUR | MINUTE),
    ("day to second", DAY | HOUR | MINUTE | SECOND),
    ("hour to minute", HOUR | MINUTE),
    ("hour to second", HOUR | MINUTE | SECOND),
    ("minute to second", MINUTE | SECOND),
];

/// The decoded modifier of an interval.
pub(crate) struct IntervalModifier {
    /// Such as `day to second`; empty when all fields are kept.
    pub fields: &'static str,
    pub precision: Option<i32>,
}

impl IntervalModifier {
    pub fn decode(typmod: i32) -> IntervalModifier {
        let fields = INTERVAL_FIELDS.iter().find(|(_, mask)| *mask == typmod >> 16);
        IntervalModifier {
            fields: fields.map_or("", |(name, _)| name),
            precision: Some(typmod & ANY_PRECISION).filter(|digits| *digits != ANY_PRECISION),
        }
    }

    /// The least significant field that is kept.
    pub fn last_field(&self) -> &'static str {
        self.fields.rsplit(' ').next().unwrap_or_default()
    }
}

/// The precision and scale in the modifier of a numeric.
pub fn numeric_modifier(typmod: i32) -> (i32, i32) {
    let bits = typmod - HEADER;
    (bits >> 16, ((bits & 0x7ff) ^ 1024) - 1024)
}

/// The length in the modifier of a string.
pub(crate) fn string_modifier(typmod: i32) -> usize {
    (typmod - HEADER).max(0) as usize
}

fn second_digits(name: &str, digits: i64) -> Result<i32> {
    if digits < 0 {
        bail!(INVALID_PARAMETER_VALUE, "{name}({digits}) precision must not be negative");
    }
    Ok(digits.min(MAX_SECOND_DIGITS) as i32)
}

impl Type {
    /// The modifier for the arguments of a type name, such as `numeric(10, 2)`.
    pub fn typmod(&self, arguments: &[i64]) -> Result<i32> {
        match (self, arguments) {
            (_, []) => Ok(-1),
            (Type::Array(element), _) => element.typmod(arguments),
            (Type::Numeric, &[precision]) => self.typmod(&[precision, 0]),
            (Type::Numeric, &[precision, scale]) => {
                if !(1..=1000).contains(&precision) {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "NUMERIC precision {precision} must be between 1 and 1000"
                    );
                }
                if !(-1000..=1000).contains(&scale) {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "NUMERIC scale {scale} must be between -1000 and 1000"
                    );
                }
                Ok((precision << 16 | scale & 0x7ff) as i32 + HEADER)
            }
            (Type::Numeric, _) => bail!(INVALID_PARAMETER_VALUE, "invalid NUMERIC type modifier"),
            (Type::Varchar | Type::Bpchar, &[length]) => {
                let name = if *self == Type::Varchar { "varchar" } else { "char" };
                if length < 1 {
                    bail!(INVALID_PARAMETER_VALUE, "length for type {name} must be at least 1");
                }
                if length > MAX_STRING_LENGTH {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "length for type {name} cannot exceed {MAX_STRING_LENGTH}"
                    );
                }
                Ok(length as i32 + HEADER)
            }
            (Type::Bit | Type::VarBit, &[length @ 1..=MAX_BITS]) => Ok(length as i32),
            (Type::Bit | Type::VarBit, _) => bail!(
                INVALID_PARAMETER_VALUE,
                "length for type {} must be between 1 and {MAX_BITS}",
                self.catalog_name()
            ),
            (Type::Time | Type::TimeTz, &[digits]) => second_digits("TIME", digits),
            (Type::Timestamp | Type::TimestampTz, &[digits]) => second_digits("TIMESTAMP", digits),
            (Type::Interval, &[digits]) => Type::interval_typmod("", Some(digits)),
            (Type::Varchar | Type::Bpchar | Type::Interval, _)
            | (Type::Time | Type::TimeTz | Type::Timestamp | Type::TimestampTz, _) => {
                bail!(INVALID_PARAMETER_VALUE, "invalid type modifier")
            }
            _ => bail!(
                SYNTAX_ERROR,
                "type modifier is not allowed for type \"{}\"",
                self.catalog_name()
            ),
        }
    }

    /// The modifier of `interval fields (precision)`. `fields` is like `DAY TO SECOND`, or empty.
    pub fn interval_typmod(fields: &str, precision: Option<i64>) -> Result<i32> {
        let Some((_, mask)) = INTERVAL_FIELDS.iter().find(|f| f.0.eq_ignore_ascii_case(fields))
        else {
            bail!(SYNTAX_ERROR, "invalid INTERVAL fields \"{fields}\"");
        };
        Ok(match precision {
            None if fields.is_empty() => -1,
            None => mask << 16 | ANY_PRECISION,
            Some(digits) => mask << 16 | second_digits("INTERVAL", digits)?,
        })
    }

    pub(super) fn format_modified(&self, name: &str, typmod: i32) -> String {
        match self {
            Type::Numeric => {
                let (precision, scale) = numeric_modifier(typmod);
                format!("{name}({precision},{scale})")
            }
            Type::Varchar | Type::Bpchar => format!("{name}({})", string_modifier(typmod)),
            Type::Bit | Type::VarBit => format!("{name}({typmod})"),
            Type::Time | Type::TimeTz | Type::Timestamp | Type::TimestampTz => {
                name.replacen(' ', &format!("({typmod}) "), 1)
            }
            Type::Interval => {
                let IntervalModifier { fields, precision } = IntervalModifier::decode(typmod);
                let precision = precision.map(|digits| format!("({digits})")).unwrap_or_default();
                format!("{name}{}{fields}{precision}", if fields.is_empty() { "" } else { " " })
            }
            _ => name.to_owned(),
        }
    }
}
