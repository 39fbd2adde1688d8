//! `ts_headline`: the parts of a text that show best why it matches.
//!
//! A *cover* is a run of tokens that matches, and starts and ends with one that the query names.

use std::cmp::Reverse;

use freshet_repr::search::query::Query;
use freshet_repr::{Result, bail, check_size, codec, error};

use super::matching::{matches, names};
use super::tokens::Kind;
use super::{Configuration, Word};
use crate::Context;

pub struct Options {
    marks: [String; 2],
    delimiter: String,
    min_words: i64,
    max_words: i64,
    short_word: i64,
    max_fragments: i64,
    shows_all: bool,
}

/// `name = value` pairs, with commas or spaces between them. A value may be in quotes.
fn pairs(mut text: &str) -> Option<Vec<(String, String)>> {
    let (is_gap, mut pairs) = (|c: char| c == ',' || c.is_whitespace(), Vec::new());
    while !text.trim_matches(is_gap).is_empty() {
        let (name, rest) = text.split_once('=')?;
        let (rest, mut value) = (rest.trim_start(), String::new());
        match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                text = rest;
                while let Some(inner) = text.strip_prefix(quote) {
                    value.extend((text.len() < rest.len()).then_some(quote));
                    text = inner.split_once(quote).inspect(|it| value += it.0)?.1;
                }
            }
            first => {
                text = rest[first.len_utf8()..].trim_start_matches(|c| !is_gap(c));
                value += &rest[..rest.len() - text.len()];
            }
        }
        pairs.push((name.trim_matches(is_gap).trim_matches('"').to_ascii_lowercase(), value));
    }
    Some(pairs)
}

impl Options {
    pub fn parse(text: &str) -> Result<Options> {
        let (marks, delimiter) = (["<b>", "</b>"].map(str::to_owned), " ... ".to_owned());
        let mut all = Options {
            marks,
            delimiter,
            min_words: 15,
            max_words: 35,
            short_word: 3,
            max_fragments: 0,
            shows_all: false,
        };
        for (name, value) in pairs(text)
            .ok_or_else(|| error!(SYNTAX_ERROR, "invalid parameter list format: \"{text}\""))?
        {
            let number = || {
                value.trim().parse::<i32>().map(i64::from).map_err(|_| {
                    error!(
                        INVALID_TEXT_REPRESENTATION,
                        "invalid input syntax for type integer: \"{value}\""
                    )
                })
            };
            match &*name {
                "startsel" => all.marks[0] = value,
                "stopsel" => all.marks[1] = value,
                "fragmentdelimiter" => all.delimiter = value,
                "minwords" => all.min_words = number()?,
                "maxwords" => all.max_words = number()?,
                "shortword" => all.short_word = number()?,
                "maxfragments" => all.max_fragments = number()?,
                "highlightall" => all.shows_all = codec::parse_bool(&value) == Some(true),
                _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized headline parameter: \"{name}\""),
            }
        }
        if !all.shows_all
            && (!(1..all.max_words).contains(&all.min_words)
                || all.short_word < 0
                || all.max_fragments < 0)
        {
            bail!(
                INVALID_PARAMETER_VALUE,
                "MinWords must be positive and less than MaxWords, and no parameter may be negative"
            );
        }
        Ok(all)
    }
}

/// Its first token, and the one after its last.
type Run = std::ops::Range<usize>;

struct Text<'t> {
    words: Vec<Word<'t>>,
    /// The places of those that the query names.
    hits: Vec<usize>,
    options: &'t Options,
}

