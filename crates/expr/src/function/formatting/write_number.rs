//! `to_char` of numbers.

use freshet_repr::numeric::power_of_ten;
use freshet_repr::{Numeric, Result, bail};

use super::number_template::{Key, Template};
use super::{Piece, ordinal_suffix, roman};

pub(super) enum Number {
    Exact(Numeric),
    /// With the name of its type, whose range a shifted value must keep to.
    Integer(Numeric, &'static str),
    /// With the significant digits of its type.
    Float(f64, usize),
}

/// More than any float has.
const MAX_FLOAT_PRECISION: usize = 350;

pub(super) fn write(value: Number, template: &str) -> Result<String> {
    let mut template = Template::parse(template)?;
    if template.is_scientific {
        return scientific(&value, &template);
    }
    let text =
        if template.is_roman { roman_text(&value)? } else { decimal_text(&value, &mut template)? };
    Writer::new(&text, &template).write()
}

fn scientific(value: &Number, template: &Template) -> Result<String> {
    let Template { whole, fraction, .. } = *template;
    let (mantissa, exponent) = match value {
        // PostgreSQL prints this type as a float, so a tie goes to the even digit.
        Number::Integer(value, "integer") => {
            return scientific(&Number::Float(value.to_f64(), f64::DIGITS as usize), template);
        }
        Number::Exact(value) | Number::Integer(value, _) if value.is_finite() => {
            let exponent = if value.is_zero() { 0 } else { value.weight() };
            let unit =
                Numeric::new(power_of_ten(exponent.max(0) as u32), (-exponent).max(0) as u32)?;
            (value.div_to_scale(&unit, fraction as u32)?.to_string(), exponent)
        }
        Number::Float(value, _) if value.is_finite() => {
            let text = format!("{value:.0$e}", fraction.min(MAX_FLOAT_PRECISION));
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            (mantissa.to_owned(), exponent.parse().unwrap_or(0))
        }
        _ => return Ok(format!(" {}.{}", "#".repeat(whole), "#".repeat(fraction + 4))),
    };
    Ok(format!("{}{mantissa}e{exponent:+03}", if mantissa.starts_with('-') { "" } else { " " }))
}

fn roman_text(value: &Number) -> Result<String> {
    let value = match value {
        Number::Exact(value) | Number::Integer(value, _) => {
            value.to_integer::<i32>("integer")?.into()
        }
        Number::Float(value, _) => value.round_ties_even() as i64,
    };
    Ok(if (1..4000).contains(&value) { roman(value) } else { "#".repeat(15) })
}

/// Shifts and rounds the value. The template gains the shifted digits, and loses any that a float
/// does not have.
fn decimal_text(value: &Number, template: &mut Template) -> Result<String> {
    let shift = template.shift.unwrap_or(0);
    template.whole += shift;
    match value {
        Number::Exact(exact) | Number::Integer(exact, _) => {
            let shifted = exact.mul(&Numeric::parse(&format!("1e{shift}"))?)?;
            match value {
                Number::Integer(_, name @ "integer") => _ = shifted.to_integer::<i32>(name)?,
                Number::Integer(_, name) => _ = shifted.to_integer::<i64>(name)?,
                Number::Exact(_) | Number::Float(..) => {}
            }
            Ok(shifted.round(template.fraction as i32)?.to_string())
        }
        Number::Float(value, digits) => {
            let value = value * 10f64.powi(shift as i32);
            let text = |value: f64, fraction: usize| match value.is_finite() {
                true => format!("{value:.fraction$}"),
                false => Numeric::from_f64(value).to_string(),
            };
            let spare = digits.saturating_sub(text(value.abs(), 0).len());
            template.fraction = template.fraction.min(spare);
            Ok(text(value, template.fraction))
        }
    }
}

/// Lays digits into a template, one place at a time. The point counts as a place.
struct Writer<'t> {
    template: &'t Template,
    /// Without a sign; `#` in every place if the number does not fit.
    digits: String,
    sign: char,
    /// How many places are left of the first digit.
    padding: usize,
    /// In a compact template, the last of `digits` that must be shown.
    last_shown: Option<usize>,
    sign_is_pending: bool,
    has_brackets: bool,
    sign_is_last: bool,
    /// The place after which a closing sign goes.
    last_place: Option<usize>,
    place: usize,
    next_digit: usize,
    /// Whether the last place showed a digit, after which a comma is shown too.
    in_number: bool,
    out: String,
}

