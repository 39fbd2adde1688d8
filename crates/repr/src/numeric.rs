//! PostgreSQL's `numeric`.

mod arithmetic;
mod convert;

use std::cmp::Ordering;
use std::fmt;

pub use dashu_int::IBig;
use dashu_int::ops::BitTest;

use crate::row::read_signed;
use crate::{Arena, Error, Result, error};

/// The most digits after the decimal point.
pub const MAX_SCALE: u32 = 16_383;
/// The most digits before the decimal point.
pub const MAX_INTEGER_DIGITS: u32 = 131_072;

/// A `numeric` as rows hold it: the scale, then the coefficient in the fewest bytes of
/// little-endian two's complement. A first byte from `WIDE_SCALE` up means something else.
#[derive(Clone, Copy)]
pub struct PackedNumeric<'a>(pub(crate) &'a [u8]);

const NARROW_SCALE: u8 = 251;
/// Two bytes of scale follow.
const WIDE_SCALE: u8 = 252;
const NEGATIVE_INFINITY: u8 = 253;
const INFINITY: u8 = 254;
const NAN: u8 = 255;

/// A decimal number, `coefficient / 10^scale`, or an infinity or NaN.
///
/// Equality and order are SQL's: the scale does not count, and NaN is equal to itself and last.
#[derive(Clone)]
pub struct Numeric(Repr);

#[derive(Clone)]
enum Repr {
    Small(i128, u32),
    /// Only for coefficients that `Small` cannot hold.
    Big(IBig, u32),
    NegativeInfinity,
    Infinity,
    NaN,
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `10^exponent`.
pub fn power_of_ten(exponent: u32) -> IBig {
    match POWERS_OF_TEN.get(exponent as usize) {
        Some(power) => IBig::from(*power),
        None => IBig::from(10).pow(exponent as usize),
    }
}

/// `value * 10^exponent`, if that fits.
#[inline]
fn shift_small(value: i128, exponent: u32) -> Option<i128> {
    if exponent == 0 {
        return Some(value);
    }
    value.checked_mul(*POWERS_OF_TEN.get(exponent as usize)?)
}

/// The error for a result with too many digits.
pub fn overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}

pub fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

impl PackedNumeric<'_> {
    #[inline]
    pub fn unpack(self) -> Numeric {
        match *self.0 {
            [scale @ ..=NARROW_SCALE, ref bytes @ ..] if bytes.len() <= 8 => {
                Numeric(Repr::Small(read_signed(bytes).into(), scale.into()))
            }
            _ => self.unpack_uncommon(),
        }
    }

    /// The coefficient and the scale, if they are of ordinary size.
    #[inline]
    pub fn as_scaled(self) -> Option<(i64, u8)> {
        let (scale, bytes) = self.0.split_first()?;
        (*scale <= NARROW_SCALE && bytes.len() <= 8).then(|| (read_signed(bytes), *scale))
    }

    fn unpack_uncommon(self) -> Numeric {
        let finite = |bytes, scale| Numeric::unchecked(IBig::from_le_bytes(bytes), scale);
        match *self.0 {
            [scale @ ..=NARROW_SCALE, ref bytes @ ..] => finite(bytes, scale.into()),
            [WIDE_SCALE, low, high, ref bytes @ ..] => {
                finite(bytes, u16::from_le_bytes([low, high]).into())
            }
            [NEGATIVE_INFINITY] => Numeric::NEGATIVE_INFINITY,
            [INFINITY] => Numeric::INFINITY,
            _ => Numeric::NAN,
        }
    }
}

impl Numeric {
    pub const ZERO: Numeric = Numeric(Repr::Small(0, 0));
    pub const ONE: Numeric = Numeric(Repr::Small(1, 0));
    pub const NAN: Numeric = Numeric(Repr::NaN);
    pub const INFINITY: Numeric = Numeric(Repr::Infinity);
    pub const NEGATIVE_INFINITY: Numeric = Numeric(Repr::NegativeInfinity);

    /// `coefficient / 10^scale`, or an error if it has too many digits on either side of the point.
    pub fn new(coefficient: impl Into<IBig>, scale: u32) -> Result<Numeric> {
        let value = Numeric::unchecked(coefficient.into(), scale);
        let too_long = match &value.0 {
            _ if scale > MAX_SCALE => true,
            // A decimal digit takes more than three bits, so most values need no exact count.
            Repr::Big(big, _) if big.bit_len() > 3 * MAX_INTEGER_DIGITS as usize => {
                value.digit_count() > MAX_INTEGER_DIGITS + scale
            }
            _ => false,
        };
        if too_long { Err(overflow()) } else { Ok(value) }
    }

    #[inline]
    pub fn scaled(coefficient: i64, scale: u8) -> Numeric {
        Numeric(Repr::Small(coefficient.into(), scale.into()))
    }

    fn unchecked(coefficient: IBig, scale: u32) -> Numeric {
        Numeric(match i128::try_from(&coefficient) {
            Ok(small) => Repr::Small(small, scale),
            Err(_) => Repr::Big(coefficient, scale),
        })
    }

