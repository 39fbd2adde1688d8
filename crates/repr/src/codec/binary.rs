//! The binary forms of values.

use std::fmt::Write;

use super::record::anonymous_input;
use super::{element_type, field_type, utf8};
use crate::datetime::{self, DAY};
use crate::numeric::MAX_SCALE;
use crate::{
    Arena, Array, Column, Datum, Dimension, Dimensions, Error, Interval, Jsonb, Numeric, Result,
    Row, RowRef, Type, bail, check_size, error, jsonb,
};

const JSONB_VERSION: u8 = 1;

/// The sign word of a numeric.
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const NEGATIVE_INFINITY: u16 = 0xf000;

pub fn parse_binary<'a>(bytes: &'a [u8], ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    let mut reader = Reader(bytes);
    let datum = (ty.declaration().receive)(&mut reader, ty, arena)?;
    if reader.0.is_empty() { Ok(datum) } else { Err(malformed("incorrect binary data format")) }
}

fn malformed(message: &str) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "{message}")
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let Some((head, rest)) = self.0.split_first_chunk() else {
            bail!(PROTOCOL_VIOLATION, "insufficient data left in message");
        };
        self.0 = rest;
        Ok(*head)
    }

    fn word(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    pub fn int4(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    pub fn int8(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        utf8(self.rest())
    }

    /// Bytes behind their number, which is negative for NULL.
    pub fn sized(&mut self) -> Result<Option<&'a [u8]>> {
        let Ok(length) = usize::try_from(self.int4()?) else { return Ok(None) };
        self.0
            .split_off(..length)
            .map(Some)
            .ok_or_else(|| error!(PROTOCOL_VIOLATION, "insufficient data left in message"))
    }

    /// Text up to a NUL.
    pub fn terminated(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.0)
            .ok_or_else(|| error!(PROTOCOL_VIOLATION, "invalid string in message"))?;
        let text = utf8(&self.0[..length]);
        self.0 = &self.0[length + 1..];
        text
    }

    /// Text behind the number of its format, which is 1.
    pub fn versioned(&mut self) -> Result<&'a str> {
        if self.take()? == [1] { self.text() } else { Err(malformed("unsupported version number")) }
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn date(&mut self) -> Result<i32> {
        match self.int4()? {
            date if datetime::is_finite_date(date) => datetime::check_date(date.into()),
            infinity => Ok(infinity),
        }
    }

    pub fn time(&mut self) -> Result<i64> {
        match self.int8()? {
            time @ 0..=DAY => Ok(time),
            _ => Err(datetime::out_of_range("time")),
        }
    }

    pub fn timestamp(&mut self) -> Result<i64> {
        match self.int8()? {
            micros if datetime::is_finite(micros) => datetime::check_timestamp(micros.into()),
            infinity => Ok(infinity),
        }
    }

    pub fn interval(&mut self) -> Result<Interval> {
        let (micros, days, months) = (self.int8()?, self.int4()?, self.int4()?);
        Ok(Interval { months, days, micros })
    }

    pub fn jsonb(&mut self, arena: &'a Arena) -> Result<Jsonb<'a>> {
        match self.take()? {
            [JSONB_VERSION] => jsonb::parse(self.text()?, arena),
            [other] => Err(malformed(&format!("unsupported jsonb version number {other}"))),
        }
    }

    pub fn vector(&mut self, ty: &Type, arena: &'a Arena) -> Result<Array<'a>> {
        let vector = self.array(ty, arena)?;
        let is_plain = matches!(*vector.dimensions(), [] | [Dimension { lower: 0, .. }]);
        if !is_plain || vector.elements().any(|element| element.is_null()) {
            return Err(malformed(&format!("invalid {ty} data")));
        }
        Ok(vector)
    }

    /// A value behind its length, which is -1 for NULL.
    fn nullable(&mut self, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
        let length = self.int4()?;
        if length == -1 {
            return Ok(Datum::Null);
        }
        let split = usize::try_from(length).ok().and_then(|at| self.0.split_at_checked(at));
        let (bytes, rest) = split.ok_or_else(|| malformed("insufficient data left in message"))?;
        self.0 = rest;
        parse_binary(bytes, ty, arena)
    }

    fn expect_oid(&mut self, ty: &Type, role: &str) -> Result<()> {
        let (found, expected) = (self.int4()? as u32, ty.oid());
        if found != expected && Type::from_oid(found).is_some() {
            bail!(
                DATATYPE_MISMATCH,
                "binary data has {role} type {found} instead of expected {expected}"
            );
        }
        Ok(())
    }

    pub fn array(&mut self, ty: &Type, arena: &'a Arena) -> Result<Array<'a>> {
        let element = element_type(ty);
        let rank =
            usize::try_from(self.int4()?).map_err(|_| malformed("invalid number of dimensions"))?;
        Array::check_rank(rank)?;
        if !matches!(self.int4()?, 0 | 1) {
            return Err(malformed("invalid array flags"));
        }
        self.expect_oid(element, "array element")?;
        let dimensions = (0..rank)
            .map(|_| Ok(Dimension { length: self.int4()?, lower: self.int4()? }))
            .collect::<Result<Dimensions>>()?;
        let mut elements = Row::default();
        for _ in 0..Array::check(&dimensions)? {
            elements.push(self.nullable(element, arena)?);
            check_size(elements.bytes().len())?;
        }
        Array::from_packed(arena, &dimensions, elements.as_ref())
    }

    pub fn record(&mut self, fields: &[Column], arena: &'a Arena) -> Result<RowRef<'a>> {
        if fields.is_empty() {
            return Err(anonymous_input());
        }
        let (found, expected) = (self.int4()?, fields.len());
        if found as usize != expected {
            bail!(DATATYPE_MISMATCH, "wrong number of columns: {found}, expected {expected}");
        }
        let datums = fields.iter().map(|field| {
            self.expect_oid(&field.ty, "column")?;
            self.nullable(&field.ty, arena)
        });
        Ok(RowRef::pack_in(arena, datums.collect::<Result<Vec<_>>>()?))
    }

    pub fn numeric(&mut self) -> Result<Numeric> {
        let invalid = |what| malformed(&format!("invalid {what} in external \"numeric\" value"));
        let (groups, weight) = (self.word()?, self.word()? as i16);
        let (sign, scale) = (self.word()?, self.word()?);
        let mut text = String::from(if sign == NEGATIVE { "-0" } else { "0" });
        for _ in 0..groups {
            match self.word()? {
                group @ ..10_000 => _ = write!(text, "{group:04}"),
                _ => return Err(invalid("digit")),
            }
        }
        match sign {
            _ if u32::from(scale) > MAX_SCALE => Err(invalid("scale")),
            NAN => Ok(Numeric::NAN),
            INFINITY => Ok(Numeric::INFINITY),
            NEGATIVE_INFINITY => Ok(Numeric::NEGATIVE_INFINITY),
            POSITIVE | NEGATIVE => {
                // Digits beyond the scale are dropped.
                let exponent = 4 * (i32::from(weight) + 1 - i32::from(groups));
                let hidden = (-exponent - i32::from(scale)).max(0);
                text.truncate(
                    text.len()
                        .saturating_sub(hidden as usize)
                        .max(1 + usize::from(sign == NEGATIVE)),
                );
                Numeric::parse(&format!("{text}e{}", exponent + hidden))?.trunc(scale.into())
            }
            _ => Err(invalid("sign")),
        }
    }
}

#[inline]
pub fn write_binary(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    (ty.declaration().send)(datum, ty, out)
}

/// The binary form of a datum, for the types that have no other.
pub(crate) fn send_datum(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    match datum {
        Datum::Null | Datum::Parts(_) => {}
        Datum::Bool(value) => out.push(value.into()),
        Datum::Int(value) => match ty.length() {
            2 => out.extend((value as i16).to_be_bytes()),
            4 => out.extend((value as i32).to_be_bytes()),
            _ => out.extend(value.to_be_bytes()),
        },
        Datum::Float(value) if *ty == Type::Float4 => out.extend((value as f32).to_be_bytes()),
        Datum::Float(value) => out.extend(value.to_be_bytes()),
        Datum::Numeric(value) => write_numeric(&value.unpack(), out),
        Datum::Text(text) | Datum::Bpchar(text) | Datum::Citext(text) => {
            out.extend_from_slice(text.as_bytes())
        }
        Datum::Enum(value) => out.extend_from_slice(value.first_text().as_bytes()),
        Datum::Bytes(bytes) => out.extend_from_slice(bytes),
        Datum::Date(date) => out.extend(date.to_be_bytes()),
        Datum::Time(micros) | Datum::Timestamp(micros) => out.extend(micros.to_be_bytes()),
        Datum::Interval(Interval { months, days, micros }) => {
            out.extend(micros.to_be_bytes());
            write_ints([days, months], out);
        }
        Datum::Uuid(bytes) => out.extend(bytes),
        Datum::Jsonb(jsonb) => {
            out.push(JSONB_VERSION);
            out.extend(jsonb.to_string().into_bytes());
        }
        Datum::Array(array) => {
            let (dimensions, ty) = (array.dimensions(), element_type(ty));
            let has_null = array.elements().any(|element| element.is_null());
            write_ints([dimensions.len() as i32, has_null.into(), ty.oid() as i32], out);
            write_ints(dimensions.iter().flat_map(|d| [d.length, d.lower]), out);
            array.elements().for_each(|element| write_nullable(element, ty, out));
        }
        Datum::Record(fields) => {
            write_ints([fields.iter().count() as i32], out);
            for (index, field) in fields.iter().enumerate() {
                write_ints([field_type(ty, index).oid() as i32], out);
                write_nullable(field, field_type(ty, index), out);
            }
        }
    }
}

fn write_ints(values: impl IntoIterator<Item = i32>, out: &mut Vec<u8>) {
    out.extend(values.into_iter().flat_map(i32::to_be_bytes));
}

fn write_nullable(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    write_ints([-1], out);
    if !datum.is_null() {
        let start = out.len();
        write_binary(datum, ty, out);
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

/// Digits go in groups of four that are aligned with the decimal point.
fn write_numeric(value: &Numeric, out: &mut Vec<u8>) {
    let sign = [NEGATIVE_INFINITY, NEGATIVE, POSITIVE, POSITIVE, INFINITY, NAN]
        [(value.class() + 2) as usize];
    let weight = value.leading_group().0;
    let mut groups = Vec::new();
    value.with_digits(|digits| {
        let first_exponent = digits.len() as i32 - 1 - value.scale() as i32;
        for (index, digit) in digits.trim_end_matches('0').bytes().enumerate() {
            let exponent = first_exponent - index as i32;
            let group = (weight - exponent.div_euclid(4)) as usize;
            groups.resize(group + 1, 0);
            groups[group] += u16::from(digit - b'0') * 10u16.pow(exponent.rem_euclid(4) as u32);
        }
    });
    // PostgreSQL sends the infinities with this scale.
    let scale = if value.is_infinite() { 32 } else { value.scale() as u16 };
    let header = [groups.len() as u16, weight as u16, sign, scale];
    out.extend(header.into_iter().chain(groups).flat_map(u16::to_be_bytes));
}
