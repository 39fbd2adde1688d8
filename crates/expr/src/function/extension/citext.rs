//! The casts, operators and functions that PostgreSQL's extension `citext` declares.
//!
//! `strpos(name, 'b')` of a `citext` column finds its overload here, and so finds `B`. A function that
//! has none, such as `starts_with`, gets the value cast to `text`, in which case counts.

use freshet_repr::{Array, Result};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::like::like_in_any_case;
use crate::function::regexp::{first_match, is_match, matches, replace, split};
use crate::function::text::{position, translate};
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit "::" for T in [Text, Varchar] (value: Citext) -> T { value }
        assignment "::" (value: Citext) -> Bpchar { value }
        assignment "::" for T in [Text, Varchar] (value: T) -> Citext { value }
        assignment "::" (value: Bpchar) -> Citext { value.trim_end_matches(' ') }
        assignment "::" (value: Bool) -> Citext { if value { "true" } else { "false" } }

        "~~" | "~~*" for T in [Citext, Text] (text: Citext, pattern: T) -> Result<Bool> {
            like_in_any_case(call, text, pattern)
        }
        "!~~" | "!~~*" for T in [Citext, Text] (text: Citext, pattern: T) -> Result<Bool> {
            Ok(!like_in_any_case(call, text, pattern)?)
        }
        "~" | "~*" for T in [Citext, Text] (text: Citext, pattern: T) -> Result<Bool> {
            is_match(call, text, pattern, "i")
        }
        "!~" | "!~*" for T in [Citext, Text] (text: Citext, pattern: T) -> Result<Bool> {
            Ok(!is_match(call, text, pattern, "i")?)
        }

        defaults("''") "regexp_match" (text: Citext, pattern: Citext, flags: Text) -> Result<Option<ArrayOf<Text>>> {
            first_match(call, text, pattern, &in_any_case(flags))
        }
        defaults("''") "regexp_matches" (text: Citext, pattern: Citext, flags: Text) -> ["": ArrayOf<Text>] {
            matches(call, text, pattern, &in_any_case(flags))
        }
        defaults("''") "regexp_replace" (text: Citext, pattern: Citext, replacement: Text, flags: Text) -> Result<Text> {
            replace(call, text, pattern, replacement, &in_any_case(flags), (1, None))
        }
        defaults("''") "regexp_split_to_array" (text: Citext, pattern: Citext, flags: Text) -> Result<ArrayOf<Text>> {
            Ok(Array::list(call.arena, split(call, text, pattern, &in_any_case(flags))?))
        }
        defaults("''") "regexp_split_to_table" (text: Citext, pattern: Citext, flags: Text) -> ["": Text] {
            rows_of(split(call, text, pattern, &in_any_case(flags))?.map(Ok))
        }
        "strpos" (text: Citext, sought: Citext) -> Int4 {
            position(&call.ctype().lowered(text), &call.ctype().lowered(sought))
        }
        // These two go by regular expressions, and so differ from those of `text` in more than case.
        "replace" (text: Citext, from: Citext, to: Citext) -> Result<Text> {
            replace(call, text, &as_pattern(from), to, "gi", (1, None))
        }
        "split_part" (text: Citext, delimiter: Citext, n: Int4) -> Result<Option<Text>> {
            let mut parts = split(call, text, &as_pattern(delimiter), "i")?;
            let skipped = usize::try_from(i64::from(n) - 1).ok();
            Ok(skipped.and_then(|skipped| parts.nth(skipped)).and_then(Text::from_datum))
        }
        "translate" (text: Citext, from: Citext, to: Text) -> Text {
            let halfway = translate(text, &call.ctype().lowered(from), to);
            call.text(translate(&halfway, &String::from_iter(from.chars().map(|c| call.ctype().upper(c))), to))
        }
    }
}

/// The flag `c` asks that case count after all.
fn in_any_case(flags: &str) -> String {
    format!("{flags}{}", if flags.contains('c') { "" } else { "i" })
}

/// A regular expression that matches just this text.
fn as_pattern(text: &str) -> String {
    let is_special = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
    text.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
}
