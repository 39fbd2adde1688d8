//! Roots, logarithms and powers of numerics, correctly rounded to the scales that PostgreSQL picks.

use std::f64::consts::{LN_10, LOG10_E};

use dashu_int::IBig;
use dashu_int::ops::{Abs, BitTest, SquareRoot};
use freshet_repr::numeric::division_by_zero;
use freshet_repr::numeric::{MAX_INTEGER_DIGITS, overflow, power_of_ten};
use freshet_repr::{Error, Result, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

const SIGNIFICANT_DIGITS: i32 = 16;
const MAX_RESULT_SCALE: i32 = 1000;
/// From here on an exponential overflows or vanishes.
const MAX_EXPONENT: f64 = 6000.0;
const GUARD_BITS: usize = 96;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "sqrt" (value: Numeric) -> Result<Numeric> {
            sqrt(&value, result_scale(2 * value.leading_group().0 + 1, &[&value]))
        }
        "exp" (value: Numeric) -> Result<Numeric> { exp(&value) }
        "ln" (value: Numeric) -> Result<Numeric> { ln(&value) }
        "log" | "log10" (value: Numeric) -> Result<Numeric> { log(&10i64.into(), &value) }
        "log" (base: Numeric, value: Numeric) -> Result<Numeric> { log(&base, &value) }
        "^" | "power" | "pow" (base: Numeric, exponent: Numeric) -> Result<Numeric> {
            power(&base, &exponent)
        }
    }
}

/// The scale for a result whose first digit is at `10^weight`.
fn result_scale(weight: i32, inputs: &[&Decimal]) -> u32 {
    let scales = inputs.iter().map(|input| input.scale() as i32);
    scales.fold(SIGNIFICANT_DIGITS - weight, i32::max).clamp(0, MAX_RESULT_SCALE) as u32
}

/// `dividend / divisor`, rounded half away from zero.
fn quotient(dividend: IBig, divisor: IBig, scale: u32) -> Result<Decimal> {
    let doubled = dividend * power_of_ten(scale) * 2 / divisor;
    Decimal::new((IBig::signum(&doubled) + doubled) / 2, scale)
}

pub(super) fn negative_root() -> Error {
    error!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number")
}

pub(crate) fn sqrt(value: &Decimal, scale: u32) -> Result<Decimal> {
    if value.is_negative() {
        return Err(negative_root());
    }
    if !value.is_finite() {
        return Ok(value.clone());
    }
    let shifted = value.coefficient() * power_of_ten(2 * scale + 2) / power_of_ten(value.scale());
    quotient(shifted.sqrt().into(), power_of_ten(scale + 1), scale)
}

/// Binary fixed-point arithmetic with this many bits after the point.
#[derive(Clone, Copy)]
struct Precision(usize);

impl Precision {
    /// Enough for `digits` decimal places, and for what the reductions below lose.
    fn new(digits: i32) -> Precision {
        let bits = digits.max(0) as usize * 10 / 3;
        Precision(bits + bits.isqrt() + GUARD_BITS)
    }

    fn one(self) -> IBig {
        IBig::ONE << self.0
    }

    /// A series starts once its argument has this many leading zero bits.
    fn reduction(self) -> usize {
        self.0.isqrt() / 2
    }

    fn times(self, fixed: IBig, factor: &Decimal) -> IBig {
        fixed * factor.coefficient() / power_of_ten(factor.scale())
    }

    /// Takes square roots until the series of `atanh` converges fast.
    fn ln(self, value: &Decimal) -> IBig {
        let (above, below) = (value.coefficient(), power_of_ten(value.scale()));
        let is_fraction = above < below;
        let mut x = if is_fraction { (below << self.0) / above } else { (above << self.0) / below };
        let mut doublings = 1;
        while (&x - self.one()).bit_len() > self.0 - self.reduction() {
            x = (x << self.0).sqrt().into();
            doublings += 1;
        }
        let mut power = ((&x - self.one()) << self.0) / (x + self.one());
        let square = (&power * &power) >> self.0;
        let mut sum = IBig::ZERO;
        for divisor in (1u32..).step_by(2) {
            if power.is_zero() {
                break;
            }
            sum += &power / divisor;
            power = (power * &square) >> self.0;
        }
        if is_fraction { -(sum << doublings) } else { sum << doublings }
    }

