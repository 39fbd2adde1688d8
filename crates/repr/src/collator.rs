//! The order of text in a language, as ICU gives it.

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_collator::{CollatorBorrowed, CollatorPreferences};
use icu_locale_core::Locale;

use crate::{Ctype, Datum, Error, Result, error, key};

/// Names the keys that [`Collator`] makes. What was stored under another version is rebuilt at a start.
pub const VERSION: &str = "cldr-49.0.0-1";

/// ICU's older spellings of options and their values, each with that of BCP 47.
const OLD_WORDS: &str = "collation=co colalternate=ka colbackwards=kb colcasefirst=kf colcaselevel=kc \
    colnormalization=kk colnumeric=kn colreorder=kr colstrength=ks maxvariable=kv primary=level1 \
    secondary=level2 tertiary=level3 quaternary=level4 identical=identic yes=true no=false \
    non-ignorable=noignore phonebook=phonebk traditional=trad dictionary=dict";

pub struct Collator {
    icu: CollatorBorrowed<'static>,
    is_deterministic: bool,
}

/// A locale in any of the spellings of ICU and the C library, in that of BCP 47.
fn language_tag(locale: &str) -> String {
    let locale = locale.to_ascii_lowercase();
    let (name, options) = locale.split_once('@').unwrap_or((&locale, ""));
    let name = name.split('.').next().unwrap_or_default().replace('_', "-");
    let mut tag = if matches!(&*name, "" | "root") { "und".to_owned() } else { name };
    let renamed = |word| {
        OLD_WORDS.split(' ').find_map(|it| it.strip_prefix(word)?.strip_prefix('=')).unwrap_or(word)
    };
    for (key, value) in options.split(';').filter_map(|option| option.split_once('=')) {
        tag += &format!(
            "{}-{}-{}",
            if tag.contains("-u-") { "" } else { "-u" },
            renamed(key),
            renamed(value)
        );
    }
    tag
}

impl Collator {
    pub fn new(locale: &str, is_deterministic: bool) -> Result<Collator> {
        let invalid =
            || error!(INVALID_PARAMETER_VALUE, "could not open collator for locale \"{locale}\"");
        let parsed = Locale::try_from_str(&language_tag(locale)).map_err(|_| invalid())?;
        let mut options = CollatorOptions::default();
        for (key, value) in parsed.extensions.unicode.keywords.iter() {
            // `true` is no value at all.
            match (key.as_str(), &*value.to_string()) {
                ("ks", "level1") => options.strength = Some(Strength::Primary),
                ("ks", "level2") => options.strength = Some(Strength::Secondary),
                ("ks", "level3") => options.strength = Some(Strength::Tertiary),
                ("ks", "level4") => options.strength = Some(Strength::Quaternary),
                ("ks", "identic") => options.strength = Some(Strength::Identical),
                ("ka", "shifted") => options.alternate_handling = Some(AlternateHandling::Shifted),
                ("ka", "noignore") => {
                    options.alternate_handling = Some(AlternateHandling::NonIgnorable)
                }
                ("kc", "") => options.case_level = Some(CaseLevel::On),
                ("kc", "false") => options.case_level = Some(CaseLevel::Off),
                ("kv", "space") => options.max_variable = Some(MaxVariable::Space),
                ("kv", "punct") => options.max_variable = Some(MaxVariable::Punctuation),
                ("kv", "symbol") => options.max_variable = Some(MaxVariable::Symbol),
                ("kv", "currency") => options.max_variable = Some(MaxVariable::Currency),
                ("kn" | "kk", "" | "false") | ("kf", "upper" | "lower" | "false") | ("co", _) => {}
                ("kb" | "kr", _) => {
                    return Err(Error::unsupported(format_args!("the collation option {key}")));
                }
                _ => return Err(invalid()),
            }
        }
        let icu = CollatorBorrowed::try_new(CollatorPreferences::from(&parsed), options)
            .map_err(|_| invalid())?;
        Ok(Collator { icu, is_deterministic })
    }

    /// How a plan names one. This is a stored format.
    pub fn description(locale: &str, is_deterministic: bool) -> String {
        format!("{VERSION}|{}|{locale}", if is_deterministic { "d" } else { "n" })
    }

    /// The version, the locale, and whether it is deterministic.
    pub fn parts_of(description: &str) -> (&str, &str, bool) {
        let (version, rest) = description.split_once('|').unwrap_or_default();
        (version, rest.get(2..).unwrap_or_default(), rest.starts_with('d'))
    }

    /// Appends bytes that compare as the text, or the array of text, does.
    pub fn push_key(&self, value: Datum<'_>, out: &mut Vec<u8>) {
        let lowered;
        let text = match value {
            Datum::Text(text) => text,
            Datum::Bpchar(text) => text.trim_end_matches(' '),
            Datum::Citext(text) => {
                lowered = Ctype::Unicode.lowered(text);
                &lowered
            }
            Datum::Array(array) => {
                for element in array.elements() {
                    let mut own = Vec::new();
                    self.push_key(element, &mut own);
                    key::push(out, if element.is_null() { element } else { Datum::Bytes(&own) });
                }
                out.push(0);
                return array.shape().for_each(|number| key::push(out, Datum::Int(number.into())));
            }
            _ => return,
        };
        let Ok(()) = self.icu.write_sort_key_to(text, out);
        if self.is_deterministic {
            // ICU's keys have no 0.
            out.push(0);
            out.extend_from_slice(text.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_change_only_with_the_version() {
        let manifest = include_str!("../../../Cargo.lock");
        let locked = |name: &str| {
            manifest.split(&format!("name = \"{name}\"\nversion = \"")).nth(1)?.split('"').next()
        };
        let versions = (locked("icu_collator"), locked("icu_collator_data"), VERSION);
        assert_eq!(
            versions,
            (Some("2.4.1"), Some("2.4.0"), "cldr-49.0.0-1"),
            "raise VERSION together with ICU"
        );
    }

    #[test]
    fn older_spellings_mean_what_icu_documents() {
        assert_eq!(language_tag("de@collation=phonebook"), "de-u-co-phonebk");
        assert_eq!(
            language_tag("@colStrength=secondary;colNumeric=yes"),
            "und-u-ks-level2-kn-true"
        );
        assert_eq!(language_tag("en_US.UTF-8"), "en-us");
    }
}
