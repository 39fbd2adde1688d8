//! Conversions between numerics and text, integers and floats.

use std::fmt::{self, Write};

use dashu_int::IBig;
use dashu_int::ops::UnsignedAbs;

use super::{MAX_INTEGER_DIGITS, MAX_SCALE, Numeric, POWERS_OF_TEN, Repr, overflow, power_of_ten};
use crate::codec::{invalid_syntax, trim};
use crate::{Result, Type, bail, error};

impl From<i128> for Numeric {
    #[inline]
    fn from(value: i128) -> Numeric {
        Numeric(Repr::Small(value, 0))
    }
}

impl From<i64> for Numeric {
    #[inline]
    fn from(value: i64) -> Numeric {
        Numeric(Repr::Small(value.into(), 0))
    }
}

impl Numeric {
    /// `coefficient / 10^scale`.
    #[inline]
    pub fn from_scaled(coefficient: i128, scale: u8) -> Numeric {
        Numeric(Repr::Small(coefficient, scale.into()))
    }

    /// The cast from `float8`, which keeps 15 significant digits.
    pub fn from_f64(value: f64) -> Numeric {
        Numeric::from_float(value, f64::DIGITS)
    }

    /// The cast from `float4`, which keeps 6 significant digits.
    pub fn from_f32(value: f32) -> Numeric {
        Numeric::from_float(value.into(), f32::DIGITS)
    }

    fn from_float(value: f64, digits: u32) -> Numeric {
        let text = format!("{value:.*e}", digits as usize - 1);
        Numeric::parse(&text).map_or(Numeric::NAN, |value| value.trim_scale())
    }

    /// Rounds to an integer. `None` if that is out of range or the value is not finite.
    pub fn to_i128(&self) -> Option<i128> {
        self.round(0).ok()?.small_coefficient()
    }

    /// As [`Numeric::to_i128`].
    pub fn to_i64(&self) -> Option<i64> {
        self.to_i128()?.try_into().ok()
    }

    /// The nearest float. A value beyond its range gives an infinity or zero.
    pub fn to_f64(&self) -> f64 {
        match self.0 {
            // Both operands are exact, so the quotient is correctly rounded.
            Repr::Small(value, scale @ ..=22) if value.unsigned_abs() < 1 << 53 => {
                value as i64 as f64 / POWERS_OF_TEN[scale as usize] as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// PostgreSQL's input function.
    pub fn parse(text: &str) -> Result<Numeric> {
        let invalid = || invalid_syntax(&Type::Numeric, text);
        let trimmed = trim(text);
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let signed = |value: Numeric| if trimmed.starts_with('-') { value.neg() } else { value };
        if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return if trimmed.eq_ignore_ascii_case("nan") {
                Ok(Numeric::NAN)
            } else if ["inf", "infinity"].iter().any(|name| unsigned.eq_ignore_ascii_case(name)) {
                Ok(signed(Numeric::INFINITY))
            } else {
                Err(invalid())
            };
        }
        fn split_digits(text: &str) -> (&str, &str) {
            text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
        }
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(invalid());
        }
        let exponent = match rest.strip_prefix(['e', 'E']) {
            None if rest.is_empty() => 0,
            None => return Err(invalid()),
            Some(exponent) => match trim(exponent).parse::<i32>() {
                Ok(exponent) if exponent.unsigned_abs() < i32::MAX as u32 / 2 => exponent,
                Ok(_) => return Err(overflow()),
                Err(error) => match error.kind() {
                    std::num::IntErrorKind::PosOverflow | std::num::IntErrorKind::NegOverflow => {
                        return Err(overflow());
                    }
                    _ => return Err(invalid()),
                },
            },
        };
        Numeric::from_digits(whole, fraction, exponent).map(signed)
    }

    fn from_digits(whole: &str, fraction: &str, exponent: i32) -> Result<Numeric> {
        let scale = fraction.len() as i64 - i64::from(exponent);
        let digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() <= 18 && (0..=MAX_SCALE.into()).contains(&scale) {
            let value = digits.fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
            return Ok(Numeric(Repr::Small(value.into(), scale as u32)));
        }
        let digits: String = digits.skip_while(|digit| *digit == b'0').map(char::from).collect();
        if scale > MAX_SCALE.into() {
            return Err(overflow());
        }
        if digits.is_empty() {
            return Ok(Numeric(Repr::Small(0, scale.max(0) as u32)));
        }
        if digits.len() as i64 - scale > MAX_INTEGER_DIGITS.into() {
            return Err(overflow());
        }
        let value: IBig = digits.parse().map_err(crate::Error::internal)?;
        Ok(Numeric::unchecked(value * power_of_ten((-scale).max(0) as u32), scale.max(0) as u32))
    }

    /// Calls `f` with the decimal digits of the coefficient, without a sign.
    pub fn with_digits<T>(&self, f: impl FnOnce(&str) -> T) -> T {
        match self.small_coefficient().and_then(|value| u64::try_from(value.unsigned_abs()).ok()) {
            Some(value) => f(itoa::Buffer::new().format(value)),
            None => f(&self.coefficient().unsigned_abs().to_string()),
        }
    }

    /// Rounds to `numeric(precision, scale)`, or fails if the value is too large for it.
    pub fn fit(&self, precision: i32, scale: i32) -> Result<Numeric> {
        let rounded = self.round(scale)?;
        let allowed = precision - scale;
        let problem = if self.is_infinite() {
            "cannot hold an infinite value".to_owned()
        } else if rounded.is_zero()
            || rounded.is_nan()
            || rounded.digit_count() as i32 - rounded.scale() as i32 <= allowed
        {
            return Ok(rounded);
        } else if allowed == 0 {
            "must round to an absolute value less than 1".to_owned()
        } else {
            format!("must round to an absolute value less than 10^{allowed}")
        };
        Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
            .with_detail(format!("A field with precision {precision}, scale {scale} {problem}.")))
    }

    /// The cast to an integer type, which `name` spells for errors.
    pub fn to_integer<T: TryFrom<i128>>(&self, name: &str) -> Result<T> {
        if !self.is_finite() {
            let what = if self.is_nan() { "NaN" } else { "infinity" };
            bail!(FEATURE_NOT_SUPPORTED, "cannot convert {what} to {name}");
        }
        (self.to_i128().and_then(|value| value.try_into().ok()))
            .ok_or_else(|| error!(NUMERIC_VALUE_OUT_OF_RANGE, "{name} out of range"))
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_negative() {
            f.write_char('-')?;
        }
        if !self.is_finite() {
            return f.write_str(if self.is_nan() { "NaN" } else { "Infinity" });
        }
        let scale = self.scale() as usize;
        self.with_digits(|digits| {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            f.write_str(if whole.is_empty() { "0" } else { whole })?;
            if scale > 0 {
                f.write_char('.')?;
                (fraction.len()..scale).try_for_each(|_| f.write_char('0'))?;
            }
            f.write_str(fraction)
        })
    }
}
