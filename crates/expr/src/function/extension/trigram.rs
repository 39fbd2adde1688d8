//! `pg_trgm`: how alike two texts are, by the runs of three characters in their words.

use std::collections::BTreeSet;

use foldhash::HashMap;
use freshet_repr::{Array, Datum, Result, codec};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;

type Trigram = [char; 3];

const THRESHOLD: &str = "pg_trgm.similarity_threshold";
const WORD_THRESHOLD: &str = "pg_trgm.word_similarity_threshold";
const STRICT_THRESHOLD: &str = "pg_trgm.strict_word_similarity_threshold";

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "show_trgm" (text: Text) -> ArrayOf<Text> {
            Array::list(call.arena, distinct(call, text).iter().map(|it| Datum::Text(call.text(String::from_iter(it)))))
        }
        "similarity" (left: Text, right: Text) -> Float4 { similarity(call, left, right) }
        "<->" (left: Text, right: Text) -> Float4 { 1.0 - similarity(call, left, right) }
        stable "%" (left: Text, right: Text) -> Result<Bool> { reaches(call, THRESHOLD, similarity(call, left, right)) }
        stable "show_limit" () -> Result<Float4> { Ok(threshold(call, THRESHOLD)? as f32) }
        volatile "set_limit" (limit: Float4) -> Result<Float4> {
            call.context.change_setting(THRESHOLD, Some(&limit.to_string()), false).map(|_| limit)
        }
    }
    macro_rules! of_words {
        ($($is_strict:literal $setting:ident: $name:literal, $test:literal $flipped_test:literal, $distance:literal $flipped:literal;)*) => {$(
            functions! { list, call;
                $name (part: Text, text: Text) -> Result<Float4> { best_extent(call, part, text, $is_strict) }
                $distance (part: Text, text: Text) -> Result<Float4> { Ok(1.0 - best_extent(call, part, text, $is_strict)?) }
                $flipped (text: Text, part: Text) -> Result<Float4> { Ok(1.0 - best_extent(call, part, text, $is_strict)?) }
                stable $test (part: Text, text: Text) -> Result<Bool> { reaches(call, $setting, best_extent(call, part, text, $is_strict)?) }
                stable $flipped_test (text: Text, part: Text) -> Result<Bool> {
                    reaches(call, $setting, best_extent(call, part, text, $is_strict)?)
                }
            }
        )*};
    }
    of_words! {
        false WORD_THRESHOLD: "word_similarity", "<%" "%>", "<<->" "<->>";
        true STRICT_THRESHOLD: "strict_word_similarity", "<<%" "%>>", "<<<->" "<->>>";
    }
}

fn threshold(call: &Call<'_, '_>, setting: &str) -> Result<f64> {
    codec::parse_float8(&call.context.setting(setting)?.unwrap_or_default())
}

fn reaches(call: &Call<'_, '_>, setting: &str, similarity: f32) -> Result<bool> {
    Ok(f64::from(similarity) >= threshold(call, setting)?)
}

/// In order. Each word has two spaces before it and one after it.
fn trigrams(call: &Call<'_, '_>, text: &str) -> Vec<Trigram> {
    let (ctype, mut all) = (call.ctype(), Vec::new());
    for word in text.split(|c| !ctype.is_alphanumeric(c)).filter(|it| !it.is_empty()) {
        let mut window = [' '; 3];
        for c in word.chars().chain([' ']) {
            window = [window[1], window[2], ctype.lower(c)];
            all.push(window);
        }
    }
    all
}

fn distinct(call: &Call<'_, '_>, text: &str) -> BTreeSet<Trigram> {
    BTreeSet::from_iter(trigrams(call, text))
}

fn share(common: usize, left: usize, right: usize) -> f32 {
    if common == 0 { 0.0 } else { common as f32 / (left + right - common) as f32 }
}

fn similarity(call: &Call<'_, '_>, left: &str, right: &str) -> f32 {
    let [left, right] = [left, right].map(|it| distinct(call, it));
    share(left.intersection(&right).count(), left.len(), right.len())
}

/// The greatest similarity of `part` and a run of the trigrams of `text`, of whole words if it `is_strict`.
/// As in PostgreSQL, the run's start never moves back, which may miss a better one.
fn best_extent(call: &Call<'_, '_>, part: &str, text: &str, is_strict: bool) -> Result<f32> {
    let (wanted, all) = (distinct(call, part), trigrams(call, text));
    let first = if is_strict {
        0
    } else {
        all.iter().position(|it| wanted.contains(it)).unwrap_or(all.len())
    };
    // Each trigram of the run, with its last place.
    let (mut run, mut start, mut best) = (HashMap::<Trigram, usize>::default(), first, 0f32);
    for (end, trigram) in all.iter().enumerate().skip(first) {
        run.insert(*trigram, end);
        if !(if is_strict { trigram[2] == ' ' } else { wanted.contains(trigram) }) {
            continue;
        }
        call.context.check_interrupt()?;
        let (mut common, mut size, mut chosen) =
            (run.keys().filter(|it| wanted.contains(*it)).count(), run.len(), (-1.0, start));
        for (at, dropped) in all.iter().enumerate().take(end + 1).skip(start) {
            if (!is_strict || dropped[1] == ' ') && share(common, wanted.len(), size) > chosen.0 {
                chosen = (share(common, wanted.len(), size), at);
            }
            if run.get(dropped) == Some(&at) {
                (common, size) = (common - usize::from(wanted.contains(dropped)), size - 1);
            }
        }
        (best, start) = (best.max(chosen.0), chosen.1);
        run.retain(|_, at| *at >= start);
    }
    Ok(best)
}
