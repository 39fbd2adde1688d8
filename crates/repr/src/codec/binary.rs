//! The binary forms of values.

use std::fmt::Write;

use super::record::anonymous_input;
use super::text::{parse_enum, truncate_name};
use super::{catalog, element_type, field_type, utf8};
use crate::datetime::{self, DAY};
use crate::numeric::MAX_SCALE;
use crate::{
    Arena, Array, Column, Datum, Dimension, Dimensions, Error, Interval, Numeric, Result, Row,
    RowRef, Type, bail, check_size, error, json, jsonb,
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
    let datum = reader.datum(ty, arena)?;
    if reader.0.is_empty() { Ok(datum) } else { Err(malformed("incorrect binary data format")) }
}

fn malformed(message: &str) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "{message}")
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let Some((head, rest)) = self.0.split_first_chunk() else {
            bail!(PROTOCOL_VIOLATION, "insufficient data left in message");
        };
        self.0 = rest;
        Ok(*head)
    }

    fn word(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn int4(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn text(&mut self) -> Result<&'a str> {
        utf8(std::mem::take(&mut self.0))
    }

    fn datum(&mut self, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
        Ok(match ty {
            Type::Bool => Datum::Bool(self.take()? != [0]),
            Type::Int2 => Datum::Int((self.word()? as i16).into()),
            Type::Int4 => Datum::Int(self.int4()?.into()),
            Type::Int8 => Datum::Int(self.int8()?),
            Type::Oid | Type::Reg(_) | Type::Xid => Datum::Int((self.int4()? as u32).into()),
            Type::Float4 => Datum::Float(f32::from_be_bytes(self.take()?).into()),
            Type::Float8 => Datum::Float(f64::from_be_bytes(self.take()?)),
            Type::Numeric => Datum::Numeric(self.numeric()?.pack(arena)),
            Type::Text | Type::Varchar | Type::Unknown => Datum::Text(self.text()?),
            Type::Bpchar => Datum::Bpchar(self.text()?),
            Type::Name => Datum::Text(truncate_name(self.text()?)),
            Type::Void => Datum::Text(""),
            Type::Bytea => Datum::Bytes(std::mem::take(&mut self.0)),
            Type::Date => Datum::Date(match self.int4()? {
                date if datetime::is_finite_date(date) => datetime::check_date(date.into())?,
                infinity => infinity,
            }),
            Type::Time => match self.int8()? {
                time @ 0..=DAY => Datum::Time(time),
                _ => return Err(datetime::out_of_range("time")),
            },
            Type::Timestamp | Type::TimestampTz => Datum::Timestamp(match self.int8()? {
                micros if datetime::is_finite(micros) => datetime::check_timestamp(micros.into())?,
                infinity => infinity,
            }),
            Type::Interval => {
                let (micros, days, months) = (self.int8()?, self.int4()?, self.int4()?);
                Datum::Interval(Interval { months, days, micros })
            }
            Type::Uuid => Datum::Uuid(self.take()?),
            Type::Json => {
                let text = self.text()?;
                json::validate(text).map(|()| Datum::Text(text))?
            }
            Type::Jsonb => match self.take()? {
                [JSONB_VERSION] => Datum::Jsonb(jsonb::parse(self.text()?, arena)?),
                [other] => {
                    return Err(malformed(&format!("unsupported jsonb version number {other}")));
                }
            },
            Type::Array(element) => Datum::Array(self.array(element, arena)?),
            Type::Record(fields) => Datum::Record(self.record(fields, arena)?),
            Type::Enum(labels) => parse_enum(self.text()?, labels)?,
            Type::Char => Datum::Text(catalog::char_of_byte(self.take::<1>()?[0], arena)),
            Type::Int2Vector | Type::OidVector => {
                let vector = self.array(element_type(ty), arena)?;
                let is_plain = matches!(*vector.dimensions(), [] | [Dimension { lower: 0, .. }]);
                if !is_plain || vector.elements().any(|element| element.is_null()) {
                    return Err(malformed(&format!("invalid {ty} data")));
                }
                Datum::Array(vector)
            }
            Type::AclItem => Datum::Text(catalog::parse_acl_item(self.text()?)?),
            Type::NodeTree => return catalog::refuse_node_tree(),
        })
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

    fn array(&mut self, element: &Type, arena: &'a Arena) -> Result<Array<'a>> {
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

    fn record(&mut self, fields: &[Column], arena: &'a Arena) -> Result<RowRef<'a>> {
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

    fn numeric(&mut self) -> Result<Numeric> {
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

pub fn write_binary(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    match datum {
        Datum::Null => {}
        Datum::Bool(value) => out.push(value.into()),
        Datum::Int(value) => match ty {
            Type::Int2 => out.extend((value as i16).to_be_bytes()),
            Type::Int4 | Type::Oid | Type::Reg(_) | Type::Xid => {
                out.extend((value as i32).to_be_bytes())
            }
            _ => out.extend(value.to_be_bytes()),
        },
        Datum::Float(value) if *ty == Type::Float4 => out.extend((value as f32).to_be_bytes()),
        Datum::Float(value) => out.extend(value.to_be_bytes()),
        Datum::Numeric(value) => write_numeric(&value.unpack(), out),
        Datum::Text(text) if matches!(ty, Type::Char) => out.push(catalog::byte_of_char(text)),
        Datum::Text(text) | Datum::Bpchar(text) | Datum::Enum(_, text) => {
            out.extend_from_slice(text.as_bytes());
        }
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
