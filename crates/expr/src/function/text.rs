//! Functions of strings.

use std::ops::Range;

use foldhash::HashMap;
use freshet_repr::{Array, Ctype, Datum, Result, Type, bail, error};

use super::{Call, check_size};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_joining(list);
    declare_cutting(list);
    functions! { list, call;
        "length" | "char_length" | "character_length" (text: Text) -> Int4 { length(text) }
        "octet_length" for T in [Text, Bpchar] (text: T) -> Int4 { text.len() as i32 }
        "bit_length" (text: Text) -> Int4 { (text.len() as i32).saturating_mul(8) }
        lettered "lower" (text: Text) -> Text { recase(call, text, str::make_ascii_lowercase, Ctype::lower) }
        lettered "upper" (text: Text) -> Text { recase(call, text, str::make_ascii_uppercase, Ctype::upper) }
        defaults("'NFC'") "normalize" (text: Text, form: Text) -> Result<Text> { call.bounded_text(normalized(text, form)?) }
        defaults("'NFC'") "is_normalized" (text: Text, form: Text) -> Result<Bool> { Ok(normalized(text, form)? == text) }
        lettered "initcap" (text: Text) -> Text {
            let mut in_word = false;
            let recased = text.chars().map(|c| {
                let continues = std::mem::replace(&mut in_word, call.ctype().is_alphanumeric(c));
                if continues { call.ctype().lower(c) } else { call.ctype().upper(c) }
            });
            call.text(recased.collect::<String>())
        }
        "starts_with" | "^@" (text: Text, prefix: Text) -> Bool { text.starts_with(prefix) }
        "position" | "strpos" (text: Text, sought: Text) -> Int4 { position(text, sought) }
        // They compare by code point, as the plain operators do here.
        "~<~" for T in [Text, Bpchar, Citext] (left: T, right: T) -> Bool {
            T::to_datum(left, call.arena) < T::to_datum(right, call.arena)
        }
        "~<=~" for T in [Text, Bpchar, Citext] (left: T, right: T) -> Bool {
            T::to_datum(left, call.arena) <= T::to_datum(right, call.arena)
        }
        "~>~" for T in [Text, Bpchar, Citext] (left: T, right: T) -> Bool {
            T::to_datum(left, call.arena) > T::to_datum(right, call.arena)
        }
        "~>=~" for T in [Text, Bpchar, Citext] (left: T, right: T) -> Bool {
            T::to_datum(left, call.arena) >= T::to_datum(right, call.arena)
        }
        "ascii" (text: Text) -> Int4 { text.chars().next().map_or(0, |first| first as i32) }
        "chr" (code: Int4) -> Result<Text> { Ok(call.text(character(code)?.encode_utf8(&mut [0; 4]))) }
        "to_hex" for T in [Int4, Int8] (value: T) -> Text { call.text(format!("{value:x}")) }
        "reverse" (text: Text) -> Text { call.text(text.chars().rev().collect::<String>()) }
        "replace" (text: Text, from: Text, to: Text) -> Result<Text> {
            if from.is_empty() {
                return Ok(text);
            }
            check_size(text.len() + text.matches(from).count() * to.len().saturating_sub(from.len()))?;
            Ok(call.text(text.replace(from, to)))
        }
        "translate" (text: Text, from: Text, to: Text) -> Text {
            call.text(translate(text, from, to))
        }
    }
}

fn declare_joining(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "||" (left: Text, right: Text) -> Result<Text> { join(call, &[left, right]) }
        casts_to_text "||" (left: AnyNonArray, right: Text) -> Result<Text> {
            join(call, &[cast_to_text(call, left, &call.argument_types()[0])?, right])
        }
        casts_to_text "||" (left: Text, right: AnyNonArray) -> Result<Text> {
            join(call, &[left, cast_to_text(call, right, &call.argument_types()[1])?])
        }
        writes_text "concat" (values: Variadic<Any>) -> Result<Text> {
            concat(call, "", values, call.argument_types())
        }
        writes_text "concat_ws" (separator: Text, values: Variadic<Any>) -> Result<Text> {
            concat(call, separator, values, &call.argument_types()[1..])
        }
        "repeat" (text: Text, times: Int4) -> Result<Text> {
            check_size(text.len().saturating_mul(times.max(0) as usize))?;
            Ok(call.text(text.repeat(times.max(0) as usize)))
        }
        "lpad" (text: Text, length: Int4) -> Result<Text> { pad(call, text, length, " ", true) }
        "rpad" (text: Text, length: Int4) -> Result<Text> { pad(call, text, length, " ", false) }
        "lpad" (text: Text, length: Int4, fill: Text) -> Result<Text> {
            pad(call, text, length, fill, true)
        }
        "rpad" (text: Text, length: Int4, fill: Text) -> Result<Text> {
            pad(call, text, length, fill, false)
        }
        "overlay" (text: Text, placing: Text, start: Int4) -> Result<Text> {
            overlay(call, text, placing, start, length(placing))
        }
        "overlay" (text: Text, placing: Text, start: Int4, count: Int4) -> Result<Text> {
            overlay(call, text, placing, start, count)
        }
    }
}

