//! Sets of characters.

use std::sync::OnceLock;

use freshet_repr::{Ctype, Result};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::invalid;

pub(super) fn range(first: char, last: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(first, last)])
}

fn of_characters(all: impl Iterator<Item = char>) -> ClassUnicode {
    ClassUnicode::new(all.map(|c| ClassUnicodeRange::new(c, c)))
}

/// Spaces that forbid a line break count as punctuation, as in the C library.
fn is_space(c: char) -> bool {
    c.is_whitespace() && !matches!(c, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}

fn is_letter(c: char) -> bool {
    c.is_alphabetic()
        || (!c.is_ascii()
            && c.is_numeric()
            && !matches!(c, '²'..='¾' | '⁰'..='₉' | '⅐'..='⅟' | '①'..='➓'))
}

fn is_visible(c: char) -> bool {
    !c.is_control() && !is_space(c)
}

type Membership = fn(char) -> bool;

const NAMED: [(&str, Membership); 14] = [
    ("alnum", |c| is_letter(c) || c.is_ascii_digit()),
    ("alpha", is_letter),
    ("ascii", |c| c.is_ascii()),
    ("blank", |c| matches!(c, ' ' | '\t')),
    ("cntrl", char::is_control),
    ("digit", |c| c.is_ascii_digit()),
    ("graph", is_visible),
    ("lower", char::is_lowercase),
    ("print", |c| !c.is_control()),
    ("punct", |c| is_visible(c) && !is_letter(c) && !c.is_ascii_digit()),
    ("space", is_space),
    ("upper", char::is_uppercase),
    ("word", |c| is_letter(c) || c.is_ascii_digit() || c == '_'),
    ("xdigit", |c| c.is_ascii_hexdigit()),
];

/// The class that `[:name:]` stands for.
pub(super) fn named(name: &str, ctype: Ctype) -> Result<ClassUnicode> {
    static WHOLE: [OnceLock<ClassUnicode>; NAMED.len()] = [const { OnceLock::new() }; NAMED.len()];
    let at = NAMED
        .iter()
        .position(|it| it.0 == name)
        .ok_or_else(|| invalid("invalid character class"))?;
    let up_to = |last| of_characters(('\0'..=last).filter(|c| NAMED[at].1(*c)));
    Ok(match name {
        "cntrl" => up_to('\u{9f}'),
        "ascii" | "blank" | "digit" | "xdigit" => up_to('\x7f'),
        _ if ctype == Ctype::Ascii => up_to('\x7f'),
        _ => WHOLE[at].get_or_init(|| up_to(char::MAX)).clone(),
    })
}

/// The class of `\d`, `\s` or `\w`, or in upper case of its complement.
pub(super) fn shorthand(letter: char, ctype: Ctype) -> Option<ClassUnicode> {
    let name = match letter.to_ascii_lowercase() {
        'd' => "digit",
        's' => "space",
        'w' => "word",
        _ => return None,
    };
    let mut class = named(name, ctype).ok()?;
    if letter.is_ascii_uppercase() {
        class.negate();
    }
    Some(class)
}

/// Adds the other case of each letter.
pub(super) fn fold_case(class: &mut ClassUnicode, ctype: Ctype) {
    static CASED: OnceLock<Vec<char>> = OnceLock::new();
    let has_case = |c: &char| Ctype::Unicode.lower(*c) != Ctype::Unicode.upper(*c);
    let letters = class.iter().flat_map(|range| {
        let (first, last) = (range.start(), range.end());
        let is_short = last as u32 - (first as u32) < 256;
        let cased = if is_short {
            &[][..]
        } else {
            CASED.get_or_init(|| ('\0'..='\u{1ffff}').filter(has_case).collect())
        };
        let within =
            &cased[cased.partition_point(|c| *c < first)..cased.partition_point(|c| *c <= last)];
        (first..=last).take(if is_short { usize::MAX } else { 0 }).chain(within.iter().copied())
    });
    let both = of_characters(letters.flat_map(|c| [ctype.lower(c), ctype.upper(c)]));
    class.union(&both);
}
