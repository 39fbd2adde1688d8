//! Arithmetic and rounding, with PostgreSQL's choice of scale.

use dashu_int::IBig;
use dashu_int::ops::{Abs, DivRem};

use super::{
    MAX_INTEGER_DIGITS, MAX_SCALE, Numeric, POWERS_OF_TEN, Repr, division_by_zero, power_of_ten,
    shift_small,
};
use crate::Result;

/// A quotient gets at least this many significant digits.
const QUOTIENT_DIGITS: i32 = 16;
const MAX_QUOTIENT_SCALE: i32 = 1000;

#[derive(Clone, Copy)]
enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Up,
    Down,
}

impl Rounding {
    /// What to add to a truncated quotient, given the sign of the fraction that was cut off.
    fn correction(self, sign: i32, at_least_half: bool) -> i32 {
        match self {
            Rounding::HalfAwayFromZero if at_least_half => sign,
            Rounding::HalfAwayFromZero | Rounding::TowardZero => 0,
            Rounding::Up => sign.max(0),
            Rounding::Down => sign.min(0),
        }
    }

    fn divide_small(self, dividend: i128, divisor: i128) -> Option<i128> {
        let quotient = dividend.checked_div(divisor)?;
        let rest = dividend - quotient * divisor;
        let half = rest.unsigned_abs() >= divisor.unsigned_abs() - rest.unsigned_abs();
        let sign = (rest.signum() * divisor.signum()) as i32;
        quotient.checked_add(self.correction(sign, half).into())
    }

    fn divide(self, dividend: IBig, divisor: IBig) -> IBig {
        let (quotient, rest) = dividend.div_rem(&divisor);
        let sign = rest.cmp(&IBig::ZERO) as i32 * divisor.cmp(&IBig::ZERO) as i32;
        quotient + self.correction(sign, rest.abs() << 1 >= divisor.abs())
    }
}

impl Numeric {
    fn infinity_with_sign(sign: i32) -> Numeric {
        match sign {
            0 => Numeric::NAN,
            1.. => Numeric::INFINITY,
            _ => Numeric::NEGATIVE_INFINITY,
        }
    }

    #[inline]
    pub fn add(&self, other: &Numeric) -> Result<Numeric> {
        if let Some((a, b, scale)) = self.align_small(other)
            && let Some(sum) = a.checked_add(b)
        {
            return Ok(Numeric(Repr::Small(sum, scale)));
        }
        self.add_uncommon(other)
    }

    fn add_uncommon(&self, other: &Numeric) -> Result<Numeric> {
        if self.is_nan() || other.is_nan() {
            return Ok(Numeric::NAN);
        }
        if self.is_infinite() || other.is_infinite() {
            return Ok(Numeric::infinity_with_sign(self.class() + other.class()));
        }
        let (a, b, scale) = self.align(other);
        Numeric::new(a + b, scale)
    }

    #[inline]
    pub fn sub(&self, other: &Numeric) -> Result<Numeric> {
        self.add(&other.neg())
    }

    #[inline]
    pub fn mul(&self, other: &Numeric) -> Result<Numeric> {
        if let (&Repr::Small(a, a_scale), &Repr::Small(b, b_scale)) = (&self.0, &other.0)
            && a_scale + b_scale <= MAX_SCALE
            && let Some(product) = a.checked_mul(b)
        {
            return Ok(Numeric(Repr::Small(product, a_scale + b_scale)));
        }
        self.mul_uncommon(other)
    }

    fn mul_uncommon(&self, other: &Numeric) -> Result<Numeric> {
        if self.is_nan() || other.is_nan() {
            return Ok(Numeric::NAN);
        }
        if self.is_infinite() || other.is_infinite() {
            return Ok(Numeric::infinity_with_sign(self.signum() * other.signum()));
        }
        let scale = self.scale() + other.scale();
        let exact = Numeric::unchecked(self.coefficient() * other.coefficient(), scale);
        exact.round(scale.min(MAX_SCALE) as i32)
    }

    /// The `/` operator.
    pub fn div(&self, other: &Numeric) -> Result<Numeric> {
        self.div_to_scale(other, self.quotient_scale(other))
    }

    /// The quotient, rounded to `scale` digits.
    pub fn div_to_scale(&self, other: &Numeric, scale: u32) -> Result<Numeric> {
        self.divide(other, scale, Rounding::HalfAwayFromZero)
    }

    /// The integer quotient: SQL's `div`.
    pub fn div_trunc(&self, other: &Numeric) -> Result<Numeric> {
        self.divide(other, 0, Rounding::TowardZero)
    }

    fn divide(&self, other: &Numeric, scale: u32, rounding: Rounding) -> Result<Numeric> {
        match (self.is_finite(), other.is_finite()) {
            _ if self.is_nan() || other.is_nan() => return Ok(Numeric::NAN),
            _ if other.is_zero() => return Err(division_by_zero()),
            (false, false) => return Ok(Numeric::NAN),
            (false, true) => return self.mul(other),
            (true, false) => return Ok(Numeric::ZERO),
            (true, true) => {}
        }
        let up = (scale + other.scale()).saturating_sub(self.scale());
        let down = self.scale().saturating_sub(scale + other.scale());
        let small = || {
            let dividend = shift_small(self.small_coefficient()?, up)?;
            rounding.divide_small(dividend, shift_small(other.small_coefficient()?, down)?)
        };
        if let Some(quotient) = small() {
            return Numeric::new(quotient, scale);
        }
        let dividend = self.coefficient() * power_of_ten(up);
        Numeric::new(rounding.divide(dividend, other.coefficient() * power_of_ten(down)), scale)
    }