fn declare_cutting(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "substring" | "substr" (text: Text, start: Int4) -> Text {
            &text[offset(text, start.max(1) as usize - 1)..]
        }
        "substring" | "substr" (text: Text, start: Int4, count: Int4) -> Result<Text> {
            let span = span(start, count)?;
            let rest = &text[offset(text, span.start)..];
            Ok(&rest[..offset(rest, span.len())])
        }
        "left" (text: Text, count: Int4) -> Text {
            let kept = if count < 0 { length(text) + count } else { count };
            &text[..offset(text, kept.max(0) as usize)]
        }
        "right" (text: Text, count: Int4) -> Text {
            let dropped = if count < 0 { count.saturating_neg() } else { length(text) - count };
            &text[offset(text, dropped.max(0) as usize)..]
        }
        "btrim" (text: Text) -> Text { text.trim_matches(' ') }
        "ltrim" (text: Text) -> Text { text.trim_start_matches(' ') }
        "rtrim" (text: Text) -> Text { text.trim_end_matches(' ') }
        "btrim" (text: Text, characters: Text) -> Text { text.trim_matches(|c| characters.contains(c)) }
        "ltrim" (text: Text, characters: Text) -> Text {
            text.trim_start_matches(|c| characters.contains(c))
        }
        "rtrim" (text: Text, characters: Text) -> Text {
            text.trim_end_matches(|c| characters.contains(c))
        }
        "string_to_array" (text: Text, delimiter: Option<Text>) -> ArrayOf<Text> {
            Array::list(call.arena, fields(text, delimiter, None))
        }
        "string_to_array" (text: Text, delimiter: Option<Text>, null_string: Option<Text>)
            -> ArrayOf<Text> {
            Array::list(call.arena, fields(text, delimiter, null_string))
        }
        "string_to_table" (text: Text, delimiter: Option<Text>) -> ["": Text] {
            rows_of(fields(text, delimiter, None).map(Ok))
        }
        "string_to_table" (text: Text, delimiter: Option<Text>, null_string: Option<Text>)
            -> ["": Text] {
            rows_of(fields(text, delimiter, null_string).map(Ok))
        }
        "split_part" (text: Text, delimiter: Text, n: Int4) -> Result<Text> {
            let skipped = match n {
                0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
                _ if delimiter.is_empty() => return Ok(if matches!(n, 1 | -1) { text } else { "" }),
                1.. => Some(n as usize - 1),
                _ => text.split(delimiter).count().checked_sub(n.unsigned_abs() as usize),
            };
            Ok(skipped.and_then(|skipped| text.split(delimiter).nth(skipped)).unwrap_or(""))
        }
    }
}

/// Without a delimiter each character is a field.
fn fields<'t>(
    text: &'t str,
    delimiter: Option<&'t str>,
    null_string: Option<&'t str>,
) -> impl Iterator<Item = Datum<'t>> {
    let fields: Box<dyn Iterator<Item = &str>> = match delimiter {
        _ if text.is_empty() => Box::new(std::iter::empty()),
        None => Box::new(text.split_inclusive(|_| true)),
        Some("") => Box::new(std::iter::once(text)),
        Some(delimiter) => Box::new(text.split(delimiter)),
    };
    fields
        .map(move |field| if Some(field) == null_string { Datum::Null } else { Datum::Text(field) })
}

pub(super) fn length(text: &str) -> i32 {
    text.chars().count() as i32
}

/// The bytes that the first `characters` take, or all if there are fewer.
pub(super) fn offset(text: &str, characters: usize) -> usize {
    text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
}

/// The places, from 0, of `count` items from the place `start`, which counts from 1.
pub(super) fn span(start: i32, count: i32) -> Result<Range<usize>> {
    if count < 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    let start = i64::from(start) - 1;
    Ok(start.max(0) as usize..(start + i64::from(count)).max(0) as usize)
}

