//! `fuzzystrmatch`.

use freshet_repr::{Result, bail};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

const MAX_LEVENSHTEIN_CHARS: usize = 255;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "levenshtein" (source: Text, target: Text) -> Result<Int4> { distance(source, target, [1; 3]) }
        "levenshtein" (source: Text, target: Text, ins_cost: Int4, del_cost: Int4, sub_cost: Int4) -> Result<Int4> {
            distance(source, target, [ins_cost, del_cost, sub_cost])
        }
        "levenshtein_less_equal" (source: Text, target: Text, max_d: Int4) -> Result<Int4> {
            Ok(capped(distance(source, target, [1; 3])?, max_d))
        }
        "levenshtein_less_equal" (
            source: Text, target: Text, ins_cost: Int4, del_cost: Int4, sub_cost: Int4, max_d: Int4,
        ) -> Result<Int4> {
            Ok(capped(distance(source, target, [ins_cost, del_cost, sub_cost])?, max_d))
        }
        "soundex" | "text_soundex" (text: Text) -> Text { call.text(soundex(text)) }
        "difference" (left: Text, right: Text) -> Int4 {
            let [left, right] = [left, right].map(|it| format!("{:4}", soundex(it)));
            left.chars().zip(right.chars()).filter(|(left, right)| left == right).count() as i32
        }
    }
}

/// Beyond a limit that is not negative, any greater result is right.
fn capped(distance: i32, limit: i32) -> i32 {
    if limit < 0 { distance } else { distance.min(limit.saturating_add(1)) }
}

fn distance(source: &str, target: &str, costs: [i32; 3]) -> Result<i32> {
    let ([insertion, deletion, substitution], lengths) =
        (costs.map(i64::from), [source, target].map(|it| it.chars().count()));
    if !lengths.contains(&0) && lengths.iter().any(|it| *it > MAX_LEVENSHTEIN_CHARS) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "levenshtein argument exceeds maximum length of {MAX_LEVENSHTEIN_CHARS} characters"
        );
    }
    // For each start of `source`, the cost of turning it into the start of `target` so far.
    let mut row = Vec::from_iter((0..=lengths[0] as i64).map(|length| length * deletion));
    for wanted in target.chars() {
        let mut diagonal = row[0];
        row[0] += insertion;
        for (at, own) in source.chars().enumerate() {
            let best = (row[at + 1] + insertion)
                .min(row[at] + deletion)
                .min(diagonal + if own == wanted { 0 } else { substitution });
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[lengths[0]]
        .try_into()
        .map_err(|_| freshet_repr::error!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))
}

fn soundex(text: &str) -> String {
    let code = |c: char| {
        (1u8..)
            .zip(["BFPV", "CGJKQSXZ", "DT", "L", "MN", "R"])
            .find(|it| it.1.contains(c))
            .map(|it| char::from(b'0' + it.0))
    };
    let text = text.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_uppercase();
    let digits = text
        .chars()
        .zip(text.chars().skip(1))
        .filter_map(|(before, own)| code(own).filter(|it| Some(*it) != code(before)));
    text.chars()
        .next()
        .map(|first| [first].into_iter().chain(digits).chain(['0'; 3]).take(4).collect())
        .unwrap_or_default()
}
