//! The text of arrays, such as `[0:1]={a,"b c"}`.

use std::fmt::Write;

use super::{TextContext, is_space, write_text};
use crate::{
    Arena, Array, Datum, Dimension, Dimensions, Error, Result, Row, Type, bail, check_size, error,
};

pub(crate) fn parse<'a>(
    text: &'a str,
    ty: &Type,
    context: &dyn TextContext,
    arena: &'a Arena,
) -> Result<Array<'a>> {
    let parse_element = |text| super::parse_text(text, super::element_type(ty), context, arena);
    let mut parser = Parser { text, rest: text, arena, lengths: Vec::new(), elements: Vec::new() };
    let declared = parser.bounds()?;
    if !parser.eat('{') {
        return Err(parser.malformed("Array value must start with \"{\" or dimension information."));
    }
    parser.level(0)?;
    if !parser.rest.trim_start_matches(is_space).is_empty() {
        return Err(parser.malformed("Junk after closing right brace."));
    }
    let lengths = parser.lengths.iter().map(|length| length.unwrap_or(0));
    let dimensions = if declared.is_empty() {
        lengths.map(|length| Dimension { lower: 1, length }).collect()
    } else if declared.iter().map(|dimension| dimension.length).eq(lengths) {
        declared
    } else {
        return Err(parser.malformed("Specified array dimensions do not match array contents."));
    };
    Array::check(&dimensions)?;
    let mut elements = Row::default();
    for element in parser.elements {
        elements.push(element.map_or(Ok(Datum::Null), &parse_element)?);
        check_size(elements.bytes().len())?;
    }
    Array::from_packed(arena, &dimensions, elements.as_ref())
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    arena: &'a Arena,
    /// For each depth that has been entered, its length once that is known.
    lengths: Vec<Option<i32>>,
    elements: Vec<Option<&'a str>>,
}

const RAGGED: &str = "Multidimensional arrays must have sub-arrays with matching dimensions.";

impl<'a> Parser<'a> {
    fn malformed(&self, detail: impl Into<String>) -> Error {
        error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{}\"", self.text)
            .with_detail(detail)
    }

    fn unexpected(&self) -> Error {
        match self.rest.chars().next() {
            None => self.malformed("Unexpected end of input."),
            Some(c @ ('{' | '}' | ',' | '\\')) => {
                self.malformed(format!("Unexpected \"{c}\" character."))
            }
            Some(_) => self.malformed("Unexpected array element."),
        }
    }

    fn eat(&mut self, expected: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn bounds(&mut self) -> Result<Dimensions> {
        let mut dimensions = Dimensions::new();
        while self.eat('[') {
            Array::check_rank(dimensions.len() + 1)?;
            let Some((bounds, rest)) = self.rest.split_once(']') else {
                return Err(self.malformed("Missing \"]\" after array dimensions."));
            };
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            let (Ok(lower), Ok(upper)) = (lower.parse::<i32>(), upper.parse::<i32>()) else {
                return Err(self.malformed("Missing array dimension value."));
            };
            if upper < lower {
                bail!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound");
            }
            let length = upper.saturating_sub(lower).saturating_add(1);
            dimensions.push(Dimension { lower, length });
            self.rest = rest;
        }
        if !dimensions.is_empty() && !self.eat('=') {
            return Err(self.malformed("Missing \"=\" after array dimensions."));
        }
        Ok(dimensions)
    }

    /// Reads what follows an opening brace.
    fn level(&mut self, depth: usize) -> Result<()> {
        Array::check_rank(depth + 1)?;
        if depth == self.lengths.len() {
            if !self.elements.is_empty() {
                return Err(self.malformed(RAGGED));
            }
            self.lengths.push(None);
        }
        let mut length = 0;
        // Only the outermost braces may be empty.
        while !((length > 0 || depth == 0) && self.eat('}')) {
            if length > 0 && !self.eat(',') {
                return Err(self.unexpected());
            }
            if self.eat('{') {
                self.level(depth + 1)?;
            } else if depth + 1 == self.lengths.len() {
                let element = self.element()?;
                self.elements.push(element);
            } else {
                return Err(self.unexpected());
            }
            length += 1;
        }
        if *self.lengths[depth].get_or_insert(length) != length {
            return Err(self.malformed(RAGGED));
        }
        Ok(())
    }

    fn element(&mut self) -> Result<Option<&'a str>> {
        let quoted = self.eat('"');
        let mut value = bumpalo::collections::String::new_in(self.arena);
        // The length without trailing white space, unless that is quoted or escaped.
        let (mut kept, mut escaped) = (0, false);
        loop {
            let mut chars = self.rest.chars();
            match chars.next() {
                Some('\\') if !chars.as_str().is_empty() => {
                    value.extend(chars.next());
                    (kept, escaped) = (value.len(), true);
                }
                Some('"') if quoted => {
                    self.rest = chars.as_str();
                    return Ok(Some(value.into_bump_str()));
                }
                Some(',' | '}') if !quoted && kept > 0 => {
                    let value = &value.into_bump_str()[..kept];
                    return Ok((escaped || !value.eq_ignore_ascii_case("null")).then_some(value));
                }
                Some(c) if quoted || !matches!(c, '"' | '{' | '}' | ',') => {
                    value.push(c);
                    kept = if is_space(c) { kept } else { value.len() };
                }
                _ => return Err(self.unexpected()),
            }
            self.rest = chars.as_str();
        }
    }
}

pub(super) fn write(
    array: Array<'_>,
    element_type: &Type,
    context: &dyn TextContext,
    out: &mut String,
) -> Result<()> {
    let dimensions = array.dimensions();
    if dimensions.iter().any(|dimension| dimension.lower != 1) {
        dimensions.iter().for_each(|d| _ = write!(out, "[{}:{}]", d.lower, d.upper()));
        out.push('=');
    }
    array.write_nested(['{', '}'], ",", out, |element, out| {
        if element.is_null() {
            out.push_str("NULL");
            return Ok(());
        }
        let start = out.len();
        write_text(element, element_type, context, out)?;
        let text = &out[start..];
        let special = |c| matches!(c, '"' | '\\' | '{' | '}' | ',') || is_space(c);
        if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(special) {
            super::record::quote_from(start, |_| '\\', out);
        }
        check_size(out.len())
    })
}
