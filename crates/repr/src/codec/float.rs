//! The text of floats: the fewest digits that read back as the same value.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use super::{invalid_syntax, trim};
use crate::{Numeric, Result, Type, bail};

pub fn parse_float8(text: &str) -> Result<f64> {
    parse(text, &Type::Float8)
}

pub fn parse_float4(text: &str) -> Result<f32> {
    parse(text, &Type::Float4)
}

fn parse<F: FromStr + Into<f64> + Copy>(text: &str, ty: &Type) -> Result<F> {
    let trimmed = trim(text);
    let Ok(value) = trimmed.parse::<F>() else {
        // A number that is out of range is reported before whatever follows it.
        let (number, rest) = split_number(trimmed);
        if !rest.is_empty() && number.parse::<F>().is_ok() {
            parse::<F>(number, ty)?;
        }
        return Err(invalid_syntax(ty, text));
    };
    let mut mantissa = trimmed.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let extreme = value.into() == 0.0 || value.into().is_infinite();
    if extreme && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{trimmed}\" is out of range for type {ty}");
    }
    Ok(value)
}

/// Splits text after the sign, digits, fraction and exponent that it starts with.
pub(crate) fn split_number(text: &str) -> (&str, &str) {
    fn skip_digits(text: &str) -> &str {
        text.trim_start_matches(|c: char| c.is_ascii_digit())
    }
    let mut rest = skip_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
    rest = rest.strip_prefix('.').map_or(rest, skip_digits);
    let exponent = rest.strip_prefix(['e', 'E']).map(|e| e.strip_prefix(['+', '-']).unwrap_or(e));
    rest =
        exponent.filter(|e| e.starts_with(|c: char| c.is_ascii_digit())).map_or(rest, skip_digits);
    text.split_at(text.len() - rest.len())
}

pub fn write_float(value: f64, out: &mut String) {
    let neighbours = [value.abs().next_down(), value.abs().next_up()];
    write(value, neighbours, f64::DIGITS as i32, out);
}

pub fn write_float4(value: f32, out: &mut String) {
    let neighbours = [value.abs().next_down(), value.abs().next_up()];
    write(value, neighbours.map(f64::from), f32::DIGITS as i32, out);
}

/// Uses an exponent from `10^plain_digits` up, and below `10^-4`.
fn write<F>(value: F, neighbours: [f64; 2], plain_digits: i32, out: &mut String)
where
    F: ryu::Float + Into<f64> + LowerExp + FromStr + PartialEq,
{
    let wide: f64 = value.into();
    if wide.is_nan() {
        return out.push_str("NaN");
    }
    if wide.is_infinite() {
        return out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    let mut buffer = ryu::Buffer::new();
    let mut text = buffer.format_finite(value);
    if wide == 0.0 || (1e-4..10f64.powi(plain_digits)).contains(&wide.abs()) {
        return out.push_str(text.strip_suffix(".0").unwrap_or(text));
    }
    // PostgreSQL never writes a number that lies exactly halfway between two floats.
    let longer;
    if neighbours[1] - wide.abs() > 1.0 && is_halfway(text, wide.abs(), neighbours) {
        let mut candidates = (0..17).map(|digits| format!("{value:.digits$e}"));
        longer = candidates.find(|text| {
            text.parse::<F>().is_ok_and(|read| read == value)
                && !is_halfway(text, wide.abs(), neighbours)
        });
        text = longer.as_deref().unwrap_or(text);
    }
    write_scientific(text, out);
}

/// `value` and its neighbours are integers.
fn is_halfway(text: &str, value: f64, neighbours: [f64; 2]) -> bool {
    let exact = |value: f64| Numeric::parse(&format!("{value:.0}"));
    let written = Numeric::parse(text.trim_start_matches('-')).and_then(|n| n.add(&n));
    neighbours.iter().any(|other| exact(value).and_then(|n| n.add(&exact(*other)?)) == written)
}

fn write_scientific(text: &str, out: &mut String) {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    if mantissa.starts_with('-') {
        out.push('-');
    }
    let mantissa = mantissa.trim_start_matches('-');
    let point = mantissa.find('.').unwrap_or(mantissa.len()) as i32;
    let first = mantissa.find(|c| c != '0' && c != '.').unwrap_or(0);
    let shift = point - first as i32 - i32::from((first as i32) < point);
    let exponent = exponent.parse::<i32>().unwrap_or(0) + shift;
    let (head, tail) = mantissa[first..].trim_end_matches(['0', '.']).split_at(1);
    // The `float4` nearest to 0.0001 is a little less, yet is written without an exponent.
    if exponent == -4 {
        return out.push_str("0.0001");
    }
    out.push_str(head);
    if !tail.is_empty() {
        out.push('.');
        out.extend(tail.split('.'));
    }
    _ = write!(out, "e{exponent:+03}");
}