/// How many items `overlay` keeps before its insert, and where it resumes after it.
pub(super) fn overlay_ends(start: i32, count: i32) -> Result<(usize, usize)> {
    let kept = span(1, start.saturating_sub(1))?.end;
    let resumed = start.checked_add(count);
    let resumed =
        resumed.ok_or_else(|| error!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))?;
    Ok((kept, resumed.max(1) as usize - 1))
}

fn overlay<'a>(
    call: &Call<'a, '_>,
    text: &str,
    placing: &str,
    start: i32,
    count: i32,
) -> Result<&'a str> {
    let (kept, resumed) = overlay_ends(start, count)?;
    join(call, &[&text[..offset(text, kept)], placing, &text[offset(text, resumed)..]])
}

fn normalized(text: &str, form: &str) -> Result<String> {
    use unicode_normalization::UnicodeNormalization;
    Ok(match &*form.to_ascii_uppercase() {
        "NFC" => text.nfc().collect(),
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}"),
    })
}

fn recase<'a>(
    call: &Call<'a, '_>,
    text: &str,
    change: fn(&mut str),
    of_letter: fn(Ctype, char) -> char,
) -> &'a str {
    if call.ctype() == Ctype::Unicode && !text.is_ascii() {
        return call.text(String::from_iter(text.chars().map(|c| of_letter(Ctype::Unicode, c))));
    }
    let copy = call.arena.alloc_str(text);
    change(copy);
    copy
}

fn character(code: i32) -> Result<char> {
    match code {
        ..0 => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        0 => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        0x11_0000.. => {
            bail!(PROGRAM_LIMIT_EXCEEDED, "requested character too large for encoding: {code}")
        }
        _ => char::from_u32(code as u32).ok_or_else(|| {
            error!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}")
        }),
    }
}

fn join<'a>(call: &Call<'a, '_>, parts: &[&str]) -> Result<&'a str> {
    let bytes = parts.iter().map(|part| part.len()).sum();
    check_size(bytes)?;
    let mut joined = bumpalo::collections::String::with_capacity_in(bytes, call.arena);
    parts.iter().for_each(|part| joined.push_str(part));
    Ok(joined.into_bump_str())
}

/// `value::text`, which for two types differs from the text form.
pub(super) fn cast_to_text<'a>(
    call: &Call<'a, '_>,
    value: Datum<'a>,
    ty: &Type,
) -> Result<&'a str> {
    match value {
        Datum::Bool(true) => Ok("true"),
        Datum::Bool(false) => Ok("false"),
        Datum::Bpchar(text) => Ok(text.trim_end_matches(' ')),
        _ => call.output(value, ty),
    }
}

pub(super) fn position(text: &str, sought: &str) -> i32 {
    text.find(sought).map_or(0, |at| length(&text[..at]) + 1)
}

pub(super) fn translate(text: &str, from: &str, to: &str) -> String {
    let (mut to, mut replacements) = (to.chars(), HashMap::default());
    for c in from.chars() {
        replacements.entry(c).or_insert(to.next());
    }
    text.chars().filter_map(|c| *replacements.get(&c).unwrap_or(&Some(c))).collect()
}

fn concat<'a>(
    call: &Call<'a, '_>,
    separator: &str,
    values: &[Datum<'a>],
    types: &[Type],
) -> Result<&'a str> {
    let present = values.iter().zip(types).filter(|(value, _)| !value.is_null());
    let parts = present.flat_map(|(value, ty)| [Ok(separator), call.output(*value, ty)]);
    join(call, &parts.skip(1).collect::<Result<smallvec::SmallVec<[_; 8]>>>()?)
}

fn pad<'a>(
    call: &Call<'a, '_>,
    text: &'a str,
    wanted: i32,
    fill: &str,
    on_left: bool,
) -> Result<&'a str> {
    let wanted = wanted.max(0) as usize;
    let text = &text[..offset(text, wanted)];
    if fill.is_empty() {
        return Ok(text);
    }
    let (missing, fill_length) = (wanted - length(text) as usize, length(fill) as usize);
    check_size(missing / fill_length * fill.len())?;
    let padding = fill.repeat(missing / fill_length) + &fill[..offset(fill, missing % fill_length)];
    join(call, &if on_left { [&padding, text] } else { [text, &padding] })
}