impl Text<'_> {
    fn is_hit(&self, at: usize) -> bool {
        self.hits.binary_search(&at).is_ok()
    }

    /// 1 for a word, and 0 for any other token.
    fn weight(&self, at: usize) -> i64 {
        let kind = self.words[at].kind;
        (!(matches!(kind, Kind::Blank | Kind::Tag) || kind.has_parts())).into()
    }

    fn length(&self, run: Run) -> i64 {
        run.map(|at| self.weight(at)).sum()
    }

    fn hits_in(&self, run: &Run) -> &[usize] {
        &self.hits[self.hits.partition_point(|it| *it < run.start)
            ..self.hits.partition_point(|it| *it < run.end)]
    }

    fn is_poor_end(&self, at: usize) -> bool {
        let Word { kind, text, .. } = self.words[at];
        let is_number = matches!(
            kind,
            Kind::Scientific | Kind::Version | Kind::Decimal | Kind::Signed | Kind::Unsigned
        );
        !self.is_hit(at)
            && (is_number
                || !kind.is_indexed()
                || kind.has_parts()
                || text.len() as i64 <= self.options.short_word)
    }

    /// The start of `run`, up to the token that makes it so many words.
    fn leading(&self, run: Run, words: i64) -> Run {
        let within = run.clone().scan(0, |count, at| {
            (std::mem::replace(count, *count + self.weight(at)) < words).then_some(at)
        });
        run.start..run.start + within.count()
    }

    /// The shortest one from each hit on.
    fn covers(&self, query: &Query, context: &dyn Context) -> Result<Vec<Run>> {
        let reach = (self
            .options
            .max_words
            .saturating_mul(10)
            .max(100)
            .saturating_mul(self.options.max_fragments.max(1))) as usize;
        let is_cover = |hits: &[usize]| {
            let words = || hits.iter().map(|at| &self.words[*at]);
            matches(query, &|term| {
                Some(
                    words()
                        .filter(|it| it.lexeme.as_ref().is_some_and(|it| names(term, it)))
                        .map(|it| it.position as u32)
                        .collect(),
                )
            })
        };
        let mut covers = Vec::new();
        for first in &self.hits {
            context.check_interrupt()?;
            let near = self.hits_in(&(*first..first.saturating_add(reach)));
            covers.extend(
                (0..near.len())
                    .find(|last| is_cover(&near[..=*last]))
                    .map(|last| *first..near[last] + 1),
            );
        }
        Ok(covers)
    }

    /// A cover, cut or stretched to the wanted number of words.
    fn fitted(&self, cover: &Run) -> Run {
        let Options { min_words, max_words, .. } = *self.options;
        let mut run = self.leading(cover.clone(), max_words);
        let mut length = self.length(run.clone());
        if length >= max_words {
            let mut at = run.end.min(cover.end - 1);
            while length > min_words && self.is_poor_end(at) {
                (length, run.end, at) = (length - self.weight(at), at, at - 1);
            }
            return run;
        }
        let is_done =
            |length, at| length >= max_words || (length >= min_words && !self.is_poor_end(at));
        while run.end < self.words.len() && !is_done(length, run.end - 1) {
            (length, run.end) = (length + self.weight(run.end), run.end + 1);
        }
        let is_short = length < min_words;
        while is_short && run.start > 0 && (run.start == cover.start || !is_done(length, run.start))
        {
            (length, run.start) = (length + self.weight(run.start - 1), run.start - 1);
        }
        run
    }

    fn best(&self, covers: &[Run]) -> Option<Run> {
        let score = |(run, cover): &(Run, &Run)| {
            (run.end >= cover.end, self.hits_in(run).len(), !self.is_poor_end(run.end - 1))
        };
        covers.iter().rev().map(|it| (self.fitted(it), it)).max_by_key(score).map(|it| it.0)
    }

    /// A piece of a cover, with words before and after it that nothing in `taken` has.
    fn widened(&self, piece: &Run, taken: &[Run]) -> Run {
        let (is_free, mut run) =
            (|at: usize| !taken.iter().any(|it| it.contains(&at)), piece.clone());
        let (mut before, room) = (0, (self.options.max_words - self.length(piece.clone())) / 2);
        while run.start > 0 && before < room && is_free(run.start - 1) {
            (before, run.start) = (before + self.weight(run.start - 1), run.start - 1);
        }
        run.start =
            (run.start..piece.start).find(|at| !self.is_poor_end(*at)).unwrap_or(piece.start);
        let mut length = self.length(run.clone());
        while run.end < self.words.len() && length < self.options.max_words && is_free(run.end) {
            (length, run.end) = (length + self.weight(run.end), run.end + 1);
        }
        run.start
            ..(piece.end..run.end)
                .rfind(|at| !self.is_poor_end(*at))
                .map_or(piece.end, |last| last + 1)
    }

    fn fragments(&self, covers: Vec<Run>) -> Vec<Run> {
        let mut pieces = Vec::new();
        for mut rest in covers {
            while let Some(first) = self.hits_in(&rest).first() {
                let reach = self.leading(*first..rest.end, self.options.max_words).end + 1;
                rest.start =
                    self.hits_in(&(*first..reach.min(rest.end))).last().unwrap_or(first) + 1;
                pieces.push(*first..rest.start);
            }
        }
        pieces.sort_by_cached_key(|it| (Reverse(self.hits_in(it).len()), self.length(it.clone())));
        let mut taken = Vec::<Run>::new();
        for piece in pieces {
            if (taken.len() as i64) < self.options.max_fragments
                && taken.iter().all(|it| it.end <= piece.start || piece.end <= it.start)
            {
                taken.push(self.widened(&piece, &taken));
            }
        }
        taken.sort_by_key(|it| it.start);
        taken
    }
}

pub fn headline(
    configuration: Configuration,
    text: &str,
    query: &Query,
    options: &Options,
    context: &dyn Context,
) -> Result<String> {
    check_size(text.len().saturating_mul(size_of::<Word>() / 4))?;
    let words = Vec::from_iter(configuration.words(text));
    let is_hit = |at: &usize| {
        words[*at].lexeme.as_ref().is_some_and(|it| query.terms().any(|term| names(term, it)))
    };
    let (hits, all) = ((0..words.len()).filter(is_hit).collect(), 0..words.len());
    let text = Text { words, hits, options };
    let mut runs = match options.max_fragments {
        0 if options.shows_all => vec![all.clone()],
        0 => Vec::from_iter(text.best(&text.covers(query, context)?)),
        _ => text.fragments(text.covers(query, context)?),
    };
    runs.extend(runs.is_empty().then(|| text.leading(all, options.min_words)));
    let (mut out, mut last) = (String::new(), None);
    for at in runs.into_iter().flatten() {
        out.extend(last.replace(at).filter(|last| last + 1 < at).map(|_| &*options.delimiter));
        match &text.words[at] {
            word if word.kind.has_parts() => {}
            word if word.kind == Kind::Tag && !options.shows_all => out.push(' '),
            word if text.is_hit(at) => {
                out.extend([&options.marks[0], word.text, &options.marks[1]])
            }
            word => out.push_str(word.text),
        }
        check_size(out.len())?;
    }
    Ok(out)
}
