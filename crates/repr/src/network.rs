//! `inet`, `cidr`, `macaddr` and `macaddr8`.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::codec::{Reader, invalid_syntax, trim};
use crate::{Arena, Datum, Result, Type, bail, error};

/// The numbers of the families on the wire.
const FAMILIES: [u8; 2] = [2, 3];

/// An address with the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    /// 32 or 128.
    pub width: u8,
    pub address: u128,
    pub prefix: u8,
}

impl Network {
    /// The bits that its family has.
    pub fn all_bits(self) -> u128 {
        u128::MAX >> (128 - self.width)
    }

    pub fn host_mask(self) -> u128 {
        self.all_bits().checked_shr(self.prefix.into()).unwrap_or(0)
    }

    pub fn without_host(self) -> Network {
        Network { address: self.address & !self.host_mask(), ..self }
    }

    /// Whether the two agree in as many bits as the shorter prefix has.
    pub fn overlaps(self, other: Network) -> bool {
        self.width == other.width
            && (self.address ^ other.address) & !(self.host_mask() | other.host_mask()) == 0
    }

    fn octets(self) -> impl Iterator<Item = u8> {
        self.address.to_be_bytes().into_iter().skip(16 - usize::from(self.width / 8))
    }

    /// The width, the network, the prefix and the address, which is their order. This is a stored format.
    pub fn pack(self, arena: &Arena) -> Datum<'_> {
        let bytes = [self.width]
            .into_iter()
            .chain(self.without_host().octets())
            .chain([self.prefix])
            .chain(self.octets());
        Datum::Bytes(bumpalo::collections::Vec::from_iter_in(bytes, arena).into_bump_slice())
    }

    pub fn unpack(datum: Datum<'_>) -> Option<Network> {
        let Datum::Bytes([width, rest @ ..]) = datum else { return None };
        let (prefix, address) = rest.get(usize::from(width / 8)..)?.split_first()?;
        Some(Network { width: *width, address: big_endian(address), prefix: *prefix })
    }

    pub fn host(self) -> String {
        match (self.width, self.address >> 16) {
            (32, _) => Ipv4Addr::from(self.address as u32).to_string(),
            (_, 1..=0xffff) => format!("::{}", Ipv4Addr::from(self.address as u32)),
            _ => Ipv6Addr::from(self.address).to_string(),
        }
    }

    pub fn text(self, shows_whole_prefix: bool) -> String {
        if self.prefix == self.width && !shows_whole_prefix {
            self.host()
        } else {
            format!("{}/{}", self.host(), self.prefix)
        }
    }

    /// `abbrev` of a `cidr`: without the parts that lie beyond its prefix.
    pub fn abbreviated(self) -> String {
        let words = Ipv6Addr::from(self.address).segments();
        let words = &words[..usize::from(self.prefix.div_ceil(16).max(2))];
        let address = if self.width == 32 {
            Vec::from_iter(
                self.octets().take(self.prefix.div_ceil(8).max(1).into()).map(|it| it.to_string()),
            )
            .join(".")
        } else if words.len() == 8 && self.address >> 48 == 0 {
            let host = self.host();
            host.strip_suffix(".0").filter(|_| self.prefix <= 120).unwrap_or(&host).to_owned()
        } else {
            let hex =
                |words: &[u16]| Vec::from_iter(words.iter().map(|it| format!("{it:x}"))).join(":");
            let zeros = |at: usize| words[at..].iter().take_while(|it| **it == 0).count();
            match (0..words.len()).rev().max_by_key(|at| zeros(*at)).filter(|at| zeros(*at) > 0) {
                Some(at) => format!("{}::{}", hex(&words[..at]), hex(&words[at + zeros(at)..])),
                None => hex(words),
            }
        };
        format!("{address}/{}", self.prefix)
    }
}

fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |all, byte| all << 8 | u128::from(*byte))
}

fn decimal(text: &str) -> Option<u8> {
    text.bytes().all(|it| it.is_ascii_digit()).then(|| text.parse().ok())?
}

/// A `cidr` without a prefix gets that of its class, or as much as was written.
fn read_v4(text: &str, prefix: Option<u8>, is_cidr: bool) -> Option<Network> {
    let mut octets = match text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .filter(|it| is_cidr && !it.is_empty())
    {
        Some(digits) => hex::decode(format!("{digits}{}", "0".repeat(digits.len() % 2))).ok()?,
        None => text
            .strip_suffix('.')
            .filter(|_| !is_cidr)
            .unwrap_or(text)
            .split('.')
            .map(decimal)
            .collect::<Option<_>>()?,
    };
    let written = (octets.len() <= 4).then_some(8 * octets.len() as u8)?;
    let prefix = match (prefix, octets[0]) {
        (Some(prefix), _) => (is_cidr || prefix / 8 <= written / 8).then_some(prefix)?,
        (None, _) if !is_cidr => (written == 32).then_some(32)?,
        (None, 240..) => 32,
        (None, 224) if written == 8 => 4,
        (None, 192..224) => written.max(24),
        (None, 128..192) => written.max(16),
        (None, _) => written,
    };
    octets.resize(4, 0);
    Some(Network { width: 32, address: big_endian(&octets), prefix })
}

