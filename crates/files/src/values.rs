//! Names and values as people spell them. Where a spelling has two meanings, an option must say which.

use std::borrow::Cow;

use freshet_catalog::stage::{DateOrder, FileKind};
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, Type, codec, error};

use super::decoding::Reading;
use freshet_repr::jsonb::input::{is_integer, without_zero_fraction};

pub const DECLARE_COLUMNS: &str =
    "Declare the columns to read, as in FROM @s AS f (id int, name text).";

/// Where the text of a value comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// A field of CSV without quotes.
    Written,
    Quoted,
    /// A string of JSON or Parquet.
    String,
    /// Any other value of those. It has one meaning, so no option applies.
    Exact,
}

pub fn takes_any_text(ty: &Type) -> bool {
    ty.is_string() || matches!(ty, Type::Char | Type::Bytea)
}

fn is_number(ty: &Type) -> bool {
    is_integer(ty) || matches!(ty, Type::Float4 | Type::Float8 | Type::Numeric)
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    codec::utf8(bytes).map_err(|cause| {
        cause.with_hint(match bytes.contains(&0) {
            true => {
                "Text cannot hold a zero byte. If the file is in UTF-16, set ENCODING = 'UTF-16LE'."
            }
            false => "Set ENCODING, for instance to 'windows-1252'.",
        })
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
            (_, Some(decimal)) if is_number(ty) => {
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
        (text, spelling): (&str, Spelling),
        column: &Column,
        arena: &Arena,
    ) -> Result<()> {
        if spelling == Spelling::String && self.format.null.as_deref() == Some(text) {
            row.push(Datum::Null);
            return Ok(());
        }
        let plain = match spelling {
            Spelling::Exact => Ok(text.into()),
            Spelling::Written | Spelling::Quoted | Spelling::String => {
                self.respelled(text, &column.ty)
            }
        };
        let mut push = |text: &str| {
            codec::parse_modified(text, &column.ty, column.typmod, false, &self.zone, arena)
                .map(|value| row.push(value))
        };
        let pushed = plain.and_then(|plain| {
            push(&plain)
                .or_else(|cause| push(self.whole_number(&plain, spelling, column).ok_or(cause)?))
        });
        pushed.map_err(|cause| self.explain(cause, (text, spelling), column))
    }

    /// Programs that hold integers as floats write `1.0`. But people write a thousand as `1.000`.
    #[cold]
    fn whole_number<'a>(
        &self,
        text: &'a str,
        spelling: Spelling,
        column: &Column,
    ) -> Option<&'a str> {
        let is_settled = spelling == Spelling::Exact || self.format.decimal.is_some();
        without_zero_fraction(text.trim())
            .filter(|_| is_integer(&column.ty) && (is_settled || plain_number(text, ',').is_none()))
    }

    #[cold]
    fn explain(
        &self,
        mut error: Error,
        (text, spelling): (&str, Spelling),
        column: &Column,
    ) -> Error {
        let reads_with = |decimal| {
            plain_number(text, decimal).is_some_and(|it| {
                let it = without_zero_fraction(&it).unwrap_or(&it);
                codec::parse_text(it, &column.ty, &self.zone, &Arena::new()).is_ok()
            })
        };
        let is_placeholder = ["", "null", "na", "n/a", "nan", "\\n", "none", "-"]
            .contains(&&*text.trim().to_lowercase());
        if spelling != Spelling::Exact && is_placeholder {
            let null =
                self.format.null.as_deref().or((self.format.kind == FileKind::Csv).then_some(""));
            let options = [
                (null != Some(text)).then(|| format!("NULL = '{text}'")),
                (spelling == Spelling::Quoted).then(|| "FORCE_NULL = *".to_owned()),
            ];
            let options = Vec::from_iter(options.into_iter().flatten()).join(", ");
            if !options.is_empty() {
                error = error.with_hint(format!("If it stands for no value, set {options}."));
            }
        } else if spelling != Spelling::Exact
            && error.hint.is_none()
            && self.format.decimal.is_none()
            && is_number(&column.ty)
            && text.trim().contains([',', '.', ' ', '\'', '\u{a0}'])
            && (reads_with(',') || reads_with('.'))
        {
            error = ambiguous(
                text,
                "its marks may be decimal or group thousands",
                "Set DECIMAL = ',' or DECIMAL = '.'.",
            );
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
                    if self.wanted.are_inferred {
                        DECLARE_COLUMNS
                    } else {
                        "List the columns to load after the table, or take them by position with SELECT $1, $2."
                    },
                )),
            }
        };
        let places = self.wanted.columns.iter().map(place).collect::<Result<Vec<_>>>()?;
        match (0..names.len()).find(|at| !self.wanted.are_listed && !places.contains(at)) {
            Some(extra) if self.wanted.are_inferred => Err(fault(
                format!("the first file has no column \"{:.100}\"", names[extra]),
                DECLARE_COLUMNS,
            )),
            Some(extra) => Err(fault(
                format!("the table has no column \"{:.100}\"", names[extra]),
                "To leave it out, list the columns to load after the table.",
            )),
            None => Ok(places),
        }
    }
}
