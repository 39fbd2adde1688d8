//! Input of intervals: PostgreSQL's own forms, the SQL standard's, and ISO 8601.

use super::InputRules;
use super::tokens::{self, Fault, Outcome, Shape, Unit, fraction, integer, require, small_integer};
use super::{DAY, Interval};
use crate::Result;
use crate::codec::split_number;
use crate::types::IntervalModifier;

const MAX_LENGTH: usize = 256;

/// A whole number and a fraction of the same sign.
type Quantity = (i64, f64);

#[derive(Default)]
struct Sum {
    years: i32,
    months: i32,
    days: i32,
    micros: i64,
}

impl Interval {
    /// The modifier gives the unit of a bare number, as in `INTERVAL '3' DAY`, and is applied.
    pub fn parse(text: &str, typmod: i32, rules: InputRules) -> Result<Interval> {
        let word = crate::codec::trim(text);
        if word.strip_prefix(['+', '-']).unwrap_or(word).eq_ignore_ascii_case("infinity") {
            let sign = if word.starts_with('-') { -1.0 } else { 1.0 };
            return Interval::from_infinity(sign * f64::INFINITY);
        }
        let sum = match read_fields(text, &IntervalModifier::decode(typmod), rules) {
            Err(Fault::Syntax) => read_iso(text),
            outcome => outcome,
        };
        let sum = sum.map_err(|fault| fault.explain(text, "interval"))?;
        let months = i64::from(sum.years) * 12 + i64::from(sum.months);
        Interval::checked(months, sum.days.into(), sum.micros.into())?.fit(typmod)
    }
}

fn increase<T: TryFrom<i128> + Into<i128> + Copy>(field: &mut T, count: i64, unit: i64) -> Outcome {
    let narrow = |value| T::try_from(value).map_err(|_| Fault::Overflow);
    *field = narrow((*field).into() + narrow(i128::from(count) * i128::from(unit))?.into())?;
    Ok(())
}

impl Sum {
    fn add(&mut self, (whole, fraction): Quantity, unit: Unit) -> Outcome {
        match (unit, unit.months()) {
            (Unit::Quarter, _) => Err(Fault::Syntax),
            (Unit::Month, _) => {
                increase(&mut self.months, whole, 1)?;
                self.add_days(fraction * 30.0)
            }
            (_, Some(months)) => {
                increase(&mut self.years, whole, months / 12)?;
                let months = (fraction * (months / 12) as f64 * 12.0).round_ties_even();
                increase(&mut self.months, months as i64, 1)
            }
            (Unit::Day | Unit::Week, _) => {
                let days = if unit == Unit::Week { 7 } else { 1 };
                increase(&mut self.days, whole, days)?;
                self.add_days(fraction * days as f64)
            }
            _ => {
                let micros = unit.micros().unwrap_or_default();
                increase(&mut self.micros, whole, micros)?;
                self.add_micros(fraction * micros as f64)
            }
        }
    }

    fn add_days(&mut self, days: f64) -> Outcome {
        increase(&mut self.days, days as i64, 1)?;
        self.add_micros(days.fract() * DAY as f64)
    }

    /// An exact half rounds toward zero.
    fn add_micros(&mut self, micros: f64) -> Outcome {
        let rounded = if micros.fract().abs() > 0.5 { micros.round() } else { micros };
        increase(&mut self.micros, rounded as i64, 1)
    }

    fn negated(&self) -> Option<Sum> {
        Some(Sum {
            years: self.years.checked_neg()?,
            months: self.months.checked_neg()?,
            days: self.days.checked_neg()?,
            micros: self.micros.checked_neg()?,
        })
    }
}

/// The set of units from `first` to `last`.
fn units(first: Unit, last: Unit) -> u16 {
    (2 << last as u16) - (1 << first as u16)
}

