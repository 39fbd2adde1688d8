//! Functions of `bytea`: cutting, digests, and conversions to and from text.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use freshet_repr::{Charset, Error, Result, bail, codec, error};

use super::text::{overlay_ends, span};
use super::{Call, check_size};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// The bytes that make one line of base64.
const BASE64_LINE: usize = 57;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_conversions(list);
    functions! { list, call;
        "||" (left: Bytea, right: Bytea) -> Result<Bytea> { join(call, &[left, right]) }
        "length" | "octet_length" (bytes: Bytea) -> Int4 { bytes.len() as i32 }
        "bit_length" (bytes: Bytea) -> Int4 { (bytes.len() as i32).saturating_mul(8) }
        "bit_count" (bytes: Bytea) -> Int8 { bytes.iter().map(|byte| i64::from(byte.count_ones())).sum() }
        "position" (bytes: Bytea, sought: Bytea) -> Int4 {
            memchr::memmem::find(bytes, sought).map_or(0, |at| at as i32 + 1)
        }
        "substring" | "substr" (bytes: Bytea, start: Int4) -> Bytea {
            split(bytes, start.max(1) as usize - 1).1
        }
        "substring" | "substr" (bytes: Bytea, start: Int4, count: Int4) -> Result<Bytea> {
            span(start, count).map(|span| split(split(bytes, span.end).0, span.start).1)
        }
        "overlay" (bytes: Bytea, placing: Bytea, start: Int4) -> Result<Bytea> {
            overlay(call, bytes, placing, start, placing.len() as i32)
        }
        "overlay" (bytes: Bytea, placing: Bytea, start: Int4, count: Int4) -> Result<Bytea> {
            overlay(call, bytes, placing, start, count)
        }
        "btrim" (bytes: Bytea, removed: Bytea) -> Bytea { trim_end(trim_start(bytes, removed), removed) }
        "ltrim" (bytes: Bytea, removed: Bytea) -> Bytea { trim_start(bytes, removed) }
        "rtrim" (bytes: Bytea, removed: Bytea) -> Bytea { trim_end(bytes, removed) }
        "get_byte" (bytes: Bytea, n: Int4) -> Result<Int4> {
            Ok(bytes[index(n.into(), bytes.len())?].into())
        }
        "get_bit" (bytes: Bytea, n: Int8) -> Result<Int4> {
            let bit = index(n, bytes.len() * 8)?;
            Ok((bytes[bit / 8] >> (bit % 8) & 1).into())
        }
        "set_byte" (bytes: Bytea, n: Int4, value: Int4) -> Result<Bytea> {
            let copy = call.arena.alloc_slice_copy(bytes);
            copy[index(n.into(), bytes.len())?] = value as u8;
            Ok(copy)
        }
        "set_bit" (bytes: Bytea, n: Int8, value: Int4) -> Result<Bytea> {
            let bit = index(n, bytes.len() * 8)?;
            if !matches!(value, 0 | 1) {
                bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1");
            }
            let copy = call.arena.alloc_slice_copy(bytes);
            copy[bit / 8] = bytes[bit / 8] & !(1 << (bit % 8)) | (value as u8) << (bit % 8);
            Ok(copy)
        }
    }
}

