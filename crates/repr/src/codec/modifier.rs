//! Fitting values to type modifiers.

use super::{TextContext, element_type, parse_text};
use crate::datetime::{ZonedTime, is_finite, round_micros};
use crate::types::{numeric_modifier, string_modifier};
use crate::{Arena, Datum, Interval, Result, Type, bail};

/// [`parse_text`] and then [`apply_typmod`], except that an interval's modifier also says what a
/// bare number means, as in `INTERVAL '3' DAY`.
pub fn parse_modified<'a>(
    text: &'a str,
    ty: &Type,
    typmod: i32,
    explicit: bool,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    match ty {
        Type::Interval => {
            Interval::parse(text, typmod, context.time_zone().input_rules()).map(Datum::Interval)
        }
        _ => apply_typmod(parse_text(text, ty, context, arena)?, ty, typmod, explicit, arena),
    }
}

/// Rounds, pads or refuses `datum` as the modifier says. An `explicit` cast truncates strings.
pub fn apply_typmod<'a>(
    datum: Datum<'a>,
    ty: &Type,
    typmod: i32,
    explicit: bool,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let round = |micros| round_micros(micros, typmod).unwrap_or(micros);
    Ok(match datum {
        _ if typmod < 0 => datum,
        Datum::Numeric(value) => {
            let (precision, scale) = numeric_modifier(typmod);
            Datum::Numeric(value.unpack().fit(precision, scale)?.pack(arena))
        }
        Datum::Text(bits) if matches!(ty, Type::Bit | Type::VarBit) => {
            Datum::Text(super::bits::fit(bits, ty, typmod as usize, explicit, arena)?)
        }
        Datum::Parts(_) if let Some(zoned) = ZonedTime::unpack(datum) => {
            ZonedTime { time: round(zoned.time), ..zoned }.pack(arena)
        }
        Datum::Text(text) => Datum::Text(shorten(text, ty, typmod, explicit)?),
        Datum::Bpchar(text) => {
            let text = shorten(text, ty, typmod, explicit)?;
            let padding = string_modifier(typmod) - text.chars().count();
            let mut padded =
                bumpalo::collections::String::with_capacity_in(text.len() + padding, arena);
            padded.push_str(text);
            padded.extend(std::iter::repeat_n(' ', padding));
            Datum::Bpchar(padded.into_bump_str())
        }
        Datum::Time(time) => Datum::Time(round(time)),
        Datum::Timestamp(timestamp) if is_finite(timestamp) => Datum::Timestamp(round(timestamp)),
        Datum::Interval(interval) => Datum::Interval(interval.fit(typmod)?),
        Datum::Array(array) => Datum::Array(array.try_map(arena, |element| {
            apply_typmod(element, element_type(ty), typmod, explicit, arena)
        })?),
        _ => datum,
    })
}

/// Spaces beyond the length are always dropped.
fn shorten<'a>(text: &'a str, ty: &Type, typmod: i32, explicit: bool) -> Result<&'a str> {
    let length = string_modifier(typmod);
    if text.len() <= length {
        return Ok(text);
    }
    let (kept, cut) = text.split_at(text.char_indices().nth(length).map_or(text.len(), |c| c.0));
    if !explicit && cut.bytes().any(|byte| byte != b' ') {
        bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {}", ty.format(typmod));
    }
    Ok(kept)
}