    #[inline]
    pub fn pack<'a>(&self, arena: &'a Arena) -> PackedNumeric<'a> {
        match self.0 {
            Repr::Small(value, scale) if scale < WIDE_SCALE.into() => {
                let mut bytes = [scale as u8; 17];
                bytes[1..].copy_from_slice(&value.to_le_bytes());
                let length = (136 - (value ^ (value >> 127)).leading_zeros() as usize) / 8;
                PackedNumeric(&arena.alloc(bytes)[..=length])
            }
            _ => self.pack_uncommon(arena),
        }
    }

    fn pack_uncommon<'a>(&self, arena: &'a Arena) -> PackedNumeric<'a> {
        let mut bytes = match (&self.0, self.scale().to_le_bytes()) {
            (Repr::NegativeInfinity, _) => return PackedNumeric(&[NEGATIVE_INFINITY]),
            (Repr::Infinity, _) => return PackedNumeric(&[INFINITY]),
            (Repr::NaN, _) => return PackedNumeric(&[NAN]),
            (_, [scale @ ..=NARROW_SCALE, 0, ..]) => vec![scale],
            (_, [low, high, ..]) => vec![WIDE_SCALE, low, high],
        };
        let sign = if self.is_negative() { 0xff } else { 0 };
        let start = bytes.len();
        bytes.extend(self.coefficient().to_le_bytes());
        bytes.push(sign);
        while matches!(bytes[start..], [.., high, last] if last == sign && (high ^ sign) < 0x80) {
            bytes.pop();
        }
        PackedNumeric(arena.alloc_slice_copy(&bytes))
    }

    /// Zero for an infinity or NaN.
    pub fn coefficient(&self) -> IBig {
        match &self.0 {
            Repr::Small(value, _) => IBig::from(*value),
            Repr::Big(value, _) => value.clone(),
            _ => IBig::ZERO,
        }
    }

    /// The coefficient of a finite value, if it fits.
    #[inline]
    pub fn small_coefficient(&self) -> Option<i128> {
        match self.0 {
            Repr::Small(value, _) => Some(value),
            _ => None,
        }
    }

    /// The digits shown after the point; zero for an infinity or NaN.
    #[inline]
    pub fn scale(&self) -> u32 {
        match self.0 {
            Repr::Small(_, scale) | Repr::Big(_, scale) => scale,
            _ => 0,
        }
    }

    /// The number of decimal digits in the coefficient; none for zero.
    pub fn digit_count(&self) -> u32 {
        match &self.0 {
            Repr::Small(value, _) => value.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1),
            Repr::Big(value, _) => value.ilog(&10u8.into()) as u32 + 1,
            _ => 0,
        }
    }

    /// The power of ten of the first digit, for a finite value but zero.
    pub fn weight(&self) -> i32 {
        self.digit_count() as i32 - 1 - self.scale() as i32
    }

    #[inline]
    pub fn is_finite(&self) -> bool {
        matches!(self.0, Repr::Small(..) | Repr::Big(..))
    }

    pub fn is_infinite(&self) -> bool {
        matches!(self.0, Repr::Infinity | Repr::NegativeInfinity)
    }

    pub fn is_nan(&self) -> bool {
        matches!(self.0, Repr::NaN)
    }

    pub fn is_zero(&self) -> bool {
        matches!(self.0, Repr::Small(0, _))
    }

    pub fn is_negative(&self) -> bool {
        self.class() < 0
    }

    /// -1, 0 or 1; NaN counts as positive.
    pub fn signum(&self) -> i32 {
        self.class().signum()
    }

    /// Orders values by sign and finiteness. Keys store it.
    pub(crate) fn class(&self) -> i32 {
        match &self.0 {
            Repr::NegativeInfinity => -2,
            Repr::Small(value, _) => value.signum() as i32,
            Repr::Big(value, _) if *value < IBig::ZERO => -1,
            Repr::Big(..) => 1,
            Repr::Infinity => 2,
            Repr::NaN => 3,
        }
    }

    /// Both coefficients at the larger scale, and that scale, if they fit.
    #[inline]
    fn align_small(&self, other: &Numeric) -> Option<(i128, i128, u32)> {
        let (&Repr::Small(a, a_scale), &Repr::Small(b, b_scale)) = (&self.0, &other.0) else {
            return None;
        };
        let scale = a_scale.max(b_scale);
        Some((shift_small(a, scale - a_scale)?, shift_small(b, scale - b_scale)?, scale))
    }

    fn align(&self, other: &Numeric) -> (IBig, IBig, u32) {
        let scale = self.scale().max(other.scale());
        let shift = |value: &Numeric| value.coefficient() * power_of_ten(scale - value.scale());
        (shift(self), shift(other), scale)
    }
}

impl Ord for Numeric {
    #[inline]
    fn cmp(&self, other: &Numeric) -> Ordering {
        if let Some((a, b, _)) = self.align_small(other) {
            return a.cmp(&b);
        }
        self.class().cmp(&other.class()).then_with(|| {
            let (a, b, _) = self.align(other);
            a.cmp(&b)
        })
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Numeric) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Numeric) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

impl fmt::Debug for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for PackedNumeric<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unpack().fmt(f)
    }
}