fn declare_conversions(list: &mut Vec<Declaration>) {
    use sha2::Digest as _;
    functions! { list, call;
        "md5" for T in [Text, Bytea] (data: T) -> Text {
            call.text(hex::encode(<md5::Md5 as md5::Digest>::digest(data)))
        }
        "sha224" (bytes: Bytea) -> Bytea { call.bytes(sha2::Sha224::digest(bytes)) }
        internal "text_digest" (text: Text) -> Uuid {
            let digest = sha2::Sha256::digest(text);
            std::array::from_fn(|at| digest[at])
        }
        "sha256" (bytes: Bytea) -> Bytea { call.bytes(sha2::Sha256::digest(bytes)) }
        "sha384" (bytes: Bytea) -> Bytea { call.bytes(sha2::Sha384::digest(bytes)) }
        "sha512" (bytes: Bytea) -> Bytea { call.bytes(sha2::Sha512::digest(bytes)) }
        "encode" (bytes: Bytea, format: Text) -> Result<Text> { call.bounded_text(encode(bytes, format)?) }
        "decode" (text: Text, format: Text) -> Result<Bytea> { Ok(call.bytes(decode(text, format)?)) }
        pinnable "convert_from" (bytes: Bytea, encoding: Name) -> Result<Text> {
            let Some(charset) = Charset::named(encoding)? else { return codec::utf8(bytes) };
            codec::utf8(call.text(charset.decode(bytes)?).as_bytes())
        }
        pinnable "convert_to" (text: Text, encoding: Name) -> Result<Bytea> {
            let Some(charset) = Charset::named(encoding)? else { return Ok(text.as_bytes()) };
            Ok(call.bytes(charset.encode(text)?))
        }
    }
}

fn join<'a>(call: &Call<'a, '_>, parts: &[&[u8]]) -> Result<&'a [u8]> {
    check_size(parts.iter().map(|part| part.len()).sum())?;
    Ok(call.bytes(parts.concat()))
}

fn split(bytes: &[u8], at: usize) -> (&[u8], &[u8]) {
    bytes.split_at(at.min(bytes.len()))
}

fn overlay<'a>(
    call: &Call<'a, '_>,
    bytes: &[u8],
    placing: &[u8],
    start: i32,
    count: i32,
) -> Result<&'a [u8]> {
    let (kept, resumed) = overlay_ends(start, count)?;
    join(call, &[split(bytes, kept).0, placing, split(bytes, resumed).1])
}

fn trim_start<'a>(bytes: &'a [u8], removed: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| removed.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], removed: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !removed.contains(byte)).map_or(0, |last| last + 1)]
}

fn index(n: i64, count: usize) -> Result<usize> {
    usize::try_from(n).ok().filter(|n| *n < count).ok_or_else(|| {
        error!(ARRAY_SUBSCRIPT_ERROR, "index {n} out of valid range, 0..{}", count as i64 - 1)
    })
}

fn unknown_format(format: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\"")
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut text = String::new();
    match &*format.to_ascii_lowercase() {
        "hex" => text = hex::encode(bytes),
        "base64" => bytes.chunks(BASE64_LINE).for_each(|line| {
            BASE64.encode_string(line, &mut text);
            text.extend((line.len() == BASE64_LINE).then_some('\n'));
        }),
        "escape" => bytes.iter().for_each(|byte| match byte {
            b'\\' => text.push_str("\\\\"),
            1..128 => text.push(char::from(*byte)),
            _ => write!(text, "\\{byte:03o}").unwrap_or_default(),
        }),
        _ => return Err(unknown_format(format)),
    }
    Ok(text)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    match &*format.to_ascii_lowercase() {
        "hex" => codec::parse_bytea(&format!("\\x{text}")),
        "escape" if text.starts_with("\\x") => {
            bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")
        }
        "escape" => codec::parse_bytea(text),
        "base64" => {
            use base64::engine::{GeneralPurpose, general_purpose::PAD};
            let lenient = GeneralPurpose::new(
                &base64::alphabet::STANDARD,
                PAD.with_decode_allow_trailing_bits(true),
            );
            let decoded = lenient.decode(text.replace([' ', '\t', '\n', '\r'], ""));
            decoded.map_err(|cause| match cause {
                base64::DecodeError::InvalidByte(_, byte) => {
                    let symbol = char::from(byte);
                    error!(
                        INVALID_PARAMETER_VALUE,
                        "invalid symbol \"{symbol}\" found while decoding base64 sequence"
                    )
                }
                _ => error!(INVALID_PARAMETER_VALUE, "invalid base64 end sequence"),
            })
        }
        _ => Err(unknown_format(format)),
    }
}