impl<'t> Writer<'t> {
    fn new(text: &str, template: &'t Template) -> Writer<'t> {
        let sign = match text.starts_with('-') {
            _ if template.is_roman => '\0',
            true => '-',
            false => '+',
        };
        let mut digits = text.trim_start_matches('-').to_owned();
        let whole = digits.find('.').unwrap_or(digits.len());
        if whole > template.whole && !template.is_roman {
            digits = format!("{}.{}", "#".repeat(template.whole), "#".repeat(template.fraction));
        }
        let padding = template.whole.saturating_sub(whole);
        let last_shown =
            (template.compact && template.has_point && digits.contains('.')).then(|| {
                let last_zero = template.zeros_end.saturating_sub(padding).min(digits.len() - 1);
                last_zero.max(digits.trim_end_matches('0').len() - 1)
            });
        let drops_plus = sign == '+' && template.compact;
        let sign_is_pending =
            !template.has_minus && (template.has_plus || template.has_sign || !drops_plus);
        let places = template.whole + template.fraction + usize::from(template.has_point);
        Writer {
            template,
            digits,
            sign,
            padding,
            last_shown,
            sign_is_pending,
            has_brackets: template.has_brackets && !drops_plus,
            sign_is_last: template.sign_place.is_none_or(|place| place == template.whole),
            last_place: places.checked_sub(2 - usize::from(sign_is_pending || padding > 0)),
            place: 0,
            next_digit: 0,
            in_number: false,
            out: String::new(),
        }
    }

    fn write(mut self) -> Result<String> {
        let template = self.template;
        for piece in &template.pieces {
            match *piece {
                Piece::Plain(c) | Piece::Quoted(c) => self.out.push(c),
                Piece::Pattern(key) => self.write_key(key)?,
            }
        }
        // PostgreSQL ends the text where it has no digit or sign to write.
        self.out.truncate(self.out.find('\0').unwrap_or(self.out.len()));
        Ok(self.out)
    }

    fn write_key(&mut self, key: Key) -> Result<()> {
        let Template { is_roman, compact, has_point, .. } = *self.template;
        match key {
            Key::Nine | Key::Zero | Key::Point if !is_roman => self.write_place(key),
            Key::Comma if self.in_number => self.out.push(','),
            Key::Currency => self.out.push(' '),
            Key::Roman { upper } => {
                let text = format!("{:>1$}", self.digits, if compact { 0 } else { 15 });
                self.out += &if upper { text } else { text.to_ascii_lowercase() };
            }
            Key::Ordinal { upper } if !has_point && self.sign == '+' => {
                if self.digits.ends_with(|c: char| c.is_ascii_digit()) {
                    self.out += &ordinal_suffix(&self.digits, upper);
                } else if !self.digits.starts_with('#') {
                    bail!(INVALID_TEXT_REPRESENTATION, "\"{}\" is not a number", self.digits);
                }
            }
            Key::Minus if self.sign == '-' => self.out.push('-'),
            Key::Plus if self.sign == '+' => self.out.push('+'),
            Key::PlusOrMinus => self.out.push(self.sign),
            Key::Comma | Key::Minus | Key::Plus => self.write_blank(),
            _ => {}
        }
        Ok(())
    }

    fn write_blank(&mut self) {
        self.out.push_str(if self.template.compact { "" } else { " " });
    }

    fn write_place(&mut self, key: Key) {
        let template = self.template;
        let is_padding = self.place < self.padding;
        // The zero of a number such as 0.5 is left out, unless nothing else would be shown.
        let is_bare_zero = template.first_zero.is_none()
            && self.next_digit == 0
            && self.digits.starts_with('0')
            && template.fraction != 0;
        let ends_at_point = self.last_shown.is_some_and(|at| self.digits.as_bytes()[at] == b'.');
        let starts_number = !is_padding || template.first_zero == Some(self.place);
        if self.sign_is_pending && starts_number && (!is_bare_zero || ends_at_point) {
            self.write_leading_sign();
        }
        self.in_number = is_padding && template.first_zero.is_some_and(|first| first <= self.place);
        if self.in_number {
            self.out.push('0');
        } else if is_padding {
            self.write_blank();
        } else {
            let digit = self.digits[self.next_digit..].chars().next();
            let is_hidden =
                key != Key::Zero && self.last_shown.is_some_and(|at| self.next_digit > at);
            match digit {
                Some('.') => self.out.push('.'),
                _ if is_hidden => {}
                _ if is_bare_zero && ends_at_point => self.out.push('0'),
                _ if is_bare_zero => self.write_blank(),
                _ => {
                    self.out.push(digit.unwrap_or('\0'));
                    self.in_number = true;
                }
            }
            self.next_digit += usize::from(digit.is_some());
        }
        if self.last_place == Some(self.place) && self.last_shown != Some(self.next_digit) {
            self.write_trailing_sign();
        }
        self.place += 1;
    }

    fn write_leading_sign(&mut self) {
        match self.sign {
            _ if self.template.has_sign && self.sign_is_last => return,
            sign if self.template.has_sign => self.out.push(sign),
            '+' => self.write_blank(),
            _ => self.out.push(if self.has_brackets { '<' } else { '-' }),
        }
        self.sign_is_pending = false;
    }

    fn write_trailing_sign(&mut self) {
        if self.has_brackets && !self.sign_is_pending {
            self.out.push(if self.sign == '+' { ' ' } else { '>' });
        } else if self.template.has_sign && self.sign_is_last {
            self.out.push(self.sign);
        }
    }
}
