//! Bit strings.

use freshet_repr::{Result, bail, error};

use super::Call;
use super::text::{overlay_ends, position, span};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit keeps_datum "::" (value: Bit) -> VarBit { value }
        implicit keeps_datum "::" (value: VarBit) -> Bit { value }
        explicit "::" for T in [Int4, Int8] (value: T) -> Bit { if value & 1 == 1 { "1" } else { "0" } }
        // An integer keeps its last bits, where a bit string keeps its first.
        internal "::bits" (value: Int8, length: Int4) -> Bit {
            call.text(String::from_iter((0..length).rev().map(|at| digit(value >> at.min(63) & 1 == 1))))
        }
        explicit "::" (value: Bit) -> Result<Int4> { Ok(number(value, 32, "integer")? as i32) }
        explicit "::" (value: Bit) -> Result<Int8> { number(value, 64, "bigint") }
        "||" (left: VarBit, right: VarBit) -> Result<VarBit> { call.bounded_text([left, right].concat()) }
        "&" (left: Bit, right: Bit) -> Result<Bit> { combine(call, "AND", [left, right], |a, b| a && b) }
        "|" (left: Bit, right: Bit) -> Result<Bit> { combine(call, "OR", [left, right], |a, b| a || b) }
        "#" (left: Bit, right: Bit) -> Result<Bit> { combine(call, "XOR", [left, right], |a, b| a != b) }
        "~" (bits: Bit) -> Bit { call.text(String::from_iter(bits.chars().map(|it| digit(it == '0')))) }
        "<<" (bits: Bit, count: Int4) -> Bit { shifted(call, bits, count.into()) }
        ">>" (bits: Bit, count: Int4) -> Bit { shifted(call, bits, -i64::from(count)) }
        "length" | "bit_length" (bits: Bit) -> Int4 { bits.len() as i32 }
        "octet_length" (bits: Bit) -> Int4 { bits.len().div_ceil(8) as i32 }
        "bit_count" (bits: Bit) -> Int8 { bits.matches('1').count() as i64 }
        "position" (bits: Bit, sought: Bit) -> Int4 { if bits.is_empty() { 0 } else { position(bits, sought) } }
        "substring" (bits: Bit, start: Int4) -> Bit { from(bits, start.max(1) as usize - 1) }
        "substring" (bits: Bit, start: Int4, count: Int4) -> Result<Bit> {
            span(start, count).map(|it| from(until(bits, it.end), it.start))
        }
        "overlay" (bits: Bit, new: Bit, start: Int4) -> Result<Bit> { overlay(call, bits, new, start, new.len() as i32) }
        "overlay" (bits: Bit, new: Bit, start: Int4, count: Int4) -> Result<Bit> { overlay(call, bits, new, start, count) }
        "get_bit" (bits: Bit, n: Int4) -> Result<Int4> { Ok((bits.as_bytes()[place(bits, n)?] & 1).into()) }
        "set_bit" (bits: Bit, n: Int4, value: Int4) -> Result<Bit> {
            let at = place(bits, n)?;
            if !matches!(value, 0 | 1) {
                bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1");
            }
            Ok(call.text(format!("{}{value}{}", &bits[..at], &bits[at + 1..])))
        }
    }
}

fn digit(is_set: bool) -> char {
    if is_set { '1' } else { '0' }
}

fn from(bits: &str, at: usize) -> &str {
    bits.get(at..).unwrap_or_default()
}

fn until(bits: &str, at: usize) -> &str {
    bits.get(..at).unwrap_or(bits)
}

fn number(bits: &str, most: usize, ty: &str) -> Result<i64> {
    if bits.len() > most {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "{ty} out of range");
    }
    Ok(bits.bytes().fold(0, |all, bit| all << 1 | i64::from(bit & 1)))
}

fn combine<'a>(
    call: &Call<'a, '_>,
    verb: &str,
    [left, right]: [&str; 2],
    of: fn(bool, bool) -> bool,
) -> Result<&'a str> {
    if left.len() != right.len() {
        bail!(STRING_DATA_LENGTH_MISMATCH, "cannot {verb} bit strings of different sizes");
    }
    Ok(call.text(String::from_iter(
        left.chars().zip(right.chars()).map(|(a, b)| digit(of(a == '1', b == '1'))),
    )))
}

fn shifted<'a>(call: &Call<'a, '_>, bits: &str, left: i64) -> &'a str {
    let is_set =
        |at: i64| usize::try_from(at + left).is_ok_and(|it| bits.as_bytes().get(it) == Some(&b'1'));
    call.text(String::from_iter((0..bits.len() as i64).map(|at| digit(is_set(at)))))
}

fn overlay<'a>(
    call: &Call<'a, '_>,
    bits: &str,
    new: &str,
    start: i32,
    count: i32,
) -> Result<&'a str> {
    let (head, tail) = overlay_ends(start, count)?;
    call.bounded_text([until(bits, head), new, from(bits, tail)].concat())
}

fn place(bits: &str, n: i32) -> Result<usize> {
    let at = usize::try_from(n).ok().filter(|it| *it < bits.len());
    at.ok_or_else(|| {
        error!(
            ARRAY_SUBSCRIPT_ERROR,
            "bit index {n} out of valid range (0..{})",
            bits.len() as i64 - 1
        )
    })
}
