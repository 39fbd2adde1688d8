//! Network addresses.

use freshet_repr::network::{Network, widened};
use freshet_repr::{Result, bail, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit keeps_datum "::" (value: Cidr) -> Inet { value }
        assignment "::" (value: Inet) -> Cidr { value.without_host() }
        assignment "::" for T in [Text, Varchar, Bpchar, Citext] (value: Inet) -> T { call.text(value.text(true)) }
        "<<" (inner: Inet, outer: Inet) -> Bool { inner.prefix > outer.prefix && inner.overlaps(outer) }
        "<<=" (inner: Inet, outer: Inet) -> Bool { inner.prefix >= outer.prefix && inner.overlaps(outer) }
        ">>" (outer: Inet, inner: Inet) -> Bool { inner.prefix > outer.prefix && inner.overlaps(outer) }
        ">>=" (outer: Inet, inner: Inet) -> Bool { inner.prefix >= outer.prefix && inner.overlaps(outer) }
        "&&" (left: Inet, right: Inet) -> Bool { left.overlaps(right) }
        "~" (value: Inet) -> Inet { Network { address: value.address ^ value.all_bits(), ..value } }
        "&" (left: Inet, right: Inet) -> Result<Inet> { combine("AND", left, right, left.address & right.address) }
        "|" (left: Inet, right: Inet) -> Result<Inet> { combine("OR", left, right, left.address | right.address) }
        "+" (value: Inet, offset: Int8) -> Result<Inet> { moved(value, offset.into()) }
        "+" (offset: Int8, value: Inet) -> Result<Inet> { moved(value, offset.into()) }
        "-" (value: Inet, offset: Int8) -> Result<Inet> { moved(value, -i128::from(offset)) }
        "-" (left: Inet, right: Inet) -> Result<Int8> {
            combine("subtract", left, right, 0)?;
            (left.address.wrapping_sub(right.address) as i128).try_into().map_err(|_| out_of_range())
        }
        "abbrev" (value: Inet) -> Text { call.text(value.text(false)) }
        "abbrev" (value: Cidr) -> Text { call.text(value.abbreviated()) }
        "host" (value: Inet) -> Text { call.text(value.host()) }
        "family" (value: Inet) -> Int4 { if value.width == 32 { 4 } else { 6 } }
        "masklen" (value: Inet) -> Int4 { value.prefix.into() }
        "network" (value: Inet) -> Cidr { value.without_host() }
        "broadcast" (value: Inet) -> Inet { Network { address: value.address | value.host_mask(), ..value } }
        "hostmask" (value: Inet) -> Inet { Network { address: value.host_mask(), prefix: value.width, ..value } }
        "netmask" (value: Inet) -> Inet {
            Network { address: value.all_bits() ^ value.host_mask(), prefix: value.width, ..value }
        }
        "set_masklen" (value: Inet, length: Int4) -> Result<Inet> { with_prefix(value, length) }
        "set_masklen" (value: Cidr, length: Int4) -> Result<Cidr> { Ok(with_prefix(value, length)?.without_host()) }
        "inet_same_family" (left: Inet, right: Inet) -> Bool { left.width == right.width }
        "inet_merge" (left: Inet, right: Inet) -> Result<Cidr> {
            if left.width != right.width {
                bail!(INVALID_PARAMETER_VALUE, "cannot merge addresses from different families");
            }
            let shared = (left.address ^ right.address).leading_zeros() as u8 - (128 - left.width);
            Ok(Network { prefix: shared.min(left.prefix).min(right.prefix), ..left }.without_host())
        }
        implicit "::" (value: MacAddr) -> MacAddr8 { call.bytes(widened(value)) }
        implicit "::" (value: MacAddr8) -> Result<MacAddr> {
            let [a, b, c, 0xff, 0xfe, d, e, f] = *value else {
                bail!(NUMERIC_VALUE_OUT_OF_RANGE, "macaddr8 data out of range to convert to macaddr");
            };
            Ok(call.bytes([a, b, c, d, e, f]))
        }
        "~" for T in [MacAddr, MacAddr8] (value: T) -> T { bytewise(call, value, |_, byte| !byte) }
        "&" for T in [MacAddr, MacAddr8] (left: T, right: T) -> T { bytewise(call, left, |at, byte| byte & right[at]) }
        "|" for T in [MacAddr, MacAddr8] (left: T, right: T) -> T { bytewise(call, left, |at, byte| byte | right[at]) }
        "trunc" for T in [MacAddr, MacAddr8] (value: T) -> T { bytewise(call, value, |at, byte| byte * u8::from(at < 3)) }
        "macaddr8_set7bit" (value: MacAddr8) -> MacAddr8 { bytewise(call, value, |at, byte| byte | u8::from(at == 0) << 1) }
    }
}

fn out_of_range() -> freshet_repr::Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn combine(verb: &str, left: Network, right: Network, address: u128) -> Result<Network> {
    if left.width != right.width {
        bail!(INVALID_PARAMETER_VALUE, "cannot {verb} inet values of different sizes");
    }
    Ok(Network { address, prefix: left.prefix.max(right.prefix), ..left })
}

fn moved(value: Network, offset: i128) -> Result<Network> {
    let address = value.address.checked_add_signed(offset).filter(|it| *it <= value.all_bits());
    Ok(Network { address: address.ok_or_else(out_of_range)?, ..value })
}

fn with_prefix(value: Network, length: i32) -> Result<Network> {
    let prefix = if length == -1 {
        Some(value.width)
    } else {
        u8::try_from(length).ok().filter(|it| *it <= value.width)
    };
    Ok(Network {
        prefix: prefix
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "invalid mask length: {length}"))?,
        ..value
    })
}

fn bytewise<'a>(call: &Call<'a, '_>, bytes: &[u8], change: impl Fn(usize, u8) -> u8) -> &'a [u8] {
    call.arena.alloc_slice_fill_with(bytes.len(), |at| change(at, bytes[at]))
}
