//! The operators and functions of regular expressions.

use std::ops::Range;
use std::rc::Rc;

use freshet_repr::{Array, Datum, Result, bail, error};

use super::like::similar_to_regex;
use super::text::{length, offset};
use super::{Call, check_size};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::regex::{Captures, Options, Regex};
use crate::table::{Rows, rows_of};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "~" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> { is_match(call, text, pattern, "") }
        "~*" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> { is_match(call, text, pattern, "i") }
        "!~" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            Ok(!is_match(call, text, pattern, "")?)
        }
        "!~*" for T in [Text, Bpchar] (text: T, pattern: Text) -> Result<Bool> {
            Ok(!is_match(call, text, pattern, "i")?)
        }
        "substring" (text: Text, pattern: Text) -> Result<Option<Text>> { substring(call, text, pattern) }
        "substring" (text: Text, pattern: Text, escape: Text) -> Result<Option<Text>> {
            substring(call, text, &similar_to_regex(pattern, escape)?)
        }
        defaults("''") "regexp_like" (text: Text, pattern: Text, flags: Text) -> Result<Bool> {
            is_match(call, text, pattern, flags)
        }
        defaults("''") "regexp_match" (text: Text, pattern: Text, flags: Text) -> Result<Option<ArrayOf<Text>>> {
            first_match(call, text, pattern, flags)
        }
        defaults("''") "regexp_matches" (text: Text, pattern: Text, flags: Text) -> ["": ArrayOf<Text>] {
            matches(call, text, pattern, flags)
        }
        defaults("''") "regexp_split_to_array" (text: Text, pattern: Text, flags: Text) -> Result<ArrayOf<Text>> {
            Ok(Array::list(call.arena, split(call, text, pattern, flags)?))
        }
        defaults("''") "regexp_split_to_table" (text: Text, pattern: Text, flags: Text) -> ["": Text] {
            rows_of(split(call, text, pattern, flags)?.map(Ok))
        }
        defaults("''") "regexp_replace" (text: Text, pattern: Text, replacement: Text, flags: Text) -> Result<Text> {
            replace(call, text, pattern, replacement, flags, (1, None))
        }
        "regexp_replace" (text: Text, pattern: Text, replacement: Text, start: Int4) -> Result<Text> {
            replace(call, text, pattern, replacement, "", (start, None))
        }
        defaults("''") "regexp_replace" (
            text: Text, pattern: Text, replacement: Text, start: Int4, n: Int4, flags: Text,
        ) -> Result<Text> {
            replace(call, text, pattern, replacement, flags, (start, Some(n)))
        }
        defaults("1, ''") "regexp_count" (text: Text, pattern: Text, start: Int4, flags: Text) -> Result<Int4> {
            let from = start_offset(text, start)?;
            let regex = compile(call, pattern, flags)?;
            let mut found = regex.find_all(text, from, call.context);
            found.try_fold(0, |count, captures| captures.map(|_| count + 1))
        }
        defaults("1, 1, 0, '', 0") "regexp_instr" (
            text: Text, pattern: Text, start: Int4, n: Int4, endoption: Int4, flags: Text, subexpr: Int4,
        ) -> Result<Int4> {
            check_parameter("endoption", endoption, matches!(endoption, 0 | 1))?;
            let found = locate(call, text, pattern, flags, [start, n, subexpr])?;
            Ok(found.map_or(0, |at| length(&text[..if endoption == 0 { at.start } else { at.end }]) + 1))
        }
        defaults("1, 1, '', 0") "regexp_substr" (
            text: Text, pattern: Text, start: Int4, n: Int4, flags: Text, subexpr: Int4,
        ) -> Result<Option<Text>> {
            Ok(locate(call, text, pattern, flags, [start, n, subexpr])?.map(|at| &text[at]))
        }
    }
}

/// For a function that does not take the flag `g`.
fn compile(call: &Call, pattern: &str, flags: &str) -> Result<Rc<Regex>> {
    match Options::parse(flags, call.ctype())? {
        (options, false) => Regex::new(pattern, options),
        (_, true) => {
            bail!(
                INVALID_PARAMETER_VALUE,
                "{}() does not support the \"global\" option",
                call.name()
            )
        }
    }
}

pub(super) fn first_match<'a>(
    call: &Call<'a, '_>,
    text: &str,
    pattern: &str,
    flags: &str,
) -> Result<Option<Array<'a>>> {
    let found = compile(call, pattern, flags)?.find(text, 0, call.context)?;
    Ok(found.map(|captures| groups(call, text, &captures)))
}

