//! The patterns of number templates.

use freshet_repr::{Result, bail};

use super::{Piece, pieces, take_word};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    Nine,
    Zero,
    Point,
    Comma,
    Currency,
    Exponent,
    Compact,
    /// `S`: a sign beside the number.
    Sign,
    Minus,
    Plus,
    PlusOrMinus,
    Brackets,
    Roman {
        upper: bool,
    },
    Ordinal {
        upper: bool,
    },
    Shift,
    /// Accepted, as in PostgreSQL, without any effect.
    Inert,
}

const KEYS: &[(&str, Key)] = &[
    ("9", Key::Nine),
    ("0", Key::Zero),
    (".", Key::Point),
    (",", Key::Comma),
    ("B", Key::Inert),
    ("C", Key::Inert),
    ("D", Key::Point),
    ("EEEE", Key::Exponent),
    ("FM", Key::Compact),
    ("G", Key::Comma),
    ("L", Key::Currency),
    ("MI", Key::Minus),
    ("PL", Key::Plus),
    ("PR", Key::Brackets),
    ("rn", Key::Roman { upper: false }),
    ("RN", Key::Roman { upper: true }),
    ("SG", Key::PlusOrMinus),
    ("SP", Key::Inert),
    ("S", Key::Sign),
    ("th", Key::Ordinal { upper: false }),
    ("TH", Key::Ordinal { upper: true }),
    ("V", Key::Shift),
];

#[derive(Default)]
pub(super) struct Template {
    pub pieces: Vec<Piece<Key>>,
    /// Digits before the point.
    pub whole: usize,
    pub fraction: usize,
    /// Digits after `V`, if there is one.
    pub shift: Option<usize>,
    /// The place among the whole digits from which zeros pad.
    pub first_zero: Option<usize>,
    /// How many digits there are up to the last `0`.
    pub zeros_end: usize,
    pub has_point: bool,
    pub compact: bool,
    pub has_sign: bool,
    /// How many digits come before an `S` that precedes the point.
    pub sign_place: Option<usize>,
    pub has_minus: bool,
    pub has_plus: bool,
    pub has_brackets: bool,
    pub is_roman: bool,
    pub is_scientific: bool,
}

impl Template {
    pub fn parse(text: &str) -> Result<Template> {
        let pieces = pieces(text, |text| {
            KEYS.iter().find_map(|(name, key)| take_word(text, name).map(|_| *key))
        });
        let mut template = Template::default();
        for piece in &pieces {
            if let Piece::Pattern(key) = *piece {
                if let Some(problem) = template.conflict(key) {
                    bail!(SYNTAX_ERROR, "{problem}");
                }
                template.add(key);
            }
        }
        Ok(Template { pieces, ..template })
    }

    fn conflict(&self, key: Key) -> Option<&'static str> {
        let has_fixed_sign = self.has_minus || self.has_plus;
        let has_any_sign = has_fixed_sign || self.has_sign || self.has_brackets;
        Some(match key {
            Key::Exponent if self.is_scientific => "cannot use \"EEEE\" twice",
            _ if self.is_scientific => "\"EEEE\" must be the last pattern used",
            Key::Nine if self.has_brackets => "\"9\" must be ahead of \"PR\"",
            Key::Zero if self.has_brackets => "\"0\" must be ahead of \"PR\"",
            Key::Point if self.has_point => "multiple decimal points",
            Key::Point | Key::Shift
                if self.has_point || (key == Key::Point && self.shift.is_some()) =>
            {
                "cannot use \"V\" and decimal point together"
            }
            Key::Sign if self.has_sign => "cannot use \"S\" twice",
            Key::Sign if has_any_sign => {
                "cannot use \"S\" and \"PL\"/\"MI\"/\"SG\"/\"PR\" together"
            }
            Key::Minus if self.has_sign => "cannot use \"S\" and \"MI\" together",
            Key::Plus if self.has_sign => "cannot use \"S\" and \"PL\" together",
            Key::PlusOrMinus if self.has_sign => "cannot use \"S\" and \"SG\" together",
            Key::Brackets if self.has_sign || has_fixed_sign => {
                "cannot use \"PR\" and \"S\"/\"PL\"/\"MI\"/\"SG\" together"
            }
            Key::Exponent
                if has_any_sign || self.compact || self.is_roman || self.shift.is_some() =>
            {
                "\"EEEE\" is incompatible with other formats"
            }
            _ => return None,
        })
    }

    fn add(&mut self, key: Key) {
        match key {
            Key::Nine if let Some(shift) = &mut self.shift => *shift += 1,
            Key::Nine | Key::Zero if self.has_point => self.fraction += 1,
            Key::Nine => self.whole += 1,
            Key::Zero => {
                self.first_zero.get_or_insert(self.whole);
                self.whole += 1;
            }
            Key::Point => self.has_point = true,
            Key::Exponent => self.is_scientific = true,
            Key::Compact => self.compact = true,
            Key::Sign => {
                (self.has_sign, self.sign_place) = (true, (!self.has_point).then_some(self.whole))
            }
            Key::Minus => self.has_minus = true,
            Key::Plus => self.has_plus = true,
            Key::PlusOrMinus => (self.has_minus, self.has_plus) = (true, true),
            Key::Brackets => self.has_brackets = true,
            Key::Roman { .. } => self.is_roman = true,
            Key::Shift => self.shift = self.shift.or(Some(0)),
            Key::Comma | Key::Currency | Key::Ordinal { .. } | Key::Inert => {}
        }
        if key == Key::Zero {
            self.zeros_end = self.whole + self.fraction;
        }
    }
}
