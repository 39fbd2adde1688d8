//! Sets of characters. The named ones are those of ASCII, as under PostgreSQL's locale `C`.

use freshet_repr::Result;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::invalid;

pub(super) fn range(first: char, last: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(first, last)])
}

/// The class that `[:name:]` stands for.
pub(super) fn named(name: &str) -> Result<ClassUnicode> {
    let is_member: fn(&char) -> bool = match name {
        "alnum" => char::is_ascii_alphanumeric,
        "alpha" => char::is_ascii_alphabetic,
        "ascii" => char::is_ascii,
        "blank" => |c| matches!(c, ' ' | '\t'),
        "cntrl" => |c| c.is_control(),
        "digit" => char::is_ascii_digit,
        "graph" => char::is_ascii_graphic,
        "lower" => char::is_ascii_lowercase,
        "print" => |c| matches!(c, ' '..='~'),
        "punct" => char::is_ascii_punctuation,
        "space" => |c| freshet_repr::codec::is_space(*c),
        "upper" => char::is_ascii_uppercase,
        "word" => |c| c.is_ascii_alphanumeric() || *c == '_',
        "xdigit" => char::is_ascii_hexdigit,
        _ => return Err(invalid("invalid character class")),
    };
    Ok(ClassUnicode::new(('\0'..='\u{9f}').filter(is_member).map(|c| ClassUnicodeRange::new(c, c))))
}

/// The class of `\d`, `\s` or `\w`, or in upper case of its complement.
pub(super) fn shorthand(letter: char) -> Option<ClassUnicode> {
    let name = match letter.to_ascii_lowercase() {
        'd' => "digit",
        's' => "space",
        'w' => "word",
        _ => return None,
    };
    let mut class = named(name).ok()?;
    if letter.is_ascii_uppercase() {
        class.negate();
    }
    Some(class)
}

/// Adds the other case of each letter.
pub(super) fn fold_case(class: &mut ClassUnicode) {
    let has = |c| class.iter().any(|range| (range.start()..=range.end()).contains(&c));
    let letters = ('a'..='z').filter(|c| has(*c) || has(c.to_ascii_uppercase()));
    let both = letters.flat_map(|c| [c, c.to_ascii_uppercase()]);
    let both = ClassUnicode::new(both.map(|c| ClassUnicodeRange::new(c, c)));
    class.union(&both);
}
