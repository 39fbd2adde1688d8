//! The types of text search: `tsvector`, `tsquery` and `regconfig`.

pub mod query;
pub mod vector;

use crate::codec::is_space;
use crate::{Datum, Error, Result, bail, error};

/// A longer word is not indexed.
pub const MAX_LEXEME_BYTES: usize = 2046;

/// The configurations, each with the OID that it has in PostgreSQL 15.
#[rustfmt::skip]
pub const CONFIGURATIONS: [(u32, &str); 19] = [
    (3748, "simple"), (13152, "arabic"), (13160, "danish"), (13162, "dutch"), (13164, "english"),
    (13166, "finnish"), (13168, "french"), (13170, "german"), (13172, "greek"), (13176, "hungarian"),
    (13182, "italian"), (13188, "norwegian"), (13190, "portuguese"), (13192, "romanian"),
    (13194, "russian"), (13198, "spanish"), (13200, "swedish"), (13202, "tamil"), (13204, "turkish"),
];

const WITHOUT_STEMMER: &str =
    "armenian basque catalan hindi indonesian irish lithuanian nepali serbian yiddish";

pub fn configuration_name(oid: u32) -> Option<&'static str> {
    CONFIGURATIONS.iter().find(|it| it.0 == oid).map(|it| it.1)
}

pub fn configuration_named(text: &str) -> Result<u32> {
    let folded = text.trim().to_ascii_lowercase();
    let name = folded.strip_prefix("pg_catalog.").unwrap_or(&folded).trim_matches('"');
    match CONFIGURATIONS.iter().find(|it| it.1 == name).map(|it| it.0).or(text.parse().ok()) {
        Some(oid) => Ok(oid),
        None if name.is_empty() || name.contains(' ') => bail!(INVALID_NAME, "invalid name syntax"),
        None if WITHOUT_STEMMER.split(' ').any(|it| it == name) => {
            Err(Error::unsupported(format_args!("the text search configuration {name}")))
        }
        None => bail!(UNDEFINED_OBJECT, "text search configuration \"{folded}\" does not exist"),
    }
}

pub(crate) fn write_configuration(datum: Datum<'_>, out: &mut String) {
    if datum == Datum::Int(0) {
        out.push('-');
    } else if let Datum::Int(oid) = datum {
        out.push_str(
            &configuration_name(oid as u32).map_or_else(|| oid.to_string(), str::to_owned),
        );
    }
}

/// Reads a word, in quotes or up to a character that `ends` it. `None` if it is malformed.
fn read_lexeme(rest: &mut &str, ends: impl Fn(char) -> bool) -> Option<String> {
    let (is_quoted, mut lexeme) = (rest.starts_with('\''), String::new());
    let mut chars = rest[is_quoted.into()..].chars();
    loop {
        *rest = chars.as_str();
        match chars.next() {
            Some('\'') if is_quoted && !chars.as_str().starts_with('\'') => {
                break *rest = chars.as_str();
            }
            Some(escape) if escape == '\\' || (escape == '\'' && is_quoted) => {
                lexeme.push(chars.next()?)
            }
            Some(c)
                if is_quoted || !(is_space(c) || ends(c) || (c == ':' && !lexeme.is_empty())) =>
            {
                lexeme.push(c)
            }
            _ if is_quoted => return None,
            _ => break,
        }
    }
    Some(lexeme).filter(|it| !it.is_empty())
}

fn check_lexeme(lexeme: &str) -> Result<()> {
    if lexeme.len() > MAX_LEXEME_BYTES {
        bail!(
            PROGRAM_LIMIT_EXCEEDED,
            "word is too long ({} bytes, max {MAX_LEXEME_BYTES} bytes)",
            lexeme.len()
        );
    }
    Ok(())
}

fn write_lexeme(lexeme: &str, out: &mut String) {
    out.extend(["'", &lexeme.replace('\\', "\\\\").replace('\'', "''"), "'"]);
}

fn syntax_error(ty: &str, text: &str) -> Error {
    error!(SYNTAX_ERROR, "syntax error in {ty}: \"{text}\"")
}

/// From 0 for `D` to 3 for `A`.
pub fn weight_of(letter: char) -> Option<u8> {
    "DCBA".find(letter.to_ascii_uppercase()).map(|it| it as u8)
}

pub fn letter_of(weight: u8) -> char {
    char::from(b'D' - weight)
}
