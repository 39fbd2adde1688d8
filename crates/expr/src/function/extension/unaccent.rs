//! `unaccent`.

use freshet_repr::{Result, bail};
use unicode_normalization::UnicodeNormalization;

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        pinnable "unaccent" (text: Text) -> Text { call.text(unaccented(text)) }
        pinnable "unaccent" (dictionary: Text, text: Text) -> Result<Text> {
            if dictionary.rsplit('.').next() != Some("unaccent") {
                bail!(UNDEFINED_OBJECT, "text search dictionary \"{dictionary}\" does not exist");
            }
            Ok(call.text(unaccented(text)))
        }
    }
}

/// The Latin letters and the signs that are spelled in ASCII.
#[rustfmt::skip]
fn is_respelled(c: char) -> bool {
    matches!(c, '¡' | '«' | '»'..='ſ' | 'Ơ' | 'ơ' | 'Ư' | 'ư' | 'Ǆ'..='ǜ' | 'Ǟ'..='ǡ' | 'Ǥ'..='ǭ' | 'Ǹ'..='ǻ'
        | 'Ȁ'..='ț' | 'Ȧ'..='ȳ' | 'Ḁ'..='ẚ' | 'Ạ'..='ỿ' | '‐'..='‖' | '‘'..='‟' | '…' | '‹' | '›' | 'ﬀ'..='ﬆ' | '！'..='～')
}

/// Those that PostgreSQL spells otherwise than `deunicode` does.
#[rustfmt::skip]
const SPELLINGS: [(char, &str); 12] = [
    ('\u{ad}', "-"), ('—', "-"), ('―', "-"), ('×', "*"), ('©', "(C)"), ('®', "(R)"), ('±', "+/-"),
    ('Þ', "TH"), ('ẞ', "SS"), ('ĸ', "q"), ('Ŋ', "N"), ('ŋ', "n"),
];

fn unaccented(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_ascii() => plain.push(c),
            '\u{300}'..='\u{362}' | '\u{20dd}'..='\u{20e4}' => {}
            'Ά'..='ώ' | 'ἀ'..='ῼ' | 'Ё' | 'ё' if c.is_alphabetic() => {
                plain.extend(c.nfd().take(1))
            }
            _ if let Some((_, spelling)) = SPELLINGS.iter().find(|it| it.0 == c) => {
                plain += spelling
            }
            _ if is_respelled(c) => {
                plain += deunicode::deunicode_char(c).unwrap_or_default().trim_end()
            }
            _ => plain.push(c),
        }
    }
    plain
}
