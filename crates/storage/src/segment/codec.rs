//! The bytes of one column of a block. They are read only behind their checksum.
//!
//! | First byte   | Then                                                           |
//! |--------------|----------------------------------------------------------------|
//! | `CONSTANT`   | the value, packed                                              |
//! | `WORDS`      | the lane and scale; a list of NULL flags; a list of the words  |
//! | `PACKED`     | a list of lengths; the values, packed                          |
//! | `DICTIONARY` | a list of codes; the entries, as for `PACKED`                  |
//!
//! A *list* of integers is a flag for runs, and then one sequence, or one each of values and lengths. A
//! sequence is its length, its least, the bits of each one's excess over that, and those bits.

use std::sync::Arc;

use bitpacking::{BitPacker, BitPacker8x};
use foldhash::HashMap;
use freshet_repr::vector::{Lane, Packed, Vector, Words, extent};
use freshet_repr::{Arena, Row, RowRef};

const CONSTANT: u8 = 0;
const WORDS: u8 = 1;
const PACKED: u8 = 2;
const DICTIONARY: u8 = 3;

const GROUP: usize = BitPacker8x::BLOCK_LEN;
/// Runs or a dictionary are used if they have at most one item for so many rows.
const ROWS_PER_RUN: usize = 16;
const ROWS_PER_ENTRY: usize = 4;
/// Longer values are not kept as bounds.
const MAX_BOUND_BYTES: usize = 24;

/// Returns the least and greatest value that is not NULL, where they come cheaply.
pub fn encode(vector: &Vector, out: &mut Vec<u8>) -> Option<[Row; 2]> {
    match vector {
        Vector::Constant(value) => {
            out.push(CONSTANT);
            out.extend_from_slice(value.bytes());
            None
        }
        Vector::Words(words) => encode_words(words, out),
        Vector::Packed(values) => match dictionary_of(values) {
            Some((entries, codes)) => {
                encode(&Vector::Dictionary(entries.into(), codes.into()), out)
            }
            None => {
                out.push(PACKED);
                put_packed(values, out);
                None
            }
        },
        Vector::Dictionary(entries, codes) => {
            out.push(DICTIONARY);
            put_list(&Vec::from_iter(codes.iter().map(|code| i64::from(*code))), out);
            put_packed(entries, out);
            let values = || {
                (0..entries.count()).map(|at| entries.get(at).first()).filter(|it| !it.is_null())
            };
            let bounds = [values().min()?, values().max()?].map(|it| Row::pack([it]));
            Some(bounds).filter(|both| both.iter().all(|it| it.bytes().len() <= MAX_BOUND_BYTES))
        }
    }
}

fn encode_words(Words { lane, words, nulls }: &Words, out: &mut Vec<u8>) -> Option<[Row; 2]> {
    out.push(WORDS);
    out.extend(match lane {
        Lane::Bool => [0, 0],
        Lane::Int => [1, 0],
        Lane::Float => [2, 0],
        Lane::Date => [3, 0],
        Lane::Time => [4, 0],
        Lane::Timestamp => [5, 0],
        Lane::Numeric(scale) => [6, *scale],
    });
    put_list(&Vec::from_iter(nulls.iter().map(|is_null| i64::from(*is_null))), out);
    let is_present = |at: &usize| nulls.get(*at) != Some(&true);
    let present = Vec::from_iter((0..words.len()).filter(is_present).map(|at| words[at]));
    put_list(&present, out);
    let ((least, greatest), arena) = (extent(&present), Arena::new());
    let bounds = || [least, greatest].map(|word| Row::pack([lane.datum(word, &arena)]));
    (*lane != Lane::Float && least <= greatest).then(bounds)
}

fn dictionary_of(values: &Packed) -> Option<(Packed, Vec<u32>)> {
    let (mut entries, mut known) = (Packed::default(), HashMap::default());
    let code = |at| {
        let code = *known.entry(values.get(at).bytes()).or_insert_with(|| {
            entries.push(values.get(at));
            entries.count() as u32 - 1
        });
        (code as usize <= values.count() / ROWS_PER_ENTRY).then_some(code)
    };
    let codes = (0..values.count()).map(code).collect::<Option<_>>()?;
    Some((entries, codes))
}

fn put_packed(values: &Packed, out: &mut Vec<u8>) {
    let length = |at| values.get(at).bytes().len() as i64;
    put_list(&Vec::from_iter((0..values.count()).map(length)), out);
    out.extend_from_slice(&values.bytes);
}

fn put_list(numbers: &[i64], out: &mut Vec<u8>) {
    let runs = || numbers.chunk_by(|a, b| a == b);
    let has_runs = runs().count() <= numbers.len() / ROWS_PER_RUN;
    out.push(has_runs.into());
    if has_runs {
        put_sequence(&Vec::from_iter(runs().map(|run| run[0])), out);
        put_sequence(&Vec::from_iter(runs().map(|run| run.len() as i64)), out);
    } else {
        put_sequence(numbers, out);
    }
}

/// The bits of the lower and the upper half of each number.
fn halves(bits: u8) -> [u8; 2] {
    [bits.min(32), bits.saturating_sub(32)]
}