    /// Halves the argument until the Taylor series converges fast, then squares the result back.
    fn exp(self, x: IBig) -> IBig {
        let halvings = (x.bit_len() + self.reduction()).saturating_sub(self.0);
        let (mut sum, mut term) = (IBig::ZERO, self.one());
        for divisor in 1u32.. {
            if term.is_zero() {
                break;
            }
            sum += &term;
            term = ((term * &x) >> (self.0 + halvings)) / divisor;
        }
        (0..halvings).fold(sum, |value, _| (&value * &value) >> self.0)
    }
}

fn exp(value: &Decimal) -> Result<Decimal> {
    if !value.is_finite() {
        return Ok(if value.is_negative() { Decimal::ZERO } else { value.clone() });
    }
    let estimate = value.to_f64();
    let weight = (estimate.clamp(-MAX_EXPONENT, MAX_EXPONENT) * LOG10_E) as i32;
    let scale = result_scale(weight, &[value]);
    if estimate.abs() >= MAX_EXPONENT {
        return if estimate > 0.0 { Err(overflow()) } else { Decimal::new(0, scale) };
    }
    let precision = Precision::new(scale as i32 + weight.max(0));
    quotient(precision.exp(precision.times(precision.one(), value)), precision.one(), scale)
}

pub(super) fn check_logarithm(is_zero: bool, is_negative: bool) -> Result<()> {
    if is_negative {
        bail!(INVALID_ARGUMENT_FOR_LOG, "cannot take logarithm of a negative number");
    }
    if is_zero {
        bail!(INVALID_ARGUMENT_FOR_LOG, "cannot take logarithm of zero");
    }
    Ok(())
}

/// `log10` of the magnitude, for a value of any size but zero.
fn rough_log10(value: &Decimal) -> f64 {
    let dropped = value.digit_count().saturating_sub(17);
    let leading = (value.coefficient().abs() / power_of_ten(dropped)).to_f64().value();
    (leading / 10f64.powi((value.digit_count() - dropped - 1) as i32)).log10()
        + f64::from(value.weight())
}

/// PostgreSQL's estimate of the weight of `ln(value)`.
fn ln_weight(value: &Decimal) -> Result<i32> {
    let excess = value.sub(&Decimal::ONE)?;
    Ok(if excess.is_zero() {
        0
    } else if excess.abs() <= Decimal::from_scaled(1, 1) {
        excess.weight()
    } else {
        (rough_log10(value) * LN_10).abs().log10() as i32
    })
}

fn ln(value: &Decimal) -> Result<Decimal> {
    check_logarithm(value.is_zero(), value.is_negative())?;
    if !value.is_finite() {
        return Ok(value.clone());
    }
    let scale = result_scale(ln_weight(value)?, &[value]);
    let precision = Precision::new(scale as i32);
    quotient(precision.ln(value), precision.one(), scale)
}

fn log(base: &Decimal, value: &Decimal) -> Result<Decimal> {
    if base.is_nan() || value.is_nan() {
        return Ok(Decimal::NAN);
    }
    check_logarithm(base.is_zero(), base.is_negative())?;
    check_logarithm(value.is_zero(), value.is_negative())?;
    match (base.is_finite(), value.is_finite()) {
        (false, false) => return Ok(Decimal::NAN),
        (false, true) => return Ok(Decimal::ZERO),
        (true, false) => return Ok(Decimal::INFINITY),
        (true, true) if *base == Decimal::ONE => return Err(division_by_zero()),
        (true, true) => {}
    }
    let (base_weight, value_weight) = (ln_weight(base)?, ln_weight(value)?);
    let scale = result_scale(value_weight - base_weight, &[base, value]);
    let precision = Precision::new(scale as i32 + value_weight.max(0) - 2 * base_weight.min(0));
    quotient(precision.ln(value), precision.ln(base), scale)
}

pub(super) fn check_power(divides_by_zero: bool, is_complex: bool) -> Result<()> {
    if divides_by_zero {
        bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "zero raised to a negative power is undefined");
    }
    if is_complex {
        bail!(
            INVALID_ARGUMENT_FOR_POWER_FUNCTION,
            "a negative number raised to a non-integer power yields a complex result"
        );
    }
    Ok(())
}

