//! Names and values as people spell them. Where a spelling has two meanings, an option must say which.

use std::borrow::Cow;

use freshet_catalog::stage::DateOrder;
use freshet_repr::{Arena, Column, Error, Result, Row, Type, codec, error};

use super::decoding::Reading;

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    codec::utf8(bytes).map_err(|cause| {
        cause.with_hint("Set ENCODING, for instance to 'windows-1252' or 'UTF-16LE'.")
    })
}

pub fn is_same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.trim()
            .chars()
            .flat_map(char::to_lowercase)
            .map(|it| if it == '-' || it.is_whitespace() { '_' } else { it })
    }
    letters(a).eq(letters(b))
}

fn ambiguous(text: &str, doubt: &str, hint: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "\"{text:.100}\" is ambiguous: {doubt}").with_hint(hint)
}

/// A number as PostgreSQL spells it, given its decimal mark. Groups must have three digits.
fn plain_number(text: &str, decimal: char) -> Option<String> {
    let (whole, fraction) = text.trim().split_once(decimal).unzip();
    let mut groups =
        whole.unwrap_or(text.trim()).split(['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}']);
    let mut plain = groups.next()?.to_owned();
    let leads_groups = matches!(plain.trim_start_matches(['+', '-']).as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3);
    for group in groups {
        plain += (leads_groups && group.len() == 3).then_some(group)?;
    }
    Some(fraction.into_iter().fold(plain, |plain, fraction| plain + "." + fraction))
}

/// The three numbers that a date starts with, unless the first is plainly a year, and the rest.
fn date_parts(text: &str) -> Option<([&str; 3], &str)> {
    let (mut rest, mut parts) =
        (text.trim_start_matches(|it: char| it.is_whitespace() || it == ','), [""; 3]);
    for (nth, part) in parts.iter_mut().enumerate() {
        rest = if nth == 0 { rest } else { rest.strip_prefix(['/', '.', '-', ' '])?.trim_start() };
        (*part, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        if part.is_empty() || (nth < 2 && part.len() > 2) {
            return None;
        }
    }
    Some((parts, rest))
}

impl Reading {
    fn respelled<'a>(&self, text: &'a str, ty: &Type) -> Result<Cow<'a, str>> {
        match (ty, self.format.decimal) {
            (Type::Date | Type::Timestamp | Type::TimestampTz, _) => {
                let Some(([a, b, c], rest)) = date_parts(text) else { return Ok(text.into()) };
                let [month, day, year] = match self.format.date_order {
                    Some(DateOrder::Mdy) => [a, b, c],
                    Some(DateOrder::Dmy) => [b, a, c],
                    Some(DateOrder::Ymd) => [b, c, a],
                    None => {
                        return Err(ambiguous(
                            text,
                            "the file may have the day or the month first",
                            "Set DATE_ORDER to DMY, MDY or YMD.",
                        ));
                    }
                };
                Ok(format!("{month}/{day}/{year}{rest}").into())
            }
            (
                Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric,
                Some(decimal),
            ) => {
                let invalid = || {
                    error!(
                        INVALID_TEXT_REPRESENTATION,
                        "\"{text:.100}\" is no number with the decimal mark '{decimal}'"
                    )
                    .with_hint("Set DECIMAL.")
                };
                plain_number(text, decimal).map(Cow::from).ok_or_else(invalid)
            }
            _ => Ok(text.into()),
        }
    }

    #[inline]
    pub(super) fn push(
        &self,
        row: &mut Row,
        text: &str,
        column: &Column,
        arena: &Arena,
    ) -> Result<()> {
        let pushed = self.respelled(text, &column.ty).and_then(|text| {
            codec::parse_modified(&text, &column.ty, column.typmod, false, &self.zone, arena)
                .map(|value| row.push(value))
        });
        pushed.map_err(|cause| self.explain(cause, text, column))
    }

    #[cold]
    fn explain(&self, mut error: Error, text: &str, column: &Column) -> Error {
        let is_number = |decimal| {
            plain_number(text, decimal).is_some_and(|it| {
                codec::parse_text(&it, &column.ty, &self.zone, &Arena::new()).is_ok()
            })
        };
        if error.hint.is_none()
            && self.format.decimal.is_none()
            && !text.bytes().all(|it| it.is_ascii_digit())
        {
            if matches!(
                column.ty,
                Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric
            ) && text.trim().contains([',', ' ', '\'', '\u{a0}'])
                && (is_number(',') || is_number('.'))
            {
                error = ambiguous(
                    text,
                    "its marks may be decimal or group thousands",
                    "Set DECIMAL = ',' or DECIMAL = '.'.",
                );
            } else if ["null", "na", "n/a", "\\n", "none", "-"]
                .contains(&&*text.trim().to_lowercase())
            {
                error = error.with_hint(format!("If it stands for no value, set NULL = '{text}'."));
            }
        }
        error.message = format!("column \"{}\": {:.300}", column.name, error.message);
        error
    }

    /// How many of the wanted columns are among `names`.
    pub(super) fn count_named(&self, names: &[String]) -> usize {
        self.wanted
            .columns
            .iter()
            .filter(|column| names.iter().any(|name| is_same_name(name, &column.name)))
            .count()
    }

    pub(super) fn places_by_name(&self, names: &[String]) -> Result<Vec<usize>> {
        let fault =
            |message: String, hint| error!(BAD_COPY_FILE_FORMAT, "{message}").with_hint(hint);
        let place = |Column { name, .. }: &Column| {
            let mut found =
                Vec::from_iter((0..names.len()).filter(|at| is_same_name(&names[*at], name)));
            if found.len() > 1 {
                found.retain(|at| names[*at] == *name);
            }
            match found[..] {
                [place] => Ok(place),
                _ => Err(fault(
                    format!(
                        "the file must name the column \"{name}\" once, and has: {:.300}",
                        names.join(", ")
                    ),
                    "List the columns to load after the table, or take them by position with SELECT $1, $2.",
                )),
            }
        };
        let places = self.wanted.columns.iter().map(place).collect::<Result<Vec<_>>>()?;
        match (0..names.len()).find(|at| !self.wanted.are_listed && !places.contains(at)) {
            Some(extra) => Err(fault(
                format!("the table has no column \"{:.100}\"", names[extra]),
                "To leave it out, list the columns to load after the table.",
            )),
            None => Ok(places),
        }
    }
}
