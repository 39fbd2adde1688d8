//! `jsonb` from and to text.

use std::fmt::{self, Write};

use super::{Jsonb, Value, pack_members};
use crate::codec::TextContext;
use crate::json::{self, Reader, Token};
use crate::{Arena, Datum, Numeric, Result, Row, Type, check_size};

pub fn parse<'a>(text: &str, arena: &'a Arena) -> Result<Jsonb<'a>> {
    let (mut reader, mut row) = (Reader::new(text), Row::default());
    read(&mut reader, arena, &mut 0, &mut row)?;
    reader.finish()?;
    Ok(Jsonb(row.as_ref().copy_in(arena)))
}

fn read(reader: &mut Reader<'_>, arena: &Arena, digits: &mut usize, out: &mut Row) -> Result<()> {
    let mut values = Row::default();
    match reader.value()? {
        Token::Literal("null") => out.push(Datum::Null),
        Token::Literal(word @ ("true" | "false")) => out.push(Datum::Bool(word == "true")),
        Token::Literal(number) => {
            // An exponent makes a short text a long number.
            let number = Numeric::parse(number)?;
            *digits += (number.digit_count().max(number.scale())) as usize;
            check_size(*digits)?;
            out.push(Datum::Numeric(number.pack(arena)));
        }
        Token::String(raw) => out.push(Datum::Text(&Reader::unescape(raw)?)),
        Token::Array => {
            reader.elements(|reader| read(reader, arena, digits, &mut values))?;
            out.push(Datum::Record(values.as_ref()));
        }
        Token::Object => {
            let mut keys = Vec::new();
            reader.members(|reader, key| {
                keys.push(Reader::unescape(key)?);
                read(reader, arena, digits, &mut values)
            })?;
            let members = keys.iter().map(|key| &**key).zip(super::Elements(values.iter()));
            out.push(Datum::Bytes(pack_members(members.collect()).bytes()));
        }
    }
    Ok(())
}

impl<'a> Jsonb<'a> {
    /// `to_jsonb`.
    pub fn from_datum(
        datum: Datum<'a>,
        ty: &Type,
        context: &dyn TextContext,
        arena: &'a Arena,
    ) -> Result<Self> {
        if let Datum::Jsonb(jsonb) = datum {
            return Ok(jsonb);
        }
        let mut text = String::new();
        json::write(datum, ty, context, &mut text);
        parse(&text, arena)
    }

    pub fn write(self, out: &mut String) {
        self.write_indented(None, out);
    }

    /// `jsonb_pretty`.
    pub fn write_pretty(self, out: &mut String) {
        self.write_indented(Some(0), out);
    }

    fn write_indented(self, depth: Option<usize>, out: &mut String) {
        match self.value() {
            Value::Null => out.push_str("null"),
            Value::Bool(value) => _ = write!(out, "{value}"),
            Value::Number(number) => _ = write!(out, "{}", number.unpack()),
            Value::String(text) => json::write_string(text, out),
            Value::Array(elements) => {
                write_items(['[', ']'], elements.map(|e| (None, e)), depth, out)
            }
            Value::Object(members) => {
                write_items(['{', '}'], members.map(|(key, value)| (Some(key), value)), depth, out);
            }
        }
    }
}

fn write_items<'a>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = (Option<&'a str>, Jsonb<'a>)>,
    depth: Option<usize>,
    out: &mut String,
) {
    let inner = depth.map(|depth| depth + 1);
    let break_line = |depth: Option<usize>, out: &mut String| {
        if let Some(depth) = depth {
            out.push('\n');
            out.extend(std::iter::repeat_n("    ", depth));
        }
    };
    out.push(open);
    for (index, (key, value)) in items.enumerate() {
        if index > 0 {
            out.push_str(if depth.is_some() { "," } else { ", " });
        }
        break_line(inner, out);
        if let Some(key) = key {
            json::write_string(key, out);
            out.push_str(": ");
        }
        crate::stack::descend(|| value.write_indented(inner, out));
    }
    break_line(depth, out);
    out.push(close);
}

impl fmt::Display for Jsonb<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

impl fmt::Debug for Jsonb<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
