//! Text search: from text to lexemes, and from those to matches, ranks and headlines.
//!
//! Lexemes are stored in columns and indexes, so what a text gives must not change between releases.

pub mod headline;
pub mod matching;
pub mod rank;
pub mod tokens;
pub mod wording;

use std::sync::OnceLock;

use foldhash::HashSet;
use freshet_repr::search::{MAX_LEXEME_BYTES, configuration_name};
use freshet_repr::{Ctype, Result, error};
use rust_stemmers::{Algorithm, Stemmer};

use self::tokens::Kind;

/// A longer word is kept as it is.
const MAX_STEMMED_BYTES: usize = 1000;

struct Language {
    name: &'static str,
    algorithm: Algorithm,
    /// That of NLTK's list of stop words, if PostgreSQL has one too.
    code: &'static str,
    /// The words that only one of the two lists has.
    differing: &'static str,
}

const fn language(
    name: &'static str,
    algorithm: Algorithm,
    code: &'static str,
    differing: &'static str,
) -> Language {
    Language { name, algorithm, code, differing }
}

#[rustfmt::skip]
const LANGUAGES: [Language; 18] = [
    language("english", Algorithm::English, "en", "ain aren couldn d didn doesn hadn hasn haven isn ll m ma \
        mightn mustn needn o re shan shouldn ve wasn weren won wouldn y"),
    language("arabic", Algorithm::Arabic, "", ""),
    language("danish", Algorithm::Danish, "da", ""),
    language("dutch", Algorithm::Dutch, "nl", ""),
    language("finnish", Algorithm::Finnish, "fi", ""),
    language("french", Algorithm::French, "fr", "ils les"),
    language("german", Algorithm::German, "de", "dass unse unsem unsen unsere unserem unseren unseres unses"),
    language("greek", Algorithm::Greek, "", ""),
    language("hungarian", Algorithm::Hungarian, "hu", "elsõ első elõ elő elõször először elõtt előtt õ ő õk ők õket őket"),
    language("italian", Algorithm::Italian, "it", ""),
    language("norwegian", Algorithm::Norwegian, "no", ""),
    language("portuguese", Algorithm::Portuguese, "pt", "estar haver ser é"),
    language("romanian", Algorithm::Romanian, "", ""),
    language("russian", Algorithm::Russian, "ru", ""),
    language("spanish", Algorithm::Spanish, "es", "vosotras vosotros vosostras vosostros"),
    language("swedish", Algorithm::Swedish, "sv", ""),
    language("tamil", Algorithm::Tamil, "", ""),
    language("turkish", Algorithm::Turkish, "tr", ""),
];
const ENGLISH: usize = 0;

/// `None` for a stop word.
fn stem(language: usize, word: String) -> Option<String> {
    static STOP_WORDS: [OnceLock<HashSet<&str>>; LANGUAGES.len()] =
        [const { OnceLock::new() }; LANGUAGES.len()];
    let Language { name, algorithm, code, differing } = LANGUAGES[language];
    let stop_words = STOP_WORDS[language].get_or_init(|| {
        let listed =
            HashSet::from_iter(stop_words::lookup(code).unwrap_or_default().iter().copied());
        &listed ^ &differing.split_whitespace().collect::<HashSet<_>>()
    });
    if stop_words.contains(&*word) {
        return None;
    } else if word.len() > MAX_STEMMED_BYTES {
        return Some(word);
    }
    let word = if name == "russian" { word.replace('ё', "е") } else { word };
    Some(Stemmer::create(algorithm).stem(&word).into_owned())
        .filter(|it| !it.is_empty())
        .or(Some(word))
}

#[derive(Clone, Copy)]
pub struct Configuration {
    /// `None` for `simple`.
    language: Option<usize>,
    ctype: Ctype,
}

/// A token of a text.
pub struct Word<'t> {
    pub text: &'t str,
    pub kind: Kind,
    /// From 1. Stop words have one too, and other tokens share that of the word before them.
    pub position: usize,
    pub lexeme: Option<String>,
}

impl Configuration {
    pub fn new(oid: u32, ctype: Ctype) -> Result<Configuration> {
        let name = configuration_name(oid).ok_or_else(|| {
            error!(UNDEFINED_OBJECT, "text search configuration {oid} does not exist")
        })?;
        Ok(Configuration { language: LANGUAGES.iter().position(|it| it.name == name), ctype })
    }

    pub fn lexeme(self, text: &str, kind: Kind) -> Option<String> {
        let lowered = self.ctype.lowered(text);
        match (self.language, kind) {
            (Some(own), Kind::AsciiWord | Kind::AsciiCompound | Kind::AsciiPart)
                if LANGUAGES[own].name == "russian" =>
            {
                stem(ENGLISH, lowered)
            }
            (
                Some(own),
                Kind::AsciiWord
                | Kind::AsciiCompound
                | Kind::AsciiPart
                | Kind::Word
                | Kind::Compound
                | Kind::Part,
            ) => stem(own, lowered),
            _ => Some(lowered),
        }
    }

    pub fn words(self, text: &str) -> impl Iterator<Item = Word<'_>> {
        let tokens = tokens::split(text, self.ctype)
            .filter(|it| it.1.len() <= MAX_LEXEME_BYTES || it.0 == Kind::Blank);
        tokens.scan(0, move |position, (kind, text)| {
            *position += usize::from(kind.is_indexed());
            Some(Word {
                text,
                kind,
                position: *position,
                lexeme: kind.is_indexed().then(|| self.lexeme(text, kind)).flatten(),
            })
        })
    }
}
