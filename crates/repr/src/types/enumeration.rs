//! Enums. A label gets its value when it is created, and no later change of the type alters that.
//!
//! `('low', 'high')` have the *places* 0 and 1. A label that is added at either end gets the next
//! place. `ADD VALUE 'mid' AFTER 'low'` finds none free, so `mid` gets place 0 and the *fraction* one
//! half. Values compare without their type, and only their text is looked up in it.
//!
//! A value also has the text that its label was created with. A dataflow or subscriber that began
//! before `mid` was added shows that, so adding a label need not reach them.

use serde::{Deserialize, Serialize};

use crate::{Datum, Row};

/// Fractions have ASCII for digits, so all that follows the place is UTF-8.
const BASE: u8 = 128;

/// The place, little-endian; the first text; and for a fraction, a NUL and its digits, of which the
/// last is not 0. This is a stored format.
#[derive(Clone, Copy, Debug)]
pub struct EnumValue<'a>(pub(crate) &'a [u8]);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label {
    pub text: String,
    /// A row of one column.
    pub value: Row,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EnumType {
    /// In sort order.
    pub labels: Vec<Label>,
}

impl<'a> EnumValue<'a> {
    /// The place, the first text and the fraction.
    fn parts(self) -> (i32, &'a [u8], &'a [u8]) {
        let (place, rest) = self.0.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let end = rest.iter().position(|byte| *byte == 0).unwrap_or(rest.len());
        (i32::from_le_bytes(*place), &rest[..end], rest.get(end + 1..).unwrap_or_default())
    }

    /// The place and the fraction.
    pub(crate) fn order(self) -> (i32, &'a [u8]) {
        let (place, _, fraction) = self.parts();
        (place, fraction)
    }

    pub(crate) fn first_text(self) -> &'a str {
        str::from_utf8(self.parts().1).unwrap_or_default()
    }
}

impl Label {
    pub fn datum(&self) -> Datum<'_> {
        self.value.as_ref().first()
    }

    fn order(&self) -> Option<(i32, &[u8])> {
        if let Datum::Enum(value) = self.datum() { Some(value.order()) } else { None }
    }
}

impl EnumType {
    pub fn new(texts: &[impl AsRef<str>]) -> EnumType {
        let mut ty = EnumType::default();
        texts.iter().enumerate().for_each(|(index, text)| ty.insert(index, text.as_ref()));
        ty
    }

    pub fn position(&self, text: &str) -> Option<usize> {
        self.labels.iter().position(|label| label.text == text)
    }

    pub fn insert(&mut self, index: usize, text: &str) {
        let neighbours = [self.labels[..index].last(), self.labels.get(index)];
        let (place, fraction) = match neighbours.map(|it| it.and_then(Label::order)) {
            [None, None] => (0, Vec::new()),
            [Some((place, _)), None] => (place + 1, Vec::new()),
            [None, Some((place, _))] => (place - 1, Vec::new()),
            [Some((place, low)), Some((next, high))] => {
                (place, midpoint(low, (next == place).then_some(high)))
            }
        };
        let separator = if fraction.is_empty() { &[][..] } else { &[0] };
        let bytes = [&place.to_le_bytes(), text.as_bytes(), separator, &fraction].concat();
        let value = Row::pack([Datum::Enum(EnumValue(&bytes))]);
        self.labels.insert(index, Label { text: text.to_owned(), value });
    }

    pub fn text_of<'a>(&'a self, value: EnumValue<'a>) -> &'a str {
        match self.labels.binary_search_by_key(&Some(value.order()), Label::order) {
            Ok(index) => &self.labels[index].text,
            Err(_) => value.first_text(),
        }
    }

    /// Whether it gives every value of a `later` definition the text that it has there.
    pub fn writes_like(&self, later: &EnumType) -> bool {
        let is_alike =
            |it: &Label| matches!(it.datum(), Datum::Enum(value) if self.text_of(value) == it.text);
        later.labels.iter().all(is_alike)
    }
}

/// A fraction above `low`, and below `high` or else 1.
fn midpoint(low: &[u8], mut high: Option<&[u8]>) -> Vec<u8> {
    let mut digits = Vec::new();
    loop {
        let digit = |fraction: &[u8]| fraction.get(digits.len()).copied().unwrap_or(0);
        let (least, greatest) = (digit(low), high.map_or(BASE, digit));
        digits.push(least.midpoint(greatest));
        match greatest - least {
            0 => {}
            1 => high = None,
            _ => return digits,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::{RowRef, key};

    #[test]
    fn values_and_their_keys_keep_the_order_in_which_labels_were_placed() {
        let mut random = StdRng::seed_from_u64(1);
        let mut ty = EnumType::new(&["a", ""]);
        for round in 0..1200 {
            // Adding at one spot again and again makes the longest fractions.
            let end = ty.labels.len();
            let index = [1, end - 1, random.random_range(0..=end)][round / 400];
            ty.insert(index, &round.to_string());
        }
        let key_of = |label: &Label| {
            let mut bytes = Vec::new();
            key::push(&mut bytes, label.datum());
            bytes
        };
        for [low, high] in ty.labels.array_windows() {
            assert!(low.datum() < high.datum() && key_of(low) < key_of(high));
            assert!(!key_of(high).starts_with(&key_of(low)));
            assert!(RowRef::checked(low.value.bytes()).is_some());
        }
        assert!(ty.writes_like(&ty) && EnumType::new(&["a", ""]).writes_like(&ty));
    }

    #[test]
    fn an_earlier_definition_cannot_write_a_renamed_label() {
        let first = EnumType::new(&["a"]);
        for index in 0..2 {
            let mut later = EnumType::new(&["a", "b"]);
            later.labels[index].text = "c".to_owned();
            assert!(!first.writes_like(&later));
        }
    }
}