fn power(base: &Decimal, exponent: &Decimal) -> Result<Decimal> {
    let is_special = !base.is_finite() || !exponent.is_finite();
    if is_special && (*base == Decimal::ONE || exponent.is_zero()) {
        return Ok(Decimal::ONE);
    }
    if base.is_nan() || exponent.is_nan() {
        return Ok(Decimal::NAN);
    }
    let whole = exponent.trunc(0)?;
    let is_whole = whole == *exponent;
    check_power(base.is_zero() && exponent.is_negative(), base.is_negative() && !is_whole)?;
    let magnitude = base.abs();
    let result = match whole.to_i64().map(i32::try_from) {
        _ if is_special && magnitude == Decimal::ONE => Decimal::ONE,
        _ if is_special && (magnitude > Decimal::ONE) == exponent.is_negative() => Decimal::ZERO,
        _ if is_special => Decimal::INFINITY,
        Some(Ok(exponent)) if is_whole => whole_power(&magnitude, exponent)?,
        _ if base.is_zero() => Decimal::new(0, SIGNIFICANT_DIGITS as u32)?,
        _ => real_power(&magnitude, exponent)?,
    };
    Ok(if base.is_negative() && whole.coefficient().bit(0) { result.neg() } else { result })
}

fn real_power(base: &Decimal, exponent: &Decimal) -> Result<Decimal> {
    let logarithm = |digits: i32| {
        let precision = Precision::new(digits + exponent.weight().max(0));
        (precision, precision.times(precision.ln(base), exponent))
    };
    let too_far = MAX_EXPONENT + 20.0;
    let estimate = match ln_weight(base)? + exponent.weight() {
        // This spares a long computation for a huge exponent.
        8.. if *base != Decimal::ONE && (*base > Decimal::ONE) == exponent.is_negative() => {
            -f64::MAX
        }
        8.. if *base != Decimal::ONE => f64::MAX,
        _ => {
            // It rounds where PostgreSQL does, which decides the scale of exact powers of ten.
            let scale = (8 - ln_weight(base)?).max(0);
            let precision = Precision::new(scale);
            let rough = quotient(precision.ln(base), precision.one(), scale as u32)?;
            rough.mul(exponent)?.round(scale)?.to_f64()
        }
    };
    if estimate >= MAX_EXPONENT {
        return Err(overflow());
    }
    if estimate < -too_far {
        return Decimal::new(0, MAX_RESULT_SCALE as u32);
    }
    let result_weight = (estimate * LOG10_E) as i32;
    let scale = result_scale(result_weight, &[base, exponent]);
    let (precision, logarithm) = logarithm(scale as i32 + result_weight.max(0));
    // The exponent's digits were needed for the product only.
    let narrow = Precision::new(scale as i32 + result_weight.max(0));
    quotient(narrow.exp(logarithm >> (precision.0 - narrow.0)), narrow.one(), scale)
}

/// Squares and multiplies, keeping only as many digits as the result can show.
fn whole_power(base: &Decimal, exponent: i32) -> Result<Decimal> {
    let scale = result_scale(0, &[base]);
    if base.is_zero() || exponent == 0 {
        return Decimal::from(i64::from(exponent == 0)).round(scale as i32);
    }
    let result_weight = rough_log10(base) * f64::from(exponent);
    if result_weight > f64::from(MAX_INTEGER_DIGITS) + 1.0 {
        return Err(overflow());
    }
    if result_weight + 2.0 < -f64::from(scale) {
        return Decimal::new(0, scale);
    }
    let kept_digits = result_weight.max(0.0) as usize + scale as usize + 40;
    // Each pair is `coefficient * 10^place`.
    let multiply = |left: &(IBig, i64), right: &(IBig, i64)| {
        let product = &left.0 * &right.0;
        let dropped = (product.bit_len() * 3 / 10).saturating_sub(kept_digits);
        (product / power_of_ten(dropped as u32), left.1 + right.1 + dropped as i64)
    };
    let factor = (base.coefficient(), -i64::from(base.scale()));
    let mut result = (IBig::ONE, 0);
    for bit in (0..=exponent.unsigned_abs().ilog2()).rev() {
        result = multiply(&result, &result);
        if exponent.unsigned_abs() >> bit & 1 == 1 {
            result = multiply(&result, &factor);
        }
    }
    let above = result.0 * power_of_ten(result.1.max(0) as u32);
    let below = power_of_ten((-result.1).max(0) as u32);
    if exponent < 0 { quotient(below, above, scale) } else { quotient(above, below, scale) }
}
