//! The hash by which PostgreSQL places a row: Bob Jenkins's lookup3 under a seed. It must be the same
//! here, since a dump has each leaf's rows apart.

use freshet_repr::{Datum, Type, codec};

const SEED: u64 = 0x7a5b_2236_7996_dcfd;

fn of_bytes(bytes: &[u8]) -> u64 {
    freshet_expr::lookup3(bytes, SEED)
}

/// Equal numbers hash alike in any width.
fn of_integer(value: i64) -> u64 {
    let high = (value >> 32) as u32;
    of_bytes(&(value as u32 ^ if value < 0 { !high } else { high }).to_le_bytes())
}

fn of_numeric(value: Datum<'_>) -> u64 {
    let mut binary = Vec::new();
    codec::write_binary(value, &Type::Numeric, &mut binary);
    let words = Vec::from_iter(binary.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)));
    match words[..] {
        [_, _, sign, ..] if sign < 0 => SEED,
        [_, weight, _, _, _, ..] => {
            of_bytes(&Vec::from_iter(words[4..].iter().flat_map(|digit| digit.to_le_bytes())))
                ^ i64::from(weight) as u64
        }
        _ => SEED - 1,
    }
}

/// `None` for NULL.
fn of_value(value: Datum<'_>) -> Option<u64> {
    Some(match value {
        Datum::Bool(value) => of_integer(value.into()),
        Datum::Date(days) => of_integer(days.into()),
        Datum::Int(value) | Datum::Time(value) | Datum::Timestamp(value) => of_integer(value),
        Datum::Interval(it) => of_integer(
            (i64::from(it.months) * 30 + i64::from(it.days))
                .wrapping_mul(86_400_000_000)
                .wrapping_add(it.micros),
        ),
        Datum::Float(0.0) => SEED,
        Datum::Float(value) => {
            of_bytes(&if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() }.to_le_bytes())
        }
        Datum::Numeric(_) => of_numeric(value),
        Datum::Text(text) => of_bytes(text.as_bytes()),
        Datum::Bpchar(text) => of_bytes(text.trim_end_matches(' ').as_bytes()),
        Datum::Citext(text) => of_bytes(freshet_repr::Ctype::Unicode.lowered(text).as_bytes()),
        Datum::Bytes(bytes) => of_bytes(bytes),
        Datum::Uuid(bytes) => of_bytes(&bytes),
        _ => return None,
    })
}

pub fn of_key(key: &[Datum<'_>]) -> u64 {
    key.iter().filter_map(|value| of_value(*value)).fold(0, |all: u64, part| {
        all ^ part
            .wrapping_add(0x49a0_f4dd_15e5_a8e3)
            .wrapping_add(all << 54)
            .wrapping_add(all >> 7)
    })
}
