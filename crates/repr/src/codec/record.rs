//! The text of records, such as `(1,"a b",)`.

use super::{TextContext, field_type, is_space, parse_modified, write_text};
use crate::{Arena, Column, Datum, Error, Result, Row, RowRef, Type, check_size, error};

pub(super) fn anonymous_input() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "input of anonymous composite types is not implemented")
}

pub(crate) fn parse<'a>(
    text: &str,
    fields: &[Column],
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<RowRef<'a>> {
    if fields.is_empty() {
        return Err(anonymous_input());
    }
    let malformed = |detail: &str| {
        error!(INVALID_TEXT_REPRESENTATION, "malformed record literal: \"{text}\"")
            .with_detail(detail)
    };
    let mut chars = text.trim_start_matches(is_space).chars().peekable();
    let mut row = Row::default();
    for (index, field) in fields.iter().enumerate() {
        let (opening, missing) = match index {
            0 => ('(', "Missing left parenthesis."),
            _ => (',', "Too few columns."),
        };
        chars.next_if_eq(&opening).ok_or_else(|| malformed(missing))?;
        if matches!(chars.peek(), Some(',' | ')')) {
            row.push(Datum::Null);
            continue;
        }
        let (mut value, mut quoted) = (String::new(), false);
        while quoted || !matches!(chars.peek(), Some(',' | ')')) {
            match chars.next().ok_or_else(|| malformed("Unexpected end of input."))? {
                '\\' => value.extend(chars.next()),
                '"' if quoted && chars.next_if_eq(&'"').is_some() => value.push('"'),
                '"' => quoted = !quoted,
                c => value.push(c),
            }
        }
        row.push(parse_modified(&value, &field.ty, field.typmod, false, context, arena)?);
    }
    chars.next_if_eq(&')').ok_or_else(|| malformed("Too many columns."))?;
    if !chars.all(is_space) {
        return Err(malformed("Junk after right parenthesis."));
    }
    Ok(row.as_ref().copy_in(arena))
}

pub(super) fn write(
    fields: RowRef<'_>,
    ty: &Type,
    context: &dyn TextContext,
    out: &mut String,
) -> Result<()> {
    out.push('(');
    for (index, field) in fields.iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        let start = out.len();
        write_text(field, field_type(ty, index), context, out)?;
        let special = |c| matches!(c, '"' | '\\' | '(' | ')' | ',') || is_space(c);
        if !field.is_null() && (out.len() == start || out[start..].contains(special)) {
            quote_from(start, |c| c, out);
        }
        check_size(out.len())?;
    }
    out.push(')');
    Ok(())
}

/// Quotes the text from `start` on, with `escape` before each quote and backslash.
pub(super) fn quote_from(start: usize, escape: impl Fn(char) -> char, out: &mut String) {
    let text = out.split_off(start);
    out.push('"');
    for c in text.chars() {
        if matches!(c, '"' | '\\') {
            out.push(escape(c));
        }
        out.push(c);
    }
    out.push('"');
}