pub(crate) fn parse<'a>(text: &str, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    let read = || {
        let (address, prefix) = match text.split_once('/') {
            Some((address, digits))
                if address.contains(':') && digits.len() > 1 && digits.starts_with('0') =>
            {
                return None;
            }
            Some((address, digits)) => (address, Some(decimal(digits)?)),
            None => (text, None),
        };
        let network = match address.contains(':') {
            true => Network {
                width: 128,
                address: address.parse::<Ipv6Addr>().ok()?.into(),
                prefix: prefix.unwrap_or(128),
            },
            false => read_v4(address, prefix, *ty == Type::Cidr)?,
        };
        (network.prefix <= network.width).then_some(network)
    };
    let network = read().ok_or_else(|| invalid_syntax(ty, text))?;
    if *ty == Type::Cidr && network != network.without_host() {
        return Err(error!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{text}\"")
            .with_detail("Value has bits set to right of mask."));
    }
    Ok(network.pack(arena))
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    ty: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let ([family, prefix, _, length], address) = (reader.take()?, reader.rest());
    let network = Network { width: length.wrapping_mul(8), address: big_endian(address), prefix };
    let is_whole = [(FAMILIES[0], 4), (FAMILIES[1], 16)].contains(&(family, length))
        && address.len() == usize::from(length);
    if !is_whole
        || prefix > network.width
        || (*ty == Type::Cidr && network != network.without_host())
    {
        bail!(INVALID_BINARY_REPRESENTATION, "invalid external \"{ty}\" value");
    }
    Ok(network.pack(arena))
}

pub(crate) fn send(datum: Datum<'_>, ty: &Type, out: &mut Vec<u8>) {
    let Some(network) = Network::unpack(datum) else { return };
    out.extend([
        FAMILIES[usize::from(network.width > 32)],
        network.prefix,
        (*ty == Type::Cidr).into(),
        network.width / 8,
    ]);
    out.extend(network.octets());
}

/// Six bytes become eight in the way of EUI-64.
pub fn widened(mac: &[u8]) -> Vec<u8> {
    if mac.len() == 6 { [&mac[..3], &[0xff, 0xfe], &mac[3..]].concat() } else { mac.to_vec() }
}

fn read_mac(text: &str, is_wide: bool) -> Option<Vec<u8>> {
    let separator = text.chars().find(|c| matches!(c, ':' | '-' | '.')).unwrap_or(':');
    let groups = Vec::from_iter(
        text.strip_suffix(separator).filter(|_| is_wide).unwrap_or(text).split(separator),
    );
    let lengths = Vec::from_iter(groups.iter().map(|it| it.len()));
    match (&lengths[..], separator) {
        _ if is_wide && lengths.iter().any(|it| *it == 0 || it % 2 == 1) => None,
        _ if is_wide => hex::decode(groups.concat()).ok().filter(|it| matches!(it.len(), 6 | 8)),
        ([_, _, _, _, _, _], ':' | '-') => {
            groups.iter().map(|it| u8::from_str_radix(it, 16).ok()).collect()
        }
        ([12], _) | ([6, 6], ':' | '-') | ([4, 4, 4], '.' | '-') => {
            hex::decode(groups.concat()).ok()
        }
        _ => None,
    }
}

pub(crate) fn parse_mac<'a>(text: &str, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    let bytes =
        read_mac(trim(text), *ty == Type::MacAddr8).ok_or_else(|| invalid_syntax(ty, text))?;
    Ok(Datum::Bytes(arena.alloc_slice_copy(&if *ty == Type::MacAddr8 {
        widened(&bytes)
    } else {
        bytes
    })))
}

pub(crate) fn receive_mac<'a>(
    reader: &mut Reader<'a>,
    ty: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    match (reader.rest(), *ty == Type::MacAddr8) {
        (bytes @ [_, _, _, _, _, _], false) => Ok(Datum::Bytes(bytes)),
        (bytes, true) if matches!(bytes.len(), 6 | 8) => {
            Ok(Datum::Bytes(arena.alloc_slice_copy(&widened(bytes))))
        }
        _ => bail!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format"),
    }
}

pub(crate) fn write_mac(datum: Datum<'_>, out: &mut String) {
    let Datum::Bytes(bytes) = datum else { return };
    for (at, byte) in bytes.iter().enumerate() {
        _ = write!(out, "{}{byte:02x}", if at > 0 { ":" } else { "" });
    }
}