fn put_sequence(numbers: &[i64], out: &mut Vec<u8>) {
    let (least, greatest) = extent(numbers);
    let bits = (u64::BITS - greatest.abs_diff(least).leading_zeros()) as u8;
    out.extend((numbers.len() as u32).to_le_bytes());
    out.extend(least.to_le_bytes());
    out.push(bits);
    let (packer, mut bytes) = (BitPacker8x::new(), [0; 4 * GROUP]);
    for group in numbers.chunks(GROUP) {
        for (bits, shift) in halves(bits).into_iter().zip([0, 32]).filter(|(bits, _)| *bits > 0) {
            let mut half = [0; GROUP];
            half.iter_mut()
                .zip(group)
                .for_each(|(it, n)| *it = (n.abs_diff(least) >> shift) as u32);
            let length = packer.compress(&half, &mut bytes, bits);
            out.extend_from_slice(&bytes[..length]);
        }
    }
}

pub fn decode(mut bytes: &[u8]) -> Option<Vector> {
    let rest = &mut bytes;
    Some(match *rest.split_off_first()? {
        CONSTANT => Vector::Constant(RowRef::from_bytes(rest).to_row()),
        WORDS => {
            let [lane, scale] = take(rest)?;
            let lanes =
                [Lane::Bool, Lane::Int, Lane::Float, Lane::Date, Lane::Time, Lane::Timestamp];
            let lane = lanes.get(usize::from(lane)).copied().unwrap_or(Lane::Numeric(scale));
            let nulls = take_list(rest, |flag| flag != 0)?;
            let mut words = take_list(rest, |word| word)?;
            if !nulls.is_empty() {
                let mut present = words.into_iter();
                let word = |is_null: &bool| if *is_null { Some(0) } else { present.next() };
                words = nulls.iter().map(word).collect::<Option<_>>()?;
            }
            Words { lane, words, nulls }.into()
        }
        PACKED => Vector::Packed(take_packed(rest)?),
        DICTIONARY => {
            let codes = take_list(rest, |code| code as u32)?;
            Vector::Dictionary(take_packed(rest)?, Arc::new(codes))
        }
        _ => return None,
    })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_packed(rest: &mut &[u8]) -> Option<Arc<Packed>> {
    let (mut ends, mut end) = (take_list(rest, |length| length as usize)?, 0);
    for length in &mut ends {
        end += *length;
        *length = end;
    }
    Some(Arc::new(Packed { ends, bytes: rest.to_vec() }))
}

fn take_list<T: Copy>(rest: &mut &[u8], convert: impl Fn(i64) -> T) -> Option<Vec<T>> {
    let [has_runs] = take(rest)?;
    let values = take_sequence(rest, convert)?;
    if has_runs == 0 {
        return Some(values);
    }
    let lengths = take_sequence(rest, |length| length as usize)?;
    let mut all = Vec::with_capacity(lengths.iter().sum());
    values
        .into_iter()
        .zip(lengths)
        .for_each(|(value, length)| all.resize(all.len() + length, value));
    Some(all)
}

fn take_sequence<T>(rest: &mut &[u8], convert: impl Fn(i64) -> T) -> Option<Vec<T>> {
    let count = u32::from_le_bytes(take(rest)?) as usize;
    let (least, [bits]) = (i64::from_le_bytes(take(rest)?), take(rest)?);
    let (packer, mut numbers) = (BitPacker8x::new(), Vec::with_capacity(count));
    let mut both = [[0; GROUP]; 2];
    while numbers.len() < count {
        for (bits, half) in halves(bits).into_iter().zip(&mut both).filter(|(bits, _)| *bits > 0) {
            packer.decompress(rest.split_off(..usize::from(bits) * GROUP / 8)?, half, bits);
        }
        let length = GROUP.min(count - numbers.len());
        let number = |(low, high): (&u32, &u32)| {
            convert(least.wrapping_add(i64::from(*low) | i64::from(*high) << 32))
        };
        numbers.extend(both[0][..length].iter().zip(&both[1]).map(number));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use freshet_repr::vector::{Batch, VectorBuilder};
    use freshet_repr::{Datum, Numeric};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_column_comes_back_and_lies_within_its_bounds() {
        let (random, arena) = (&mut StdRng::seed_from_u64(1), Arena::new());
        for _ in 0..600 {
            let (kind, bits) = (random.random_range(0..6), random.random_range(0..64));
            let (nulls, repeats) =
                (*[0.0, 0.1, 1.0].choose(random).unwrap(), random.random_bool(0.3));
            let (mut values, mut value) = (Vec::new(), Datum::Null);
            for _ in 0..random.random_range(1..700) {
                let word = random.random::<i64>() >> bits;
                let scale = if kind == 3 { 2 } else { word as u8 % 3 };
                let next = match kind {
                    _ if random.random_bool(nulls) => Datum::Null,
                    0 => Datum::Int(word),
                    1 => Datum::Float(word as f64 / 3.0),
                    2 => Datum::Date(word as i32),
                    3 | 4 => Datum::Numeric(Numeric::scaled(word, scale).pack(&arena)),
                    _ => Datum::Text(arena.alloc_str(&word.to_string())),
                };
                value = if repeats && random.random_bool(0.98) { value } else { next };
                values.push(value);
            }
            let (mut builder, mut bytes) = (VectorBuilder::default(), Vec::new());
            values.iter().for_each(|value| builder.push(*value));
            let bounds = encode(&builder.finish(), &mut bytes);
            let batch = Batch { len: values.len(), columns: vec![decode(&bytes).unwrap()] };
            assert!(batch.rows().eq(values.iter().map(|value| Row::pack([*value]))));
            for [least, greatest] in
                bounds.iter().map(|it| it.each_ref().map(|it| it.as_ref().first()))
            {
                assert!(values.iter().all(|it| it.is_null() || (least..=greatest).contains(it)));
            }
        }
    }
}
