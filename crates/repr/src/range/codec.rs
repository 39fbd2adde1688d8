//! The text and binary forms of ranges and multiranges.

use super::{Span, Spans, Subtype};
use crate::codec::{
    Reader, TextContext, is_space, parse_binary, parse_text, trim, write_binary, write_scalar,
};
use crate::{Arena, Datum, Error, Result, Type, error};

/// The flags of the binary form.
const EMPTY: u8 = 1;
const INCLUDES: [u8; 2] = [2, 4];
const UNBOUNDED: [u8; 2] = [8, 16];

fn subtype_of(ty: &Type) -> Result<Subtype> {
    ty.subtype().ok_or_else(|| Error::internal("a range has no subtype"))
}

/// Each bound with whether it is included.
type Written = Option<[(Option<String>, bool); 2]>;

/// Reads up to what ends the bound, and gives that too.
fn read_bound(rest: &mut &str) -> Result<(Option<String>, char), &'static str> {
    let (mut chars, mut bound, mut is_quoted) = (rest.chars(), None::<String>, false);
    let cut_short = "Unexpected end of input.";
    loop {
        match chars.next().ok_or(cut_short)? {
            end @ (',' | ')' | ']') if !is_quoted => {
                *rest = chars.as_str();
                return Ok((bound, end));
            }
            '"' if !(is_quoted && chars.as_str().starts_with('"')) => {
                is_quoted = !is_quoted;
                bound.get_or_insert_default();
            }
            '\\' | '"' => bound.get_or_insert_default().push(chars.next().ok_or(cut_short)?),
            c => bound.get_or_insert_default().push(c),
        }
    }
}

fn read_range(rest: &mut &str) -> Result<Written, &'static str> {
    *rest = rest.trim_start_matches(is_space);
    if let Some((_, after)) =
        rest.split_at_checked(5).filter(|it| it.0.eq_ignore_ascii_case("empty"))
    {
        *rest = after;
        return Ok(None);
    }
    let includes_lower = rest.starts_with('[');
    *rest = rest.strip_prefix(['[', '(']).ok_or("Missing left parenthesis or bracket.")?;
    let (lower, ',') = read_bound(rest)? else { return Err("Missing comma after lower bound.") };
    match read_bound(rest)? {
        (_, ',') => Err("Too many commas."),
        (upper, end) => Ok(Some([(lower, includes_lower), (upper, end == ']')])),
    }
}

fn read_all(mut rest: &str, is_multirange: bool) -> Result<Vec<Written>, &'static str> {
    let mut ranges = Vec::new();
    if is_multirange {
        rest = trim(rest).strip_prefix('{').ok_or("Missing left brace.")?;
        rest = trim(rest.strip_suffix('}').ok_or("Unexpected end of input.")?);
    }
    while !(is_multirange && ranges.is_empty() && rest.is_empty()) {
        ranges.push(read_range(&mut rest)?);
        match trim(rest).strip_prefix(',').filter(|_| is_multirange) {
            Some(after) => rest = after,
            None if trim(rest).is_empty() => break,
            None => return Err("Junk after right parenthesis or bracket."),
        }
    }
    Ok(ranges)
}

pub(crate) fn parse<'a>(
    text: &'a str,
    ty: &Type,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let (subtype, is_multirange, mut spans) =
        (subtype_of(ty)?, matches!(ty, Type::Multirange(_)), Vec::new());
    let noun = if is_multirange { "multirange" } else { "range" };
    let malformed = |detail| {
        error!(INVALID_TEXT_REPRESENTATION, "malformed {noun} literal: \"{text}\"")
            .with_detail(detail)
    };
    let bound = |(text, is_included): (Option<String>, bool)| {
        let value = text.map(|it| parse_text(arena.alloc_str(&it), subtype.ty(), context, arena));
        value.unwrap_or(Ok(Datum::Null)).map(|it| (it, is_included))
    };
    for [lower, upper] in read_all(text, is_multirange).map_err(malformed)?.into_iter().flatten() {
        spans.extend(Span::new(subtype, [bound(lower)?, bound(upper)?])?);
    }
    Ok(Spans::from_iter(spans).pack(arena))
}

pub(crate) fn write(datum: Datum<'_>, ty: &Type, context: &dyn TextContext, out: &mut String) {
    let Some((spans, subtype)) = Spans::unpack(datum).zip(ty.subtype()) else { return };
    // No subtype has a quote or a backslash in its text.
    let bound = |value: Option<Datum<'_>>| {
        let mut text = String::new();
        value.inspect(|it| write_scalar(*it, subtype.ty(), context, &mut text));
        if text.contains(' ') { format!("\"{text}\"") } else { text }
    };
    let range = |span: &Span<'_>| {
        let (open, close) = (
            if span.includes_lower() { '[' } else { '(' },
            if span.includes_upper() { ']' } else { ')' },
        );
        format!("{open}{},{}{close}", bound(span.start.value()), bound(span.end.value()))
    };
    let all = Vec::from_iter(spans.iter().map(range)).join(",");
    match ty {
        Type::Multirange(_) => out.extend(["{", &all, "}"]),
        _ => out.push_str(if all.is_empty() { "empty" } else { &all }),
    }
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    ty: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let (subtype, mut spans) = (subtype_of(ty)?, Vec::new());
    if let Type::Multirange(_) = ty {
        for _ in 0..reader.int4()? {
            let range =
                parse_binary(reader.sized()?.unwrap_or_default(), &Type::Range(subtype), arena)?;
            spans.extend(Spans::unpack(range).and_then(|it| it.hull()));
        }
    } else if let [flags] = reader.take()?
        && flags & EMPTY == 0
    {
        let mut bound = |side: usize| {
            let bytes = if flags & UNBOUNDED[side] == 0 { reader.sized()? } else { None };
            let value = bytes.map_or(Ok(Datum::Null), |it| parse_binary(it, subtype.ty(), arena));
            value.map(|it| (it, flags & INCLUDES[side] != 0))
        };
        spans.extend(Span::new(subtype, [bound(0)?, bound(1)?])?);
    }
    Ok(Spans::from_iter(spans).pack(arena))
}

fn send_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = Vec::new();
    write(&mut bytes);
    out.extend((bytes.len() as i32).to_be_bytes().into_iter().chain(bytes));
}

pub(crate) fn send(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    let Some((spans, subtype)) = Spans::unpack(datum).zip(ty.subtype()) else { return };
    let range = |span: &Span<'_>, out: &mut Vec<u8>| {
        let (values, included) = (
            [span.start.value(), span.end.value()],
            [span.includes_lower(), span.includes_upper()],
        );
        out.push(
            (0..2)
                .map(|side| {
                    if values[side].is_none() {
                        UNBOUNDED[side]
                    } else {
                        INCLUDES[side] * u8::from(included[side])
                    }
                })
                .sum(),
        );
        values
            .into_iter()
            .flatten()
            .for_each(|it| send_sized(out, |out| write_binary(it, subtype.ty(), out)));
    };
    match (ty, spans.first()) {
        (Type::Multirange(_), _) => {
            out.extend((spans.len() as i32).to_be_bytes());
            spans.iter().for_each(|span| send_sized(out, |out| range(span, out)));
        }
        (_, Some(span)) => range(span, out),
        (_, None) => out.push(EMPTY),
    }
}
