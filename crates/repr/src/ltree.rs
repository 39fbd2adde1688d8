//! The types of the extension `ltree`: paths of labels, and patterns for them.

use std::fmt::Write;

use crate::{Arena, Datum, Result, bail, error};

const MAX_LABEL_CHARS: usize = 255;
const MAX_LEVELS: usize = u16::MAX as usize;

fn is_in_label(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn check_label(label: &str, ty: &str) -> Result<()> {
    if label.is_empty() || !label.chars().all(is_in_label) {
        bail!(SYNTAX_ERROR, "{ty} syntax error at \"{label}\"");
    } else if label.chars().count() > MAX_LABEL_CHARS {
        bail!(NAME_TOO_LONG, "label string is too long");
    }
    Ok(())
}

fn check_levels(count: usize) -> Result<()> {
    if count > MAX_LEVELS {
        bail!(
            PROGRAM_LIMIT_EXCEEDED,
            "number of ltree labels ({count}) exceeds the maximum allowed ({MAX_LEVELS})"
        );
    }
    Ok(())
}

/// An `ltree`.
#[derive(Clone)]
pub struct Labels<'a>(pub Vec<&'a str>);

impl<'a> Labels<'a> {
    pub fn new(labels: Vec<&'a str>) -> Result<Labels<'a>> {
        check_levels(labels.len()).map(|()| Labels(labels))
    }

    pub fn parse(text: &'a str) -> Result<Labels<'a>> {
        let labels = text.split('.').filter(|_| !text.is_empty());
        Labels::new(labels.map(|it| check_label(it, "ltree").map(|()| it)).collect::<Result<_>>()?)
    }

    pub fn pack(&self, arena: &'a Arena) -> Datum<'a> {
        Datum::parts(arena, self.0.iter().map(|it| Datum::Text(it)))
    }

    pub fn unpack(datum: Datum<'a>) -> Option<Labels<'a>> {
        datum
            .as_parts()?
            .map(|it| if let Datum::Text(label) = it { Some(label) } else { None })
            .collect::<Option<_>>()
            .map(Labels)
    }
}

/// A label of an `lquery`, with its modifiers.
pub struct Variant<'a> {
    pub label: &'a str,
    /// `%`: it matches the words between underscores.
    pub is_by_words: bool,
    /// `@`.
    pub ignores_case: bool,
    /// `*`.
    pub is_prefix: bool,
}

/// What stands between two dots of an `lquery`.
pub struct Level<'a> {
    /// Empty for `*`.
    pub variants: Vec<Variant<'a>>,
    pub is_negated: bool,
    /// How many labels it takes at least and at most, if that is written.
    count: Option<(usize, usize)>,
}

impl Level<'_> {
    pub fn count(&self) -> (usize, usize) {
        self.count.unwrap_or(if self.variants.is_empty() { (0, MAX_LEVELS) } else { (1, 1) })
    }
}

fn read_count(text: &str) -> Result<(usize, usize)> {
    let malformed = || error!(SYNTAX_ERROR, "lquery syntax error at \"{text}\"");
    let limit = |digits: &str, default| match digits.parse() {
        _ if digits.is_empty() => Ok(default),
        _ if !digits.bytes().all(|it| it.is_ascii_digit()) => Err(malformed()),
        Ok(limit @ ..=MAX_LEVELS) => Ok(limit),
        _ => bail!(
            PROGRAM_LIMIT_EXCEEDED,
            "lquery syntax error: a limit exceeds the maximum allowed ({MAX_LEVELS})"
        ),
    };
    let inner = text.strip_suffix('}').filter(|it| !it.is_empty()).ok_or_else(malformed)?;
    let (low, high) = inner.split_once(',').unwrap_or((inner, inner));
    Some((limit(low, 0)?, limit(high, MAX_LEVELS)?)).filter(|it| it.0 <= it.1).ok_or_else(malformed)
}

pub fn levels(text: &str) -> Result<Vec<Level<'_>>> {
    fn variant(written: &str) -> Result<Variant<'_>> {
        let label = written.trim_end_matches(['%', '@', '*']);
        let [is_by_words, ignores_case, is_prefix] =
            ['%', '@', '*'].map(|it| written[label.len()..].contains(it));
        check_label(label, "lquery").map(|()| Variant {
            label,
            is_by_words,
            ignores_case,
            is_prefix,
        })
    }
    fn level(written: &str) -> Result<Level<'_>> {
        let (names, count) =
            written.split_once('{').map_or((written, None), |it| (it.0, Some(it.1)));
        let variants = names.strip_prefix('!').unwrap_or(names).split('|').filter(|_| names != "*");
        Ok(Level {
            variants: variants.map(variant).collect::<Result<_>>()?,
            is_negated: names.starts_with('!'),
            count: count.map(read_count).transpose()?,
        })
    }
    check_levels(text.split('.').count())?;
    text.split('.').map(level).collect()
}

/// The one spelling of an `lquery`, as which it is held.
pub(crate) fn parse_query<'a>(text: &str, arena: &'a Arena) -> Result<Datum<'a>> {
    let spelled = |level: &Level<'_>| {
        let variant = |it: &Variant<'_>| {
            let marks = [(it.is_by_words, '%'), (it.ignores_case, '@'), (it.is_prefix, '*')];
            String::from_iter(
                it.label.chars().chain(marks.into_iter().filter(|it| it.0).map(|it| it.1)),
            )
        };
        let mut text = if level.variants.is_empty() {
            "*"
        } else if level.is_negated {
            "!"
        } else {
            ""
        }
        .to_owned();
        text += &Vec::from_iter(level.variants.iter().map(variant)).join("|");
        _ = match level.count {
            None => Ok(()),
            Some((0, MAX_LEVELS)) => {
                text.write_str(if level.variants.is_empty() { "" } else { "{,}" })
            }
            Some((low, high)) if low == high => write!(text, "{{{low}}}"),
            Some((0, high)) => write!(text, "{{,{high}}}"),
            Some((low, MAX_LEVELS)) => write!(text, "{{{low},}}"),
            Some((low, high)) => write!(text, "{{{low},{high}}}"),
        };
        text
    };
    Ok(Datum::Text(arena.alloc_str(&Vec::from_iter(levels(text)?.iter().map(spelled)).join("."))))
}
