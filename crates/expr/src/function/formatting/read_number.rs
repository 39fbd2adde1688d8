//! `to_number`.

use freshet_repr::{Error, Numeric, Result};

use super::Piece;
use super::number_template::{Key, Template};

pub(super) fn read(text: &str, template: &str) -> Result<Numeric> {
    let template = Template::parse(template)?;
    if template.is_scientific || template.is_roman {
        let pattern = if template.is_roman { "RN" } else { "EEEE" };
        return Err(Error::unsupported(format_args!("\"{pattern}\" for input")));
    }
    let mut reader = Reader { template: &template, rest: text, sign: None, digits: String::new() };
    for piece in &template.pieces {
        match *piece {
            Piece::Pattern(Key::Nine | Key::Zero) => reader.read_place(true),
            Piece::Pattern(Key::Point) => reader.read_place(false),
            Piece::Pattern(Key::Comma) if !template.compact => _ = reader.take(|c| c == ','),
            Piece::Pattern(Key::Currency) => reader.skip_text(),
            Piece::Pattern(Key::Ordinal { .. }) if !template.has_point => {
                (0..2).for_each(|_| reader.skip_text())
            }
            Piece::Pattern(Key::Minus) => reader.read_sign(&['-']),
            Piece::Pattern(Key::Plus) => reader.read_sign(&['+']),
            Piece::Pattern(Key::PlusOrMinus) => reader.read_sign(&['+', '-']),
            Piece::Pattern(_) => {}
            Piece::Plain(_) | Piece::Quoted(_) => _ = reader.take(|_| true),
        }
    }
    let value = Numeric::parse(&format!("{}{}", reader.sign.unwrap_or(' '), reader.digits))?;
    let (shift, scale) = (template.shift.unwrap_or(0), value.scale() as i32);
    let value = value.fit((template.whole + shift) as i32 + scale, scale)?;
    match template.shift {
        // PostgreSQL's power of ten has 16 digits after the point.
        Some(shift) => value.mul(&Numeric::new(1, shift as u32)?.round(16)?),
        None => Ok(value),
    }
}

struct Reader<'t> {
    template: &'t Template,
    rest: &'t str,
    sign: Option<char>,
    /// With the point, once that has been read.
    digits: String,
}

impl Reader<'_> {
    fn take(&mut self, wanted: impl FnOnce(char) -> bool) -> Option<char> {
        let next = self.rest.chars().next().filter(|c| wanted(*c))?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Skips a character that cannot be part of a number.
    fn skip_text(&mut self) {
        self.take(|c| !c.is_ascii_digit() && !".,+-".contains(c));
    }

    fn read_sign(&mut self, signs: &[char]) {
        match self.take(|c| signs.contains(&c)) {
            None => self.skip_text(),
            sign => self.sign = sign,
        }
    }

    fn has_digits(&self) -> bool {
        !matches!(self.digits.as_str(), "" | ".")
    }

    /// Reads one character, after a space and a leading sign if those are there.
    fn read_place(&mut self, is_digit_place: bool) {
        let template = self.template;
        self.take(|c| c == ' ');
        if self.sign.is_none() && is_digit_place && !self.has_digits() {
            let sign = self.take(|c| matches!(c, '+' | '-') || (c == '<' && template.has_brackets));
            self.sign = sign.map(|sign| if sign == '+' { '+' } else { '-' });
        }
        let Some(next) = self.take(|_| true) else { return };
        let fraction = self.digits.rsplit_once('.').map(|(_, fraction)| fraction.len());
        let is_read = match next {
            '0'..='9' if fraction == Some(template.fraction) => return,
            '0'..='9' => true,
            _ => next == '.' && template.has_point && fraction.is_none(),
        };
        if is_read {
            self.digits.push(next);
        }
        if self.sign.is_none() && self.has_digits() {
            let is_sign = |c: char| matches!(c, '+' | '-');
            if template.has_sign && is_read {
                self.sign = self.take(is_sign);
            } else if (template.has_plus || template.has_minus) && is_sign(next) {
                self.sign = Some(next);
            }
        }
    }
}
