//! How the result of a function follows an argument that moves with the clock.

use freshet_repr::datetime::Unit;
use freshet_repr::{Datum, Type};

use crate::function::Field;
use crate::{Function, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    /// It only rises or only falls, between changes of the clocks.
    Monotone,
    /// Likewise, but it starts again with each such unit.
    Cyclic(Unit),
    /// Likewise, on either side of zero.
    Folded,
    /// A timestamp and an interval, which is at this place.
    Calendar(usize),
    Age,
}

/// How often the result changes, for an argument that changes all the time.
#[derive(Clone, Copy, PartialEq)]
pub enum Grain {
    /// It keeps in step with that.
    Same,
    Scaled(f64),
    /// It rounds to a whole number.
    Whole,
    /// Once a second at most.
    Coarse,
}

fn is_number(ty: &Type) -> bool {
    use Type::*;
    matches!(ty, Int2 | Int4 | Int8 | Numeric | Float4 | Float8)
}

pub fn is_timestamp(ty: &Type) -> bool {
    matches!(ty, Type::Timestamp | Type::TimestampTz)
}

/// Roughly, for those that lie on a line. Times are in microseconds.
pub fn as_number(datum: Datum<'_>) -> Option<f64> {
    Some(match datum {
        Datum::Int(value) | Datum::Time(value) | Datum::Timestamp(value) => value as f64,
        Datum::Date(days) => days.into(),
        Datum::Float(value) => value,
        Datum::Numeric(value) => value.unpack().to_f64(),
        Datum::Interval(value) => value.span() as f64,
        _ => return None,
    })
}

/// `None` if nothing is known of what the argument at `moving` does to the result.
pub fn rule(function: &Function, arguments: &[Scalar], moving: usize) -> Option<(Course, Grain)> {
    let (types, returns) = (function.argument_types(), function.returns());
    let text = |at: usize| match arguments.get(at)?.as_literal()? {
        Datum::Text(text) => Some(text),
        _ => None,
    };
    let number = |at: usize| arguments.get(at)?.as_literal().and_then(as_number).map(f64::abs);
    let monotone = |grain| Some((Course::Monotone, grain));
    let is_integer = matches!(returns, Type::Int2 | Type::Int4 | Type::Int8);
    let is_linear = is_number(returns) || is_timestamp(returns) || *returns == Type::Interval;
    function.placement().is_empty().then_some(())?;
    match (function.name(), moving) {
        ("greatest" | "least", _) if is_linear || *returns == Type::Date => monotone(Grain::Same),
        ("+" | "-", _) if is_timestamp(returns) && types.iter().any(is_timestamp) => {
            let interval = types.iter().position(|ty| *ty == Type::Interval)?;
            (moving != interval).then_some((Course::Calendar(interval), Grain::Same))
        }
        ("+" | "-", _) if is_timestamp(returns) && types[moving] == Type::Interval => None,
        ("+" | "-", _) if is_linear || *returns == Type::Date => monotone(Grain::Same),
        ("*", _) if is_linear => monotone(Grain::Scaled(number(1 - moving).unwrap_or(f64::MAX))),
        ("/", 0) if is_linear => monotone(Grain::Scaled(number(1).map_or(f64::MAX, f64::recip))),
        ("abs" | "@", 0) if is_number(returns) => Some((Course::Folded, Grain::Same)),
        ("floor" | "ceil" | "ceiling" | "round" | "trunc", 0) if is_number(returns) => {
            monotone(if arguments.len() == 1 { Grain::Whole } else { Grain::Scaled(1.0) })
        }
        ("::", 0) if is_number(&types[0]) && is_number(returns) => {
            monotone(if is_integer { Grain::Whole } else { Grain::Same })
        }
        ("::" | "date", 0) if is_timestamp(&types[0]) || types[0] == Type::Date => match returns {
            Type::Date => monotone(Grain::Coarse),
            Type::Time => Some((Course::Cyclic(Unit::Day), Grain::Same)),
            _ => is_timestamp(returns).then_some((Course::Monotone, Grain::Same)),
        },
        ("typmod", 0) if *returns != Type::Interval && (is_linear || *returns == Type::Time) => {
            monotone(Grain::Scaled(1.0))
        }
        ("to_timestamp", 0) if is_number(&types[0]) => monotone(Grain::Scaled(1.0)),
        ("epoch_milliseconds", 0) => monotone(Grain::Scaled(1e3)),
        ("timezone", 1) => monotone(Grain::Same),
        ("age", 0 | 1) => Some((Course::Age, Grain::Same)),
        ("date_bin", 1) if number(0)? >= 1e6 => monotone(Grain::Coarse),
        ("date_bin", 1) => monotone(Grain::Scaled(1.0)),
        ("date_trunc", 1) => match Field::parse(text(0)?)? {
            Field::Unit(unit) if unit >= Unit::Second => monotone(Grain::Coarse),
            _ => monotone(Grain::Scaled(1.0)),
        },
        ("extract" | "date_part", 1) => of_field(Field::parse(text(0)?)?, &types[1]),
        _ => None,
    }
}

fn of_field(field: Field, source: &Type) -> Option<(Course, Grain)> {
    let coarse = |cycle| Some((Course::Cyclic(cycle), Grain::Coarse));
    match field {
        Field::Epoch | Field::Julian => Some((Course::Monotone, Grain::Scaled(1.0))),
        Field::Unit(Unit::Microsecond | Unit::Millisecond | Unit::Second) => {
            Some((Course::Cyclic(Unit::Minute), Grain::Scaled(1e6)))
        }
        Field::Unit(Unit::Minute) => coarse(Unit::Hour),
        Field::Unit(Unit::Day) => coarse(Unit::Month),
        Field::Unit(Unit::Month | Unit::Quarter) | Field::DayOfYear => coarse(Unit::Year),
        Field::Unit(Unit::Year | Unit::Decade | Unit::Century | Unit::Millennium)
        | Field::IsoYear => Some((Course::Monotone, Grain::Coarse)),
        Field::Unit(Unit::Hour) => coarse(Unit::Day),
        _ if *source == Type::Interval => None,
        Field::Unit(Unit::Week) | Field::DayOfWeek | Field::IsoDayOfWeek => coarse(Unit::Day),
        Field::Zone | Field::ZoneHour | Field::ZoneMinute => coarse(Unit::Year),
    }
}

/// For `to_char` of a timestamp: a unit within which its text stays the same.
pub fn unit_of_text(function: &Function, arguments: &[Scalar]) -> Option<Unit> {
    (function.name() == "to_char" && is_timestamp(function.argument_types().first()?))
        .then_some(())?;
    let Datum::Text(template) = arguments.get(1)?.as_literal()? else { return None };
    let template = template.to_ascii_uppercase();
    let has = |patterns: &[&str]| patterns.iter().any(|pattern| template.contains(pattern));
    match () {
        () if has(&["MS", "US", "FF"]) => None,
        () if has(&["SS"]) => Some(Unit::Second),
        () if has(&["MI"]) => Some(Unit::Minute),
        () if has(&["HH", "AM", "PM", "A.M.", "P.M."]) => Some(Unit::Hour),
        () => Some(Unit::Day),
    }
}
