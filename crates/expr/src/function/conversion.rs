//! Casts among numbers and strings, through text, and of the parts of arrays and records.

use freshet_repr::{Datum, Result, Row, RowRef, codec, error};

use super::Call;
use super::arithmetic::{float_overflow, float_underflow, out_of_range};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, Scaled, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_numbers(list);
    declare_strings(list);
    functions! { list, call;
        internal casts_from_text "::input" (text: Text) -> Result<Any> {
            codec::parse_text(text, call.returns(), &call.context, call.arena)
        }
        internal casts_to_text "::output" (value: Any) -> Result<Text> {
            call.output(value, &call.argument_types()[0])
        }
        internal "::array" (array: AnyArray) -> Result<AnyArray> {
            array.try_map(call.arena, |element| call.lambda(0, &[element]))
        }
        internal "::record" (record: Record) -> Result<Record> {
            let mut fields = Row::default();
            for (index, field) in record.iter().enumerate() {
                fields.push(call.lambda(index, &[field])?);
            }
            Ok(RowRef::from_bytes(call.bytes(fields.bytes())))
        }
        internal "::vector" (array: AnyArray) -> Result<AnyArray> {
            let elements = Vec::from_iter(array.elements());
            if array.dimensions().len() != 1 || elements.iter().any(Datum::is_null) {
                return Err(error!(DATATYPE_MISMATCH, "array is not a valid {}", call.returns()));
            }
            codec::vector(&elements, call.arena)
        }
        internal "try_cast" (value: Any) -> Result<Option<Any>> { attempt(call, value) }
        internal "is_valid_input" (text: Any) -> Result<Bool> {
            attempt(call, text).map(|value| value.is_some())
        }
        internal "typmod" (value: Any, typmod: Int4, explicit: Bool) -> Result<Any> {
            codec::apply_typmod(value, call.returns(), typmod, explicit, call.arena)
        }
    }
}

/// `None` if the value is at fault.
fn attempt<'a>(call: &Call<'a, '_>, value: Datum<'a>) -> Result<Option<Datum<'a>>> {
    match call.lambda(0, &[value]) {
        Err(error) if ["22", "3F", "42"].contains(&&error.state.code()[..2]) => Ok(None),
        result => result.map(Some),
    }
}

fn declare_numbers(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit keeps_datum "::" for T in [Int4, Int8] (value: Int2) -> T { value.into() }
        implicit keeps_datum "::" (value: Int4) -> Int8 { value.into() }
        implicit keeps_datum "::" (value: Float4) -> Float8 { value.into() }
        assignment keeps_datum "::" (value: Oid) -> Int8 { value.into() }
        assignment "::" for T in [Int4, Int8] (value: T) -> Result<Int2> {
            value.try_into().map_err(|_| out_of_range(call))
        }
        assignment "::" (value: Int8) -> Result<Int4> {
            value.try_into().map_err(|_| out_of_range(call))
        }
        implicit "::" for T in [Int2, Int4] (value: T) -> Oid { value as u32 }
        implicit "::" (value: Int8) -> Result<Oid> {
            value.try_into().map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"))
        }
        assignment "::" (value: Oid) -> Int4 { value as i32 }
        explicit "::" (value: Int4) -> Bool { value != 0 }
        explicit "::" (value: Bool) -> Int4 { value.into() }
        implicit "::" for T in [Int2, Int4, Int8] (value: T) -> Float4 { value as f32 }
        implicit "::" for T in [Int2, Int4, Int8] (value: T) -> Float8 { value as f64 }
        implicit scaled(Scaled::FromInteger) "::" for T in [Int2, Int4, Int8] (value: T) -> Numeric {
            i128::from(value).into()
        }
        assignment "::" for T in [Int2, Int4, Int8] (value: Float4) -> Result<T> {
            round_float(call, value.into())
        }
        assignment "::" for T in [Int2, Int4, Int8] (value: Float8) -> Result<T> {
            round_float(call, value)
        }
        assignment "::" (value: Float8) -> Result<Float4> { narrow_float(value) }
        assignment "::" (value: Float4) -> Numeric { Decimal::from_f32(value) }
        assignment "::" (value: Float8) -> Numeric { Decimal::from_f64(value) }
        assignment "::" for T in [Int2, Int4, Int8] (value: Numeric) -> Result<T> {
            value.to_integer(&call.returns().to_string())
        }
        // Going through text rounds once, and words the errors as PostgreSQL does.
        implicit "::" (value: Numeric) -> Result<Float4> { codec::parse_float4(&value.to_string()) }
        implicit "::" (value: Numeric) -> Result<Float8> {
            let float = value.to_f64();
            if float.is_normal() { Ok(float) } else { codec::parse_float8(&value.to_string()) }
        }
    }
}

fn declare_strings(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit keeps_datum "::" for T in [Varchar, Name] (value: T) -> Text { value }
        implicit keeps_datum "::" (value: Text) -> Varchar { value }
        assignment keeps_datum "::" (value: Name) -> Varchar { value }
        implicit "::" for T in [Text, Varchar] (value: T) -> Bpchar { value }
        assignment "::" (value: Name) -> Bpchar { value }
        implicit "::" for T in [Text, Varchar] (value: Bpchar) -> T { value.trim_end_matches(' ') }
        implicit "::" for T in [Text, Varchar] (value: T) -> Name { codec::truncate_name(value) }
        implicit "::" (value: Bpchar) -> Name { codec::truncate_name(value).trim_end_matches(' ') }
        assignment "::" for T in [Text, Varchar, Bpchar] (value: Bool) -> T {
            if value { "true" } else { "false" }
        }
    }
}

fn round_float<T: TryFrom<i128>>(call: &Call, value: f64) -> Result<T> {
    let rounded = (!value.is_nan()).then(|| value.round_ties_even() as i128);
    rounded.and_then(|rounded| rounded.try_into().ok()).ok_or_else(|| out_of_range(call))
}

pub(crate) fn narrow_float(value: f64) -> Result<f32> {
    match value as f32 {
        narrow if narrow.is_infinite() && value.is_finite() => Err(float_overflow()),
        0.0 if value != 0.0 => Err(float_underflow()),
        narrow => Ok(narrow),
    }
}