    /// The scale that PostgreSQL gives `self / other`.
    pub fn quotient_scale(&self, other: &Numeric) -> u32 {
        let ((weight, digit), (other_weight, other_digit)) =
            (self.leading_group(), other.leading_group());
        let weight = weight - other_weight - i32::from(digit <= other_digit);
        let scale = (QUOTIENT_DIGITS - 4 * weight).max(self.scale().max(other.scale()) as i32);
        scale.min(MAX_QUOTIENT_SCALE) as u32
    }

    /// The exponent and value of the first digit in base 10,000, on which PostgreSQL bases its
    /// choices of scale. Both are 0 for zero.
    pub fn leading_group(&self) -> (i32, i32) {
        if self.digit_count() == 0 {
            return (0, 0);
        }
        let weight = self.weight().div_euclid(4);
        let dropped = 4 * weight + self.scale() as i32;
        let group = match (&self.0, u32::try_from(dropped)) {
            (Repr::Small(value, _), Ok(dropped)) => value / POWERS_OF_TEN[dropped as usize],
            (Repr::Small(value, _), Err(_)) => value * POWERS_OF_TEN[-dropped as usize],
            _ => i128::try_from(self.coefficient() / power_of_ten(dropped as u32)).unwrap_or(0),
        };
        (weight, group.abs() as i32)
    }

    /// The `%` operator.
    pub fn rem(&self, other: &Numeric) -> Result<Numeric> {
        if self.is_nan() || other.is_nan() {
            Ok(Numeric::NAN)
        } else if other.is_zero() {
            Err(division_by_zero())
        } else if self.is_infinite() {
            Ok(Numeric::NAN)
        } else if other.is_infinite() {
            Ok(self.clone())
        } else {
            let (a, b, scale) = self.align(other);
            Ok(Numeric::unchecked(a % b, scale))
        }
    }

    #[inline]
    pub fn neg(&self) -> Numeric {
        match self.0 {
            Repr::Small(value, scale) if value != i128::MIN => Numeric(Repr::Small(-value, scale)),
            Repr::Small(_, scale) | Repr::Big(_, scale) => {
                Numeric::unchecked(-self.coefficient(), scale)
            }
            Repr::NegativeInfinity => Numeric::INFINITY,
            Repr::Infinity => Numeric::NEGATIVE_INFINITY,
            Repr::NaN => Numeric::NAN,
        }
    }

    pub fn abs(&self) -> Numeric {
        if self.is_negative() { self.neg() } else { self.clone() }
    }

    /// Rounds half away from zero, or pads, to `scale` digits. A negative scale rounds to tens.
    pub fn round(&self, scale: i32) -> Result<Numeric> {
        self.rescale(scale, Rounding::HalfAwayFromZero)
    }

    pub fn trunc(&self, scale: i32) -> Result<Numeric> {
        self.rescale(scale, Rounding::TowardZero)
    }

    pub fn ceil(&self) -> Result<Numeric> {
        self.rescale(0, Rounding::Up)
    }

    pub fn floor(&self) -> Result<Numeric> {
        self.rescale(0, Rounding::Down)
    }

    fn rescale(&self, scale: i32, rounding: Rounding) -> Result<Numeric> {
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let scale = scale.clamp(-(MAX_INTEGER_DIGITS as i32) - 1, MAX_SCALE as i32);
        let shown = scale.max(0) as u32;
        let dropped = (self.scale() as i32 - scale).max(0) as u32;
        let padded = shown + dropped - self.scale();
        let small = || {
            let value = self.small_coefficient()?;
            let kept = match dropped {
                0 => value,
                _ => rounding.divide_small(value, shift_small(1, dropped)?)?,
            };
            shift_small(kept, padded)
        };
        if let Some(value) = small() {
            return Ok(Numeric(Repr::Small(value, shown)));
        }
        let kept = rounding.divide(self.coefficient(), power_of_ten(dropped));
        Numeric::new(kept * power_of_ten(padded), shown)
    }

    /// The same value without zeros at the end of its fraction.
    pub fn trim_scale(&self) -> Numeric {
        match self.0 {
            Repr::Small(0, _) => Numeric::ZERO,
            Repr::Small(mut value, mut scale) => {
                while scale > 0 && value % 2 == 0 && value % 10 == 0 {
                    (value, scale) = (value / 10, scale - 1);
                }
                Numeric(Repr::Small(value, scale))
            }
            Repr::Big(ref value, scale @ 1..) => {
                let zeros = self.with_digits(|d| d.len() - d.trim_end_matches('0').len());
                let dropped = scale.min(zeros as u32);
                Numeric::unchecked(value / power_of_ten(dropped), scale - dropped)
            }
            _ => self.clone(),
        }
    }
}