/// Reads from right to left, since a unit follows its number.
fn read_fields(text: &str, modifier: &IntervalModifier, rules: InputRules) -> Outcome<Sum> {
    let (mut sum, mut seen, mut ago) = (Sum::default(), 0, false);
    let mut unit = Some(Unit::parse(modifier.last_field()).unwrap_or(Unit::Second));
    let time = |text| {
        tokens::clock(text, modifier.fields == "minute to second")?.micros().ok_or(Fault::Overflow)
    };

    let mut fields = tokens::split(text, MAX_LENGTH)?;
    if let [(_, first), others @ ..] = &mut fields[..]
        && rules.spreads_sign
        && first.starts_with('-')
        && !others.iter().any(|(_, field)| field.starts_with(['+', '-']))
    {
        for (shape, field) in others.iter_mut().filter(|(shape, _)| !matches!(shape, Shape::Word)) {
            (*shape, *field) = (Shape::Signed, format!("-{field}"));
        }
    }
    for (shape, field) in fields.iter().rev() {
        let sign = if field.starts_with('-') { -1 } else { 1 };
        let micros = match shape {
            Shape::Word => {
                unit = Unit::parse(field);
                ago |= field == "ago";
                require(unit.is_some() || field == "ago", Fault::Syntax)?;
                continue;
            }
            Shape::Time => Some(time(field)?),
            Shape::Signed => time(&field[1..]).ok(),
            Shape::Number | Shape::Date => None,
        };
        let given = if let Some(micros) = micros {
            (sum.micros, unit) = (sign * micros, Some(Unit::Day));
            units(Unit::Microsecond, Unit::Hour)
        } else {
            let (whole, rest) = integer::<i64>(field)?;
            let quantity = match rest.strip_prefix('-') {
                Some(months) => {
                    let (months, rest) = small_integer(months)?;
                    require((0..12).contains(&months), Fault::Overflow)?;
                    require(rest.is_empty(), Fault::Syntax)?;
                    unit = Some(Unit::Month);
                    let mut total = sign * months;
                    increase(&mut total, whole, 12)?;
                    (total, 0.0)
                }
                None => (whole, sign as f64 * fraction(rest)?),
            };
            let current = unit.ok_or(Fault::Syntax)?;
            sum.add(quantity, current)?;
            if current == Unit::Hour {
                unit = Some(Unit::Day);
            }
            let has_small_units = current == Unit::Second && quantity.1 != 0.0;
            units(if has_small_units { Unit::Microsecond } else { current }, current)
        };
        require(seen & given == 0, Fault::Syntax)?;
        seen |= given;
    }
    require(seen != 0, Fault::Syntax)?;
    if ago { sum.negated().ok_or(Fault::Overflow) } else { Ok(sum) }
}

fn read_iso(text: &str) -> Outcome<Sum> {
    let body = text.strip_prefix('P').filter(|body| !body.is_empty()).ok_or(Fault::Syntax)?;
    let mut sum = Sum::default();
    let last = body.matches('T').count();
    for (index, part) in body.split('T').enumerate() {
        // In the time, a number without a unit ends the text.
        if (1..last).contains(&index) && part.ends_with(|c: char| c.is_ascii_digit()) {
            return Err(Fault::Syntax);
        }
        read_iso_part(part, index == 0, &mut sum)?;
    }
    Ok(sum)
}

/// Reads `1Y2M3D`, `0001-02-03` or `00010203`, or the same forms of a time.
fn read_iso_part(mut text: &str, is_date: bool, sum: &mut Sum) -> Outcome {
    let (order, separator, compact_width) = match is_date {
        true => ([Unit::Year, Unit::Month, Unit::Day], '-', 8),
        false => ([Unit::Hour, Unit::Minute, Unit::Second], ':', 6),
    };
    let mut is_first = true;
    while !text.is_empty() {
        let width = text.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count();
        let quantity = iso_number(&mut text)?;
        let unit = match (text.chars().next(), is_date) {
            (Some('Y'), true) => Unit::Year,
            (Some('M'), _) => order[1],
            (Some('W'), true) => Unit::Week,
            (Some('D'), true) => Unit::Day,
            (Some('H'), false) => Unit::Hour,
            (Some('S'), false) => Unit::Second,
            (None, _) if is_first && width == compact_width => {
                let (whole, fraction) = quantity;
                sum.add((whole / 10_000, 0.0), order[0])?;
                sum.add((whole / 100 % 100, 0.0), order[1])?;
                sum.add((whole % 100, 0.0), order[2])?;
                return sum.add((0, fraction), if is_date { Unit::Day } else { Unit::Microsecond });
            }
            _ => {
                require(is_first, Fault::Syntax)?;
                sum.add(quantity, order[0])?;
                for unit in &order[1..] {
                    let Some(rest) = text.strip_prefix(separator) else { break };
                    text = rest;
                    sum.add(iso_number(&mut text)?, *unit)?;
                }
                return require(text.is_empty(), Fault::Syntax);
            }
        };
        sum.add(quantity, unit)?;
        (text, is_first) = (&text[1..], false);
    }
    Ok(())
}

fn iso_number(text: &mut &str) -> Outcome<Quantity> {
    require(!text.starts_with('+'), Fault::Syntax)?;
    let (number, rest) = split_number(text);
    let value: f64 = number.parse().map_err(|_| Fault::Syntax)?;
    require(value.abs() <= 1e15, Fault::Overflow)?;
    *text = rest;
    Ok((value as i64, value.fract()))
}