pub(super) fn matches(call: &Call, text: &str, pattern: &str, flags: &str) -> Result<Rows> {
    let (options, is_global) = Options::parse(flags, call.ctype())?;
    let regex = Regex::new(pattern, options)?;
    let found = regex.find_all(text, 0, call.context).take(if is_global { usize::MAX } else { 1 });
    rows_of(found.map(|captures| Ok(Datum::Array(groups(call, text, &captures?)))))
}

pub(super) fn is_match(call: &Call, text: &str, pattern: &str, flags: &str) -> Result<bool> {
    compile(call, pattern, flags)?.is_match(text, call.context)
}

fn check_parameter(name: &str, value: i32, is_valid: bool) -> Result<()> {
    let invalid =
        || error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}");
    is_valid.then_some(()).ok_or_else(invalid)
}

/// Where the character `start`, from 1, begins; past the end if the text is too short for that.
fn start_offset(text: &str, start: i32) -> Result<usize> {
    check_parameter("start", start, start > 0)?;
    Ok(if start > 1 && start - 1 > length(text) {
        usize::MAX
    } else {
        offset(text, start as usize - 1)
    })
}

/// The groups, or the whole match if the pattern has none.
fn reported(captures: &Captures) -> &[Option<Range<usize>>] {
    &captures[usize::from(captures.len() > 1)..]
}

fn groups<'a>(call: &Call<'a, '_>, text: &str, captures: &Captures) -> Array<'a> {
    let group =
        |at: &Option<Range<usize>>| at.clone().map_or(Datum::Null, |at| Datum::Text(&text[at]));
    Array::list(call.arena, reported(captures).iter().map(group))
}

fn substring<'a>(call: &Call, text: &'a str, pattern: &str) -> Result<Option<&'a str>> {
    let found = compile(call, pattern, "")?.find(text, 0, call.context)?;
    Ok(found.and_then(|captures| reported(&captures)[0].clone()).map(|at| &text[at]))
}

fn locate(
    call: &Call,
    text: &str,
    pattern: &str,
    flags: &str,
    [start, n, group]: [i32; 3],
) -> Result<Option<Range<usize>>> {
    let from = start_offset(text, start)?;
    check_parameter("n", n, n > 0)?;
    check_parameter("subexpr", group, group >= 0)?;
    let regex = compile(call, pattern, flags)?;
    for (count, captures) in (1..).zip(regex.find_all(text, from, call.context)) {
        let captures = captures?;
        if count == n {
            let wanted = if group == 0 {
                captures.first()
            } else {
                reported(&captures).get(group as usize - 1)
            };
            return Ok(wanted.cloned().flatten());
        }
    }
    Ok(None)
}

pub(super) fn split<'t>(
    call: &Call,
    text: &'t str,
    pattern: &str,
    flags: &str,
) -> Result<impl Iterator<Item = Datum<'t>> + use<'t>> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for captures in compile(call, pattern, flags)?.find_all(text, 0, call.context) {
        // An empty match splits nothing at either end, nor right after another match.
        if let Some(at) =
            captures?.swap_remove(0).filter(|at| at.start < text.len() && at.end > done)
        {
            pieces.push(&text[done..at.start]);
            check_size(size_of_val(&pieces[..]))?;
            done = at.end;
        }
    }
    Ok(pieces.into_iter().chain([&text[done..]]).map(Datum::Text))
}

/// Replaces the `n`th match from `start` on; 0 means all, and none leaves it to the flags.
pub(super) fn replace<'a>(
    call: &Call<'a, '_>,
    text: &str,
    pattern: &str,
    replacement: &str,
    flags: &str,
    (start, n): (i32, Option<i32>),
) -> Result<&'a str> {
    let from = start_offset(text, start)?;
    let (options, is_global) = Options::parse(flags, call.ctype())?;
    let n = n.unwrap_or((!is_global).into());
    check_parameter("n", n, n >= 0)?;
    let (mut out, mut done) = (String::new(), 0);
    for (count, captures) in
        (1..).zip(Regex::new(pattern, options)?.find_all(text, from, call.context))
    {
        let captures = captures?;
        if let (Some(whole), true) = (&captures[0], count >= n) {
            out += &text[done..whole.start];
            expand(replacement, text, &captures, &mut out)?;
            done = whole.end;
        }
        if count == n {
            break;
        }
    }
    Ok(call.text(out + &text[done..]))
}

fn expand(mut replacement: &str, text: &str, captures: &Captures, out: &mut String) -> Result<()> {
    let group = |number: u8| {
        captures.get(usize::from(number)).cloned().flatten().map_or("", |at| &text[at])
    };
    while let Some((literal, rest)) = replacement.split_once('\\') {
        let (inserted, escaped) = match rest.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        out.extend([literal, inserted]);
        check_size(out.len())?;
        replacement = &rest[escaped..];
    }
    *out += replacement;
    check_size(out.len())
}
